"""Compare two profiles, path by path, or two of coverage."""

import argparse
import sys

from deepprof.cli.arguments import add_raw, percentage, say

_FAILED_GATE = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the profile from before the change")
    parser.add_argument("new", metavar="NEW", help="the profile from after it")
    parser.add_argument(
        "--fail-above",
        type=percentage,
        metavar="PCT",
        help="exit with 1 if a root got slower by more than this, such as 10%%, beyond noise; "
        "for coverage, if more than this share of the functions that ran no longer do",
    )
    add_raw(parser)
    parser.add_argument("--json", action="store_true", help="everything, for programs")


def execute(arguments: argparse.Namespace) -> int:
    from concurrent.futures import ThreadPoolExecutor

    import orjson

    from deepprof.analysis.coverage.diff import CoverageDiff
    from deepprof.api.profile import load
    from deepprof.report.coverage_diff import show_coverage_diff
    from deepprof.report.diff import show_diff
    from deepprof.report.screen import Screen

    with ThreadPoolExecutor() as threads:
        old, new = threads.map(load, (arguments.old, arguments.new))
    if arguments.raw:
        old, new = old.raw(), new.raw()
    diff = old.diff_coverage(new) if old.data.coverage or new.data.coverage else old.diff(new)
    failures = diff.failures(arguments.fail_above) if arguments.fail_above else []
    doubts = diff.doubts(arguments.fail_above) if arguments.fail_above else []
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
