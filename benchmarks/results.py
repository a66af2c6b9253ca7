"""Where results go: figures into docs/accuracy.md and its chart, and targets to the terminal."""

import os
import platform
import re
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workshop import TOP

_PAGE = TOP / "docs" / "accuracy.md"
_CHART = TOP / "docs" / "overhead.svg"


@dataclass(frozen=True)
class Target:
    """A measured figure, and the bounds that it should be within, if there are any."""

    what: str
    value: float
    most: float | None = None
    least: float | None = None
    unit: str = "x"
    in_manual: bool = True
    """False if the manual has the figure already, or those that it is computed from."""

    @property
    def measured(self) -> str:
        return f"{self.value:,.{2 if self.value < 10 and self.unit else 0}f}{self.unit}"

    def __str__(self) -> str:
        bounds = {"at least": self.least, "at most": self.most}
        wanted = ", ".join(
            f"{words} {bound:g}{self.unit}" for words, bound in bounds.items() if bound
        )
        if not wanted:
            return f"  {'':6} {self.what}: {self.measured}"
        met = (self.least or 0) <= self.value <= (self.most or self.value)
        return f"  {'met' if met else 'missed':6} {self.what}: {self.measured} (target: {wanted})"


def machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{processor[1] if processor else platform.machine()}, {os.cpu_count()} cores"


def error_of_median(ratios: Sequence[float]) -> Target:
    return Target("its standard error", 1.25 * statistics.stdev(ratios) / len(ratios) ** 0.5)


def write_section(name: str, text: str) -> None:
    """Replaces what the page has between `<!-- name -->` and `<!-- end -->`."""
    section = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, count = section.subn(lambda found: f"{found[1]}{text}\n{found[2]}", _PAGE.read_text())
    if not count:
        sys.exit(f"{_PAGE} has no section for these figures: add <!-- {name} --> and <!-- end -->")
    _PAGE.write_text(page)


def table(rows: Sequence[Sequence[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def publish(name: str, targets: Iterable[Target]) -> None:
    """Prints each figure with its target, and writes the figures alone into the manual."""
    rows = [[f"on {machine()}", "measured"]]
    for target in targets:
        print(target, flush=True)
        if target.in_manual:
            rows.append([target.what, target.measured])
    write_section(name, table(rows))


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
