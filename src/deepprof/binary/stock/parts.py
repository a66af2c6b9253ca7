"""A file's functions and their cold parts, from its unwind table and its symbols."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.finding.subject import Subject
from deepprof.binary.image import Addresses
from deepprof.binary.symbols import PLT_SECTIONS, START_UP

Frameless = Callable[[int], bool | None]
"""Whether the function that holds an instruction has no stack frame there; None if the unwind
information does not say."""

UNDESCRIBED = "it has neither a symbol nor unwind information"

_COLD = re.compile(r"\.(cold|warm|eh|__part)(\.\d+)?$")
_LANDING_PAD_BYTES = 4


class Parts(NamedTuple):
    """Sorted, and apart."""

    starts: Addresses
    ends: Addresses
    is_sized: NDArray[np.bool_]
    """If not, it may end earlier, and hold anything."""
    is_function: NDArray[np.bool_]
    """The others are cold parts, or what the compiler has added."""
    is_cold: NDArray[np.bool_]
    is_named: NDArray[np.bool_]
    follows: Addresses
    """The part before it in the unwind information, or -1."""

    def holding(self, addresses: Addresses) -> Addresses:
        """-1 where none does."""
        found = np.searchsorted(self.starts, addresses, "right") - 1
        return np.asarray(np.where(addresses < np.append(self.ends, 0)[found], found, -1))

    def missing(self, subject: Subject, called: Addresses) -> list[int]:
        """Those of these functions that are in no part."""
        called = np.unique(called[self.holding(called) < 0])
        return list(called[subject.image.is_code(called) & ~in_plt(subject, called)].tolist())

    @property
    def cold_range(self) -> tuple[int, int]:
        cold = self.is_cold
        return (int(self.starts[cold].min()), int(self.ends[cold].max())) if cold.any() else (0, 0)

    def with_cold_parts(
        self, jumps: Addresses, targets: Addresses, called: Addresses
    ) -> tuple["Parts", Addresses]:
        """Finds those without a name from the direct jumps. Also gives each part's function, as a
        part. Nothing calls a cold part. Compilers describe it right after its function, gcc puts it
        at a lower address, and either may jump into the other's middle."""
        own, other = self.holding(jumps), self.holding(targets)
        crossing = (own >= 0) & (other >= 0) & (own != other)
        own, other, targets = own[crossing], other[crossing], targets[crossing]
        is_known = self.is_named | np.isin(self.starts, called)
        inside = targets > self.starts[other] + _LANDING_PAD_BYTES
        cold = self.is_cold.copy()
        led_to = (self.follows[other] == own) & ((other < own) | inside)
        leads_back = inside & ((self.follows[own] == other) | (is_known & ~cold)[other])
        cold[other[led_to & ~is_known[other]]] = cold[own[leads_back & ~is_known[own]]] = True
        owners = np.arange(len(cold))
        back, forth = inside & cold[own] & ~cold[other], cold[other] & ~cold[own]
        owners[own[back]] = other[back]
        owners[other[forth]] = own[forth]
        return self._replace(is_cold=cold, is_function=self.is_function & ~cold), owners


def in_plt(subject: Subject, addresses: Addresses) -> NDArray[np.bool_]:
    inside = np.zeros(len(addresses), np.bool_)
    for section in filter(None, map(subject.elf.section, PLT_SECTIONS)):
        inside |= (addresses >= section.address) & (addresses < section.address + section.size)
    return inside


def parts_of(subject: Subject, frameless: Frameless) -> Parts:
    image, symbols = subject.image, subject.symbols
    described, records = image.unwind_records
    # A record has its function's start, as a distance from that field, and then its size.
    is_usual = image.words_at(records + 8) + records + 8 == described
    described, records = described[is_usual], records[is_usual]
    described_ends = described + image.words_at(records + 12)

    before = np.searchsorted(described, symbols.addresses, "right") - 1
    apart = symbols.addresses >= np.append(described_ends, 0)[before]
    starts = np.concatenate([described, symbols.addresses[apart]])
    ends = np.concatenate([described_ends, (symbols.addresses + symbols.sizes)[apart]])
    records = np.append(records, np.full(apart.sum(), -1))
    order = np.lexsort((-ends, starts))
    order = order[np.diff(starts[order], prepend=-1) != 0]
    order = order[image.is_code(starts[order]) & ~in_plt(subject, starts[order])]
    starts, ends, records = starts[order], ends[order], records[order]
    limits = np.minimum(np.append(starts[1:], 2**62), image.code_ends(starts))
    is_sized = ends > starts
    ends = np.where(is_sized, np.minimum(ends, limits), limits)

    def named(chosen: Callable[[str], object]) -> NDArray[np.bool_]:
        return np.isin(starts, symbols.addresses[[bool(chosen(name)) for name in symbols.names]])

    added = named(START_UP.__contains__) | np.isin(starts, symbols.of_tools)
    cold = np.array([frameless(start) is False for start in starts.tolist()], np.bool_)
    cold = (cold | named(lambda name: "." in name and _COLD.search(name))) & ~added
    follows, in_file = np.full(len(starts), -1), np.argsort(records, kind="stable")
    follows[in_file[1:]] = in_file[:-1]
    is_named = np.isin(starts, symbols.addresses)
    return Parts(starts, ends, is_sized, ~cold & ~added, cold, is_named, follows)
