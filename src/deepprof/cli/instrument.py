"""Log, delay or time functions of a running process, with ClickHouse's statements."""

import argparse
import functools
import os
import sys

from deepprof.cli.arguments import add_process, only_process, say
from deepprof.cli.recording import add_output, show_outcome
from deepprof.errors import DeepprofError

_ERROR = 2
_EXAMPLES = """\
statements (SYSTEM INSTRUMENT may come first):
  ADD 'name' LOG ENTRY|EXIT 'text'
  ADD 'name' SLEEP ENTRY|EXIT seconds [maximum]
  ADD 'name' PROFILE [DESCENDANTS]
  ADD 'name' RETURN [value] [ERRNO number]
  REMOVE id | 'name' | ALL | (SELECT id FROM system.instrumentation WHERE ...)
  SELECT ... FROM system.symbols | system.instrumentation | system.trace_log
an ADD may end in UNDER 'root', FOR QUERY 'id', WHERE expression = value, and EVERY N"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _EXAMPLES, argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add_process(parser)
    add("statements", nargs="*", metavar="STATEMENT", help="default: from stdin, or a prompt")
    add("-f", "--file", metavar="FILE", help="read statements from it, after those given")
    add_output(parser)
    add("--json", action="store_true", help="the rows of each SELECT as a list of objects")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.duration == 0:
        raise DeepprofError("that would record nothing", "give --duration more than 0")
    process = only_process(arguments)

    from deepprof.instrument import live
    from deepprof.instrument.parser import parse_arguments
    from deepprof.instrument.scripts import Script
    from deepprof.instrument.session import Session
    from deepprof.record.process.target import find_pid

    first, path = parse_arguments(arguments.statements), arguments.file
    if path is None and not first and not os.isatty(0):
        path = "-"
    script = None if path is None else Script.open(path)
    if script:
        first += script.arrived(0)
        if script.has_ended and not first:
            raise DeepprofError(
                f"there is no statement in {'stdin' if path == '-' else path}",
                "see: deepprof instrument --help",
            )
    if script or first:
        session, tell = Session(first, say, sys.stdout, arguments.json), say
        conduct = functools.partial(live.follow, session, script, say)
    else:
        from deepprof.instrument.prompt import Prompt

        prompt = Prompt(say)
        session, tell = Session([], prompt.say, sys.stdout, arguments.json), prompt.say
        conduct = functools.partial(prompt.converse, session)

    pid = find_pid(process)
    outcome = live.instrument(pid, arguments.output, arguments.duration, session, tell, conduct)
    if outcome.profile or outcome.error:
        show_outcome(outcome, arguments.output)
    return _ERROR if outcome.error else 0
