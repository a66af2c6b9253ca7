"""deepprof and its peers on the same workloads, and the targets that rest on those figures."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import tools
from benchmarks.results import Target
from benchmarks.tools import Tool, Workload, attempt, best_of, in_turn

OURS = (tools.BUDGET, tools.ADAPTIVE, tools.TIMING_ALL)
PEERS = (tools.PERF, tools.UFTRACE, tools.FLIGHT_RECORDER, tools.PROFILING, tools.BASIC)
TOOLS = (tools.SLEDS_OFF, *OURS, tools.NO_LINGER, *PEERS)
PROGRAMS = (tools.SQLITE, tools.LEVELDB, tools.INTERPRETER)
_ROUNDS, _ROUNDS_OF_SLOW_TOOLS = 21, 3


def _rounds(tool: Tool) -> int:
    return _ROUNDS if tool.shrink == 1 else _ROUNDS_OF_SLOW_TOOLS


def _median_ratio(results: list[Any], references: list[Any]) -> float:
    return statistics.median(tools.ratios(results, references))


def slowdowns(
    workload: Workload, chosen: tuple[Tool, ...], reference: Tool = tools.PLAIN
) -> list[float | None]:
    """Against the reference doing the same work, in the same rounds. None for a crash."""
    found: dict[int, float | None] = {}
    for shrink in {tool.shrink for tool in chosen}:
        group = [(place, tool) for place, tool in enumerate(chosen) if tool.shrink == shrink]
        runs = [
            partial(attempt, workload, tool, shrink) for tool in (reference, *dict(group).values())
        ]
        plain, *results = in_turn(_rounds(group[0][1]), *runs)
        for (place, _), own in zip(group, results, strict=True):
            found[place] = _median_ratio(own, plain) if all(own) else None
    return [found[place] for place in range(len(chosen))]


class Comparison:
    def __init__(self) -> None:
        print("measuring the trivial call", flush=True)
        shown = [tool for tool in TOOLS if tool not in (tools.BUDGET, tools.NO_LINGER)]
        runs = [partial(attempt, tools.TRIVIAL, tool) for tool in shown]
        self.trivial = dict(zip((tool.name for tool in shown), best_of(5, *runs), strict=True))
        self.slowdown: dict[tuple[str, str], float | None] = {}
        self.on_pg: set[str] = set()
        for workload in PROGRAMS:
            print(f"measuring {workload.name}", flush=True)
            for tool, ratio in zip(TOOLS, slowdowns(workload, TOOLS), strict=True):
                self.slowdown[workload.name, tool.name] = ratio
            if self.slowdown[workload.name, tools.UFTRACE.name] is None:
                self.on_pg.add(workload.name)
                [self.slowdown[workload.name, tools.UFTRACE.name]] = slowdowns(
                    workload, (tools.UFTRACE_PG,)
                )

    def table(self) -> list[list[str]]:
        rows = [["", "trivial call, in a root", "outside it", *(w.name for w in PROGRAMS)]]
        for tool in TOOLS:
            call = self.trivial.get(tool.name)
            row = [f"{call[key]:,.1f} ns" if call else "" for key in ("inside", "outside")]
            for workload in PROGRAMS:
                ratio = self.slowdown[workload.name, tool.name]
                note = " (-pg)" * (tool is tools.UFTRACE and workload.name in self.on_pg)
                row.append(
                    ("crashes" if ratio is None else f"{ratio:,.{2 if ratio < 10 else 0}f}x") + note
                )
            rows.append([tool.name, *row])
        return rows

    def targets(self) -> Iterator[Target]:
        off, timed, adaptive, uftrace, recorder = (
            self.trivial[tool.name]
            for tool in (
                tools.SLEDS_OFF,
                tools.TIMING_ALL,
                tools.ADAPTIVE,
                tools.UFTRACE,
                tools.FLIGHT_RECORDER,
            )
        )
        clocks, added = off["clocks"], adaptive["outside"] - off["outside"]
        yield Target("two reads of the clock, which every timed call needs", clocks, unit=" ns")
        derived = partial(Target, in_manual=False)
        yield derived(
            "trivial call, `--timing all`, against two clock reads", timed["inside"] / clocks, 1.2
        )
        yield derived("uftrace's, against that", uftrace["inside"] / timed["inside"], least=4)
        yield derived(
            "the flight recorder's, against that", recorder["inside"] / timed["inside"], least=4
        )
        yield derived(
            "trivial call, adaptive, against two clock reads", adaptive["inside"] / clocks, 0.4
        )
        yield derived("added to a bystander's call", added, 2.5, unit=" ns")
        yield derived(
            "what uftrace adds, against that",
            (uftrace["outside"] - off["outside"]) / added,
            least=10,
        )
        yield Target(
            "a trivial call with two threads in roots, against one thread",
            adaptive["two"] / adaptive["one"],
            1.1,
        )
        for tool, most in zip(OURS, (1.08, 1.8, 2.7), strict=True):
            yield derived(
                f"SQLite, `{tool.name}`", self.slowdown[tools.SQLITE.name, tool.name], most
            )

        print("measuring SQLite at the default threshold, and with no thread in a root", flush=True)
        [ratio] = slowdowns(tools.SQLITE, (tools.deepprof(flags=["-fxray-instrument"]),))
        yield Target("SQLite with sleds only at XRay's default threshold", ratio, 1.3)
        [ratio] = slowdowns(
            tools.SQLITE, (tools.deepprof(root="sqlite3_backup_step"),), tools.SLEDS_OFF
        )
        yield Target("SQLite with no thread in a root, against the same binary alone", ratio, 1.01)
