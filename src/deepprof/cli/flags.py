"""Print the compiler flags that give a program sleds."""

import argparse

from deepprof.binary.flags import COMPILERS, flags_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--compiler", type=str.lower, choices=COMPILERS, default="clang")
    parser.add_argument("--link", action="store_true", help="the flags for linking instead")


def execute(arguments: argparse.Namespace) -> int:
    print(flags_for(arguments.compiler, arguments.link))
    return 0
