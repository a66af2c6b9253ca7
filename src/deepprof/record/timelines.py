"""Reading the timelines that one recorder has kept."""

from typing import Any

import numpy as np

from deepprof.profile.model import CALL, TIMELINE, Kept, Table, table
from deepprof.record.arena import Arena, CorruptError
from deepprof.record.clock import Clock
from deepprof.record.layout import runtime, struct

_REASONS = np.zeros(runtime.DP_KEEP_KINDS, np.int32)
for _reason in Kept:
    _REASONS[getattr(runtime, f"DP_KEEP_{_reason.name}")] = _reason


def _read_calls(arena: Arena, records: Table) -> Table:
    layout = struct("dp_call")
    spans = zip(records["calls_at"].tolist(), records["call_count"].tolist(), strict=True)
    return np.frombuffer(
        b"".join([arena.read(at, count * layout.itemsize) for at, count in spans]), layout
    )


def read_timelines(arena: Arena, recorder: Any, clock: Clock, pid: int) -> tuple[Table, Table]:
    """The timelines, and their calls in the order that they began."""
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
    )
    reasons = _REASONS[every["keep"][places]]
    np.bitwise_or.at(timelines["kept_as"], group, reasons)
    sampled = reasons == Kept.SAMPLE
    timelines["sample_rank"][group[sampled]] = every["rank"][places[sampled]] % 2**63

    raw = _read_calls(arena, records)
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
    return timelines[steady], calls[order[steady[owner]]]
