"""Keeping up with the time that recorded invocations spend off the CPU.

The kernel says when a thread left and came back; the runtime gives an invocation its spans at its
end. Both have little room, so they are read often, and an absence is held until its invocation's
spans.
"""

import math
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from deepprof.model import histogram, tree
from deepprof.model.merge import by_node_and, by_text
from deepprof.model.profile import MEANWHILE, WAIT, Table, table
from deepprof.record.collect.absences import PLACED, Spans, place
from deepprof.record.kernel.switches import ABSENCE, Switches
from deepprof.record.samples.joining import Ledger, ranges
from deepprof.record.shared.arena import Arena, CorruptError
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import ffi, struct

_MOST_HELD = 1_000_000
_MOST_SPANS = 1 << 14
_MOST_PIECES = 64
_LONGEST_NS = 2.0**52
# A root that has not run for a while has the records switched on just after it begins. It counts as
# seen if no more than one part in so many is missed.
_MISSED_AT_START = 10
_LONG_OPEN_NS = 1_000_000


@dataclass
class RecorderWaits:
    """Nodes are numbered as in the recorder."""

    read: int = 0
    spans_lost: int = 0
    sums: list[Table] = field(default_factory=lambda: [table(WAIT)])
    of_kept: list[Table] = field(default_factory=lambda: [table(PLACED)])
    """The absences of the invocations whose timelines were kept."""

    beside: list[Table] = field(default_factory=lambda: [table(MEANWHILE)])
    """With the sampler's numbers of stacks and threads for texts."""
    seen: Counter[int] = field(default_factory=Counter)
    """Invocations whose switches are known, by root * BANDS + band."""
    missed: bool = False

    def by_band(self) -> Table:
        self.sums[:] = [by_node_and(np.concatenate(self.sums), "band")]
        return self.sums[0].copy()

    def meanwhile(self) -> Table:
        self.beside[:] = [by_text(np.concatenate(self.beside))]
        return self.beside[0].copy()

    def extrapolate(self, waits: Table, nodes: Table, cells: Table) -> None:
        """Takes the invocations that were missed to have waited as the rest of their band did."""
        if not self.missed:
            return
        parent = nodes["parent"]
        roots = cells[parent[cells["node"]] < 0][["node", "band", "calls"]].tolist()
        every = {node * histogram.BANDS + band: calls for node, band, calls in roots}
        keys = (
            tree.nearest_marked(parent, parent < 0)[waits["node"]] * histogram.BANDS + waits["band"]
        )
        factors = [
            max(every.get(key, 0) / (self.seen[key] or math.inf), 1) for key in keys.tolist()
        ]
        for column in ("blocked_ns", "preempted_ns"):
            waits[column] = np.minimum(waits[column] * np.array(factors), _LONGEST_NS)

    def along(self, opened: Table) -> Table:
        """The absences of the timelines that are still kept. It forgets the others'."""
        rows = np.concatenate(self.of_kept)
        self.of_kept[:] = [rows[np.isin(rows["opened"], opened)]]
        return self.of_kept[0]


