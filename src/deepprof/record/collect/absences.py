"""Finding the invocation and the call that each absence of a thread fell in, from their marks."""

from typing import NamedTuple

import numpy as np

from deepprof.model.profile import Table, table
from deepprof.model.tree import Integers, integers
from deepprof.record.shared.layout import runtime

# `start` counts from the invocation's `opened`; both it and `ticks` are on the recorder's clock.
PLACED = np.dtype(
    [
        (name, "i8")
        for name in (
            "opened",
            "kept",
            "band",
            "node",
            "start",
            "ticks",
            "preempted",
            "was_on",
            "cpu",
        )
    ]
)


class Marks(NamedTuple):
    """Whole invocations of one recorder, in order. Ends are in the kernel's time."""

    rows: Table
    invocations: Integers
    """Their places in `rows`."""
    opened: Integers
    ended: Integers

    @classmethod
    def of(cls, rows: Table) -> "Marks":
        places = np.flatnonzero(rows["kind"] == runtime.DP_MARK_INVOCATION)
        rows = rows[: places[-1] + 1 if len(places) else 0]
        pauses = np.flatnonzero(rows["kind"] == runtime.DP_MARK_PAUSE)
        paused = np.zeros(len(places), np.int64)
        np.maximum.at(paused, np.searchsorted(places, pauses), integers(rows["ticks"][pauses]))
        opened = integers(rows["opened"][places])
        return cls(rows, places, opened, opened + integers(rows["ticks"][places]) + paused)


def _recorder_time(marks: Marks, invocation: Integers, real: Integers) -> Integers:
    """The recorder's clock stands still during its own chores."""
    places = np.flatnonzero(marks.rows["kind"] == runtime.DP_MARK_PAUSE)
    # The entry at the end belongs to no invocation, and also serves as the one before the first.
    owner = np.append(np.searchsorted(marks.invocations, places), -1)
    at, paused = (np.append(integers(marks.rows[c][places]), 0) for c in ("opened", "ticks"))
    following = np.searchsorted((at + paused)[:-1], real)
    time = real - paused[following - 1] * (owner[following - 1] == invocation)
    time = np.where(owner[following] == invocation, np.minimum(time, at[following]), time)
    length = integers(marks.rows["ticks"][marks.invocations[invocation]])
    return integers(np.clip(time, marks.opened[invocation], marks.opened[invocation] + length))


def _innermost(marks: Marks, invocation: Integers, time: Integers) -> Integers:
    """The calls are in the order that they ended, so it is the first that spans the time."""
    places = np.flatnonzero(marks.rows["kind"] != runtime.DP_MARK_PAUSE)
    opened = integers(marks.rows["opened"][places])
    last = np.searchsorted(places, marks.invocations[invocation])
    found = np.minimum(np.searchsorted(opened + integers(marks.rows["ticks"][places]), time), last)
    searching = np.arange(len(found))
    while len(searching):
        at = found[searching]
        searching = searching[(opened[at] > time[searching]) & (at < last[searching])]
        found[searching] += 1
    return integers(marks.rows["node"][places[found]])


def place(marks: Marks, absences: Table) -> Table:
    """Those of the absences that began inside one of the invocations."""
    if not len(marks.invocations):
        return table(PLACED)
    invocation = np.searchsorted(marks.opened, absences["left"], "right") - 1
    roots = marks.rows[marks.invocations[invocation]]
    inside = (invocation >= 0) & (absences["left"] < marks.ended[invocation])
    inside &= absences["tid"] == roots["tid"]
    absences, invocation, roots = absences[inside], integers(invocation[inside]), roots[inside]
    left, back = (_recorder_time(marks, invocation, absences[end]) for end in ("left", "back"))
    placed = table(
        PLACED,
        opened=marks.opened[invocation],
        kept=roots["kept"],
        band=roots["band"],
        node=_innermost(marks, invocation, (left + back) // 2),
        start=left - marks.opened[invocation],
        ticks=back - left,
        **{column: absences[column] for column in ("preempted", "was_on", "cpu")},
    )
    return np.compress(placed["ticks"] > 0, placed)
