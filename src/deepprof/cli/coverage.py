"""Record which functions run, and how often, in any program: it needs no sleds."""

import argparse
import gc

from deepprof.cli.arguments import (
    NAME_HELP,
    add_command,
    add_process,
    command_of,
    only_process,
    say,
)
from deepprof.cli.gates import add_gate, gate_status
from deepprof.cli.recording import add_output, end_as, show_outcome
from deepprof.cli.run import OWN_FAILURE
from deepprof.errors import DeepprofError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = f"{NAME_HELP}; or @FILE, with one of those a line; repeatable"
    add("--only", action="append", default=[], metavar="PATTERN", help=text)
    text = "only files whose name fits (default: all but the C and C++ libraries); repeatable"
    add("--module", action="append", default=[], metavar="GLOB", help=text)
    add("--counts", action="store_true", help="count every call, rather than note the first")
    add_gate(parser)
    add_output(parser)
    add("--no-children", action="store_true", help="do not follow child processes")
    add_process(parser, required=False)
    add_command(parser)
    parser.usage = "%(prog)s [options] (-p PID|NAME | -- COMMAND...)"


def execute(arguments: argparse.Namespace) -> int:
    if (arguments.process is None) == (arguments.command in ([], ["--"])):
        raise DeepprofError(
            "give either a program to run or a process to attach to",
            "deepprof coverage -- ./app,  or  deepprof coverage -p PID",
        )
    if arguments.duration is not None and (not arguments.duration or arguments.process is None):
        raise DeepprofError("--duration goes with -p, and has to be more than 0")

    gc.set_threshold(1_000_000)  # several records are made for each function, and none is garbage
    from deepprof.record.coverage.scope import Scope
    from deepprof.record.shared.options import Options

    scope = Scope(arguments.only, arguments.module, arguments.counts)
    children = not arguments.no_children
    options = Options([], arguments.output, follow_children=children, coverage=True)
    if arguments.process is None:
        from deepprof.record.coverage.launched import cover_command
        from deepprof.record.process.launch import original_environment

        outcome = cover_command(command_of(arguments), scope, options, original_environment(), say)
    else:
        from deepprof.record.coverage.attached import cover_process
        from deepprof.record.process.target import find_pid

        pid = find_pid(only_process(arguments), children)
        outcome = cover_process(pid, scope, options, arguments.duration, say)
    show_outcome(outcome, options.output)
    gate = gate_status(outcome.profile, arguments.fail_under)
    return end_as(outcome.status or OWN_FAILURE * bool(outcome.error) or gate)
