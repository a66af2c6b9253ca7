"""Where results go: figures into docs/accuracy.md and its chart, and targets to the terminal."""

import importlib.util
import math
import os
import platform
import re
import shutil
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workshop import TOP

_CALL_COLUMNS = {"inside": "trivial call, in a root", "outside": "outside it"}


@dataclass
class _Page:
    path: Path


_page = _Page(TOP / "docs" / "accuracy.md")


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
    margin: float = 0

    @property
    def measured(self) -> str:
        figure = f"{self.value:,.{2 if self.value < 10 and self.unit else 0}f}{self.unit}"
        return figure + f" ± {self.margin:.2f}" * bool(self.margin)

    def __str__(self) -> str:
        bounds = {"at least": self.least, "at most": self.most}
        wanted = ", ".join(
            f"{words} {bound:g}{self.unit}" for words, bound in bounds.items() if bound
        )
        if not wanted:
            return f"  {'':6} {self.what}: {self.measured}"
        met = (self.least or -math.inf) <= self.value <= (self.most or math.inf)
        return f"  {'met' if met else 'missed':6} {self.what}: {self.measured} (target: {wanted})"


def machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{processor[1] if processor else platform.machine()}, {os.cpu_count()} cores"


def error_of_median(ratios: Sequence[float]) -> Target:
    return Target("its standard error", 1.25 * statistics.stdev(ratios) / len(ratios) ** 0.5)


def write_into_copy(folder: Path) -> None:
    """From now on, the figures go into a copy of the page and its chart in this folder."""
    folder.mkdir(parents=True, exist_ok=True)
    _page.path = Path(shutil.copy(_page.path, folder))


def _section(name: str) -> re.Match[str]:
    found = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", _page.path.read_text(), re.DOTALL)
    if not found:
        sys.exit(f"{_page.path} lacks a section: add <!-- {name} --> and <!-- end -->")
    return found


def write_section(name: str, text: str) -> None:
    """Replaces what the page has between `<!-- name -->` and `<!-- end -->`."""
    old = _section(name)
    _page.path.write_text(f"{old.string[: old.start(1)]}{text}\n{old.string[old.end(1) :]}")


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


def comparison_row(
    tool: str, call: Mapping[str, float] | None, slowdowns: Iterable[str]
) -> list[str]:
    """A tool's trivial call, in a root and outside it, and then its slowdown of each program."""
    return [tool, *(f"{call[key]:,.1f} ns" if call else "" for key in _CALL_COLUMNS), *slowdowns]


def slowdown_cell(ratio: float | None) -> str:
    return "crashes" if ratio is None else f"{ratio:,.{2 if ratio < 10 else 0}f}x"


def _slowdown_in(cell: str) -> float | None:
    return None if cell.startswith("crashes") else float(cell.partition("x")[0].replace(",", ""))


def update_comparison(programs: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Replaces these tools' rows in the table of all profilers, and draws its chart again. The
    other rows stay, since deepprof and its peers are measured apart."""
    header = ["", *_CALL_COLUMNS.values(), *programs]
    print(table([header, *rows]), flush=True)
    lines = _section("peers")[1].splitlines()
    old = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    kept = old[2:] if old[:1] == [header] else []
    by_tool = {row[0]: row for row in (*kept, *rows)}
    write_section("peers", table([header, *by_tool.values()]))
    if machine() not in " ".join(_section("machine")[1].split()):
        print("the other profilers' rows are from another machine: measure them with --only peers")
    if not importlib.util.find_spec("matplotlib"):
        print("the chart is left as it was: it needs matplotlib, which `make bench` installs")
        return
    _write_chart(
        {
            (program, tool): _slowdown_in(row[header.index(program)])
            for program in programs
            for tool, row in by_tool.items()
        }
    )


def _write_chart(slowdown: Mapping[tuple[str, str], float | None]) -> None:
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
    figure.savefig(_page.path.with_name("overhead.svg"), metadata={"Date": None, "Creator": None})
