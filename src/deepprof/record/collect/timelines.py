"""Reading the timelines that one recorder has kept."""

from typing import Any, NamedTuple

import numpy as np

from deepprof.model.profile import CALL, CAPTURE, EVENT, SWITCH, TIMELINE, Kept, Table, table
from deepprof.record.collect.functions import FunctionTable
from deepprof.record.collect.waits import RecorderWaits
from deepprof.record.shared.arena import Arena, CorruptError
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import runtime, struct
from deepprof.record.shared.values import shown

_REASONS = np.zeros(runtime.DP_KEEP_KINDS, np.int32)
for _reason in Kept:
    _REASONS[getattr(runtime, f"DP_KEEP_{_reason.name}")] = _reason


class Timelines(NamedTuple):
    timelines: Table
    calls: Table
    switches: Table
    events: Table
    captures: Table


def _switches(timelines: Table, opened: Table, waits: RecorderWaits, clock: Clock) -> Table:
    """Also fills in the timelines' counts of them, and the CPUs that they began on."""
    placed, order = waits.along(opened), np.argsort(opened)
    owner = order[np.searchsorted(opened[order], placed["opened"])]
    in_turn = np.lexsort((placed["start"], owner))
    placed, owner = placed[in_turn], owner[in_turn]
    timelines["switch_count"] = np.bincount(owner, minlength=len(timelines))
    switched, first = np.unique(owner, return_index=True)
    timelines["cpu"][switched] = placed["was_on"][first]
    start = clock.ns(placed["start"])
    return table(
        SWITCH,
        start_ns=start,
        duration_ns=clock.ns(placed["start"] + placed["ticks"]) - start,
        **{column: placed[column] for column in ("node", "preempted", "cpu")},
    )


def _read_arrays(arena: Arena, records: Table, name: str) -> Table:
    layout = struct(f"dp_{name}")
    spans = zip(records[f"{name}s_at"].tolist(), records[f"{name}_count"].tolist(), strict=True)
    return np.frombuffer(
        b"".join([arena.read(at, count * layout.itemsize) for at, count in spans]), layout
    )


def _texts(rows: Table, column: str) -> Table:
    return np.frombuffer(rows[column].tobytes(), f"S{rows.dtype[column].itemsize}")


def _events(arena: Arena, records: Table, clock: Clock) -> Table:
    notes = _read_arrays(arena, records, "note")
    since = notes["when"] - np.repeat(records["opened"], records["note_count"])
    return table(
        EVENT,
        node=notes["node"] % 2**31,
        kind=np.minimum(notes["kind"], runtime.DP_NOTE_ARGUMENT),
        start_ns=clock.ns(since.astype(np.int64)),
        value=notes["value"].astype(np.int64),
        size=np.minimum(notes["size"], 2**48),
        payload=_texts(notes, "payload"),
    )


def _captures(arena: Arena, record: Any, functions: FunctionTable) -> list[tuple[int, int, int]]:
    wanted, layout = functions.subjects.captures, struct("dp_value")
    data = arena.read(int(record["captures_at"]), len(wanted) * layout.itemsize)
    readings = functions.subject_of(int(record["function"])).captures
    return [
        (
            int(record["root"]) % 2**31,
            functions.text(one.text),
            functions.text(shown(reading, value)),
        )
        for one, reading, value in zip(wanted, readings, np.frombuffer(data, layout), strict=False)
        if reading
    ]


def read_timelines(
    arena: Arena,
    recorder: Any,
    clock: Clock,
    pid: int,
    waits: RecorderWaits,
    functions: FunctionTable,
) -> Timelines:
    """Calls and switches are in the order that they began."""
    every = arena.items("dp_timeline", recorder["newest_timelines"])
    if (every["keep"] >= len(_REASONS)).any():
        raise CorruptError
    # An invocation that several policies want has a record for each: take the fullest.
    places = np.flatnonzero(every["serial"])
    places = places[np.lexsort((~every["call_count"][places], every["serial"][places]))]
    _, first, group = np.unique(every["serial"][places], return_index=True, return_inverse=True)
    records = every[places[first]]
    timelines = table(
        TIMELINE,
        node=records["root"] % 2**31,
        pid=pid,
        tid=records["tid"] % 2**31,
        start_ns=clock.ns(records["opened"].astype(np.int64) - clock.origin),
        duration_ns=clock.ns(records["ticks"]),
        shortest_ns=clock.ns(records["shortest"]),
        call_count=records["call_count"],
        cpu=np.maximum(records["cpu"].astype(np.int32), -1),
        thread_name=_texts(records, "thread_name"),
        tag=_texts(records, "tag"),
        event_count=records["note_count"],
        events_dropped=records["notes_dropped"] % 2**48,
        request=records["request"] % 2**32,
    )
    captured = {
        at: _captures(arena, records[at], functions)
        for at in np.flatnonzero(records["captures_at"]).tolist()
    }
    timelines["capture_count"][list(captured)] = [len(own) for own in captured.values()]
    reasons = _REASONS[every["keep"][places]]
    np.bitwise_or.at(timelines["kept_as"], group, reasons)
    sampled = reasons == Kept.SAMPLE
    timelines["sample_rank"][group[sampled]] = every["rank"][places[sampled]] % 2**63

    raw, events = _read_arrays(arena, records, "call"), _events(arena, records, clock)
    owner = np.repeat(np.arange(len(records)), records["call_count"])
    since = (raw["opened"] - records["opened"][owner]).astype(np.int64)
    start = clock.ns(since)
    calls = table(
        CALL,
        node=raw["node"] % 2**31,
        start_ns=start,
        duration_ns=np.maximum(clock.ns(since + raw["ticks"].astype(np.float64)) - start, 0),
    )
    # They were written as they ended, so of two that began together the later is the outer.
    order = np.lexsort((-np.arange(len(raw)), since, owner))

    # The program may have rewritten a record while its calls were being read.
    again = arena.items("dp_timeline", recorder["newest_timelines"])
    if len(again) < len(every):
        raise CorruptError
    steady = again["serial"][places[first]] == records["serial"]
    timelines = timelines[steady]
    switches = _switches(timelines, records["opened"][steady].astype(np.int64), waits, clock)
    events = events[np.repeat(steady, records["note_count"])]
    captures = np.array([row for at, own in captured.items() if steady[at] for row in own], CAPTURE)
    return Timelines(timelines, calls[order[steady[owner]]], switches, events, captures)
