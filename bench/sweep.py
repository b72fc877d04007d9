"""Checks and times many artifacts of each workload quickly, to compare versions of the compiler or its choices."""

import argparse
import sys
from functools import partial
from pathlib import Path

import in_process
import package
import report
import sets
import worker
from report import Row, ratio_text
from workloads import Workload

BUDGET_MS = 30


def artifact_folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is no folder")
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folders", type=artifact_folder, nargs="+", metavar="FOLDER", help="holds artifacts GRAPH or GRAPH@LABEL")
    sets.add_options(parser)
    add("--json", type=Path, metavar="FILE", help="write every measurement to FILE")
    add("--limit", type=float, default=30, metavar="SECONDS", help="give up on an artifact after this long")
    add("--profile", action="store_true", help="also print the time of each kernel")
    add("--small", action="store_true", help="tiny inputs for checking answers; needs no GPU")
    args = parser.parse_args()
    if len({folder.name for folder in args.folders}) < len(args.folders):
        parser.error("the folders' names tell their results apart, so they must differ")
    args.plan = {w.name: found for w in sets.chosen(args) if (found := artifacts(w, args.folders))}
    if not args.plan:
        parser.error("the folders hold no artifact of these workloads")
    for folder in {path.parent for found in args.plan.values() for path in found.values()}:
        try:
            package.runtime(folder)
        except ImportError as error:
            parser.error(f"{error}; pack {folder} with --python, or set PYTHONPATH")
    return args


def artifacts(workload: Workload, folders: list[Path]) -> dict[str, Path]:
    """By the names FOLDER or FOLDER@LABEL. A folder that pack.sh made stands for its fused artifacts."""
    return {
        folder.name + path.name.removeprefix(workload.graph): path
        for folder in folders
        for path in sorted((folder / "fused" if (folder / "fused").is_dir() else folder).iterdir())
        if path.name.partition("@")[0] == workload.graph and path.is_dir()
    }


def line(row: Row, name: str) -> list[str]:
    result = row.measurements[name]
    if result.ms is None:
        return [row.workload, name, f"FAILED {result.error}"]
    first = next(iter(row.measurements))
    return [row.workload, name, f"{result.ms:8.4f} {row.ratio([first], name):>10} {row.gb_per_s(name):6.0f}"]


def fastest_labels(rows: list[Row]) -> str:
    lines = [["workload", "fastest", "ms", "first/this"]]
    for row in rows:
        names = list(row.measurements)
        if any("@" in name for name in names) and (best := row.fastest(names)):
            lines.append([row.workload, best[1], f"{best[0]:.4f}", ratio_text(row.quotient(names[:1], best[1]))])
    return report.markdown(lines) if lines[1:] else ""


def main() -> int:
    args = parse_arguments()
    plan: dict[str, dict[str, Path]] = args.plan
    loading = package.Preloading([path for found in plan.values() for path in found.values()])
    child = worker.Worker()
    child.call(int)  # starts the process meanwhile
    loading.wait()
    machine = child.call(worker.describe_machine, args.small)
    print(f"{machine.device}; copy {machine.copy_gb_per_s:.0f} GB/s\n")

    widths = (
        max(map(len, ["workload", *plan])),
        max(len(name) for found in plan.values() for name in ["artifact", *found]),
    )

    def show(workload: str, name: str, results: str) -> None:
        print(workload.ljust(widths[0]), name.ljust(widths[1]), results, flush=True)

    show("workload", "artifact", "      ms first/this   GB/s")
    rows: list[Row] = []
    for workload, found in plan.items():
        row = child.row(workload, args.small)
        rows.append(row)
        if row.measurements:  # its inputs or its reference failed
            show(*line(row, "reference"))
            continue
        for name, path in found.items():
            run = partial(in_process.run, path, BUDGET_MS, args.profile)
            row.measurements[name] = child.measure(workload, args.small, run, limit_s=args.limit)
            show(*line(row, name))
        if args.json:  # after each workload, so that an interrupted run keeps its results
            report.save(args.json, machine, rows)
    child.close()

    folders = [folder.name for folder in args.folders]
    parts = [fastest_labels(rows), report.shares(rows, folders), report.means(rows, folders[:1], folders[1:])]
    for part in filter(None, [*parts, report.errors(rows)]):
        print(f"\n{part}")
    return int(report.has_failed(rows))


if __name__ == "__main__":
    sys.exit(main())
