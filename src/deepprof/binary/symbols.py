"""The function symbols of an ELF file, from its own tables or from a separate debug file."""

import bisect
import contextlib
import itertools
import lzma
import os
import re
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.elf import (
    SHT_DYNSYM,
    SHT_SYMTAB,
    STT_FUNC,
    STT_GNU_IFUNC,
    ElfFile,
    Records,
    string_at,
)
from deepprof.errors import DeepprofError

DEBUG_FOLDERS_VARIABLE = "DEEPPROF_DEBUG_DIRS"
_SYSTEM_DEBUG_FOLDER = "/usr/lib/debug"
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


def _debug_file_candidates(elf: ElfFile, link: str) -> Iterator[str]:
    folder = os.path.dirname(os.path.realpath(elf.path))
    extra = os.environ.get(DEBUG_FOLDERS_VARIABLE, "").split(":")
    if link:
        yield os.path.join(folder, link)
        yield os.path.join(folder, ".debug", link)
    for root in (*filter(None, extra), _SYSTEM_DEBUG_FOLDER):
        if elf.build_id:
            yield f"{root}/.build-id/{elf.build_id[:2]}/{elf.build_id[2:]}.debug"
        if link:
            yield f"{root}{folder}/{link}"
            yield f"{root}/{link}"


def _checksum(elf: ElfFile) -> bytes:
    value, size, block = 0, elf.identity.size, 1 << 24
    for offset in range(0, size, block):
        value = zlib.crc32(elf.read(offset, min(block, size - offset)), value)
    return value.to_bytes(4, "little")


def find_debug_file(elf: ElfFile) -> str | None:
    """Looks where gdb does, and takes only a file of the same build."""
    link = elf.contents(elf.section(".gnu_debuglink"))
    for path in _debug_file_candidates(elf, os.path.basename(string_at(link, 0, 255))):
        try:
            with ElfFile(path) as debug:
                if debug.identity != elf.identity and (
                    debug.build_id == elf.build_id
                    if elf.build_id
                    else _checksum(debug) == link[-4:]
                ):
                    return path
        except DeepprofError:
            continue
    return None


def _from_debuginfod(elf: ElfFile) -> str | None:
    """Its client keeps what it has fetched."""
    if not (elf.build_id and os.environ.get("DEBUGINFOD_URLS", "").strip()):
        return None
    command = ["debuginfod-find", "debuginfo", elf.build_id]
    with contextlib.suppress(OSError, subprocess.SubprocessError, DeepprofError):
        found = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        with ElfFile(path := os.fsdecode(found.stdout.strip())) as debug:
            return path if debug.build_id == elf.build_id else None
    return None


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
    for section in filter(
        None, map(elf.section, (IDLE_SECTION, RUNTIME_SECTION, OFF_THE_CLOCK_SECTION))
    ):
        own &= addresses - np.uint64(section.address) >= section.size
    return own


def read_symbols(elf: ElfFile, fetching: bool = False) -> Symbols:
    table, strings = elf.symbols(SHT_SYMTAB)
    has_dwarf = elf.section(".debug_info")
    separate = None if has_dwarf and len(table) else find_debug_file(elf)
    if fetching and not (separate or len(table)):
        separate = _from_debuginfod(elf)
    if separate and not len(table):
        with ElfFile(separate) as debug:
            table, strings = debug.symbols(SHT_SYMTAB)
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
        debug_path=elf.path if has_dwarf else separate,
        dwarf_bytes=has_dwarf.size if has_dwarf else os.path.getsize(separate) if separate else 0,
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
    """The exports that the loader chooses one of several functions for."""
    table, strings = elf.symbols(SHT_DYNSYM)
    return set(_names(elf, table[table["info"] & 0xF == STT_GNU_IFUNC], strings))


def read_imports(elf: ElfFile) -> frozenset[str]:
    table, strings = elf.symbols(SHT_DYNSYM)
    return frozenset(_names(elf, table[table["section"] == 0], strings))
