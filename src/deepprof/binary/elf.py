"""Reading the headers and tables of a 64-bit ELF file, none of which is trusted."""

import os
import stat
from functools import cached_property
from types import TracebackType
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from deepprof.errors import DeepprofError

Records = NDArray[np.void]

MACHINES = {3: "i386", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_GNU_EH_FRAME = 1, 2, 3, 0x6474E550
PF_X, PF_W = 1, 2
_SHF_EXECINSTR, _SHF_COMPRESSED = 4, 0x800
SHT_SYMTAB, SHT_RELA, SHT_NOBITS, SHT_DYNSYM = 2, 4, 8, 11
STT_FUNC, STT_GNU_IFUNC = 2, 10
_MAGIC = b"\x7fELF"
_LITTLE_ENDIAN_64 = b"\x02\x01"
_EXECUTABLE, _SHARED = 2, 3
_ESCAPED_INDEX = 0xFFFF


def _layout(fields: str) -> np.dtype[np.void]:
    return np.dtype([tuple(field.replace(":", ":<").split(":")) for field in fields.split()])


_HEADER = _layout(
    "ident:V16 type:u2 machine:u2 version:u4 entry:u8 phoff:u8 shoff:u8 flags:u4 ehsize:u2"
    " phentsize:u2 phnum:u2 shentsize:u2 shnum:u2 shstrndx:u2"
)
_SEGMENT = _layout("type:u4 flags:u4 offset:u8 address:u8 physical:u8 size:u8 memory:u8 align:u8")
_SECTION = _layout(
    "name:u4 type:u4 flags:u8 address:u8 offset:u8 size:u8 link:u4 info:u4 align:u8 entsize:u8"
)
SYMBOL = _layout("name:u4 info:u1 other:u1 section:u2 address:u8 size:u8")
RELOCATION = _layout("address:u8 type:u4 symbol:u4 addend:i8")


class NotElfError(DeepprofError):
    """A script, or some other file that is no ELF file at all."""


class Section(NamedTuple):
    name: str
    type: int
    address: int
    offset: int
    size: int
    link: int
    flags: int


class FileIdentity(NamedTuple):
    """What the runtime knows a file by."""

    device: int
    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


def string_at(table: bytes, offset: int, longest: int = 1 << 20) -> str:
    end = table.find(0, offset, offset + longest)
    return table[offset : end if end >= 0 else offset + longest].decode(errors="backslashreplace")


class ElfFile:
    """An open executable or shared library. No read is larger than the file."""

    def __init__(self, path: str, known_as: str | None = None, root: str = "") -> None:
        """A process that has loaded it may know it by another path, under a `root` of its own."""
        self.path, self.known_as, self.root = path, known_as or path, root
        try:
            self._file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise DeepprofError(f"cannot read {path}: {error.strerror}") from error
        try:
            self._read_headers()
        except BaseException:
            os.close(self._file)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        os.close(self._file)

    def duplicate(self) -> int:
        return os.dup(self._file)

    def _read_headers(self) -> None:
        status = os.fstat(self._file)
        self.identity = FileIdentity.of(status)
        start = os.pread(self._file, 6, 0) if stat.S_ISREG(status.st_mode) else b""
        if not start.startswith(_MAGIC):
            raise NotElfError(
                f"{self.path} is not an ELF file: give the compiled program or library"
            )
        if start[4:] != _LITTLE_ENDIAN_64:
            raise DeepprofError(
                f"{self.path} is not a 64-bit little-endian ELF file: build it as one"
            )
        header = self._records(_HEADER, 0, 1)[0]
        if header["type"] not in (_EXECUTABLE, _SHARED):
            raise DeepprofError(f"{self.path} is not linked: give the executable or shared library")
        self.machine = MACHINES.get(int(header["machine"]), f"machine {header['machine']}")
        self.is_relocatable = bool(header["type"] == _SHARED)
        self.has_entry_point = bool(header["entry"])
        self.segments = self._records(_SEGMENT, int(header["phoff"]), int(header["phnum"]))
        self.sections = self._read_sections(header) if header["shoff"] else []

    def _read_sections(self, header: np.void) -> list[Section]:
        first = self._records(_SECTION, int(header["shoff"]), 1)[0]
        table = self._records(_SECTION, int(header["shoff"]), int(header["shnum"] or first["size"]))
        index = int(first["link"] if header["shstrndx"] == _ESCAPED_INDEX else header["shstrndx"])
        if index >= len(table):
            raise self.damaged("it has no section names")
        names = self.read(int(table[index]["offset"]), int(table[index]["size"]))
        rows = table[list(Section._fields)].tolist()
        return [Section(string_at(names, name, 64), *rest) for name, *rest in rows]

    def damaged(self, how: str) -> DeepprofError:
        return DeepprofError(f"{self.path} is damaged ({how}): build or copy it again")

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.identity.size:
            raise self.damaged("it is cut short")
        parts = []
        while size:  # one read gives at most 2 GB
            part = os.pread(self._file, size, offset)
            if not part:
                raise self.damaged("it is cut short")
            parts.append(part)
            offset, size = offset + len(part), size - len(part)
        return b"".join(parts)

    def _records(self, layout: np.dtype[np.void], offset: int, count: int) -> Records:
        return np.frombuffer(self.read(offset, count * layout.itemsize), layout)

    def section(self, name: str) -> Section | None:
        return next((s for s in self.sections if s.name == name and s.type != SHT_NOBITS), None)

    def contents(self, section: Section | None) -> bytes:
        return self.read(section.offset, section.size) if section else b""

    def table(self, section: Section, layout: np.dtype[np.void]) -> Records:
        return self._records(layout, section.offset, section.size // layout.itemsize)

    def symbols(self, kind: int) -> tuple[Records, bytes]:
        """The symbol table of this section type, and its strings."""
        for section in self.sections:
            if section.type == kind and section.link < len(self.sections):
                return self.table(section, SYMBOL), self.contents(self.sections[section.link])
        return np.zeros(0, SYMBOL), b""

    @cached_property
    def interpreter(self) -> str | None:
        for segment in self.segments[self.segments["type"] == PT_INTERP]:
            return string_at(self.read(int(segment["offset"]), int(segment["size"])), 0)
        return None

    @cached_property
    def build_id(self) -> str:
        note_header = 16
        return self.contents(self.section(".note.gnu.build-id"))[note_header:][:64].hex()

    @property
    def is_rewritten(self) -> bool:
        """By BOLT, which moves code and drops its nops, but leaves the tables of sleds alone."""
        return any(s.name.startswith((".note.bolt_info", ".bolt.org")) for s in self.sections)

    def unpacked_size(self, section: Section) -> int:
        if not section.flags & _SHF_COMPRESSED:
            return section.size
        return int.from_bytes(self.read(section.offset + 8, 8), "little")

    def is_in_code_section(self, addresses: NDArray[np.int64]) -> NDArray[np.bool_]:
        inside = np.zeros(len(addresses), np.bool_)
        for section in [s for s in self.sections if s.flags & _SHF_EXECINSTR][:64]:
            inside |= (addresses >= section.address) & (addresses < section.address + section.size)
        return inside
