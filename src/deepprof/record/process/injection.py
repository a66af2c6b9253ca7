"""Getting the runtime's control thread into a running process. bootstrap.S is the other half."""

import contextlib
import fcntl
import os
import re
import time
from functools import partial
from pathlib import Path

from deepprof.binary.elf import ElfFile
from deepprof.errors import DeepprofError
from deepprof.record.process import denials, ptrace
from deepprof.record.process.borrowing import Loan
from deepprof.record.process.images import Image, images
from deepprof.record.process.safe_points import ALLOCATOR, SANITIZED, SafePoints, candidates
from deepprof.record.process.target import Target
from deepprof.record.shared import linux
from deepprof.record.shared.layout import RUNTIME_PATH, ffi, runtime

_NEEDED = ("pthread_create", "dlopen", "dlsym", "dlerror", "__errno_location")
_GLIBC = ("libc.so", "libc-", "libpthread", "libdl", "ld-")
_TRIED_AT_ONCE, _MOST_CHANGES = 3, 5
_PATIENCE_SECONDS = 10
_FIRST_RESPITE_SECONDS = 0.04
_STRICT_SECONDS = 1
_PARKED_SECONDS = 0.5
_LOADING_SECONDS = 0.5
_LANDMARK_BYTES = 256
_ERROR_DESCRIPTOR = runtime.DP_LIBRARY_DESCRIPTOR + 2
_GONE = (ProcessLookupError, FileNotFoundError, TimeoutError)


class _ChangedError(Exception):
    """The process has executed a program, or unloaded a module, since it was read."""


class Injector:
    def __init__(self, target: Target) -> None:
        """It only reads. What it finds holds if the process is still the same once a thread is
        stopped."""
        self._target, self.execution, self._call_backs = target, target.execution(), 0
        if not self.execution:
            raise _ChangedError
        wanted = (*_NEEDED, *SANITIZED.values(), *ALLOCATOR, "deepprof_serve")
        with open(target.view / "mem", "rb", buffering=0) as file:
            memory = file.fileno()
            loaded = list(images(memory, target.mappings(), wanted))
            glibc = [image for image in loaded if image.name.startswith(_GLIBC)]
            self._points = SafePoints(target, memory, glibc, loaded)
            self._link(glibc, loaded)
            rooms = [image.spare for image in glibc + loaded if len(image.spare) >= len(self._code)]
            if not rooms:
                raise denials.no_room(target)
            self._room = rooms[0]
            self._landmark = os.pread(memory, _LANDMARK_BYTES, self._room.start - _LANDMARK_BYTES)

    def _link(self, glibc: list[Image], loaded: list[Image]) -> None:
        with ElfFile(RUNTIME_PATH) as library:
            self._code = bytearray(library.contents(library.section("deepprof_bootstrap")))
        self._head = head = ffi.from_buffer("struct dp_bootstrap *", self._code)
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
        head.has_xsave = " xsave " in Path("/proc/cpuinfo").read_text()

    def _is_unchanged(self, tid: int, memory: ptrace.Memory) -> bool:
        with contextlib.suppress(OSError):
            landmark = memory.read(self._room.start - _LANDMARK_BYTES, _LANDMARK_BYTES)
            return (landmark, self._target.execution(tid)) == (self._landmark, self.execution)
        return False

    def _divert(
        self, strict: bool, threads: list[ptrace.Stopped], memory: ptrace.Memory
    ) -> Loan | None:
        [thread] = threads
        if not self._is_unchanged(thread.tid, memory):
            raise _ChangedError
        if not thread.is_undisturbed or thread.registers["rip"] in self._room:
            return None
        if not self._points.is_safe(thread, memory, strict):
            return None
        memory.write(self._room.start, bytes(self._code))
        return Loan(self._target, thread, memory, self._head, self._room)

    def _await_loading(self) -> None:
        target, deadline = self._target, time.monotonic() + _PARKED_SECONDS
        while time.monotonic() < deadline and not any(serves(target, t) for t in target.threads()):
            for tid in target.threads():
                supply_runtime(target, tid)
            time.sleep(0.001)

    def _must_wait(self, tid: int) -> bool:
        """Until the runtime has loaded. A program with one thread may have an allocator without
        locks. It may also change its capabilities and then its ids, which glibc answers with an
        abort while the new thread still takes part in setuid."""
        has_capabilities = bool(int(self._target.status(tid).get("CapPrm", "0"), 16))
        is_alone = len(self._target.threads()) == 1
        return is_alone and (self._points.has_own_allocator or has_capabilities)

    def borrow(self, tid: int, strict: bool) -> bool:
        """True if it has called pthread_create."""
        must_wait = self._must_wait(tid)
        loan = ptrace.while_stopped(self._target, partial(self._divert, strict), tid)
        if not loan:
            return False
        try:
            if (created := loan.await_creation()) and must_wait:
                self._await_loading()
        finally:
            loan.give_back()
        if not created:
            # It needs time to let go of the lock, and each try wastes a stack's addresses.
            time.sleep(min(_FIRST_RESPITE_SECONDS * 2**self._call_backs, _PATIENCE_SECONDS / 4))
            self._call_backs += 1
        return created


