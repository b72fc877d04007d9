"""Scans, recurrences and dynamic programming."""

import torch
from torch import Tensor

from families.arrays import Array, Either, jnp, lax, pad, space
from families.program import Jit, Outputs, program
from workloads import Arrays, Source


def pathfinder_inputs(s: Source) -> Arrays:
    return {"wall": s.integers(*s.shape((128, 2**20), (9, 50)), high=10)}


def pathfinder_step(cost: Either, row: Either) -> Either:
    xp, wide = space(cost), pad(cost, (1, 1), value=2**30)
    return row + xp.minimum(cost, xp.minimum(wide[:-2], wide[2:]))


def pathfinder(jit: Jit, wall: Tensor) -> Outputs:
    step, (cost, *rows) = jit(pathfinder_step), wall
    for row in rows:
        cost = step(cost, row)
    return {"cost": cost}


def pathfinder_jax(wall: Array) -> Outputs:
    return {"cost": lax.fori_loop(1, len(wall), lambda i, cost: pathfinder_step(cost, wall[i]), wall[0], unroll=4)}


def binomial_inputs(s: Source) -> Arrays:
    n, steps = s.shape((16384, 256), (11, 16))
    return {
        "spot": s.uniform(n, low=20, high=40),
        "strike": s.uniform(n, low=20, high=40),
        "years": s.uniform(n, low=0.25, high=2.25),
        "steps": torch.tensor(steps),
    }


def binomial_terms(spot: Either, strike: Either, years: Either, steps: int) -> tuple[Either, ...]:
    xp, dt = space(spot), years / steps
    move = 0.3 * xp.sqrt(dt)
    rise, growth = xp.exp(move), xp.exp(0.02 * dt)
    p = (growth - 1 / rise) / (rise - 1 / rise)
    return tuple(a[:, None] for a in (spot, strike, move, p / growth, (1 - p) / growth))


def binomial_step(values: Either, places: Either, level: Either, *terms: Either) -> Either:
    """Static shapes keep the whole width; what lies past the level is never used."""
    xp, (spot, strike, move, up, down) = space(values), terms
    held = up * pad(values[:, 1:], (0, 0), (0, 1)) + down * values
    return xp.maximum(held, strike - spot * xp.exp(move * (2 * places - level)))


def binomial(jit: Jit, spot: Tensor, strike: Tensor, years: Tensor, steps: int) -> Outputs:
    step, terms = jit(binomial_step), binomial_terms(spot, strike, years, steps)
    places = torch.arange(steps + 1.0, device=spot.device)
    values = spot.new_zeros(len(spot), steps + 1)
    for level in places.flip(0):
        values = step(values, places, level, *terms)
    return {"price": values[:, 0]}


def binomial_jax(spot: Array, strike: Array, years: Array, steps: int) -> Outputs:
    terms, places = binomial_terms(spot, strike, years, steps), jnp.arange(steps + 1.0)
    zeros = jnp.zeros((len(spot), steps + 1))
    values = lax.fori_loop(0, steps + 1, lambda i, v: binomial_step(v, places, steps - i, *terms), zeros, unroll=4)
    return {"price": values[:, 0]}


def fft_inputs(s: Source) -> Arrays:
    return {"x": s.normal(*s.shape((32768, 1024, 2), (5, 32, 2)))}


def fft_rows(x: Tensor) -> Outputs:
    return {"y": torch.view_as_real(torch.fft.fft(torch.view_as_complex(x)))}


PROGRAMS = [
    program("pathfinder", pathfinder_inputs, [pathfinder], [pathfinder_jax]),
    program("binomial", binomial_inputs, [binomial], [binomial_jax], tolerance=5e-3),
    program("fft_rows", fft_inputs, [fft_rows]),
]
