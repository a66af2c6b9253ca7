"""Print the compiler flags that give a program sleds."""

import argparse
import os

from deepprof.binary.flags import COMPILERS, flags_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--compiler", type=str.lower, choices=COMPILERS, default="clang")
    parser.add_argument("--link", action="store_true", help="the flags for linking instead")
    parser.add_argument(
        "--preload",
        action="store_true",
        help="the runtime's path instead: in LD_PRELOAD, it lets attach do without ptrace",
    )
    parser.add_argument("--include", action="store_true", help="the flag that finds deepprof.h")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.include:
        from deepprof.record.layout import shipped

        print(f"-I{os.path.dirname(shipped('include/deepprof.h'))}")
        return 0
    if arguments.preload:
        from deepprof.record.layout import RUNTIME_PATH

        print(RUNTIME_PATH)
        return 0
    print(flags_for(arguments.compiler, arguments.link))
    return 0
