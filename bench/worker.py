"""GPU work, done in child processes so that a crash or a hang costs one measurement."""

import faulthandler
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import TypeVar

import torch

import candidate
import torch_peers
from report import Machine, Measurement, Row, family
from sets import EVERY_WORKLOAD, set_of
from timing import event_ms
from workloads import Peer, Problem, Source

TIME_LIMIT_S = 180
T = TypeVar("T")


def child_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"), warnings.simplefilter, ("ignore",))


def with_time_limit(limit_s: float, task: Callable[..., T], *arguments: object) -> T:
    """Ends this process if the task hangs."""
    faulthandler.dump_traceback_later(limit_s, exit=True)
    try:
        return task(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    """One child process, replaced after any task that raises or kills it."""

    def __init__(self) -> None:
        self.pool = child_process()

    def call(self, task: Callable[..., T], *arguments: object, limit_s: float = TIME_LIMIT_S) -> T:
        start = perf_counter()
        try:
            return self.pool.submit(with_time_limit, limit_s, task, *arguments).result()
        except Exception as error:
            self.close()
            self.pool = child_process()
            if isinstance(error, BrokenProcessPool) and perf_counter() - start > limit_s:
                raise TimeoutError(f"over {limit_s:.0f} s") from None
            raise

    def row(self, workload: str, small: bool) -> Row:
        """Makes a workload's inputs and expected outputs. The row is empty, or else holds why that failed."""
        row = Row(workload, set_of(workload), EVERY_WORKLOAD[workload].original, 0)
        try:
            row.min_bytes = self.call(min_bytes, workload, small)
        except Exception as error:
            row.measurements["reference"] = Measurement.failure(error)
        return row

    def measure(self, *arguments: object, limit_s: float = TIME_LIMIT_S) -> Measurement:
        """Takes the arguments of `measure`. A lost process is a failure like any other."""
        try:
            return self.call(measure, *arguments, limit_s=limit_s)
        except Exception as error:
            return Measurement.failure(error)

    def close(self) -> None:
        self.pool.shutdown()


@lru_cache(maxsize=1)
def load(workload: str, small: bool) -> Problem:
    return Problem(EVERY_WORKLOAD[workload], Source(small))


def precompile(name: str, small: bool, peer: str) -> None:
    """Fills the disk cache of torch.compile or of JAX."""
    workload = EVERY_WORKLOAD[name]
    inputs = workload.generate(Source(small))
    torch.cuda.empty_cache()
    if family(peer) == "jax":
        import jax_peers

        jax_peers.compiled_call(workload, peer, inputs)
    else:
        torch_peers.compiled_call(workload, peer, inputs)()
    del inputs
    torch.cuda.empty_cache()


def start_compilers(families: set[str]) -> None:
    """Pays for the imports and the first compilation, which take a process many seconds."""
    a = Source(small=True).uniform(4)
    if "compile" in families:
        torch.compile(lambda a: a + 1)(a)
    if "jax" in families:
        import jax_peers

        jax_peers.jnp.from_dlpack(a).sum().block_until_ready()


def describe_machine(small: bool) -> Machine:
    source = Source(small)
    a = source.uniform(source.size(2**29))
    b = torch.empty_like(a)
    return Machine(
        device=torch.cuda.get_device_name() if a.is_cuda else "CPU",
        software=f"CUDA {torch.version.cuda}, torch {version('torch')}, jax {version('jax')}",
        copy_gb_per_s=2 * a.nbytes / event_ms(lambda: b.copy_(a)) / 1e6,
    )


def min_bytes(workload: str, small: bool) -> int:
    return load(workload, small).min_bytes()


def save(workload: str, small: bool, folder: Path) -> None:
    problem = load(workload, small)
    candidate.save(problem.inputs, folder / "inputs", problem.workload.prefix)
    expected = {name: a.to(problem.dtype(name)) for name, a in problem.expected.items()}
    candidate.save(expected, folder / "expected")


def measure(workload: str, small: bool, peer: Peer | candidate.Candidate, scratch: Path = Path()) -> Measurement:
    """Only a `Candidate` needs `scratch`."""
    problem = load(workload, small)
    torch.cuda.empty_cache()
    try:
        if isinstance(peer, candidate.Candidate):
            outputs, measurement = peer.run(problem, scratch)
        else:
            outputs, ms = peer(problem)
            measurement = Measurement(ms)
        problem.check(outputs)
    except Exception as error:
        if torch.cuda.is_available():
            try:
                torch.cuda.synchronize()
            except RuntimeError:  # the context is lost, and raising replaces the process
                raise RuntimeError(str(error)) from None
        return Measurement.failure(error)
    return measurement
