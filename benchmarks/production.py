"""What a server pays: for its bystanders, and under --max-overhead."""

import json
import math
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import sources, tools
from benchmarks.results import Target
from benchmarks.tools import Effort, Tool, Workload
from benchmarks.workshop import DEEPPROF, run

_ROUNDS, _FEW_ROUNDS = 60, 5
_BYSTANDER = Workload("bystander", sources.own_program("bystander.c"), "root", 300_000)
_RARE_CAUSE = Workload("rare cause", sources.own_program("rare_cause.c"), "root", 300_000)
_TIGHT = tools.deepprof("--max-overhead", "2%")


def _slowdowns(
    workload: Workload, most: dict[str, float], rounds: int, *chosen: Tool
) -> Iterator[Target]:
    """Geometric means of paired runs, each with its 95% confidence interval."""
    print(f"measuring {workload.name}", flush=True)
    runs = (partial(tools.measure, workload, tool) for tool in (tools.SLEDS_OFF, *chosen))
    alone, *others = tools.in_turn(rounds, *runs)
    for tool, own in zip(chosen, others, strict=True):
        logs = [math.log(ratio) for ratio in tools.ratios(own, alone)]
        margin = 2 * statistics.stdev(logs) / math.sqrt(rounds) if rounds > 1 else 0
        mean = math.exp(statistics.fmean(logs))
        yield Target(f"{workload.name}, `{tool.name}`", mean, most[tool.name], margin=mean * margin)


def _first_cause(folder: Path) -> str:
    causes = json.loads(run(DEEPPROF, "explain", "--json", "--slow", "1ms", cwd=folder).stdout)[
        "causes"
    ]
    return causes[0]["path"].split(";")[-1] if causes else ""


def targets(effort: Effort) -> Iterator[Target]:
    rounds, few = effort.rounds or _ROUNDS, min(effort.rounds or _FEW_ROUNDS, _FEW_ROUNDS)
    for options, most in (((), 1.02), (("--patch", "all"), None)):
        tool = tools.deepprof("--linger", "0", *options)
        ratio = statistics.median(tools.measure(_BYSTANDER, tool)["ratio"] for _ in range(few))
        what = "a bystander's trivial call, in code that the root cannot reach"
        yield Target(what + ", with `--patch all`" * bool(options), ratio, most)

    most = {tools.BUDGET.name: 1.06, _TIGHT.name: 1.03}
    for workload in (tools.SQLITE, tools.LEVELDB):
        yield from _slowdowns(workload.times(3 * effort.work), most, rounds, tools.BUDGET, _TIGHT)
    postgresql = tools.POSTGRESQL.times(effort.work)
    yield from _slowdowns(postgresql, {tools.BUDGET.name: 1.07}, rounds, tools.BUDGET)
    yield from _slowdowns(postgresql.times(1 / 4), {tools.ADAPTIVE.name: 1.5}, few, tools.ADAPTIVE)

    rare = _RARE_CAUSE.times(effort.work)
    found = [
        tools.measure(rare, _TIGHT, _first_cause)["left"] == "rebuild_index" for _ in range(few)
    ]
    what = "runs under 2% in which `explain` names a cause that hits one request in 1,000"
    yield Target(what, 100 * statistics.fmean(found), least=100, unit="%")
