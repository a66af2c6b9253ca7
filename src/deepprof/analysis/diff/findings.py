"""What `diff` finds. Times are for one invocation."""

import enum
import itertools
import math
from dataclasses import dataclass, field

from deepprof.analysis.ratios import Interval
from deepprof.analysis.summary import Spread
from deepprof.text import counted, duration

_MOST_RUNS, _LONGEST_PATH, _LONGEST_NAME = 200, 12, 120


class Kind(enum.StrEnum):
    NEW = "new"
    VANISHED = "vanished"
    MORE_OFTEN = "called more often"
    LESS_OFTEN = "called less often"
    SLOWER = "slower per call"
    FASTER = "faster per call"


class Verdict(enum.StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    UNCHANGED = "unchanged"


@dataclass(frozen=True)
class Change:
    path: str
    kind: Kind
    change_ns: int
    """What it adds to a mean invocation; negative if it saves time."""
    share: float
    """The same, as a share of the old time."""
    certain: bool
    """False for a difference in calls that may be chance. It is shown, but does not count."""
    old_calls: float
    new_calls: float
    detail: str
    """The figures behind the kind, in words."""
    file: str
    line: int
    low_ns: int | None = None
    high_ns: int | None = None
    """The 95% confidence interval of `change_ns`. It takes several runs a side."""
    label: str = ""
    """The path with hints in place of signatures."""


@dataclass(frozen=True)
class Changes:
    largest: list[Change]
    left_out: int
    left_out_ns: int


@dataclass(frozen=True)
class RootTimes:
    """Of one side, as `report` gives them: with their noise."""

    invocations: int
    recorded: int
    mean_ns: int
    p50_ns: int
    p99_ns: int

    @classmethod
    def of(cls, invocations: int, recorded: int, spread: Spread) -> "RootTimes":
        return cls(invocations, recorded, spread.mean_ns, spread.p50_ns, spread.p99_ns)


@dataclass(frozen=True)
class RootDiff:
    name: str
    verdict: Verdict
    change: float
    """`change_ns` as a share of `base_ns`. The gate looks at this."""
    change_ns: int
    """With several runs a side, the best estimate. With one, what noise cannot explain."""
    base_ns: int
    """The old mean, without pre-emptions, trimmed runs and the calls behind `stalled`."""
    excused: float
    """A further change, as a share of `base_ns`, that may be the machine's."""
    old: RootTimes
    new: RootTimes
    causes: Changes
    """Whatever moved the time, of any kind."""
    new_paths: Changes
    vanished_paths: Changes
    changed_counts: Changes
    low: float | None = None
    high: float | None = None
    """The 95% confidence interval of `change`. It takes several runs a side."""
    measured: Interval | None = None
    """Likewise, of the change with nothing put down to the machine."""
    old_calls: float = 0.0
    new_calls: float = 0.0
    """Of all functions, in an invocation."""
    most_multiplied: Change | None = None
    """The path whose calls grew by the largest factor; with several runs a side, in all of them."""
    untrimmed: float | None = None
    """The change of the mean of all runs, with none left out at the ends."""
    label: str = ""
    """The name with a hint in place of a signature."""
    stalled: float = 0.0
    """With one run on a side: a further share, in a few very long calls that are left out."""
    most_stalled: str = ""
    """The path that has most of that."""


@dataclass(frozen=True)
class Diff:
    roots: list[RootDiff]
    """The worst first."""
    roots_left_out: int
    only_old: list[str]
    only_new: list[str]
    machine: float
    """The ratio of new to old CPU time that the paths share, which is put down to the machine."""
    notes: list[str]
    old_runs: int = 1
    new_runs: int = 1
    uncompared: list[str] = field(default_factory=list)
    """A sentence for each root that both sides have, but not in every run."""

    def failures(self, above: float) -> list[str]:
        """A sentence for each root that got slower by more than this share; 0.1 is 10%."""
        return [_failure(root, above) for root in self.roots if _fails(root, above)]

    def doubts(self, above: float) -> list[str]:
        """A sentence for each root that passes, though the runs cannot show that it should."""
        runs = min(self.old_runs, self.new_runs)
        passing = [root for root in self.roots if not _fails(root, above)]
        return [doubt for root in passing if (doubt := _doubt(root, above, runs))] + self.uncompared

    def call_failures(self, above: float) -> list[str]:
        """A sentence for each root under which calls grew by more than this share: all of them
        together, or those of a path that both sides have."""
        return [words for root in self.roots if (words := _call_failure(root, above))]

    def gate(self, above: float | None, calls_above: float | None) -> tuple[list[str], list[str]]:
        """The failures and the doubts, of the limits that are given."""
        by_calls = [] if calls_above is None else self.call_failures(calls_above)
        return (self.failures(above) + by_calls, self.doubts(above)) if above else (by_calls, [])


def _elided(name: str) -> str:
    return (
        name
        if len(name) <= _LONGEST_NAME
        else f"{name[: _LONGEST_NAME // 2]}…{name[-_LONGEST_NAME // 4 :]}"
    )


def shortened(path: str, joint: str = ";") -> str:
    runs = [(name, len(list(run))) for name, run in itertools.groupby(path.split(";"))]
    names = [_elided(name) + f" ({count} deep)" * (count > 1) for name, count in runs]
    if len(names) > _LONGEST_PATH + 1:
        names[1:-_LONGEST_PATH] = ["…"]
    return joint.join(names)


def _fails(root: RootDiff, above: float) -> bool:
    return root.change > above and (root.low is None or root.low > 0)


def _failure(root: RootDiff, above: float) -> str:
    within = "" if root.low is None else f"{root.low:+.1%} to {root.high:+.1%}; "
    words = (
        f"{root.label} is {root.change:.1%} slower ({within}+{duration(root.change_ns)} an "
        f"invocation), above the limit of {100 * above:g}%"
    )
    worst = max(root.causes.largest, key=lambda cause: cause.change_ns, default=None)
    return f"{words}; most of all {shortened(worst.label)} ({worst.kind})" if worst else words


def _doubt(root: RootDiff, above: float, runs: int) -> str:
    limit, measured = f"the limit of {100 * above:g}%", root.measured
    if not measured:
        stalled = max(root.stalled, 0)
        why = (
            f"{root.excused:+.0%} was put down to noise"
            if root.excused >= stalled
            else f"{stalled:+.0%} in a few very long calls was left out"
        )
        return (
            f"{root.label} passes {limit} only because {why}; one run a side cannot tell, so "
            "record ten, taking turns, and use --vs"
        ) * (above < root.change + root.excused + stalled)
    if measured.high <= above:
        return (
            f"{root.label} passes {limit} only because its slowest runs are left out: with them it "
            f"changed by {root.untrimmed or 0:+.1%}, so look at those runs"
        ) * (above < (root.untrimmed or 0))
    # An interval narrows with the root of the runs. It has to clear the limit, or else zero.
    margin = above - measured.value if measured.value < above else measured.value
    needed = runs * ((measured.high - measured.value) / max(margin, 1e-9)) ** 2
    more = f"about {counted(max(math.ceil(min(needed, _MOST_RUNS)) - runs, 1), 'more run')} a side"
    step = f"{more} would" if needed < _MOST_RUNS else "it takes longer runs or a quieter machine"
    plainly = "with nothing put down to the machine, " * (measured.high != root.high)
    return (
        f"the runs cannot decide whether {root.label} is within {limit}: {plainly}it changed by "
        f"{measured.low:+.1%} to {measured.high:+.1%}; {step}"
    )


def _call_failure(root: RootDiff, above: float) -> str:
    limit, most = f"above the limit of {100 * above:g}%", root.most_multiplied
    if most and most.new_calls > (1 + above) * most.old_calls:
        growth = most.new_calls / most.old_calls - 1
        return f"{shortened(most.label)} is called {growth:.1%} more often ({most.detail}), {limit}"
    listed = root.new_paths.largest + root.changed_counts.largest
    grown = [one for one in listed if one.new_calls > one.old_calls]
    certain = [one for one in grown if one.certain or root.low is None]
    if certain and root.new_calls > (1 + above) * root.old_calls:
        growth, worst = root.new_calls / root.old_calls - 1, max(certain, key=_added_calls)
        blamed = shortened(worst.label)
        return f"{root.label} makes {growth:.1%} more calls, {limit}; most of all {blamed}"
    return ""


def _added_calls(change: Change) -> float:
    return change.new_calls - change.old_calls
