"""Say why the slow invocations are slow."""

import argparse
import sys

from deepprof.cli.arguments import add_profile, add_raw
from deepprof.cli.keys import add_key


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_profile(parser)
    parser.add_argument(
        "--slow",
        default="p99",
        metavar="LIMIT",
        help="a percentile, or a duration such as 5ms (default: %(default)s)",
    )
    add_raw(parser)
    add_key(parser)
    parser.add_argument("--json", action="store_true", help="everything, for programs")


def execute(arguments: argparse.Namespace) -> int:
    import orjson

    from deepprof.api.profile import load
    from deepprof.report.explain import show_explanation
    from deepprof.report.screen import Screen

    profile = load(arguments.file).key(arguments.key)
    explanation = (profile.raw() if arguments.raw else profile).explain(arguments.slow)
    if arguments.json:
        sys.stdout.buffer.write(orjson.dumps(explanation, option=orjson.OPT_APPEND_NEWLINE))
    else:
        show_explanation(Screen(sys.stdout), explanation)
    return 0
