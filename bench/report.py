"""Results, and their Markdown table."""

import json
from collections.abc import Set
from dataclasses import asdict, dataclass, field
from datetime import date
from pathlib import Path
from statistics import geometric_mean

# A peer is named FAMILY or FAMILY/VARIANT; a family's column shows its fastest variant.
FAMILIES = ["cub", "cublas", "cusparse", "kernels", "cupy", "eager", "compile", "jax"]
SKIPPED = "skipped, since it takes too long to compile"


def family(peer: str) -> str:
    return peer.partition("/")[0]


def unfused(candidate: str) -> str:
    """The name under which a candidate's `--no-fuse` build is measured."""
    return f"{candidate} unfused"


def forced(candidate: str) -> str:
    """The family of a candidate's runs with `--sparse-format`."""
    return f"{candidate} forced"


def unpacked(candidate: str) -> str:
    """The name under which a candidate is measured with `--no-pack`."""
    return f"{candidate} no-pack"


@dataclass
class Machine:
    device: str
    software: str
    copy_gb_per_s: float  # bytes read plus bytes written
    date: str = field(default_factory=lambda: date.today().isoformat())


@dataclass
class Measurement:
    """A time for a correct answer, or else what went wrong."""

    ms: float | None
    error: str | None = None
    launches: int | None = None
    temp_bytes: int | None = None
    prepare_ms: float | None = None

    @staticmethod
    def failure(error: Exception) -> "Measurement":
        return Measurement(None, " ".join(f"{type(error).__name__}: {error}".split())[:400])


@dataclass
class Row:
    workload: str
    set: str
    original: str  # of a near miss
    min_bytes: int
    measurements: dict[str, Measurement] = field(default_factory=dict)

    def fastest(self, families: list[str]) -> tuple[float, str] | None:
        times = [(m.ms, peer) for peer, m in self.measurements.items() if m.ms is not None and family(peer) in families]
        return min(times, default=None)

    def cell(self, name: str) -> str:
        if fastest := self.fastest([name]):
            return _digits(fastest[0])
        errors = {m.error for peer, m in self.measurements.items() if family(peer) == name}
        return "" if not errors else "SKIP" if errors == {SKIPPED} else "FAIL"

    def quotient(self, above: list[str], below: str) -> float | None:
        top, bottom = self.fastest(above), self.fastest([below])
        return top[0] / bottom[0] if top and bottom else None

    def ratio(self, above: list[str], below: str) -> str:
        return ratio_text(self.quotient(above, below))

    def gb_per_s(self, name: str) -> float | None:
        fastest = self.fastest([name])
        return self.min_bytes / fastest[0] / 1e6 if fastest else None

    def cells(self, machine: Machine, present: Set[str], candidates: list[str]) -> list[tuple[str, str]]:
        """Each column's heading and text."""
        families = [name for name in FAMILIES if name in present]
        cells = [("workload", self.workload), *((name, self.cell(name)) for name in families)]
        if families:
            best = self.fastest(families)
            cells.append(("best", f"{_digits(best[0])} {best[1]}" if best else ""))
        cells.append(("floor", _digits(self.min_bytes / machine.copy_gb_per_s / 1e6)))
        for name in candidates:
            ours = self.measurements.get(name, Measurement(None))
            cells.append((name, self.cell(name)))
            if families:
                cells.append((f"best/{name}", self.ratio(families, name)))
            cells.append(("prepare_ms", _digits(ours.prepare_ms) if ours.prepare_ms else ""))
            cells += [("launches", _count(ours.launches)), ("temp_bytes", _count(ours.temp_bytes))]
            if unpacked(name) in present:
                cells.append(("no-pack", self.cell(unpacked(name))))
                if families:
                    cells.append(("best/no-pack", self.ratio(families, unpacked(name))))
            if unfused(name) in present:
                cells += [("unfused", self.cell(unfused(name))), ("gain", self.ratio([unfused(name)], name))]
            if forced(name) in present:
                best = self.fastest([forced(name)])
                cells.append(("forced", f"{_digits(best[0])} {best[1].partition('/')[2]}" if best else ""))
                cells.append((f"forced/{name}", self.ratio([forced(name)], name)))
        return cells


def table(machine: Machine, rows: list[Row], candidates: list[str]) -> str:
    present = {family(peer) for row in rows for peer in row.measurements}
    cells = [row.cells(machine, present, candidates) for row in rows]
    lines = [[heading for heading, _ in cells[0]], *([text for _, text in row] for row in cells)]
    title = f"{machine.device}, {machine.date}; {machine.software}; copy {machine.copy_gb_per_s:.0f} GB/s. Times in ms."
    return f"{title}\n\n{markdown(lines)}"


def means(rows: list[Row], above: list[str], candidates: list[str]) -> str:
    """For each set, the fastest time of `above` divided by each candidate's."""
    lines = [["set", "of", "scored", "geometric mean", "at 0.9 or more", "least"]]
    for name in dict.fromkeys(row.set for row in rows):
        members = [row for row in rows if row.set == name]
        for ours in candidates:
            if ratios := {row.workload: ratio for row in members if (ratio := row.quotient(above, ours))}:
                worst = min(ratios, key=ratios.__getitem__)
                mean, good = geometric_mean(ratios.values()), sum(ratio >= 0.9 for ratio in ratios.values())
                least = f"{ratio_text(ratios[worst])} {worst}"
                lines.append([name, ours, f"{len(ratios)} of {len(members)}", ratio_text(mean), str(good), least])
    return markdown(lines) if lines[1:] else ""


def shares(rows: list[Row], candidates: list[str]) -> str:
    """Each near miss's rate of bytes, as a share of its original's."""
    by_name = {row.workload: row for row in rows}
    lines = [["near miss", *(f"{name} {heading}" for name in candidates for heading in ("GB/s", "share"))]]
    for row in rows:
        if original := by_name.get(row.original):
            lines.append([row.workload])
            for name in candidates:
                rate, whole = row.gb_per_s(name), original.gb_per_s(name)
                lines[-1] += [f"{rate:.0f}" if rate else "", ratio_text(rate / whole if rate and whole else None)]
    return markdown(lines) if lines[1:] else ""


def errors(rows: list[Row]) -> str:
    return "\n".join(
        f"{row.workload} {name}: {m.error}" for row in rows for name, m in row.measurements.items() if m.error
    )


def has_failed(rows: list[Row]) -> bool:
    return any(m.error not in (None, SKIPPED) for row in rows for m in row.measurements.values())


def save(path: Path, machine: Machine, rows: list[Row]) -> None:
    path.write_text(json.dumps({"machine": asdict(machine), "rows": [asdict(row) for row in rows]}, indent=1) + "\n")


def markdown(lines: list[list[str]]) -> str:
    """A table whose first line is its header."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def ratio_text(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.3f}"


def _digits(ms: float) -> str:
    return f"{ms:.3f}" if ms < 10 else f"{ms:.1f}"


def _count(count: int | None) -> str:
    return "" if count is None else str(count)
