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
    add_command,
    add_economies,
    add_roots,
    command_of,
    say,
    whole_number,
)

OWN_FAILURE = 125
_MOST_KEPT = 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_roots(parser)
    add("-o", "--output", default=DEFAULT_PROFILE, metavar="FILE", help="default: %(default)s")
    add_economies(parser)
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
        adaptive=arguments.timing == "adaptive",
        sample=arguments.sample,
        max_overhead=arguments.max_overhead,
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
