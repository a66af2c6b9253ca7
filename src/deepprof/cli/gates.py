"""--fail-under, the gate on coverage."""

import argparse
import re
from typing import TYPE_CHECKING

from deepprof.cli.arguments import say

if TYPE_CHECKING:
    from deepprof.model.profile import Profile

_FAILED_GATE = 1


def _share(text: str) -> float:
    number = re.fullmatch(r"\s*(\d{1,3}\.?\d*|\.\d+)\s*%?\s*", text)
    if not number or float(number[1]) > 100:
        raise argparse.ArgumentTypeError(f"'{text}' is not a percentage from 0% to 100%")
    return float(number[1]) / 100


def add_gate(parser: argparse.ArgumentParser) -> None:
    text = "end with status 1 if a smaller share of the probed functions ran"
    parser.add_argument("--fail-under", type=_share, metavar="PCT", help=text)


def gate_status(profile: "Profile | None", least: float | None) -> int:
    from deepprof.analysis.coverage.summary import shortfall

    if message := least and profile and shortfall(profile, least):
        say(message)
    return _FAILED_GATE * bool(message)
