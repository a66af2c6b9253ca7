"""The difference between two coverage profiles, for people."""

import os

from deepprof.analysis.coverage.diff import Change, CoverageDiff
from deepprof.analysis.coverage.summary import in_words
from deepprof.binary.hints import in_brief
from deepprof.binary.names import split_signature
from deepprof.report.coverage import show_warnings
from deepprof.report.screen import Piece, Screen
from deepprof.text import counted

_MOST_ROWS = 40


def _side(state: str, calls: int | None) -> Piece:
    return (counted(calls, "call") if calls else state, "")


def _row(change: Change, name: str) -> list[Piece]:
    place = f"{os.path.basename(change.file)}:{change.line}" if change.file else change.module
    sides = _side(change.old, change.old_calls), _side(change.new, change.new_calls)
    return [*sides, (place, "dim"), (name, "")]


def show_coverage_diff(screen: Screen, diff: CoverageDiff) -> None:
    screen.paragraph(("old: ", "bold"), in_words(diff.old))
    screen.paragraph(("new: ", "bold"), in_words(diff.new))
    sections = {
        ("newly hit", "green"): diff.newly_hit,
        ("no longer hit", "red"): diff.no_longer_hit,
        ("hit on one side, not probed on the other", "yellow"): diff.unknown,
        ("only in the new profile, and not hit", "bold"): diff.added,
        ("only in the old profile", "bold"): diff.removed,
        ("called more or less often", "bold"): diff.changed_counts,
    }
    for title, changes in sections.items():
        if changes:
            screen.line()
            screen.line(title, f": {counted(len(changes), 'function')}")
            shown = changes[:_MOST_ROWS]
            names = [split_signature(one.signature)._replace(short=one.name) for one in shown]
            rows = list(map(_row, shown, in_brief(names)))
            screen.table(("old", "new", "where", "function"), rows, left=1)
        if len(changes) > _MOST_ROWS:
            screen.line((f"and {len(changes) - _MOST_ROWS:,} more; --json has them all", "dim"))
    if not any(sections.values()):
        screen.line("the same functions ran")
    show_warnings(screen, diff.warnings)
