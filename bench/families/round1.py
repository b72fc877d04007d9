"""The first round of fresh programs. Time it before reading it."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._higher_order_ops.associative_scan import associative_scan

from families.arrays import Array, Either, around, cast, counting, jax, jnp, lax, pad, repeat, space, take
from families.program import Jit, Outputs, program
from workloads import Arrays, Source, sum_by


def group_norm_inputs(s: Source) -> Arrays:
    n, c, h, w, groups = s.shape((64, 128, 112, 112, 32), (2, 6, 5, 7, 3))
    return {
        "x": s.normal(n, c, h, w, mean=0.5),
        "gain": s.normal(c),
        "bias": s.normal(c),
        "groups": torch.tensor(groups),
    }


def group_norm(x: Tensor, gain: Tensor, bias: Tensor, groups: int) -> Outputs:
    return {"y": F.group_norm(x, groups, gain, bias)}


def group_norm_jax(x: Array, gain: Array, bias: Array, groups: int) -> Outputs:
    normal = jax.nn.standardize(x.reshape(len(x), groups, -1), 2, epsilon=1e-5)
    return {"y": normal.reshape(x.shape) * gain[:, None, None] + bias[:, None, None]}


def srad_inputs(s: Source) -> Arrays:
    return {"start": s.uniform(*s.shape((4096, 4096), (19, 23))).exp(), "steps": torch.tensor(8)}


def srad_step(image: Either) -> Either:
    corner = image[:128, :128]
    speckle = (corner * corner).mean() / corner.mean() ** 2 - 1
    north, south, west, east = (a - image for a in around(image))
    gradient = (north * north + south * south + west * west + east * east) / (image * image)
    laplacian = (north + south + west + east) / image
    q = (0.5 * gradient - laplacian * laplacian / 16) / (1 + 0.25 * laplacian) ** 2
    conduction = (1 / (1 + (q - speckle) / (speckle * (1 + speckle)))).clip(0, 1)
    _, below, _, beside = around(conduction)
    return image + 0.125 * (conduction * (north + west) + below * south + beside * east)


def srad(jit: Jit, start: Tensor, steps: int) -> Outputs:
    step = jit(srad_step)
    for _ in range(steps):
        start = step(start)
    return {"image": start}


def srad_jax(start: Array, steps: int) -> Outputs:
    return {"image": repeat(srad_step, start, steps)}


def fdtd_inputs(s: Source) -> Arrays:
    shape = s.shape((4000, 4800), (13, 17))
    return {name: s.normal(*shape) for name in ("ex0", "ey0", "hz0")} | {"drive": s.normal(8)}


def fdtd_step(ex: Either, ey: Either, hz: Either, drive: Either) -> tuple[Either, Either, Either]:
    is_first = counting(len(ey), ey)[:, None] == 0
    ey = space(ey).where(is_first, drive, ey - 0.5 * pad(hz[1:] - hz[:-1], (1, 0), (0, 0)))
    ex = ex - 0.5 * pad(hz[:, 1:] - hz[:, :-1], (0, 0), (1, 0))
    curl = ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]
    return ex, ey, hz - 0.7 * pad(curl, (0, 1), (0, 1))


def fdtd_2d(jit: Jit, ex0: Tensor, ey0: Tensor, hz0: Tensor, drive: Tensor) -> Outputs:
    step, fields = jit(fdtd_step), (ex0, ey0, hz0)
    for now in drive:
        fields = step(*fields, now)
    return dict(zip(("ex", "ey", "hz"), fields, strict=True))


def fdtd_2d_jax(ex0: Array, ey0: Array, hz0: Array, drive: Array) -> Outputs:
    fields = lax.fori_loop(0, len(drive), lambda t, f: fdtd_step(f[0], f[1], f[2], drive[t]), (ex0, ey0, hz0), unroll=2)
    return dict(zip(("ex", "ey", "hz"), fields, strict=True))


def upsample_inputs(s: Source) -> Arrays:
    return {"x": s.normal(*s.shape((48, 64, 128, 128), (2, 3, 5, 7)))}


def upsample(x: Tensor) -> Outputs:
    return {"y": F.interpolate(x, scale_factor=2.0, mode="bilinear")}


def upsample_jax(x: Array) -> Outputs:
    return {"y": jax.image.resize(x, (*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]), "bilinear")}


def upsample_gathered(x: Array) -> Outputs:
    """`resize` multiplies by matrices, which is much more work."""
    for axis in (2, 3):
        place = jnp.maximum(jnp.arange(2 * x.shape[axis]) / 2 - 0.25, 0)
        low, high = (jnp.take(x, place.astype(jnp.int32) + k, axis, mode="clip") for k in (0, 1))
        x = low + (place % 1).reshape(-1, *[1] * (3 - axis)) * (high - low)
    return {"y": x}


def shuffle_inputs(s: Source) -> Arrays:
    return {"x": s.normal(*s.shape((16, 256, 135, 240), (2, 8, 5, 7)))}


def pixel_shuffle(x: Tensor) -> Outputs:
    return {"y": F.pixel_shuffle(x, 2)}


def pixel_shuffle_jax(x: Array) -> Outputs:
    n, c, h, w = x.shape
    return {"y": x.reshape(n, c // 4, 2, 2, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, c // 4, 2 * h, 2 * w)}


def distributions(s: Source) -> Arrays:
    return {name: s.normal(*s.shape((16384, 8192), (9, 50))).softmax(1) for name in ("predictions", "targets")}


def kl_divergence(predictions: Either, targets: Either) -> Outputs:
    xp = space(targets)
    return {"loss": (targets * (xp.log(targets) - xp.log(predictions))).sum() / len(targets)}


def kl_divergence_library(predictions: Tensor, targets: Tensor) -> Outputs:
    return {"loss": F.kl_div(predictions.log(), targets, reduction="batchmean")}


def argmax_inputs(s: Source) -> Arrays:
    return {"x": s.normal(*s.shape((64, 2048, 2047), (3, 20, 19)))}


def argmax(x: Either) -> Outputs:
    return {"place": x.argmax(1)}


def recurrence_inputs(s: Source) -> Arrays:
    shape = s.shape((64, 512, 2048), (3, 20, 6))
    return {"gates": s.uniform(*shape, low=0.5), "x": s.normal(*shape)}


def composed(a: tuple[Either, Either], b: tuple[Either, Either]) -> tuple[Either, Either]:
    return a[0] * b[0], a[1] * b[0] + b[1]


def sixteen_steps(state: Tensor, gates: Tensor, x: Tensor) -> list[Tensor]:
    states = [state]
    for t in range(x.shape[1]):
        states.append(torch.addcmul(x[:, t], gates[:, t], states[-1]))
    return states[1:]


def gated_recurrence(jit: Jit, gates: Tensor, x: Tensor) -> Outputs:
    step, states = jit(sixteen_steps), [torch.zeros_like(x[:, 0])]
    for some in zip(gates.split(16, 1), x.split(16, 1), strict=True):
        states += step(states[-1], *some)
    return {"states": torch.stack(states[1:], 1)}


def gated_recurrence_scan(gates: Tensor, x: Tensor) -> Outputs:
    mode = "pointwise" if x.is_cuda else "generic"  # only the GPU has a kernel for it
    return {"states": associative_scan(composed, (gates, x), 1, combine_mode=mode)[1]}


def gated_recurrence_jax(gates: Array, x: Array) -> Outputs:
    return {"states": lax.associative_scan(composed, (gates, x), axis=1)[1]}


def gated_recurrence_stepped(gates: Array, x: Array) -> Outputs:
    def step(state: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        state = state * now[0] + now[1]
        return state, state

    _, states = lax.scan(step, jnp.zeros_like(x[:, 0]), (gates.swapaxes(0, 1), x.swapaxes(0, 1)), unroll=16)
    return {"states": states.swapaxes(0, 1)}


def detector(s: Source) -> Arrays:
    n, rings = s.shape((2**26, 1000), (2000, 10))
    return {"data": s.uniform(n), "radius": s.uniform(n), "rings": torch.tensor(rings)}


def ring_of(radius: Either, rings: int) -> Either:
    return cast(radius / radius.max() * rings, space(radius).int32).clip(max=rings - 1)


def azimuthal(data: Tensor, radius: Tensor, rings: int) -> Outputs:
    ring = ring_of(radius, rings)
    return {"means": sum_by(ring, data, rings) / sum_by(ring, torch.ones_like(ring), rings)}


def azimuthal_library(data: Tensor, radius: Tensor, rings: int) -> Outputs:
    ring = ring_of(radius, rings)
    return {"means": (ring.bincount(data, rings) / ring.bincount(None, rings)).float()}


def azimuthal_jax(data: Array, radius: Array, rings: int) -> Outputs:
    ring = ring_of(radius, rings)
    sums, counts = (jax.ops.segment_sum(a, ring, rings, mode="promise_in_bounds") for a in (data, jnp.ones_like(ring)))
    return {"means": sums / counts}


def mesh_of_gas(s: Source) -> Arrays:
    """A cell's neighbours are near it in memory, as in a mesh that has been renumbered."""
    n = s.size(2**22, 50)
    near = torch.arange(n, dtype=torch.int32, device=s.device)[:, None] + s.integers(n, 4, low=-500, high=500)
    return {
        "density": s.uniform(n, low=1, high=2),
        "momentum": s.uniform(n, 3, low=-1),
        "energy": s.uniform(n, low=3, high=4),
        "neighbours": near % n,
        "normals": s.normal(n, 4, 3),
    }


