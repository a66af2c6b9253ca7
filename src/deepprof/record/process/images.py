"""The exported functions of a running process's modules, read from its memory: the files may have
been upgraded since, as libc often is."""

import os
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from deepprof.binary.elf import PF_X, PT_LOAD, STT_FUNC, SYMBOL
from deepprof.record.process.mappings import Mapping

_PT_DYNAMIC = 2
_STRINGS, _SYMBOLS, _STRINGS_SIZE, _HASH, _GNU_HASH = 5, 6, 10, 4, 0x6FFFFEF5
_PAGE = 4096
_LARGEST_TABLE = 1 << 28


class Image(NamedTuple):
    name: str
    mapping: Mapping
    bias: int
    code: list[range]
    functions: dict[str, range]
    """Those that were asked for, if it defines them."""
    spare: range
    """The rest of its code's last page, which is mapped with it and never run."""


def _read(memory: int, address: int, size: int) -> bytes:
    return os.pread(memory, min(size, _LARGEST_TABLE), address)


def _symbol_count(memory: int, tags: dict[int, int]) -> int:
    """Nothing states it, but the hash table's last chain ends with the last symbol."""
    if _HASH in tags:
        return int.from_bytes(_read(memory, tags[_HASH] + 4, 4), "little")
    buckets, first, bloom = struct.unpack("<3I", _read(memory, tags[_GNU_HASH], 12))
    buckets_at = tags[_GNU_HASH] + 16 + 8 * bloom
    last = int(np.frombuffer(_read(memory, buckets_at, 4 * buckets), "<u4").max(initial=0))
    while last >= first and not _read(memory, buckets_at + 4 * (buckets + last - first), 1)[0] & 1:
        last += 1
    return last + 1


def _functions(memory: int, bias: int, dynamic: bytes, names: Sequence[str]) -> dict[str, range]:
    pairs = list(struct.iter_unpack("<qQ", dynamic))
    tags = dict(pairs[: [tag for tag, _ in pairs].index(0)])
    strings_size = tags[_STRINGS_SIZE]
    tags = {tag: value if value >= bias else value + bias for tag, value in tags.items()}
    table = _read(memory, tags[_SYMBOLS], _symbol_count(memory, tags) * SYMBOL.itemsize)
    symbols, strings = np.frombuffer(table, SYMBOL), _read(memory, tags[_STRINGS], strings_size)
    symbols = symbols[(symbols["info"] & 0xF == STT_FUNC) & (symbols["section"] != 0)]
    found = {}
    for name in names:
        places, text = [-1], name.encode() + b"\0"
        while (at := strings.find(text, places[-1] + 1)) >= 0:
            places.append(at)
        for start, size in symbols[np.isin(symbols["name"], places)][["address", "size"]].tolist():
            found[name] = range(bias + start, bias + start + size)
    return found


def _image(memory: int, mapping: Mapping, names: Sequence[str]) -> Image:
    magic, table_at, count = struct.unpack("<4s28xQ16xH", _read(memory, mapping.start, 58))
    if magic != b"\x7fELF":
        raise ValueError(magic)
    segments = list(
        struct.iter_unpack("<II8xQ16xQ8x", _read(memory, mapping.start + table_at, 56 * count))
    )
    loads = [(flags, start, size) for kind, flags, start, size in segments if kind == PT_LOAD]
    bias = mapping.start - loads[0][1] // _PAGE * _PAGE
    code = [range(bias + at, bias + at + size) for flags, at, size in loads if flags & PF_X]
    [dynamic] = [_read(memory, bias + a, size) for k, _, a, size in segments if k == _PT_DYNAMIC]
    end = code[-1].stop
    spare = range(-(-end // 16) * 16, -(-end // _PAGE) * _PAGE)
    name = os.path.basename(mapping.path)
    return Image(name, mapping, bias, code, _functions(memory, bias, dynamic, names), spare)


def images(memory: int, mappings: Sequence[Mapping], names: Sequence[str]) -> Iterator[Image]:
    """`memory` is a descriptor of /proc/PID/mem."""
    running = [m for m in mappings if m.is_code_of_a_file]
    files = {m.file for m in running}
    for mapping in mappings:
        if mapping.file in files and not mapping.offset:
            try:
                image = _image(memory, mapping, names)
            except (OSError, OverflowError, ValueError, LookupError, struct.error):
                continue  # it is no module, or is being unloaded
            # A file can also be mapped as data, or have several segments on its first page.
            start = image.code[-1].start
            if any(m.file == mapping.file and m.start <= start < m.end for m in running):
                yield image
