"""What the commands' parsers share."""

import argparse
import contextlib
import sys
from collections.abc import Callable
from typing import NoReturn

from deepprof.errors import DeepprofError
from deepprof.text import parse_duration, printable

DEFAULT_PROFILE = "profile.deepprof"
NAME_HELP = "Foo::bar, a suffix of it, a signature, a symbol, a glob, or re:EXPRESSION"
DEEPEST = 2**31 - 1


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
