"""Finding the separate file that holds a module's symbols and DWARF."""

import contextlib
import os
import subprocess
import zlib
from collections.abc import Iterator

from deepprof.binary.elf import ElfFile, FileIdentity, string_at
from deepprof.errors import DeepprofError

DEBUG_FOLDERS_VARIABLE = "DEEPPROF_DEBUG_DIRS"
_SYSTEM_DEBUG_FOLDER = "/usr/lib/debug"
_MOST_LINKS = 8

_held: dict[FileIdentity, int] = {}


def _within(root: str, path: str) -> str:
    """An absolute link in a container is of the container's root."""
    for _ in range(_MOST_LINKS if root and path.startswith(root) else 0):
        if not os.path.islink(path):
            break
        target = os.readlink(path)
        path = root + target if os.path.isabs(target) else f"{os.path.dirname(path)}/{target}"
    return path


def _candidates(elf: ElfFile, link: str) -> Iterator[str]:
    extra = os.environ.get(DEBUG_FOLDERS_VARIABLE, "").split(":")
    folder = os.path.dirname(os.path.realpath(elf.known_as))
    folders = [folder, os.path.dirname(os.path.abspath(elf.known_as))]
    with contextlib.suppress(OSError):  # in a chroot, the path is as it is seen from outside
        folders.append(folder.removeprefix(os.readlink(elf.root).rstrip("/")))
    for root in dict.fromkeys(("", elf.root)):
        for own in dict.fromkeys(folders):
            if link:
                yield f"{root}{own}/{link}"
                yield f"{root}{own}/.debug/{link}"
            for store in (*filter(None, extra), root + _SYSTEM_DEBUG_FOLDER):
                if elf.build_id:
                    yield f"{store}/.build-id/{elf.build_id[:2]}/{elf.build_id[2:]}.debug"
                if link:
                    yield f"{store}{own}/{link}"
                    yield f"{store}/{link}"


def _checksum(elf: ElfFile) -> bytes:
    value, size, block = 0, elf.identity.size, 1 << 24
    for offset in range(0, size, block):
        value = zlib.crc32(elf.read(offset, min(block, size - offset)), value)
    return value.to_bytes(4, "little")


def find_debug_file(elf: ElfFile) -> str | None:
    """Looks where gdb does, here and under the process's root, for a file of the same build."""
    link = elf.contents(elf.section(".gnu_debuglink"))
    for path in dict.fromkeys(_candidates(elf, os.path.basename(string_at(link, 0, 255)))):
        try:
            with ElfFile(found := _within(elf.root, path)) as debug:
                if debug.identity != elf.identity and (
                    debug.build_id == elf.build_id
                    if elf.build_id
                    else _checksum(debug) == link[-4:]
                ):
                    return found
        except (DeepprofError, OSError):
            continue
    return None


def from_debuginfod(elf: ElfFile) -> str | None:
    """Its client keeps what it has fetched."""
    if not (elf.build_id and os.environ.get("DEBUGINFOD_URLS", "").strip()):
        return None
    command = ["debuginfod-find", "debuginfo", elf.build_id]
    with contextlib.suppress(OSError, subprocess.SubprocessError, DeepprofError):
        found = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        with ElfFile(path := os.fsdecode(found.stdout.strip())) as debug:
            return path if debug.build_id == elf.build_id else None
    return None


def lasting_path(elf: ElfFile) -> str:
    """A path through a process ends with that process, and lines are looked up afterwards."""
    if not elf.path.startswith("/proc/"):
        return elf.path
    if elf.identity not in _held:
        _held[elf.identity] = elf.duplicate()
    return f"/proc/{os.readlink('/proc/self')}/fd/{_held[elf.identity]}"
