"""Why slow invocations are slow: their bands' trees against those of the typical ones."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deepprof.analysis.explain.background import background
from deepprof.analysis.explain.bands import Bands, RangeTree
from deepprof.analysis.explain.blame import SMALLEST_SHARE, Blamed, Comparison, Means
from deepprof.analysis.explain.findings import Cause, Explanation, Kind, RootExplanation, Verdict
from deepprof.analysis.explain.slowness import Slowness, parse_slowness
from deepprof.analysis.explain.tags import with_tags
from deepprof.analysis.naming import short_name
from deepprof.analysis.recursion import Folded, fold_cycles
from deepprof.analysis.summary import root_summaries
from deepprof.model import tree
from deepprof.model.profile import Profile
from deepprof.text import counted, duration

_FEWEST_INVOCATIONS, _FEWEST_TYPICAL, _FEW_SLOW = 20, 5, 5
_STILL_TYPICAL = 1.5  # times the median
# A real tail adds at least this share of a typical invocation's time to the slow ones.
_SMALLEST_TAIL = 0.5
_MOST_CAUSES = 8
_LARGE_SHARE = 0.2
# With pre-emptions, the causes are looked for in the rest, down to this share of the whole.
_LEAST_BESIDE_PREEMPTION = 0.005


class _Split(NamedTuple):
    last_typical: int
    first_slow: int


def _refusal(base: RootExplanation, verdict: Verdict, why: str) -> RootExplanation:
    return replace(base, verdict=verdict, summary=f"{verdict}: {why}")


def _split(bands: Bands, base: RootExplanation, slow: Slowness) -> _Split | RootExplanation:
    """Or else why there is nothing to compare."""
    numbers, counts, means = bands.of_root(base.node)
    total, reached = int(counts.sum()), np.cumsum(counts)
    needed = max(_FEWEST_INVOCATIONS, round(1 / slow.share)) if slow.share else _FEWEST_TYPICAL + 1
    if total < needed:
        why = f"{total:,} finished with a tree, and this needs {needed:,}; record for longer"
        hint = ", or give --slow a lower percentile or a duration" * (total > _FEWEST_TYPICAL)
        return _refusal(base, Verdict.TOO_FEW, why + hint)

    median = float(means[np.searchsorted(reached, total / 2)])
    first_beyond = int(np.searchsorted(means, _STILL_TYPICAL * median, "right"))
    if slow.share:
        rank = total - math.ceil(slow.share * total - 1e-6) + 1
        first = max(int(np.searchsorted(reached, rank)), first_beyond)
    else:
        first = int(np.argmax(np.append(means >= slow.ns, True)))
    if first == len(numbers):
        why = f"the slowest invocations take {duration(means[-1])}, and half are done within "
        return _refusal(base, Verdict.NO_TAIL, why + duration(median))
    if not first or reached[first - 1] < _FEWEST_TYPICAL:
        why = f"under {_FEWEST_TYPICAL} took less than {duration(slow.ns)}; give --slow more"
        return _refusal(base, Verdict.TOO_FEW, why)
    return _Split(int(numbers[min(first, first_beyond) - 1]), int(numbers[first]))


def _means(sums: RangeTree, folded: Folded, bands: Bands) -> Means:
    each, count = 1 / np.maximum(sums.calls[bands.root_of], 1), len(folded.nodes)
    working = np.maximum(sums.total_ns - sums.preempted_ns, 0)
    columns = (sums.calls, working * folded.outer, sums.blocked_ns * folded.outer)
    return Means(*(np.bincount(folded.place, c * each, count).astype(float) for c in columns))


def _calls(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.2f}".rstrip("0").rstrip(".")


class _Explainer:
    def __init__(self, profile: Profile, bands: Bands, splits: dict[int, _Split]) -> None:
        self._profile, self._bands, self._splits = profile, bands, splits
        parent = tree.integers(profile.tables.nodes["parent"])
        self._folded = folded = fold_cycles(profile.tables.nodes)
        self._parent = tree.integers(folded.nodes["parent"])
        self._original = np.zeros(len(folded.nodes), np.int64)
        self._original[folded.place[::-1]] = np.arange(len(parent))[::-1]
        self._root_of = bands.root_of[self._original]

        last_typical, first_slow = np.full(len(parent), -1), np.full(len(parent), 2**14)
        for root, split in splits.items():
            last_typical[root], first_slow[root] = split
        slow, typical = (
            _means(bands.tree_of(*limits), folded, bands)
            for limits in (
                (first_slow, np.full_like(parent, 2**14)),
                (np.zeros_like(parent), last_typical),
            )
        )
        self._background = background(folded.nodes, folded.place[self._root_of], slow, typical)
        slow = slow._replace(ns=slow.ns - self._background)
        self._comparison = Comparison(self._parent, slow, typical)

    def _name(self, node: int) -> str:
        return short_name(self._profile.functions[self._folded.nodes["function"][node]])

    def _path(self, node: int) -> str:
        names = []
        while node >= 0:
            names.append(self._name(node))
            node = int(self._parent[node])
        return ";".join(reversed(names))

    def _detail(self, blamed: Blamed, invocations: int) -> str:
        sides = (self._comparison.slow, self._comparison.typical)
        slow, typical = (float(side.calls[blamed.node]) for side in sides)
        each = duration(blamed.slow_ns / (slow or 1))
        if blamed.kind == Kind.ONLY_WHEN_SLOW:
            made = counted(round(slow * invocations), "call")
            node = int(self._original[blamed.node])
            most = self._bands.most_with(node, self._splits[self._root_of[blamed.node]].first_slow)
            words = f"{made} of {each}"
            words += f", in at most {most:,} of the slow invocations" * (2 * most < invocations)
        elif blamed.kind == Kind.MORE_OFTEN:
            words = f"{_calls(slow)} calls in a slow invocation, {_calls(typical)} in a typical one"
        else:
            words = f"{each} a call, against {duration(max(blamed.typical_ns, 0) / (typical or 1))}"
        excess = blamed.slow_ns - blamed.typical_ns
        if blamed.kind == Kind.SLOWER and 2 * self._comparison.own_excess[blamed.node] < excess:
            words += ", spread thinly over what it calls"
        if blamed.origin != blamed.node:
            words += f"; that begins at {self._name(blamed.origin)}"
        waiting = min(blamed.blocked_ns / excess, 1)
        return words + f"; {waiting:.0%} of it blocked" * bool(waiting >= SMALLEST_SHARE)

    def _cause(self, blamed: Blamed, whole: float, invocations: int) -> Cause:
        function = self._profile.functions[self._folded.nodes["function"][blamed.node]]
        excess = float(blamed.slow_ns - blamed.typical_ns)
        return Cause(
            path=self._path(blamed.node),
            node=int(self._original[blamed.node]),
            kind=blamed.kind,
            excess_ns=round(excess),
            share=excess / whole,
            blocked_ns=round(min(max(float(blamed.blocked_ns), 0), excess)),
            slow_calls=float(self._comparison.slow.calls[blamed.node]),
            typical_calls=float(self._comparison.typical.calls[blamed.node]),
            detail=self._detail(blamed, invocations),
            file=function.file,
            line=function.line,
        )

    def _notes(self, blamed: list[Blamed], whole: float, invocations: int) -> list[str]:
        notes = []
        slower = [cause for cause in blamed if cause.kind == Kind.SLOWER]
        if invocations < _FEW_SLOW:
            notes.append(f"this rests on {counted(invocations, 'slow invocation')}")
        sampled = set(self._parent[self._folded.nodes["untimed"] > 0].tolist())
        large = [c for c in slower if c.slow_ns - c.typical_ns >= _LARGE_SHARE * whole]
        unsure = [cause.node for cause in large if cause.node in sampled]
        notes += [
            f"what {self._name(node)} calls was timed on a sample, so its time may be theirs: "
            "record with --timing all to tell"
            for node in unsure
        ]
        return notes

    def explain(self, base: RootExplanation, asked: Slowness) -> RootExplanation:
        numbers, counts, _ = self._bands.of_root(base.node)
        split, total = self._splits[base.node], int(counts.sum())
        typical = self._bands.group(base.node, int(numbers[0]), split.last_typical)
        slow = self._bands.group(base.node, split.first_slow, int(numbers[-1]))
        excess = slow.mean_ns - typical.mean_ns
        base = replace(base, slow=slow, typical=typical, excess_ns=max(excess, 0))
        # If fewer stand out than were asked for, the rest count as adding nothing.
        spread = excess * min(slow.invocations / (asked.share * total or 1), 1)
        if excess <= 0 or (asked.share and spread < _SMALLEST_TAIL * typical.mean_ns):
            why = (
                f"the slow invocations take {duration(typical.mean_ns + spread)}, "
                f"and typical ones {duration(typical.mean_ns)}"
            )
            return _refusal(
                replace(base, slow=None, typical=None, excess_ns=0), Verdict.NO_TAIL, why
            )

        top = int(self._folded.place[base.node])
        preempted = max((slow.preempted_ns or 0) - (typical.preempted_ns or 0), 0)
        least = max(SMALLEST_SHARE * (excess - preempted), _LEAST_BESIDE_PREEMPTION * excess)
        large = (self._comparison.excess >= least) & (self._root_of == base.node)
        large[top] = True
        blamed = self._comparison.blame(np.flatnonzero(large), least)[:_MOST_CAUSES]
        alike = float(self._background[top])
        # Where slow invocations skip work that typical ones do, the causes exceed the difference.
        whole = max(
            excess, preempted + alike + float(sum(c.slow_ns - c.typical_ns for c in blamed))
        )
        return replace(
            base,
            summary=(
                f"the {counted(slow.invocations, 'slow invocation')} "
                f"({100 * slow.invocations / total:.2g}%, from {duration(slow.from_ns)} up) "
                f"took {duration(slow.mean_ns)} on average, {duration(excess)} more than "
                f"a typical one's {duration(typical.mean_ns)}"
            ),
            causes=[self._cause(cause, whole, slow.invocations) for cause in blamed],
            preempted_share=preempted / whole,
            alike_share=alike / whole,
            notes=self._notes(blamed, whole, slow.invocations),
        )


def _notes(profile: Profile) -> list[str]:
    seen = profile.run.waits_seen
    if not len(profile.tables.nodes):
        return ["the profile holds no calls: deepprof report says why"]
    if not seen:
        return ["context switches were not recorded, so waiting cannot be told from working"]
    known = f"known for only {math.floor(seen * 100)}% of the long invocations"
    return [f"context switches came too fast, and are {known}: waits are estimates"] * (seen < 0.99)


def explain(profile: Profile, slow: str = "p99") -> Explanation:
    asked, bands = parse_slowness(slow), Bands(profile)
    roots, splits = [], {}
    for root in root_summaries(profile):
        if (node := root.node) is not None:
            groups = [bands.group(node, band, band) for band in bands.of_root(node)[0].tolist()]
            base = RootExplanation(short_name(root.function), node, Verdict.EXPLAINED, "", groups)
            split = _split(bands, base, asked)
            if isinstance(split, _Split):
                splits[node] = split
            roots.append(base if isinstance(split, _Split) else split)
    if splits:
        explainer = _Explainer(profile, bands, splits)
        roots = [explainer.explain(root, asked) if root.node in splits else root for root in roots]
    roots = [with_tags(root, profile) for root in roots]
    causes = sorted((c for root in roots for c in root.causes), key=lambda c: -c.excess_ns)
    return Explanation(roots, causes, _notes(profile))
