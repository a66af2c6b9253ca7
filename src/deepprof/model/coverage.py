"""What a coverage profile knows of each function."""

from dataclasses import dataclass

NOT_COUNTED = -1
HIT, NEVER_RUN, NOT_PROBED = "hit", "never run", "not probed"


@dataclass(frozen=True, slots=True)
class Covered:
    hit: bool
    calls: int = NOT_COUNTED
    """Exact, or NOT_COUNTED."""
    reason: str = ""
    """Why a function that is not hit may have run all the same, or why one that is hit has no count
    though counts were asked for."""

    @property
    def state(self) -> str:
        return HIT if self.hit else NOT_PROBED if self.reason else NEVER_RUN


@dataclass(frozen=True)
class Coverage:
    counts: bool
    """Whether counts were asked for."""
    functions: list[Covered]
    """One for each of the profile's functions."""
