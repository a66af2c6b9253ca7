"""What `run` and `attach` share: the options of a recording, and what is said at its end."""

import argparse
import contextlib
import shlex
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from deepprof.cli.arguments import DEFAULT_PROFILE, add_economies, add_roots, say, whole_number

if TYPE_CHECKING:
    from deepprof.record.options import Options
    from deepprof.record.run import Outcome

_MOST_KEPT = 100_000


def add_recording(parser: argparse.ArgumentParser) -> None:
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


def options_of(
    arguments: argparse.Namespace, follow_children: bool, count: int | None = None
) -> "Options":
    from deepprof.profile.model import Keep
    from deepprof.record.options import Options

    return Options(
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
        follow_children=follow_children,
        count=count,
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
    from deepprof.report import terminal
    from deepprof.report.screen import Screen

    if outcome.profile and sys.stderr:
        with contextlib.suppress(OSError):
            terminal.show_summary(Screen(sys.stderr), outcome.profile)
    named = "" if output == DEFAULT_PROFILE else f" {shlex.quote(output)}"
    say(str(outcome.error or f"saved {output}; see all of it with: deepprof report{named}"))
