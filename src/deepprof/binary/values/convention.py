"""Where the calling convention puts arguments and results: System V's on x86-64, and AAPCS64."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from deepprof.binary.values import dwarf
from deepprof.binary.values.dwarf import Entry, size_of, type_of, value_of
from deepprof.binary.values.places import InMemory, InRegisters, Piece, Place
from deepprof.binary.values.reading import CFA_SOURCE, FLOAT_SOURCE, Word
from deepprof.errors import DeepprofError

FLOAT_ENCODING, COMPLEX_ENCODING = 4, 3
_BY_REFERENCE = 4
_FLOAT_REGISTERS, _MOST_FLOAT_MEMBERS = 8, 4


class Machine(NamedTuple):
    arguments: Sequence[int]
    results: Sequence[int]
    by_dwarf_number: dict[int, int]
    """Those that can hold an argument."""


def _floats(first: int) -> dict[int, int]:
    return {first + number: FLOAT_SOURCE + number for number in range(_FLOAT_REGISTERS)}


MACHINES = {
    "x86_64": Machine(
        (7, 6, 2, 1, 8, 9), (0, 2), {5: 7, 4: 6, 1: 2, 2: 1, 8: 8, 9: 9} | _floats(17)
    ),
    "aarch64": Machine(range(8), (0, 1), {n: n for n in range(8)} | _floats(64)),
}


class _Part(NamedTuple):
    start: int
    size: int
    is_float: bool


def _scalars(kind: Entry, start: int = 0) -> Iterator[_Part]:
    size, encoding = size_of(kind), value_of(kind, "encoding")
    if kind.tag in dwarf.AGGREGATES and not dwarf.children_of(kind, "variant_part"):
        for member in dwarf.members_of(kind):
            at = start + member.bit_offset // 8
            yield from [_Part(at, 1, False)] if member.bits else _scalars(member.kind, at)
    elif kind.tag == "DW_TAG_array_type" and not value_of(kind, "GNU_vector"):
        for at in range(0, size, size_of(type_of(kind)) or 1):
            yield from _scalars(type_of(kind), start + at)
    elif encoding == COMPLEX_ENCODING:
        yield from (_Part(start + at, size // 2, True) for at in (0, size // 2))
    elif encoding == FLOAT_ENCODING or kind.tag == "DW_TAG_array_type":
        yield _Part(start, size, True)
    else:
        yield from (_Part(start + at, min(size, 8), False) for at in range(0, size, 8))


def _has_long_double(kind: Entry) -> bool:
    if kind.tag in dwarf.AGGREGATES:
        return any(_has_long_double(member.kind) for member in dwarf.members_of(kind))
    if kind.tag == "DW_TAG_array_type":
        return _has_long_double(type_of(kind))
    is_complex = value_of(kind, "encoding") == COMPLEX_ENCODING and size_of(kind) > 16
    return is_complex or dwarf.name_of(kind) == "long double"


def _is_packed(scalars: Sequence[_Part]) -> bool:
    return any(one.start % (one.size or 1) for one in scalars)


def _alignment(kind: Entry) -> int:
    if stated := value_of(kind, "alignment"):
        return int(stated)
    if kind.tag in dwarf.AGGREGATES:
        members = [(one.bit_offset // 8, _alignment(one.kind)) for one in dwarf.members_of(kind)]
        most = max((own for _, own in members), default=1)
        return 1 if size_of(kind) % most or any(at % own for at, own in members) else most
    if kind.tag == "DW_TAG_array_type" and not value_of(kind, "GNU_vector"):
        return _alignment(type_of(kind))
    is_pair = value_of(kind, "encoding") == COMPLEX_ENCODING or kind.tag.endswith("member_type")
    return max(size_of(kind) >> is_pair, 1)


def _is_special(method: Entry, owner: Entry) -> bool:
    """Whether it makes its class one that cannot be copied as bytes."""
    name, own = dwarf.name_of(method), dwarf.name_of(owner).partition("<")[0]
    if value_of(method, "virtuality"):
        return True
    if value_of(method, "artificial") or value_of(method, "defaulted") == 1:
        return False
    taken = [type_of(one) for one in dwarf.parameters_of(method)[1:]]
    copies = len(taken) == 1 and taken[0].tag in dwarf.POINTERS[1:] and type_of(taken[0]) == owner
    return name == f"~{own}" or (name == own and copies and not value_of(method, "deleted"))


def _is_passed_by_reference(kind: Entry) -> bool:
    if kind.tag == "DW_TAG_array_type":
        return _is_passed_by_reference(type_of(kind))
    if kind.tag not in dwarf.AGGREGATES:
        return False
    kind = dwarf.defined(kind)
    if stated := value_of(kind, "calling_convention"):
        return bool(stated == _BY_REFERENCE)
    parts = dwarf.children_of(kind, "member", "inheritance")
    return (
        # A compiler leaves a class undefined only if it has a constructor or a vtable elsewhere.
        "DW_AT_declaration" in kind.attributes
        or any(_is_special(one, kind) for one in dwarf.children_of(kind, "subprogram"))
        or any(_is_passed_by_reference(type_of(p)) for p in parts if not value_of(p, "declaration"))
    )


class Convention:
    """It hands out the places of one function's arguments in turn, after that of its result."""

    def __init__(self, machine: str, is_rust: bool = False) -> None:
        self._machine, self._is_x86, self._is_rust = MACHINES[machine], machine == "x86_64", is_rust
        self._general = list(self._machine.arguments)
        self._floats = list(range(FLOAT_SOURCE, FLOAT_SOURCE + _FLOAT_REGISTERS))
        self._stack = 0

    def _parts(self, kind: Entry) -> list[_Part] | None:
        """What goes in each register; None if it takes none."""
        size = size_of(kind)
        if _is_passed_by_reference(kind) or size > (16 if self._is_x86 or self._is_rust else 64):
            return None
        scalars = list(_scalars(kind))
        alike = len({(one.size, one.is_float) for one in scalars}) == 1 and scalars[0].is_float
        if self._is_x86 and not self._is_rust and (_has_long_double(kind) or _is_packed(scalars)):
            return None
        if alike and (
            len(scalars) == 1 or (not self._is_x86 and len(scalars) <= _MOST_FLOAT_MEMBERS)
        ):
            return scalars
        if self._is_rust and len(scalars) <= 2:
            return sorted(scalars)
        if size > 16:
            return None
        words = [[one for one in scalars if one.start // 8 == at] for at in range(-(-size // 8))]
        return [
            _Part(8 * at, 8, self._is_x86 and all(one.is_float for one in own))
            for at, own in enumerate(words)
            if own or not self._is_x86
        ]

    @staticmethod
    def _taking(parts: list[_Part], general: list[int], floats: list[int]) -> InRegisters:
        return InRegisters(
            tuple(Piece(p.start, p.size, (floats if p.is_float else general).pop(0)) for p in parts)
        )

    def result(self, kind: Entry) -> Place | None:
        """None for void, or where it cannot be found."""
        if kind is None:
            return None
        # The x87's registers hold it.
        in_x87 = size_of(kind) == 16 or kind.tag == "DW_TAG_base_type"
        if self._is_x86 and in_x87 and _has_long_double(kind):
            return None
        if (parts := self._parts(kind)) is not None:
            return self._taking(parts, list(self._machine.results), list(self._floats))
        if not self._is_x86:
            return None
        del self._general[0]
        return InMemory(Word(self._machine.results[0]))

    def word(self) -> Place:
        """An argument that is a pointer or an integer."""
        return self._placed([_Part(0, 8, False)], 8, 8)

    def _placed(self, parts: list[_Part] | None, size: int, alignment: int) -> Place:
        floats = sum(one.is_float for one in parts or ())
        if (
            parts is not None
            and floats <= len(self._floats)
            and len(parts) - floats <= len(self._general)
        ):
            return self._taking(parts, self._general, self._floats)
        if not self._is_x86:
            (self._floats if floats else self._general).clear()
        start = self._stack + -self._stack % alignment
        self._stack = start + size + -size % 8
        return InMemory(Word(CFA_SOURCE, (start,)))

    def argument(self, kind: Entry) -> Place:
        if kind is None:
            raise DeepprofError("a parameter has no type in the debug information", "write arg0")
        parts, size = self._parts(kind), size_of(kind)
        is_copied = self._is_x86 and not self._is_rust and not _is_passed_by_reference(kind)
        if parts is None and not is_copied:
            return InMemory(self.word().read(8))
        is_wide = size == 16 and kind.tag == "DW_TAG_base_type"
        if is_wide and not self._is_x86 and parts and len(parts) == 2:
            del self._general[: len(self._general) % 2]
        return self._placed(parts, size, max(_alignment(kind), 8))
