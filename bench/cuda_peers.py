"""CUB, cuBLAS, cuSPARSE and hand-written kernels: built from cuda/, called through ctypes."""

import ctypes
import hashlib
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

import matrices
from timing import event_ms
from workloads import SPMV, Arrays, Peer, Problem

SOURCES = Path(__file__).parent / "cuda"
LIBRARY_FLAGS = {
    "cub": ["--extended-lambda"],
    "kernels": ["--use_fast_math"],
    "cublas": ["-lcublas"],
    "cusparse": ["-lcusparse"],
}
# cuda/LIBRARY.cu exports LIBRARY_WORKLOAD(inputs..., outputs..., shape of the first input...).
DENSE = {
    "cub": "dot saxpy filter_sum stats scan compact scan_chain histogram histogram_wide "
    "reduce_by_key sort sort_pairs row_sum tpch_q6",
    "kernels": "histogram histogram_wide black_scholes stencil nbody mandelbrot kmeans_step tpch_q6 tpch_q1",
    "cublas": "dot saxpy row_sum col_sum",
}
CUSPARSE_FORMATS = ["csr1", "csr2", "coo", "sell"]  # the order of `Format` in cusparse.cu
SLICE_HEIGHT = 32
# A full row would pad its whole slice, and takes the CSR kernel the longer the fewer lanes it has.
WITH_FULL_ROWS = {"spmv_mixed", "spmv_arrow"}


@cache
def build(library: str) -> Path:
    """Compiles cuda/LIBRARY.cu, unless the same source has been built already."""
    source = SOURCES / f"{library}.cu"
    flags = ["-O3", "-std=c++17", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
    flags += LIBRARY_FLAGS[library]
    recipe = source.read_text() + (SOURCES / "common.cuh").read_text() + " ".join(flags)
    digest = hashlib.sha256(recipe.encode()).hexdigest()[:16]
    target = Path(tempfile.gettempdir()) / f"peers-{library}-{digest}.so"
    if not target.exists():
        unfinished = target.with_suffix(".part")
        subprocess.run(["nvcc", source, "-o", unfinished, *flags], check=True)
        unfinished.rename(target)
    return target


def bind(library: str, name: str, *arguments: Tensor | int) -> Callable[[], None]:
    """A call of LIBRARY_NAME that passes tensors as device pointers."""
    function = ctypes.CDLL(str(build(library)))[f"{library}_{name}"]

    def call() -> None:
        status = function(*(ctypes.c_void_p(a.data_ptr()) if isinstance(a, Tensor) else a for a in arguments))
        if status != 0:
            raise RuntimeError(f"{library}_{name} returned status {status}")

    return call


def poisoned_outputs(problem: Problem) -> Arrays:
    """Output buffers with every bit set (NaN or -1), so that unwritten elements show."""
    first = next(iter(problem.inputs.values()))
    ragged = problem.workload.ragged
    outputs = {
        name: first.new_empty(first.shape if ragged else want.shape, dtype=problem.dtype(name))
        for name, want in problem.expected.items()
    }
    if ragged:
        outputs["length"] = first.new_empty((), dtype=torch.int32)
    for a in outputs.values():
        a.view(-1).view(torch.uint8).fill_(255)
    return outputs


def first_outputs_and_ms(call: Callable[[], None], outputs: Arrays) -> tuple[Arrays, float]:
    call()
    return {name: a.clone() for name, a in outputs.items()}, event_ms(call)


def run_dense(library: str, problem: Problem, suffix: str = "") -> tuple[Arrays, float]:
    name, inputs = problem.workload.name, list(problem.inputs.values())
    outputs = poisoned_outputs(problem)
    if (library, name) == ("cublas", "saxpy"):  # works in place, with the same traffic
        outputs["z"].copy_(problem.inputs["y"])
    call = bind(library, name + suffix, *inputs, *outputs.values(), *inputs[0].shape)
    return first_outputs_and_ms(call, outputs)


def run_csr_kernel(lanes: int, problem: Problem) -> tuple[Arrays, float]:
    outputs = poisoned_outputs(problem)
    y = outputs["y"]
    call = bind("kernels", "spmv", *problem.inputs.values(), y, len(y), lanes, y.element_size())
    return first_outputs_and_ms(call, outputs)


def run_cusparse(form: str, problem: Problem) -> tuple[Arrays, float]:
    """Neither the conversion from CSR nor the preprocessing is timed."""
    index, columns, values, x = problem.inputs.values()
    rows, entries = len(index) - 1, len(values)
    if form == "coo":
        index = matrices.coo_rows(index)
    elif form == "sell":
        index, columns, values = matrices.sliced_ell(index, columns, values, SLICE_HEIGHT)
    outputs = poisoned_outputs(problem)
    sizes = rows, len(x), entries, len(values), SLICE_HEIGHT, x.element_size()
    code = CUSPARSE_FORMATS.index(form)
    bind("cusparse", "plan", code, index, columns, values, x, outputs["y"], *sizes)()
    return first_outputs_and_ms(bind("cusparse", "spmv"), outputs)


def peers(workload: str) -> dict[str, Peer]:
    if not torch.cuda.is_available():
        return {}
    if workload in SPMV:
        has_full_rows = workload in WITH_FULL_ROWS
        forms = [form for form in CUSPARSE_FORMATS if not (has_full_rows and form == "sell")]
        return {
            **{f"kernels/csr{n}": partial(run_csr_kernel, n) for n in ([32] if has_full_rows else [4, 8, 16, 32])},
            **{f"cusparse/{form}": partial(run_cusparse, form) for form in forms},
        }
    found: dict[str, Peer] = {
        library: partial(run_dense, library) for library, workloads in DENSE.items() if workload in workloads.split()
    }
    if workload in ("sort", "sort_pairs"):
        found["cub/count64"] = partial(run_dense, "cub", suffix="_count64")
    return found
