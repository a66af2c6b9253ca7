"""The function symbols of an ELF file, from its own tables or from a separate debug file."""

import bisect
import contextlib
import itertools
import lzma
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.debug_files import find_debug_file, from_debuginfod, lasting_path
from deepprof.binary.elf import (
    SHT_DYNSYM,
    SHT_SYMTAB,
    STT_FUNC,
    STT_GNU_IFUNC,
    ElfFile,
    Records,
)
from deepprof.errors import DeepprofError

# Names may overlap in the string table, but in a real file they do not add up to many times it.
_MOST_OVERLAP = 16
_LARGEST_UNPACKED = 1 << 30
# XRay and the sanitizers link in hundreds of functions that are not the user's, and have no sleds.
_TOOLS_RUNTIME = re.compile(
    r"__(?:xray|sanitizer|intercept(?:ion|or)|(?:[almt]|ub)san|sancov)|_sub_I_(?:xray|sanitizer)_"
)
IDLE_SECTION, RUNTIME_SECTION = "deepprof_idle", "deepprof_code"
OFF_THE_CLOCK_SECTION = "deepprof_off_the_clock"
"""What deepprof_idle.o and libdeepprof.a add to a program."""
PLT_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".iplt")
START_UP = frozenset(
    {"_start", "_init", "_fini", "atexit", "frame_dummy", "__do_global_dtors_aux"}
    | {"register_tm_clones", "deregister_tm_clones", "_dl_relocate_static_pie"}
    | {"__libc_csu_init", "__libc_csu_fini", "__clang_call_terminate", "call_weak_fn"}
)
"""Functions that the compiler and the C library add."""


@dataclass(frozen=True)
class Symbols:
    """Sorted by address. Of several at one address, the global ones come first."""

    addresses: NDArray[np.int64]
    sizes: NDArray[np.int64]
    names: list[str]
    stripped: bool
    debug_path: str | None
    """The file that holds the DWARF, if any does."""
    dwarf_bytes: int
    """Roughly what loading that would take."""
    of_tools: NDArray[np.int64]
    """The addresses of the functions that are left out, as they are deepprof's or a sanitizer's."""

    @cached_property
    def _joined(self) -> tuple[str, list[int]]:
        ends = itertools.accumulate(len(name) + 1 for name in self.names)
        return "\0".join(self.names), list(ends)

    def containing(self, word: str) -> Iterator[int]:
        """Quick enough to be asked once for each of a file of names."""
        (text, ends), at = self._joined, 0
        while self.names and (at := text.find(word, at)) >= 0:
            yield (index := bisect.bisect_right(ends, at))
            at = ends[index]


def _with_mini_debug_info(elf: ElfFile) -> tuple[Records, bytes]:
    """The exported symbols, and the others from a small ELF file that may be packed inside."""
    table, strings = elf.symbols(SHT_DYNSYM)
    if not (section := elf.section(".gnu_debugdata")):
        return table, strings
    with contextlib.suppress(lzma.LZMAError, DeepprofError), tempfile.NamedTemporaryFile() as file:
        file.write(lzma.LZMADecompressor().decompress(elf.contents(section), _LARGEST_UNPACKED))
        file.flush()
        with ElfFile(file.name) as mini:
            more, more_strings = mini.symbols(SHT_SYMTAB)
        more = more[more["name"] != 0]
        more["name"] += len(strings)
        return np.concatenate([table, more]), strings + more_strings
    return table, strings


def _names(elf: ElfFile, table: Records, strings: bytes) -> list[str]:
    ends = np.append(np.flatnonzero(np.frombuffer(strings, "u1") == 0), len(strings))
    starts = np.minimum(table["name"].astype(np.int64), len(strings))
    stops = ends[np.searchsorted(ends, starts)]
    if (stops - starts).sum() > _MOST_OVERLAP * len(strings) + (1 << 20):
        raise elf.damaged("its symbol names run together")
    spans = zip(starts.tolist(), stops.tolist(), strict=True)
    return [strings[start:stop].decode(errors="backslashreplace") for start, stop in spans]


def _are_own(elf: ElfFile, addresses: NDArray[np.uint64], names: list[str]) -> NDArray[np.bool_]:
    tools = [
        i for i, name in enumerate(names) if name[:1] == "_" and _TOOLS_RUNTIME.search(name, 0, 64)
    ]
    own = ~np.isin(addresses, addresses[[i for i in tools if "interceptor" in names[i]]])
    own[tools] = False
    # mold gives each entry of the PLT a function's symbol.
    added = (IDLE_SECTION, RUNTIME_SECTION, OFF_THE_CLOCK_SECTION, *PLT_SECTIONS)
    for section in filter(None, map(elf.section, added)):
        own &= addresses - np.uint64(section.address) >= section.size
    return own


def _dwarf_bytes(elf: ElfFile) -> int:
    return max(elf.unpacked_size(s) for s in elf.sections if s.name.startswith(".debug_"))


def read_symbols(elf: ElfFile, fetching: bool = False) -> Symbols:
    table, strings = elf.symbols(SHT_SYMTAB)
    has_dwarf = elf.section(".debug_info")
    separate = None if has_dwarf and len(table) else find_debug_file(elf)
    if fetching and not (separate or len(table)):
        separate = from_debuginfod(elf)
    debug_path, dwarf_bytes = (lasting_path(elf), _dwarf_bytes(elf)) if has_dwarf else (None, 0)
    if separate:
        with ElfFile(separate) as debug:
            if not len(table):
                table, strings = debug.symbols(SHT_SYMTAB)
            if not has_dwarf and debug.section(".debug_info"):
                debug_path = lasting_path(debug)
                dwarf_bytes = max(_dwarf_bytes(debug), debug.identity.size)
    stripped = not len(table)
    if stripped:
        table, strings = _with_mini_debug_info(elf)
    table = table[
        (table["info"] & 0xF == STT_FUNC) & (table["section"] != 0) & (table["name"] != 0)
    ]
    table = table[np.lexsort((table["info"] >> 4 == 0, table["address"].astype(np.int64)))]
    names = _names(elf, table, strings)
    own = _are_own(elf, table["address"], names)
    return Symbols(
        addresses=table["address"][own].astype(np.int64),
        sizes=table["size"][own].astype(np.int64),
        names=list(itertools.compress(names, own.tolist())),
        stripped=stripped,
        debug_path=debug_path,
        dwarf_bytes=dwarf_bytes,
        of_tools=table["address"][~own].astype(np.int64),
    )


def read_exports(elf: ElfFile, among: NDArray[np.int64] | None) -> set[str]:
    """The functions that other modules can call directly: all, or those at these addresses."""
    table, strings = elf.symbols(SHT_DYNSYM)
    table = table[(table["info"] & 0xF == STT_FUNC) & (table["section"] != 0)]
    return set(
        _names(elf, table if among is None else table[np.isin(table["address"], among)], strings)
    )


def read_indirect(elf: ElfFile) -> set[str]:
    """The symbols that the loader chooses one of several functions for."""
    return {
        name
        for table, strings in map(elf.symbols, (SHT_DYNSYM, SHT_SYMTAB))
        for name in _names(elf, table[table["info"] & 0xF == STT_GNU_IFUNC], strings)
    }


def read_imports(elf: ElfFile) -> frozenset[str]:
    table, strings = elf.symbols(SHT_DYNSYM)
    return frozenset(_names(elf, table[table["section"] == 0], strings))
