"""The warnings of many runs, each said once: counts are added up, and the rest say in how many."""

from collections import Counter
from dataclasses import replace

import orjson

from deepprof.model.warnings import SUMMED, TEXT, Coded, Record, record_of, warning

_REPEATS = "repeated_runs"
_MOST_RUNS = 2**62


def about_repeats(sentence: str) -> bool:
    return record_of(sentence).code == _REPEATS


def _preference(record: Record) -> tuple[bool, bytes]:
    """Of two records of one sentence, the lesser stays. An older file's may have no code."""
    return record.code == TEXT, orjson.dumps(record, option=orjson.OPT_SORT_KEYS)


def _with_count(record: Record, count: int) -> Coded:
    return warning(record.code, **record.arguments | {"count": count})


class Warnings:
    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        """By their sentences, as the counters are. That of a summed one has a count of 1."""
        self._sums = Counter[str]()
        self._runs_with = Counter[str]()
        self._runs = 0

    def _key(self, record: Record) -> str:
        known = self._records.get(record.text, record)
        self._records[record.text] = min(known, record, key=_preference)
        return record.text

    def add(self, warnings: list[str], runs: int) -> None:
        self._runs += runs
        for record in map(record_of, dict.fromkeys(warnings)):
            if record.code in SUMMED:
                key = self._key(_with_count(record, 1).record)
                self._sums[key] += int(record.arguments["count"])
            elif record.code != _REPEATS:
                key = self._key(replace(record, in_runs=0, of_runs=0))
                self._runs_with[key] += record.in_runs if record.of_runs else runs

    def _in_runs(self, record: Record, runs: int) -> Coded:
        if runs == self._runs:
            return Coded(record)
        return Coded(replace(record, in_runs=min(runs, _MOST_RUNS), of_runs=self._runs))

    def merged(self, repeated_runs: int, hits_left_out: int) -> list[str]:
        no_room = self._key(warning("hits_left_out", count=1).record)
        sums, records = self._sums + Counter({no_room: hits_left_out}), self._records
        return [
            *[warning(_REPEATS, runs=repeated_runs)] * bool(repeated_runs),
            *(self._in_runs(records[key], runs) for key, runs in sorted(self._runs_with.items())),
            *(_with_count(records[key], count) for key, count in sorted(sums.items())),
        ]
