"""Stencils."""

import torch
from torch import Tensor

from families.arrays import Array, Either, Shape, around, pad, repeat, space
from families.program import Jit, Outputs, program
from workloads import Arrays, Source


def hotspot_inputs(s: Source, full: Shape = (4096, 4096), small: Shape = (19, 23)) -> Arrays:
    shape = s.shape(full, small)
    return {"start": s.uniform(*shape, low=60, high=100), "power": s.uniform(*shape), "steps": torch.tensor(20)}


def hotspot_step(t: Either, power: Either) -> Either:
    north, south, west, east = around(t)
    return t + 0.5 * (power + 0.2 * (north + south - 2 * t) + 0.15 * (west + east - 2 * t) + 0.01 * (80 - t))


def hotspot(jit: Jit, start: Tensor, power: Tensor, steps: int) -> Outputs:
    step = jit(hotspot_step)
    for _ in range(steps):
        start = step(start, power)
    return {"temperature": start}


def hotspot_jax(start: Array, power: Array, steps: int) -> Outputs:
    return {"temperature": repeat(lambda t: hotspot_step(t, power), start, steps)}


def heat_inputs(s: Source, full: Shape = (384, 384, 384), small: Shape = (7, 9, 11)) -> Arrays:
    return {"start": s.uniform(*s.shape(full, small)), "steps": torch.tensor(10)}


def heat_step(a: Either) -> Either:
    near = a[:-2, 1:-1, 1:-1] + a[2:, 1:-1, 1:-1] + a[1:-1, :-2, 1:-1] + a[1:-1, 2:, 1:-1]
    near = near + a[1:-1, 1:-1, :-2] + a[1:-1, 1:-1, 2:]
    return a + pad(0.125 * (near - 6 * a[1:-1, 1:-1, 1:-1]), (1, 1), (1, 1), (1, 1))


def heat_3d(jit: Jit, start: Tensor, steps: int) -> Outputs:
    step = jit(heat_step)
    for _ in range(steps):
        start = step(start)
    return {"field": start}


def heat_3d_jax(start: Array, steps: int) -> Outputs:
    return {"field": repeat(heat_step, start, steps)}


CX = (0, 1, 0, -1, 0, 1, -1, -1, 1)
CY = (0, 0, 1, 0, -1, 1, 1, -1, -1)
SHARES = (16 / 36, *[4 / 36] * 4, *[1 / 36] * 4)


def lbm_inputs(s: Source, full: Shape = (2048, 2048), small: Shape = (11, 13)) -> Arrays:
    noise = s.uniform(9, *s.shape(full, small), low=0.5, high=1.5)
    return {"start": noise.new_tensor(SHARES)[:, None, None] * noise, "steps": torch.tensor(10)}


def lbm_step(cells: Either) -> Either:
    xp = space(cells)
    f = [xp.roll(cells[q], (CY[q], CX[q]), (0, 1)) for q in range(9)]
    density = sum(f[1:], f[0])
    ux = (f[1] - f[3] + f[5] - f[6] - f[7] + f[8]) / density
    uy = (f[2] - f[4] + f[5] + f[6] - f[7] - f[8]) / density
    rest, relaxed = 1 - 1.5 * (ux * ux + uy * uy), []
    for q in range(9):
        along = 3 * CX[q] * ux + 3 * CY[q] * uy
        relaxed.append(f[q] + 1.2 * (SHARES[q] * density * (rest + along + 0.5 * along * along) - f[q]))
    return xp.stack(relaxed)


def lbm(jit: Jit, start: Tensor, steps: int) -> Outputs:
    step = jit(lbm_step)
    for _ in range(steps):
        start = step(start)
    return {"cells": start}


def lbm_jax(start: Array, steps: int) -> Outputs:
    return {"cells": repeat(lbm_step, start, steps)}


PROGRAMS = [
    program("hotspot", hotspot_inputs, [hotspot], [hotspot_jax], tolerance=1e-4),
    program("heat_3d", heat_inputs, [heat_3d], [heat_3d_jax]),
    program("lbm", lbm_inputs, [lbm], [lbm_jax]),
]
