"""The DWARF's entries for a function and its types."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from deepprof.binary.inlining import attribute_of, units_that_mention

Entry = Any
"""One of pyelftools' DIEs. As a type, None is void."""

POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")
AGGREGATES = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
_WRAPPER = re.compile(r"DW_TAG_(typedef|(const|volatile|restrict|atomic)_type)")
_PLUS_CONSTANT = 0x23


def value_of(entry: Entry, name: str, default: Any = None) -> Any:
    found = attribute_of(entry, f"DW_AT_{name}")
    return found.attributes[f"DW_AT_{name}"].value if found else default


def name_of(entry: Entry) -> str:
    return str(value_of(entry, "name", b"").decode(errors="backslashreplace")) if entry else "void"


def type_of(entry: Entry) -> Entry:
    """Without typedefs and qualifiers."""
    while True:
        holder = attribute_of(entry, "DW_AT_type")
        entry = holder.get_DIE_from_attribute("DW_AT_type") if holder else None
        if entry is None or not _WRAPPER.fullmatch(entry.tag):
            return entry


def children_of(entry: Entry, *tags: str) -> list[Entry]:
    return [child for child in entry.iter_children() if child.tag.removeprefix("DW_TAG_") in tags]


def defined(kind: Entry) -> Entry:
    """A unit may only declare a struct that another defines."""
    if "DW_AT_signature" in kind.attributes:
        return kind.get_DIE_from_attribute("DW_AT_signature")
    if "DW_AT_declaration" not in kind.attributes:
        return kind
    name = name_of(kind)
    for unit in units_that_mention(kind.dwarfinfo, name):
        for entry in unit.iter_DIEs():
            is_whole = entry.tag in AGGREGATES and "DW_AT_declaration" not in entry.attributes
            if is_whole and name_of(entry) == name and scope_of(entry) == scope_of(kind):
                return entry
    return kind


def scope_of(entry: Entry) -> str:
    parent = entry.get_parent()
    return name_of(parent) if parent and parent.tag == "DW_TAG_namespace" else ""


def lengths_of(array: Entry) -> list[int]:
    """0 for one that is not known."""
    found = []
    for extent in children_of(array, "subrange_type"):
        last = value_of(extent, "upper_bound", -1)
        count = value_of(extent, "count", last + 1 if isinstance(last, int) else 0)
        found.append(count if isinstance(count, int) else 0)
    return found or [0]


def size_of(kind: Entry) -> int:
    if kind is None:
        return 0
    if kind.tag == "DW_TAG_array_type":
        size = size_of(type_of(kind))
        for length in lengths_of(kind):
            size *= length
        return size
    if kind.tag == "DW_TAG_ptr_to_member_type":
        return 16 if type_of(kind).tag == "DW_TAG_subroutine_type" else 8
    return int(value_of(defined(kind), "byte_size", 0 if kind.tag in AGGREGATES else 8))


class Member(NamedTuple):
    name: str
    kind: Entry
    bit_offset: int
    bits: int
    """0 unless it is a bit field."""


def _bit_offset(member: Entry) -> int | None:
    """None for a virtual base, or a static member."""
    place = value_of(member, "data_member_location")
    if isinstance(place, list):
        parts = enumerate(place[1:]) if place[:1] == [_PLUS_CONSTANT] else None
        return 8 * sum((byte & 0x7F) << 7 * at for at, byte in parts) if parts else None
    if (from_top := value_of(member, "bit_offset")) is not None:
        return int(
            8 * (place + value_of(member, "byte_size")) - from_top - value_of(member, "bit_size")
        )
    if "DW_AT_declaration" in member.attributes:
        return None
    return int(value_of(member, "data_bit_offset", 8 * (place or 0)))


def members_of(kind: Entry) -> Iterator[Member]:
    """With those of its bases and its anonymous members, last."""
    inner = []
    for child in children_of(defined(kind), "member", "inheritance"):
        if (offset := _bit_offset(child)) is None:
            continue
        member = Member(name_of(child), type_of(child), offset, value_of(child, "bit_size", 0))
        if member.name:
            yield member
        elif member.kind.tag in AGGREGATES:
            inner += [m._replace(bit_offset=m.bit_offset + offset) for m in members_of(member.kind)]
    yield from inner


def _spans(entry: Entry) -> Iterator[tuple[int, int]]:
    if "DW_AT_ranges" in entry.attributes:
        unit = entry.cu
        base = value_of(unit.get_top_DIE(), "low_pc", 0)
        offset = entry.attributes["DW_AT_ranges"].value
        for one in entry.dwarfinfo.range_lists().get_range_list_at_offset(offset, unit):
            if hasattr(one, "base_address"):
                base = one.base_address
            else:
                origin = 0 if one.is_absolute else base
                yield origin + one.begin_offset, origin + one.end_offset
    elif (high := entry.attributes.get("DW_AT_high_pc")) and "DW_AT_low_pc" in entry.attributes:
        low = entry.attributes["DW_AT_low_pc"].value
        yield low, high.value + (0 if "addr" in high.form else low)


def function_at(dwarf: Any, address: int) -> Entry:
    """None if there is none."""
    for unit in dwarf.iter_CUs():
        if any(low <= address < high for low, high in _spans(unit.get_top_DIE())):
            for entry in unit.iter_DIEs():
                if entry.tag == "DW_TAG_subprogram" and any(
                    at == address for at, _ in _spans(entry)
                ):
                    return entry
    return None


def parameters_of(function: Entry) -> list[Entry]:
    found = []
    for child in children_of(function, "formal_parameter", "GNU_formal_parameter_pack"):
        found += [child] if child.tag == "DW_TAG_formal_parameter" else parameters_of(child)
    return found
