"""Coverage for people, and as JSON."""

import os
import shlex
from collections.abc import Sequence
from typing import BinaryIO

import orjson

from deepprof.analysis.coverage import summary
from deepprof.analysis.coverage.summary import FunctionCoverage, Grouping, percent
from deepprof.model.coverage import HIT, NEVER_RUN, NOT_PROBED
from deepprof.model.profile import Profile
from deepprof.report.screen import Piece, Screen
from deepprof.text import counted

_STYLES = {HIT: "green", NEVER_RUN: "red", NOT_PROBED: "yellow"}
_UNNAMED = {"module": "", "file": "(no debug information)", "namespace": "(global)"}
_LISTED_WHOLE, _MOST_ROWS, _ROWS_IN_SUMMARY = 60, 15, 5


def _number(count: int | None) -> Piece:
    return ("" if count is None else f"{count:,}", "" if count else "dim")


def _in_order(rows: Sequence[FunctionCoverage]) -> list[FunctionCoverage]:
    states = list(_STYLES)
    return sorted(rows, key=lambda row: (states.index(row.state), -(row.calls or 0), row.name))


def _show_rest(screen: Screen, left: int, noun: str) -> None:
    if left > 0:
        screen.line((f"and {counted(left, f'more {noun}')}; report --all lists them", "dim"))


def _show_groups(
    screen: Screen, rows: Sequence[FunctionCoverage], by: Grouping, most: int | None
) -> None:
    groups = summary.grouped(rows, by)
    if by != "module" and not any(group.name for group in groups):
        return
    first = 0 if any(group.calls is not None for group in groups) else 1
    lines = [
        [
            *map(_number, (group.calls, group.hit, group.never_run, group.not_probed)[first:]),
            (percent(group.share), "bold"),
            (group.name or _UNNAMED[by], ""),
        ]
        for group in groups[:most]
    ]
    screen.line()
    screen.table(("calls", HIT, NEVER_RUN, NOT_PROBED, "ran", by)[first:], lines)
    _show_rest(screen, len(groups) - len(lines), by)


def _show_functions(screen: Screen, rows: Sequence[FunctionCoverage]) -> None:
    first = 0 if any(row.calls is not None for row in rows) else 1
    names = summary.names_of(rows)
    lines = []
    for number, row in enumerate(rows):
        name = names[number]
        place = f"{os.path.basename(row.file)}:{row.line}" if row.file else ""
        where = (place or os.path.basename(row.module), "dim")
        lines.append(
            [_number(row.calls), (row.state, _STYLES[row.state]), where, (name, "")][first:]
        )
    screen.line()
    screen.table(("calls", "state", "where", "function")[first:], lines, left=2)


def _show_reasons(screen: Screen, rows: Sequence[FunctionCoverage], most: int | None) -> None:
    names: dict[tuple[bool, str], list[str]] = {}
    for row in rows:
        if row.reason:
            names.setdefault((bool(row.hit), row.reason), []).append(row.name)
    for (hit, reason), own in sorted(names.items()):
        more = f" and {len(own) - len(own[:most]):,} more" * (len(own[:most]) < len(own))
        label = "not counted: " if hit else "not probed: "
        screen.line()
        screen.paragraph((label, "yellow"), f"{reason}\n  {', '.join(own[:most])}{more}")


def _show_title(screen: Screen, rows: Sequence[FunctionCoverage]) -> None:
    screen.paragraph(("coverage: ", "bold"), summary.in_words(summary.totals(rows)))


def show_warnings(screen: Screen, warnings: Sequence[str]) -> None:
    if warnings:
        screen.line()
    for warning in warnings:
        screen.paragraph(("warning: ", "yellow"), warning)


def show_summary(screen: Screen, profile: Profile) -> None:
    rows = summary.functions_of(profile)
    _show_title(screen, rows)
    _show_groups(screen, rows, "module", _ROWS_IN_SUMMARY)
    show_warnings(screen, profile.warnings)


def show_report(screen: Screen, profile: Profile, flat: bool, everything: bool) -> None:
    rows, run = _in_order(summary.functions_of(profile)), profile.run
    runs = counted(len(profile.parts), "run") if profile.parts else run.ending or "still running"
    screen.paragraph(("", ""), f"{shlex.join(run.command)}: {runs}")
    _show_title(screen, rows)
    for by in () if flat else summary.GROUPINGS:
        _show_groups(screen, rows, by, None if everything else _MOST_ROWS)
    whole = flat or everything or len(rows) <= _LISTED_WHOLE
    shown = rows if whole else [row for row in rows if row.calls][:_MOST_ROWS]
    if shown:
        _show_functions(screen, shown)
    _show_rest(screen, len(rows) - len(shown), "function")
    _show_reasons(screen, rows, None if whole else 3)
    show_warnings(screen, profile.warnings)


def write_json(stream: BinaryIO, profile: Profile) -> None:
    rows = _in_order(summary.functions_of(profile))
    groups = {f"{by}s": summary.grouped(rows, by) for by in summary.GROUPINGS}
    run = profile.run.described()
    document: dict[str, object] = {"run": run, "roots": [], "nodes": [], "functions": rows}
    document |= {"totals": summary.totals(rows), **groups, "warnings": profile.warnings}
    stream.write(orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE))
