"""A running process that deepprof did not start: finding it, and the files that it has loaded."""

import contextlib
import fcntl
import os
import re
import select
import struct
import time
from pathlib import Path

import psutil

from deepprof.binary.elf import FileIdentity
from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.record.process.lineage import threads_of, topmost
from deepprof.record.process.liveness import is_running, living_folder, stat_fields
from deepprof.record.process.mappings import Mapping, parse_mappings
from deepprof.record.shared import linux
from deepprof.text import listing

_DELETED = " (deleted)"
_LONGEST_NAME = 15
_LOOKS, _BETWEEN_LOOKS_SECONDS = 5, 0.01
_AT_RANDOM, _RANDOM_BYTES = 25, 16
_ENDING_MS, _EXITING_OR_SIGNALED = 1000, 0x404
_FLAGS, _EXIT_CODE = 6, 49  # among the fields of `stat_fields`
# PIDFD_GET_INFO, of Linux 6.15: what is asked for or known, and the status.
_GET_INFO, _INFO, _INFO_EXIT = 0xC040FF0B, struct.Struct("<Q52xi"), 8


def find_pid(text: str, with_children: bool = False) -> int:
    """From a pid, or the name of a program that just one process runs: `with_children`, just one
    process and its descendants."""
    if re.fullmatch(r"\s*\d{1,9}\s*", text):
        return int(text)
    found = {
        process.pid: " ".join(process.info["cmdline"] or [text])
        for process in psutil.process_iter(["name", "exe", "cmdline"])
        if process.pid != os.getpid()
        and (
            text in (process.info["exe"], os.path.basename(process.info["exe"] or "") or None)
            or process.info["name"] in (text, text[:_LONGEST_NAME])
        )
        and is_running(process.pid)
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
            self._handle = linux.pidfd_open(self.pid)
        except OSError:
            raise DeepprofError(f"there is no process {pid}", "find it with ps or pgrep") from None
        self.folder = Path(f"/proc/{self.pid}")
        self._modules: dict[tuple[tuple[int, int], str], Module] = {}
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

    def _ends_within(self, ms: int) -> bool:
        waiting = select.poll()
        waiting.register(self._handle, select.POLLIN)
        return bool(waiting.poll(ms))

    @property
    def has_ended(self) -> bool:
        return self._ends_within(0)

    def _is_dying(self) -> bool:
        fields = stat_fields(self.pid, int(self.view.name))
        return not fields or bool(int(fields[_FLAGS]) & _EXITING_OR_SIGNALED)

    def is_stopped(self, tid: int | None = None) -> bool:
        """By a signal. A given thread may also be held by a debugger."""
        state = self.status(tid or int(self.view.name)).get("State", "")
        return state.startswith(("T", "t") if tid else "T")

    def fatal_signal(self) -> int:
        """0 if none has ended it, or if that is no longer known: before Linux 6.15, once its parent
        has waited for it."""
        # Its threads end one by one, and may be held up by a core dump.
        if not self._ends_within(_ENDING_MS if self._is_dying() else 0):
            return 0
        fields = stat_fields(self.pid)
        status = int(fields[_EXIT_CODE]) if fields and fields[0] == b"Z" else 0
        with contextlib.suppress(OSError):
            info = fcntl.ioctl(self._handle, _GET_INFO, _INFO.pack(_INFO_EXIT, 0))
            status = status or _INFO.unpack(info)[1]
        return os.WTERMSIG(status)

    @property
    def view(self) -> Path:
        """The folder that shows its memory and files."""
        return Path(living_folder(self.pid))

    def execution(self, tid: int | None = None) -> bytes:
        """Differs after each exec, even of the same program at the same addresses. Empty in the
        midst of one. Raises OSError."""
        folder = self.folder / f"task/{tid}" if tid else self.view
        vector = (folder / "auxv").read_bytes()
        if len(vector) % 16 or not (at := dict(struct.iter_unpack("<2Q", vector)).get(_AT_RANDOM)):
            return b""
        with open(folder / "mem", "rb", buffering=0) as memory, contextlib.suppress(OSError):
            vector += os.pread(memory.fileno(), _RANDOM_BYTES, at)
        return vector

    def copy_descriptor(self, number: int) -> int:
        """Of the very same open file. Raises OSError."""
        return linux.pidfd_getfd(self._handle, number)

    def threads(self) -> list[int]:
        return threads_of(self.pid)

    def command(self) -> list[str]:
        try:
            words = (self.view / "cmdline").read_bytes().rstrip(b"\0").split(b"\0")
        except OSError:
            raise self._ended() from None
        return [os.fsdecode(word) for word in words]

    def _ended(self) -> DeepprofError:
        cause = f"process {self.pid} has ended, or is the kernel's"
        return DeepprofError(cause, "give -p a running program")

    def mappings(self) -> list[Mapping]:
        for _ in range(_LOOKS):  # the thread that shows them may end, or execute a program
            try:
                if text := os.fsdecode((self.view / "maps").read_bytes()):
                    return parse_mappings(text)
            except PermissionError:
                if is_running(self.pid):
                    raise DeepprofError(
                        f"process {self.pid} is another user's, or has changed its user or "
                        "privileges",
                        "run deepprof as that user, or as root",
                    ) from None
            except OSError:
                pass
            if self.has_ended:
                break
            time.sleep(_BETWEEN_LOOKS_SECONDS)
        raise self._ended()

    def _place_of(self, mapping: Mapping, path: str) -> tuple[str, os.stat_result] | None:
        """A plain path if there is one, since that outlasts the process."""
        view = self.view
        inside, mapped = f"{view}/root{path}", f"{view}/map_files/{mapping.link}"
        files = {}
        for place in (path, inside, f"{view}/exe", mapped):
            with contextlib.suppress(OSError):
                files[place] = os.stat(place)
        # The range may hold another file by now.
        alike = [place for place, file in files.items() if file.st_ino == mapping.inode]
        with contextlib.suppress(OSError):
            if mapped in files and os.readlink(mapped) == mapping.path:
                alike.append(mapped)
        # Only root can follow `mapped`. On btrfs and overlayfs, stat gives another device than the
        # mapping has, so there the process's own view of the path has to decide.
        proofs = [mapped, inside, *(p for p in alike if files[p].st_dev == mapping.device)]
        with contextlib.suppress(OSError):
            if os.readlink(view / "exe") == mapping.path:
                proofs.insert(1, f"{view}/exe")
            if os.readlink(view / "ns/mnt") == os.readlink("/proc/self/ns/mnt"):
                proofs.append(path)
        real = next((files[place] for place in proofs if place in alike), None)
        return next(((p, f) for p, f in files.items() if real and os.path.samestat(f, real)), None)

    def module(self, mapping: Mapping) -> Module:
        """The very file that is mapped, though its name may lead to another by now, or only in the
        process's own mount namespace."""
        path = mapping.path.removesuffix(_DELETED)
        if (mapping.file, path) in self._modules:
            return self._modules[mapping.file, path]
        if found := self._place_of(mapping, path):
            place, file = found
            with contextlib.suppress(OSError):
                module = self._opened.get(FileIdentity.of(file)) or Module(
                    place, path, f"{self.view}/root"
                )
                module = self._opened.setdefault(module.identity, module)
                self._modules[mapping.file, path] = module
                return module
        if self.has_ended:
            raise self._ended()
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
            executable = os.readlink(self.view / "exe").replace("\n", "\\012")  # as maps has it
        except OSError:
            raise self._ended() from None
        found: dict[Module, None] = {}
        for mapping in sorted(mappings, key=lambda m: m.path != executable):
            if mapping.is_code_of_a_file and "libdeepprof" not in mapping.path:
                try:
                    found[self.module(mapping)] = None
                except DeepprofError:
                    if mapping.path == executable:
                        raise
        if not found:
            raise DeepprofError(f"process {self.pid} has loaded no program yet", "try again")
        return list(found)
