"""Write a profile in another tool's format."""

import argparse
import importlib
import os
import sys

from deepprof.cli.arguments import add_profile, add_raw, say
from deepprof.errors import DeepprofError

_SUFFIXES = {"speedscope": ".speedscope.json"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_profile(parser)
    add_raw(parser)
    parser.add_argument("--format", required=True, type=str.lower, choices=_SUFFIXES)
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="- for stdout (default: named after the profile)"
    )


def execute(arguments: argparse.Namespace) -> int:
    from deepprof.profile import atomic
    from deepprof.profile.correction import uncorrected
    from deepprof.profile.file import load

    profile = load(arguments.file)
    profile = uncorrected(profile) if arguments.raw else profile
    write = importlib.import_module(f"deepprof.export.{arguments.format}").write
    output = arguments.output
    if output in ("-", "/dev/stdout"):
        write(profile, sys.stdout.buffer)
        return 0
    output = output or arguments.file.removesuffix(".deepprof") + _SUFFIXES[arguments.format]
    if os.path.exists(output) and os.path.samefile(output, arguments.file):
        raise DeepprofError(f"{output} is the profile itself", "give -o another name")
    with atomic.replacing(output) as stream:
        write(profile, stream)
    say(f"wrote {output}")
    return 0
