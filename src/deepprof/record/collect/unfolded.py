"""Folding what is left in a thread's log: the calls that it was making as it was killed, or is now.

The runtime's fold (native/tree/replay.c) can read the program's code. This one goes by places on
the stack alone, which is all that a log needs unless a call has ended unseen.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deepprof.model.profile import Table
from deepprof.record.shared.arena import CorruptError
from deepprof.record.shared.layout import runtime

_PLACE = 2**32 - 1 - runtime.DP_EVENT_KIND_MASK
_TAIL_SLEDDED = 1


@dataclass
class _Frame:
    node: int
    place: int | None
    """None in one that no event in the log can close."""
    tail: int = 0


def _flag(head: int, bit: int) -> bool:
    return bool(head >> bit & 1)


class Unfolded:
    """`nodes` is the recorder's array, and gets the log's calls and new paths."""

    def __init__(self, nodes: Table, recorder: Any, deepest: int | None) -> None:
        self._nodes, self._added = nodes, list[np.void]()
        self._paused, self._deepest = int(recorder["paused"]), deepest
        self._found: dict[tuple[int, int], int] = {}
        self._stack: list[_Frame] = []
        node = int(recorder["top"])
        if node >= len(nodes):
            raise CorruptError
        parents = nodes["parent"].tolist() if node else []
        chain = []
        while node:
            chain.append(node)
            node = parents[node]
        rows = nodes[chain[::-1]][["kind", "place", "parent"]].tolist()
        for node, (kind, place, parent) in zip(chain[::-1], rows, strict=True):
            if kind != runtime.DP_NODE_HIDDEN:
                closable = kind == runtime.DP_NODE_CALL and parent
                self._stack.append(_Frame(node, place if closable else None))
        if self._stack:
            self._stack[-1].tail = int(recorder["top_tail"])

    def _row(self, node: int) -> Any:
        known = len(self._nodes)
        return self._nodes[node] if node < known else self._added[node - known]

    def _add(self, **fields: int) -> int:
        row = np.zeros(1, self._nodes.dtype)[0]
        for name, value in fields.items():
            row[name] = value
        self._added.append(row)
        return len(self._nodes) + len(self._added) - 1

    def _callee(self, caller: int, function: int, excluded: bool) -> int:
        scope, depth = int(self._row(caller)["scope"]), len(self._stack)
        if scope >= len(self._nodes) + len(self._added):
            raise CorruptError
        if (scope, function) not in self._found:
            flat = self._row(scope)["kind"] != runtime.DP_NODE_CALL
            node = self._found[scope, function] = self._add(
                function=function,
                parent=scope,
                kind=runtime.DP_NODE_CALL,
                timed=not (flat or excluded),
            )
            hides = excluded or (self._deepest is not None and depth >= self._deepest)
            label = self._add(parent=node, kind=runtime.DP_NODE_HIDDEN) if hides else node
            self._row(node)["scope"] = scope if flat else label
        return self._found[scope, function]

    def _depth_below(self, place: int) -> int:
        """How far the top frame lies below a place; negative if above."""
        top = self._stack[-1].place
        return -1 if top is None else (place - top + 2**31) % 2**32 - 2**31

    def _close(self, place: int, including: bool, when: int, counting: bool) -> None:
        while self._depth_below(place) >= (not including):
            row = self._row(self._stack.pop().node)
            if counting and 0 < int(row["opened"]) <= when:
                row["ticks"] = (int(row["ticks"]) + when - int(row["opened"])) % 2**64
                row["timed_calls"] = (int(row["timed_calls"]) + 1) % 2**64
            row["opened"] = 0

    def _close_for_entry(self, head: int, steps: list[int], when: int, counting: bool) -> None:
        self._close(head & _PLACE, False, when, counting)
        inlined = _flag(head, runtime.DP_EVENT_NAMED_BIT)
        if not self._depth_below(head & _PLACE) and (
            inlined or self._stack[-1].tail == _TAIL_SLEDDED
        ):
            return
        for step in steps[1:]:
            self._close(step, False, when, counting)
            if not self._depth_below(step) and self._stack[-1].tail:
                return
        self._close(steps[-1] if steps else head & _PLACE, True, when, counting)

    def play(self, log: Table, counted: int) -> None:
        """The first `counted` entries are in the tree already."""
        log, times = np.split(log, 2)
        written = np.flatnonzero(log["head"])
        if not self._stack or not len(written):
            return
        events = log[: written[-1] + 1].tolist()
        module = (log["head"] >> np.uint64(runtime.DP_EVENT_MODULE_SHIFT)) % runtime.DP_MAX_MODULES
        functions = module << np.uint64(32) | log["detail"] % 2**32
        known = np.flatnonzero(np.isin(self._nodes["function"], functions[written]))
        keys = self._nodes[known][["parent", "function"]].tolist()
        self._found = dict(zip(keys, known.tolist(), strict=True))
        for at, (head, detail) in enumerate(events):
            kind, place = head & runtime.DP_EVENT_KIND_MASK, head & _PLACE
            when = max(int(times["head"][at]) - self._paused, 0) * _flag(
                head, runtime.DP_EVENT_TIMED_BIT
            )
            if kind in (runtime.DP_EVENT_ENTRY, runtime.DP_EVENT_FAR_ENTRY):
                following = events[at + 1 :][: detail >> 32] * (kind == runtime.DP_EVENT_FAR_ENTRY)
                steps = [
                    step & _PLACE
                    for step, _ in following
                    if step & runtime.DP_EVENT_KIND_MASK == runtime.DP_EVENT_STEP
                ]
                self._close_for_entry(head, steps, when, counted <= 0)
                excluded = _flag(head, runtime.DP_EVENT_EXCLUDED_BIT)
                node = self._callee(self._stack[-1].node, int(functions[at]), excluded)
                row = self._row(node)
                row["calls"] = (int(row["calls"]) + (counted <= 0)) % 2**64
                row["opened"], counted = when * bool(row["timed"]), counted - 1
                self._stack.append(_Frame(node, place))
            elif kind == runtime.DP_EVENT_TAIL:
                self._close(place, False, when, counted <= 0)
                self._stack[-1].tail = detail
            elif kind == runtime.DP_EVENT_EXIT and head:
                named = _flag(head, runtime.DP_EVENT_NAMED_BIT)
                self._close(place, not named, when, counted <= 0)
                if named and not self._depth_below(place):
                    self._stack[-1].place = place - 1
                    self._close(place, False, when, counted <= 0)

    @property
    def nodes(self) -> Table:
        added = np.array(self._added, self._nodes.dtype)
        return np.concatenate([self._nodes, added]) if self._added else self._nodes

    @property
    def open_nodes(self) -> list[int]:
        """Outermost first."""
        return [frame.node for frame in self._stack]
