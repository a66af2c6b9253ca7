"""What gcc's sleds cost against XRay's, recording and dormant, and that both count alike."""

import statistics
from collections.abc import Iterator
from functools import partial

from benchmarks import results, tools
from benchmarks.results import Target
from benchmarks.tools import Tool, Workload, attempt, best_of, in_turn
from benchmarks.workshop import DEEPPROF, calls_of, require, run

_ROUNDS = 60
_MOST = 1.3


def _flags(*words: str) -> list[str]:
    return run(DEEPPROF, "flags", "--compiler", "gcc", *words).stdout.split()


PLAIN = Tool("no sleds", ["g++"])
UNLINKED = Tool("without --link", ["g++", *_flags()])
DORMANT = Tool("sleds off", [*UNLINKED.flags, *_flags("--link")])
RECORDING = tools.deepprof(flags=DORMANT.flags)


def _calls(workload: Workload, tool: Tool) -> int:
    profile = attempt(workload, tool, after=tools.profile_in)["left"]
    return sum(function["calls"] for function in profile["functions"])


def _trivial() -> Iterator[Target]:
    chosen = (PLAIN, DORMANT, UNLINKED, RECORDING, tools.ADAPTIVE)
    plain, dormant, unlinked, own, xray = best_of(
        5, *(partial(attempt, tools.TRIVIAL, tool) for tool in chosen)
    )
    yield Target("trivial call in a root, against XRay's", own["inside"] / xray["inside"], _MOST)
    yield Target("a bystander's, against XRay's", own["outside"] / xray["outside"], _MOST)
    added = dormant["outside"] - plain["outside"]
    yield Target("added to a call when deepprof is not running", added, unit=" ns")
    yield Target("the same without `--link`", unlinked["outside"] - plain["outside"], unit=" ns")


def _program(workload: Workload) -> Iterator[Target]:
    chosen = (PLAIN, DORMANT, RECORDING, tools.PLAIN, tools.ADAPTIVE)
    plain, dormant, own, clang, xray = in_turn(
        _ROUNDS, *(partial(attempt, workload, tool) for tool in chosen)
    )
    pairs = zip(tools.ratios(own, plain), tools.ratios(xray, clang), strict=True)
    slowdowns = [with_gcc / with_clang for with_gcc, with_clang in pairs]
    what = f"{workload.name}: slowdown when recorded, against XRay's"
    yield Target(what, statistics.median(slowdowns), _MOST)
    yield results.error_of_median(slowdowns)
    calls = _calls(workload, RECORDING) / _calls(workload, tools.ADAPTIVE)
    yield Target("calls left after inlining, against clang's", calls)
    idle = statistics.median(tools.ratios(dormant, plain))
    yield Target("without deepprof, against a plain gcc build", idle)


def _require_equal_counts() -> None:
    counts = []
    for tool in (RECORDING, tools.ADAPTIVE):
        profile = attempt(tools.LEVELDB, tool, after=tools.profile_in)["left"]
        names = ("leveldb::MemTable::Add", "leveldb::log::Writer::AddRecord")
        counts.append([profile["roots"][0]["invocations"], *(calls_of(profile, n) for n in names)])
    require(counts[0] == counts[1], f"LevelDB's writes, adds and records, by each: {counts}")


def targets() -> Iterator[Target]:
    _require_equal_counts()
    yield from _trivial()
    for workload in (tools.SQLITE, tools.LEVELDB):
        yield from _program(workload)


if __name__ == "__main__":
    results.publish("gcc", targets())
