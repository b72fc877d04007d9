"""Irregular programs."""

from dataclasses import replace

import torch
from torch import Tensor

from families.arrays import Array, Shape, jax, jnp, lax
from families.program import Outputs, program
from workloads import Arrays, Source


def scatter_rows_inputs(s: Source, full: Shape = (2**20, 128, 50257), small: Shape = (90, 6, 11)) -> Arrays:
    n, width, words = s.shape(full, small)
    ids = (s.uniform(n) ** 3 * words).int().clamp(max=words - 1)  # a few words are frequent
    return {"rows": s.normal(n, width), "ids": ids, "words": torch.tensor(words)}


def scatter_rows(rows: Tensor, ids: Tensor, words: int) -> Outputs:
    return {"table": rows.new_zeros(words, rows.shape[1]).index_add_(0, ids, rows)}


def scatter_rows_library(rows: Tensor, ids: Tensor, words: int) -> Outputs:
    return {"table": torch.ops.aten.embedding_dense_backward(rows, ids, words, -1, False)}


def scatter_rows_jax(rows: Array, ids: Array, words: int) -> Outputs:
    return {"table": jax.ops.segment_sum(rows, ids, words, mode="promise_in_bounds")}


def sort_rows_inputs(s: Source) -> Arrays:
    return {"x": s.uniform(*s.shape((16384, 1024), (7, 45)))}


def sort_rows(x: Tensor) -> Outputs:
    values, order = x.sort(dim=1, stable=True)
    return {"values": values, "order": order}


def sort_rows_reference(x: Tensor) -> Arrays:
    """The graph's positions are i32, and PyTorch is not charged for narrowing its own."""
    outputs = sort_rows(x)
    return outputs | {"order": outputs["order"].int()}


def sort_rows_jax(x: Array) -> Outputs:
    values, order = lax.sort_key_val(x, lax.broadcasted_iota(jnp.int32, x.shape, 1), 1)
    return {"values": values, "order": order}


def unique_inputs(s: Source) -> Arrays:
    n, distinct = s.shape((2**25, 2**21), (500, 60))
    return {"ids": s.integers(distinct, high=2**31 - 1)[s.integers(n, high=distinct)]}


def unique_counts(ids: Tensor) -> Outputs:
    key, counts = torch.unique(ids, return_counts=True)
    return {"key": key, "counts": counts}


PROGRAMS = [
    program(
        "scatter_rows", scatter_rows_inputs, [scatter_rows], [scatter_rows_jax], [scatter_rows_library], tolerance=5e-3
    ),
    replace(program("sort_rows", sort_rows_inputs, [sort_rows], [sort_rows_jax]), reference=sort_rows_reference),
    program("unique_counts", unique_inputs, [unique_counts]),
]
