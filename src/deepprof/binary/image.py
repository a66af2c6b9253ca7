"""A file's bytes by the addresses that they are loaded at, and where its functions begin."""

import bisect
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from deepprof.binary import elf as formats
from deepprof.binary.elf import ElfFile
from deepprof.binary.symbols import Symbols

Addresses = NDArray[np.int64]

PATCHABLE_SECTION = "__patchable_function_entries"

_DT_TEXTREL, _DT_FLAGS, _DF_TEXTREL = 22, 30, 4
_IRELATIVE = (37, 1032)  # on x86-64 and AArch64
_USUAL_UNWIND_TABLE = b"\x01\x1b\x03\x3b"
_MOST_SEGMENTS = 64
_FITS_CACHE = 1 << 17
_NEAR_JUMP = re.compile(rb"(?=(?:\xe9|\x0f[\x80-\x8f])(....))", re.DOTALL)  # on x86-64


def distinct(addresses: Addresses) -> Addresses:
    """np.unique hashes, which takes ten times as long."""
    ordered = np.sort(addresses)
    return np.asarray(ordered[np.diff(ordered, prepend=-1) != 0])


def places_in(ordered: Addresses, addresses: Addresses) -> Addresses:
    """Where each first lies among the sorted ones, or -1."""
    found = np.searchsorted(ordered, addresses)
    is_there = (found < len(ordered)) & (np.append(ordered, 0)[found] == addresses)
    return np.where(is_there, found, -1)


def among(addresses: Addresses, known: Addresses) -> NDArray[np.bool_]:
    """np.isin hashes too."""
    return places_in(np.sort(known), addresses) >= 0


class Piece(NamedTuple):
    address: int
    data: bytes
    flags: int

    def places(
        self, test: Callable[[NDArray[np.uint8]], NDArray[np.bool_]], room: int
    ) -> Addresses:
        """The offsets of the bytes that pass the test, and have `room` more after them."""
        code = np.frombuffer(self.data, np.uint8)[: max(len(self.data) - room, 0)]
        starts = range(0, len(code) + 1, _FITS_CACHE)
        return np.concatenate([np.flatnonzero(test(code[at:][:_FITS_CACHE])) + at for at in starts])


