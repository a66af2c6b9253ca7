"""Compare old runs with new ones, path by path, or their coverage."""

import argparse
import os
import re
import sys
from typing import TYPE_CHECKING

from deepprof.cli.arguments import add_raw, percentage, say
from deepprof.errors import DeepprofError

if TYPE_CHECKING:
    from deepprof.analysis.coverage.diff import CoverageDiff
    from deepprof.analysis.diff.findings import Diff

_FAILED_GATE = 1
_MOST_RUNS = 500


def _growth(text: str) -> float:
    return 0.0 if re.fullmatch(r"\s*0+\.?0*\s*%?\s*", text) else percentage(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s OLD NEW [options]\n       %(prog)s OLD... --vs NEW... [options]"
    add = parser.add_argument
    add("old", metavar="OLD", help="a profile from before the change")
    # Not "*", which would take nothing if an option came between the two files.
    text = "one from after it; or with --vs, more from before it"
    add("more", nargs="+", default=[], metavar="FILE", help=text).required = False
    text = "profiles from after it; with several runs a side, noise is measured"
    add("--vs", nargs="+", action="extend", default=[], metavar="NEW", help=text)
    add(
        "--fail-above",
        type=percentage,
        metavar="PCT",
        help="exit with 1 if a root got slower by more than this, such as 10%%, beyond noise; "
        "for coverage, if more than this share of the functions that ran no longer do",
    )
    text = "exit with 1 if the calls of a path, or all under a root, grew by more than this"
    add("--fail-calls-above", type=_growth, metavar="PCT", help=text)
    add_raw(parser)
    add("--json", action="store_true", help="everything, for programs")
    add("--html", metavar="FILE", help="also write a page with histograms and a flame graph")


def _sides(arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
    files = [arguments.old, *arguments.more]
    if not arguments.vs and len(files) != 2:
        raise DeepprofError(
            "diff takes two profiles, or any number on each side of --vs",
            "deepprof diff old-*.deepprof --vs new-*.deepprof",
        )
    if len(files) + len(arguments.vs) > _MOST_RUNS:
        raise DeepprofError(f"diff takes at most {_MOST_RUNS} profiles", "give ten or so a side")
    return (files, arguments.vs) if arguments.vs else (files[:1], files[1:])


def _compare(arguments: argparse.Namespace) -> "Diff | CoverageDiff":
    from concurrent.futures import ThreadPoolExecutor

    from deepprof.api.profile import diff, load, merge

    paths, page = _sides(arguments), arguments.html
    with ThreadPoolExecutor(2) as threads:
        old, new = threads.map(lambda side: [load(path) for path in side], paths)
    if page and os.path.exists(page) and any(os.path.samefile(page, p.path) for p in old + new):
        raise DeepprofError(f"{page} is one of the profiles", "give --html another name")
    if any(profile.data.coverage for profile in old + new):
        if page or arguments.fail_calls_above is not None:
            raise DeepprofError("--html and --fail-calls-above need call trees", "leave them out")
        before, after = (
            merge(own) if len(own) > 1 else side[0]
            for own, side in zip(paths, (old, new), strict=True)
        )
        return before.diff_coverage(after)
    if arguments.raw:
        old, new = ([profile.raw() for profile in side] for side in (old, new))
    return diff(
        old,
        new,
        html=page,
        fail_above=arguments.fail_above,
        fail_calls_above=arguments.fail_calls_above,
    )


def execute(arguments: argparse.Namespace) -> int:
    import orjson

    from deepprof.analysis.coverage.diff import CoverageDiff
    from deepprof.report.coverage_diff import show_coverage_diff
    from deepprof.report.diff import show_diff
    from deepprof.report.screen import Screen

    diff, above = _compare(arguments), arguments.fail_above
    if isinstance(diff, CoverageDiff):
        failures, doubts = (diff.failures(above), diff.doubts(above)) if above else ([], [])
    else:
        failures, doubts = diff.gate(above, arguments.fail_calls_above)
    if arguments.json:
        document = vars(diff) | {"failures": failures, "doubts": doubts}
        sys.stdout.buffer.write(orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE))
    elif isinstance(diff, CoverageDiff):
        show_coverage_diff(Screen(sys.stdout), diff)
    else:
        show_diff(Screen(sys.stdout), diff)
    sys.stdout.flush()
    for doubt in doubts:
        say(f"warning: {doubt}")
    for failure in failures:
        say(failure)
    return _FAILED_GATE if failures else 0
