"""Draws the rows of the curves, with gnuplot."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from . import processes
from .building import install_packages
from .summary import Summary

# Okabe and Ito's, which readers with colour blindness can tell apart.
COLOURS = {
    "selvedge shm": "#0072b2",
    "selvedge uring": "#0072b2",
    "selvedge epoll": "#56b4e9",
    "selvedge shm --buffers shared": "#56b4e9",
    "ucx": "#d55e00",
    "openmpi": "#e69f00",
    "mpich": "#009e73",
}
LIMIT = "linecolor '#777777' dashtype 2"
TICKS = "'8 B' 8, '128 B' 128, '2 KiB' 2048, '32 KiB' 2**15, '512 KiB' 2**19, '8 MiB' 2**23"
WIDTH, HEIGHT = 560, 330

# For each length: the median, and the least and the most.
Curve = dict[int, tuple[float, float, float]]


def prepare() -> None:
    install_packages("gnuplot-nox")


def panels(summaries: Sequence[Summary]) -> dict[str, dict[str, Curve]]:
    """Each panel's curves. A peer's is its best variant at each length."""
    found: dict[str, dict[str, Curve]] = defaultdict(lambda: defaultdict(dict))
    for summary in summaries:
        work = summary.row.workload
        cores = f", cores {summary.distance}" if summary.distance else ""
        curves = found[f"{work.medium} {work.test} in {work.test.unit}{cores}"]
        lines = {name: rival.variant for name, rival in summary.rivals.items() if rival}
        for name, variant in {summary.subject.name: summary.subject.name, **lines}.items():
            if figures := sorted(summary.measurements.figures_of(variant)):
                curves[name][work.size] = figures[len(figures) // 2], figures[0], figures[-1]
    return found


def _plot(title: str, curves: dict[str, Curve]) -> list[str]:
    parts, data = [], []
    for name, curve in curves.items():
        style = f"linecolor '{COLOURS[name]}'" if name in COLOURS else LIMIT
        label = name if name in COLOURS else f"no library: {name}"
        points = [*(" ".join(map(str, (size, *curve[size]))) for size in sorted(curve)), "e"]
        if name.startswith("selvedge"):
            parts.append(f"'-' using 1:3:4 with filledcurves {style} notitle")
            data += points
            style += " linewidth 2.5"
        parts.append(f"'-' using 1:2 with lines {style} title '{label}'")
        data += points
    corner = "top left Left reverse" if "lat" in title else "bottom right"
    return [f"set title '{title}'", f"set key {corner}", f"plot {', '.join(parts)}", *data]


def draw(summaries: Sequence[Summary], svg: Path, directory: Path) -> None:
    found = panels(summaries)
    across = min(2, len(found))
    down = -(-len(found) // across)
    script = [
        f"set terminal svg size {WIDTH * across},{HEIGHT * down} noenhanced background 'white'",
        f"set multiplot layout {down},{across}",
        "set logscale xy; set grid; set autoscale xfix; set format y '%.10g'; unset mxtics",
        f"set xtics ({TICKS}); set style fill transparent solid 0.2 noborder",
        *(line for title, curves in found.items() for line in _plot(title, curves)),
        "unset multiplot",
    ]
    (directory / "curves.gp").write_text("\n".join(script) + "\n")
    svg.write_text(processes.run(["gnuplot", directory / "curves.gp"]))
