"""Calls as openings and closings that nest strictly, in a time that never runs backward."""

from collections.abc import Iterable, Iterator

import numpy as np

from deepprof.export.streaming import rows
from deepprof.model import tree
from deepprof.model.correction import true_ns
from deepprof.model.profile import Profile

Event = tuple[bool, int, int]
"""Whether it opens a call, the call's function, and nanoseconds from the start of the root."""


def _events(root: int, length: int, calls: Iterable[tuple[int, ...]]) -> Iterator[Event]:
    """Each call is its node's place and subtree size, its function, its start and its length."""
    outer: list[tuple[int, int, int, int]] = []
    first, last, function, end, now = 0, 0, root, length, 0
    yield True, root, 0
    for place, size, called, start, duration in calls:
        # A call that was not timed is missing, so the one before may be no caller of this one,
        # or may be an earlier call of its caller.
        while outer and not (first < place < last and start + (duration > 0) <= end):
            yield False, function, end
            now = end
            first, last, function, end = outer.pop()
        outer.append((first, last, function, end))
        now = min(max(now, start), end)
        first, last, function = place, place + size, called
        end = min(max(now, start + duration), end)
        yield True, function, now
    yield False, function, end
    for _, _, function, end in reversed(outer):
        yield False, function, end


class Nesting:
    def __init__(self, profile: Profile) -> None:
        self._tables = profile.tables
        self._place, self._sizes = tree.preorder(profile.tables.nodes["parent"])
        self._functions = profile.tables.nodes["function"]
        self._ends = np.cumsum(profile.tables.timelines["call_count"])

    def of_timeline(self, index: int) -> Iterator[Event]:
        timeline, end = self._tables.timelines[index], self._ends[index]
        calls = self._tables.calls[end - timeline["call_count"] : end]
        nodes = calls["node"]
        columns = (column[nodes] for column in (self._place, self._sizes, self._functions))
        below = np.flatnonzero(nodes != timeline["node"])
        return _events(
            int(self._functions[timeline["node"]]),
            int(timeline["duration_ns"]),
            rows(below, *columns, calls["start_ns"], calls["duration_ns"]),
        )

    def of_trees(self, tops: Iterable[int]) -> Iterator[Iterator[Event]]:
        """Each root's merged tree in corrected times, with siblings laid end to end."""
        parent, totals = self._tables.nodes["parent"], true_ns(self._tables.nodes)
        walk = np.argsort(self._place)
        starts = tree.side_by_side(parent, totals)
        starts -= starts[tree.nearest_marked(parent, parent < 0)]
        for top in tops:
            below = walk[self._place[top] + 1 : self._place[top] + self._sizes[top]]
            calls = rows(below, self._place, self._sizes, self._functions, starts, totals)
            yield _events(int(self._functions[top]), int(totals[top]), calls)
