"""Fitting marks in among a thread's calls, so that all of them nest."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from deepprof.export.annotations import Mark

# Perfetto drops a slice that is nested over 512 deep, and then ends the wrong one.
_DEEPEST = 510
# The end of a slice may be moved by the larger of these.
_SLACK_NS, _SLACK_SHARE = 200, 0.02

Step = tuple[str, str, str, int, dict[str, Any] | None]
"""A phase (B, E, i, or b and e for an async slice), a name, a category, a time and arguments."""


def _nested(
    steps: Iterable[Step], marks: Iterable[Mark], ended: Callable[[Mark, int], None]
) -> Iterator[Step]:
    waiting = sorted(marks, key=lambda mark: (mark.start, -(mark.end or mark.start)))[::-1]
    opened: list[Mark | None] = []  # None is one of the steps' own slices
    now = 0

    def until(limit: float) -> Iterator[Step]:
        nonlocal now
        while True:
            top, start = opened[-1] if opened else None, waiting[-1].start if waiting else limit
            if top and (top.end or 0) <= min(start, limit):
                now = max(now, top.end or 0)
                opened.pop()
                ended(top, now)
                yield "E", top.name, top.category, now, None
            elif start < limit:
                mark = waiting.pop()
                now = max(now, mark.start)
                opened.extend([mark] * (mark.end is not None))
                yield (
                    "i" if mark.end is None else "B",
                    mark.name,
                    mark.category,
                    now,
                    mark.arguments,
                )
            else:
                return

    for step in steps:
        begins, at = step[0] == "B", step[3]
        if waiting or (opened and opened[-1]):
            yield from until(at if begins else at + 0.5)
        now = at
        if begins:
            opened.append(None)
        while not begins and (cut := opened.pop()):
            ended(cut, at)
            yield "E", cut.name, cut.category, at, None
        yield step
    yield from until(float("inf"))


def woven(steps: Callable[[], Iterable[Step]], marks: list[Mark]) -> Iterator[Step]:
    """The steps, which nest, keep their times. A point reads the clock at other moments of a call,
    and a timeline leaves out the runtime's pauses, so a mark may cross a step. Its end is then
    moved a little, or else it becomes an async slice, which need not nest."""
    misfits = dict[int, Mark]()

    def judge(mark: Mark, end: int) -> None:
        wanted = mark.end or 0
        if abs(end - wanted) > max(_SLACK_NS, _SLACK_SHARE * (wanted - mark.start)):
            misfits[id(mark)] = mark

    if any(mark.end is not None for mark in marks):
        deque(_nested(steps(), marks, judge), maxlen=0)
    depth, fitting = 0, [mark for mark in marks if id(mark) not in misfits]
    for step in _nested(steps(), fitting, lambda *_: None):
        depth += step[0] == "B"
        if depth <= _DEEPEST:
            yield step
        elif step[0] != "E":
            yield "i", *step[1:]
        depth -= step[0] == "E"
    for mark in misfits.values():
        yield "b", mark.name, mark.category, mark.start, mark.arguments
        yield "e", mark.name, mark.category, mark.end or 0, None
