"""A profile for people: each root's figures, then its tree or a table of functions."""

import shlex
from collections.abc import Sequence

import numpy as np

from deepprof.analysis.certainty import FEWEST_SAMPLES, Basis, basis_of
from deepprof.analysis.naming import Names, distinct_names
from deepprof.analysis.requests import key_summaries
from deepprof.analysis.summary import RootSummary, caller_totals, function_totals, root_summaries
from deepprof.model.profile import Profile, Table
from deepprof.report import measures
from deepprof.report.call_tree import SUMMARY, UNFOLDED, CallTree, Folding
from deepprof.report.points import show_points
from deepprof.report.requests import show_captured, show_keys
from deepprof.report.screen import Screen
from deepprof.text import counted, duration, to_the_second

_ROOTS_IN_SUMMARY = 3
_POINTS_IN_SUMMARY, _POINTS_IN_REPORT = 10, 50
_OPEN_THREADS_SHOWN = 8
_OPEN_CALLS_SHOWN = 12
_ESTIMATES = {
    Basis.SAMPLES: "estimated from stack samples",
    Basis.NOTHING: "may include the time of untimed callees",
    Basis.TIMED_CALLS: "estimated from a sample of the calls",
}
_MARKS = {
    measures.ROUGH: f"rough: under {FEWEST_SAMPLES} samples",
    measures.LOWER_BOUND: "a lower bound: the time of its untimed calls is in the caller's",
}


def _called_roots(profile: Profile) -> list[tuple[str, RootSummary]]:
    roots = [root for root in root_summaries(profile) if root.node is not None]
    names = Names(profile.functions)
    return [(names.of(root.function), root) for root in roots]


def _show_figures(screen: Screen, name: str, root: RootSummary) -> None:
    spread = root.spread
    timed = f"{root.timed:,} timed, " * (root.timed != root.invocations)
    recorded = f" ({timed}{root.recorded:,} recorded)" * (root.recorded != root.invocations)
    figures = f"{counted(root.invocations, 'invocation')}{recorded}"
    if root.timed or not root.invocations:
        figures += f", p50 {duration(spread.p50_ns)}, p99 {duration(spread.p99_ns)}"
        figures += f", max {duration(spread.max_ns)}"
    _show_title(screen, name, figures)


def _show_title(screen: Screen, name: str, figures: str) -> None:
    if screen.width and len(name) + len(figures) + 2 > screen.width:
        screen.line((screen.fitted(name, 0), "bold"))
        screen.paragraph(("  ", ""), figures)
    else:
        screen.line((name, "bold"), f": {figures}")


def _show_open_calls(screen: Screen, profile: Profile) -> None:
    calls, functions = profile.tables.open_calls, profile.tables.nodes["function"]
    names = Names(profile.functions)
    threads = list(dict.fromkeys(calls[["pid", "tid", "part"]].tolist()))
    for pid, tid, part in threads[:_OPEN_THREADS_SHOWN]:
        own = calls[(calls["pid"] == pid) & (calls["tid"] == tid) & (calls["part"] == part)]
        run = profile.run_of(part)
        when = f"when the program {run.ending}" if run.ending else "at the time"
        where = f"thread {tid} of process {pid}" + f" on {run.host}" * bool(profile.parts)
        screen.paragraph(("", ""), f"open {when}, in {where}, outermost first:")
        half = _OPEN_CALLS_SHOWN // 2
        skipped = len(own) - 2 * half
        for place, call in enumerate(np.delete(own, np.s_[half:-half]) if skipped > 0 else own):
            if skipped > 0 and place == half:
                screen.line((f"{'':11}… {counted(skipped, 'more call')}", "dim"))
            name = names[functions[call["node"]]]
            screen.line(f"{duration(call['elapsed_ns']):>9}  ", screen.fitted(name, 11))
    if len(threads) > _OPEN_THREADS_SHOWN:
        screen.line(f"and calls in {counted(len(threads) - _OPEN_THREADS_SHOWN, 'more thread')}")


def _show_legend(screen: Screen, profile: Profile, marks: set[str]) -> None:
    nodes, basis, costs = profile.tables.nodes, basis_of(profile), profile.run.costs
    roots = nodes[nodes["parent"] < 0]
    raw, overhead = int(roots["total_ns"].sum()), int(roots["overhead_ns"].sum())
    if costs.budget_share:
        spent, asked = f"{costs.spent_share:.1%}", f"{100 * costs.budget_share:g}%"
        screen.paragraph(("", ""), f"recording cost the program about {spent}, of {asked} allowed")
    if not raw:
        return
    notes = ["times are raw: they include the hooks' own cost"]
    if costs.timed_ns or overhead:
        notes = [
            f"times leave out the hooks' own cost, {overhead / raw:.0%} of the raw time (--raw)"
        ]
    if 10 * overhead > raw and not costs.scale_measured:
        notes.append("that cost was not measured in this program, only modelled")
    elif 10 * overhead > raw and basis is Basis.SAMPLES:
        notes.append("samples measured that cost for each path")
    if 10 * (preempted := int(profile.tables.waits["preempted_ns"].sum())) > raw - overhead:
        share = min(preempted / max(raw - overhead, 1), 1)
        notes.append(f"{share:.0%} of the time was pre-empted, and is in timed calls' self times")
    if nodes["untimed"].any() or len(profile.tables.inside):
        notes.append(f"{measures.ESTIMATE} {_ESTIMATES[basis]}")
    notes += [f"{mark} {meaning}" for mark, meaning in _MARKS.items() if mark in marks]
    if (2 * nodes["overhead_ns"] > nodes["total_ns"]).any():
        notes.append("! mostly overhead, so the time is rough")
    screen.paragraph(("", ""), "; ".join(notes))


