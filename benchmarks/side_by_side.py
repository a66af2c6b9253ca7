"""Other profilers on deepprof's workloads."""

import re
from functools import partial

from benchmarks import results, tools
from benchmarks.tools import Effort, Tool, Workload, attempt, best_of, in_turn
from benchmarks.workshop import clang, run

PROGRAMS = (tools.SQLITE, tools.LEVELDB, tools.INTERPRETER)
_PEERS = (tools.PERF, tools.UFTRACE, tools.FLIGHT_RECORDER, tools.PROFILING, tools.BASIC)
_ROUNDS, _ROUNDS_OF_SLOW_TOOLS, _ROUNDS_OF_CALL = 21, 3, 5


def slowdown(workload: Workload, tool: Tool, effort: Effort) -> float | None:
    """Against a plain build doing the same work, in the same rounds. None for a crash."""
    rounds = effort.rounds or (_ROUNDS if tool.shrink == 1 else _ROUNDS_OF_SLOW_TOOLS)
    sized = workload.times(effort.work)
    plain, own = in_turn(
        rounds, *(partial(attempt, sized, each, tool.shrink) for each in (tools.PLAIN, tool))
    )
    return tools.median_ratio(own, plain) if all(own) else None


def _cell(workload: Workload, tool: Tool, effort: Effort) -> str:
    ratio = slowdown(workload, tool, effort)
    if ratio is None and tool is tools.UFTRACE:
        return f"{results.slowdown_cell(slowdown(workload, tools.UFTRACE_PG, effort))} (-pg)"
    return results.slowdown_cell(ratio)


def publish(effort: Effort) -> None:
    print("measuring the trivial call under other profilers", flush=True)
    runs = (partial(attempt, tools.TRIVIAL.times(effort.work), tool) for tool in _PEERS)
    rows = []
    for tool, call in zip(_PEERS, best_of(effort.rounds or _ROUNDS_OF_CALL, *runs), strict=True):
        print(f"measuring {tool.name}", flush=True)
        cells = [_cell(workload, tool, effort) for workload in PROGRAMS]
        rows.append(results.comparison_row(tool.name, call, cells))
    compiler = re.search(r"clang version [\d.]+", run(clang(), "--version").stdout)[0]
    uftrace = run("uftrace", "--version").stdout.partition(" (")[0]
    machine = f"{results.machine()}, {compiler}, {uftrace}"
    results.write_section("machine", f"The figures are from `make bench` on: {machine}.")
    results.update_comparison([workload.name for workload in PROGRAMS], rows)
