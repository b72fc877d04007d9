"""The second round of fresh programs. Time it before reading it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from families.arrays import Array, Either, cast, jax, jnp, lax, pad, permuted, repeat, space, take
from families.program import HALF, Jit, Outputs, program
from workloads import Arrays, Source, sum_by


def batch_norm_inputs(s: Source) -> Arrays:
    n, c, h, w = s.shape((128, 64, 112, 112), (3, 4, 5, 7))
    return {"x": s.normal(n, c, h, w, mean=0.5), "gain": s.normal(c), "bias": s.normal(c)}


def batch_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Outputs:
    return {"y": F.batch_norm(x, None, None, gain, bias, training=True)}


def batch_norm_jax(x: Array, gain: Array, bias: Array) -> Outputs:
    return {"y": jax.nn.standardize(x, (0, 2, 3), epsilon=1e-5) * gain[:, None, None] + bias[:, None, None]}


def swiglu_inputs(s: Source) -> Arrays:
    return {"x": s.half(*s.shape((16384, 22016), (7, 22)))}


def swiglu(x: Tensor) -> Outputs:
    gate, up = x.chunk(2, 1)
    return {"y": F.silu(gate) * up}


def swiglu_jax(x: Array) -> Outputs:
    gate, up = jnp.split(x, 2, 1)
    return {"y": jax.nn.silu(gate) * up}


def atmosphere(s: Source) -> Arrays:
    rows, cols, levels = s.shape((768, 768, 160), (7, 9, 5))
    return {"field": s.uniform(rows + 4, cols + 4, levels), "coefficient": s.uniform(rows, cols, levels)}


def hdiff(field: Either, coefficient: Either) -> Outputs:
    xp = space(field)
    laplacian = 4 * field[1:-1, 1:-1] - (field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2])
    down = laplacian[1:, 1:-1] - laplacian[:-1, 1:-1]
    down = xp.where(down * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0, down)
    across = laplacian[1:-1, 1:] - laplacian[1:-1, :-1]
    across = xp.where(across * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0, across)
    return {"y": field[2:-2, 2:-2] - coefficient * (down[1:] - down[:-1] + across[:, 1:] - across[:, :-1])}


def depthwise_inputs(s: Source) -> Arrays:
    n, c, h, w = s.shape((32, 64, 256, 256), (2, 3, 6, 9))
    return {"x": s.normal(n, c, h, w), "weights": s.normal(c, 3, 3)}


def depthwise(x: Tensor, weights: Tensor) -> Outputs:
    return {"y": F.conv2d(x, weights[:, None], padding=1, groups=len(weights))}


def depthwise_shifted(x: Either, weights: Either) -> Outputs:
    wide, (h, w) = pad(x, (0, 0), (0, 0), (1, 1), (1, 1)), x.shape[2:]
    return {
        "y": sum(weights[:, i, j, None, None] * wide[..., i : i + h, j : j + w] for i in range(3) for j in range(3))
    }


def depthwise_jax(x: Array, weights: Array) -> Outputs:
    options = {"feature_group_count": len(weights), "precision": "highest"}
    return {"y": lax.conv_general_dilated(x, weights[:, None], (1, 1), "SAME", **options)}


def album(s: Source) -> Arrays:
    return {
        "photographs": s.bytes(*s.shape((2048, 224, 224, 3), (2, 32, 48, 3))),
        "mean": s.uniform(3, low=0.4, high=0.5),
        "deviation": s.uniform(3, low=0.2, high=0.25),
    }


def patches(photographs: Either, mean: Either, deviation: Either) -> Outputs:
    n, h, w, _ = photographs.shape
    normal = cast((photographs / 255 - mean) / deviation, space(mean).float16)
    return {"y": permuted(normal.reshape(n, h // 16, 16, w // 16, 16, 3), 0, 1, 3, 5, 2, 4).reshape(n, -1, 768)}


def systems(s: Source) -> Arrays:
    shape = s.shape((2**17, 256), (5, 12))
    lower, upper = s.uniform(*shape, low=-1), s.uniform(*shape, low=-1)
    lower[:, 0] = upper[:, -1] = 0
    return {"lower": lower, "diagonal": s.uniform(*shape, low=3, high=4), "upper": upper, "right": s.normal(*shape)}


def tridiagonal(lower: Either, diagonal: Either, upper: Either, right: Either) -> Outputs:
    """Parallel cyclic reduction: each round doubles the distance to the unknowns that a row involves."""
    a, c, d = lower / diagonal, upper / diagonal, right / diagonal
    for level in range((right.shape[1] - 1).bit_length()):
        far = 2**level
        a0, c0, d0 = (pad(v[:, :-far], (0, 0), (far, 0)) for v in (a, c, d))
        a1, c1, d1 = (pad(v[:, far:], (0, 0), (0, far)) for v in (a, c, d))
        scale = 1 / (1 - a * c0 - c * a1)
        a, c, d = -a * a0 * scale, -c * c1 * scale, (d - a * d0 - c * d1) * scale
    return {"x": d}


def tridiagonal_jax(lower: Array, diagonal: Array, upper: Array, right: Array) -> Outputs:
    def eliminate(above: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple[Array, Array], ...]:
        a, b, c, d = row
        pivot = b - a * above[0]
        return ((c / pivot, (d - a * above[1]) / pivot),) * 2

    def substitute(below: Array, row: tuple[Array, Array]) -> tuple[Array, ...]:
        return (row[1] - row[0] * below,) * 2

    zeros = jnp.zeros(len(right))
    _, rows = lax.scan(eliminate, (zeros, zeros), (lower.T, diagonal.T, upper.T, right.T), unroll=16)
    return {"x": lax.scan(substitute, zeros, rows, reverse=True, unroll=16)[1].T}


def tridiagonal_library(lower: Array, diagonal: Array, upper: Array, right: Array) -> Outputs:
    return {"x": lax.linalg.tridiagonal_solve(lower, diagonal, upper, right[..., None])[..., 0]}


def hurricanes(s: Source) -> Arrays:
    return {"places": s.uniform(s.size(2**27, 300), 2, low=-90, high=90), "target": s.uniform(2)}


def distances(places: Either, target: Either) -> Either:
    return space(places).sqrt((places[:, 0] - target[0]) ** 2 + (places[:, 1] - target[1]) ** 2)


def closest_records(places: Tensor, target: Tensor) -> Outputs:
    distance, record = distances(places, target).topk(10, largest=False)
    return {"distance": distance, "record": record}


def closest_records_jax(places: Array, target: Array) -> Outputs:
    negated, record = lax.top_k(-distances(places, target), 10)
    return {"distance": -negated, "record": record}


def segmentation(s: Source) -> Arrays:
    return {"x": s.normal(*s.shape((16, 21, 513, 513), (2, 5, 7, 9)))}


def pixel_log_softmax(x: Tensor) -> Outputs:
    return {"y": x.log_softmax(1)}


def pixel_log_softmax_jax(x: Array) -> Outputs:
    return {"y": jax.nn.log_softmax(x, 1)}


def triplets(s: Source) -> Arrays:
    return {name: s.normal(*s.shape((32768, 2048), (11, 20))) for name in ("anchor", "positive", "negative")}


def triplet_loss(anchor: Tensor, positive: Tensor, negative: Tensor) -> Outputs:
    return {"loss": F.triplet_margin_loss(anchor, positive, negative, eps=0.0)}


def triplet_loss_jax(anchor: Array, positive: Array, negative: Array) -> Outputs:
    near, far = (jnp.linalg.norm(anchor - other, axis=1) for other in (positive, negative))
    return {"loss": jnp.maximum(near - far + 1, 0).mean()}


def neutrons(s: Source) -> Arrays:
    n, points = s.shape((2**24, 11303), (70, 13))
    grid = torch.arange(points, device=s.device) + s.uniform(points, high=0.5)
    return {"energies": s.uniform(n, low=1, high=points - 2), "grid": grid, "table": s.uniform(points, 5)}


def interpolated(energies: Either, grid: Either, table: Either, high: Either) -> Outputs:
    part = (energies - take(grid, high - 1)) / (take(grid, high) - take(grid, high - 1))
    below, above = take(table, high - 1), take(table, high)
    return {"sections": below + part[:, None] * (above - below)}


def cross_sections(energies: Tensor, grid: Tensor, table: Tensor) -> Outputs:
    return interpolated(energies, grid, table, torch.bucketize(energies, grid, out_int32=True, right=True))


def cross_sections_jax(energies: Array, grid: Array, table: Array) -> Outputs:
    return interpolated(energies, grid, table, jnp.searchsorted(grid, energies, "right", method="scan_unrolled"))


def masked_rows(s: Source) -> Arrays:
    shape = s.shape((8192, 16384), (5, 70))
    return {"x": s.uniform(*shape), "mask": s.uniform(*shape) < 0.5}


def masked_cumsum(x: Either, mask: Either) -> Outputs:
    return {"y": (x * mask).cumsum(1)}


def web(s: Source) -> Arrays:
    """The links are in the order of their sources, and some pages are popular."""
    pages, links = s.shape((2**21, 2**24), (40, 90))
    return {
        "sources": s.integers(links, high=pages).sort().values,
        "targets": (s.uniform(links) ** 2 * pages).int().clamp(max=pages - 1),
        "pages": torch.tensor(pages),
        "steps": torch.tensor(5),
    }


def added_up(places: Either, values: Either, length: int) -> Either:
    if isinstance(values, Tensor):
        return sum_by(places, values, length)
    return jax.ops.segment_sum(values, places, length, mode="promise_in_bounds")


def rank_step(ranks: Either, degrees: Either, sources: Either, targets: Either) -> Either:
    lost = space(ranks).where(degrees == 0, ranks, 0).sum()
    received = added_up(targets, take(ranks / degrees.clip(1), sources), len(ranks))
    return 0.85 * received + (0.15 + 0.85 * lost) / len(ranks)


def rank_start(sources: Either, pages: int) -> tuple[Either, Either]:
    xp = space(sources)
    degrees = added_up(sources, xp.ones_like(sources), pages)
    return xp.full_like(degrees, 1 / pages, dtype=xp.float32), degrees


def page_rank(jit: Jit, sources: Tensor, targets: Tensor, pages: int, steps: int) -> Outputs:
    step, (ranks, degrees) = jit(rank_step), jit(rank_start)(sources, pages)
    for _ in range(steps):
        ranks = step(ranks, degrees, sources, targets)
    return {"ranks": ranks}


def page_rank_jax(sources: Array, targets: Array, pages: int, steps: int) -> Outputs:
    even, degrees = rank_start(sources, pages)
    return {"ranks": repeat(lambda ranks: rank_step(ranks, degrees, sources, targets), even, steps)}


PROGRAMS = [
    program("batch_norm", batch_norm_inputs, [batch_norm], [batch_norm_jax]),
    program("swiglu", swiglu_inputs, [swiglu], [swiglu_jax], tolerance=HALF),
    program("hdiff", atmosphere, [hdiff], [hdiff]),
    program("depthwise", depthwise_inputs, [depthwise, depthwise_shifted], [depthwise_jax, depthwise_shifted]),
    program("patches", album, [patches], [patches], tolerance=2e-3),
    program("tridiagonal", systems, [tridiagonal], [tridiagonal_jax, tridiagonal_library]),
    program("closest_records", hurricanes, [closest_records], [closest_records_jax]),
    program("pixel_log_softmax", segmentation, [pixel_log_softmax], [pixel_log_softmax_jax]),
    program("triplet_loss", triplets, [triplet_loss], [triplet_loss_jax]),
    program("cross_sections", neutrons, [cross_sections], [cross_sections_jax]),
    program("masked_cumsum", masked_rows, [masked_cumsum], [masked_cumsum]),
    program("page_rank", web, [page_rank], [page_rank_jax]),
]
