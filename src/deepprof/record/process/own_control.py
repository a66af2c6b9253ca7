"""Starting the runtime's control thread in this very process, where it then lies dormant."""

import contextlib
import functools
import os
import signal
import time
from typing import Any

import cffi

from deepprof.errors import DeepprofError
from deepprof.record.shared.layout import RUNTIME_PATH, runtime

_PATIENCE_SECONDS = 10
_DECLARATIONS = """
void *deepprof_serve(void *);
int pthread_create(unsigned long *, void *, void *(*)(void *), void *);
"""


@functools.cache
def _libraries() -> tuple[Any, Any, Any]:
    ffi = cffi.FFI()
    ffi.cdef(_DECLARATIONS)
    return ffi, ffi.dlopen(None), ffi.dlopen(RUNTIME_PATH)


def _is_served() -> bool:
    for tid in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):
            link = os.readlink(f"/proc/self/task/{tid}/fd/{runtime.DP_CONTROL_DESCRIPTOR}")
            if link.startswith("/memfd:deepprof-control"):
                return True
    return False


def start_control_thread() -> None:
    """Unless there is one. A deepprof that attaches then needs no ptrace."""
    if _is_served():
        return
    ffi, libc, library = _libraries()
    thread, dormant = ffi.new("unsigned long *"), ffi.cast("void *", 1)
    # The thread inherits the mask, and must take none of the program's signals.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        failed = libc.pthread_create(thread, ffi.NULL, library.deepprof_serve, dormant)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not _is_served():
        if failed or time.monotonic() > deadline:
            raise DeepprofError(
                "this process could not start a thread for the runtime",
                "that takes Linux 5.9, room under its limits, and a seccomp filter that allows",
                "close_range and memfd_create; use: deepprof run --root NAME -- python ...",
            )
        time.sleep(0.001)