def face_side(held: list[Either], normal: list[Either]) -> tuple[list[Either], Either]:
    """What a cell carries through a face, and the speed of its fastest wave."""
    xp, (density, px, py, pz, energy) = space(held[0]), held
    squared = (px * px + py * py + pz * pz) / (density * density)
    pressure = 0.4 * (energy - 0.5 * density * squared)
    through = (px * normal[0] + py * normal[1] + pz * normal[2]) / density
    push = [held[1 + k] * through + normal[k] * pressure for k in range(3)]
    return [density * through, *push, (energy + pressure) * through], xp.sqrt(squared) + xp.sqrt(
        1.4 * pressure / density
    )


def euler_flux(density: Either, momentum: Either, energy: Either, neighbours: Either, normals: Either) -> Outputs:
    held, normal = [density, *(momentum[:, k] for k in range(3)), energy], [normals[..., k] for k in range(3)]
    own, other = [a[:, None] for a in held], [take(a, neighbours) for a in held]
    (out, own_speed), (back, other_speed) = face_side(own, normal), face_side(other, normal)
    viscosity = 0.1 * space(density).sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2) * (own_speed + other_speed)
    names = "mass", "x", "y", "z", "heat"
    return {name: (0.5 * (out[k] + back[k]) - viscosity * (own[k] - other[k])).sum(1) for k, name in enumerate(names)}


