"""The entry point. A command imports what it needs only when it runs, so --help is quick."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from deepprof import __version__
from deepprof.cli import (
    attach,
    completion,
    coverage,
    diff,
    doctor,
    explain,
    export,
    flags,
    instrument,
    merge,
    overhead,
    report,
    run,
    sql,
    symbols,
    view,
)
from deepprof.cli.arguments import Parser, say
from deepprof.errors import DeepprofError, LaunchError

_COMMANDS = {
    "run": run,
    "attach": attach,
    "instrument": instrument,
    "coverage": coverage,
    "report": report,
    "explain": explain,
    "diff": diff,
    "view": view,
    "export": export,
    "merge": merge,
    "sql": sql,
    "overhead": overhead,
    "symbols": symbols,
    "doctor": doctor,
    "flags": flags,
    "completion": completion,
}
_ERROR = 2
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def _parser() -> Parser:
    parser = Parser(
        prog="deepprof",
        description="Records the exact call tree under a chosen function of a native program.",
        epilog="Start with: deepprof run --root Foo::bar -- ./app",
    )
    parser.add_argument("--version", action="version", version=f"deepprof {__version__}")
    commands = parser.add_subparsers(title="commands", dest="name", metavar="COMMAND")
    for name, command in _COMMANDS.items():
        summary = command.__doc__ or ""
        command.add_arguments(commands.add_parser(name, help=summary, description=summary))
    commands.choices["completion"].set_defaults(parser=parser, commands=commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    failure = run.OWN_FAILURE if words[:1] in (["run"], ["coverage"]) else _ERROR
    # numpy would start a thread for each core, which would take signals meant for the program.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # A command makes little garbage, and imports make many objects to search for it.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if sys.stdout is None and failure == _ERROR:
        say("stdout is closed: send it to a terminal, a pipe or a file")
        return _ERROR
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        parser = _parser()
        arguments = parser.parse_args(words)
        if arguments.name is None:
            parser.print_help(sys.stderr)
            return _ERROR
        status: int = _COMMANDS[arguments.name].execute(arguments)
        if sys.stdout:
            sys.stdout.flush()
    except DeepprofError as error:
        say(str(error))
        return error.status if isinstance(error, LaunchError) else failure
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except MemoryError:
        say("out of memory: raise ulimit -v, or record less with --depth or --exclude")
        return failure
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python tries to flush it again
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        say(f"{error.filename or 'cannot go on'}: {error.strerror}")
        return failure
    return status
