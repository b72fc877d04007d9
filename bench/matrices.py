"""Sparsity patterns in CSR form, and conversions to other formats."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor


class Pattern(NamedTuple):
    """Both arrays are i32, and a row's columns are distinct and ascending."""

    row_offsets: Tensor
    columns: Tensor
    width: int


def stencil(side: int, generator: Generator) -> Pattern:
    """The 27-point stencil on a side^3 grid."""
    return _from_entries(*_grid_neighbours(side, generator.device), side**3)


def blocks(side: int, generator: Generator) -> Pattern:
    """The 27-point stencil with a dense 3x3 block for each entry, as in 3-D elasticity."""
    return _from_entries(*_block_neighbours(side, generator.device), 3 * side**3)


def uniform(scale: int, generator: Generator) -> Pattern:
    """2^scale rows, each with 32 random columns."""
    n, device = 2**scale, generator.device
    draws = torch.randint(n - 31, (n, 32), device=device, generator=generator)
    columns = draws.sort(1).values + torch.arange(32, device=device)
    return _from_entries(torch.arange(n, device=device)[:, None], columns, n)


def rmat(scale: int, generator: Generator) -> Pattern:
    """R-MAT (0.57, 0.19, 0.19, 0.05) with 2^scale rows and 16 draws a row, not permuted."""
    n, device = 2**scale, generator.device
    rows = columns = torch.zeros(16 * n, dtype=torch.int64, device=device)
    for _ in range(scale):
        u = torch.rand(16 * n, device=device, generator=generator)
        rows = 2 * rows + (u >= 0.76)
        columns = 2 * columns + (((u >= 0.57) & (u < 0.76)) | (u >= 0.95))
    return _from_entries(rows, columns, n)


def perturbed(side: int, generator: Generator) -> Pattern:
    """The 27-point stencil with 5% of the entries dropped, and 5% moved by up to 64 columns."""
    n, device = side**3, generator.device
    rows, columns = _grid_neighbours(side, device)
    fate = torch.rand(len(rows), device=device, generator=generator)
    shift = torch.randint(-64, 65, rows.shape, device=device, generator=generator)
    columns = torch.where(fate < 0.05, (columns + shift) % n, columns)
    return _from_entries(rows[fate < 0.95], columns[fate < 0.95], n)


def mixed(side: int, generator: Generator) -> Pattern:
    """`blocks`, then a band of 27 diagonals over three times as many rows, and 8 full rows among both."""
    first, n, device = 3 * side**3, 12 * side**3, generator.device
    band = torch.arange(first, n, device=device)[:, None]
    full = torch.randint(n, (8, 1), device=device, generator=generator)
    parts = [
        _block_neighbours(side, device),
        (band, (band + torch.arange(-13, 14, device=device)).clamp(max=n - 1)),
        (full, torch.arange(n, device=device)),
    ]
    rows, columns = zip(*(map(torch.flatten, torch.broadcast_tensors(*part)) for part in parts), strict=True)
    return _from_entries(torch.cat(rows), torch.cat(columns), n)


def mesh(n: int, generator: Generator) -> Pattern:
    """As from finite elements: a sixth of the rows empty, the rest of 1 to 81 entries, 90% near the diagonal."""
    device = generator.device
    lengths = torch.empty(n, device=device).log_normal_(3.15, 0.45, generator=generator).ceil().clamp(max=81)
    used = torch.rand(n, device=device, generator=generator) >= 1 / 6
    rows = torch.repeat_interleave(lengths.long() * used)
    near = rows + (300 * torch.randn(len(rows), device=device, generator=generator)).long()
    anywhere = torch.randint(n, rows.shape, device=device, generator=generator)
    is_near = torch.rand(len(rows), device=device, generator=generator) < 0.9
    return _from_entries(rows, torch.where(is_near, near % n, anywhere), n)


def wide(width: int, generator: Generator) -> Pattern:
    """4,284 rows of log-normal lengths, with 11 entries a column, at random."""
    height, device = 4284, generator.device
    shares = torch.empty(height, device=device).log_normal_(0.0, 1.0, generator=generator)
    rows = torch.repeat_interleave((shares * (11 * width / shares.sum())).ceil().long())
    columns = torch.randint(width, rows.shape, device=device, generator=generator)
    return _from_entries(rows, columns, width, height)


def arrow(scale: int, generator: Generator) -> Pattern:
    """The diagonal, the first row and the first column, with 2^scale rows."""
    line = torch.arange(2**scale, device=generator.device)
    first = torch.zeros_like(line)
    return _from_entries(torch.cat([line, first, line]), torch.cat([line, line, first]), len(line))


def coo_rows(row_offsets: Tensor) -> Tensor:
    """The row of each entry."""
    return torch.repeat_interleave(row_offsets.diff()).int()


def sliced_ell(row_offsets: Tensor, columns: Tensor, values: Tensor, height: int) -> tuple[Tensor, Tensor, Tensor]:
    """Slice offsets, columns and values: column-major slices padded with column -1."""
    lengths = row_offsets.diff()
    widths = torch.nn.functional.pad(lengths, (0, -len(lengths) % height)).view(-1, height).amax(1)
    offsets = torch.nn.functional.pad(widths.cumsum(0) * height, (1, 0))
    rows = coo_rows(row_offsets)
    rank = torch.arange(len(rows), device=rows.device) - row_offsets[rows]
    slots = offsets[rows // height] + rank * height + rows % height
    size = (int(offsets[-1]),)
    return (
        offsets.int(),
        columns.new_full(size, -1).index_put_((slots,), columns),
        values.new_zeros(size).index_put_((slots,), values),
    )


def _grid_neighbours(side: int, device: torch.device) -> tuple[Tensor, Tensor]:
    line = torch.arange(side, device=device)
    i, j = ((line[:, None] - line).abs() <= 1).nonzero().T

    def cube(a: Tensor) -> Tensor:
        return ((a[:, None, None] * side + a[:, None]) * side + a).flatten()

    return cube(i), cube(j)


def _block_neighbours(side: int, device: torch.device) -> tuple[Tensor, Tensor]:
    rows, columns = _grid_neighbours(side, device)
    cell = torch.arange(9, device=device)
    return 3 * rows[:, None] + cell // 3, 3 * columns[:, None] + cell % 3


def _from_entries(rows: Tensor, columns: Tensor, width: int, height: int | None = None) -> Pattern:
    """Sorts the entries and drops duplicates. The matrix is square unless it has a `height`."""
    entries = (rows * width + columns).unique()
    row_starts = torch.arange((height or width) + 1, device=entries.device) * width
    return Pattern(torch.searchsorted(entries, row_starts).int(), (entries % width).int(), width)
