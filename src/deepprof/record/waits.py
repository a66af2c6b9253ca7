"""Keeping up with the time that recorded invocations spend off the CPU.

The kernel says when a thread left and came back; the runtime marks an invocation when it has ended.
Both have little room, so they are read often, and an absence is held until its invocation's marks.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from deepprof.profile import histogram
from deepprof.profile.merge import by_node_and
from deepprof.profile.model import WAIT, Table, table
from deepprof.record.arena import Arena, CorruptError
from deepprof.record.channel import Channel
from deepprof.record.clock import Clock
from deepprof.record.layout import ffi, struct
from deepprof.record.placing import PLACED, Marks, place
from deepprof.record.switches import ABSENCE, Switches

_MOST_HELD = 1_000_000
_MOST_MARKS = 1 << 14
_MOST_PIECES = 64


@dataclass
class RecorderWaits:
    """Nodes are numbered as in the recorder."""

    read: int = 0
    unmarked: int = 0
    sums: list[Table] = field(default_factory=lambda: [table(WAIT)])
    of_kept: list[Table] = field(default_factory=lambda: [table(PLACED)])
    """The absences of the invocations whose timelines were kept."""

    def by_band(self) -> Table:
        self.sums[:] = [by_node_and(np.concatenate(self.sums), "band")]
        return self.sums[0].copy()

    def along(self, opened: Table) -> Table:
        """The absences of the timelines that are still kept. It forgets the others'."""
        rows = np.concatenate(self.of_kept)
        self.of_kept[:] = [rows[np.isin(rows["opened"], opened)]]
        return self.of_kept[0]


class Waits:
    def __init__(self, switches: Switches, channel: Channel, clock: Clock) -> None:
        self.recorders: dict[int, RecorderWaits] = {}
        """By their offsets."""
        self.fill = 0.0
        """Of the fullest ring, at the last look."""
        self._switches, self._channel, self._clock = switches, channel, clock
        self._held = table(ABSENCE)
        self._seen = self._unseen = 0
        channel.header.wants_marks = 1

    @property
    def seen(self) -> float:
        """The share of the long invocations whose switches are known."""
        return 1 - self._unseen / max(self._seen + self._unseen, 1)

    def _read_marks(self, arena: Arena, at: int, recorder: Any) -> Marks | None:
        own = self.recorders.setdefault(at, RecorderWaits())
        unmarked = int(recorder["unmarked"]) % 2**40
        self._unseen, own.unmarked = self._unseen + max(unmarked - own.unmarked, 0), unmarked
        if not (ring_at := int(recorder["marks_at"])):
            return None
        capacity, written = arena.record("dp_marks", ring_at).item()
        if not 0 <= written - own.read <= capacity <= _MOST_MARKS:
            raise CorruptError
        if written == own.read:
            return None
        size, start = struct("dp_mark").itemsize, ring_at + struct("dp_marks").itemsize
        first, count = own.read % capacity, written - own.read
        data = arena.read(start + first * size, min(count, capacity - first) * size)
        data += arena.read(start, count * size - len(data))
        own.read, self.fill = written, max(self.fill, count / _MOST_MARKS)
        read_at = at + ffi.offsetof("struct dp_recorder", "marks_read")
        self._channel.write(read_at, written.to_bytes(8, "little"))
        return Marks.of(np.frombuffer(data, struct("dp_mark")))

    def _absences_of(self, marks: Marks, tids: Table) -> Table:
        wanted = np.unique(marks.rows["tid"][marks.invocations])
        first, end = (np.searchsorted(tids, wanted, side) for side in ("left", "right"))
        lengths = end - first
        places = np.arange(lengths.sum()) + np.repeat(end - np.cumsum(lengths), lengths)
        return np.asarray(self._held[places])

    def _add(self, own: RecorderWaits, marks: Marks, tids: Table) -> None:
        unseen = np.zeros(len(marks.opened), np.bool_)
        for start, end in self._switches.gaps:
            unseen |= (marks.opened < end) & (marks.ended > start)
        self._unseen += int(unseen.sum())
        self._seen += int((~unseen).sum())
        absences = self._absences_of(marks, tids)
        if not len(absences):
            return
        placed = place(marks, absences)
        usable = (placed["band"] < histogram.BANDS) & (placed["node"] < 2**31)
        placed = placed[usable & ~np.isin(placed["opened"], marks.opened[unseen])]
        if not len(placed):
            return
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

    def _let_go(self, now: int, began: dict[int, int]) -> None:
        """Holds on to what an invocation that is open, or yet to begin, may claim."""
        held, gaps = self._held, self._switches.gaps
        tids, since = np.array(sorted([*began.items(), (2**32, now)]), np.int64).T
        at = np.searchsorted(tids, held["tid"])
        held = held[held["back"] >= np.where(tids[at] == held["tid"], since[at], now)]
        if len(held) > _MOST_HELD:
            gaps.append((int(held["left"].min()), int(held["left"].min()) + 1))
            held = held[held["tid"] != held["tid"][held["left"].argmin()]]
        self._held = held
        gaps[:] = [gap for gap in gaps if gap[1] >= since.min()][-_MOST_PIECES:]

    def catch_up(self, arena: Arena, now: int, recorders: Iterable[tuple[int, Any]]) -> None:
        """`recorders` has all that existed at `now`, in ticks, as they were after it."""
        marked, began, self.fill = [], {}, 0.0
        for at, recorder in recorders:
            if recorder["began"]:
                began[int(recorder["tid"]) % 2**31] = min(int(recorder["began"]), now)
            try:
                if marks := self._read_marks(arena, at, recorder):
                    marked.append((self.recorders[at], marks))
            except CorruptError:
                self._unseen += 1
        # Read second, the kernel's records are whole for every invocation that has been marked.
        held = np.concatenate([self._held, self._switches.drain()])
        self._held = held[np.argsort(held["tid"], kind="stable")]
        self.fill = max(self.fill, self._switches.fill)
        tids = np.ascontiguousarray(self._held["tid"])
        for own, marks in marked:
            self._add(own, marks, tids)
        self._let_go(now, began)

    def close(self) -> None:
        self._switches.close()
