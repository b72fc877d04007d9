"""The third round of fresh programs. Time it before reading it."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from families.arrays import Array, Either, cast, counting, jax, jnp, lax, pad, permuted, repeat, space, take
from families.program import HALF, Jit, Outputs, program
from workloads import Arrays, Source, sum_by

BLOCK = 2048


def optimiser(s: Source) -> Arrays:
    """The moments are as small as the clipped gradient, so that it shows in them."""
    n = s.size(2**26, 90)
    moments = {"first": s.normal(n) / n**0.5, "second": s.uniform(n, low=0.01, high=0.1) / n}
    return {"weights": s.normal(n) / 50, "gradient": s.normal(n), **moments, "step": torch.tensor(100)}


def adam(weights: Either, gradient: Either, first: Either, second: Either, step: int) -> Outputs:
    xp = space(weights)
    gradient = gradient * (1 / (xp.sqrt((gradient * gradient).sum()) + 1e-6)).clip(max=1)
    first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient * gradient
    change = first / (1 - 0.9**step) / (xp.sqrt(second / (1 - 0.999**step)) + 1e-8)
    return {"new_weights": weights - 0.01 * change, "new_first": first, "new_second": second}


def volumes(s: Source) -> Arrays:
    return {"x": s.normal(*s.shape((8, 32, 96, 96, 96), (2, 2, 5, 6, 8)))}


def average_pool_3d(x: Tensor) -> Outputs:
    return {"y": F.avg_pool3d(x, 3, 2, 1)}


def average_pool_3d_jax(x: Array) -> Outputs:
    return {"y": lax.reduce_window(x, 0.0, lax.add, (1, 1, 3, 3, 3), (1, 1, 2, 2, 2), [(0, 0)] * 2 + [(1, 1)] * 3) / 27}


def gelu_inputs(s: Source) -> Arrays:
    rows, cols = s.shape((49152, 3072), (13, 20))
    return {"x": s.half(rows, cols), "bias": s.half(cols), "dy": s.half(rows, cols)}


def gelu_backward(x: Tensor, bias: Tensor, dy: Tensor) -> Outputs:
    dx = torch.ops.aten.gelu_backward(dy, x + bias)
    return {"dx": dx, "dbias": dx.sum(0, dtype=torch.float32)}


def gelu_backward_jax(x: Array, bias: Array, dy: Array) -> Outputs:
    _, backward = jax.vjp(lambda z: jax.nn.gelu(z, approximate=False), x.astype(jnp.float32) + bias)
    (slopes,) = backward(dy.astype(jnp.float32))
    return {"dx": slopes.astype(jnp.float16), "dbias": slopes.sum(0)}


def cavity(s: Source) -> Arrays:
    shape = s.shape((4097, 4097), (11, 14))
    return {name: s.normal(*shape) for name in ("u", "v", "start")} | {"steps": torch.tensor(16)}


def pressure_source(u: Either, v: Either) -> Either:
    """Of the cells inside the walls."""
    ux, vx = ((a[1:-1, 2:] - a[1:-1, :-2]) / 2 for a in (u, v))
    uy, vy = ((a[2:, 1:-1] - a[:-2, 1:-1]) / 2 for a in (u, v))
    return 10 * (ux + vy) - ux * ux - 2 * uy * vx - vy * vy


def pressure_step(p: Either, source: Either) -> Either:
    inner = 0.25 * (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - source)
    if isinstance(p, Tensor):
        walled = F.pad(inner[None], (1, 1, 1, 0), mode="replicate")[0]
    else:
        walled = jnp.pad(inner, ((1, 0), (1, 1)), mode="edge")
    return pad(walled, (0, 1), (0, 0))


def cavity_pressure(jit: Jit, u: Tensor, v: Tensor, start: Tensor, steps: int) -> Outputs:
    step, source = jit(pressure_step), jit(pressure_source)(u, v)
    for _ in range(steps):
        start = step(start, source)
    return {"pressure": start}


def cavity_pressure_jax(u: Array, v: Array, start: Array, steps: int) -> Outputs:
    source = pressure_source(u, v)
    return {"pressure": repeat(lambda p: pressure_step(p, source), start, steps)}


def samples(s: Source) -> Arrays:
    return {"x": s.integers(*s.shape((8192, 12288), (10, 14)), low=-128, high=128)}


def lifted(a: Either, axis: int) -> tuple[Either, Either]:
    """The smooth part and the details along an axis."""

    def part(a: Either, start: int | None, stop: int | None, step: int = 1) -> Either:
        return a[:, start:stop:step] if axis else a[start:stop:step]

    xp, even, odd = space(a), part(a, 0, None, 2), part(a, 1, None, 2)
    details = odd - ((even + xp.concatenate([part(even, 1, None), part(even, -1, None)], axis)) >> 1)
    earlier = xp.concatenate([part(details, 0, 1), part(details, 0, -1)], axis)
    return even + ((earlier + details + 2) >> 2), details


def wavelet(x: Either) -> Outputs:
    low, high = lifted(x, 1)
    (ll, lh), (hl, hh) = lifted(low, 0), lifted(high, 0)
    return {"ll": ll, "lh": lh, "hl": hl, "hh": hh}


def boxes_of_particles(s: Source) -> Arrays:
    """The boxes fill a cube that wraps around."""
    side, particles = s.shape((12, 100), (2, 5))
    numbers = torch.arange(side**3, dtype=torch.int32, device=s.device).view(side, side, side)
    neighbours = [numbers.roll(shift, (0, 1, 2)).flatten() for shift in product((-1, 0, 1), repeat=3)]
    return {
        "places": s.uniform(side**3, particles, 3),
        "charges": s.uniform(side**3, particles),
        "neighbours": torch.stack(neighbours, 1),
    }


def lava_md(places: Either, charges: Either, neighbours: Either) -> Outputs:
    def near(a: Either) -> Either:
        return take(a, neighbours).reshape(len(a), 1, -1)

    dx, dy, dz = (places[..., k, None] - near(places[..., k]) for k in range(3))
    v = near(charges) * space(places).exp(-0.5 * (dx * dx + dy * dy + dz * dz))
    return {"potential": v.sum(2), "x": 2 * (v * dx).sum(2), "y": 2 * (v * dy).sum(2), "z": 2 * (v * dz).sum(2)}


def proteins(s: Source) -> Arrays:
    pairs, m, n = s.shape((8192, 100, 300), (4, 7, 11))
    a, b = (s.integers(pairs, length, high=24).byte() for length in (m, n))
    return {"a": a, "b": b, "similarity": s.integers(24, 24, low=-4, high=6)}


def running(a: Either) -> Either:
    """The greatest so far in each row."""
    return a.cummax(1).values if isinstance(a, Tensor) else lax.cummax(a, 1)


def alignment_step(above: Either, letters: Either, b: Either, similarity: Either) -> Either:
    xp, gaps = space(above), 4 * counting(above.shape[1], above)
    matched = above[:, :-1] + take(similarity, cast(letters, xp.int32)[:, None], cast(b, xp.int32))
    return running(xp.maximum(above - 4, pad(matched, (0, 0), (1, 0), value=-(2**30))) + gaps) - gaps


def alignment(jit: Jit, a: Tensor, b: Tensor, similarity: Tensor) -> Outputs:
    step, row = jit(alignment_step), (-4 * counting(b.shape[1] + 1, b)).repeat(len(b), 1)
    for letters in a.T:
        row = step(row, letters, b, similarity)
    return {"scores": row[:, -1]}


def alignment_jax(a: Array, b: Array, similarity: Array) -> Outputs:
    top = jnp.tile(-4 * counting(b.shape[1] + 1, b), (len(b), 1))
    last = lax.fori_loop(0, a.shape[1], lambda i, row: alignment_step(row, a[:, i], b, similarity), top, unroll=4)
    return {"scores": last[:, -1]}


def network(s: Source) -> Arrays:
    n, degree = s.shape((2**22, 6), (60, 2))
    return {"edges": s.integers(n, degree, high=n)}


def search_step(depths: Tensor, depth: Tensor, edges: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Static shapes visit every edge. Those that do not leave the frontier mark a spare place."""
    targets = torch.where((depths == depth)[:, None], edges, len(edges) + counting(len(edges), edges)[:, None])
    marks = depths.new_zeros(2 * len(edges), dtype=torch.bool).index_put(
        (targets,), depths.new_ones((), dtype=torch.bool)
    )
    fresh = marks[: len(edges)] & (depths < 0)
    return torch.where(fresh, depth + 1, depths), depth + 1, fresh.any()


