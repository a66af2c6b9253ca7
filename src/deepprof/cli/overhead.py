"""Measure what profiling costs a program."""

import argparse
import functools
import shlex
import signal
import sys

from deepprof.cli.arguments import (
    add_command,
    add_cost_options,
    add_roots,
    command_of,
    say,
    whole_number,
)
from deepprof.errors import DeepprofError

_FEWEST_RUNS, _MOST_RUNS = 2, 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_roots(parser)
    add("--baseline", metavar="COMMAND", help="the same work, done by a build without sleds")
    add(
        "--runs",
        type=whole_number(_MOST_RUNS),
        default=7,
        metavar="N",
        help="of each variant (default: 7)",
    )
    add("--json", action="store_true", help="the figures, for programs")
    add_cost_options(parser)
    add_command(parser)


def _options_of_run(arguments: argparse.Namespace) -> list[str]:
    """Those for the full tree."""
    words = [f"--exclude={name}" for name in arguments.exclude]
    words += [f"--linger={arguments.linger}ns", f"--timing={arguments.timing}"]
    words.append(f"--patch={arguments.patch}")
    words.append(f"--sample={max(round(arguments.sample * 10**11), 1)}/{10**11}")
    if arguments.depth is not None:
        words.append(f"--depth={arguments.depth}")
    if arguments.max_overhead is not None:
        words.append(f"--max-overhead={arguments.max_overhead * 100:f}")
    return words


def _baseline(text: str, command: list[str]) -> list[str]:
    """A program alone is given the command's arguments."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise DeepprofError(f"--baseline: {error}", "quote it as for a shell") from error
    if not words:
        raise DeepprofError("--baseline is empty", "name the build without sleds")
    return words if len(words) > 1 else words + command[1:]


def execute(arguments: argparse.Namespace) -> int:
    command = command_of(arguments)
    if arguments.runs < _FEWEST_RUNS:
        raise DeepprofError(f"--runs must be at least {_FEWEST_RUNS}, to tell change from noise")

    import orjson

    from deepprof.record import trials
    from deepprof.record.process.launch import original_environment
    from deepprof.report import overhead
    from deepprof.report.screen import Screen

    environment, roots = original_environment(), [f"--root={name}" for name in arguments.root]
    variants = {}
    if arguments.baseline is not None:
        baseline = _baseline(arguments.baseline, command)
        variants[overhead.BASELINE] = functools.partial(trials.alone, baseline, environment)
    variants[overhead.SLEDS_OFF] = functools.partial(trials.alone, command, environment)
    for name, options in (
        (overhead.ROOT_ALONE, ["--depth=0"]),
        (overhead.FULL_TREE, _options_of_run(arguments)),
    ):
        variants[name] = functools.partial(trials.profiled, command, roots + options, environment)

    def progress(number: int, name: str) -> None:
        stage = f"run {number} of {arguments.runs}" if number else "warming up"
        if sys.stderr and sys.stderr.isatty():
            print(f"\rdeepprof: {stage}, {name}".ljust(48), end="\r", file=sys.stderr, flush=True)
        elif name == overhead.FULL_TREE:
            say(stage)

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    results = trials.interleaved(variants, arguments.runs, progress)
    if sys.stderr and sys.stderr.isatty():
        print(" " * 48, end="\r", file=sys.stderr, flush=True)
    summary = overhead.summarise(results)
    if arguments.json:
        sys.stdout.buffer.write(orjson.dumps(summary, option=orjson.OPT_APPEND_NEWLINE))
    else:
        overhead.show(Screen(sys.stdout), summary)
    return 0
