#!/usr/bin/env python3
"""Runs conformance cases against `gc` and `gc-run`. README.md describes a case."""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

DIRECTIVE = re.compile(r"// (?:(run|gives|fails|tolerance|launches|temp_bytes):(.*)|(large))")
CRASH = re.compile(r"panicked|RUST_BACKTRACE|Traceback \(|LLVM ERROR|CUDA_ERROR_|(?i:illegal (memory|address))")
BUILT_DEVICES = ("cpu", "gpu")
MEASURED_DEVICES = ("gpu", "emulator")


@dataclass
class Run:
    arguments: str
    gives: dict[str, Any] | None = None
    fails: list[str] | None = None
    limits: dict[str, int] = field(default_factory=dict)
    large: bool = False


@dataclass
class Case:
    path: Path
    runs: list[Run] = field(default_factory=list)
    tolerance: Decimal = Decimal("1e-5")


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    def __str__(self) -> str:
        return f"exit status {self.status}: " + "\n      ".join(self.stderr.strip()[:600].splitlines())


def read_json(text: str) -> Any:
    """Keeps every digit, so that decimals compare exactly."""
    return json.loads(text, parse_float=Decimal)


def read_case(path: Path) -> Case:
    case = Case(path)
    lines = path.read_text(encoding="utf-8").splitlines()
    for line in takewhile(lambda line: line.startswith("//"), lines):
        if not (found := DIRECTIVE.fullmatch(line.rstrip())):
            continue
        key, value = found[1] or found[3], (found[2] or "").strip()
        if key == "run":
            case.runs.append(Run(value))
        elif key == "tolerance":
            case.tolerance = Decimal(value)
        elif not case.runs:
            raise ValueError(f"`{key}` comes before any `run`")
        elif key == "gives":
            text = (path.parent / value).read_text(encoding="utf-8") if value.endswith(".json") else value
            case.runs[-1].gives = read_json(text)
        elif key == "fails":
            case.runs[-1].fails = value.split()
        elif key == "large":
            case.runs[-1].large = True
        else:
            case.runs[-1].limits[key] = int(value)
    if len(case.runs) != sum(line.startswith("// run:") for line in lines):
        raise ValueError("a `run` lies outside the header")
    if any(bool(run.gives) == (run.fails is not None) for run in case.runs):
        raise ValueError("each `run` needs either `gives` or `fails`")
    return case


def magnitude(value: Any) -> Decimal:
    """The largest finite float anywhere in `value`."""
    if isinstance(value, (list, dict)):
        parts = value.values() if isinstance(value, dict) else value
        return max(map(magnitude, parts), default=Decimal(0))
    return abs(value) if isinstance(value, Decimal) else Decimal(0)


def differences(place: str, want: Any, got: Any, slack: Decimal) -> Iterator[str]:
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        for name in want:
            yield from differences(f"{place}.{name}", want[name], got[name], slack)
    elif isinstance(want, list) and isinstance(got, list):
        if len(want) != len(got):
            yield f"{place}: expected {len(want)} elements, got {len(got)}"
        for index, (wanted, gotten) in enumerate(zip(want, got, strict=False)):
            yield from differences(f"{place}[{index}]", wanted, gotten, slack)
    elif isinstance(want, Decimal) and type(got) in (Decimal, int):
        if abs(want - got) > slack:
            yield f"{place}: expected {want}, got {got}"
    elif type(want) is not type(got) or want != got:
        yield f"{place}: expected {json.dumps(want, default=float):.100}, got {json.dumps(got, default=float):.100}"


def judge(case: Case, run: Run, outcome: Outcome) -> Iterator[str]:
    if CRASH.search(outcome.stderr):
        yield f"crashed, {outcome}"
    elif outcome.status != (0 if run.gives else 1):
        yield f"expected {'success' if run.gives else 'exit status 1'}, got {outcome}"
    elif run.gives:
        outputs = read_object(outcome.stdout)
        for name, want in run.gives.items():
            if name in outputs:
                yield from differences(name, want, outputs[name], case.tolerance * magnitude(want))
            else:
                yield f"{name}: not among the outputs"
    elif missing := [word for word in run.fails or [] if word.lower() not in outcome.stderr.lower()]:
        yield f"the error lacks `{' '.join(missing)}`, {outcome}"


def judge_costs(run: Run, outcome: Outcome) -> Iterator[str]:
    if outcome.status != 0:
        yield f"--bench failed, {outcome}"
        return
    costs = read_object(outcome.stdout.strip().rpartition("\n")[2])
    for name, limit in run.limits.items():
        if not isinstance(costs.get(name), int) or costs[name] > limit:
            yield f"{name}: expected at most {limit}, got {costs.get(name)}"


def read_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := read_json(text), dict):
            return value
    except json.JSONDecodeError:
        pass
    raise ValueError(f"expected one JSON object, got {text[:100]!r}")


