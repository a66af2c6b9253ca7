"""How often `diff --fail-above 10%` fails for no reason, and how often for a planted change.

Usage: python -m benchmarks.diff_noise [FOLDER]. Recordings that the folder has are used again.
"""

import itertools
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import sources
from benchmarks.workshop import DEEPPROF, SLEDS, compile_program, run
from deepprof.analysis.diff.comparison import Diff, compare, diff
from deepprof.model import file
from deepprof.model.profile import Profile

_ROUNDS, _RUNS, _LIMIT, _APART = 20, 10, 0.1, 3
_SIDES = ("old", "same", "slower")


class Workload(NamedTuple):
    root: str
    command: list[object]
    change: str = ""
    """The last argument that makes the root 15% slower."""
    culprit: str = ""


def _workloads(folder: Path) -> dict[str, Workload]:
    planted = compile_program("planted.c", folder=folder)
    writes = ["--benchmarks=fillrandom", "--num=50000", "--write_buffer_size=65536"]
    return {
        "SQLite": Workload("sqlite3_step", [sources.sqlite_inserts(SLEDS), 100_000]),
        "LevelDB": Workload(
            "DBImpl::Write", [sources.db_bench(SLEDS), f"--db={folder}/db", *writes]
        ),
        "mixed": Workload("mixed", [planted, "mixed", 4_000, 8_000], "1.43", "mixed;hash"),
        "loop": Workload("loop", [planted, "loop", 4_000, 40_000], "1.15", "loop"),
        "memory": Workload("memory", [planted, "memory", 5_000, 10_000], "1.15", "memory"),
    }


def _recorded(folder: Path, name: str, workload: Workload) -> list[list[Profile]]:
    """The runs of each side, which take turns."""
    sides = [list[Profile]() for _ in _SIDES[: 2 + bool(workload.change)]]
    for turn, (side, own) in itertools.product(range(_ROUNDS), zip(_SIDES, sides, strict=False)):
        output, change = folder / f"{name}-{side}-{turn}", [workload.change] * (side == "slower")
        if not output.exists():
            run(
                DEEPPROF,
                "run",
                "--root",
                workload.root,
                "-o",
                output,
                "--",
                *workload.command,
                *change,
            )
        # As in CI, where the sides are different builds.
        profile = file.load(str(output))
        own.append(replace(profile, modules=[replace(m, build_id=side) for m in profile.modules]))
    return sides


def _outcomes(found: list[Diff], culprit: str = "") -> str:
    blamed = f"most of all {culprit} " if culprit else ""
    failed = sum(any(blamed in words for words in one.failures(_LIMIT)) for one in found)
    return f"{failed}/{len(found)} (+{sum(bool(one.doubts(_LIMIT)) for one in found)} warned)"


def _windows(old: list[Profile], new: list[Profile]) -> list[Diff]:
    starts = range(_ROUNDS - _RUNS + 1)
    return [compare(old[at : at + _RUNS], new[at : at + _RUNS]).diff for at in starts]


def show(
    name: str, culprit: str, old: list[Profile], same: list[Profile], *slower: list[Profile]
) -> None:
    near = [(a, b) for a, b in itertools.product(range(_ROUNDS), repeat=2) if abs(a - b) < _APART]
    pairs = [diff(old[a], same[b]) for a, b in near] + [diff(same[b], old[a]) for a, b in near]
    figures = {
        "one run a side, false alarms": _outcomes(pairs),
        "called slower": sum(one.roots[0].verdict == "slower" for one in pairs),
        "ten a side, false alarms": _outcomes(_windows(old, same) + _windows(same, old)),
    }
    for new in slower:
        figures["caught and blamed"] = _outcomes(_windows(old, new) + _windows(same, new), culprit)
    print(
        f"{name}: " + "; ".join(f"{what} {figure}" for what, figure in figures.items()), flush=True
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        place = Path([*sys.argv[1:], scratch][0])
        for title, one in _workloads(place).items():
            show(title, one.culprit, *_recorded(place, title, one))
