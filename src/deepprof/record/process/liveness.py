"""Whether a process that is not our child is still there."""

import os
from contextlib import suppress

from deepprof.record.shared.channel import MEMFD_NAME

_THREADS = 17


def stat_fields(pid: int, tid: int | None = None) -> list[bytes]:
    """Those of /proc/PID/stat from its state on, or of one thread. Empty once it has gone."""
    folder = f"/proc/{pid}/task/{tid}" if tid else f"/proc/{pid}"
    try:
        with open(f"{folder}/stat", "rb", buffering=0) as file:
            return file.read(4096).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []


def is_alive(tid: int) -> bool:
    """Of one thread."""
    return (stat_fields(tid, tid) or [b"X"])[0] not in b"ZX"


def living_folder(pid: int) -> str:
    """Where /proc shows its memory and files. Its own folder does not, once its first thread has
    ended."""
    if not is_alive(pid):
        with suppress(OSError, StopIteration):
            return f"/proc/{next(filter(is_alive, map(int, os.listdir(f'/proc/{pid}/task'))))}"
    return f"/proc/{pid}"


def is_running(pid: int) -> bool:
    if fields := stat_fields(pid):
        # A process shows as a zombie once its first thread has ended, though others may go on.
        return fields[0] != b"Z" or int(fields[_THREADS]) > 1
    return os.path.exists(f"/proc/{pid}")  # but is not ours to look at


def has_runtime(pid: int) -> bool:
    """False once it has executed a program that was not followed, or its recording is over."""
    try:
        with open(f"{living_folder(pid)}/maps", "rb") as maps:
            mappings = maps.read()
    except PermissionError:
        return True
    except OSError:
        return False
    return f"/memfd:{MEMFD_NAME} ".encode() in mappings or not mappings