@dataclass
class Suite:
    options: argparse.Namespace
    artifacts: Path

    def execute(self, case: Case, command: list[str]) -> Outcome:
        done = subprocess.run(
            command,
            cwd=case.path.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=self.options.timeout,
            check=False,
        )
        return Outcome(done.returncode, done.stdout, done.stderr)

    def gc(self, verb: str, case: Case) -> list[str]:
        return [self.options.gc, verb, case.path.name, *(["--no-fuse"] if self.options.no_fuse else [])]

    def artifact(self, case: Case) -> Path:
        """Named by content, so that it is found on another machine, and not found once the case changes."""
        digest = hashlib.sha256(case.path.read_bytes()).hexdigest()[:12]
        return self.artifacts / f"{case.path.stem}-{digest}{'-no-fuse' if self.options.no_fuse else ''}"

    def build(self, case: Case) -> Outcome:
        record = Path(f"{self.artifact(case)}.json")
        if self.options.artifacts:
            return Outcome(**read_object(record.read_text(encoding="utf-8")))
        record.unlink(missing_ok=True)
        target = ["--target", self.options.target] if self.options.target else []
        outcome = self.execute(case, [*self.gc("build", case), *target, "-o", str(self.artifact(case))])
        record.write_text(json.dumps(asdict(outcome)), encoding="utf-8")
        return outcome

    def check_run(self, case: Case, run: Run) -> Iterator[str]:
        device = self.options.device
        program = [self.options.gc_run, str(self.artifact(case))] if device in BUILT_DEVICES else self.gc("run", case)
        command = [*program, *shlex.split(run.arguments), "--device", device]
        command += ["--sparse-format", self.options.sparse_format] if self.options.sparse_format else []
        try:
            yield from islice(judge(case, run, self.execute(case, [*command, "--json"])), 4)
            if run.limits and device in MEASURED_DEVICES and not (self.options.no_fuse or self.options.sparse_format):
                yield from judge_costs(run, self.execute(case, [*command, "--bench"]))
        except (ValueError, subprocess.TimeoutExpired) as error:
            yield str(error)

    def check(self, path: Path) -> list[str] | None:
        """What is wrong with one case, or None if it has nothing to run."""
        options = self.options
        try:
            case = read_case(path)
            large = options.build or (options.large and options.device == "gpu" and not options.no_fuse)
            if not (runs := [run for run in case.runs if large or not run.large]):
                return None
            if (options.build or options.device in BUILT_DEVICES) and (built := self.build(case)).status != 0:
                return [f"build: {problem}" for run in runs for problem in judge(case, run, built)][:1]
            if options.build:
                return []
            return [f"run {run.arguments:.80}: {problem}" for run in runs for problem in self.check_run(case, run)]
        except (OSError, ValueError, ArithmeticError, subprocess.TimeoutExpired) as error:
            return [str(error)]


def find_program(name: str) -> str:
    """Cases run in their own folders, so a relative path would not do."""
    return os.path.abspath(found) if (found := shutil.which(name)) else name


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a case, or a folder of them")
    parser.add_argument("--gc", type=find_program, default="gc", metavar="PATH")
    parser.add_argument("--gc-run", type=find_program, default="gc-run", metavar="PATH")
    parser.add_argument("--device", choices=["cpu", "gpu", "interpreter", "emulator"], default="cpu")
    parser.add_argument("--sparse-format", help="force this format on sparse matrices, so no costs")
    parser.add_argument("--no-fuse", action="store_true", help="no fusion, so no costs and no large runs")
    parser.add_argument("--target", metavar="ptx,cpu", help="what to build; by default both")
    parser.add_argument("--large", action="store_true", help="with --device gpu, also the runs marked large")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="cases at a time")
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="for each build and run")
    stage = parser.add_mutually_exclusive_group()
    stage.add_argument("--build", type=Path, metavar="DIR", help="only build the artifacts, into DIR")
    stage.add_argument("--artifacts", type=Path, metavar="DIR", help="run what --build left in DIR, without gc")
    options = parser.parse_args()
    if options.artifacts and options.device not in BUILT_DEVICES:
        parser.error("--artifacts needs --device cpu or gpu")
    return options


def main() -> int:
    options = parse_options()
    paths = [found for path in options.paths for found in (sorted(path.rglob("*.ron")) if path.is_dir() else [path])]
    passed = failed = 0
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(max(options.jobs, 1)) as pool:
        suite = Suite(options, Path(options.build or options.artifacts or scratch).resolve())
        if options.build:
            suite.artifacts.mkdir(parents=True, exist_ok=True)
        for path, problems in zip(paths, pool.map(suite.check, paths), strict=True):
            if problems:
                failed += 1
                more = [f"and {len(problems) - 6} more"] if len(problems) > 6 else []
                print(f"FAIL {path}", *problems[:6], *more, sep="\n    ", flush=True)
            elif problems is not None:
                passed += 1
    print(f"{passed} passed, {failed} failed")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
