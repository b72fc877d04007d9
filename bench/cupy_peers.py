"""CuPy's conjugate gradient, on the same device arrays through DLPack."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import torch
from cupy import cublas
from cupyx.scipy.sparse import csr_matrix, linalg

from timing import event_ms
from workloads import CG_ROUNDS, Arrays, Peer, Problem

advance = cupy.ElementwiseKernel(
    "T rr, T pq, T p, T q", "T x, T r", "T alpha = rr / pq; x += alpha * p; r -= alpha * q", "advance"
)
turn = cupy.ElementwiseKernel("T rr, T last_rr, T r", "T p", "p = r + rr / last_rr * p", "turn")


def library(matrix: Any, b: Any) -> Any:
    """Tests the residual on the host in every round. With no tolerance, it runs them all."""
    return linalg.cg(matrix, b, rtol=0.0, atol=0.0, maxiter=CG_ROUNDS)[0]


def by_hand(matrix: Any, b: Any) -> Any:
    """Fuses the updates and keeps the scalars on the device, so the host never waits."""
    x, r, p, rr = cupy.zeros_like(b), b.copy(), b.copy(), cublas.dot(b, b)
    for _ in range(CG_ROUNDS):
        q = matrix @ p
        advance(rr, cublas.dot(p, q), p, q, x, r)
        last_rr, rr = rr, cublas.dot(r, r)
        turn(rr, last_rr, r, p)
    return x


def run(solve: Callable[[Any, Any], Any], problem: Problem) -> tuple[Arrays, float]:
    row_offsets, columns, values, b = map(cupy.from_dlpack, problem.inputs.values())
    call = partial(solve, csr_matrix((values, columns, row_offsets), shape=(len(b), len(b))), b)
    return {"x": torch.from_dlpack(call())}, event_ms(call)


def peers() -> dict[str, Peer]:
    return {"cupy/cg": partial(run, library), "cupy/loop": partial(run, by_hand)}
