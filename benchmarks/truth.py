"""How close the corrected times come to what the program takes without hooks."""

import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks import tools
from benchmarks.results import Target
from benchmarks.tools import Workload, attempt, profile_in
from benchmarks.workshop import CACHE, DEEPPROF, compile_program, report, run

_ROUNDS = 15
_UNIT_NS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9, "m": 6e10}


def _corrected_means(workload: Workload) -> Iterator[Target]:
    variants = (
        tools.deepprof("--depth", "0"),
        tools.ADAPTIVE,
        tools.TIMING_ALL,
        tools.deepprof("--sample", "1/10"),
    )
    rounds = [
        [
            attempt(workload, tool, after=profile_in)["left"]["roots"][0]["mean_ns"]
            for tool in variants
        ]
        for _ in range(_ROUNDS)
    ]
    # A corrected time can err either way, so the least of several would flatter it.
    for place, tool in enumerate(variants[1:], 1):
        ratio = statistics.median(means[place] / means[0] for means in rounds)
        yield Target(
            f"{workload.name}, `{tool.name}`: the root's mean, against `--depth 0`",
            ratio,
            1.15,
            0.85,
        )


def _two_branches() -> Iterator[Target]:
    program, profile = compile_program("two_branches.c"), CACHE / "two_branches.deepprof"
    for options in ([], ["--sample", "1/2"]):
        shares = []
        for _ in range(_ROUNDS):
            run(DEEPPROF, "run", "--root", "root", *options, "-o", profile, "--", program)
            totals = {node["name"]: node["total_ns"] for node in report(profile)["nodes"]}
            shares.append(100 * totals["many"] / (totals["many"] + totals["few"]))
        name = " ".join(("deepprof", *options))
        yield Target(
            f"two equal branches, `{name}`: the share of the tiny calls",
            statistics.median(shares),
            55,
            45,
            "%",
        )


def _perf_self(folder: Path) -> dict[str, float]:
    text = run("perf", "report", "--stdio", "--sort", "sym", "-F", "sample,sym", cwd=folder).stdout
    return {name: int(count) for count, name in re.findall(r"(\d+) +\[\.\] (\w+)", text)}


def _uftrace_self(folder: Path) -> dict[str, float]:
    text = run("uftrace", "report", "--no-pager", "-f", "self", cwd=folder).stdout
    return {
        name: float(time) * _UNIT_NS[unit]
        for time, unit, name in re.findall(r"([\d.]+) +(\w+) +(\w+)$", text, re.M)
    }


def _overlaps() -> Iterator[Target]:
    """Over the functions under the root: the sum of the smaller of each one's two shares."""
    functions = attempt(tools.SQLITE, tools.ADAPTIVE, after=profile_in)["left"]["functions"]
    names = {function["name"] for function in functions}
    sampled = attempt(tools.SQLITE, tools.PERF, after=_perf_self)["left"]

    def shares(times: dict[str, float]) -> list[float]:
        whole = sum(times.get(name, 0) for name in names)
        return [times.get(name, 0) / whole for name in names]

    for whose, times in (
        ("deepprof's", {function["name"]: function["self_ns"] for function in functions}),
        ("its raw", {function["name"]: function["raw_self_ns"] for function in functions}),
        ("uftrace's", attempt(tools.SQLITE, tools.UFTRACE_PG, 1, _uftrace_self)["left"]),
    ):
        overlap = 100 * sum(map(min, shares(times), shares(sampled)))
        yield Target(
            f"SQLite: overlap of {whose} self-time shares with `perf`'s", overlap, unit="%"
        )


def targets() -> Iterator[Target]:
    print("measuring how true the times are", flush=True)
    for workload in (tools.SQLITE, tools.LEVELDB):
        yield from _corrected_means(workload)
    yield from _two_branches()
    yield from _overlaps()
