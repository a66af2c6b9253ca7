"""What other threads ran while a cause was blocked, and not otherwise.

A stack's *rate* is how many threads were running it, on average. Each beginning of a stack has one
rate during the cause's waits in slow invocations, and another in the rest of the run.
"""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.explain.bands import Bands, Split
from deepprof.analysis.explain.blame import Floats
from deepprof.analysis.explain.findings import Meanwhile
from deepprof.analysis.explain.stacks import thread_frames
from deepprof.model import tree
from deepprof.model.profile import ALL_BANDS, WAIT, Profile, Table, table
from deepprof.model.spinning import SPINNING

_Stack = tuple[str, ...]

_SMALLEST_EXCESS, _NEXT_TO_NOTHING = 0.2, 0.03
_TIMES_AS_MUCH = 1.25
_CROWDED = 1 / 3  # pre-empted time, for each unit of running time
_LONG_RUN_NS = 1_000_000_000
_SAMPLED_AFTER_ROOT_NS = 1_000_000_000
_MOST_OF_IT = 0.7
# With less of the run left than this, the rate in the rest would be mostly noise.
_SMALLEST_REST = 0.1
_MOST_NAMED = 3


def least_rise(profile: Profile) -> float:
    """How many times its rate in the rest of the run a stack must have during the waits.

    Where CPUs are short, a thread that is always busy runs up to twice as much while the root
    waits. In a short run it seems to, for the time before it started.
    """
    nodes, waits = profile.tables.nodes, profile.tables.waits
    preempted = int(waits["preempted_ns"].sum())
    running = int(nodes["total_ns"][nodes["parent"] < 0].sum() - waits["blocked_ns"].sum())
    running -= preempted
    crowding = min(preempted / (_CROWDED * running), 1) if running >= _LONG_RUN_NS else 1
    return _TIMES_AS_MUCH * (1 + crowding)


def _waits_and_spins(bands: Bands) -> Table:
    profile = bands.profile
    spinning = [number for number, text in profile.text.items() if SPINNING.fullmatch(text)]
    spins = bands.renumbered(
        profile.tables.inside[np.isin(profile.tables.inside["text"], spinning)]
    )
    spins = spins[spins["band"] != ALL_BANDS]
    as_waits = table(WAIT, node=spins["node"], band=spins["band"], blocked_ns=spins["running_ns"])
    return np.concatenate([profile.tables.waits, as_waits])


def _related(one: _Stack, other: _Stack) -> bool:
    return one[: len(other)] == other[: len(one)]


def _outstanding(excess: dict[_Stack, float]) -> list[_Stack]:
    """The largest excesses, each followed down for as long as one callee has most of it."""
    found: list[_Stack] = []
    while excess and len(found) < _MOST_NAMED:
        top = max(excess, key=excess.__getitem__)
        enough = _MOST_OF_IT * excess[top]
        heirs = [s for s in excess if s[: len(top)] == top and excess[s] >= enough]
        found.append(max(heirs, key=lambda stack: (len(stack), excess[stack])))
        excess = {s: rate for s, rate in excess.items() if not _related(s, found[-1])}
    return found


