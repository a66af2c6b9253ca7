"""`explain` for people: each root's histogram, and then its causes."""

import itertools
import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from deepprof.analysis.explain.blame import SMALLEST_SHARE
from deepprof.analysis.explain.findings import Cause, Explanation, Group, Meanwhile, RootExplanation
from deepprof.report.screen import Piece, Screen, shortened
from deepprof.text import counted, duration

_MOST_ROWS = 16
_BAR = 20
_INDENT = 17
_LONGEST_PATH, _LONGEST_NAME = 12, 120
_LIBRARY = re.compile(r"(std|core|alloc)::|__")


def _rows(root: RootExplanation) -> list[list[Group]]:
    """Neighbouring bands share a row, unless only one of them is slow."""
    steps = [math.log2(max(band.mean_ns, 1)) for band in root.bands]
    for octaves in (0.001, 0.5, 1, 2, 4, 64):
        rows: dict[tuple[bool, int], list[Group]] = {}
        for step, band in zip(steps, root.bands, strict=True):
            rows.setdefault((_is_slow(root, band), int(step / octaves)), []).append(band)
        if len(rows) <= _MOST_ROWS:
            break
    return list(rows.values())


def _is_slow(root: RootExplanation, band: Group) -> bool:
    first_slow = [group for group in root.bands if root.slow and group.from_ns == root.slow.from_ns]
    return bool(first_slow) and root.bands.index(band) >= root.bands.index(first_slow[0])


def _split(bands: Sequence[Group]) -> list[Piece]:
    if bands[0].running_ns is None:
        return []
    whole = max(sum(band.mean_ns * band.invocations for band in bands), 1)
    shares = (
        sum(getattr(band, state) * band.invocations for band in bands) / whole
        for state in ("running_ns", "blocked_ns", "preempted_ns")
    )
    return [(f"{share:.0%}", "" if share >= 0.005 else "dim") for share in shares]


def _show_histogram(screen: Screen, root: RootExplanation) -> None:
    rows, cells = _rows(root), []
    counts = [sum(band.invocations for band in bands) for bands in rows]
    for bands, count in zip(rows, counts, strict=True):
        slow = _is_slow(root, bands[0])
        length = 1 + round((_BAR - 1) * math.log(count) / math.log(max(*counts, 2)))
        cells.append(
            [
                (duration(bands[0].from_ns), ""),
                (duration(bands[-1].below_ns), ""),
                (f"{count:,}", ""),
                *_split(bands),
                ("█" * length + " slow" * slow, "yellow" if slow else "dim"),
            ]
        )
    states = ("running", "blocked", "pre-empted") * bool(_split(root.bands))
    screen.table(("from", "below", "count", *states, "(log scale)"), cells)


def _shortened(names: Sequence[str], subject: int = -1) -> str:
    """Keeps both ends and the frame that the words are about, and then the program's own."""
    last, shown = len(names) - 1, list[str]()
    wanted = sorted(
        range(len(names)),
        key=lambda i: (
            i not in (0, subject, last),
            bool(_LIBRARY.match(names[i])),
            min(i, last - i, abs(i - subject) if subject >= 0 else last),
        ),
    )
    kept = set(wanted[:_LONGEST_PATH])
    for is_kept, run in itertools.groupby(range(len(names)), kept.__contains__):
        own = [shortened(names[place], _LONGEST_NAME) for place in run]
        shown += own if is_kept or len(own) == 1 else [f"… {len(own):,} more"]
    return " > ".join(shown)


def _show_part(screen: Screen, share: float, excess_ns: float, what: str, *details: str) -> None:
    lead = f"{share:>4.0%}{'+' + duration(excess_ns):>11}  "
    screen.paragraph((lead, "bold yellow"), what, indent=_INDENT)
    for detail in details:
        screen.paragraph((" " * _INDENT, ""), detail, indent=_INDENT)


def _meanwhile(other: Meanwhile) -> str:
    thread = f"thread '{other.thread_name}'" if other.thread_name else "another thread"
    path = _shortened(other.path.split(";"))
    return f"meanwhile, for {other.share:.0%} of the wait, {thread} ran {path}"


def _show_cause(screen: Screen, cause: Cause) -> None:
    place = f" ({os.path.basename(cause.file)}:{cause.line})" * bool(cause.line)
    what = _shortened(cause.names or cause.path.split(";"), cause.origin) + place
    details = [f"{cause.kind}: {cause.detail}", *map(_meanwhile, cause.meanwhile)]
    _show_part(screen, cause.share, cause.excess_ns, what, *details)


def _show_causes(screen: Screen, root: RootExplanation) -> None:
    for cause in root.causes:
        _show_cause(screen, cause)
    preempted = root.preempted_share * (root.preempted_share >= SMALLEST_SHARE)
    if preempted:
        what = "pre-empted: ready to run, but another thread had the CPU; no function is to blame"
        _show_part(screen, preempted, preempted * root.excess_ns, what)
    alike = root.alike_share * (root.alike_share >= SMALLEST_SHARE)
    if alike:
        what = "every function slower alike; no function is to blame"
        why = "interrupts (deepprof's own early sampling among them), a hypervisor, or cold caches"
        _show_part(screen, alike, alike * root.excess_ns, what, why)
    unsampled = root.unsampled_share * (root.unsampled_share >= SMALLEST_SHARE)
    if unsampled:
        what = "in untraced invocations, where no sample fell; no function is to blame"
        why = "they were pre-empted, or too short to be sampled"
        _show_part(screen, unsampled, unsampled * root.excess_ns, what, why)
    rest = 1 - preempted - alike - unsampled - sum(cause.share for cause in root.causes)
    if rest >= SMALLEST_SHARE:
        _show_part(screen, rest, rest * root.excess_ns, "spread thinly over other paths")


def show_explanation(screen: Screen, explanation: Explanation) -> None:
    for place, found in enumerate(explanation.roots):
        root = replace(found, bands=found.all_bands or found.bands)
        if place:
            screen.line()
        count = sum(band.invocations for band in root.bands)
        what = "timed invocation" if root.only_counted else "invocation"
        screen.line((screen.fitted(root.label, 0), "bold"), f": {counted(count, what)}")
        if root.bands:
            _show_histogram(screen, root)
        screen.line()
        screen.paragraph(("", ""), root.summary + ":" * bool(root.slow), indent=0)
        if root.slow:
            _show_causes(screen, root)
        for note in root.notes:
            screen.paragraph(("note: ", "yellow"), note)
    for note in explanation.notes:
        screen.paragraph(("note: ", "yellow"), note)
