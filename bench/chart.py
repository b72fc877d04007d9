"""Draws docs/ratios.svg from the first table of workloads in docs/performance.md. It needs matplotlib."""

import re
from pathlib import Path

from matplotlib import figure, rc_context  # type: ignore[import-not-found, unused-ignore]

DOCS = Path(__file__).parents[1] / "docs"
RATIO = "peer ÷ ours"

# Each can be read on white and on black.
INK, FASTER, SLOWER = "#777f88", "#2f81d6", "#d9661f"
# With a salt and no date, the same figures give the same bytes.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "gc", "font.size": 10, "font.sans-serif": ["DejaVu Sans", "Arial"]}
STYLE |= dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK)


def workloads(page: str) -> dict[str, float]:
    """Each workload's ratio, from the first table that has such."""
    table = next(table for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE) if RATIO in table)
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    return {row[0]: float(row[header.index(RATIO)]) for row in rows}


def draw(ratios: dict[str, float], path: Path) -> None:
    names = sorted(ratios, key=ratios.__getitem__)
    values = [ratios[name] for name in names]
    colours = [SLOWER if value < 1 else FASTER for value in values]
    with rc_context(STYLE):
        chart = figure.Figure(figsize=(7, 0.7 + 0.19 * len(names)), layout="constrained")
        axes = chart.subplots()
        bars = axes.barh(names, [value - 1 for value in values], left=1, height=0.7, color=colours)
        axes.bar_label(bars, [f"{value:.2f}" for value in values], padding=3)
        axes.axvline(1, color=INK, linewidth=0.8)
        axes.set_xscale("log")
        ticks = [2.0**power for power in range(-4, 8)]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_xlim(min(0.5, values[0] / 1.2), values[-1] * 1.2)
        axes.set_ylim(-0.7, len(names) - 0.3)
        axes.set_xlabel("the best peer's time ÷ ours: gc is slower below 1, and faster above")
        axes.minorticks_off()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(axis="x", color=INK, alpha=0.25, linewidth=0.6)
        chart.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def main() -> None:
    ratios = workloads((DOCS / "performance.md").read_text(encoding="utf-8"))
    draw(ratios, DOCS / "ratios.svg")
    print(f"docs/ratios.svg: {len(ratios)} workloads")


if __name__ == "__main__":
    main()
