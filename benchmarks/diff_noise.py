"""How often `diff --fail-above 10%` fails for no reason, and how often for a planted change."""

import itertools
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from benchmarks import sources
from benchmarks.workshop import DEEPPROF, SLEDS, TOP, clang, compile_program, run
from deepprof.analysis.diff.comparison import Diff, diff
from deepprof.model import file
from deepprof.model import profile as model

_ROUNDS, _PLANT_EVERY, _LIMIT = 6, 3, 0.1
_FACTORS = ("1.3", "1.5", "2")
_WORDS = {
    "mixed": ("new-call", "more-calls", "rare-slower", "rare-oftener"),
    "trio": ("two-of-three",),
}
_SMALL = (
    ("loop", 50, 2_000_000),
    ("loop", 100_000, 1_000),
    ("spin", 1_000, 50_000),
    ("nap", 100, 2_000),
    ("mixed", 2_000, 10_000),
    ("mixed", 50_000, 800),
    ("trio", 20_000, 1_000),
    ("wide", 5_000, 50_000),
    ("memory", 5_000, 10_000),
)

Workloads = dict[str, tuple[str, list[object], tuple[str, ...]]]


def _workloads(folder: Path) -> Workloads:
    """For each: the root, the command, and the last arguments that plant a change."""
    planted, server = compile_program("planted.c", folder=folder), folder / "server"
    run(clang(), "-O2", *SLEDS, "-pthread", TOP / "examples" / "server.cpp", "-o", server)
    writes = ["--benchmarks=fillrandom", "--num=100000", "--write_buffer_size=65536"]
    return {
        "demo": ("Foo::bar", [server], ()),
        "SQLite": ("sqlite3_step", [sources.sqlite_inserts(SLEDS), 200_000], ()),
        "LevelDB": ("DBImpl::Write", [sources.db_bench(SLEDS), f"--db={folder}/db", *writes], ()),
    } | {
        f"{root}, {count:,}": (
            root,
            [planted, root, count, size],
            _FACTORS + _WORDS.get(root, ()),
        )
        for root, count, size in _SMALL
    }


def record(folder: Path) -> dict[str, dict[str, list[model.Profile]]]:
    """The workloads take turns, so that each meets the machine in all its moods."""
    workloads, profiles = _workloads(folder), defaultdict(lambda: defaultdict(list))
    for turn, (name, (root, command, changes)) in itertools.product(
        range(_ROUNDS), workloads.items()
    ):
        for change in ("", *changes * (turn % _PLANT_EVERY == 1)):
            output = folder / "profile.deepprof"
            run(DEEPPROF, "run", "--root", root, "-o", output, "--", *command, *change.split())
            profiles[name][change].append(file.load(str(output)))
    return profiles


def _as_rebuilt(profile: model.Profile) -> model.Profile:
    return replace(profile, modules=[replace(m, build_id="other") for m in profile.modules])


def _share(hits: list[object]) -> str:
    return f"{sum(map(bool, hits))}/{len(hits)}"


def _outcomes(found: list[Diff]) -> str:
    """How many fail the gate, and how many more pass it with a warning."""
    warned = sum(bool(each.doubts(_LIMIT)) for each in found)
    return f"{_share([each.failures(_LIMIT) for each in found])} (+{warned} warned)"


def show(profiles: dict[str, dict[str, list[model.Profile]]]) -> None:
    for name, runs in profiles.items():
        pairs = list(itertools.permutations(runs[""], 2))
        same = [diff(old, new) for old, new in pairs]
        roots = [found.roots[0] for found in same]
        figures = {
            "by the mean alone": _share(
                [root.new.mean_ns > (1 + _LIMIT) * root.old.mean_ns for root in roots]
            ),
            "called slower": _share([root.verdict == "slower" for root in roots]),
            "failed": _outcomes(same),
            "as if rebuilt": _outcomes([diff(old, _as_rebuilt(new)) for old, new in pairs]),
        } | {
            f"found {change}": _outcomes(
                [diff(old, _as_rebuilt(new)) for old in runs[""] for new in changed]
            )
            for change, changed in runs.items()
            if change
        }
        print(f"{name}: " + "; ".join(f"{what} {figure}" for what, figure in figures.items()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        show(record(Path(scratch)))
