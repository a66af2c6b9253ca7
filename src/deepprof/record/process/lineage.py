"""Which processes descend from which."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable

from deepprof.record.process.liveness import is_running, stat_fields


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def threads_of(pid: int) -> list[int]:
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def parent_of(pid: int) -> int:
    """0 if it has none, or has gone."""
    return int(fields[1]) if (fields := stat_fields(pid)) else 0


def with_descendants(tops: Iterable[int]) -> list[int]:
    """The living ones, parents first. deepprof itself may be a descendant, and is left out."""
    children = defaultdict[int, list[int]](list)
    for pid in all_pids():
        children[parent_of(pid)].append(pid)
    found = list(tops)
    for pid in found:
        found += [child for child in children.pop(pid, ()) if child != os.getpid()]
    return list(filter(is_running, dict.fromkeys(found)))


def topmost(pids: Collection[int]) -> list[int]:
    """Those that descend from none of the others."""

    def is_top(pid: int) -> bool:
        while (pid := parent_of(pid)) and pid not in pids:
            pass
        return not pid

    return list(filter(is_top, pids))
