"""A profile's points, each with what its hits come to."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from deepprof.model.instrumentation import Instrumentation, Point
from deepprof.report.screen import Screen
from deepprof.text import counted, duration

_TIMES = ("p50", "p99", "max", "total")
_LONGEST_DESCRIPTION = 40


class PointSummary(NamedTuple):
    point: Point
    hits: int
    """Those that were kept. A call of a function with PROFILE makes two."""
    calls: int
    """Those whose entry and exit were both seen."""
    times_ns: tuple[int, ...]
    """Of those calls, for each of _TIMES; empty if there are none."""

    def as_json(self) -> dict[str, Any]:
        times = self.times_ns or (None,) * len(_TIMES)
        return (
            {name: getattr(self.point, name) for name in Point.__slots__}
            | {"hits": self.hits, "calls": self.calls}
            | {f"{name}_ns": ns for name, ns in zip(_TIMES, times, strict=True)}
        )


def _times(durations: list[int]) -> tuple[int, ...]:
    if not durations:
        return ()
    ranks = np.percentile(durations, [50, 99, 100], method="inverted_cdf")
    return (*map(int, ranks), sum(durations))


def point_summaries(instrumentation: Instrumentation) -> list[PointSummary]:
    hits, durations = Counter[int](), defaultdict[int, list[int]](list)
    for hit in instrumentation.hits:
        hits[hit.point] += 1
        if hit.duration_ns >= 0:
            durations[hit.point].append(hit.duration_ns)
    return [
        PointSummary(point, hits[index], len(durations[index]), _times(durations[index]))
        for index, point in enumerate(instrumentation.points)
    ]


def described(point: Point) -> str:
    """As its ADD has it, after the name."""
    words = [point.handler.upper()]
    words += [point.entry_type.upper()] * (point.handler in ("log", "sleep"))
    words += [f"'{text}'" if point.handler == "log" else text for text in point.arguments]
    words += [f"UNDER '{point.under}'"] * bool(point.under)
    words += [f"FOR QUERY '{point.query_id}'"] * bool(point.query_id)
    words += [f"WHERE {point.condition}"] * bool(point.condition)
    words += [f"EVERY {point.every}"] * (point.every != 1)
    return " ".join(words)


def _cells(summary: PointSummary, timed: bool) -> list[str]:
    point, text = summary.point, described(summary.point)
    if len(text) > _LONGEST_DESCRIPTION:
        text = text[: _LONGEST_DESCRIPTION - 1] + "…"
    times = [f"{summary.calls:,}", *map(duration, summary.times_ns)] if summary.calls else []
    return [
        str(point.id),
        f"{summary.hits:,}",
        *(times or [""] * (1 + len(_TIMES)) * timed),
        text + " (removed)" * point.removed,
        point.symbol,
    ]


def show_points(screen: Screen, instrumentation: Instrumentation, most: int | None) -> None:
    """Of more than `most` points, those with the most hits."""
    summaries = point_summaries(instrumentation)
    if not summaries:
        return
    busiest = sorted(range(len(summaries)), key=lambda index: -summaries[index].hits)[:most]
    shown = [summaries[index] for index in sorted(busiest)]
    timed = any(summary.calls for summary in shown)
    header = ("point", "hits", *("calls", *_TIMES) * timed, "handler", "function")
    screen.line()
    screen.table(header, [[(c, "") for c in _cells(one, timed)] for one in shown], left=1)
    if rest := len(summaries) - len(shown):
        hits = len(instrumentation.hits) - sum(summary.hits for summary in shown)
        more = f"and {counted(rest, 'more point')}, with {counted(hits, 'hit')}"
        screen.paragraph(("", ""), f"{more}: report --all shows every point")
    if timed:
        screen.paragraph(("", ""), "a PROFILE hit is an entry or an exit; its times are raw")
    if instrumentation.dropped:
        screen.paragraph(
            ("warning: ", "yellow"),
            f"{counted(instrumentation.dropped, 'hit')} dropped for want of room; "
            f"the points' figures are of the {len(instrumentation.hits):,} kept",
        )
