"""Check whether a binary and its roots can be profiled on this machine."""

import argparse
import sys

from deepprof.cli.arguments import NAME_HELP
from deepprof.cli.symbols import binary_path
from deepprof.errors import DeepprofError

_FOUND_A_PROBLEM = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "binary", nargs="?", type=binary_path, metavar="BINARY", help="default: the machine alone"
    )
    parser.add_argument("--root", action="append", default=[], metavar="NAME", help=NAME_HELP)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.root and not arguments.binary:
        raise DeepprofError("--root needs a binary to look in", "deepprof doctor ./app --root NAME")

    from deepprof.record.doctor import check_machine, check_program
    from deepprof.report.checkup import show_findings
    from deepprof.report.screen import Screen

    findings = list(check_machine())
    if arguments.binary:
        findings += check_program(arguments.binary, arguments.root)
    show_findings(Screen(sys.stdout), findings)
    return _FOUND_A_PROBLEM if any(finding.verdict == "problem" for finding in findings) else 0
