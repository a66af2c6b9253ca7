"""One description of many runs. It comes from the runs alone, however they were merged before."""

import math
import os
from collections.abc import Iterable, Sequence

import orjson

from deepprof.model.profile import Costs, Keep, Process, Profile, Run
from deepprof.model.start_time import started_ns

_LARGEST = 2**62


def runs_of(profile: Profile) -> list[Run]:
    return profile.parts or [profile.run]


def identity(run: Run) -> tuple[str, bytes]:
    """Sorts runs by their start."""
    return run.started, orjson.dumps(run)


def _fewest(counts: Iterable[int]) -> int:
    """Past the fewest that a run kept, a better timeline may have been thrown away."""
    return min((count for count in counts if count), default=0)


def common_keep(runs: Sequence[Run]) -> Keep:
    return Keep(
        slowest=_fewest(run.keep.slowest for run in runs),
        sample=_fewest(run.keep.sample for run in runs),
        last=_fewest(run.keep.last for run in runs),
        all=all(run.keep.all for run in runs),
    )


def _common_command(runs: Sequence[Run]) -> list[str]:
    commands = [run.command for run in runs]
    if min(commands)[:1] != max(commands)[:1]:  # hosts install a program in different places
        commands = [[*map(os.path.basename, words[:1]), *words[1:]] for words in commands]
    first, last = min(commands), max(commands)
    shared = 0
    while shared < len(first) and first[shared] == last[shared]:
        shared += 1
    return first[:shared] + ["..."] * (first != last)


def _common(values: Iterable[str], plural: str) -> str:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else plural.format(f"{len(distinct):,}")


def _span(runs: Sequence[Run]) -> int:
    starts = [started_ns(run) or 0 for run in runs]
    return max(at + run.duration_ns for at, run in zip(starts, runs, strict=True)) - min(starts)


def _bounded(ns: int) -> int:
    return min(max(ns, 0), _LARGEST)


def combined(runs: Sequence[Run], processes: Sequence[Process]) -> Run:
    """Shares and costs are means, in which a run counts as much as it has invocations."""
    weights = [0] * len(runs)
    for process in processes:
        weights[process.part] += max(process.invocations, 0)
    weights = weights if any(weights) else [1] * len(runs)
    counting = [run for run, weight in zip(runs, weights, strict=True) if weight]
    total = sum(weights)
    shares = [weight / total for weight in weights if weight]

    def mean(values: list[float]) -> float:
        weighted = math.fsum(value * share for value, share in zip(values, shares, strict=True))
        return min(max(weighted, min(values)), max(values))  # so that equal values stay exact

    costs = [run.costs for run in counting]
    all_ended = all(run.ending for run in runs)
    return Run(
        command=_common_command(runs),
        host=_common((run.host for run in runs), "{} hosts"),
        started=min(run.started for run in runs),
        duration_ns=_bounded(_span(runs)),
        cpu_ns=_bounded(sum(run.cpu_ns for run in runs)),
        ending=_common((run.ending for run in runs), "ended in {} ways") if all_ended else "",
        clock=_common((run.clock for run in runs), "{} clocks"),
        keep=common_keep(runs),
        costs=Costs(
            timed_ns=mean([cost.timed_ns for cost in costs]),
            timed_inside_ns=mean([cost.timed_inside_ns for cost in costs]),
            counted_ns=mean([cost.counted_ns for cost in costs]),
            root_inside_ns=mean([cost.root_inside_ns for cost in costs]),
            scale=mean([cost.scale for cost in costs]),
            scale_measured=all(cost.scale_measured for cost in costs),
            untraced_share=mean([cost.untraced_share for cost in costs]),
            sample_ns=mean([cost.sample_ns for cost in costs]),
            budget_share=mean([cost.budget_share for cost in costs]),
            spent_share=mean([cost.spent_share for cost in costs]),
        ),
        waits_seen=mean([run.waits_seen for run in counting]),
        whole_tree=all(run.whole_tree for run in runs),
        pruning=runs[0].pruning if all(run.pruning == runs[0].pruning for run in runs) else None,
    )
