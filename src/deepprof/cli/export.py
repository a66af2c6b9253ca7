"""Write a profile in another tool's format."""

import argparse
import sys

from deepprof.api.formats import SUFFIXES, VALUES
from deepprof.cli.arguments import add_profile, add_raw, say
from deepprof.errors import DeepprofError

_BINARY = ("pprof", "parquet")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_profile(parser)
    add_raw(parser)
    add("--format", required=True, type=str.lower, choices=SUFFIXES)
    add("-o", "--output", metavar="OUT", help="- for stdout (default: named after the profile)")
    add("--value", type=str.lower, choices=VALUES, default="time", help="what folded counts")
    add("--table", type=str.lower, metavar="NAME", help="one Parquet table, not a folder of all")


def execute(arguments: argparse.Namespace) -> int:
    from deepprof.api.profile import load

    profile, kind = load(arguments.file), arguments.format
    profile = profile.raw() if arguments.raw else profile
    if kind == "lcov":
        from deepprof.export.lcov import left_out

        for note in left_out(profile.data):
            say(note)
    options = {"value": arguments.value, "table": arguments.table}
    if arguments.output in ("-", "/dev/stdout"):
        if kind in _BINARY and sys.stdout.isatty():
            raise DeepprofError(f"{kind} is not text", "send it to a pipe, or give -o a file")
        if kind == "parquet" and not arguments.table:
            say(f"writing the table of {profile.main_table}; --table chooses another")
        profile.export(kind, sys.stdout.buffer, **options)
        return 0
    stem = arguments.file.removesuffix(".deepprof") + f".{arguments.table}" * bool(arguments.table)
    output = arguments.output or stem + SUFFIXES[kind]
    profile.export(kind, output, **options)
    say(f"wrote {output}")
    return 0
