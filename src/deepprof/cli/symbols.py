"""List the functions of a binary, and the sleds that each has."""

import argparse
import os
import shutil
import sys

from deepprof.cli.arguments import NAME_HELP, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("binary", type=binary_path, metavar="BINARY")
    parser.add_argument("pattern", nargs="?", metavar="PATTERN", help=NAME_HELP)
    parser.add_argument("--json", action="store_true", help="a list of objects, one a function")


def binary_path(name: str) -> str:
    """A file here, or else a command on the PATH."""
    return name if os.path.exists(name) else shutil.which(name) or name


def execute(arguments: argparse.Namespace) -> int:
    import orjson

    from deepprof.binary.patterns import Pattern
    from deepprof.binary.program import Program
    from deepprof.report.screen import Screen
    from deepprof.report.symbols import show_symbols, symbol_rows

    program = Program.load(arguments.binary)
    rows = symbol_rows(program, None if arguments.pattern is None else Pattern(arguments.pattern))
    if arguments.json:
        sys.stdout.buffer.write(orjson.dumps(rows, option=orjson.OPT_APPEND_NEWLINE))
    elif rows:
        show_symbols(Screen(sys.stdout), rows)
        if not program.with_sleds and sys.stdout.isatty():
            say("it has no sleds, so its functions get probes when they are recorded")
    return 0
