"""Collecting a module's trampolines, on any architecture."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from deepprof.binary.image import Image
from deepprof.binary.sites import SITE, Form, Leaving, SiteKind
from deepprof.binary.stock.design import CELL_BYTES, JUMP, ORIGIN, Design

_SITE_COLUMNS = ["address", "function", "extent", "target", "kind", "leaving"]


class Entry(NamedTuple):
    function: int
    address: int
    """Past any landing pad."""
    extent: int
    leaving: Leaving = Leaving.RETURN


class Way(NamedTuple):
    """What a jump, a call or a return is, beside what it does."""

    kind: SiteKind
    """Of a tail call or a return; else DETOUR."""
    function: int
    """The one that needs it; 0 for all."""
    target: int = 0
    """The function that it leads to, if that is in trees; 0 for a loop back to its own entry."""
    is_redirected: bool = False
    """Whether it has to lead to the trampoline, since the target has no probe of its own."""
    held: tuple[tuple[int, int], ...] = ()
    """The imports that its register may hold: each one's slot, and what stands for it."""


def tail_closure(root: int, ways: Iterable[Way]) -> set[int]:
    """The root, and all that it can come to by jumps straight to a function in trees."""
    leading = defaultdict[int, set[int]](set)
    for way in ways:
        if way.kind == SiteKind.TAIL_SLEDDED:
            leading[way.function].add(way.target)
    found, new = set[int](), {root}
    while new:
        found |= new
        new = set[int]().union(*(leading[function] for function in new)) - found
    return found


class Assembly:
    """Each site has a row among the jumps. Those of one trampoline follow one another."""

    def __init__(self, image: Image) -> None:
        self.image, self.code, self.fixups = image, bytearray(), list[int]()
        self.entered: dict[int, tuple[int, int]] = {}
        """For each function, where its trampoline begins, and the part of that after the hook."""
        self._sites: list[tuple[int, ...]] = []
        self._jumps: list[tuple[object, ...]] = []
        self._origins: list[tuple[int, int, int, int]] = []

    @property
    def rows(self) -> int:
        return len(self._sites)

    def add_entry(self, entry: Entry, start: int, call: int) -> None:
        """`start` is the trampoline's, and `call` where it calls the hook. The code ends there."""
        self.entered[entry.function] = start, len(self.code)
        self._sites.append(
            (entry.address, entry.function, entry.extent, 0, SiteKind.ENTRY, entry.leaving)
        )
        self._jumps.append((0, 0, start, call, 0, 0, 0, 0, 0))

    def add_way(self, address: int, way: Way, start: int, call: int) -> None:
        self._sites.append((address, way.function, 0, way.target, way.kind, 0))
        self._jumps.append((0, 0, start, call, 0, 0, 0, 0, 0))

    def give_site(
        self, row: int, site: int, head: bytes, checked: int, pad: int = 0, pauses: int = 0
    ) -> None:
        """That row switches its whole trampoline."""
        self._jumps[row] = (
            *(site, pad, *self._jumps[row][2:4]),
            tuple(self.image.code_at(site, 6).ljust(6, b"\0")),
            tuple(head.ljust(4, b"\0")),
            *(len(head), checked, pauses),
        )

    def finish(self, start: int, arrival: int, first: int, moved: int, last: int) -> None:
        """Ends a trampoline, with its dp_origin."""
        self.code += bytes(-len(self.code) % CELL_BYTES)
        for cell in range(start, len(self.code), CELL_BYTES):
            self._origins.append((arrival * (cell == start), first, moved - cell, last))

    def design(self) -> Design:
        sites = np.zeros(len(self._sites), SITE)
        columns = np.array(self._sites, np.int64).reshape(-1, len(_SITE_COLUMNS)).T
        for name, column in zip(_SITE_COLUMNS, columns, strict=True):
            sites[name] = column
        sites["form"], sites["jump"] = Form.PROBE, np.arange(len(sites))
        jumps, origins = np.array(self._jumps, JUMP), np.array(self._origins, ORIGIN)
        return Design(sites, jumps, bytes(self.code), self.fixups, origins)
