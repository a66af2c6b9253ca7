"""`diff` for people: each root's verdict, its times, and then what changed under it."""

import os

from deepprof.analysis.diff.findings import Change, Changes, Diff, RootDiff, Verdict, shortened
from deepprof.report.screen import Piece, Screen
from deepprof.text import counted, duration

_MOST_CAUSES, _MOST_OTHERS = 8, 5
_INDENT = 19
_NOTABLE, _LARGE_DRIFT = 0.05, 0.1
_STYLES = {Verdict.SLOWER: "bold red", Verdict.FASTER: "bold green", Verdict.UNCHANGED: "bold"}


def _signed(ns: float) -> str:
    return ("-" if ns < 0 else "+") + duration(abs(ns))


def _percent(share: float) -> str:
    return f"{share:+,.0%}" if abs(share) >= 0.0995 else f"{share:+z.1%}"


def headline(root: RootDiff) -> str:
    within = "" if root.low is None else f" ({_percent(root.low)} to {_percent(root.high or 0)})"
    if root.verdict == Verdict.UNCHANGED:
        moved = any(abs(cause.share) >= 0.01 for cause in root.causes.largest)
        words = ("no change in all" if moved else "no change of time beyond noise") + within
    else:
        words = (
            f"{_percent(root.change)[1:]} {root.verdict}{within}, "
            f"{_signed(root.change_ns)} on {duration(root.base_ns)} an invocation"
        )
    but = f"; {_percent(root.excused)} was put down to noise, and may be real"
    stalls = f"; {_percent(root.stalled)} in a few very long calls was left out"
    words += but * (abs(root.excused) >= _LARGE_DRIFT)
    return words + stalls * (abs(root.stalled) >= _LARGE_DRIFT)


def _show_times(screen: Screen, root: RootDiff) -> None:
    sides = (root.old, root.new)
    rows: list[list[Piece]] = [
        [*((f"{side.invocations:,}", "") for side in sides), ("", ""), ("invocations", "")]
    ]
    if any(side.recorded < side.invocations for side in sides):
        rows.append([*((f"{side.recorded:,}", "") for side in sides), ("", ""), ("recorded", "")])
    for name, key in (("typical (p50)", "p50_ns"), ("mean", "mean_ns"), ("p99", "p99_ns")):
        old, new = (getattr(side, key) for side in sides)
        change = _percent(new / old - 1) if old else "-"
        rows.append([(duration(old), ""), (duration(new), ""), (change, ""), (name, "")])
    screen.table(("old", "new", "change", "(as measured, with noise)"), rows)


def _show_change(screen: Screen, change: Change) -> None:
    lead = f"{_percent(change.share):>6}{_signed(change.change_ns):>11}  "
    style = ("red" if change.change_ns > 0 else "green") if change.certain else "dim"
    place = f" ({os.path.basename(change.file)}:{change.line})" * bool(change.line)
    screen.paragraph((lead, style), shortened(change.label, " > ") + place, indent=_INDENT)
    doubt = "; may be chance, so not counted" * (not change.certain)
    if change.low_ns is not None and change.high_ns is not None:
        doubt += f"; {_signed(change.low_ns)} to {_signed(change.high_ns)} an invocation"
    screen.paragraph((" " * _INDENT, ""), f"{change.kind}: {change.detail}{doubt}", indent=_INDENT)


def _show_list(
    screen: Screen, title: str, changes: Changes, most: int, shown: list[Change]
) -> None:
    """Adds to `shown`, and repeats nothing that is in it."""
    fresh = [change for change in changes.largest if change not in shown]
    if not fresh:
        return
    screen.line()
    screen.line((f"{'other ' * (len(fresh) < len(changes.largest))}{title}:", "dim"))
    for change in fresh[:most]:
        _show_change(screen, change)
    shown += fresh[:most]
    if more := changes.left_out + len(fresh[most:]):
        ns = changes.left_out_ns + sum(change.change_ns for change in fresh[most:])
        screen.line(f"{_signed(ns):>17}  and {more:,} more")


def _show_root(screen: Screen, root: RootDiff) -> None:
    excused = max(abs(root.excused), abs(root.stalled)) >= _LARGE_DRIFT
    style = (
        "bold yellow" if excused and root.verdict == Verdict.UNCHANGED else _STYLES[root.verdict]
    )
    screen.paragraph((f"{shortened(root.label)}: ", style), headline(root))
    _show_times(screen, root)
    shown: list[Change] = []
    _show_list(screen, "what changed the time", root.causes, _MOST_CAUSES, shown)
    listed_ns = root.causes.left_out_ns + sum(cause.change_ns for cause in root.causes.largest)
    moved_ns = root.change_ns - listed_ns
    if root.low is None and abs(moved_ns) >= max(_NOTABLE * root.base_ns, 20):
        screen.line(f"{_signed(moved_ns):>17}  offsets these: time that only moved between paths")
    _show_list(screen, "new paths", root.new_paths, _MOST_OTHERS, shown)
    _show_list(screen, "vanished paths", root.vanished_paths, _MOST_OTHERS, shown)
    _show_list(screen, "changed counts", root.changed_counts, _MOST_OTHERS, shown)


def notes_of(diff: Diff) -> list[str]:
    notes = [
        f"only the {side} profile has finished invocations of {', '.join(names)}"
        for side, names in (("old", diff.only_old), ("new", diff.only_new))
        if names
    ]
    if diff.roots_left_out:
        notes.append(f"left out: {counted(diff.roots_left_out, 'root')} that fared no worse")
    return notes + diff.notes


def show_diff(screen: Screen, diff: Diff) -> None:
    if min(diff.old_runs, diff.new_runs) > 1:
        runs = f"{diff.old_runs} old runs against {diff.new_runs} new ones"
        screen.line((f"{runs}; ranges are 95% confidence intervals", "dim"))
    for place, root in enumerate(diff.roots):
        if place:
            screen.line()
        _show_root(screen, root)
    if notes := notes_of(diff):
        screen.line()
    for note in notes:
        screen.paragraph(("note: ", "yellow"), note)
