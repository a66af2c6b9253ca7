"""Query profiles with SQL."""

import argparse
import contextlib
import sys

from deepprof.cli.arguments import DEFAULT_PROFILE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "List the tables with 'show tables', and the columns of one with 'describe nodes'. "
        "For example: deepprof sql 'select name, calls from functions order by self_ns desc'"
    )
    parser.add_argument("query", metavar="QUERY", help="in DuckDB's dialect")
    # With "*", argparse would refuse a file that comes after --json.
    files = parser.add_argument(
        "files",
        nargs="+",
        default=[DEFAULT_PROFILE],
        metavar="FILE",
        help=f"the tables hold the rows of all of them (default: {DEFAULT_PROFILE})",
    )
    files.required = False
    parser.usage = "%(prog)s QUERY [FILE ...] [--json]"
    parser.add_argument("--json", action="store_true", help="a list of objects, one a row")


def execute(arguments: argparse.Namespace) -> int:
    from deepprof.analysis.sql.query import run_query
    from deepprof.model.file import load
    from deepprof.report.query_json import write_result
    from deepprof.report.query_table import show_result
    from deepprof.report.screen import Screen

    result = run_query(arguments.query, ((path, load(path)) for path in arguments.files))
    with contextlib.closing(result.batches):
        if arguments.json:
            write_result(sys.stdout.buffer, result)
        else:
            show_result(Screen(sys.stdout), result)
    return 0
