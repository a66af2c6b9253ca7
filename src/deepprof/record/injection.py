"""Getting the runtime's control thread into a running process. bootstrap.S is the other half."""

import contextlib
import fcntl
import os
import random
import time
from pathlib import Path
from typing import Any

from deepprof.binary.elf import ElfFile
from deepprof.record import denials, ptrace
from deepprof.record.images import Image, images
from deepprof.record.layout import RUNTIME_PATH, ffi, runtime
from deepprof.record.target import Target

_ALLOCATOR = ("malloc", "calloc", "realloc", "free", "memalign", "posix_memalign", "aligned_alloc")
_NEEDED = ("pthread_create", "dlopen", "dlsym")
_GLIBC = ("libc.so", "libc-", "libpthread", "libdl", "ld-")
_RED_ZONE = 128
_ORDINARY_SIGNALS = 0x7FFBFEFF  # as a mask; SIGKILL and SIGSTOP cannot be blocked
_TRIED_AT_ONCE = 3
_PATIENCE_SECONDS = 10
# Starting a thread takes a thousandth of this, unless the borrowed one holds a lock that it needs.
_STUCK_SECONDS = 0.02
# read, poll, select, pause, nanosleep, accept, wait4, futex, restart_syscall, clock_nanosleep,
# pselect6, ppoll, accept4: the kernel starts these again with what is left of their time.
_RESUMABLE = {0, 7, 23, 34, 35, 43, 61, 202, 219, 230, 270, 271, 288}
# write, writev, sendto, sendmsg: interrupted, they would return having done a part.
_DIVISIBLE = {1, 20, 44, 46}


class Injector:
    def __init__(self, target: Target, memory: int) -> None:
        """`memory` is a descriptor of its /proc/PID/mem."""
        self._target, self._memory = target, memory
        loaded = list(images(memory, target.mappings(), (*_NEEDED, *_ALLOCATOR, "deepprof_serve")))
        glibc = [image for image in loaded if image.name.startswith(_GLIBC)]
        allocators = [image for image in loaded if "calloc" in image.functions]
        self._unsafe = [span for image in glibc + allocators for span in image.code]
        # A program with an allocator in it may run nothing else for good, and never wait.
        self._surely_unsafe = [
            span
            for image in glibc + allocators
            for span in (image.code if ".so" in image.name else image.functions.values())
        ]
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
            setattr(head, name, found[0].start)
        serving = [i.functions["deepprof_serve"] for i in loaded if "deepprof_serve" in i.functions]
        head.serve = serving[0].start if serving else 0
        head.has_xsave = " xsave " in Path("/proc/cpuinfo").read_text()
        rooms = [image.spare for image in glibc + loaded if len(image.spare) >= len(code)]
        if not rooms:
            raise denials.no_room(self._target)
        os.pwrite(self._memory, code, rooms[0].start)
        return head, rooms[0]

    def _candidates(self) -> list[int]:
        """Those that lose least by being interrupted come first."""

        def cost(tid: int) -> float:
            with contextlib.suppress(OSError):
                call = (self._target.folder / f"task/{tid}/syscall").read_text().split()[0]
                if call.isdecimal():
                    return 0 if int(call) in _RESUMABLE else 3 if int(call) in _DIVISIBLE else 2
            return 1

        threads = self._target.threads()
        random.shuffle(threads)
        alive = [tid for tid in threads[:64] if self._target.status(tid).get("State", "Z") < "T"]
        return sorted(alive, key=cost)

    def _divert(self, tid: int, fussy: bool) -> int | None:
        """Gives the stack pointer that the thread enters the bootstrap with, if it was sent."""
        with ptrace.stopped(tid) as thread:
            if thread is None or thread.registers["rip"] in self._bootstrap:
                return None
            registers, unsafe = thread.registers, self._unsafe if fussy else self._surely_unsafe
            if thread.waiting_in is None and any(registers["rip"] in span for span in unsafe):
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

    def _call_back(self, tid: int, stack: int) -> bool:
        """If it waits inside pthread_create, that may be for a lock which it holds itself."""
        with ptrace.stopped(tid) as thread:
            blocked = int(self._target.status(tid).get("SigBlk", "0"), 16)
            inside = self._is_borrowed(stack) and blocked & _ORDINARY_SIGNALS == _ORDINARY_SIGNALS
            if thread is None or thread.waiting_in is None or not inside:
                return False
            thread.registers["rip"] = self._bootstrap.start + self._head.way_back
            thread.registers["rbp"] = stack - self._head.frame_bytes
            thread.store()
            return True

    def _borrow(self, tid: int, fussy: bool) -> bool:
        stack = self._divert(tid, fussy)
        if stack is None:
            return False
        stuck_at, deadline = (time.monotonic() + s for s in (_STUCK_SECONDS, _PATIENCE_SECONDS))
        while self._is_borrowed(stack) and time.monotonic() < deadline:
            asleep = self._target.status(tid).get("State", "").startswith("S")
            if asleep and time.monotonic() > stuck_at and self._call_back(tid, stack):
                # It needs time to let go of the lock, and each try wastes a stack's addresses.
                self._call_backs += 1
                time.sleep(min(_STUCK_SECONDS * 2**self._call_backs, _PATIENCE_SECONDS / 4))
                return False
            time.sleep(0.001)
        return True

    def start_thread(self) -> None:
        began = time.monotonic()
        while (waited := time.monotonic() - began) < _PATIENCE_SECONDS:
            for tid in self._candidates()[:_TRIED_AT_ONCE]:
                with contextlib.suppress(ProcessLookupError, FileNotFoundError, ChildProcessError):
                    if self._borrow(tid, fussy=waited < 1):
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
