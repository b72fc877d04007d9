"""Square sparsity patterns in CSR form, and conversions to other formats."""

import torch
from torch import Generator, Tensor

# i32 row offsets and i32 columns; a row's columns are distinct and ascending.
Pattern = tuple[Tensor, Tensor]


def stencil(side: int, generator: Generator) -> Pattern:
    """The 27-point stencil on a side^3 grid."""
    return _from_entries(*_grid_neighbours(side, generator.device), side**3)


def blocks(side: int, generator: Generator) -> Pattern:
    """The 27-point stencil with a dense 3x3 block for each entry, as in 3-D elasticity."""
    rows, columns = _grid_neighbours(side, generator.device)
    cell = torch.arange(9, device=generator.device)
    rows, columns = 3 * rows[:, None] + cell // 3, 3 * columns[:, None] + cell % 3
    return _from_entries(rows, columns, 3 * side**3)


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


def coo_rows(row_offsets: Tensor) -> Tensor:
    """The row of each entry."""
    return torch.repeat_interleave(row_offsets.diff()).int()


def sliced_ell(row_offsets: Tensor, columns: Tensor, values: Tensor, height: int) -> tuple[Tensor, Tensor, Tensor]:
    """Slice offsets, columns and values: column-major slices padded with column -1."""
    widths = row_offsets.diff().view(-1, height).amax(1)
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


def _from_entries(rows: Tensor, columns: Tensor, n: int) -> Pattern:
    """Sorts the entries and drops duplicates."""
    entries = (rows * n + columns).unique()
    row_starts = torch.arange(n + 1, device=entries.device) * n
    return torch.searchsorted(entries, row_starts).int(), (entries % n).int()
