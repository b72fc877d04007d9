"""PyTorch, eager and under torch.compile."""

import os
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

import matrices
import programs
import torch_programs
from families.program import Program, uncompiled, under
from report import family
from timing import event_ms
from workloads import SPMV, Arrays, Peer, Problem, Workload, arguments, price_options, q1_terms, signed, sum_by

Function = Callable[..., Arrays]

# Workloads are already compiled in parallel, one for each process.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
torch.backends.cudnn.benchmark = True

SIGN_BIT = -(2**31)


def dot(x: Tensor, y: Tensor) -> Arrays:
    return {"sum": (x * y).sum()}


def dot_blas(x: Tensor, y: Tensor) -> Arrays:
    return {"sum": x @ y}


def saxpy(x: Tensor, y: Tensor) -> Arrays:
    return {"z": torch.add(y, x, alpha=2.5)}


def filter_sum(x: Tensor) -> Arrays:
    return {"sum": torch.where(x > 0.5, x * x, 0).sum()}


def stats(x: Tensor) -> Arrays:
    return {"sum": x.sum(), "sumsq": (x * x).sum(), "min": x.amin(), "max": x.amax()}


def scan(x: Tensor) -> Arrays:
    return {"y": x.cumsum(0, dtype=torch.int32)}


def select(values: Tensor, keep: Tensor) -> Arrays:
    """Boolean indexing; under torch.compile, a scan and a scatter that keep shapes static."""
    if not torch.compiler.is_compiling():
        return {"y": values[keep]}
    rank = keep.cumsum(0, dtype=torch.int32)
    y = values.new_empty(len(values) + 1)
    y[torch.where(keep, rank - 1, len(values))] = values
    return {"y": y, "length": rank[-1]}


def compact(x: Tensor) -> Arrays:
    return select(x, x > 0.5)


def scan_chain(x: Tensor) -> Arrays:
    total = ((3 * x + 1) & 7).cumsum(0, dtype=torch.int32)
    mixed = total ^ (total >> 3)
    return select(mixed, mixed & 1 == 0)


def histogram(bins: int, keys: Tensor) -> Arrays:
    if torch.compiler.is_compiling():
        return {"counts": sum_by(keys, torch.ones_like(keys), bins)}
    return {"counts": keys.histc(bins, 0, bins) if keys.is_cuda else keys.bincount(None, bins).int()}


def reduce_by_key(keys: Tensor, values: Tensor) -> Arrays:
    run_keys, run = keys.unique_consecutive(return_inverse=True)
    return {"run_keys": run_keys, "sums": sum_by(run, values, len(run_keys))}


def reduce_by_key_padded(keys: Tensor, values: Tensor) -> Arrays:
    starts = (keys != keys.roll(1)) & (torch.arange(len(keys), device=keys.device) > 0)
    run = starts.cumsum(0, dtype=torch.int32)
    run_keys = torch.empty_like(keys)
    run_keys[run] = keys
    return {"run_keys": run_keys, "sums": sum_by(run, values, len(keys)), "length": run[-1] + 1}


def sort(keys: Tensor, values: Tensor | None = None) -> Arrays:
    ordered, order = (signed(keys) ^ SIGN_BIT).sort(stable=True)
    outputs = {"sorted_keys": (ordered ^ SIGN_BIT).view(torch.uint32)}
    if values is not None:
        outputs["sorted_values"] = signed(values)[order].view(torch.uint32)
    return outputs


def axis_sum(axis: int, x: Tensor) -> Arrays:
    return {"sums": x.sum(axis)}


def softmax(x: Tensor) -> Arrays:
    return {"y": x.softmax(1)}


def stencil(x: Tensor) -> Arrays:
    p = torch.nn.functional.pad(x[None], (1, 1, 1, 1), mode="replicate")[0]
    return {"y": 0.2 * (x + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])}


def nbody(x: Tensor, y: Tensor, z: Tensor, mass: Tensor, rows: slice = slice(None)) -> Arrays:
    dx, dy, dz = x - x[rows, None], y - y[rows, None], z - z[rows, None]
    pull = mass * torch.rsqrt(dx * dx + dy * dy + dz * dz + 1e-3) ** 3
    return {"ax": (dx * pull).sum(1), "ay": (dy * pull).sum(1), "az": (dz * pull).sum(1)}


def nbody_in_chunks(x: Tensor, y: Tensor, z: Tensor, mass: Tensor) -> Arrays:
    parts = [nbody(x, y, z, mass, slice(i, i + 4096)) for i in range(0, len(x), 4096)]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def escape_steps(re: Tensor, im: Tensor, x: Tensor, y: Tensor, count: Tensor) -> Arrays:
    """15 iterations. An escaped point never returns, so it needs no mask."""
    for _ in range(15):
        xx, yy = x * x, y * y
        count = count + (xx + yy <= 4)
        x, y = xx - yy + re, 2 * x * y + im[:, None]
    return {"x": x, "y": y, "count": count}


