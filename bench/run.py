"""Checks and times every peer, and optionally packed artifacts or another candidate, on the workloads."""

import argparse
import os
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import torch

import ahead
import candidate
import cuda_peers
import in_process
import package
import report
import sets
import torch_peers
import worker
from report import FAMILIES, Measurement, Row, family
from workloads import Peer, Workload

START = perf_counter()
BUDGET_MS = 100
CANDIDATE = "candidate"
Peers = dict[str, Peer | candidate.Candidate]


def subset_of(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",") if text else []
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"unknown {unknown}; choose from {', '.join(known)}")
        return names

    return parse


def packed_folder(text: str) -> Path:
    folder = Path(text).resolve()
    if not (folder / "gc-run").is_file():
        raise argparse.ArgumentTypeError(f"{text} has no gc-run; make it with bench/pack.sh")
    return folder


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--packed", type=packed_folder, nargs="+", default=[], metavar="DIR", help="folders made by pack.sh")
    add("--unfused", action="store_true", help="also the packed --no-fuse builds, and the gain over them")
    add("--formats", action="store_true", help="also the packed sparse products with each format forced")
    add("--profile", action="store_true", help="also print the time of each packed kernel")
    add("--in-process", action="store_true", help="call the packed artifacts as sweep.py does, which saves time")
    sets.add_options(parser)
    add("--peers", type=subset_of(FAMILIES), default=FAMILIES, metavar="A,B", help="peers to run")
    add("--json", type=Path, metavar="FILE", help="write every measurement to FILE")
    add("--save", type=Path, metavar="DIR", help="write DIR/WORKLOAD/{inputs,expected}/NAME.npy")
    add("--candidate", metavar="COMMAND", help="may use {workload}, {inputs} and {outputs}")
    add("--small", action="store_true", help="tiny inputs for checking answers; needs no GPU")
    add("--jobs", type=int, default=min(os.cpu_count() or 1, 14), help="processes that compile the peers ahead")
    add("--compile-limit", type=float, default=90, metavar="SECONDS", help="skip a peer that takes longer to compile")
    args = parser.parse_args()
    if args.in_process and (args.unfused or args.formats):
        parser.error("--unfused and --formats need gc-run, so they do not go with --in-process")
    args.candidates = [folder.name for folder in args.packed] + ([CANDIDATE] if args.candidate else [])
    if len({*args.candidates, *FAMILIES}) < len(args.candidates) + len(FAMILIES):
        parser.error("a packed folder's name heads its column, so it must differ from the others and the peers")
    args.only = [
        workload
        for workload in sets.chosen(args)
        if args.only or not args.packed or any((folder / "fused" / workload.graph).is_dir() for folder in args.packed)
    ]
    if not args.only:
        parser.error("the packed folders hold no workload")
    return args


def log(message: str) -> None:
    print(f"[{perf_counter() - START:4.0f} s] {message}", file=sys.stderr, flush=True)


def select_peers(workload: Workload, args: argparse.Namespace) -> Peers:
    known = cuda_peers.peers(workload.name) | torch_peers.peers(workload)
    if "jax" in args.peers:
        import jax_peers  # takes seconds, in every process that imports it

        known |= jax_peers.peers(workload)
    if "cupy" in args.peers and workload.name == "cg" and torch.cuda.is_available():
        import cupy_peers

        known |= cupy_peers.peers()
    peers: Peers = {name: peer for name, peer in known.items() if family(name) in args.peers}
    for folder in args.packed:
        if not args.in_process:
            peers |= candidate.packed(folder, workload, args.unfused, args.formats, args.profile)
        elif (artifact := folder / "fused" / workload.graph).is_dir():
            peers[folder.name] = partial(in_process.run, artifact, BUDGET_MS, args.profile)
    if args.candidate:
        peers[CANDIDATE] = candidate.Candidate(shlex.split(args.candidate))
    return peers


def main() -> int:
    args = parse_arguments()
    log("compiling")
    loading = package.Preloading([folder / "fused" / w.graph for folder in args.packed for w in args.only])
    plan = {workload.name: select_peers(workload, args) for workload in args.only}
    child = worker.Worker()
    too_slow = ahead.compile_peers(plan, args.small, args.jobs, args.compile_limit, child)
    loading.wait()

    machine = child.call(worker.describe_machine, args.small)
    rows: list[Row] = []
    for name, peers in plan.items():
        row = child.row(name, args.small)
        rows.append(row)
        if row.measurements:  # its inputs or its reference failed
            continue
        if args.save:
            child.call(worker.save, name, args.small, args.save / name)
        with candidate.scratch_folder() as scratch:
            for column, peer in peers.items():
                if (name, column) in too_slow:
                    result = Measurement(None, report.SKIPPED)
                else:
                    result = child.measure(name, args.small, peer, Path(scratch))
                row.measurements[column] = result
                log(f"{name} {column}: {result.error or f'{result.ms:.3f} ms'}")
        if args.json:  # after each workload, so that an interrupted run keeps its results
            report.save(args.json, machine, rows)
    child.close()

    parts = [report.table(machine, rows, args.candidates), report.errors(rows)]
    parts += [report.shares(rows, args.candidates), report.means(rows, FAMILIES, args.candidates)]
    print("\n\n".join(filter(None, parts)))
    return int(report.has_failed(rows))


if __name__ == "__main__":
    sys.exit(main())
