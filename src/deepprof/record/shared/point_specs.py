"""What the runtime is told of a point, and what it tells of a hit."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from deepprof.binary.matching import Match
from deepprof.binary.module import Module
from deepprof.binary.values.reading import Reading, Style


class Handler(enum.Enum):
    LOG = enum.auto()
    SLEEP = enum.auto()
    PROFILE = enum.auto()
    DESCENDANTS = enum.auto()
    """Makes the function a root, and logs its entries and exits as PROFILE does."""
    RETURN = enum.auto()


@dataclass(frozen=True)
class Rule:
    """What few points have."""

    condition: Reading | None = None
    orders: str = ""
    """Of `<`, `=` and `>`: how the value may compare with the literal."""
    literal: int | bytes = 0
    every: int = 1
    result: tuple[Style, int] | None = None
    error: int = -1
    message: Sequence[str] = ()
    """The pieces of text around the values that are shown."""
    shown: Sequence[Reading] = ()


@dataclass(frozen=True)
class PointSpec:
    """One handler on one function."""

    function: Match
    handler: Handler
    at_exit: bool = False
    """For LOG and SLEEP. The others fire at both ends."""
    sleep_ns: tuple[int, int] = (0, 0)
    """The least and the most."""
    under: tuple[Match, ...] = ()
    """It fires only inside one of these, which are roots for as long as it is there."""
    query: bytes | None = None
    """It fires only on a thread with this tag, of at most 63 bytes."""
    rule: Rule | None = None

    @property
    def ends(self) -> tuple[bool, bool]:
        """Whether it needs the entry, and the exit."""
        both = self.handler in (Handler.PROFILE, Handler.DESCENDANTS)
        rule = self.rule
        decides_first = rule and not (rule.condition and rule.condition.at_exit)
        return bool(both or decides_first or not self.at_exit), both or self.at_exit


class RawHit(NamedTuple):
    point: int
    """The number that `Points.add` gave."""
    at_exit: bool
    time_ns: int
    """From the start of the run."""
    duration_ns: int
    """At the exit of PROFILE or DESCENDANTS if its entry is known, else -1."""
    pid: int
    tid: int
    cpu: int
    thread_name: bytes
    tag: bytes
    frames: tuple[tuple[Module | None, int], ...]
    """Innermost first: an address as its ELF file has it, inside the function or the call."""
    message: str = ""
