"""Loads that no test has time for. Each must end with exact counts and no crash."""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.stress_attach import attach_to_restless
from benchmarks.workshop import DEEPPROF, calls_of, compile_program, report, require

_WORKERS = 4


@dataclass(frozen=True)
class Amounts:
    switchings: int = 1_000_000
    threads: int = 100_000
    calls: int = 10**9
    kills: int = 200
    attaches: int = 500


_MOST_TIMELINES, _LARGEST_FILE = 40, 100_000
_SHORT = Amounts(switchings=50_000, threads=10_000, calls=10**8, kills=12, attaches=6)


@contextlib.contextmanager
def _profiling(
    folder: Path, load: str, amount: int, linger: str
) -> Iterator[subprocess.Popen[str]]:
    command = [DEEPPROF, "run", "--root", "root", "--linger", linger, "--", "../stress", load]
    with subprocess.Popen(
        [*command, str(amount)],
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    ) as deepprof:
        try:
            yield deepprof
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(deepprof.pid, signal.SIGKILL)


def _own_count(folder: Path) -> int:
    return int.from_bytes((folder / "invocations").read_bytes(), sys.byteorder)


def _to_its_end(folder: Path, load: str, amount: int, linger: str, laps: int) -> tuple[dict, int]:
    """Gives the report, and the memory of both processes when the load has finished."""
    with _profiling(folder, load, amount, linger) as deepprof:
        finished = "finished\n" in deepprof.stdout
        family = psutil.Process(deepprof.pid)
        memory = sum(process.memory_info().rss for process in (family, *family.children()))
        deepprof.communicate()
        require(finished and deepprof.returncode == 0, "it ran to its end")
    document, count = report(folder / "profile.deepprof"), _own_count(folder)
    expected = [count, count * laps, count * laps, count * laps]
    counted = [node["calls"] for node in document["nodes"]]
    require(counted == expected, f"{count:,} invocations, {sum(expected):,} calls, all counted")
    return document, memory


def switching(folder: Path, amounts: Amounts, seed: int) -> None:
    # The program stops by how often it sees the sleds off, which is more often than they go on.
    switchings = 0
    while switchings < amounts.switchings:
        document, _ = _to_its_end(folder, "switch", amounts.switchings // 2, "0", 1)
        made = document["processes"][0]["switchings"]
        require(made > amounts.switchings // 100, f"{made:,} switchings by 64 threads")
        switchings += made


def threads(folder: Path, amounts: Amounts, seed: int) -> None:
    document, _ = _to_its_end(folder, "threads", amounts.threads, "100ms", 1)
    seen = document["processes"][0]["threads"]
    require(seen == amounts.threads, f"{amounts.threads:,} short threads")


def calls(folder: Path, amounts: Amounts, seed: int) -> None:
    memory, rows = [], []
    for amount in (amounts.calls // 10, amounts.calls):
        document, used = _to_its_end(folder, "calls", amount, "100ms", 333)
        memory.append(used)
        rows.append((len(document["nodes"]), len(document["timelines"])))
    short, long = memory
    require(long < 1.15 * short, f"memory: {short:,} bytes, and {long:,} at ten times the calls")
    # A longer run meets more durations, and each has a row, so files of two lengths do differ.
    size = (folder / "profile.deepprof").stat().st_size
    paths, timelines = rows[1]
    require(
        paths == rows[0][0] and timelines <= _MOST_TIMELINES and size < _LARGEST_FILE,
        f"the file: {size:,} bytes, {paths} paths and {timelines} timelines",
    )


def _kill_program(folder: Path, deepprof: subprocess.Popen[str], pid: int) -> bool:
    os.kill(pid, signal.SIGKILL)
    deepprof.communicate(timeout=60)
    document, count = report(folder / "profile.deepprof"), _own_count(folder)
    # Each worker may have been inside the root, or just out of it, when it died.
    return deepprof.returncode == -signal.SIGKILL and all(
        each * count <= calls_of(document, name) <= each * (count + _WORKERS)
        for name, each in (("root", 1), ("tail", 1), ("leaf", 2))
    )


def _kill_deepprof(folder: Path, deepprof: subprocess.Popen[str], pid: int) -> bool:
    deepprof.kill()
    output = deepprof.communicate(timeout=60)[0]
    profile = folder / "profile.deepprof"
    whole = not profile.exists() or report(profile)["nodes"]
    return output == "finished\n" and whole and not list(folder.glob(".*"))


def kills(folder: Path, amounts: Amounts, seed: int) -> None:
    chance, failures = random.Random(seed), 0
    for turn in range(amounts.kills):
        (folder / "profile.deepprof").unlink(missing_ok=True)
        with _profiling(folder, "serve", 0, chance.choice(["0", "100ms"])) as deepprof:
            pid = int(deepprof.stdout.readline())
            # Some last until about when the profile is first saved.
            time.sleep(chance.uniform(3.0, 3.4) if turn % 20 < 2 else chance.uniform(0, 0.2))
            failures += not (_kill_program, _kill_deepprof)[turn % 2](folder, deepprof, pid)
    what = f"{amounts.kills} kills with seed {seed}, of the program and of deepprof in turn"
    require(not failures, f"{what}: {failures} bad")


def attaches(folder: Path, amounts: Amounts, seed: int) -> None:
    attach_to_restless(folder, amounts.attaches, seed)


def main() -> None:
    loads = {load.__name__: load for load in (switching, threads, calls, kills, attaches)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=loads, help="default: all of them")
    parser.add_argument("--short", action="store_true", help="a tenth of each load, or less")
    parser.add_argument(
        "--seed", type=int, default=1, help="chooses the moments of kills and attaches"
    )
    options = parser.parse_args()
    amounts = _SHORT if options.short else Amounts()
    print(f"stress test: {'short' if options.short else 'whole'}, seed {options.seed}", flush=True)
    with tempfile.TemporaryDirectory() as top:
        compile_program("stress.c", folder=Path(top))
        for name in options.only or loads:
            print(name, flush=True)
            (Path(top) / name).mkdir()
            start = time.monotonic()
            loads[name](Path(top) / name, amounts, options.seed)
            print(f"        in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