def _show_notes(
    screen: Screen,
    profile: Profile,
    columns: measures.Columns,
    points: int | None = _POINTS_IN_REPORT,
) -> None:
    if columns.with_others:
        screen.paragraph(
            ("", ""), "the time of other threads is kept apart: it is in no total or share"
        )
    _show_legend(screen, profile, columns.marks)
    show_points(screen, profile.instrumentation, points)
    if len(profile.tables.open_calls) or profile.warnings:
        screen.line()
    _show_open_calls(screen, profile)
    for warning in profile.warnings:
        screen.paragraph(("warning: ", "yellow"), warning)


def _show_heading(screen: Screen, profile: Profile) -> None:
    run, processes = profile.run, profile.processes
    where = counted(sum(process.threads for process in processes), "thread")
    if len(processes) > 1:
        where += f" of {len({(process.part, process.pid) for process in processes}):,} processes"
    runs = f"{counted(len(profile.parts), 'run')} over " * bool(profile.parts)
    points, hits = profile.instrumentation.points, profile.instrumentation.hits
    amounts = [f"{counted(int(profile.tables.nodes['calls'].sum()), 'call')} in {where}"]
    if points:
        of_points = f"{counted(len(hits), 'hit')} of {counted(len(points), 'point')}"
        amounts = [*amounts * bool(profile.roots), of_points]
    screen.paragraph(("", ""), shlex.join(run.command))
    screen.paragraph(
        ("", ""),
        f"{runs}{duration(run.duration_ns)} on {run.host}, {to_the_second(run.started)}; "
        + "; ".join(amounts),
    )


def _show_trees(
    screen: Screen,
    profile: Profile,
    trees: CallTree,
    roots: Sequence[tuple[str, RootSummary]],
    folding: Folding,
) -> None:
    keys = key_summaries(profile)
    for name, root in roots:
        assert root.node is not None
        screen.line()
        _show_figures(screen, name, root)
        trees.show(screen, root.node)
        show_keys(screen, profile.by, keys.get(root.function, []), folding.keys)
        show_captured(screen, profile, root.node, folding.invocations)
    if trees.showed_inside:
        screen.paragraph(
            ("", ""), "[inlined] and [library] rows are parts of a self time, not counted calls"
        )


def show_tree(screen: Screen, profile: Profile, sort: str, folding: Folding) -> None:
    trees = CallTree(profile, sort, folding)
    _show_heading(screen, profile)
    _show_trees(screen, profile, trees, _called_roots(profile), folding)
    if trees.folded:
        screen.paragraph(
            ("", ""), "small branches and recursion are folded: --all shows every path"
        )
    _show_notes(screen, profile, trees.columns, None if folding == UNFOLDED else _POINTS_IN_REPORT)


def show_summary(screen: Screen, profile: Profile) -> None:
    """What `run` ends with."""
    roots, trees = _called_roots(profile), CallTree(profile, "total", SUMMARY)
    _show_trees(screen, profile, trees, roots[:_ROOTS_IN_SUMMARY], SUMMARY)
    if len(roots) > _ROOTS_IN_SUMMARY:
        screen.line(f"and {counted(len(roots) - _ROOTS_IN_SUMMARY, 'more root')}")
    _show_notes(screen, profile, trees.columns, _POINTS_IN_SUMMARY)


def _show_totals(
    screen: Screen,
    columns: measures.Columns,
    title: str,
    totals: Table,
    names: dict[int, str],
    sort: str,
    whole: int,
) -> None:
    """`names` is keyed by the column that `title` names. The share is of the time sorted by."""
    totals = totals[np.argsort(-totals[measures.SORT_COLUMNS[sort]], kind="stable")]
    rows = []
    for values in totals.tolist():
        row = dict(zip(totals.dtype.names or (), values, strict=True))
        share = row["self_ns" if sort == "self" else "total_ns"] / max(whole, 1)
        rows.append([*columns.cells(row, share), (names[row[title]], "")])
    if rows:
        screen.table((*columns.header, title), rows)


def show_flat(screen: Screen, profile: Profile, sort: str) -> None:
    _show_heading(screen, profile)
    screen.line()
    for name, root in _called_roots(profile):
        _show_figures(screen, name, root)
    columns = measures.Columns(profile)
    totals = function_totals(profile.tables.nodes, profile.tables.waits)
    names = distinct_names(profile.functions, totals["function"].tolist())
    _show_totals(screen, columns, "function", totals, names, sort, int(totals["self_ns"].sum()))
    _show_notes(screen, profile, columns)


def show_callers(screen: Screen, profile: Profile, functions: Sequence[int], sort: str) -> None:
    _show_heading(screen, profile)
    columns = measures.Columns(profile)
    totals = caller_totals(profile.tables.nodes, functions, profile.tables.waits)
    for function, name in distinct_names(profile.functions, functions).items():
        own = totals[totals["function"] == function]
        callers = own["caller"][own["caller"] >= 0].tolist()
        names = distinct_names(profile.functions, callers) | {-1: "(as a root)"}
        screen.line()
        _show_title(screen, name, f"{counted(int(own['calls'].sum()), 'call')}, by caller")
        whole = int(own["self_ns" if sort == "self" else "total_ns"].sum())
        _show_totals(screen, columns, "caller", own, names, sort, whole)
    _show_notes(screen, profile, columns)
