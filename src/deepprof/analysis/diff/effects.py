"""What each change adds to an invocation, on the machine as it was for the old profile."""

import numpy as np

from deepprof.analysis.diff.count_changes import count_changes
from deepprof.analysis.diff.noise import Assumed, Measured
from deepprof.analysis.diff.path_statistics import Floats, ratio, subtree_sums, sums_by
from deepprof.analysis.diff.sides import Sides
from deepprof.analysis.diff.time_changes import time_changes
from deepprof.model import tree

# Time that moved to another name counts as the same time if it is within this share of itself.
_MOVED_DRIFT = 0.35


class Effects:
    """Arrays have an item for each path. An effect is at the path where its change begins."""

    def __init__(self, sides: Sides) -> None:
        pairing, old, new = sides.pairing, sides.before, sides.after
        self.sides, self.pairing, self.old, self.new = sides, pairing, old, new
        self._count = len(pairing.parent)
        self._shared = shared = (old.calls > 0) & (new.calls > 0)
        self.counts = counts = count_changes(sides)
        old_rate, new_rate = old.rate, new.rate
        self.base_ns = sums_by(pairing.root, old_rate * old.own_ns, self._count)
        """At each root."""
        # A caller's change that is not certain may undo a callee's that is.
        bounds = np.minimum(old_rate, new_rate), np.maximum(old_rate, new_rate)
        self.rate = rate = np.clip(old_rate * counts.growth, *bounds) * shared
        # The raw time of a folded path has more hooks in it on one side.
        steady = (counts.growth == 1) & ~sides.folded
        self.noise = (Measured if min(sides.run_counts) > 1 else Assumed)(sides, rate, steady)
        self.owner = time_changes(pairing, self.noise, shared, self.base_ns)
        gaps, told = self.noise.gap_ns, self.owner >= 0
        new_ns = (new.own_ns - new.blocked_ns) / max(self.noise.machine, 1) + new.blocked_ns
        self.after_ns = np.where(shared, np.maximum(old.own_ns + ratio(gaps, rate), 0), new_ns)
        """The new self time of a call, by the same estimate as the changes."""
        self.time_ns = sums_by(self.owner[told], gaps[told], self._count)
        self.count_ns = np.zeros(self._count)
        """Of new and vanished paths too, whether certain or not."""
        self.moved_ns = np.zeros(self._count)
        """At a caller: what offsets its new and vanished callees."""
        if counts.differs.any():
            self._add_counts(old_rate, gaps * ~told)
            self._add_moves(gaps * ~told)
        certain_ns = self.count_ns * counts.certain + self.time_ns + self.moved_ns
        self.change_ns = sums_by(pairing.root, certain_ns, self._count)
        """At each root."""
        measured_ns = sums_by(pairing.root, new_rate * new.own_ns, self._count) - self.base_ns
        self.excused_ns = measured_ns - self.change_ns
        """At each root: the rest of the measured change."""
        self.stalled_ns = new_rate * new.stalled_ns - old_rate * old.stalled_ns
        """The change in the stalls that are left out."""

    def _add_counts(self, old_rate: Floats, unproven: Floats) -> None:
        old, new, counts, shared = self.old, self.new, self.counts, self._shared
        added = (self.rate - old_rate) * old.own_ns + new.rate * self.after_ns * (old.calls == 0)
        origin = tree.nearest_marked(
            self.pairing.parent, counts.certain | (counts.differs & ~shared)
        )
        self.count_ns = sums_by(origin, added, self._count) * counts.differs
        # The same work cut into more calls is no change, even if each is not provably shorter.
        offset = sums_by(origin, unproven, self._count) * shared
        offset = _against(self.count_ns, offset)
        kept = 1 - ratio(np.abs(offset), np.abs(self.count_ns))
        self.count_ns += offset + self._handed_up(old_rate, origin, kept)

        at = np.flatnonzero(counts.differs & shared & ~counts.certain)
        callers = self.pairing.parent[at]
        growth = new.calls[at] * old.calls[callers] / (old.calls[at] * new.calls[callers])
        total_ns = subtree_sums(self.pairing.parent, old_rate * old.own_ns)
        self.count_ns[at] = (growth - 1) * total_ns[at]

    def _handed_up(self, old_rate: Floats, origin: tree.Integers, kept: Floats) -> Floats:
        """Under a changed count, part of the added time is due to a change further up."""
        parent = self.pairing.parent
        at = np.flatnonzero(self.counts.certain & self._shared)
        total_ns = subtree_sums(parent, old_rate * self.old.own_ns * self._shared * kept[origin])
        due = (ratio(self.rate, old_rate)[parent[at]] - 1) * total_ns[at]
        return sums_by(origin[parent[at]], due, self._count) - sums_by(at, due, self._count)

    def _add_moves(self, unproven: Floats) -> None:
        """A function that is renamed, or no longer inlined, brings a new path but no new time."""
        parent = self.pairing.parent
        at = np.flatnonzero(self.counts.certain & ~self._shared)
        gained, lost = (
            sums_by(parent[at], np.maximum(sign * self.count_ns[at], 0), self._count)
            for sign in (1, -1)
        )
        own = _against(gained - lost, unproven)
        told = self.time_ns * (self.time_ns * (gained - lost) < 0)
        moved = np.minimum(gained + np.maximum(own + told, 0), lost - np.minimum(own + told, 0))
        left = gained - lost + own + told
        self.moved_ns = own - left * (np.abs(left) < _MOVED_DRIFT * moved)


def _against(change: Floats, offset: Floats) -> Floats:
    """As much of `offset` as works against `change` without reversing it."""
    return np.clip(offset, np.minimum(-change, 0), np.maximum(-change, 0))
