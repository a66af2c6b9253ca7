"""Fetches, builds and profiles SQLite and LevelDB, and checks their results and the counts."""

import json
import re
import tempfile
from pathlib import Path

from benchmarks import sources
from benchmarks.workshop import CACHE, DEEPPROF, SLEDS, calls_of, report, require, run

_ROWS = 200_000
_WRITES, _THREADS = 100_000, 2


def _sqlite() -> None:
    program, profile = sources.sqlite_inserts(SLEDS), CACHE / "sqlite.deepprof"
    alone = run(program, _ROWS)
    profiled = run(DEEPPROF, "run", "--root", "sqlite3_step", "-o", profile, "--", program, _ROWS)
    print(profiled.stderr)
    document = report(profile)
    require(profiled.stdout == alone.stdout, f"the same result: {alone.stdout.strip()}")
    # SQLite steps statements of its own too, as when it first reads the schema.
    own = calls_of(document, "sqlite3_step") - document["roots"][0]["invocations"]
    steps = json.loads(alone.stderr)["steps"]
    require(
        document["roots"][0]["invocations"] == steps,
        f"{steps:,} steps made, as many invocations ({own} more were nested in them)",
    )


def _leveldb() -> None:
    program, profile = sources.db_bench(SLEDS), CACHE / "leveldb.deepprof"
    with tempfile.TemporaryDirectory() as folder:
        command = (
            program,
            f"--db={Path(folder) / 'db'}",
            f"--threads={_THREADS}",
            f"--num={_WRITES}",
        )
        command = (*command, "--benchmarks=fillrandom,readrandom")
        alone = run(*command)
        profiled = run(DEEPPROF, "run", "--root", "DBImpl::Write", "-o", profile, "--", *command)
    print(profiled.stderr[profiled.stderr.index("\nleveldb::DBImpl::Write") :])
    found, found_alone = (
        re.findall(r"\d+ of \d+ found", done.stdout) for done in (profiled, alone)
    )
    require(found and found == found_alone, f"the same result: {found_alone[0]}")
    document, writes = report(profile), _WRITES * _THREADS
    require(
        document["roots"][0]["invocations"] == writes, f"{writes:,} writes, as many invocations"
    )
    added = calls_of(document, "leveldb::MemTable::Add")
    require(added == writes, f"{added:,} calls of MemTable::Add under them")


if __name__ == "__main__":
    _sqlite()
    _leveldb()