def mri_inputs(s: Source) -> Arrays:
    n, m = s.shape((2**18, 2048), (30, 21))
    return {
        "voxels": s.uniform(n, 3, low=-0.5, high=0.5),
        "samples": s.uniform(m, 3, low=-16, high=16),
        "phi": s.normal(m, 2),
    }


def mri_q(voxels: Either, samples: Either, phi: Either) -> Outputs:
    xp, power = space(phi), (phi * phi).sum(1)
    angle = 2 * math.pi * sum(voxels[:, k, None] * samples[:, k] for k in range(3))
    return {"re": (power * xp.cos(angle)).sum(1), "im": (power * xp.sin(angle)).sum(1)}


def roads(s: Source) -> Arrays:
    n = s.size(512, 13)
    return {"edges": s.integers(n, n, low=1, high=1000)}


def by_way_of(lengths: Either, there: Either, onward: Either) -> Either:
    return space(lengths).minimum(lengths, there[:, None] + onward)


def floyd_warshall(jit: Jit, edges: Tensor) -> Outputs:
    step = jit(by_way_of)
    for via in range(len(edges)):
        edges = step(edges, edges[:, via], edges[via])
    return {"lengths": edges}


def floyd_warshall_jax(edges: Array) -> Outputs:
    return {"lengths": lax.fori_loop(0, len(edges), lambda via, d: by_way_of(d, d[:, via], d[via]), edges, unroll=8)}


PROGRAMS = [
    program("group_norm", group_norm_inputs, [group_norm], [group_norm_jax]),
    program("srad", srad_inputs, [srad], [srad_jax]),
    program("fdtd_2d", fdtd_inputs, [fdtd_2d], [fdtd_2d_jax]),
    program("upsample", upsample_inputs, [upsample], [upsample_jax, upsample_gathered]),
    program("pixel_shuffle", shuffle_inputs, [pixel_shuffle], [pixel_shuffle_jax], tolerance=0),
    program("kl_divergence", distributions, [kl_divergence], [kl_divergence], [kl_divergence_library]),
    program("argmax", argmax_inputs, [argmax], [argmax]),
    program(
        "gated_recurrence",
        recurrence_inputs,
        [gated_recurrence],
        [gated_recurrence_jax, gated_recurrence_stepped],
        compiled_only=[gated_recurrence_scan],
    ),
    program("azimuthal", detector, [azimuthal], [azimuthal_jax], [azimuthal_library]),
    program("euler_flux", mesh_of_gas, [euler_flux], [euler_flux]),
    program("mri_q", mri_inputs, [mri_q], [mri_q]),
    program("floyd_warshall", roads, [floyd_warshall], [floyd_warshall_jax]),
]
