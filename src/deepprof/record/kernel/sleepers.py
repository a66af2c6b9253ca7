"""Looks at the stack of a thread that is blocked. No timer runs for it, but /proc says where it
is."""

import os
import time

from deepprof.record.kernel.stacks import STACK_BYTES, Look


def _read(path: str, size: int, at: int = 0) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    try:
        return os.pread(descriptor, size, at)
    finally:
        os.close(descriptor)


def look_at_sleeper(pid: int, tid: int) -> Look | None:
    """None if it is running, or is not ours to look at. The thread is not stopped or woken."""
    folder = f"/proc/{pid}/task/{tid}"
    try:
        before = _read(f"{folder}/syscall", 256)
        if len(words := before.split()) < 3:
            return None
        ns, stack_pointer, pc = time.monotonic_ns(), int(words[-2], 16), int(words[-1], 16)
        stack = _read(f"{folder}/mem", STACK_BYTES, stack_pointer)
        if _read(f"{folder}/syscall", 256) != before:
            return None
    except (OSError, OverflowError):
        return None
    return Look(
        pid, tid, ns, pc, stack_pointer, 0, 0, memoryview(stack[: len(stack) // 8 * 8]).cast("Q")
    )


def thread_name(pid: int, tid: int) -> str:
    try:
        return _read(f"/proc/{pid}/task/{tid}/comm", 64).decode(errors="replace").rstrip("\n")
    except OSError:
        return ""
