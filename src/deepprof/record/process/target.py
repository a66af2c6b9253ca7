"""A running process that deepprof did not start: finding it, and the files that it has loaded."""

import contextlib
import os
import re
import select
from pathlib import Path
from typing import NamedTuple

import psutil

from deepprof.binary.elf import FileIdentity
from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.record.process.lineage import threads_of, topmost
from deepprof.text import listing

_DELETED = " (deleted)"
_LONGEST_NAME = 15
_MAPPING = re.compile(r"(?m)^(\w+)-(\w+) (\S+) (\w+) \S+ (\d+) *(.*)$")


class Mapping(NamedTuple):
    start: int
    end: int
    access: str
    offset: int
    inode: int
    path: str

    @property
    def is_code_of_a_file(self) -> bool:
        return "x" in self.access and bool(self.inode)


def find_pid(text: str, with_children: bool = False) -> int:
    """From a pid, or the name of a program that just one process runs: `with_children`, just one
    process and its descendants."""
    if re.fullmatch(r"\s*\d{1,9}\s*", text):
        return int(text)
    found = {
        process.pid: " ".join(process.info["cmdline"] or [text])
        for process in psutil.process_iter(["name", "exe", "cmdline", "status"])
        if process.pid != os.getpid()
        and process.info["status"] != psutil.STATUS_ZOMBIE
        and (
            text in (process.info["exe"], os.path.basename(process.info["exe"] or "") or None)
            or process.info["name"] in (text, text[:_LONGEST_NAME])
        )
    }
    if with_children:
        found = {pid: found[pid] for pid in topmost(found)}
    if len(found) > 1:
        raise DeepprofError(
            f"{len(found)} processes are called '{text}'",
            *listing("give -p one of", [f"{pid}  {words[:80]}" for pid, words in found.items()]),
        )
    if not found:
        raise DeepprofError(f"no process is called '{text}'", "give -p its pid, from ps or pgrep")
    return next(iter(found))


class Target:
    def __init__(self, pid: int, opened: dict[FileIdentity, Module] | None = None) -> None:
        """Targets that share `opened` read each file once."""
        try:
            self.pid = int(self._fields(Path(f"/proc/{pid}"))["Tgid"])
            self._handle = os.pidfd_open(self.pid)
        except OSError:
            raise DeepprofError(f"there is no process {pid}", "find it with ps or pgrep") from None
        self.folder = Path(f"/proc/{self.pid}")
        self._modules: dict[tuple[int, str], Module] = {}
        self._opened = {} if opened is None else opened

    def close(self) -> None:
        if self._handle >= 0:
            os.close(self._handle)
        self._handle = -1

    @staticmethod
    def _fields(folder: Path) -> dict[str, str]:
        lines = (folder / "status").read_text(errors="replace").split("\n")
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}

    def status(self, tid: int) -> dict[str, str]:
        """Empty once the thread has ended."""
        try:
            return self._fields(self.folder / "task" / str(tid))
        except OSError:
            return {}

    @property
    def has_ended(self) -> bool:
        waiting = select.poll()
        waiting.register(self._handle, select.POLLIN)
        return bool(waiting.poll(0))

    def threads(self) -> list[int]:
        return threads_of(self.pid)

    def command(self) -> list[str]:
        words = (self.folder / "cmdline").read_bytes().rstrip(b"\0").split(b"\0")
        return [os.fsdecode(word) for word in words]

    def mappings(self) -> list[Mapping]:
        try:
            text = os.fsdecode((self.folder / "maps").read_bytes())
        except PermissionError:
            raise DeepprofError(
                f"process {self.pid} is another user's, or has changed its user or privileges",
                "run deepprof as that user, or as root",
            ) from None
        except OSError:
            text = ""
        if not text:
            raise DeepprofError(
                f"process {self.pid} has ended, has lost its first thread, or is the kernel's",
                "give -p a running program",
            )
        return [
            Mapping(int(start, 16), int(end, 16), access, int(offset, 16), int(inode), path)
            for start, end, access, offset, inode, path in _MAPPING.findall(text)
        ]

    def module(self, mapping: Mapping) -> Module:
        """The very file that is mapped, though its name may lead to another by now, or only in the
        process's own mount namespace."""
        path = mapping.path.removesuffix(_DELETED)
        if (mapping.inode, path) in self._modules:
            return self._modules[mapping.inode, path]
        mapped = f"{self.folder}/map_files/{mapping.start:x}-{mapping.end:x}"
        for place in (path, f"{self.folder}/root{path}", f"{self.folder}/exe", mapped):
            with contextlib.suppress(OSError):
                if (file := os.stat(place)).st_ino == mapping.inode or place == mapped:
                    module = self._opened.get(FileIdentity.of(file)) or Module(
                        place, path, f"{self.folder}/root"
                    )
                    module = self._opened.setdefault(module.identity, module)
                    self._modules[mapping.inode, path] = module
                    return module
        raise DeepprofError(
            f"{path} has been replaced since process {self.pid} loaded it",
            "only root can still read the old file",
        )

    def module_at(self, address: int) -> Module | None:
        """None for what is no file on disk, such as the vDSO."""
        mapping = next((m for m in self.mappings() if m.start <= address < m.end), None)
        if not mapping or not mapping.inode or mapping.path.startswith("/memfd:libdeepprof"):
            return None
        return self.module(mapping)

    def modules(self) -> list[Module]:
        """Those that can be read, with the executable first."""
        mappings = self.mappings()
        try:
            executable = os.stat(self.folder / "exe").st_ino
        except OSError:
            raise DeepprofError(f"process {self.pid} has ended", "give -p a running one") from None
        found: dict[Module, None] = {}
        for mapping in sorted(mappings, key=lambda m: m.inode != executable):
            if mapping.is_code_of_a_file and "libdeepprof" not in mapping.path:
                try:
                    found[self.module(mapping)] = None
                except DeepprofError:
                    if mapping.inode == executable:
                        raise
        if not found:
            raise DeepprofError(f"process {self.pid} has loaded no program yet", "try again")
        return list(found)
