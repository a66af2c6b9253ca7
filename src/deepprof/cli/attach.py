"""Record every call under the roots of processes that are already running."""

import argparse

from deepprof.cli.arguments import add_process, say, whole_number
from deepprof.cli.recording import add_recording, options_of, show_outcome, showing_progress
from deepprof.errors import DeepprofError

_ERROR = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_process(parser, many=True)
    children = parser.add_mutually_exclusive_group().add_argument
    children("--children", action="store_true", help="also their descendants, now and later")
    children("--no-children", action="store_true", help="only these processes (the default)")
    add("--count", type=whole_number(10**15), metavar="N", help="stop after N invocations")
    add_recording(parser)


def execute(arguments: argparse.Namespace) -> int:
    if 0 in (arguments.duration, arguments.count):
        raise DeepprofError("that would record nothing", "give --duration or --count more than 0")

    from deepprof.record.attach import attach
    from deepprof.record.process.target import find_pid

    options = options_of(arguments, follow_children=arguments.children, count=arguments.count)
    pids = [find_pid(text, arguments.children) for text in arguments.process]
    with showing_progress() as progress:
        outcome = attach(pids, options, arguments.duration, say, progress)
    show_outcome(outcome, options.output)
    return _ERROR if outcome.error else 0
