"""What each architecture provides for coverage."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from deepprof.binary.elf import Records
from deepprof.binary.image import Image
from deepprof.binary.probes import aarch64_stubs, x86_placing, x86_stubs
from deepprof.binary.probes.entries import Entry
from deepprof.binary.probes.placement import Placement, Stub, Wanted


class Machine(NamedTuple):
    place: Callable[[Image, Sequence[Entry], Records, Wanted], list[Placement]]
    """It is given the sites of the entry sleds."""
    calling: Callable[[int, int, int], bytes]
    """The start of a stub, which calls a hook with the probe."""
    calling_bytes: int
    returning: Callable[[int, int], Stub]
    """The end of one that goes back to its site."""


MACHINES = {
    "x86_64": Machine(
        x86_placing.place, x86_stubs.calling, x86_stubs.CALLING_BYTES, x86_stubs.returning
    ),
    "aarch64": Machine(
        aarch64_stubs.place,
        aarch64_stubs.calling,
        aarch64_stubs.CALLING_BYTES,
        aarch64_stubs.returning,
    ),
}