def _injector(target: Target) -> Injector:
    """Just after an exec, the loader has yet to bring in libc."""
    deadline = time.monotonic() + _LOADING_SECONDS
    while time.monotonic() < deadline and not target.has_ended:
        with contextlib.suppress(DeepprofError, OSError, _ChangedError):
            return Injector(target)
        time.sleep(0.003)
    return Injector(target)


def _start_thread(target: Target) -> bytes:
    began, injector, changes = time.monotonic(), None, 0
    while (waited := time.monotonic() - began) < _PATIENCE_SECONDS and not target.has_ended:
        denials.refuse_if_stopped(target)
        strict = waited < _STRICT_SECONDS
        try:
            injector = injector or _injector(target)
            for tid in candidates(target, strict)[:_TRIED_AT_ONCE]:
                with contextlib.suppress(*_GONE):
                    if injector.borrow(tid, strict):
                        return injector.execution
        except (_ChangedError, *_GONE):
            injector, changes = None, changes + 1
            if changes == _MOST_CHANGES:
                return b""
        time.sleep(0.003)
    if target.has_ended:
        return b""
    raise denials.never_safe(target, _PATIENCE_SECONDS)


def inject(target: Target) -> bytes:
    """Gives the execution that has got the thread: none if the process has ended, or keeps
    executing programs. The thread may be some time in appearing, and want `supply_runtime`."""
    denials.refuse_if_untraceable(target)
    try:
        return _start_thread(target)
    except OSError as error:
        if target.has_ended:
            return b""
        raise denials.ptrace_denied(target, error) from error


def supply_runtime(target: Target, tid: int) -> bool:
    """Writes the library for a thread that waits for it. False if it is no such thread."""
    path = target.folder / f"task/{tid}/fd/{runtime.DP_LIBRARY_DESCRIPTOR}"
    try:
        if not os.readlink(path).startswith("/memfd:libdeepprof"):
            return False
        with open(path, "r+b") as file:
            # With vm.memfd_noexec, it has another seal from the start.
            if not fcntl.fcntl(file, linux.F_GET_SEALS) & linux.SEAL_WRITE:
                file.write(Path(RUNTIME_PATH).read_bytes())
                file.flush()
                seals = linux.SEAL_WRITE | linux.SEAL_SHRINK | linux.SEAL_GROW
                fcntl.fcntl(file, linux.F_ADD_SEALS, seals)
    except OSError:
        return False
    return True


def loading_error(target: Target, tid: int) -> str:
    """What dlerror has told a thread that could not load the library. It names a memfd so."""
    with contextlib.suppress(OSError):
        link = os.readlink(target.folder / f"task/{tid}/fd/{_ERROR_DESCRIPTOR}")
        return re.sub(r"^/memfd:(/proc/\S+: )?| \(deleted\)$", "", link)
    return ""


def serves(target: Target, tid: int) -> bool:
    """Whether it is the runtime's control thread."""
    with contextlib.suppress(OSError):
        link = os.readlink(target.folder / f"task/{tid}/fd/{runtime.DP_CONTROL_DESCRIPTOR}")
        return link.startswith("/memfd:deepprof-control")
    return False
