"""Dense contractions."""

import torch.nn.functional as F
from torch import Tensor

from families.arrays import Array, jax, jnp
from families.program import HALF, Outputs, program
from workloads import Arrays, Source


def matmul_inputs(s: Source) -> Arrays:
    m, n, k = s.shape((4096, 4096, 4096), (17, 23, 31))
    return {"a": s.normal(m, k), "b": s.normal(k, n)}


def batched_matmul_inputs(s: Source) -> Arrays:
    return {name: s.normal(s.size(131072, 7), 16, 16) for name in "ab"}


def matmul(a: Tensor, b: Tensor) -> Outputs:
    return {"c": a @ b}


def matmul_jax(a: Array, b: Array) -> Outputs:
    return {"c": jnp.matmul(a, b, precision="highest")}


def linear_inputs(s: Source) -> Arrays:
    m, n, k = s.shape((4096, 4096, 4096), (17, 23, 32))
    return {"x": s.half(m, k), "weights": s.half(n, k, scale=k**-0.5), "bias": s.half(n)}


def linear_gelu(x: Tensor, weights: Tensor, bias: Tensor) -> Outputs:
    return {"y": F.gelu(F.linear(x, weights, bias))}


def linear_gelu_jax(x: Array, weights: Array, bias: Array) -> Outputs:
    return {"y": jax.nn.gelu(x @ weights.T + bias, approximate=False)}


PROGRAMS = [
    program("matmul", matmul_inputs, [matmul], [matmul_jax]),
    program("linear_gelu", linear_inputs, [linear_gelu], [linear_gelu_jax], tolerance=HALF),
    program("batched_matmul", batched_matmul_inputs, [matmul], [matmul_jax]),
]
