"""What placing a module's probes comes to, on any architecture."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.elf import Records
from deepprof.binary.library_calls import is_counted
from deepprof.binary.sites import SITE

CELL_BYTES = 32
"""Each trampoline takes a whole number of these."""
JUMP = np.dtype(
    [(name, "i8") for name in ("site", "pad", "trampoline", "call")]
    + [("original", "u1", 6), ("head", "u1", 4)]
    + [(name, "u1") for name in ("head_bytes", "checked", "pauses")]
)
"""As format.h's dp_jump, with addresses as the file has them."""
ORIGIN = np.dtype([(name, "i8") for name in ("arrival", "first", "moved", "last")])
"""As its dp_origin."""


class Scope(NamedTuple):
    """What gets probes in a module."""

    functions: bool
    library_calls: bool
    wide: bool = True
    """Whether a probe may replace several instructions."""
    probed_elsewhere: Collection[str] = ()
    """Imports that are counted in their own modules."""
    roots: Collection[int] = ()
    """These get probes on their returns too."""

    def counts(self, name: str) -> bool:
        """Whether the calls of this import are."""
        return self.library_calls and name not in self.probed_elsewhere and is_counted(name)


@dataclass
class Design:
    sites: Records = field(default_factory=lambda: np.zeros(0, SITE))
    """The `jump` of each is a row of `jumps`."""
    jumps: Records = field(default_factory=lambda: np.zeros(0, JUMP))
    code: bytes = b""
    """Of the trampolines, made as if they lay at the module's address 0."""
    fixups: list[int] = field(default_factory=list)
    """Where its displacements into the module are."""
    origins: Records = field(default_factory=lambda: np.zeros(0, ORIGIN))
    """One for each cell of the code."""
    padding: NDArray[np.uint8] = field(default_factory=lambda: np.zeros((0, 5), np.uint8))
    """What each pad replaces."""
    refusals: dict[int, str] = field(default_factory=dict)
    """Why each of these functions has no probe."""
    library_calls: dict[int, str] = field(default_factory=dict)
    """The imports that are counted, by the addresses that stand for them."""
    missed: Collection[str] = ()
    """Those of them that some call reaches unseen."""
    asking: Collection[int] = ()
    """The functions that jump to a library function which looks at its return address."""
    cold: tuple[int, int] = (0, 0)
    """The cold parts lie between these."""
