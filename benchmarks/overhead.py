"""What deepprof adds: to whole programs, to a call of each shape, and to an invocation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import results, side_by_side, sources, tools
from benchmarks.results import Target
from benchmarks.tools import ADAPTIVE, PLAIN, Effort, Tool, Workload

_ROUNDS, _ROUNDS_OF_CALLS = 7, 3
_MODES = (tools.SLEDS_OFF, tools.BUDGET, ADAPTIVE, tools.TIMING_ALL)
_MOST_SLOWDOWN = {tools.SQLITE: 1.65, tools.LEVELDB: 1.35, tools.INTERPRETER: 4.5}
_EMPTY_ROOT = Workload("empty root", sources.own_program("empty_root.c"), "root", 100_000)
_CALL_SHAPES = Workload(
    "call shapes", sources.own_program("call_shapes.c", "-fno-omit-frame-pointer"), "root", 100_000
)
_SHAPES = {
    "stack_arguments": "callees with and without stack arguments",
    "direct_tail": "a direct tail call",
    "indirect_tail": "an indirect tail call",
    "sledless_caller": "a call through a function without sleds",
    "alloca": "a call after `alloca`",
    "callback": "a callback from `qsort`",
}
_BASELINE = "the baseline"
_printed_only = partial(Target, in_manual=False)


class _Overhead:
    def __init__(self, effort: Effort, baseline: Path | None) -> None:
        self.effort = effort
        self.baseline = []
        if baseline:
            self.baseline.append(replace(tools.deepprof(executable=baseline), name=_BASELINE))
        self.trivial: dict[str, Any] = {}
        self.slowdown: dict[tuple[Workload, str], float | None] = {}

    def _runs(self, workload: Workload, chosen: Sequence[Tool]) -> list[Any]:
        print(f"measuring {workload.name}", flush=True)
        return [partial(tools.measure, workload.times(self.effort.work), tool) for tool in chosen]

    def _best(self, workload: Workload, *chosen: Tool) -> dict[str, Any]:
        """Each tool's least figures, by its name."""
        best = tools.best_of(self.effort.rounds or _ROUNDS_OF_CALLS, *self._runs(workload, chosen))
        return {tool.name: own for tool, own in zip(chosen, best, strict=True)}

    def _slowdowns(self, workload: Workload, reference: Tool, *chosen: Tool) -> dict[str, float]:
        """Each tool's time against the reference's, by its name."""
        runs = self._runs(workload, (reference, *chosen))
        references, *others = tools.in_turn(self.effort.rounds or _ROUNDS, *runs)
        return {
            tool.name: tools.median_ratio(own, references)
            for tool, own in zip(chosen, others, strict=True)
        }

    def _against_baseline(self, workload: Workload, ratios: dict[str, float]) -> Iterator[Target]:
        if not self.baseline:
            return
        own, other = ratios[ADAPTIVE.name], ratios[_BASELINE]
        yield _printed_only(f"{workload.name}, {_BASELINE}", other)
        if other > 1:
            what = f"{workload.name}: the time added, against {_BASELINE}'s"
            most = None if workload in _MOST_SLOWDOWN else 0.5
            yield _printed_only(what, (own - 1) / (other - 1), most)

    def programs(self) -> Iterator[Target]:
        for workload in side_by_side.PROGRAMS:
            ratios = self._slowdowns(workload, PLAIN, *_MODES, *self.baseline)
            ratios[tools.NO_LINGER.name] = side_by_side.slowdown(
                workload, tools.NO_LINGER, self.effort
            )
            self.slowdown |= {(workload, name): ratio for name, ratio in ratios.items()}
            yield _printed_only(workload.name, ratios[ADAPTIVE.name], _MOST_SLOWDOWN[workload])
            yield from self._against_baseline(workload, ratios)
        for workload, what in (
            (tools.REDIS, "Redis: the server's CPU time under a pipelined load"),
            (tools.COMPILER, "tcc, compiling `sqlite3.c`"),
        ):
            ratios = self._slowdowns(workload, PLAIN, ADAPTIVE, *self.baseline)
            yield Target(what, ratios[ADAPTIVE.name])
            yield from self._against_baseline(workload, ratios)

    def sqlite_variants(self) -> Iterator[Target]:
        few_sleds = tools.deepprof(flags=["-fxray-instrument"])
        [ratio] = self._slowdowns(tools.SQLITE, PLAIN, few_sleds).values()
        yield Target("SQLite with sleds only at XRay's default threshold", ratio, 1.3)
        idle = tools.deepprof(root="sqlite3_backup_step")
        [ratio] = self._slowdowns(tools.SQLITE, tools.SLEDS_OFF, idle).values()
        yield Target("SQLite with no thread in a root, against the same binary alone", ratio, 1.01)

    def trivial_call(self) -> Iterator[Target]:
        chosen = (tools.SLEDS_OFF, ADAPTIVE, tools.TIMING_ALL, *self.baseline)
        best = self.trivial = self._best(tools.TRIVIAL, *chosen)
        off, adaptive = best[tools.SLEDS_OFF.name], best[ADAPTIVE.name]
        clocks = off["clocks"]
        yield Target("a clock pair: the two reads that every timed call needs", clocks, unit=" ns")
        yield from self._in_clock_pairs(
            "a trivial call",
            {name: own["inside"] / clocks for name, own in best.items()},
            {ADAPTIVE.name: 0.3, tools.TIMING_ALL.name: 1.3},
        )
        added = adaptive["outside"] - off["outside"]
        yield _printed_only("added to a bystander's call", added, 2.5, unit=" ns")
        what = "a trivial call with two threads in roots, against one thread"
        yield Target(what, adaptive["two"] / adaptive["one"], 1.1)

    def empty_root(self) -> Iterator[Target]:
        keyed = tools.deepprof("--by", "arg0")
        best = self._best(_EMPTY_ROOT, PLAIN, tools.ROOT_ALONE, ADAPTIVE, keyed, *self.baseline)
        added = best[keyed.name]["invocation"] - best[ADAPTIVE.name]["invocation"]
        yield Target("added to an invocation by an integer key", added, 20, unit=" ns")
        clocks = best[PLAIN.name]["clocks"]
        yield from self._in_clock_pairs(
            "an invocation of an empty root",
            {name: own["invocation"] / clocks for name, own in best.items()},
            {tools.ROOT_ALONE.name: 2.5, ADAPTIVE.name: 4},
        )

    def _in_clock_pairs(
        self, what: str, costs: dict[str, float], limits: dict[str, float]
    ) -> Iterator[Target]:
        for name, most in limits.items():
            yield Target(f"{what}, `{name}`", costs[name], most, unit=" clock pairs")
        if self.baseline:
            yield _printed_only(f"{what}, {_BASELINE}", costs[_BASELINE], unit=" clock pairs")

    def call_shapes(self) -> Iterator[Target]:
        best = self._best(_CALL_SHAPES, PLAIN, ADAPTIVE, *self.baseline)

        def added(name: str, shape: str) -> float:
            return best[name][shape] - best[PLAIN.name][shape]

        plain = added(ADAPTIVE.name, "plain")
        yield Target("added to a plain call", plain, unit=" ns")
        for shape, what in _SHAPES.items():
            ratio = added(ADAPTIVE.name, shape) / plain
            yield Target(f"added to {what}, against a plain call", ratio, 2)
        if self.baseline:
            for shape, what in ({"plain": "a plain call"} | _SHAPES).items():
                cost = added(_BASELINE, shape)
                yield _printed_only(f"added to {what}, {_BASELINE}", cost, unit=" ns")

    def targets(self) -> Iterator[Target]:
        yield from self.programs()
        yield from self.sqlite_variants()
        yield from self.trivial_call()
        yield from self.empty_root()
        yield from self.call_shapes()

    def row(self, tool: Tool) -> list[str]:
        ratios = (self.slowdown[workload, tool.name] for workload in side_by_side.PROGRAMS)
        cells = map(results.slowdown_cell, ratios)
        return results.comparison_row(tool.name, self.trivial.get(tool.name), cells)


def publish(effort: Effort, baseline: Path | None) -> None:
    """`baseline` is another deepprof, which takes its turn in the same rounds."""
    overhead = _Overhead(effort, baseline)
    results.publish("overhead", overhead.targets())
    results.update_comparison(
        [workload.name for workload in side_by_side.PROGRAMS],
        [overhead.row(tool) for tool in (*_MODES, tools.NO_LINGER)],
    )
