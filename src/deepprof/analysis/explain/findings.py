"""What `explain` finds. Times are corrected, and are means for one invocation unless they bound."""

import enum
from dataclasses import dataclass, field

from deepprof.analysis.inside import Inside


class Kind(enum.StrEnum):
    ONLY_WHEN_SLOW = "runs only in slow calls"
    MORE_OFTEN = "called more often"
    SLOWER = "slower per call"
    LONGER = "takes more time"
    """Found by samples, which cannot tell the other three apart."""


class Verdict(enum.StrEnum):
    EXPLAINED = "explained"
    TOO_FEW = "too few invocations"
    NO_TAIL = "no real tail"


@dataclass(frozen=True)
class Group:
    """Invocations of one root whose durations lie in a range: one band, or several."""

    from_ns: int
    below_ns: int
    invocations: int
    mean_ns: int
    running_ns: int | None
    """These three add up to the mean. They are None if the kernel did not tell."""
    blocked_ns: int | None
    preempted_ns: int | None


@dataclass(frozen=True)
class Meanwhile:
    """A stack that other threads ran during a cause's waits, and less at other times."""

    path: str
    thread_name: str
    """Of the thread that ran it most."""
    share: float
    """Of the time that the cause was blocked in slow invocations."""


@dataclass(frozen=True)
class Cause:
    path: str
    node: int
    """If only samples found the path: the last node on it that the recorded tree has."""
    kind: Kind
    excess_ns: int
    """What it adds to a slow invocation."""
    share: float
    """Of all that a slow invocation takes above a typical one."""
    blocked_ns: int
    """The part of `excess_ns` that is waiting."""
    slow_calls: float | None
    typical_calls: float | None
    """Both are None if only samples found the cause."""
    detail: str
    """The figures behind the kind, in words."""
    file: str
    line: int
    inside: list[Inside] = field(default_factory=list)
    """Parts of `excess_ns`. Largest first, as is the next."""
    meanwhile: list[Meanwhile] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """Those of `path`, with hints that tell instances and overloads apart."""
    origin: int = -1
    """The place in `names` of the outermost function whose calls changed."""


@dataclass(frozen=True)
class Tagged:
    """The slowest kept invocations that have one tag."""

    tag: str
    invocations: int
    longest_ns: int
    """Raw, as timelines are."""


@dataclass(frozen=True)
class KeyShare:
    key: str
    slow_share: float
    """Of the slow invocations."""
    share: float
    """Of all."""


@dataclass(frozen=True)
class RootExplanation:
    name: str
    node: int
    verdict: Verdict
    summary: str
    bands: list[Group]
    """The histogram of the recorded invocations, without its empty bands."""
    slow: Group | None = None
    typical: Group | None = None
    excess_ns: int = 0
    causes: list[Cause] = field(default_factory=list)
    """Largest first."""
    preempted_share: float = 0.0
    """The part of the excess in which another thread had the CPU. No path is blamed for it."""
    alike_share: float = 0.0
    """The part that fell on all functions in proportion. No path is blamed for that either."""
    notes: list[str] = field(default_factory=list)
    tags: list[Tagged] = field(default_factory=list)
    """The one with the longest invocation first."""
    untraced: int = 0
    """How many invocations without a tree the groups and the causes cover, by their samples."""
    all_bands: list[Group] = field(default_factory=list)
    """If there are any: the histogram with those too."""
    unsampled_share: float = 0.0
    """The part of the excess that lies in those, and that no sample accounts for."""
    only_counted: int = 0
    """Invocations that were not timed, and are in no group."""
    keys: list[KeyShare] = field(default_factory=list)
    """Those of the slow invocations, the commonest first."""
    label: str = ""
    """The name, with a hint if other functions have it too."""


@dataclass(frozen=True)
class Explanation:
    roots: list[RootExplanation]
    """The roots that took most time first."""
    causes: list[Cause]
    """Of all the roots, largest first."""
    notes: list[str]
