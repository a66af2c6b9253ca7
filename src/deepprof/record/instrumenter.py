"""What `run` and `attach` ask of whoever sets the points of a recording."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from deepprof.record.plan.selection import Selection
from deepprof.record.recording import Recording


class Instrumenter(Protocol):
    def check(self, selection: Selection, may_turn_up: bool) -> list[str]:
        """Before the program is touched. Refuses names that it lacks, unless they may turn up."""

    def join(self, recording: Recording, repatch: Callable[[], None] | None) -> None:
        """There is no `repatch` for a program that has yet to start."""

    def reading(self) -> AbstractContextManager[None]:
        """Has threads read the hits until the block ends."""

    def execute_first(self) -> None:
        """Carries out the statements that were given beforehand."""

    def unmet(self) -> list[str]:
        """For each ADD that never came to a point, the reason."""
