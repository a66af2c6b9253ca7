"""Combine the profiles of many processes and machines."""

import argparse
import os

from deepprof.cli.arguments import say
from deepprof.text import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="profiles, in any order")
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="may be one of the inputs"
    )


def execute(arguments: argparse.Namespace) -> int:
    from deepprof.analysis.merge.warnings import about_repeats
    from deepprof.api.profile import merge
    from deepprof.model import atomic, file

    output = arguments.output
    atomic.check_writable(output)
    merged = merge(arguments.files).data
    is_input = os.path.exists(output) and any(os.path.samefile(f, output) for f in arguments.files)
    file.save(merged, output, keep_old=is_input)
    hosts = counted(len({run.host for run in merged.parts}), "host")
    old = f"; what it held before is in {os.path.realpath(output)}.old" * is_input
    say(f"wrote {output}: {counted(len(merged.parts), 'run')} on {hosts}{old}")
    for warning in filter(about_repeats, merged.warnings):
        say(f"warning: {warning}")
    return 0
