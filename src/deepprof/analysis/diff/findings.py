"""What `diff` finds. Times are for one invocation."""

import enum
from dataclasses import dataclass

from deepprof.analysis.summary import Spread
from deepprof.text import duration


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
    """The sum of the changes that noise does not explain."""
    base_ns: int
    """The old mean, without pre-emptions and lone stalls."""
    excused: float
    """A further change, as a share of `base_ns`, that was put down to the machine."""
    old: RootTimes
    new: RootTimes
    causes: Changes
    """Whatever moved the time, of any kind."""
    new_paths: Changes
    vanished_paths: Changes
    changed_counts: Changes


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

    def failures(self, above: float) -> list[str]:
        """A sentence for each root that got slower by more than this share; 0.1 is 10%."""
        return [_failure(root, above) for root in self.roots if root.change > above]

    def doubts(self, above: float) -> list[str]:
        """A sentence for each root that passes only because of what was put down to the machine."""
        return [
            f"{root.name} passes the limit of {100 * above:g}% only because {root.excused:+.0%} "
            "was put down to the machine; that may be a real regression, so record both again"
            for root in self.roots
            if root.change <= above < root.change + root.excused
        ]


def _failure(root: RootDiff, above: float) -> str:
    words = (
        f"{root.name} is {root.change:.1%} slower (+{duration(root.change_ns)} an invocation), "
        f"above the limit of {100 * above:g}%"
    )
    worst = max(root.causes.largest, key=lambda cause: cause.change_ns, default=None)
    return f"{words}; most of all {worst.path} ({worst.kind})" if worst else words
