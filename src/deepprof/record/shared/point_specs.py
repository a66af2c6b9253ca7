"""What the runtime is told of a point, and what it tells of a hit."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from deepprof.binary.matching import Match
from deepprof.binary.module import Module


class Handler(enum.Enum):
    LOG = enum.auto()
    SLEEP = enum.auto()
    PROFILE = enum.auto()
    DESCENDANTS = enum.auto()
    """Makes the function a root, and logs its entries and exits as PROFILE does."""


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
