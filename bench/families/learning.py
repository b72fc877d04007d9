"""Fused operations of machine learning."""

import torch
import torch.nn.functional as F
from torch import Tensor

from families.arrays import Array, Either, Shape, cast, jax, jnp, lax, space
from families.program import HALF, Outputs, program
from workloads import Arrays, Source


def add_rmsnorm_inputs(s: Source) -> Arrays:
    rows, cols = s.shape((16384, 4096), (13, 96))
    return {"x": s.half(rows, cols), "residual": s.half(rows, cols), "gain": s.half(cols)}


def add_rmsnorm(x: Tensor, residual: Tensor, gain: Tensor) -> Outputs:
    hidden = x + residual
    return {"hidden": hidden, "y": F.rms_norm(hidden, gain.shape, gain, 1e-6)}


def add_rmsnorm_jax(x: Array, residual: Array, gain: Array) -> Outputs:
    hidden = x + residual
    h = hidden.astype(jnp.float32)
    return {"hidden": hidden, "y": (h * lax.rsqrt((h * h).mean(1, keepdims=True) + 1e-6) * gain).astype(x.dtype)}


def rope_inputs(s: Source, full: Shape = (8, 4096, 32, 128), small: Shape = (2, 9, 3, 16)) -> Arrays:
    batch, time, heads, width = s.shape(full, small)
    rates = 10000 ** (-torch.arange(0, width, 2, device=s.device) / width)
    angles = torch.arange(time, device=s.device)[:, None] * rates
    return {"x": s.half(batch, time, heads, width), "cosines": angles.cos(), "sines": angles.sin()}


def rope(x: Either, cosines: Either, sines: Either) -> Outputs:
    xp, c, s = space(x), cosines[:, None], sines[:, None]
    a, b = x[..., : c.shape[-1]], x[..., c.shape[-1] :]
    halves = a * c - b * s, b * c + a * s
    return {"y": xp.concatenate([cast(h, x.dtype) for h in halves], 3)}


def bias_inputs(s: Source, full: Shape = (64, 64, 128, 128), small: Shape = (2, 5, 7, 9)) -> Arrays:
    shape = s.shape(full, small)
    return {"x": s.normal(*shape), "bias": s.normal(shape[1])}


def channel_bias(x: Either, bias: Either) -> Outputs:
    return {"y": x + bias[:, None, None]}


def pool_inputs(s: Source, full: Shape = (64, 64, 192, 192), small: Shape = (2, 3, 8, 10)) -> Arrays:
    return {"x": s.normal(*s.shape(full, small))}


def max_pool(x: Tensor) -> Outputs:
    return {"y": F.max_pool2d(x, 2)}


def max_pool_jax(x: Array) -> Outputs:
    return {"y": lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")}


def attention_inputs(s: Source) -> Arrays:
    return {name: s.half(*s.shape((8, 16, 2048, 64), (2, 3, 17, 8))) for name in "qkv"}


def attention(q: Tensor, k: Tensor, v: Tensor) -> Outputs:
    return {"y": F.scaled_dot_product_attention(q, k, v, is_causal=True)}


def attention_jax(q: Array, k: Array, v: Array) -> Outputs:
    if jax.default_backend() == "cpu":  # which has neither cuDNN nor this product in f16
        q, k, v = (a.astype(jnp.float32) for a in (q, k, v))
    how = "cudnn" if q.dtype == jnp.float16 else "xla"
    y = jax.nn.dot_product_attention(*(a.swapaxes(1, 2) for a in (q, k, v)), is_causal=True, implementation=how)
    return {"y": y.swapaxes(1, 2).astype(jnp.float16)}


PROGRAMS = [
    program("add_rmsnorm", add_rmsnorm_inputs, [add_rmsnorm], [add_rmsnorm_jax], tolerance=HALF),
    program("rope", rope_inputs, [rope], [rope], tolerance=HALF),
    program("channel_bias", bias_inputs, [channel_bias], [channel_bias], tolerance=0),
    program("max_pool", pool_inputs, [max_pool], [max_pool_jax], tolerance=0),
    program("attention", attention_inputs, [attention], [attention_jax], tolerance=5e-2),
]
