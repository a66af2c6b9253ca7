"""Print the compiler flags that give a program sleds."""

import argparse
import os
import platform

from deepprof.binary.flags import COMPILERS, compile_flags, link_flags
from deepprof.errors import DeepprofError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--compiler", type=str.lower, choices=COMPILERS, default="clang")
    parser.add_argument(
        "--link",
        action="store_true",
        help="the flags for linking instead; they go after the others",
    )
    parser.add_argument(
        "--static", action="store_true", help="those for linking a static program, with the runtime"
    )
    parser.add_argument(
        "--preload",
        action="store_true",
        help="the runtime's path instead: in LD_PRELOAD, it lets attach do without ptrace",
    )
    parser.add_argument("--include", action="store_true", help="the flag that finds deepprof.h")


def _flags(arguments: argparse.Namespace) -> str:
    if arguments.compiler == "gcc" and platform.machine() != "x86_64":
        raise DeepprofError("gcc leaves exit sleds only on x86-64", "build with clang or rustc")
    if not (arguments.include or arguments.preload or arguments.link or arguments.static):
        return compile_flags(arguments.compiler)
    from deepprof.record.shared.shipping import shipped

    if arguments.include:
        return f"-I{os.path.dirname(shipped('include/deepprof.h'))}"
    if arguments.preload:
        return shipped("libdeepprof.so")
    archive = shipped("libdeepprof.a") if arguments.static else None
    return link_flags(arguments.compiler, shipped("deepprof_idle.o"), archive)


def execute(arguments: argparse.Namespace) -> int:
    print(_flags(arguments))
    return 0
