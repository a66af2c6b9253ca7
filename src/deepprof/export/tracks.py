"""The threads that have timelines, numbered so that no two share a track in a trace viewer."""

import itertools
import os
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from deepprof.profile.model import Profile
from deepprof.profile.tree import Integers
from deepprof.text import decoded

_PAST_LINUX_IDS = 5_000_000


class Track(NamedTuple):
    part: int
    pid: int
    tid: int
    process_name: str
    thread_name: str
    timelines: Integers
    """Its rows of the table, in the order that they began."""


def _numbers(owners: list[tuple[int, int, int]]) -> dict[tuple[int, int, int], int]:
    """Each (part, pid, tid) keeps its tid, unless an earlier one has it.

    Perfetto looks threads up by tid alone, and takes a pid for the tid of a main thread.
    """
    real, taken = {tid for _, _, tid in owners}, set[int]()
    spare = (number for number in itertools.count(_PAST_LINUX_IDS) if number not in real)
    numbers = {}
    for owner in dict.fromkeys(owners):
        numbers[owner] = next(spare) if owner[2] in taken else owner[2]
        taken.add(owner[2])
    return numbers


def tracks(profile: Profile) -> list[Track]:
    timelines = profile.tables.timelines
    order = np.lexsort([timelines[column] for column in ("start_ns", "tid", "pid", "part")])
    keys = timelines[["part", "pid", "tid"]][order]
    groups = np.split(order, np.flatnonzero(keys[1:] != keys[:-1]) + 1)
    threads = timelines[["part", "pid", "tid"]][[group[0] for group in groups]].tolist()
    numbers = _numbers([(part, pid, pid) for part, pid, _ in threads] + threads)

    programs = defaultdict[tuple[int, int], dict[str, None]](dict)  # several after an exec
    for process in profile.processes:
        programs[process.part, process.pid][os.path.basename(process.executable)] = None

    found = []
    for (part, pid, tid), group in zip(threads, groups, strict=True):
        shown_pid, shown_tid = numbers[part, pid, pid], numbers[part, pid, tid]
        program = ", ".join(programs[part, pid]) or "process"
        program += f" on {profile.run_of(part).host}" * bool(profile.parts)
        program += f" (pid {pid})" * (shown_pid != pid)
        thread = decoded(timelines["thread_name"][group[-1]]) or "thread"
        thread += f" (tid {tid})" * (shown_tid != tid)
        found.append(Track(part, shown_pid, shown_tid, program, thread, group))
    return found
