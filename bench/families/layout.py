"""Data movement and layout."""

import math

import torch
from torch import Tensor

from families.arrays import Array, Shape, jnp
from families.program import Outputs, program
from workloads import Arrays, Source


def images(s: Source, full: Shape = (64, 64, 128, 128), small: Shape = (2, 5, 7, 9)) -> Arrays:
    return {"x": s.normal(*s.shape(full, small))}


def channels_last(x: Tensor) -> Outputs:
    return {"y": x.permute(0, 2, 3, 1).contiguous()}


def channels_last_jax(x: Array) -> Outputs:
    return {"y": x.transpose(0, 2, 3, 1)}


def unpack_inputs(s: Source, full: Shape = (16384, 7168), small: Shape = (5, 128)) -> Arrays:
    rows, width = s.shape(full, small)
    return {"packed": s.bytes(rows, width), "scales": s.half(rows, math.ceil(width / 64))}


def unpack_int4(packed: Tensor, scales: Tensor) -> Outputs:
    codes = packed[..., None] >> torch.arange(0, 8, 4, dtype=torch.uint8, device=packed.device) & 15
    return {"y": ((codes.view(*scales.shape, 128).half() - 8) * scales[..., None]).flatten(1)}


def unpack_int4_jax(packed: Array, scales: Array) -> Outputs:
    codes = jnp.stack([packed & 15, packed >> 4], 2).reshape(*scales.shape, 128)
    return {"y": ((codes.astype(jnp.float16) - 8) * scales[..., None]).reshape(len(packed), -1)}


def matrix(s: Source, full: Shape = (8192, 8192), small: Shape = (37, 45)) -> Arrays:
    return {"x": s.normal(*s.shape(full, small))}


def transpose(x: Tensor) -> Outputs:
    return {"y": x.mT.contiguous()}


def transpose_jax(x: Array) -> Outputs:
    return {"y": x.T}


def select_rows_inputs(s: Source) -> Arrays:
    rows, cols = s.shape((2**20, 96), (40, 6))
    return {"x": s.normal(rows, cols), "mask": s.uniform(rows) < 0.5}


def select_rows(x: Tensor, mask: Tensor) -> Outputs:
    return {"y": x[mask]}


PROGRAMS = [
    program("channels_last", images, [channels_last], [channels_last_jax], tolerance=0),
    program("unpack_int4", unpack_inputs, [unpack_int4], [unpack_int4_jax], tolerance=2e-3),
    program("transpose", matrix, [transpose], [transpose_jax], tolerance=0),
    program("select_rows", select_rows_inputs, [select_rows], tolerance=0),
]
