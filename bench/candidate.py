"""Measures outside programs, which exchange arrays as .npy files. `gc-run` is one."""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from report import Measurement, forced, unfused, unpacked
from workloads import SPMV, Arrays, Problem, Workload

TIME_LIMIT_S = 120
SHARED_MEMORY = Path("/dev/shm")
MOST_FILE_BYTES = 4 * 2**30  # the largest workload's inputs and outputs
SPARSE_FORMATS = ["csr", "diagonals", "blocks", "narrow", "ell", "sorted", "pieces"]


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder for one workload's files: in memory, where there is room."""
    roomy = SHARED_MEMORY.is_dir() and shutil.disk_usage(SHARED_MEMORY).free > MOST_FILE_BYTES
    return tempfile.TemporaryDirectory(dir=SHARED_MEMORY if roomy else None)


def save(arrays: Arrays, folder: Path, prefix: str = "") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, a in arrays.items():
        np.save(folder / f"{prefix}{name}.npy", a.cpu().numpy())


@dataclass
class Candidate:
    """A command whose words may hold {workload}, {inputs} and {outputs}."""

    words: list[str]

    def run(self, problem: Problem, scratch: Path) -> tuple[Arrays, Measurement]:
        """The first candidate of a workload saves the inputs in `scratch`, and the others find them there."""
        inputs = scratch / "inputs"
        if not inputs.exists():
            save(problem.inputs, scratch / "unfinished", problem.workload.prefix)
            (scratch / "unfinished").rename(inputs)
        with tempfile.TemporaryDirectory(dir=scratch) as outputs:
            fields = {"{workload}": problem.workload.name, "{inputs}": str(inputs), "{outputs}": outputs}
            words = self.words
            for field, value in fields.items():
                words = [word.replace(field, value) for word in words]
            process = subprocess.run(words, capture_output=True, text=True, check=False, timeout=TIME_LIMIT_S)
            if process.returncode != 0:
                raise RuntimeError(f"exit status {process.returncode}: {process.stderr.strip()}")
            arrays = {path.stem: torch.from_numpy(np.load(path)) for path in Path(outputs).glob("*.npy")}
        earlier_lines, _, last_line = process.stdout.rstrip().rpartition("\n")
        if "--profile" in words:
            print(process.stderr, earlier_lines, sep="", file=sys.stderr, flush=True)
        return arrays, _reported(last_line)


def packed(
    folder: Path, workload: Workload, with_unfused: bool, with_formats: bool, profile: bool
) -> dict[str, Candidate]:
    """The artifacts of a workload in a folder that pack.sh made, by the names of their columns."""
    device = "gpu" if torch.cuda.is_available() else "cpu"
    arguments = ["--inputs", "{inputs}", "-o", "{outputs}", "--device", device, "--bench"]
    arguments += ["--profile"] if profile else []
    runs = {folder.name: ("fused", arguments)}
    if workload.prefix:  # the input is a table
        runs[unpacked(folder.name)] = "fused", [*arguments, "--no-pack"]
    if with_unfused:
        runs[unfused(folder.name)] = "unfused", arguments
    if with_formats and workload.name in SPMV:
        for form in SPARSE_FORMATS:
            runs[f"{forced(folder.name)}/{form}"] = "fused", [*arguments, "--sparse-format", form]
    return {
        name: Candidate([str(folder / "gc-run"), str(artifact), *words])
        for name, (build, words) in runs.items()
        if (artifact := folder / build / workload.graph).is_dir()
    }


def _reported(line: str) -> Measurement:
    try:
        report = json.loads(line)
        ms = float(report["median_ms"])
    except (ValueError, KeyError, TypeError):
        ms = math.nan
    if not 0 < ms < math.inf:
        raise ValueError(f'last line is not JSON with a positive "median_ms": {line!r}')
    return Measurement(ms, **{key: report.get(key) for key in ("launches", "temp_bytes", "prepare_ms")})
