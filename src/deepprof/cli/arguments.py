"""What the commands' parsers share."""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Callable
from typing import NoReturn

from deepprof.errors import DeepprofError
from deepprof.text import parse_duration, printable

DEFAULT_PROFILE = "profile.deepprof"
NAME_HELP = "Foo::bar, a suffix of it, a signature, a symbol, a glob, or re:EXPRESSION"
DEEPEST = 2**31 - 1
_LONGEST_TAG_PATTERN = 127


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise DeepprofError(message, f"see: {self.prog} --help")


def say(message: str) -> None:
    """On stderr, which may be closed or full: that must not end a recording."""
    with contextlib.suppress(OSError, AttributeError):
        sys.stderr.write("\n".join(map(printable, f"deepprof: {message}".split("\n"))) + "\n")
        sys.stderr.flush()


def whole_number(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        digits = text.strip().replace("_", "").replace(",", "")
        if not (digits.isdecimal() and len(digits) < 20 and int(digits) <= most):
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0 to {most:,}")
        return int(digits)

    return parse


def time_span(text: str) -> int:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def add_profile(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default=DEFAULT_PROFILE, metavar="FILE", help="default: %(default)s"
    )


def add_narrowing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--depth",
        type=whole_number(DEEPEST),
        metavar="N",
        help="only N levels below a root; 0 is the root alone",
    )
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="NAME",
        help="leave out this function and all under it; its time stays in its caller's",
    )


def add_raw(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--raw", action="store_true", help="times as measured, with the hooks' own cost in them"
    )


def fraction(text: str) -> float:
    parts = re.fullmatch(r"\s*(\d{1,12})\s*/\s*(\d{1,12})\s*", text)
    if not parts or not 0 < int(parts[1]) <= int(parts[2]):
        raise argparse.ArgumentTypeError(f"'{text}' is not a fraction of at most 1, such as 1/100")
    return int(parts[1]) / int(parts[2])


def percentage(text: str) -> float:
    """As a share."""
    number = re.fullmatch(r"\s*(\d{1,4}\.?\d*|\.\d+)\s*%?\s*", text)
    if not number or not 0.01 <= float(number[1]) <= 1000:
        raise argparse.ArgumentTypeError(f"'{text}' is not a percentage from 0.01% to 1000%")
    return float(number[1]) / 100


def tag_pattern(text: str) -> str:
    if not 0 < len(os.fsencode(text)) <= _LONGEST_TAG_PATTERN:
        raise argparse.ArgumentTypeError(
            f"a pattern has 1 to {_LONGEST_TAG_PATTERN} bytes, such as 'query-*'"
        )
    return text


def add_process(parser: argparse.ArgumentParser, required: bool = True, many: bool = False) -> None:
    add = parser.add_argument
    text = "a pid, or a program's name" + "; repeatable" * many
    add("-p", "--process", action="append", required=required, metavar="PID|NAME", help=text)
    add("--duration", type=time_span, metavar="TIME", help="stop after this long (default: Ctrl-C)")


def only_process(arguments: argparse.Namespace) -> str:
    if len(arguments.process) > 1:
        raise DeepprofError(
            f"deepprof {arguments.name} takes one process, and -p was given more than once",
            "run it once for each process",
        )
    return str(arguments.process[0])


def add_roots(parser: argparse.ArgumentParser, required: bool = True) -> None:
    text = f"{NAME_HELP}; repeatable"
    parser.add_argument("--root", action="append", required=required, metavar="NAME", help=text)


def add_modules(parser: argparse.ArgumentParser) -> None:
    text = "also probe the files whose name or path fits this glob; repeatable"
    parser.add_argument("--module", action="append", default=[], metavar="PATTERN", help=text)


def add_cost_options(parser: argparse.ArgumentParser) -> None:
    """The options that make recording cheaper."""
    add_narrowing(parser)
    add_modules(parser)
    parser.add_argument(
        "--library-calls",
        action="store_true",
        help="count the calls into other modules too, such as malloc and write",
    )
    parser.add_argument(
        "--linger",
        type=time_span,
        default="100ms",
        metavar="TIME",
        help="how long the sleds stay on after the last thread has left (default: %(default)s)",
    )
    parser.add_argument(
        "--timing",
        type=str.lower,
        choices=("adaptive", "all"),
        default="adaptive",
        help="take the times of tiny, hot functions from samples (the default), or time every call",
    )
    parser.add_argument(
        "--patch",
        type=str.lower,
        choices=("reachable", "all"),
        default="reachable",
        help="switch on only the sleds that the roots can reach (the default), or every sled",
    )
    parser.add_argument(
        "--sample",
        type=fraction,
        default=1.0,
        metavar="1/N",
        help="record this share of the invocations, and time the others at the root alone",
    )
    parser.add_argument(
        "--max-overhead",
        type=percentage,
        metavar="PCT",
        help="record in bursts, as many invocations as cost at most this much time",
    )


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --root NAME [options] -- COMMAND..."
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the program and its arguments"
    )


def command_of(arguments: argparse.Namespace) -> list[str]:
    words: list[str] = arguments.command[arguments.command[:1] == ["--"] :]
    if not words:
        raise DeepprofError(
            "no program to run", f"put it last: deepprof {arguments.name} --root NAME -- ./app"
        )
    return words
