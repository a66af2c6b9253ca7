"""Sending a thread through bootstrap.S, and putting it back as it was.

It is stopped twice. In between, its signals are blocked. At the second stop it gets back the
registers of the first, with the kernel's note of a system call that was broken off. So it is the
kernel that decides between making that call again and EINTR, as signal(7) describes.
"""

import os
import struct
import time
from contextlib import suppress
from typing import Any

from deepprof.record.process import ptrace
from deepprof.record.process.liveness import stat_fields
from deepprof.record.process.target import Target

_RED_ZONE = 128
_ARRIVAL = struct.Struct("<4Q")
"""Where to go on, the signal mask, the token, and whether a handler ends the system call there."""
_TOKEN_AT = 16
_SENT, _CREATING, _PARKED = range(3)
"""What the thread has added to its token."""
_ALL_BUT_SETXID = 0xFFFFFFFEFFFFFFFF
_RSEQ_SECTION_AT, _RSEQ_SECTION = 8, struct.Struct("<8x3Q")
_PATIENCE_SECONDS = 10
# Starting a thread takes a thousandth of this, unless the borrowed one holds a lock that it needs.
_STUCK_SECONDS = 0.02
_NAP_SECONDS = 0.0002


def _out_of_rseq(thread: ptrace.Stopped, memory: ptrace.Memory) -> ptrace.Registers:
    """A critical section that is interrupted must be aborted: see rseq(2). The kernel would find
    the thread in the bootstrap, and take it to have left the section."""
    area = thread.rseq_area()
    if area and (section := int.from_bytes(memory.read(area + _RSEQ_SECTION_AT, 8), "little")):
        start, size, abort = _RSEQ_SECTION.unpack(memory.read(section, _RSEQ_SECTION.size))
        if start <= thread.registers["rip"] < start + size:
            return thread.registers | {"rip": abort}
    return thread.registers


class Loan:
    def __init__(
        self, target: Target, thread: ptrace.Stopped, memory: ptrace.Memory, head: Any, code: range
    ) -> None:
        """Sends the thread to the bootstrap, which is at `code` and begins with `head`. deepprof
        may be killed after any of these steps."""
        self._target, self._tid, self._head, self._code = target, thread.tid, head, code
        self._registers, self._mask = _out_of_rseq(thread, memory), thread.blocked_signals()
        self._token = int.from_bytes(os.urandom(7), "little")
        self._stack = self._registers["rsp"] - _RED_ZONE - _ARRIVAL.size
        alone = ptrace.restarted(self._registers)
        ends = ptrace.ends_at_a_handler(self._registers)
        memory.write(self._stack, _ARRIVAL.pack(alone["rip"], self._mask, self._token, ends))
        thread.store(alone | {"rip": code.start + head.entry, "rsp": self._stack})
        thread.block_signals(_ALL_BUT_SETXID)

    def _stage(self) -> int | None:
        """None once it has left by itself, or has ended."""
        with suppress(OSError), open(f"/proc/{self._tid}/mem", "rb", buffering=0) as memory:
            word = os.pread(memory.fileno(), 8, self._stack + _TOKEN_AT)
            if _SENT <= (stage := int.from_bytes(word, "little") - self._token) <= _PARKED:
                return stage
        return None

    def _state(self) -> tuple[bytes, float]:
        """With its CPU time in seconds."""
        if not (fields := stat_fields(self._target.pid, self._tid)):
            return b"X", 0
        return fields[0], (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _call_back(self, spinning: bool) -> bool:
        def act(threads: list[ptrace.Stopped], _: ptrace.Memory) -> bool:
            registers = threads[0].registers
            is_inside = self._stage() == _CREATING and registers["rip"] not in self._code
            if not is_inside or not (spinning or ptrace.is_waiting(registers)):
                return False
            way_back = self._code.start + self._head.way_back
            frame = self._stack - self._head.frame_bytes
            threads[0].store(registers | {"rip": way_back, "rbp": frame, "call": -1})
            return True

        return ptrace.while_stopped(self._target, act, self._tid)

    def await_creation(self) -> bool:
        """False if it was called back from pthread_create, where it may have been waiting for a
        lock that it holds itself."""
        began, spun_at = time.monotonic(), self._state()[1] + _STUCK_SECONDS
        is_called_back = False
        while self._stage() in (_SENT, _CREATING) and time.monotonic() < began + _PATIENCE_SECONDS:
            state, cpu_seconds = self._state()
            spinning = cpu_seconds > spun_at
            stuck = spinning or (state == b"S" and time.monotonic() > began + _STUCK_SECONDS)
            if stuck and not is_called_back:
                is_called_back = self._call_back(spinning)
            time.sleep(_NAP_SECONDS)
        return not is_called_back

    def give_back(self) -> None:
        def act(threads: list[ptrace.Stopped], _: ptrace.Memory) -> bool:
            [thread] = threads
            # It could also be in glibc's handler for setuid.
            if done := self._stage() == _PARKED and thread.registers["rip"] in self._code:
                thread.block_signals(self._mask)
                thread.store(self._registers)
            return done

        with suppress(OSError):  # it then leaves by itself
            while self._stage() == _PARKED:
                if ptrace.while_stopped(self._target, act, self._tid):
                    return
                time.sleep(_NAP_SECONDS)
