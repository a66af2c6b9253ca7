"""System calls and constants that Python leaves out when it is built against an old glibc, as
conda-forge's is."""

import os
import platform
from typing import Any

from deepprof.record.shared.layout import ffi, libc

F_ADD_SEALS, F_GET_SEALS = 1033, 1034
SEAL_SEAL, SEAL_SHRINK, SEAL_GROW, SEAL_WRITE = 1, 2, 4, 8

_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2


def _call(number: int, *arguments: Any) -> int:
    result = int(libc.syscall(number, *(ffi.cast("long", argument) for argument in arguments)))
    if result < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return result


def memfd_create(name: str) -> int:
    """It can be sealed."""
    text = ffi.new("char[]", name.encode())
    return _call(_MEMFD_CREATE[platform.machine()], text, _CLOSE_ON_EXEC | _ALLOW_SEALING)


def pidfd_open(pid: int) -> int:
    return _call(_PIDFD_OPEN, pid, 0)


def pidfd_getfd(pidfd: int, descriptor: int) -> int:
    return _call(_PIDFD_GETFD, pidfd, descriptor, 0)
