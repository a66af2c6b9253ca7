"""The points and hits of many runs, in an order that does not depend on the files'."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from deepprof.model.instrumentation import Hit, Instrumentation, Point, Stack, Symbol

MOST_HITS = 1_000_000

_Point = tuple[int, int, str]
"""Its part, its id, and all of it as text."""
_Stack = tuple[tuple[str, ...], tuple[str, ...]]


class _Hit(NamedTuple):
    """The least are kept: each run's first, whenever it began."""

    time_ns: int
    point: _Point
    pid: int
    tid: int
    at_exit: bool
    duration_ns: int
    thread_name: str
    cpu: int
    query_id: str
    stack: _Stack
    message: str


class TraceLog:
    def __init__(self) -> None:
        self._symbols, self._points = set[Symbol](), dict[_Point, Point]()
        self._hits, self._dropped = list[_Hit](), 0
        self.left_out = 0
        """The hits that this merge has had no room for."""

    def add(self, held: Instrumentation, parts: Sequence[int]) -> None:
        points = [replace(point, part=parts[point.part]) for point in held.points]
        keys = [(point.part, point.id, repr(point)) for point in points]
        stacks = [(tuple(stack.symbols), tuple(stack.lines)) for stack in held.stacks]
        self._symbols.update(held.symbols)
        self._points.update(zip(keys, points, strict=True))
        self._dropped += held.dropped
        self._hits += [
            _Hit(
                *(h.time_ns, keys[h.point], h.pid, h.tid, h.at_exit, h.duration_ns),
                *(h.thread_name, h.cpu, h.query_id, stacks[h.stack], h.message),
            )
            for h in held.hits
        ]
        if len(self._hits) > MOST_HITS:
            self._hits.sort()
            self.left_out += len(self._hits) - MOST_HITS
            del self._hits[MOST_HITS:]

    def merged(self) -> Instrumentation:
        points = {key: number for number, key in enumerate(sorted(self._points))}
        used = sorted({hit.stack for hit in self._hits})
        stacks = {key: number for number, key in enumerate(used)}
        return Instrumentation(
            sorted(
                self._symbols, key=lambda s: (s.module, s.function_id, s.symbol, s.symbol_demangled)
            ),
            [self._points[key] for key in points],
            [Stack(list(symbols), list(lines)) for symbols, lines in stacks],
            [
                Hit(
                    *(points[h.point], h.at_exit, h.time_ns, h.duration_ns, h.pid, h.tid),
                    *(h.thread_name, h.cpu, h.query_id, stacks[h.stack], h.message),
                )
                for h in sorted(self._hits, key=lambda hit: (hit.point[0], hit))
            ],
            min(max(self._dropped + self.left_out, 0), 2**62),
        )
