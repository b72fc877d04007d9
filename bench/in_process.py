"""Measures an artifact on arrays that stay on the device, with no files and no new process."""

import sys
from pathlib import Path

import torch

import package
from timing import sampled_ms
from workloads import Arrays, Problem, arguments


def run(artifact: Path, budget_ms: float, profile: bool, problem: Problem) -> tuple[Arrays, float]:
    inputs = arguments(problem.inputs)
    if table := problem.workload.prefix.removesuffix("."):
        inputs = {table: {name: column.cpu() for name, column in inputs.items()}}  # only these are packed
    program = package.load(artifact, "gpu" if torch.cuda.is_available() else "cpu").bind(**inputs)

    def outputs() -> Arrays:
        return {name: torch.from_dlpack(a) for name, a in program().items()}

    poison(outputs())
    ms = sampled_ms(program._time, budget_ms)
    if profile:
        kernels = (f"{name} {launches} x {total / launches:.4f}" for name, launches, total in program._profile())
        print(f"    {', '.join(kernels)}", file=sys.stderr, flush=True)
    return outputs(), ms


def poison(outputs: Arrays) -> None:
    """Sets every bit. Later calls reuse this memory, which may hold another artifact's right answer."""
    for a in outputs.values():
        a.view(-1).view(torch.uint8).fill_(255)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
