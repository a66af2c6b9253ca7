"""Run a program, and record every call under its roots."""

import argparse
import io
import sys
from typing import TYPE_CHECKING

from deepprof.cli.arguments import add_command, command_of, say
from deepprof.cli.recording import add_recording, end_as, options_of, show_outcome, showing_progress
from deepprof.errors import DeepprofError

if TYPE_CHECKING:
    from deepprof.instrument.session import Session

OWN_FAILURE = 125


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser, needs_root=False)
    parser.add_argument(
        "--instrument",
        action="append",
        default=[],
        metavar="STATEMENT",
        help="set points from the start (see: deepprof instrument --help); repeatable",
    )
    parser.add_argument("--no-children", action="store_true", help="do not follow child processes")
    add_command(parser)


def _session(texts: list[str], has_roots: bool) -> "Session":
    from deepprof.instrument.parser import parse_arguments
    from deepprof.instrument.session import Session
    from deepprof.instrument.statements import Add

    statements = parse_arguments(texts)
    if not (has_roots or any(isinstance(statement, Add) for statement in statements)):
        raise DeepprofError(
            "there is nothing to record", "give --instrument an ADD, or give --root"
        )
    # The program's stdout is its own.
    return Session(statements, say, sys.stderr or io.StringIO())


def execute(arguments: argparse.Namespace) -> int:
    if not (arguments.root or arguments.instrument):
        raise DeepprofError(
            "there is nothing to record: give --root NAME, or --instrument STATEMENT",
            "see: deepprof run --help",
        )
    command = command_of(arguments)

    from deepprof.record.process.launch import original_environment
    from deepprof.record.run import run

    options = options_of(arguments, follow_children=not arguments.no_children)
    session = _session(arguments.instrument, bool(options.roots)) if arguments.instrument else None
    with showing_progress() as progress:
        shown = progress if options.roots else None
        outcome = run(command, options, original_environment(), say, shown, session)
    show_outcome(outcome, options.output)
    return end_as(outcome.status or OWN_FAILURE * bool(outcome.error))
