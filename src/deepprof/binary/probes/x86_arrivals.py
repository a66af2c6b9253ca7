"""Every way that control may arrive at an address of x86-64 code, other than from the one before.

Each byte is tried as the start of a branch, so none is missed, even in code without symbols. The
few that would matter are then checked with the disassembler.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from deepprof.binary.image import Addresses, Image, distinct

_LONGEST_TABLE = 1 << 16


class Branches(NamedTuple):
    ends: Addresses
    targets: Addresses
    how: Literal["jump", "call", "lea"]


def branches_in(image: Image) -> Iterator[Branches]:
    for piece in image.code:
        start, code = piece.address, np.frombuffer(piece.data, np.uint8)
        words = np.ndarray(max(len(code) - 3, 0), "<i4", code, strides=(1,))
        conditional = piece.places(lambda byte: byte == 0x0F, 5)
        conditional = conditional[code[conditional + 1] & 0xF0 == 0x80]
        taken = piece.places(lambda byte: byte == 0x8D, 5)
        taken = taken[(code[taken + 1] & 0xC7 == 5) & (code[taken - 1] & 0xF8 == 0x48)]
        jumps = np.concatenate([piece.places(lambda byte: byte == 0xE9, 4) + 1, conditional + 2])
        calls, leas = piece.places(lambda byte: byte == 0xE8, 4) + 1, taken + 2
        yield Branches(start + jumps + 4, start + jumps + 4 + words[jumps], "jump")
        yield Branches(start + calls + 4, start + calls + 4 + words[calls], "call")
        yield Branches(start + leas + 4, start + leas + 4 + words[leas], "lea")
        short = piece.places(
            lambda byte: (byte & 0xF0 == 0x70) | (byte == 0xEB) | (byte & 0xFC == 0xE0), 1
        )
        yield Branches(start + short + 2, start + short + 2 + code[short + 1].view("i1"), "jump")


def switch_targets(image: Image, tables: Addresses) -> Iterator[Addresses]:
    """Position-independent code keeps a switch's cases as offsets from the table's own address."""
    tables = distinct(tables[tables % 4 == 0])
    limits, read = np.append(tables[1:], 2**62), 0
    while len(tables) and read < _LONGEST_TABLE:
        places = tables[:, None] + 4 * np.arange(read, read := 2 * read + 1)
        offsets = image.words_at(places.ravel()).reshape(places.shape)
        targets = tables[:, None] + offsets
        fit = image.is_code(targets.ravel()).reshape(places.shape) & (offsets != 0)
        fit = np.logical_and.accumulate(fit & (places < limits[:, None]), axis=1)
        yield targets[fit]
        tables, limits = tables[fit[:, -1]], limits[fit[:, -1]]


class Arrivals:
    """At the given addresses."""

    def __init__(self, image: Image, wanted: Addresses) -> None:
        self.branches: dict[int, list[int]] = {}
        """Where each ends. Calls of a function are left out, but not jumps to it."""
        self.in_tables: set[int] = set()
        low = int(wanted.min())
        is_wanted = np.zeros(int(wanted.max()) - low + 2, np.bool_)
        is_wanted[wanted - low] = True

        def chosen(targets: Addresses) -> Addresses:
            places = np.minimum((targets - low).view(np.uint64), np.uint64(len(is_wanted) - 1))
            return np.flatnonzero(is_wanted[places])

        tables = [np.zeros(0, np.int64)]
        for ends, targets, how in branches_in(image):
            found = chosen(targets)
            if how == "lea":
                tables.append(targets)
            if how != "jump":
                found = found[~image.is_start(targets[found])]
            for end, target in zip(ends[found].tolist(), targets[found].tolist(), strict=True):
                self.branches.setdefault(target, []).append(end)
        for targets in switch_targets(image, np.concatenate(tables)):
            self.in_tables.update(targets[chosen(targets)].tolist())
        pointers = image.pointers()
        pointers = pointers[chosen(pointers)]
        self.in_tables.update(pointers[~image.is_start(pointers)].tolist())
        self.reached = self.in_tables | self.branches.keys()
