"""Checks and times inputs of 2^10 to 2^20 elements, where launches and waits decide, on the GPU and on the CPU."""

import argparse
from itertools import takewhile
from pathlib import Path

import torch

import candidate
import torch_peers
import worker
from report import markdown
from timing import host_ms
from workloads import WORKLOADS, Problem, Source

NAMES = ["saxpy", "dot", "compact", "sort"]
POWERS = range(10, 21, 2)
GPU = "gpu" if torch.cuda.is_available() else "cpu"  # the CPU stands in, so that answers can be checked anywhere


class Sized(Source):
    def __init__(self, n: int) -> None:
        super().__init__(small=True)
        self.n = n

    def size(self, full: int, small: int = 0) -> int:
        return self.n


def our_ms(folder: Path, problem: Problem, device: str) -> float:
    command = [str(folder / "gc-run"), str(folder / "fused" / problem.workload.graph), "--device", device]
    ours = candidate.Candidate([*command, "--inputs", "{inputs}", "-o", "{outputs}", "--bench"])
    with candidate.scratch_folder() as scratch:
        outputs, measurement = ours.run(problem, Path(scratch))
    problem.check(outputs)
    assert measurement.ms is not None
    return measurement.ms


def times_ms(folder: Path, problem: Problem) -> dict[str, float]:
    outputs, eager = torch_peers.run("eager", problem)
    problem.check(outputs)
    on_host = [(a, a.cpu()) for a in problem.inputs.values()]

    def copy() -> None:
        for resident, a in on_host:
            resident.copy_(a)
        for a in outputs.values():
            a.cpu()

    cpu, gpu = (our_ms(folder, problem, device) for device in ("cpu", GPU))
    return {"CPU": cpu, "GPU": gpu, "GPU and copies": gpu + host_ms(copy, lambda _: None), "PyTorch on the GPU": eager}


def ahead_from(side: str, times: dict[int, dict[str, float]]) -> str:
    """The least size from which a side always beats the CPU."""
    wins = list(takewhile(lambda power: times[power][side] < times[power]["CPU"], reversed(POWERS)))
    return f"2^{wins[-1]}" if wins else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packed", type=Path, metavar="DIR", help="what pack.sh wrote with --cpu")
    args = parser.parse_args()
    lines = [["workload", "on", *(f"2^{power}" for power in POWERS), "beats the CPU from"]]
    for name in NAMES:
        times = {power: times_ms(args.packed, Problem(WORKLOADS[name], Sized(2**power))) for power in POWERS}
        for side in times[POWERS[0]]:
            lines.append([name, side, *(f"{times[p][side] * 1e3:.1f}" for p in POWERS), ahead_from(side, times)])
    machine = worker.describe_machine(small=True)
    print(f"{machine.device}, {machine.date}; {machine.software}. Times in µs.\n\n{markdown(lines)}")


if __name__ == "__main__":
    main()
