"""Where a function's probe goes, whatever the architecture."""

from collections.abc import Callable
from typing import NamedTuple

LOOPS = "it jumps back to its first instruction, which would count as a call"


class Stub(NamedTuple):
    code: bytes
    fixups: list[int]
    """Where its displacements into the module are, from the start of all the stubs."""


class Placement(NamedTuple):
    site: int = 0
    """0 if it cannot be probed."""
    reason: str = ""
    """Why not; or why it cannot be counted, though counts are wanted."""
    original: bytes = b""
    """As much of what the jump replaces as is known."""
    pauses: tuple[int, ...] = ()
    """Where under the jump a thread could be, from its start."""
    moved: Callable[[int], Stub] | None = None
    """For one that is counted. Given its place among the stubs, it makes the code that does what
    the jump has replaced, and goes on in the function."""


class Wanted(NamedTuple):
    counts: bool
    running: bool
    """Threads may be inside the functions already."""
