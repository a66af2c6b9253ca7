"""Run a program, and record every call under its roots."""

import argparse
import contextlib
import os
import resource
import signal

from deepprof.cli.arguments import add_command, command_of, say
from deepprof.cli.recording import add_recording, options_of, show_outcome, showing_progress

OWN_FAILURE = 125


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    parser.add_argument("--no-children", action="store_true", help="do not follow child processes")
    add_command(parser)


def _end_as(status: int) -> int:
    """A program that died of a signal is seen to, but deepprof leaves no core of its own."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL's action cannot be set
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
    os.kill(os.getpid(), -status)
    return 128 - status


def execute(arguments: argparse.Namespace) -> int:
    command = command_of(arguments)

    from deepprof.record.launch import original_environment
    from deepprof.record.run import run

    options = options_of(arguments, follow_children=not arguments.no_children)
    with showing_progress() as progress:
        outcome = run(command, options, original_environment(), say, progress)
    show_outcome(outcome, options.output)
    return _end_as(outcome.status or OWN_FAILURE * bool(outcome.error))