class Waits:
    def __init__(
        self, switches: Switches, ledger: Ledger | None, channel: Channel, clock: Clock
    ) -> None:
        self.ledger = ledger
        self.recorders: dict[int, RecorderWaits] = {}
        """By their offsets."""
        self.any_inside = False
        """Whether a thread was in a root at the last look, or long in one before it."""
        self.any_long = False
        """Whether an invocation had been open for long at the last look."""
        self.fill = 0.0
        """Of the fullest ring, at the last look."""
        self.switches, self.executions = switches, switches.executions
        self._channel, self._clock = channel, clock
        self._held = table(ABSENCE)
        self._seen = self._unseen = 0
        channel.header.wants_spans = 1

    @property
    def seen(self) -> float:
        """The share of the long invocations whose switches are known. 0 would say that none
        were asked for."""
        return max(1 - self._unseen / max(self._seen + self._unseen, 1), sys.float_info.epsilon)

    def _read_spans(self, arena: Arena, at: int, recorder: Any) -> Spans | None:
        own = self.recorders.setdefault(at, RecorderWaits())
        spans_lost = int(recorder["spans_lost"]) % 2**40
        self._unseen, own.spans_lost = (
            self._unseen + max(spans_lost - own.spans_lost, 0),
            spans_lost,
        )
        own.missed |= spans_lost > 0
        if not (ring_at := int(recorder["spans_at"])):
            return None
        capacity, written = arena.record("dp_spans", ring_at).item()
        if not 0 <= written - own.read <= capacity <= _MOST_SPANS:
            raise CorruptError
        if written == own.read:
            return None
        size, start = struct("dp_span").itemsize, ring_at + struct("dp_spans").itemsize
        first, count = own.read % capacity, written - own.read
        data = arena.read(start + first * size, min(count, capacity - first) * size)
        data += arena.read(start, count * size - len(data))
        own.read, self.fill = written, max(self.fill, count / _MOST_SPANS)
        read_at = at + ffi.offsetof("struct dp_recorder", "spans_read")
        self._channel.write(read_at, written.to_bytes(8, "little"))
        return Spans.of(np.frombuffer(data, struct("dp_span")))

    def _absences_of(self, spans: Spans, tids: Table) -> Table:
        wanted = np.unique(spans.rows["tid"][spans.invocations])
        first, end = (np.searchsorted(tids, wanted, side) for side in ("left", "right"))
        return np.asarray(self._held[ranges(tree.integers(first), tree.integers(end))])

    def _add(self, own: RecorderWaits, spans: Spans, tids: Table) -> None:
        unseen = np.zeros(len(spans.opened), np.bool_)
        under_way = spans.opened + (spans.ended - spans.opened) // _MISSED_AT_START
        for start, end in self.switches.gaps:
            unseen |= (spans.ended > start) & ((spans.opened <= start) | (under_way < end))
        if self.ledger and len(spans.invocations):
            self.ledger.claim(spans.rows[spans.invocations], spans.ended, unseen)
            if self.ledger.sampler.spinning and len(spins := self.ledger.spins()):
                self._add_spins(self.ledger, own, spans, spins)
        self._unseen += int(unseen.sum())
        self._seen += int((~unseen).sum())
        own.missed |= bool(unseen.any())
        if unseen.all():
            return
        roots = spans.rows[spans.invocations[~unseen]]
        keys = tree.integers(roots["node"]) * histogram.BANDS + roots["band"]
        own.seen.update(dict(np.column_stack(np.unique(keys, return_counts=True)).tolist()))
        absences = self._absences_of(spans, tids)
        if not len(absences):
            return
        placed = place(spans, absences)
        usable = (placed["band"] < histogram.BANDS) & (placed["node"] < 2**31)
        placed = placed[usable & ~np.isin(placed["opened"], spans.opened[unseen])]
        if not len(placed):
            return
        if self.ledger:
            self._add_blocked(self.ledger, own, spans, placed[placed["preempted"] == 0])
        placed = placed[placed["untraced"] == 0]
        ns = self._clock.ns(placed["ticks"])
        own.sums.append(
            table(
                WAIT,
                node=placed["node"],
                band=placed["band"],
                blocked_ns=ns * (placed["preempted"] == 0),
                preempted_ns=ns * placed["preempted"],
            )
        )
        own.of_kept.append(placed[placed["kept"] != 0])
        if len(own.sums) > _MOST_PIECES:
            own.by_band()
            own.meanwhile()

    def _add_spins(self, ledger: Ledger, own: RecorderWaits, spans: Spans, spins: Table) -> None:
        spins = place(spans, spins)
        spins = spins[(spins["band"] < histogram.BANDS) & (spins["node"] < 2**31)]
        ends = spans.ended[np.searchsorted(spans.opened, spins["opened"])]
        spins["back"] = np.minimum(spins["back"], ends)
        own.beside.append(ledger.beside(spins))
        if len(own.beside) > _MOST_PIECES:
            own.meanwhile()

    def _add_blocked(
        self, ledger: Ledger, own: RecorderWaits, spans: Spans, blocked: Table
    ) -> None:
        own.beside.append(ledger.beside(blocked))
        roots = spans.rows["root"][spans.invocations][
            np.searchsorted(spans.opened, blocked["opened"])
        ]
        ledger.add_blocked(roots, blocked["band"], self._clock.ns(blocked["ticks"]))

    def _let_go(self, now: int, began: dict[int, int]) -> None:
        """Holds on to what an invocation that is open, or yet to begin, may claim."""
        held, gaps = self._held, self.switches.gaps
        tids, since = np.array(sorted([*began.items(), (2**32, now)]), np.int64).T
        at = np.searchsorted(tids, held["tid"])
        held = held[held["back"] >= np.where(tids[at] == held["tid"], since[at], now)]
        if len(held) > _MOST_HELD:
            gaps.append((int(held["left"].min()), int(held["left"].min()) + 1))
            held = held[held["tid"] != held["tid"][held["left"].argmin()]]
        self._held = held
        if self.ledger:
            self.ledger.let_go(int(since.min()))
        gaps[:] = [gap for gap in gaps if gap[1] >= since.min()][-_MOST_PIECES:]

    def catch_up(self, arena: Arena, now: int, recorders: Iterable[tuple[int, int, Any]]) -> None:
        """`recorders` has all that existed at `now`, in ticks, as they were after it: each with its
        process and its offset."""
        published, began, inside, self.fill = [], {}, [], 0.0
        for pid, at, recorder in recorders:
            if recorder["began"]:
                began[int(recorder["tid"]) % 2**31] = min(int(recorder["began"]), now)
            spans = None
            try:
                if spans := self._read_spans(arena, at, recorder):
                    published.append((self.recorders[at], spans))
            except CorruptError:
                self._unseen += 1
            if spans or recorder["began"]:
                inside.append((pid, int(recorder["tid"]) % 2**31))
        # Read second, the kernel's records are whole for every invocation that has been published.
        held = np.concatenate([self._held, absences := self.switches.drain()])
        self._held = held[np.argsort(held["tid"], kind="stable")]
        self.fill = max(self.fill, self.switches.fill)
        if ledger := self.ledger:
            ledger.sampler.note_switches(None if self.switches.was_paused else len(absences))
            ledger.hold(ledger.sampler.drain(arena, inside))
            self.fill = max(self.fill, ledger.sampler.fill)
        self.any_inside = bool(inside)
        longest_open = now - min(began.values(), default=now)
        self.any_long = longest_open * self._clock.ns_per_tick > _LONG_OPEN_NS
        tids = np.ascontiguousarray(self._held["tid"])
        for own, spans in published:
            self._add(own, spans, tids)
        self._let_go(now, began)

    def close(self) -> None:
        self.switches.close()
        if self.ledger:
            self.ledger.sampler.close()
