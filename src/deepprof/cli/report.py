"""Show a profile: its tree, its functions, one function's callers, or its coverage."""

import argparse
import sys
from typing import TYPE_CHECKING

from deepprof.cli.arguments import add_narrowing, add_profile, add_raw
from deepprof.cli.gates import add_gate, gate_status
from deepprof.cli.keys import add_key
from deepprof.errors import DeepprofError

if TYPE_CHECKING:
    from deepprof.model.profile import Profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_profile(parser)
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--flat", action="store_true", help="one row a function, over all paths")
    view.add_argument("--callers", metavar="NAME", help="who calls this function, and at what cost")
    add_narrowing(parser)
    parser.add_argument(
        "--sort",
        type=str.lower,
        choices=("total", "self", "calls"),
        help="default: self with --flat, else total",
    )
    add_raw(parser)
    add_key(parser)
    parser.add_argument("--all", action="store_true", help="do not fold small branches")
    add_gate(parser)
    parser.add_argument("--json", action="store_true", help="everything, for programs")


def _report_coverage(profile: "Profile", arguments: argparse.Namespace) -> int:
    from deepprof.report import coverage
    from deepprof.report.screen import Screen

    timed = arguments.raw or arguments.sort in ("total", "self")
    if timed or arguments.exclude or arguments.depth is not None or arguments.callers is not None:
        raise DeepprofError(
            "coverage has no times, callers or depths", "it takes --flat, --all and --json"
        )
    if arguments.json:
        coverage.write_json(sys.stdout.buffer, profile)
    else:
        coverage.show_report(Screen(sys.stdout), profile, arguments.flat, arguments.all)
    sys.stdout.flush()
    return gate_status(profile, arguments.fail_under)


def execute(arguments: argparse.Namespace) -> int:
    from deepprof.analysis.requests import with_key
    from deepprof.analysis.views import functions_named, narrowed
    from deepprof.model.correction import uncorrected
    from deepprof.model.file import load
    from deepprof.report import as_json, call_tree, terminal
    from deepprof.report.screen import Screen

    profile = with_key(load(arguments.file), arguments.key)
    if profile.coverage or arguments.fail_under is not None:
        return _report_coverage(profile, arguments)
    profile = narrowed(profile, arguments.depth, arguments.exclude)
    profile = uncorrected(profile) if arguments.raw else profile
    sort = arguments.sort or ("self" if arguments.flat else "total")
    called = None if arguments.callers is None else functions_named(profile, arguments.callers)
    if arguments.json:
        as_json.write_json(sys.stdout.buffer, profile, sort, called)
    elif called:
        terminal.show_callers(Screen(sys.stdout), profile, called, sort)
    elif arguments.flat:
        terminal.show_flat(Screen(sys.stdout), profile, sort)
    else:
        folding = call_tree.UNFOLDED if arguments.all else call_tree.REPORT
        terminal.show_tree(Screen(sys.stdout), profile, sort, folding)
    return 0
