"""Checks and times what has no peer: sums over rows and segments of any length, uneven keys, and a round of a loop."""

import argparse
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import candidate
import worker
from workloads import Arrays, Source

ROW_LENGTHS = [3, 4, 5, 9, 17, 33, 64, 129, 257, 1000, 4097, 100_003, 2**20, 89_478_485, 2**28]
# The mean length, and the exponent of the lengths' Pareto tail: the larger, the more uneven.
SEGMENTS = [(8, 2.0), (32, 0.5), (2684, 1.0), (2**27, 0.0)]
ROUNDS = 1001
# How many keys there are, and the share of the rows that have one more.
KEYS = [(4, 0.0), (2**10, 0.0), (2**20, 0.0), (2**20, 0.5), (2**20, 0.99), (2**24, 0.0), (2**24, 0.5)]
SCATTERING = 0x2545F4914F6CDD1D  # odd, so that multiplying by it keeps keys distinct


def median_ms(folder: Path, graph: str, inputs: Arrays, expected: Arrays) -> float:
    with candidate.scratch_folder() as scratch:
        given, taken = Path(scratch, "inputs"), Path(scratch, "outputs")
        candidate.save(inputs, given)
        command: list[str | Path] = [
            folder / "gc-run",
            folder / "fused" / graph,
            "--inputs",
            given,
            "-o",
            taken,
            "--bench",
        ]
        device = "gpu" if torch.cuda.is_available() else "cpu"
        printed = subprocess.run([*command, "--device", device], capture_output=True, text=True, check=True).stdout
        for name, want in expected.items():
            got = torch.from_numpy(np.load(taken / f"{name}.npy")).to(want)
            tolerance = 1e-6 if want.is_floating_point() else 0
            torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)
    return float(json.loads(printed.splitlines()[-1])["median_ms"])


def offsets(source: Source, total: int, mean: int, exponent: float) -> Tensor:
    ends = ((1 - source.uniform(max(total // mean, 1))).double() ** -exponent).cumsum(0)
    return torch.nn.functional.pad((ends / ends[-1] * total).long(), (1, 0))


def sums(source: Source) -> Iterator[tuple[str, str, Arrays, Tensor]]:
    """Each case's name, graph, inputs and expected sums."""
    x = source.uniform(source.size(2**28))
    for length in (length for length in ROW_LENGTHS if length <= len(x)):
        rows = x[: len(x) // length * length].view(-1, length)
        yield f"rows of {length}", "row_sum", {"x": rows}, rows.sum(1, dtype=torch.float64)
    running = torch.nn.functional.pad(x.cumsum(0, dtype=torch.float64), (1, 0))
    for mean, exponent in SEGMENTS:
        edges = offsets(source, len(x), mean, exponent)
        name = f"{len(edges) - 1} segments, the longest {int(edges.diff().max())}"
        yield name, "segment_sum", {"x": x, "offsets": edges}, running[edges].diff()


def keyed_ms(folder: Path, source: Source, keys: int, heavy_share: float, stride: int) -> tuple[float, float]:
    """The times to group rows by their keys, and to join them with a table of those keys."""
    n, keys = source.size(2**26), min(keys, source.size(2**26) // 4)
    place = torch.where(source.uniform(n) < heavy_share, keys, source.integers(n, high=keys)).long()
    value, weight = source.integers(n, high=1000).long(), source.integers(keys + 1, high=1000).long()
    ids = torch.arange(keys + 1, device=source.device) * stride
    totals = torch.zeros_like(ids).index_add_(0, place, value)
    rows = {"rows.key": ids[place], "rows.value": value}
    others = {"others.id": ids, "others.weight": weight}
    return (
        median_ms(folder, "group_sum", rows, {"checksum": (ids * totals * totals).sum()}),
        median_ms(folder, "join_sum", rows | others, {"checksum": (totals * weight).sum()}),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packed", type=Path, metavar="DIR", help="what pack.sh wrote")
    parser.add_argument("--small", action="store_true", help="tiny inputs for checking answers; needs no GPU")
    args = parser.parse_args()
    source, machine = Source(args.small), worker.describe_machine(args.small)
    print(f"{machine.device}, {machine.date}; copy {machine.copy_gb_per_s:.0f} GB/s.\n")
    print("| sum over | ms | share of copy bandwidth |\n|---|---|---|")
    for name, graph, inputs, expected in sums(source):
        ms = median_ms(args.packed, graph, inputs, {"sums": expected})
        moved = sum(array.nbytes for array in inputs.values()) + 4 * len(expected)
        print(f"| {name} | {ms:.3f} | {moved / ms / 1e6 / machine.copy_gb_per_s:.2f} |", flush=True)

    print("\n| keys | rows with one key | group, dense | join, dense | group, scattered | join, scattered |")
    print("|---|---|---|---|---|---|")
    for keys, share in KEYS:
        times = [ms for stride in (1, SCATTERING) for ms in keyed_ms(args.packed, source, keys, share, stride)]
        print(f"| {keys} | {share:.0%} | {' | '.join(f'{ms:.2f}' for ms in times)} |", flush=True)

    x = source.uniform(100)
    print("\n| loop over 100 elements | µs a round |\n|---|---|")
    for graph in ("loop_fixed", "loop_tested"):
        ms = median_ms(args.packed, graph, {"x": x, "rounds": torch.tensor(ROUNDS)}, {"y": x.roll(-ROUNDS)})
        print(f"| {graph} | {ms / ROUNDS * 1e3:.1f} |")


if __name__ == "__main__":
    main()
