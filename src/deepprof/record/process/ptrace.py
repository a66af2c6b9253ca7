"""Stopping threads of an x86-64 process for a moment, so that it does not notice.

Each stop has a tracer thread of its own. As that ends, the kernel lets go of what PTRACE_DETACH
cannot: a thread that has not stopped, has been killed, or has got another id by an exec. No stop is
taken by `wait`, so a signal on its way is delivered even if deepprof is killed.
"""

import errno
import os
import struct
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

from deepprof.record.process.liveness import is_alive
from deepprof.record.process.target import Target
from deepprof.record.shared.layout import ffi, libc

_POKE, _GET_REGISTERS, _SET_REGISTERS, _DETACH = 4, 12, 13, 17
_GET_SIGNAL, _SEIZE, _INTERRUPT = 0x4202, 0x4206, 0x4207
_GET_MASK, _SET_MASK, _GET_RSEQ = 0x420A, 0x420B, 0x420F
_ALL_THREADS = 0x40000000
_EVENT_STOP, _TRAP = 128, 5
_NAMES = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi call rip cs flags rsp"
_REGISTERS, _SIGINFO_INTS, _WORD = 27, 32, 8
_SYSCALL_BYTES = 2
_CLOSE, _RESTART_SYSCALL = 3, 219
# What the kernel has in rax once it has broken off a system call. As the thread goes on, it makes
# the call again or lets it fail with EINTR, by this and by the handler that it runs, if any.
_UNLESS_INTERRUPTING, _ALWAYS, _UNLESS_HANDLED, _CARRY_ON = -512, -513, -514, -516
_WAITING = (_UNLESS_INTERRUPTING, _UNLESS_HANDLED, _CARRY_ON)
_PATIENCE_SECONDS = 5
_FIRST_NAP, _LONGEST_NAP, _REAPING_SECONDS = 2e-5, 1e-3, 0.02

Registers = dict[str, int]
_Result = TypeVar("_Result")


def _ptrace(request: int, tid: int, address: int = 0, data: Any = 0) -> None:
    if libc.ptrace(request, tid, ffi.cast("void *", address), ffi.cast("void *", data)) < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))


def is_waiting(registers: Registers) -> bool:
    """Whether the thread was blocked in a system call. One that is about to fork is not."""
    return registers["call"] >= 0 and registers["rax"] in _WAITING


def ends_at_a_handler(registers: Registers) -> bool:
    """Whether it is in a system call that fails with EINTR whatever SA_RESTART says."""
    return registers["call"] >= 0 and registers["rax"] in (_UNLESS_HANDLED, _CARRY_ON)


def restarted(registers: Registers) -> Registers:
    """As the kernel makes them if no handler runs."""
    result = registers | {"call": -1}
    if registers["call"] >= 0 and registers["rax"] in (*_WAITING, _ALWAYS):
        result["rax"] = _RESTART_SYSCALL if registers["rax"] == _CARRY_ON else registers["call"]
        result["rip"] -= _SYSCALL_BYTES
    return result


class Stopped:
    """Left alone, it goes on as if nothing had happened."""

    def __init__(self, tid: int, number: int, code: int) -> None:
        self.tid, self._raw = tid, ffi.new("long[]", _REGISTERS)
        self.signal = 0 if code >> 8 == _EVENT_STOP else number
        """The one that it was about to take."""
        self.is_undisturbed = not self.signal and number == _TRAP
        """False if a signal has stopped it, and not deepprof."""
        _ptrace(_GET_REGISTERS, tid, data=self._raw)
        self.registers: Registers = dict(zip(_NAMES.split(), self._raw, strict=False))
        # Some calls, such as epoll_wait, fail at any stop. A close has done its work by then.
        call = self.registers["call"]
        if self.registers["rax"] == -errno.EINTR and call >= 0 and call != _CLOSE:
            self.store(self.registers | {"rax": _UNLESS_HANDLED})

    @property
    def goes_on_at(self) -> list[int]:
        """A system call is made again, unless a signal ends it."""
        return [self.registers["rip"], restarted(self.registers)["rip"]]

    def store(self, registers: Registers) -> None:
        self._raw[0 : len(registers)] = [registers[name] for name in _NAMES.split()]
        _ptrace(_SET_REGISTERS, self.tid, data=self._raw)
        self.registers = registers

    def blocked_signals(self) -> int:
        """Its own mask, and not one that ppoll or sigsuspend has set for the while."""
        mask = ffi.new("uint64_t *")
        _ptrace(_GET_MASK, self.tid, _WORD, mask)
        return int(mask[0])

    def block_signals(self, signals: int) -> None:
        mask = ffi.new("uint64_t *", signals)
        _ptrace(_SET_MASK, self.tid, _WORD, mask)

    def rseq_area(self) -> int | None:
        """The address of its struct rseq, or 0. None before Linux 5.13, which does not tell."""
        configuration = ffi.new("uint64_t[3]")
        try:
            _ptrace(_GET_RSEQ, self.tid, ffi.sizeof(configuration), configuration)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return None
        return int(configuration[0])


