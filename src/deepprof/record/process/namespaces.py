"""Processes in a container, which have pids and sockets of their own."""

import contextlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor

from deepprof.record.process.lineage import all_pids
from deepprof.record.process.liveness import living_folder
from deepprof.record.shared.layout import ffi, libc


def _namespace(pid: int, kind: str) -> str:
    try:
        return os.readlink(f"{living_folder(pid)}/ns/{kind}")
    except OSError:
        return ""


def _inner(tid: int) -> int:
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{tid}/status", "rb") as status:
        return int(status.read().split(b"\nNSpid:")[1].partition(b"\n")[0].split()[-1])
    return 0


class Numbering:
    """Between deepprof's pids and those of one process's namespace, which the runtime writes."""

    def __init__(self, pid: int) -> None:
        self.is_nested = _inner(pid) not in (0, pid)
        self._namespace = _namespace(pid, "pid")
        self._inner: dict[int, int] = {}
        self._outer: dict[int, int] = {}

    def covers(self, pid: int) -> bool:
        return _namespace(pid, "pid") == self._namespace

    def inner(self, tid: int) -> int:
        """0 for a thread that ended before it was first asked for."""
        if tid not in self._inner:
            self._inner[tid] = _inner(tid)
        return self._inner[tid]

    def outer(self, pid: int) -> int:
        """0 for a process that has ended."""
        if not self.is_nested:
            return pid
        if _inner(self._outer.get(pid, 0)) != pid:
            self._outer = {_inner(outer): outer for outer in all_pids() if self.covers(outer)}
        return self._outer.get(pid, 0) if pid else 0


def socket_beside(pid: int) -> socket.socket:
    """A Unix socket in the process's network namespace. Raises OSError."""

    def entering() -> socket.socket:
        with open(f"{living_folder(pid)}/ns/net", "rb") as namespace:
            if libc.setns(namespace.fileno(), 0) < 0:
                raise OSError(ffi.errno, "only root can enter its network namespace")
        return socket.socket(socket.AF_UNIX)

    if _namespace(pid, "net") == _namespace(int(os.readlink("/proc/self")), "net"):
        return socket.socket(socket.AF_UNIX)
    with ThreadPoolExecutor(1) as thread:  # which stays in that namespace until it ends
        return thread.submit(entering).result()
