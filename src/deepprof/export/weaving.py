"""Fitting annotations in among a thread's calls, so that all of them nest."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from deepprof.export.annotations import Annotation

# Perfetto drops a slice that is nested over 512 deep, and then ends the wrong one.
_DEEPEST = 510
# The end of a slice may be moved by the larger of these.
_SLACK_NS, _SLACK_SHARE = 200, 0.02

Step = tuple[str, str, str, int, dict[str, Any] | None]
"""A phase (B, E, i, or b and e for an async slice), a name, a category, a time and arguments."""


def _nested(
    steps: Iterable[Step],
    annotations: Iterable[Annotation],
    ended: Callable[[Annotation, int], None],
) -> Iterator[Step]:
    waiting = sorted(
        annotations,
        key=lambda annotation: (annotation.start, -(annotation.end or annotation.start)),
    )[::-1]
    opened: list[Annotation | None] = []  # None is one of the steps' own slices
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
                annotation = waiting.pop()
                now = max(now, annotation.start)
                opened.extend([annotation] * (annotation.end is not None))
                yield (
                    "i" if annotation.end is None else "B",
                    annotation.name,
                    annotation.category,
                    now,
                    annotation.arguments,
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


def woven(steps: Callable[[], Iterable[Step]], annotations: list[Annotation]) -> Iterator[Step]:
    """The steps, which nest, keep their times. A point reads the clock at other moments of a call,
    and a timeline leaves out the runtime's pauses, so an annotation may cross a step. Its end is
    then moved a little, or else it becomes an async slice, which need not nest."""
    misfits = dict[int, Annotation]()

    def judge(annotation: Annotation, end: int) -> None:
        wanted = annotation.end or 0
        if abs(end - wanted) > max(_SLACK_NS, _SLACK_SHARE * (wanted - annotation.start)):
            misfits[id(annotation)] = annotation

    if any(annotation.end is not None for annotation in annotations):
        deque(_nested(steps(), annotations, judge), maxlen=0)
    depth, fitting = 0, [annotation for annotation in annotations if id(annotation) not in misfits]
    for step in _nested(steps(), fitting, lambda *_: None):
        depth += step[0] == "B"
        if depth <= _DEEPEST:
            yield step
        elif step[0] != "E":
            yield "i", *step[1:]
        depth -= step[0] == "E"
    for annotation in misfits.values():
        yield "b", annotation.name, annotation.category, annotation.start, annotation.arguments
        yield "e", annotation.name, annotation.category, annotation.end or 0, None
