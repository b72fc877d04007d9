"""Results, and their Markdown table."""

from dataclasses import dataclass, field
from datetime import date

# A peer is named FAMILY or FAMILY/VARIANT; a family's column shows its fastest variant.
FAMILIES = ["cub", "cublas", "cusparse", "kernels", "cupy", "eager", "compile", "jax"]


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
        return Measurement(None, f"{type(error).__name__}: {error}"[:400])


@dataclass
class Row:
    workload: str
    min_bytes: int
    measurements: dict[str, Measurement] = field(default_factory=dict)

    def fastest(self, families: list[str]) -> tuple[float, str] | None:
        times = [(m.ms, peer) for peer, m in self.measurements.items() if m.ms is not None and family(peer) in families]
        return min(times, default=None)

    def cell(self, name: str) -> str:
        if fastest := self.fastest([name]):
            return _digits(fastest[0])
        return "FAIL" if name in map(family, self.measurements) else ""

    def ratio(self, above: list[str], below: str) -> str:
        top, bottom = self.fastest(above), self.fastest([below])
        return f"{top[0] / bottom[0]:.2f}" if top and bottom else ""

    def cells(self, machine: Machine, present: set[str], candidates: list[str]) -> list[tuple[str, str]]:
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


def markdown(lines: list[list[str]]) -> str:
    """A table whose first line is its header."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def _digits(ms: float) -> str:
    return f"{ms:.3f}" if ms < 10 else f"{ms:.1f}"


def _count(count: int | None) -> str:
    return "" if count is None else str(count)