def unseen(edges: Either) -> Either:
    return -counting(len(edges), edges).clip(max=1)


def breadth_first(jit: Jit, edges: Tensor) -> Outputs:
    step, depths, depth, is_growing = jit(search_step), unseen(edges), edges.new_zeros(()), True
    while is_growing:
        depths, depth, is_growing = step(depths, depth, edges)
    return {"depths": depths}


def breadth_first_frontier(edges: Tensor) -> Outputs:
    depths, depth = unseen(edges), 0
    while len(reached := edges[depths == depth].flatten()):
        depth += 1
        depths.index_fill_(0, reached[depths[reached] < 0].long(), depth)
    return {"depths": depths}


def breadth_first_jax(edges: Array) -> Outputs:
    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        depths, depth, _ = state
        targets = jnp.where((depths == depth)[:, None], edges, len(edges))
        fresh = (jnp.zeros_like(depths).at[targets].set(1, mode="drop") > 0) & (depths < 0)
        return jnp.where(fresh, depth + 1, depths), depth + 1, fresh.any()

    return {"depths": lax.while_loop(lambda state: state[2], step, (unseen(edges), jnp.int32(0), jnp.bool(True)))[0]}


def currents(s: Source) -> Arrays:
    """Eddies that move the dye by up to six cells."""
    h, w = s.shape((8192, 8192), (17, 21))
    y, x = torch.arange(h, device=s.device)[:, None] / 50, torch.arange(w, device=s.device) / 50
    return {"dye": s.uniform(h, w), "u": 6 * x.sin() * y.cos(), "v": -6 * x.cos() * y.sin()}


