"""Whether a process that is not our child is still there."""

import psutil

from deepprof.record.shared.channel import MEMFD_NAME


def is_running(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        # A process shows as a zombie once its first thread has ended, though others may go on.
        return bool(process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except (psutil.NoSuchProcess, ValueError):
        return False
    except psutil.AccessDenied:
        return True


def has_runtime(pid: int) -> bool:
    """False once it has executed a program that was not followed."""
    try:
        with open(f"/proc/{pid}/maps", "rb") as maps:
            mappings = maps.read()
    except PermissionError:
        return True
    except OSError:
        return False
    return f"/memfd:{MEMFD_NAME}".encode() in mappings or not mappings
