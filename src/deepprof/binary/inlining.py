"""Asking the DWARF whether a function was inlined, and into what."""

import re
import time
from collections.abc import Iterator
from typing import Any

from deepprof.binary.module import Module
from deepprof.binary.names import Name, demangle
from deepprof.binary.patterns import Pattern

# Reading DWARF in Python is slow, and this only improves a message.
_PATIENCE_SECONDS = 5
LARGEST_DWARF = 1 << 30
_MOST_SPELLINGS = 64


def attribute_of(entry: Any, name: str) -> Any:
    """The entry that has it: this one, or the declaration that it completes; or None."""
    for _ in range(4):
        if name in entry.attributes:
            return entry
        links = {"DW_AT_abstract_origin", "DW_AT_specification"} & entry.attributes.keys()
        if not links:
            break
        entry = entry.get_DIE_from_attribute(links.pop())
    return None


def _attribute(entry: Any, name: str) -> str | None:
    holder = attribute_of(entry, name)
    return str(holder.attributes[name].value.decode(errors="backslashreplace")) if holder else None


def _named(entry: Any) -> tuple[str, Name]:
    symbol = _attribute(entry, "DW_AT_linkage_name") or _attribute(entry, "DW_AT_name") or "?"
    return symbol, demangle(symbol)


def _contents(section: Any) -> bytes:
    return bytes(section.stream.getvalue()) if section else b""


def units_that_mention(dwarf: Any, word: str) -> Iterator[Any]:
    """A unit refers to a string by its offset, directly or through its part of an index."""
    spelled = re.finditer(re.escape(word.encode()) + b"[\0<]", _contents(dwarf.debug_str_sec))
    offsets = [found.start().to_bytes(4, "little") for found in spelled][:_MOST_SPELLINGS]
    info, index = _contents(dwarf.debug_info_sec), _contents(dwarf.debug_str_offsets_sec)
    for unit in dwarf.iter_CUs() if offsets else ():
        references = info[unit.cu_offset : unit.cu_offset + unit.size]
        if base := unit.get_top_DIE().attributes.get("DW_AT_str_offsets_base"):
            length = int.from_bytes(index[base.value - 8 : base.value - 4], "little")
            references = index[base.value : base.value + length]
        if any(offset in references for offset in offsets):
            yield unit


def _hosts(dwarf: Any, pattern: Pattern) -> Iterator[str]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for unit in units_that_mention(dwarf, pattern.identifier):
        for entry in unit.iter_DIEs():
            if time.monotonic() > deadline:
                return
            if entry.tag == "DW_TAG_inlined_subroutine" and pattern.fit(*_named(entry)):
                host = entry
                while host.tag != "DW_TAG_subprogram":
                    host = host.get_parent()
                yield _named(host)[1].short


def inlined_into(pattern: Pattern, module: Module) -> list[str]:
    """The functions that hold an inlined copy. Without DWARF, none are known."""
    path = module.symbols.debug_path
    if not path or not pattern.identifier or module.symbols.dwarf_bytes > LARGEST_DWARF:
        return []
    from elftools.elf.elffile import ELFFile

    hosts: set[str] = set()
    try:
        with open(path, "rb") as stream:
            hosts.update(_hosts(ELFFile(stream).get_dwarf_info(follow_links=False), pattern))
    except Exception:  # noqa: BLE001 - pyelftools raises all kinds on damaged or newer DWARF
        return sorted(hosts)
    return sorted(hosts)
