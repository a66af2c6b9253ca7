"""Writing the figures into docs/: the tables of performance.md, and its chart."""

import os
import platform
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workshop import TOP

_PAGE = TOP / "docs" / "performance.md"
_CHART = TOP / "docs" / "overhead.svg"


@dataclass(frozen=True)
class Target:
    what: str
    value: float
    most: float | None = None
    least: float | None = None
    unit: str = "x"

    def row(self) -> list[str]:
        bounds = {"at least": self.least, "at most": self.most}
        wanted = ", ".join(
            f"{words} {bound:g}{self.unit}" for words, bound in bounds.items() if bound
        )
        met = (self.least or 0) <= self.value <= (self.most or self.value)
        verdict = "" if not wanted else "met" if met else "**missed**"
        return [
            self.what,
            f"{self.value:,.{2 if self.value < 10 and self.unit else 0}f}{self.unit}",
            wanted,
            verdict,
        ]


def machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{processor[1] if processor else platform.machine()}, {os.cpu_count()} cores"


def error_of_median(ratios: Sequence[float]) -> Target:
    return Target("its standard error", 1.25 * statistics.stdev(ratios) / len(ratios) ** 0.5)


def write_section(name: str, text: str, page: Path = _PAGE) -> None:
    print(text, flush=True)
    marks = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(marks.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text()))


def write_table(name: str, rows: Sequence[Sequence[str]], page: Path = _PAGE) -> None:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    write_section(name, "\n".join(f"| {' | '.join(line)} |" for line in lines), page)


def write_targets(name: str, targets: Iterable[Target], page: Path = _PAGE) -> None:
    heading = ["" if page == _PAGE else f"on {machine()}", "measured", "target", ""]
    write_table(name, [heading, *(target.row() for target in targets)], page)


def write_chart(slowdown: Mapping[tuple[str, str], float | None]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "deepprof"})
    workloads, names = (list(dict.fromkeys(key[side] for key in slowdown)) for side in (0, 1))
    figure = Figure(figsize=(10, 4), layout="constrained")
    colours = ["#1f6feb" if name.startswith("deepprof") else "#8c959f" for name in names]
    for axes, workload in zip(
        figure.subplots(1, len(workloads), sharey=True), workloads, strict=True
    ):
        ratios = [slowdown[workload, name] for name in names]
        bars = axes.barh(names, [ratio or 0 for ratio in ratios], color=colours, log=True)
        axes.bar_label(
            bars, [f"{ratio:.3g}x" if ratio else "crashes" for ratio in ratios], padding=3
        )
        axes.set(
            title=workload, xlim=(0.8, 8 * max(filter(None, ratios))), ylim=(len(names) - 0.5, -0.5)
        )
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("time against a build without sleds (logarithmic)")
    figure.savefig(_CHART, metadata={"Date": None, "Creator": None})