def upstream(u: Either, v: Either) -> tuple[Either, Either]:
    h, w = u.shape
    return (counting(h, u)[:, None] - v).clip(0, h - 1), (counting(w, u) - u).clip(0, w - 1)


def advection(dye: Either, u: Either, v: Either) -> Outputs:
    (h, w), (y, x), whole = dye.shape, upstream(u, v), space(dye).int32
    top, left = cast(y, whole).clip(max=h - 2), cast(x, whole).clip(max=w - 2)
    a, b, c, d = (take(dye, top + i, left + j) for i in (0, 1) for j in (0, 1))
    upper, lower = a + (x - left) * (b - a), c + (x - left) * (d - c)
    return {"carried": upper + (y - top) * (lower - upper)}


def advection_library(dye: Tensor, u: Tensor, v: Tensor) -> Outputs:
    (h, w), (y, x) = dye.shape, upstream(u, v)
    grid = torch.stack([x * (2 / (w - 1)) - 1, y * (2 / (h - 1)) - 1], 2)
    return {"carried": F.grid_sample(dye[None, None], grid[None], padding_mode="border", align_corners=True)[0, 0]}


def gains(s: Source) -> Arrays:
    return {"x": s.integers(s.size(2**28, 3 * BLOCK), low=-100, high=101)}


def best_segment(x: Either) -> Outputs:
    """The greatest rise of the running total, within blocks and then between them, since one long scan is slow."""
    xp = space(x)
    totals = x.reshape(-1, BLOCK).cumsum(1, dtype=xp.int32)
    lows = (-running(-totals)).clip(max=0)
    starts = totals[:, -1].cumsum(0, dtype=xp.int32) - totals[:, -1]
    earlier_lows = -running(-(starts + xp.amin(lows, 1))[None])[0]
    between = (starts + xp.amax(totals, 1))[1:] - earlier_lows[:-1]
    return {"best": xp.maximum(xp.amax(totals - lows, 1).max(), between.max())}


def tokens(s: Source) -> Arrays:
    return {"x": s.half(*s.shape((768, 56, 56, 96), (2, 14, 21, 5)))}


def shifted_windows(x: Either) -> Outputs:
    n, h, w, c = x.shape
    cut = space(x).roll(x, (-3, -3), (1, 2)).reshape(n, h // 7, 7, w // 7, 7, c)
    return {"y": permuted(cut, 0, 1, 3, 2, 4, 5).reshape(-1, 49, c)}


def dull_images(s: Source) -> Arrays:
    return {"images": (100 + 30 * s.normal(*s.shape((256, 1024, 1024), (3, 9, 13)))).clamp(0, 255).byte()}


def bins_of(images: Either) -> Either:
    return 256 * counting(len(images), images)[:, None, None] + images


def levelled(bins: Either, counts: Either) -> Outputs:
    xp, (_, h, w) = space(bins), bins.shape
    levels = cast(counts.reshape(-1, 256).cumsum(1) * 255 // (h * w), xp.uint8)
    return {"y": take(levels.flatten(), bins)}


def equalise(images: Tensor) -> Outputs:
    bins = bins_of(images)
    return levelled(bins, sum_by(bins.flatten(), torch.ones_like(bins).flatten(), 256 * len(images)))


def equalise_library(images: Tensor) -> Outputs:
    bins = bins_of(images)
    return levelled(bins, bins.flatten().bincount(None, 256 * len(images)))


def equalise_jax(images: Array) -> Outputs:
    bins = bins_of(images)
    return levelled(bins, jnp.zeros(256 * len(images), jnp.int32).at[bins].add(1, mode="promise_in_bounds"))


PROGRAMS = [
    program("adam", optimiser, [adam], [adam]),
    program("average_pool_3d", volumes, [average_pool_3d], [average_pool_3d_jax]),
    program("gelu_backward", gelu_inputs, [gelu_backward], [gelu_backward_jax], tolerance=HALF),
    program("cavity_pressure", cavity, [cavity_pressure], [cavity_pressure_jax]),
    program("wavelet", samples, [wavelet], [wavelet]),
    program("lava_md", boxes_of_particles, [lava_md], [lava_md]),
    program("alignment", proteins, [alignment], [alignment_jax]),
    program("breadth_first", network, [breadth_first], [breadth_first_jax], [breadth_first_frontier]),
    program("advection", currents, [advection], [advection], [advection_library], tolerance=5e-3),
    program("best_segment", gains, [best_segment], [best_segment]),
    program("shifted_windows", tokens, [shifted_windows], [shifted_windows], tolerance=0),
    program("equalise", dull_images, [equalise], [equalise_jax], [equalise_library]),
]