class Image:
    """Use it while the file is open."""

    def __init__(self, elf: ElfFile, symbols: Symbols) -> None:
        self._elf, self._symbols = elf, symbols
        self.pieces = sorted(self._segments(formats.PT_LOAD))
        self.code = [piece for piece in self.pieces if piece.flags & formats.PF_X]
        self._code_starts = [piece.address for piece in self.code]

    def _segments(self, kind: int) -> Iterator[Piece]:
        segments = self._elf.segments
        for row in segments[segments["type"] == kind][:_MOST_SEGMENTS]:
            if row["address"] < 2**62:
                data = self._elf.read(int(row["offset"]), int(row["size"]))
                yield Piece(int(row["address"]), data, int(row["flags"]))

    def code_at(self, address: int, size: int) -> bytes:
        """Short where the code ends."""
        index = bisect.bisect_right(self._code_starts, address) - 1
        if index < 0:
            return b""
        start, data, _ = self.code[index]
        return data[address - start : address - start + size]

    def code_rows(self, addresses: Addresses, width: int) -> NDArray[np.uint8]:
        """`width` bytes of code from each address; zeros where there is none."""
        rows = np.zeros((len(addresses), width), np.uint8)
        for start, data, _ in self.code:
            # Only the last few bytes are copied to be padded.
            split = max(len(data) - width, 0)
            for first, end, part in (
                (0, split, data),
                (split, len(data), data[split:] + bytes(width)),
            ):
                inside = (addresses >= start + first) & (addresses < start + end)
                if inside.any():
                    windows = sliding_window_view(np.frombuffer(part, np.uint8), width)
                    rows[inside] = windows[addresses[inside] - start - first]
        return rows

    def is_code(self, addresses: Addresses) -> NDArray[np.bool_]:
        inside = np.zeros(len(addresses), np.bool_)
        for start, data, _ in self.code:
            inside |= (addresses >= start) & (addresses < start + len(data))
        return inside

    def code_ends(self, addresses: Addresses) -> Addresses:
        """Of the segments of code that hold these."""
        ends = np.array([0, *(start + len(data) for start, data, _ in self.code)], np.int64)
        return ends[np.searchsorted(self._code_starts, addresses, "right")]

    def words_at(self, addresses: Addresses) -> Addresses:
        """Signed, of 32 bits; 0 where the file has none."""
        words = np.zeros(len(addresses), np.int64)
        for start, data, _ in self.pieces:
            inside = (addresses >= start) & (addresses <= start + len(data) - 4)
            if inside.any():
                view: NDArray[np.int32] = np.ndarray(len(data) - 3, "<i4", data, strides=(1,))
                words[inside] = view[addresses[inside] - start]
        return words

    @cached_property
    def starts(self) -> Addresses:
        """Of all functions and their parts, sorted. The unwind table has those without a symbol."""
        return distinct(np.concatenate([self._symbols.addresses, self.unwind_records[0]]))

    @cached_property
    def unwind_records(self) -> tuple[Addresses, Addresses]:
        """The starts of the code that the unwind table describes, sorted; and of their records."""
        pairs = np.zeros((0, 2), np.int64)
        for address, data, _ in self._segments(formats.PT_GNU_EH_FRAME):
            if data.startswith(_USUAL_UNWIND_TABLE) and len(data) >= 12:
                count = min(int.from_bytes(data[8:12], "little"), (len(data) - 12) // 8)
                pairs = np.frombuffer(data, "<i4", 2 * count, 12).reshape(-1, 2) + np.int64(address)
        pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
        return pairs[:, 0], pairs[:, 1]

    def is_start(self, addresses: Addresses) -> NDArray[np.bool_]:
        return places_in(self.starts, addresses) >= 0

    @cached_property
    def relocations(self) -> formats.Records:
        tables = [s for s in self._elf.sections if s.type == formats.SHT_RELA and s.address]
        found = [self._elf.table(section, formats.RELOCATION) for section in tables]
        return np.concatenate([np.zeros(0, formats.RELOCATION), *found])

    def pointers(self) -> Addresses:
        """All that its data may hold, apart from the list of patchable entries."""
        places, found = [self.relocations["address"].astype(np.int64)], [self.relocations["addend"]]
        for address, data, flags in self.pieces:
            # Where the addresses are not fixed, a pointer is relocated, and so writable at first.
            if flags & formats.PF_W or not self._elf.is_relocatable:
                aligned = data[-address % 8 :]
                found.append(np.frombuffer(aligned, "<i8", len(aligned) // 8))
                places.append(np.arange(len(found[-1])) * 8 + address + -address % 8)
        pointers, at = np.concatenate(found), np.concatenate(places).view(np.uint64)
        for section in self._elf.sections:
            if section.name == PATCHABLE_SECTION:
                pointers[at - np.uint64(section.address) < section.size] = 0
        return pointers

    def may_be_part_of(self, function: range, address: int) -> bool:
        """Whether the address can be in the function's `.cold` part, which may have no symbol."""
        after = int(np.searchsorted(self.starts, address, "right"))
        part = range(
            int(self.starts[after - 1]), int(np.append(self.starts[after : after + 1], 2**62)[0])
        )
        own, other = (self._name_at(start) for start in (function.start, part.start))
        if other and not (own and ".cold" in other):
            return False
        if other.startswith(f"{own}.cold"):
            return True
        code = self.code_at(function.start, len(function))
        return any(
            function.start + jump.end(1) + int.from_bytes(jump[1], "little", signed=True) in part
            for jump in _NEAR_JUMP.finditer(code)
        )

    def _name_at(self, address: int) -> str:
        index = int(np.searchsorted(self._symbols.addresses, address))
        found = self._symbols.addresses[index : index + 1].tolist() == [address]
        return self._symbols.names[index] if found else ""

    def resolvers(self) -> set[int]:
        """The functions that the loader calls to choose among versions of another."""
        table, _ = self._elf.symbols(formats.SHT_DYNSYM)
        exported = table["address"][table["info"] & 0xF == formats.STT_GNU_IFUNC]
        own = self.relocations["addend"][np.isin(self.relocations["type"], _IRELATIVE)]
        return {*exported.tolist(), *own.tolist()}

    def obstacle(self) -> str:
        """Why none of its code may be patched; nothing if it may."""
        for _, data, _ in self._segments(formats.PT_DYNAMIC):
            for tag, value in np.frombuffer(data, "<u8", len(data) // 16 * 2).reshape(-1, 2):
                if tag == _DT_TEXTREL or (tag == _DT_FLAGS and value & _DF_TEXTREL):
                    return "the loader rewrites its module's code"
        if any(piece.flags & formats.PF_W for piece in self.code):
            return "its module's code is writable, and may change"
        if self._elf.section(".go.buildinfo"):
            return "Go's stacks have no room for a probe"
        return ""
