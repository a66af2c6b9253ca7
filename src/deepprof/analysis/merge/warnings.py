"""The warnings of many runs, each said once. What this writes it reads back in a later merge."""

import re
from collections import Counter

from deepprof.text import counted

_COUNT = r"(\d{1,3}(?:,\d{3}){0,9})"
_TALLY = re.compile(
    rf"{_COUNT} (invocation|call|record|timeline|child|hit|event)(?:s|ren)? (.*)", re.DOTALL
)
_IN_SOME = re.compile(rf"in {_COUNT} of {_COUNT} runs: (.*)", re.DOTALL)
_REPEATS = "given more than once, and counted each time: if that is a mistake, merge each run once"
_NO_ROOM = "left out by merging, past its limit: query the files together with deepprof sql"


def _number(digits: str) -> int:
    return int(digits.replace(",", ""))


def about_repeats(warning: str) -> bool:
    return warning.endswith(_REPEATS)


class Warnings:
    def __init__(self) -> None:
        self._tallies = Counter[tuple[str, str]]()
        self._runs_with = Counter[str]()
        self._runs = 0

    def add(self, warnings: list[str], runs: int) -> None:
        self._runs += runs
        for warning in set(warnings):
            if tally := _TALLY.fullmatch(warning):
                self._tallies[tally[2], tally[3]] += _number(tally[1])
            elif some := _IN_SOME.fullmatch(warning):
                self._runs_with[some[3]] += _number(some[1])
            elif not about_repeats(warning):
                self._runs_with[warning] += runs

    def merged(self, repeated_runs: int, hits_left_out: int) -> list[str]:
        tallies = self._tallies + Counter({("hit", _NO_ROOM): hits_left_out})
        return [
            *[f"{counted(repeated_runs, 'run')} {_REPEATS}"] * bool(repeated_runs),
            *(
                text if runs == self._runs else f"in {runs:,} of {self._runs:,} runs: {text}"
                for text, runs in sorted(self._runs_with.items())
            ),
            *(
                f"{counted(count, noun, 'children' if noun == 'child' else None)} {text}"
                for (noun, text), count in sorted(tallies.items())
            ),
        ]
