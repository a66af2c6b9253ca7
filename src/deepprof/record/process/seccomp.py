"""Noticing a filter on a process's system calls, which may kill it for one of the runtime's."""

import os
import signal
from contextlib import closing

from deepprof.errors import DeepprofError
from deepprof.record.process.target import Target

_STRICT, _FILTERED = "1", "2"
_ADVICE = "the manual's limits.md lists the system calls that the filter has to allow"


def _filters(target: Target) -> int:
    """The most that any thread has."""
    statuses = map(target.status, target.threads())
    counts = (s.get("Seccomp_filters", 1) for s in statuses if s.get("Seccomp") == _FILTERED)
    return max(map(int, counts), default=0)


def refuse_if_strict(target: Target) -> None:
    if any(target.status(tid).get("Seccomp") == _STRICT for tid in target.threads()):
        raise DeepprofError(
            f"process {target.pid} is in seccomp's strict mode, so the runtime would kill it",
            "start it without that sandbox",
        )


def notice(target: Target) -> str:
    """Empty unless it has more filters than deepprof, which shares those of a container."""
    if not (filters := _filters(target)):
        return ""
    with closing(Target(os.getpid())) as own:
        if filters <= _filters(own):
            return ""
    return (
        f"process {target.pid} has a seccomp filter, which may kill it for a system call of the "
        f"runtime\n  {_ADVICE}"
    )


def death(target: Target) -> str:
    """Empty unless it is known to have been killed by a filter."""
    if target.fatal_signal() != signal.SIGSYS:
        return ""
    return (
        f"process {target.pid} was killed by SIGSYS: its seccomp filter forbids a system call, "
        f"probably one of the runtime's\n  {_ADVICE}"
    )
