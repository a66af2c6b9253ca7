"""Whether a process that is not our child is still there."""

import os

from deepprof.record.shared.channel import MEMFD_NAME

_THREADS = 17


def stat_fields(pid: int) -> list[bytes]:
    """Those of /proc/PID/stat from its state on. Empty once it has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read(4096).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []


def is_running(pid: int) -> bool:
    if fields := stat_fields(pid):
        # A process shows as a zombie once its first thread has ended, though others may go on.
        return fields[0] != b"Z" or int(fields[_THREADS]) > 1
    return os.path.exists(f"/proc/{pid}")  # but is not ours to look at


def has_runtime(pid: int) -> bool:
    """False once it has executed a program that was not followed, or its recording is over."""
    try:
        with open(f"/proc/{pid}/maps", "rb") as maps:
            mappings = maps.read()
    except PermissionError:
        return True
    except OSError:
        return False
    return f"/memfd:{MEMFD_NAME} ".encode() in mappings or not mappings
