"""A workload that brings its own peers in PyTorch and JAX.

Peers take the inputs by name, with plain numbers as compile-time constants. A PyTorch peer with a time loop takes `jit`
first and applies it to its step. Any other is compiled whole.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor

from workloads import Arrays, Source, Workload, arguments

Outputs = dict[str, Any]
Function = Callable[..., Outputs]
Jit = Callable[[Callable[..., Any]], Callable[..., Any]]

SINGLE, HALF = 1e-3, 2e-2  # the usual tolerances of f32 and f16 results


def root_mean_square(a: Tensor) -> Tensor:
    return a.square().mean().sqrt()


@dataclass(frozen=True)
class Program(Workload):
    peers: dict[str, Function] = field(default_factory=dict)  # by FAMILY or FAMILY/VARIANT


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def under(jit: Jit, function: Function) -> Function:
    """A PyTorch peer, with `jit` applied to its step or to the whole."""
    return partial(function, jit) if "jit" in inspect.signature(function).parameters else jit(function)


def eagerly(function: Function, **inputs: Tensor) -> Arrays:
    return under(uncompiled, function)(**arguments(inputs))


def program(
    name: str,
    generate: Callable[[Source], Arrays],
    torch: Sequence[Function],
    jax: Sequence[Function] = (),
    eager_only: Sequence[Function] = (),
    compiled_only: Sequence[Function] = (),
    tolerance: float = SINGLE,
) -> Program:
    """The functions in `torch` run both eagerly and compiled. The first, run eagerly, is the reference."""
    sides = {"eager": [*torch, *eager_only], "compile": [*torch, *compiled_only], "jax": jax}
    peers = {
        f"{family}/{function.__name__.rpartition('_')[2]}" if place else family: function
        for family, functions in sides.items()
        for place, function in enumerate(functions)
    }
    reference = partial(eagerly, torch[0])
    return Program(name, generate, reference, tolerance, floats=None, typical=root_mean_square, peers=peers)
