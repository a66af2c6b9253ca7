"""The threads that have timelines or hits, numbered so that no two share a viewer's track."""

import itertools
import os
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from deepprof.model.instrumentation import Hit
from deepprof.model.profile import Profile
from deepprof.text import decoded

_PAST_LINUX_IDS = 5_000_000


class Track(NamedTuple):
    part: int
    pid: int
    tid: int
    process_name: str
    thread_name: str
    timelines: list[int]
    """Its rows of the table, in the order that they began."""
    hits: list[Hit]
    """In order too."""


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
    timelines, held = profile.tables.timelines, profile.instrumentation
    rows = defaultdict[tuple[int, int, int], list[int]](list)
    order = np.argsort(timelines["start_ns"], kind="stable")
    for row, key in zip(
        order.tolist(), timelines[["part", "pid", "tid"]][order].tolist(), strict=True
    ):
        rows[key].append(row)
    hits = defaultdict[tuple[int, int, int], list[Hit]](list)
    for hit in sorted(held.hits, key=lambda hit: hit.time_ns):
        hits[held.points[hit.point].part, hit.pid, hit.tid].append(hit)
    threads = sorted(rows.keys() | hits.keys())
    numbers = _numbers([(part, pid, pid) for part, pid, _ in threads] + threads)

    programs = defaultdict[tuple[int, int], dict[str, None]](dict)  # several after an exec
    for process in profile.processes:
        programs[process.part, process.pid][os.path.basename(process.executable)] = None

    found = []
    for part, pid, tid in threads:
        own, own_hits = rows[part, pid, tid], hits[part, pid, tid]
        shown_pid, shown_tid = numbers[part, pid, pid], numbers[part, pid, tid]
        command = profile.run_of(part).command
        program = ", ".join(programs[part, pid] or map(os.path.basename, command[:1])) or "process"
        program += f" on {profile.run_of(part).host}" * bool(profile.parts)
        program += f" (pid {pid})" * (shown_pid != pid)
        named = decoded(timelines["thread_name"][own[-1]]) if own else own_hits[-1].thread_name
        thread = named or "thread"
        thread += f" (tid {tid})" * (shown_tid != tid)
        found.append(Track(part, shown_pid, shown_tid, program, thread, own, own_hits))
    return found
