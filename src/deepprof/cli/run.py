"""Run a program, and record every call under its roots."""

import argparse
import contextlib
import os
import resource
import shlex
import signal
import sys

from deepprof.cli.arguments import (
    DEFAULT_PROFILE,
    NAME_HELP,
    add_narrowing,
    say,
    time_span,
    whole_number,
)
from deepprof.errors import DeepprofError

OWN_FAILURE = 125
_MOST_KEPT = 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --root NAME [options] -- COMMAND..."
    add = parser.add_argument
    add("--root", action="append", required=True, metavar="NAME", help=f"{NAME_HELP}; repeatable")
    add("-o", "--output", default=DEFAULT_PROFILE, metavar="FILE", help="default: %(default)s")
    add_narrowing(parser)
    add(
        "--linger",
        type=time_span,
        default="100ms",
        metavar="TIME",
        help="how long the sleds stay on after the last thread has left (default: %(default)s)",
    )
    for name, default, which in (
        ("slowest", 20, "the N slowest invocations"),
        ("sample", 20, "N invocations drawn at random"),
        ("last", 0, "the last N invocations"),
    ):
        text = f"keep timelines of {which} of each root (default: %(default)s)"
        add(
            f"--keep-{name}", type=whole_number(_MOST_KEPT), default=default, metavar="N", help=text
        )
    add("--keep-all", action="store_true", help="keep every timeline, up to 256 MB of them")
    add("--no-children", action="store_true", help="do not follow child processes")
    add(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the program and its arguments"
    )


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
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise DeepprofError("no program to run", "put it last: deepprof run --root NAME -- ./app")

    from deepprof.profile.model import Keep
    from deepprof.record.launch import original_environment
    from deepprof.record.options import Options
    from deepprof.record.run import run
    from deepprof.report import status_line, terminal
    from deepprof.report.screen import Screen

    options = Options(
        roots=arguments.root,
        output=arguments.output,
        excludes=arguments.exclude,
        depth=arguments.depth,
        linger_ns=arguments.linger,
        keep=Keep(
            arguments.keep_slowest, arguments.keep_sample, arguments.keep_last, arguments.keep_all
        ),
        follow_children=not arguments.no_children,
    )
    line = status_line.StatusLine()
    try:
        progress = line.update if status_line.is_possible() else None
        outcome = run(command, options, original_environment(), say, progress)
    finally:
        line.clear()

    if outcome.profile and sys.stderr:
        with contextlib.suppress(OSError):
            terminal.show_summary(Screen(sys.stderr), outcome.profile)
    if outcome.error:
        say(str(outcome.error))
        return _end_as(outcome.status or OWN_FAILURE)
    named = "" if options.output == DEFAULT_PROFILE else f" {shlex.quote(options.output)}"
    say(f"saved {options.output}; see all of it with: deepprof report{named}")
    return _end_as(outcome.status)
