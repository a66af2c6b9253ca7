"""Print the compiler flags that give a program sleds."""

import argparse

from deepprof.binary.flags import COMPILERS, flags_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--compiler", type=str.lower, choices=COMPILERS, default="clang")
    parser.add_argument("--link", action="store_true", help="the flags for linking instead")
    parser.add_argument(
        "--preload",
        action="store_true",
        help="the runtime's path instead: in LD_PRELOAD, it lets attach do without ptrace",
    )


def execute(arguments: argparse.Namespace) -> int:
    if arguments.preload:
        from deepprof.record.layout import RUNTIME_PATH

        print(RUNTIME_PATH)
        return 0
    print(flags_for(arguments.compiler, arguments.link))
    return 0