class Memory:
    """Of a stopped thread. Many kernels let only its tracer write to code, and only by its own
    /proc/TID/mem; some not even so."""

    def __init__(self, tid: int) -> None:
        self._tid, self._descriptor = tid, os.open(f"/proc/{tid}/mem", os.O_RDWR)

    def close(self) -> None:
        os.close(self._descriptor)

    def read(self, address: int, size: int) -> bytes:
        """Less where a mapping ends."""
        if not (data := os.pread(self._descriptor, size, address)) and size:
            raise ProcessLookupError(errno.ESRCH, "it has ended")
        return data

    def write(self, address: int, data: bytes) -> None:
        with suppress(OSError):
            if os.pwrite(self._descriptor, data, address) == len(data):
                return
        before, after = address % _WORD, -(address + len(data)) % _WORD
        data = self.read(address - before, before) + data + self.read(address + len(data), after)
        for index, (word,) in enumerate(struct.iter_unpack("<Q", data)):
            _ptrace(_POKE, self._tid, address - before + index * _WORD, word)


class _Tracer:
    def __init__(self, target: Target, only: int | None) -> None:
        self._target, self._only = target, only
        self._seized: list[int] = []
        self._stopped: list[Stopped] = []
        self.id = 0

    def _seize(self, tid: int) -> None:
        execution = None
        while True:
            try:
                _ptrace(_SEIZE, tid)
                break
            except OSError:
                if not is_alive(tid):
                    return
                # It fails on a thread that an exec has just ended, whose id is then another's.
                execution, earlier = self._target.execution(), execution
                if execution == earlier:
                    raise
        self._seized.append(tid)
        with suppress(ProcessLookupError):
            _ptrace(_INTERRUPT, tid)

    def _await_stop(self, tid: int, deadline: float) -> None:
        """Or its end."""
        info, nap = ffi.new("int[]", _SIGINFO_INTS), _FIRST_NAP
        while True:
            with suppress(ProcessLookupError):
                _ptrace(_GET_SIGNAL, tid, data=info)
                self._stopped.append(Stopped(tid, info[0], info[2]))
                return
            if nap == _LONGEST_NAP:
                if not is_alive(tid) or self._target.status(tid).get("TracerPid", "0") == "0":
                    return
                if time.monotonic() > deadline:
                    raise TimeoutError(errno.ETIMEDOUT, "a thread is held up in the kernel")
            time.sleep(nap)
            nap = min(2 * nap, _LONGEST_NAP)

    def _stop(self) -> None:
        tried, deadline = set[int](), time.monotonic() + _PATIENCE_SECONDS
        while new := {*([self._only] if self._only else self._target.threads())} - tried:
            tried |= new
            first, failure = len(self._seized), None
            try:
                for tid in sorted(new):
                    self._seize(tid)
            except OSError as error:
                failure = error
            # Even after a failure: each that was interrupted may have an EINTR to be undone.
            for tid in self._seized[first:]:
                try:
                    self._await_stop(tid, deadline)
                except TimeoutError as error:
                    failure = error
            if failure:
                raise failure

    def run(self, act: Callable[[list[Stopped], Memory], _Result]) -> _Result:
        self.id = threading.get_native_id()
        try:
            self._stop()
            if not self._stopped:
                raise ProcessLookupError(errno.ESRCH, "it has ended")
            memory = Memory(self._stopped[0].tid)
            try:
                return act(self._stopped, memory)
            finally:
                memory.close()
        finally:
            for thread in self._stopped:
                with suppress(ProcessLookupError):
                    _ptrace(_DETACH, thread.tid, data=thread.signal)
                    self._seized.remove(thread.tid)

    def reap(self) -> None:
        """An exec waits for the threads that it has killed, and PTRACE_SEIZE waits for the exec."""
        for tid in self._seized[:]:
            if tid != self._target.pid and not is_alive(tid):
                with suppress(ChildProcessError):
                    os.waitpid(tid, os.WNOHANG | _ALL_THREADS)

    def await_release(self) -> None:
        """Python counts a thread as ended a moment before the kernel does."""
        while self._seized and os.path.exists(f"/proc/self/task/{self.id}"):
            time.sleep(_FIRST_NAP)


def while_stopped(
    target: Target, act: Callable[[list[Stopped], Memory], _Result], only: int | None = None
) -> _Result:
    """Calls `act` with all the living threads, or `only` that one. The process may have executed
    another program since it was last looked at. Raises OSError."""
    tracer = _Tracer(target, only)
    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(tracer.run, act)
        while wait([outcome], _REAPING_SECONDS).not_done:
            tracer.reap()
    tracer.await_release()
    return outcome.result()
