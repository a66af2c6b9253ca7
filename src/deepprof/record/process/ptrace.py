"""Stopping threads of an x86-64 process for a moment, so that it does not notice."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from deepprof.record.shared.layout import ffi, libc

_GET_REGISTERS, _SET_REGISTERS, _DETACH, _SEIZE, _INTERRUPT = 12, 13, 17, 0x4206, 0x4207
_ALL_THREADS = 0x40000000
_EVENT_STOP, _TRAP = 128, 5
_NAMES = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi call rip cs flags rsp"
_REGISTERS = 27
_SYSCALL_BYTES = 2
_RESTART_SYSCALL = 219
# What the kernel leaves in rax when it has broken off a system call. Most it would start again by
# itself; EINTR, as from epoll_wait, the program would see.
_START_AGAIN = (-errno.EINTR, -512, -513, -514)
_CARRY_ON = -516


def _ptrace(request: int, tid: int, data: Any = 0) -> None:
    if libc.ptrace(request, tid, ffi.NULL, ffi.cast("void *", data)) < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))


class Stopped:
    """Its registers are as they have to be for it to go on as if nothing had happened."""

    def __init__(self, tid: int) -> None:
        self._tid, self._raw = tid, ffi.new("long[]", _REGISTERS)
        _ptrace(_GET_REGISTERS, tid, self._raw)
        self.registers: dict[str, int] = dict(zip(_NAMES.split(), self._raw, strict=False))
        call, result = self.registers["call"], self.registers["rax"]
        self.waiting_in = call if call >= 0 and result in (*_START_AGAIN, _CARRY_ON) else None
        """The number of the system call that it was blocked in."""
        if self.waiting_in is not None:
            self.registers["rax"] = _RESTART_SYSCALL if result == _CARRY_ON else call
            self.registers["rip"] -= _SYSCALL_BYTES
        self.registers["call"] = -1

    @property
    def goes_on_at(self) -> list[int]:
        """A system call is made again, unless a signal ends it."""
        here = self.registers["rip"]
        return [here] if self.waiting_in is None else [here, here + _SYSCALL_BYTES]

    def store(self) -> None:
        self._raw[0 : len(self.registers)] = list(self.registers.values())
        _ptrace(_SET_REGISTERS, self._tid, self._raw)


def _has_signal(tid: int) -> bool:
    with open(f"/proc/{tid}/status", "rb") as lines:
        fields = {key: value for key, _, value in (line.partition(b":") for line in lines)}
    pending = int(fields[b"SigPnd"], 16) | int(fields[b"ShdPnd"], 16)
    return bool(pending & ~int(fields[b"SigBlk"], 16))


def _await_stop(tid: int, signals: dict[int, int]) -> Stopped | None:
    """None if a signal has come between: then the thread is left to it."""
    status = os.waitpid(tid, _ALL_THREADS)[1]
    if not os.WIFSTOPPED(status):
        raise ProcessLookupError(errno.ESRCH, "it has ended")
    signals[tid] = 0 if status >> 16 else os.WSTOPSIG(status)
    if (status >> 16, os.WSTOPSIG(status)) != (_EVENT_STOP, _TRAP) or _has_signal(tid):
        return None
    thread = Stopped(tid)
    thread.store()
    return thread


@contextmanager
def _holding() -> Iterator[dict[int, int]]:
    """The threads that have been seized, each with the signal that it is to go on with."""
    signals: dict[int, int] = {}
    try:
        yield signals
    finally:
        for tid, number in signals.items():
            libc.ptrace(_DETACH, tid, ffi.NULL, ffi.cast("void *", number))


def _seize(tid: int, signals: dict[int, int]) -> None:
    _ptrace(_SEIZE, tid)
    signals[tid] = 0
    _ptrace(_INTERRUPT, tid)


@contextmanager
def stopped(tid: int) -> Iterator[Stopped | None]:
    """None if a signal has come between. Raises OSError."""
    with _holding() as signals:
        _seize(tid, signals)
        yield _await_stop(tid, signals)


@contextmanager
def all_stopped(threads: Callable[[], list[int]]) -> Iterator[list[Stopped]]:
    """Gives each of a process's living threads. Raises OSError."""
    with _holding() as signals:
        found, tried = [], set[int]()
        while new := [tid for tid in threads() if tid not in tried]:
            tried.update(new)
            try:
                for tid in new:
                    try:
                        _seize(tid, signals)
                    except OSError:
                        if tid in threads():
                            raise
            finally:
                # The first thread's end is told only after the others'.
                for tid in reversed([tid for tid in new if tid in signals]):
                    with suppress(ProcessLookupError, ChildProcessError, FileNotFoundError):
                        found.append(_await_stop(tid, signals) or Stopped(tid))
        yield found
