"""Getting the runtime's control thread into a running process. bootstrap.S is the other half."""

import contextlib
import fcntl
import os
import time
from pathlib import Path
from typing import Any

from deepprof.binary.elf import ElfFile
from deepprof.record.process import denials, ptrace
from deepprof.record.process.images import Image, images
from deepprof.record.process.safe_points import ALLOCATOR, SANITIZED, SafePoints, candidates
from deepprof.record.process.target import Target
from deepprof.record.shared.layout import RUNTIME_PATH, ffi, runtime

_NEEDED = ("pthread_create", "dlopen", "dlsym", "__errno_location")
_GLIBC = ("libc.so", "libc-", "libpthread", "libdl", "ld-")
_RED_ZONE = 128
_ORDINARY_SIGNALS = 0x7FFBFEFF  # as a mask; SIGKILL and SIGSTOP cannot be blocked
_TRIED_AT_ONCE = 3
_PATIENCE_SECONDS = 10
# Starting a thread takes a thousandth of this, unless the borrowed one holds a lock that it needs.
_STUCK_SECONDS = 0.02
_STRICT_SECONDS = 1
_PARKED_SECONDS = 0.5


class Injector:
    def __init__(self, target: Target, memory: int) -> None:
        """`memory` is a descriptor of its /proc/PID/mem."""
        self._target, self._memory = target, memory
        wanted = (*_NEEDED, *SANITIZED.values(), *ALLOCATOR, "deepprof_serve")
        loaded = list(images(memory, target.mappings(), wanted))
        glibc = [image for image in loaded if image.name.startswith(_GLIBC)]
        self._points = SafePoints(target, memory, glibc, loaded)
        self._head, self._bootstrap = self._plant(glibc, loaded)
        self._token, self._call_backs = os.urandom(8), 0

    def _plant(self, glibc: list[Image], loaded: list[Image]) -> tuple[Any, range]:
        with ElfFile(RUNTIME_PATH) as library:
            code = bytearray(library.contents(library.section("deepprof_bootstrap")))
        head = ffi.from_buffer("struct dp_bootstrap *", code)
        for name in _NEEDED:
            # Not the program's own function of that name, which may be there to refuse.
            found = [image.functions[name] for image in glibc if name in image.functions]
            if not found:
                raise denials.without_glibc(self._target, name)
            alias = SANITIZED.get(name, "")
            sanitized = [image.functions[alias] for image in loaded if alias in image.functions]
            setattr(head, name.lstrip("_"), (sanitized or found)[0].start)
        serving = [i.functions["deepprof_serve"] for i in loaded if "deepprof_serve" in i.functions]
        head.serve = serving[0].start if serving else 0
        # A program that has never had two threads may have an allocator without locks.
        head.parked = self._points.has_own_allocator and len(self._target.threads()) == 1
        head.has_xsave = " xsave " in Path("/proc/cpuinfo").read_text()
        rooms = [image.spare for image in glibc + loaded if len(image.spare) >= len(code)]
        if not rooms:
            raise denials.no_room(self._target)
        os.pwrite(self._memory, code, rooms[0].start)
        return head, rooms[0]

    def _divert(self, tid: int, strict: bool) -> int | None:
        """Gives the stack pointer that the thread enters the bootstrap with, if it was sent."""
        with ptrace.stopped(tid) as thread:
            if thread is None or thread.registers["rip"] in self._bootstrap:
                return None
            registers = thread.registers
            if not self._points.is_safe(registers["rip"], strict, thread.waiting_in is not None):
                return None
            registers["rsp"] -= _RED_ZONE + 16
            words = registers["rip"].to_bytes(8, "little") + self._token
            os.pwrite(self._memory, words, registers["rsp"])
            registers["rip"] = self._bootstrap.start + self._head.entry
            thread.store()
            return registers["rsp"]

    def _is_borrowed(self, stack: int) -> bool:
        with contextlib.suppress(OSError):
            return os.pread(self._memory, 8, stack + 8) == self._token
        return False

    def _call_back(self, tid: int, stack: int, spinning: bool) -> bool:
        """If it waits inside pthread_create, that may be for a lock which it holds itself."""
        with ptrace.stopped(tid) as thread:
            blocked = int(self._target.status(tid).get("SigBlk", "0"), 16)
            inside = self._is_borrowed(stack) and blocked & _ORDINARY_SIGNALS == _ORDINARY_SIGNALS
            if thread is None or not inside or (thread.waiting_in is None and not spinning):
                return False
            thread.registers["rip"] = self._bootstrap.start + self._head.way_back
            thread.registers["rbp"] = stack - self._head.frame_bytes
            thread.store()
            return True

    def _cpu_seconds(self, tid: int) -> float:
        fields = (self._target.folder / f"task/{tid}/stat").read_bytes().rpartition(b")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _borrow(self, tid: int, strict: bool) -> bool:
        stack = self._divert(tid, strict)
        if stack is None:
            return False
        stuck_at, deadline = (time.monotonic() + s for s in (_STUCK_SECONDS, _PATIENCE_SECONDS))
        spun_at = self._cpu_seconds(tid) + _STUCK_SECONDS
        while self._is_borrowed(stack) and time.monotonic() < deadline:
            spinning = self._cpu_seconds(tid) > spun_at
            asleep = self._target.status(tid).get("State", "").startswith("S")
            stuck = spinning or (asleep and time.monotonic() > stuck_at)
            if stuck and self._call_back(tid, stack, spinning):
                # It needs time to let go of the lock, and each try wastes a stack's addresses.
                self._call_backs += 1
                time.sleep(min(_STUCK_SECONDS * 2**self._call_backs, _PATIENCE_SECONDS / 4))
                return False
            time.sleep(0.001)
        if self._head.parked:
            self._release_when_loaded()
        return True

    def _release_when_loaded(self) -> None:
        target, deadline = self._target, time.monotonic() + _PARKED_SECONDS
        while time.monotonic() < deadline and not any(serves(target, t) for t in target.threads()):
            for tid in target.threads():
                supply_runtime(target, tid)
            time.sleep(0.001)
        place = self._bootstrap.start + ffi.offsetof("struct dp_bootstrap", "parked")
        os.pwrite(self._memory, b"\0", place)

    def start_thread(self) -> None:
        began = time.monotonic()
        while (waited := time.monotonic() - began) < _PATIENCE_SECONDS:
            strict = waited < _STRICT_SECONDS
            for tid in candidates(self._target, strict)[:_TRIED_AT_ONCE]:
                with contextlib.suppress(ProcessLookupError, FileNotFoundError, ChildProcessError):
                    if self._borrow(tid, strict):
                        return
            if self._target.has_ended:
                return
            time.sleep(0.003)
        raise denials.never_safe(self._target, _PATIENCE_SECONDS)


def inject(target: Target) -> None:
    """The thread may be some time in appearing, and may want `supply_runtime`."""
    denials.refuse_if_untraceable(target)
    try:
        memory = os.open(target.folder / "mem", os.O_RDWR)
        try:
            Injector(target, memory).start_thread()
        finally:
            os.close(memory)
    except OSError as error:
        raise denials.ptrace_denied(target, error) from error


def supply_runtime(target: Target, tid: int) -> bool:
    """Writes the library for a thread that waits for it. False if it is no such thread."""
    path = target.folder / f"task/{tid}/fd/{runtime.DP_LIBRARY_DESCRIPTOR}"
    try:
        if not os.readlink(path).startswith("/memfd:libdeepprof"):
            return False
        with open(path, "r+b") as file:
            if not fcntl.fcntl(file, fcntl.F_GET_SEALS):
                file.write(Path(RUNTIME_PATH).read_bytes())
                file.flush()
                seals = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW
                fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    except OSError:
        return False
    return True


def serves(target: Target, tid: int) -> bool:
    """Whether it is the runtime's control thread."""
    with contextlib.suppress(OSError):
        link = os.readlink(target.folder / f"task/{tid}/fd/{runtime.DP_CONTROL_DESCRIPTOR}")
        return link.startswith("/memfd:deepprof-control")
    return False