class OtherThreads:
    """Beside the slow invocations of one root."""

    def __init__(self, bands: Bands, root: int, split: Split, timed: NDArray[np.bool_]) -> None:
        """`timed` marks the nodes whose waits never have their rows at a caller."""
        self._profile = profile = bands.profile
        rows, waits = profile.tables.meanwhile, _waits_and_spins(bands)
        self._whole_run = rows[rows["band"] == ALL_BANDS]  # at any one root, for them all
        rows = bands.renumbered(rows[bands.root_of[rows["node"]] == root])
        self._rows = rows[(rows["band"] > split.last_typical) & (rows["band"] != ALL_BANDS)]
        self._waits = waits[
            (bands.root_of[waits["node"]] == root) & (waits["band"] > split.last_typical)
        ]
        self._run_ns = sum(run.duration_ns for run in profile.parts or [profile.run])
        self._first_slow, self._timed = split.first_slow, timed

    def _weights(self, covered: NDArray[np.bool_]) -> Floats:
        """How much of each row is about these nodes' waits. A row at a caller is shared among all
        the waits of its band that may have put it there."""
        parent = self._profile.tables.nodes["parent"]
        above = np.zeros(len(parent), np.bool_)
        for node in np.unique(self._waits["node"][covered[self._waits["node"]]]).tolist():
            while not self._timed[node] and (node := parent[node]) >= 0 and not above[node]:
                above[node] = True
        nodes, bands, ns = (self._waits[column] for column in ("node", "band", "blocked_ns"))
        rivals = covered[nodes] | above[tree.nearest_marked(parent, self._timed | above)[nodes]]
        own, every = (np.bincount(bands, ns * c, ALL_BANDS) for c in (covered[nodes], rivals))
        shared = (own / np.maximum(every, 1))[self._rows["band"]]
        at = self._rows["node"]
        return np.asarray(np.where(above[at], shared, covered[at]), np.float64)

    def _by_beginning(self, rows: Table, weights: Floats) -> dict[_Stack, Counter[int]]:
        """For each beginning of a stack, the time that threads of each name ran in it."""
        keys, key_of = np.unique(rows[["text", "thread"]], return_inverse=True)
        totals = np.bincount(key_of, rows["running_ns"] * weights, len(keys))
        found: dict[_Stack, Counter[int]] = defaultdict(Counter)
        for (text, thread), ns in zip(keys.tolist(), totals.tolist(), strict=True):
            stack = thread_frames(self._profile.text[text]) if ns else ()
            for depth in range(len(stack)):
                found[stack[: depth + 1]][thread] += round(ns)
        return found

    def _unsampled_scale(self, in_waits_ns: float, waited_ns: float) -> float:
        """Sampling stops when no root has run for a while. The CPU time that it missed then is
        taken to be like the rest outside the waits."""
        tables = self._profile.tables
        sampled = float(self._whole_run["running_ns"].sum()) - in_waits_ns
        by_cpu = (self._profile.run.cpu_ns - in_waits_ns) / max(sampled, 1)
        in_roots = tables.cells["total_ns"][tables.nodes["parent"][tables.cells["node"]] < 0].sum()
        surely_sampled = max(int(in_roots) - waited_ns, 0) + _SAMPLED_AFTER_ROOT_NS
        return max(min(by_cpu, (self._run_ns - waited_ns) / surely_sampled), 1)

    def _otherwise(self, covered: NDArray[np.bool_], stacks: list[_Stack]) -> dict[_Stack, float]:
        """Their rates outside the cause's waits in any invocation that is not typical. One that is
        not quite slow may well have waited for the same thing."""
        waited = int(self._waits["blocked_ns"][covered[self._waits["node"]]].sum())
        inside = self._by_beginning(self._rows, weights := self._weights(covered))
        ever = self._by_beginning(self._whole_run, np.ones(len(self._whole_run)))
        # Waits that overlap are all counted. They cannot cover more of the run than it has, nor
        # hold more of a stack than the whole run does.
        once = min(
            1,
            (1 - _SMALLEST_REST) * self._run_ns / waited,
            *(ever[stack].total() / inside[stack].total() for stack in stacks),
        )
        in_waits = once * float((self._rows["running_ns"] * weights).sum())
        scale = self._unsampled_scale(in_waits, once * waited) / (self._run_ns - once * waited)
        return {s: (ever[s].total() - once * inside[s].total()) * scale for s in stacks}

    def during(self, covered: NDArray[np.bool_], rise: float) -> list[Meanwhile]:
        """For a cause that is made of these nodes' self time."""
        waits = self._waits[self._waits["band"] >= self._first_slow]
        waited = int(waits["blocked_ns"][covered[waits["node"]]].sum())
        if not (waited and self._run_ns and len(self._rows)):
            return []
        weights = self._weights(covered) * (self._rows["band"] >= self._first_slow)
        threads = self._by_beginning(self._rows, weights)
        # On a busy machine, the thread that is waited for spends much of the wait pre-empted.
        running = float((self._rows["running_ns"] * weights).sum()) / waited
        least = max(_SMALLEST_EXCESS * min(running, 1), _NEXT_TO_NOTHING)
        rates = {stack: ran.total() / waited for stack, ran in threads.items()}
        rates = {stack: rate for stack, rate in rates.items() if rate >= least}
        otherwise = self._otherwise(covered, list(rates))
        excess = {
            stack: rate - otherwise[stack]
            for stack, rate in rates.items()
            if rate - otherwise[stack] >= least and rate >= rise * otherwise[stack]
        }
        return [
            Meanwhile(
                path=";".join(stack),
                thread_name=self._profile.text[threads[stack].most_common(1)[0][0]],
                share=min(rates[stack], 1.0),
            )
            for stack in sorted(_outstanding(excess), key=lambda stack: -rates[stack])
        ]
