"""What the peers share, for the arrays of PyTorch and of JAX."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Array = Any  # of JAX
Either = Any  # a Tensor or an Array
Shape = tuple[int, ...]


class Deferred:
    """A module that is imported when it is first used. JAX takes seconds, and most processes never need it."""

    def __init__(self, module: str) -> None:
        self.module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self.module), name)


jax, jnp, lax = Deferred("jax"), Deferred("jax.numpy"), Deferred("jax.lax")


def space(a: Either) -> Any:
    return torch if isinstance(a, Tensor) else jnp


def cast(a: Either, dtype: Any) -> Either:
    return a.to(dtype) if isinstance(a, Tensor) else a.astype(dtype)


def pad(a: Either, *margins: tuple[int, int], value: float = 0) -> Either:
    """Pads each axis, the first one first, with a constant."""
    if isinstance(a, Tensor):
        return F.pad(a, [n for margin in margins[::-1] for n in margin], value=value)
    return jnp.pad(a, margins, constant_values=value)


def around(a: Either) -> tuple[Either, Either, Either, Either]:
    """The neighbours to the north, south, west and east, clamped at the edges."""
    p = F.pad(a[None], (1, 1, 1, 1), mode="replicate")[0] if isinstance(a, Tensor) else jnp.pad(a, 1, mode="edge")
    return p[:-2, 1:-1], p[2:, 1:-1], p[1:-1, :-2], p[1:-1, 2:]


def take(a: Either, *indices: Either) -> Either:
    """`a[indices]`, which JAX may trust to be in range."""
    return a[indices] if isinstance(a, Tensor) else a.at[indices].get(mode="promise_in_bounds")


def counting(count: int, like: Either) -> Either:
    """0 to count - 1, in i32 and on the device of `like`."""
    return torch.arange(count, dtype=torch.int32, device=like.device) if isinstance(like, Tensor) else jnp.arange(count)


def permuted(a: Either, *axes: int) -> Either:
    return a.permute(axes) if isinstance(a, Tensor) else a.transpose(axes)


def repeat(step: Callable[[Any], Any], state: Any, steps: int) -> Any:
    """Unrolled by two, so that XLA can swap two buffers in place of copying one."""
    return lax.fori_loop(0, steps, lambda _, a: step(a), state, unroll=2)