def mandelbrot(steps: Function, re: Tensor, im: Tensor) -> Arrays:
    zeros = partial(re.new_zeros, len(im), len(re))
    state = {"x": zeros(), "y": zeros(), "count": zeros(dtype=torch.int32)}
    for _ in range(255 // 15):
        state = steps(re, im, **state)
    return {"iterations": state["count"]}


def kmeans_step(points: Tensor, centroids: Tensor) -> Arrays:
    nearest = (points[:, None] - centroids).square().sum(2).argmin(1).int()
    member = nearest == torch.arange(16, device=points.device)[:, None]
    sums = torch.stack([(member * points[:, d]).sum(1) for d in range(4)], dim=1)
    return {"assignment": nearest, "sums": sums, "counts": member.sum(1, dtype=torch.int32)}


def kmeans_step_blas(points: Tensor, centroids: Tensor) -> Arrays:
    nearest = torch.addmm(centroids.square().sum(1), points, centroids.T, alpha=-2).argmin(1)
    member = (nearest[:, None] == torch.arange(16, device=points.device)).float()
    return {"assignment": nearest.int(), "sums": member.T @ points, "counts": member.sum(0).int()}


def tpch_q6(shipdate: Tensor, quantity: Tensor, price: Tensor, discount: Tensor) -> Arrays:
    keep = (shipdate >= 8766) & (shipdate < 9131) & (quantity < 2400)
    keep &= (discount >= 5) & (discount <= 7)
    return {"revenue": torch.where(keep, price * discount, 0).sum()}


def tpch_q1(**table: Tensor) -> Arrays:
    """Masked sums, because a scatter into six groups serialises on its atomics."""
    group, terms = q1_terms(torch, table)
    members = [group == g for g in range(6)]
    return {
        name: torch.stack([torch.where(member, term, 0).sum() for member in members]) for name, term in terms.items()
    }


def spmv_csr(matrix: Tensor, x: Tensor) -> Arrays:
    return {"y": matrix @ x}


def spmv_coo(height: int, rows: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Arrays:
    return {"y": sum_by(rows, values * x[columns], height)}


COMMON: dict[str, Function] = {
    "saxpy": saxpy,
    "filter_sum": filter_sum,
    "stats": stats,
    "scan": scan,
    "compact": compact,
    "scan_chain": scan_chain,
    "histogram": partial(histogram, 256),
    "histogram_wide": partial(histogram, 2**20),
    "row_sum": partial(axis_sum, 1),
    "col_sum": partial(axis_sum, 0),
    "softmax": softmax,
    "black_scholes": partial(price_options, torch),
    "stencil": stencil,
    "tpch_q6": tpch_q6,
    "tpch_q1": tpch_q1,
}
EAGER: dict[str, Function] = COMMON | {
    "dot": dot_blas,
    "reduce_by_key": reduce_by_key,
    "sort": sort,
    "sort_pairs": sort,
    "nbody": nbody_in_chunks,
    "mandelbrot": partial(mandelbrot, escape_steps),
    "kmeans_step": kmeans_step_blas,
    **dict.fromkeys(SPMV, spmv_csr),
}
# No sorts: at this size Inductor calls the eager kernel.
COMPILED: dict[str, Function] = COMMON | {
    "dot": dot,
    "reduce_by_key": reduce_by_key_padded,
    "nbody": nbody,
    "mandelbrot": escape_steps,
    "kmeans_step": kmeans_step,
    **dict.fromkeys(SPMV, spmv_coo),
    **torch_programs.FUNCTIONS,
}
# Coordinate-descent tuning is slow, so it is kept for the workloads that it speeds up.
TUNED = {"scan", "compact", "scan_chain", "tpch_q1", *programs.PROGRAMS.keys() - {"kmer_count", "top_three"}}
OPTIONS = {"autotune_local_cache": False}  # choices made while compiling ahead share the GPU


@cache
def compiled(workload: str) -> Function:
    function = torch.compile(
        COMPILED[workload],
        fullgraph=True,
        dynamic=False,
        options=OPTIONS | {"coordinate_descent_tuning": workload in TUNED},
    )
    return partial(mandelbrot, function) if workload == "mandelbrot" else function


def compiled_call(workload: Workload, peer: str, inputs: Arrays) -> Callable[[], Arrays]:
    torch.compiler.reset()  # workloads share code objects, and so would share a recompile limit
    if isinstance(workload, Program):
        jit = cache(partial(torch.compile, dynamic=False, options=OPTIONS))
        return partial(under(jit, workload.peers[peer]), **arguments(inputs))
    function = compiled(workload.name)
    if workload.name in SPMV:
        row_offsets, columns, values, x = inputs.values()
        return partial(function, len(row_offsets) - 1, matrices.coo_rows(row_offsets), columns, values, x)
    return partial(function, **arguments(inputs))


def eager_call(workload: Workload, peer: str, inputs: Arrays) -> Callable[[], Arrays]:
    if isinstance(workload, Program):
        return partial(under(uncompiled, workload.peers[peer]), **arguments(inputs))
    if workload.name in SPMV:
        row_offsets, columns, values, x = inputs.values()
        matrix = torch.sparse_csr_tensor(row_offsets, columns, values, (len(row_offsets) - 1, len(x)))
        inputs = {"matrix": matrix, "x": x}
    return partial(EAGER[workload.name], **inputs)


def run(peer: str, problem: Problem) -> tuple[Arrays, float]:
    call = (compiled_call if family(peer) == "compile" else eager_call)(problem.workload, peer, problem.inputs)
    ms = event_ms(call)
    return problem.in_our_widths(call()), ms  # after timing, so that the tuned kernel is the one checked


def peers(workload: Workload) -> dict[str, Peer]:
    if isinstance(workload, Program):
        names = [peer for peer in workload.peers if family(peer) != "jax"]
    else:
        names = [peer for peer, functions in [("eager", EAGER), ("compile", COMPILED)] if workload.name in functions]
    return {peer: partial(run, peer) for peer in names}
