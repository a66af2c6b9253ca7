"""How close the reported times come to those of the same program, unprofiled."""

import json
import re
import statistics
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import results, sources, tools
from benchmarks.results import Target
from benchmarks.tools import ADAPTIVE, PLAIN, Effort, Tool, Workload, in_turn, measure, profile_in
from benchmarks.workshop import DEEPPROF, run

_ROUNDS, _ROUNDS_OF_SAMPLING = 5, 11
_MODES = (ADAPTIVE, tools.TIMING_ALL, tools.deepprof("--sample", "1/10"), tools.BUDGET)
_STOPWATCH = replace(PLAIN, environment={"STOPWATCH": "1"})
_WITHOUT_SAMPLING = replace(ADAPTIVE, environment={"DEEPPROF_PERF": "off"})
# The plain build has no frame pointers, so perf copies each sample's stack and unwinds it later.
_PERF = Tool(
    "perf record",
    [],
    (
        *("perf", "record", "-q", "-N", "-o", "perf.data"),
        *("-e", "cpu-clock", "-F", 1999, "--call-graph", "dwarf,8192", "--"),
    ),
)
_WAITS = """
select nodes.signature, sum(bands.self_blocked_ns + bands.self_preempted_ns) as waits
from bands join nodes on bands.node = nodes.id group by nodes.signature
"""

_LEVELDB_WRITES = Workload("LevelDB's writes", sources.leveldb_writes, tools.LEVELDB.root, 100_000)
_KNOWN_SHARES = Workload("known shares", sources.own_program("known_shares.c"), "root", 300)
# For each path's last function, the branch whose time it has. `tiny` and `lengthy` do all of their
# callers' work. `compare` has no time of its own that the program could measure.
_BRANCHES = {
    "tiny_calls": "tiny_calls",
    "tiny": "tiny_calls",
    "sort": "sort",
    "long_calls": "long_calls",
    "lengthy": "long_calls",
}
# Each takes about 4 seconds unprofiled, for several thousand samples under the root.
_LONG_RUNS = (tools.SQLITE.times(12), tools.LEVELDB.times(10), tools.REDIS.times(12))


def _perf_self(workload: Workload, root: str, folder: Path) -> Counter[str]:
    """The samples under the root, by symbol. Self time includes libraries and the kernel, so a
    sample goes to the innermost function that is the program's own."""
    program = str(workload.program(PLAIN.flags).resolve())
    options = ("-F", "ip,sym,dso", "--no-demangle", "--no-inline")
    samples: Counter[str] = Counter()
    for stack in run("perf", "script", "-i", "perf.data", *options, cwd=folder).stdout.split(
        "\n\n"
    ):
        frames = re.findall(r"^\s*[0-9a-f]+ (\S+) \((.*)\)$", stack, re.MULTILINE)
        own = [
            symbol
            for symbol, module in frames
            if module == program and symbol != "[unknown]" and not symbol.endswith("@plt")
        ]
        if root in own:
            samples[own[0]] += 1
    return samples


def _running_self(folder: Path) -> tuple[str, Counter[str]]:
    """The root's symbol, and self time by symbol. The waits are taken off, since perf takes no
    samples in them."""
    profile = profile_in(folder)
    symbols = {row["signature"]: row["symbol"] for row in profile["functions"]}
    times: Counter[str] = Counter()
    for row in profile["functions"]:
        times[row["symbol"]] += row["self_ns"]
    for row in json.loads(run(DEEPPROF, "sql", _WAITS, "--json", cwd=folder).stdout):
        times[symbols[row["signature"]]] -= row["waits"] or 0
    return symbols[profile["roots"][0]["signature"]], +times


def _overlap(first: Mapping[str, float], second: Mapping[str, float]) -> float:
    """The sum over the functions of the smaller of each one's two shares, in percent."""
    wholes = sum(first.values()), sum(second.values())
    return 100 * sum(
        min(first[symbol] / wholes[0], second[symbol] / wholes[1])
        for symbol in first.keys() & second.keys()
    )


def _overlaps(workload: Workload) -> Iterator[Target]:
    root, own = measure(workload, ADAPTIVE, _running_self)["left"]
    first, second = (
        measure(workload, _PERF, partial(_perf_self, workload, root))["left"] for _ in range(2)
    )
    if not (first and second):
        sys.exit(f"perf has no stack with {root}: it must be able to unwind by DWARF")
    what = f"{workload.name}: overlap of self-time shares with `perf`'s"
    yield Target(what, _overlap(own, first), least=90, unit="%")
    yield Target("that of `perf`, run again", _overlap(second, first), unit="%")
    yield Target("its samples under the root", first.total(), unit="", in_manual=False)


def _root_times(name: str, workload: Workload, rounds: int) -> Iterator[Target]:
    truths, *modes = in_turn(
        rounds,
        partial(measure, workload, _STOPWATCH),
        *(partial(measure, workload, tool, profile_in) for tool in _MODES),
    )
    for tool, runs in zip(_MODES, modes, strict=True):
        for figure in ("mean", "p50"):
            # A reported time can err either way, so the least of several would flatter it.
            ratio = statistics.median(
                own["left"]["roots"][0][f"{figure}_ns"] / truth[f"{figure}_ns"]
                for own, truth in zip(runs, truths, strict=True)
            )
            what = f"{name}, `{tool.name}`: the root's {figure}, against the true one"
            yield Target(what, ratio, 1.1, 0.9)


def _worst_path(workload: Workload, rounds: int) -> Iterator[Target]:
    truths, runs = in_turn(
        rounds, partial(measure, workload, PLAIN), partial(measure, workload, ADAPTIVE, profile_in)
    )
    totals = [{node["name"]: node["total_ns"] for node in own["left"]["nodes"]} for own in runs]
    errors = []
    for name, branch in _BRANCHES.items():
        ratio = statistics.median(
            own[name] / truth[branch] for own, truth in zip(totals, truths, strict=True)
        )
        errors.append(100 * abs(ratio - 1))
        yield Target(f"the path to `{name}`, against its true time", ratio, in_manual=False)
    what = "the worst error of a path with a tenth of the time or more"
    yield Target(what, max(errors), 20, unit="%")


def _cost_of_sampling(workload: Workload, rounds: int) -> Iterator[Target]:
    runs = (partial(measure, workload, tool) for tool in (ADAPTIVE, _WITHOUT_SAMPLING))
    ratios = tools.ratios(*in_turn(rounds, *runs))
    what = f"{workload.name} with sampling, against `DEEPPROF_PERF=off`"
    yield Target(what, statistics.median(ratios), 1.02)
    if rounds > 1:
        yield results.error_of_median(ratios)


def targets(effort: Effort) -> Iterator[Target]:
    print("measuring how true the times are", flush=True)
    rounds = effort.rounds or _ROUNDS
    for workload in _LONG_RUNS:
        yield from _overlaps(workload.times(effort.work))
    for name, workload in (("SQLite", tools.SQLITE), ("LevelDB", _LEVELDB_WRITES)):
        yield from _root_times(name, workload.times(effort.work), rounds)
    yield from _worst_path(_KNOWN_SHARES.times(effort.work), rounds)
    yield from _cost_of_sampling(
        tools.SQLITE.times(2 * effort.work), effort.rounds or _ROUNDS_OF_SAMPLING
    )
