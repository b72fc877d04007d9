"""Runs nvcc, torch.compile and XLA in parallel before anything is timed, to fill their disk caches."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import cuda_peers
import worker
from report import family

Job = tuple[str, str]  # a workload and a peer


def compile_peers(
    plan: Mapping[str, Iterable[str]], small: bool, processes: int, limit_s: float, timer: worker.Worker
) -> set[Job]:
    """Gives the peers that took too long. What fails in another way is tried again when it is measured.

    `timer` is the process that will measure, which starts its compilers meanwhile.
    """
    jobs = [(workload, peer) for workload in reversed(list(plan)) for peer in plan[workload]]  # the slowest come last
    families = {family(peer) for _, peer in jobs}
    queues = [deque(job for job in jobs if family(job[1]) == compiler) for compiler in ("compile", "jax")]
    too_slow: set[Job] = set()

    def drain(number: int) -> None:
        """A process's first compilation is slow, so it stays with one compiler while that has work left."""
        child = worker.Worker()
        for queue in queues[::-1] if number % 3 == 2 else queues:
            for workload, peer in taken_from(queue):
                with suppress(Exception):
                    try:
                        child.call(worker.precompile, workload, small, peer, limit_s=limit_s)
                    except TimeoutError:
                        too_slow.add((workload, peer))
        child.close()

    with ThreadPoolExecutor(processes + len(cuda_peers.LIBRARY_FLAGS) + 1) as pool:
        pool.submit(timer.call, worker.start_compilers, families)
        pool.map(cuda_peers.build, families & cuda_peers.LIBRARY_FLAGS.keys())
        pool.map(drain, range(processes))
    return too_slow


def taken_from(queue: deque[Job]) -> Iterator[Job]:
    """Empties a queue that other threads share."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()
