"""Finding the invocation and the call that each absence of a thread fell in, from their spans."""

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
            "left",
            "back",
            "untraced",
        )
    ]
)


class Spans(NamedTuple):
    """Whole invocations of one recorder, in order. Ends are in the kernel's time."""

    rows: Table
    invocations: Integers
    """Their places in `rows`."""
    opened: Integers
    ended: Integers

    @classmethod
    def of(cls, rows: Table) -> "Spans":
        places = np.flatnonzero(rows["kind"] == runtime.DP_SPAN_INVOCATION)
        rows = rows[: places[-1] + 1 if len(places) else 0]
        pauses = np.flatnonzero(rows["kind"] == runtime.DP_SPAN_PAUSE)
        paused = np.zeros(len(places), np.int64)
        np.maximum.at(paused, np.searchsorted(places, pauses), integers(rows["ticks"][pauses]))
        opened = integers(rows["opened"][places])
        return cls(rows, places, opened, opened + integers(rows["ticks"][places]) + paused)


def _recorder_time(spans: Spans, invocation: Integers, real: Integers) -> Integers:
    """The recorder's clock stands still during its own chores."""
    places = np.flatnonzero(spans.rows["kind"] == runtime.DP_SPAN_PAUSE)
    # The entry at the end belongs to no invocation, and also serves as the one before the first.
    owner = np.append(np.searchsorted(spans.invocations, places), -1)
    at, paused = (np.append(integers(spans.rows[c][places]), 0) for c in ("opened", "ticks"))
    following = np.searchsorted((at + paused)[:-1], real)
    time = real - paused[following - 1] * (owner[following - 1] == invocation)
    time = np.where(owner[following] == invocation, np.minimum(time, at[following]), time)
    length = integers(spans.rows["ticks"][spans.invocations[invocation]])
    return integers(np.clip(time, spans.opened[invocation], spans.opened[invocation] + length))


def _innermost(spans: Spans, invocation: Integers, time: Integers) -> Integers:
    """The calls are in the order that they ended, so it is the first that spans the time."""
    places = np.flatnonzero(spans.rows["kind"] != runtime.DP_SPAN_PAUSE)
    opened = integers(spans.rows["opened"][places])
    last = np.searchsorted(places, spans.invocations[invocation])
    found = np.minimum(np.searchsorted(opened + integers(spans.rows["ticks"][places]), time), last)
    searching = np.arange(len(found))
    while len(searching):
        at = found[searching]
        searching = searching[(opened[at] > time[searching]) & (at < last[searching])]
        found[searching] += 1
    return integers(spans.rows["node"][places[found]])


def place(spans: Spans, absences: Table) -> Table:
    """Those of the absences that began inside one of the invocations."""
    if not len(spans.invocations):
        return table(PLACED)
    invocation = np.searchsorted(spans.opened, absences["left"], "right") - 1
    roots = spans.rows[spans.invocations[invocation]]
    inside = (invocation >= 0) & (absences["left"] < spans.ended[invocation])
    inside &= absences["tid"] == roots["tid"]
    absences, invocation, roots = absences[inside], integers(invocation[inside]), roots[inside]
    left, back = (_recorder_time(spans, invocation, absences[end]) for end in ("left", "back"))
    placed = table(
        PLACED,
        opened=spans.opened[invocation],
        kept=roots["kept"],
        band=roots["band"],
        node=_innermost(spans, invocation, (left + back) // 2),
        start=left - spans.opened[invocation],
        ticks=back - left,
        **{column: absences[column] for column in ("preempted", "was_on", "cpu", "left", "back")},
        untraced=roots["root"] >> np.uint64(runtime.DP_UNTRACED_BIT),
    )
    return np.compress(placed["ticks"] > 0, placed)
