"""What the commands that record share: their options, and what is said at the end."""

import argparse
import contextlib
import os
import resource
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from deepprof.cli.arguments import (
    DEFAULT_PROFILE,
    add_cost_options,
    add_roots,
    say,
    tag_pattern,
    whole_number,
)

if TYPE_CHECKING:
    from deepprof.record.run import Outcome
    from deepprof.record.shared.options import Options

_MOST_KEPT = 100_000


def add_output(parser: argparse.ArgumentParser) -> None:
    text = "default: %(default)s"
    parser.add_argument("-o", "--output", default=DEFAULT_PROFILE, metavar="FILE", help=text)


def add_recording(parser: argparse.ArgumentParser, needs_root: bool = True) -> None:
    add = parser.add_argument
    add_roots(parser, needs_root)
    add_output(parser)
    text = "record only the invocations whose thread's tag fits this glob, of * and ?"
    add("--tag", type=tag_pattern, metavar="PATTERN", help=text)
    text = "give each value of this its own percentiles and tree: 'c->cmd->name', arg0, arg1:str"
    add("--by", metavar="EXPRESSION", help=text)
    text = "keep this argument, or `return`, with each kept invocation; repeatable"
    add("--capture", action="append", default=[], metavar="EXPRESSION", help=text)
    text = "put the work that a root hands to other threads under the call that does so"
    add("--follow-threads", action="store_true", help=text)
    add_cost_options(parser)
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


def options_of(
    arguments: argparse.Namespace, follow_children: bool, count: int | None = None
) -> "Options":
    from deepprof.model.profile import Keep
    from deepprof.record.shared.options import Options

    return Options(
        roots=arguments.root or [],
        output=arguments.output,
        excludes=arguments.exclude,
        depth=arguments.depth,
        linger_ns=arguments.linger,
        adaptive=arguments.timing == "adaptive",
        patch_all=arguments.patch == "all",
        sample=arguments.sample,
        max_overhead=arguments.max_overhead,
        keep=Keep(
            arguments.keep_slowest, arguments.keep_sample, arguments.keep_last, arguments.keep_all
        ),
        follow_children=follow_children,
        count=count,
        tag=arguments.tag,
        modules=arguments.module,
        library_calls=arguments.library_calls,
        by=arguments.by,
        captures=list(dict.fromkeys(arguments.capture)),
        follow_threads=arguments.follow_threads,
    )


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[[float, int], None] | None]:
    from deepprof.report import status_line

    line = status_line.StatusLine()
    try:
        yield line.update if status_line.is_possible() else None
    finally:
        line.clear()


def show_outcome(outcome: "Outcome", output: str) -> None:
    from deepprof.report import coverage, terminal
    from deepprof.report.screen import Screen

    if outcome.profile and sys.stderr:
        with contextlib.suppress(OSError):
            shown = coverage if outcome.profile.coverage else terminal
            shown.show_summary(Screen(sys.stderr), outcome.profile)
    named = "" if output == DEFAULT_PROFILE else f" {shlex.quote(output)}"
    say(str(outcome.error or f"saved {output}; see all of it with: deepprof report{named}"))


def end_as(status: int) -> int:
    """A program that died of a signal is seen to, but deepprof leaves no core of its own."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL's action cannot be set
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
    os.kill(os.getpid(), -status)
    return 128 - status
