"""What other threads ran while a cause was blocked, and not otherwise.

A stack's *rate* is how many threads were running it, on average. Each beginning of a stack has one
rate during the cause's waits in slow invocations, and another in the rest of the run.
"""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.explain.bands import Bands
from deepprof.analysis.explain.blame import Floats
from deepprof.analysis.explain.findings import Meanwhile
from deepprof.analysis.explain.stacks import frame_names
from deepprof.model import tree
from deepprof.model.profile import ALL_BANDS, Table

_Stack = tuple[str, ...]

_SMALLEST_EXCESS = 0.2
# A busy thread that shares a CPU with the waiting one runs twice as much while that one waits.
_TIMES_AS_MUCH = 2.5
_MOST_OF_IT = 0.7
# With less of the run left than this, the rate in the rest would be mostly noise.
_SMALLEST_REST = 0.1
_MOST_NAMED = 3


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

    def __init__(self, bands: Bands, root: int, first_slow: int, timed: NDArray[np.bool_]) -> None:
        """`timed` marks the nodes whose waits never have their rows at a caller."""
        self._profile = profile = bands.profile
        rows, waits = profile.tables.meanwhile, profile.tables.waits
        self._whole_run = rows[rows["band"] == ALL_BANDS]  # at any one root, for them all
        rows = bands.renumbered(rows[bands.root_of[rows["node"]] == root])
        self._rows = rows[(rows["band"] >= first_slow) & (rows["band"] != ALL_BANDS)]
        self._waits = waits[(bands.root_of[waits["node"]] == root) & (waits["band"] >= first_slow)]
        self._run_ns = sum(run.duration_ns for run in profile.parts or [profile.run])
        self._timed = timed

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
            stack = tuple(frame_names(self._profile.text[text])) if ns else ()
            for depth in range(len(stack)):
                found[stack[: depth + 1]][thread] += round(ns)
        return found

    def during(self, covered: NDArray[np.bool_]) -> list[Meanwhile]:
        """For a cause that is made of these nodes' self time."""
        waited = int(self._waits["blocked_ns"][covered[self._waits["node"]]].sum())
        if not (waited and self._run_ns and len(self._rows)):
            return []
        threads = self._by_beginning(self._rows, self._weights(covered))
        rates = {stack: ran.total() / waited for stack, ran in threads.items()}
        rates = {stack: rate for stack, rate in rates.items() if rate >= _SMALLEST_EXCESS}
        ever = self._by_beginning(self._whole_run, np.ones(len(self._whole_run)))
        usual = {stack: ever[stack].total() / self._run_ns for stack in rates}
        # Waits that overlap are all counted. They cannot cover more of the run than it has, nor
        # hold more of a stack than the whole run does.
        covering = min(
            waited / self._run_ns, 1 - _SMALLEST_REST, *(usual[s] / rates[s] for s in rates)
        )
        otherwise = {s: (usual[s] - covering * rates[s]) / (1 - covering) for s in rates}
        excess = {
            stack: rate - otherwise[stack]
            for stack, rate in rates.items()
            if rate - otherwise[stack] >= _SMALLEST_EXCESS
            and rate >= _TIMES_AS_MUCH * otherwise[stack]
        }
        return [
            Meanwhile(
                path=";".join(stack),
                thread_name=self._profile.text[threads[stack].most_common(1)[0][0]],
                share=min(rates[stack], 1.0),
            )
            for stack in _outstanding(excess)
        ]
