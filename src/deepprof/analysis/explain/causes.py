"""Why slow invocations are slow: their bands' trees against those of the typical ones."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.certainty import Basis, basis_of
from deepprof.analysis.explain.background import background
from deepprof.analysis.explain.bands import Bands, RangeTree, Split
from deepprof.analysis.explain.blame import SMALLEST_SHARE, Blamed, Comparison, Means
from deepprof.analysis.explain.combining import combined
from deepprof.analysis.explain.findings import Cause, Explanation, Kind, RootExplanation, Verdict
from deepprof.analysis.explain.inside import Insides, Spent, where_spent
from deepprof.analysis.explain.keys import with_keys
from deepprof.analysis.explain.meanwhile import OtherThreads, least_rise
from deepprof.analysis.explain.outliers import outliers
from deepprof.analysis.explain.slowness import Slowness, parse_slowness
from deepprof.analysis.explain.split import refusal, split_of
from deepprof.analysis.explain.tags import with_tags
from deepprof.analysis.explain.untraced import Grafted, graft
from deepprof.analysis.naming import Names, short_name
from deepprof.analysis.recursion import Folded, fold_cycles
from deepprof.analysis.summary import RootSummary, root_summaries
from deepprof.model import tree
from deepprof.model.profile import Function, Profile
from deepprof.model.spinning import SPINNING
from deepprof.model.warnings import warning
from deepprof.text import counted, duration

Mask = NDArray[np.bool_]

_FEW_SLOW = 5
# A real tail adds at least this share of a typical invocation's time to the slow ones.
_SMALLEST_TAIL = 0.5
_MOST_CAUSES = 8
_LARGE_SHARE = 0.2
_WORTH_SAYING = 0.05
# With pre-emptions, the causes are looked for in the rest, down to this share of the whole.
_LEAST_BESIDE_PREEMPTION = 0.005
_COINCIDENCE = (
    "what ran meanwhile ran less, or not at all, at other times; "
    "that is a coincidence in time, not proof that the wait was for it"
)


def _means(sums: RangeTree, folded: Folded, bands: Bands) -> Means:
    each, count = 1 / np.maximum(sums.calls[bands.root_of], 1), len(folded.nodes)
    working = np.maximum(sums.total_ns - sums.preempted_ns, 0)
    columns = (sums.calls, working * folded.outer, sums.blocked_ns * folded.outer)
    return Means(*(np.bincount(folded.place, c * each, count).astype(float) for c in columns))


def _calls(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.2f}".rstrip("0").rstrip(".")


class _Explainer:
    def __init__(self, bands: Bands, splits: dict[int, Split], grafted: Grafted | None) -> None:
        self._bands, self._splits, self._grafted = bands, splits, grafted
        self._profile = profile = bands.profile
        self._names = Names(profile.functions)
        self._rise = least_rise(grafted.recorded if grafted else profile)
        parent = tree.integers(profile.tables.nodes["parent"])
        self._folded = folded = fold_cycles(profile.tables.nodes)
        self._parent = tree.integers(folded.nodes["parent"])
        self._original = np.zeros(len(folded.nodes), np.int64)
        self._original[folded.place[::-1]] = np.arange(len(parent))[::-1]
        self._root_of = bands.root_of[self._original]

        last_typical, first_slow = np.full(len(parent), -1), np.full(len(parent), 2**14)
        for root, split in splits.items():
            last_typical[root], first_slow[root] = split
        slow_sums, typical_sums = (
            bands.tree_of(*limits)
            for limits in (
                (first_slow, np.full_like(parent, 2**14)),
                (np.zeros_like(parent), last_typical),
            )
        )
        slow, typical = (_means(sums, folded, bands) for sums in (slow_sums, typical_sums))
        preempted = slow_sums._replace(blocked_ns=slow_sums.preempted_ns)
        self._preempted = _means(preempted, folded, bands).blocked_ns
        self._background = background(folded.nodes, folded.place[self._root_of], slow, typical)
        slow = slow._replace(ns=slow.ns - self._background)
        self._comparison = Comparison(self._parent, slow, typical)

    def _name(self, node: int) -> str:
        return self._names[self._folded.nodes["function"][node]]

    def _path(self, node: int) -> list[int]:
        nodes = []
        while node >= 0:
            nodes.append(node)
            node = int(self._parent[node])
        return nodes[::-1]

    def _is_whole(self, blamed: Blamed) -> bool:
        """Whether other causes under it have left it nearly all of its calls' time."""
        return bool(blamed.slow_ns >= (1 - _LARGE_SHARE) * self._comparison.slow.ns[blamed.node])

    def _each(self, blamed: Blamed, calls: float) -> str:
        """Reports count pre-emptions in a call's time, and causes do not."""
        preempted = self._preempted[blamed.node]
        if preempted < _WORTH_SAYING * blamed.slow_ns or not self._is_whole(blamed):
            return duration(blamed.slow_ns / calls)
        whole = duration((blamed.slow_ns + preempted) / calls)
        return f"{duration(blamed.slow_ns / calls)} ({whole} with pre-emption)"

    def _counted_words(self, blamed: Blamed, covered: Mask, invocations: int) -> str:
        sides = (self._comparison.slow, self._comparison.typical)
        slow, typical = (float(side.calls[blamed.node]) for side in sides)
        each = self._each(blamed, slow or 1)
        first_slow = self._splits[self._root_of[blamed.node]].first_slow
        if blamed.kind == Kind.ONLY_WHEN_SLOW:
            made = counted(round(slow * invocations), "call")
            node = int(self._original[blamed.node])
            most = self._bands.most_with(node, first_slow)
            words = f"{made} of {each}"
            words += f", in at most {most:,} of the slow invocations" * (2 * most < invocations)
        elif blamed.kind == Kind.MORE_OFTEN:
            words = f"{_calls(slow)} calls in a slow invocation, {_calls(typical)} in a typical one"
        else:
            words = f"{each} a call, against {duration(max(blamed.typical_ns, 0) / (typical or 1))}"
        if blamed.kind != Kind.MORE_OFTEN:
            own = (self._folded.place == blamed.node) & (self._folded.outer > 0)
            words += outliers(
                self._bands, own, covered, first_slow, blamed.slow_ns, slow, invocations
            )
        excess = blamed.slow_ns - blamed.typical_ns
        if blamed.kind == Kind.SLOWER and 2 * self._comparison.own_excess[blamed.node] < excess:
            words += ", spread thinly over what it calls"
        if blamed.origin != blamed.node:
            words += f"; that begins at {self._name(blamed.origin)}"
        return words

    def _sampled_words(self, blamed: Blamed, covered: Mask) -> str:
        words = f"{duration(blamed.slow_ns)} in a slow invocation, "
        if blamed.typical_ns >= 1:
            words += f"{duration(blamed.typical_ns)} in a typical one"
        else:
            words += "not seen in a typical one"
        # Without counts, callees that always come together look like those that take turns.
        excess = self._comparison.excess / (blamed.slow_ns - blamed.typical_ns)
        large = (self._parent == blamed.node) & covered[self._original] & (excess >= _LARGE_SHARE)
        callees = sorted(np.flatnonzero(large).tolist(), key=lambda node: -excess[node])
        return words + "".join(
            f"; {min(excess[node], 1):.0%} of it under {self._name(node)}" for node in callees
        )

    def _cause(
        self, blamed: Blamed, covered: Mask, spent: list[Spent], whole: float, invocations: int
    ) -> Cause:
        function = self._profile.functions[self._folded.nodes["function"][blamed.node]]
        excess = float(blamed.slow_ns - blamed.typical_ns)
        blocked = min(max(float(blamed.blocked_ns), 0), excess)
        node = int(self._original[blamed.node])
        path, functions = self._path(blamed.node), self._folded.nodes["function"]
        cause = Cause(
            path=";".join(short_name(self._profile.functions[one]) for one in functions[path]),
            names=[self._name(one) for one in path],
            origin=path.index(blamed.origin),
            node=node,
            kind=blamed.kind,
            excess_ns=round(excess),
            share=excess / whole,
            blocked_ns=round(blocked),
            slow_calls=float(self._comparison.slow.calls[blamed.node]),
            typical_calls=float(self._comparison.typical.calls[blamed.node]),
            detail=(
                self._sampled_words(blamed, covered)
                if self._grafted
                else self._counted_words(blamed, covered, invocations)
            )
            + where_spent(spent, excess, blocked),
            file=function.file,
            line=function.line,
            inside=[part.inside for part in spent],
        )
        if self._grafted:
            node = int(self._grafted.recorded_node[node])
            return replace(cause, node=node, kind=Kind.LONGER, slow_calls=None, typical_calls=None)
        return cause

    def _causes(
        self, root: int, blamed: list[Blamed], shown: list[Blamed], whole: float, invocations: int
    ) -> list[Cause]:
        """Each node's self time belongs to the nearest of `blamed` above it."""
        marked = np.isin(np.arange(len(self._parent)), [one.node for one in blamed])
        owner = tree.nearest_marked(self._parent, marked)[self._folded.place]
        timed = (self._profile.tables.nodes["untimed"] == 0) & (self._grafted is None)
        insides = Insides(self._bands, root, self._splits[root])
        others = OtherThreads(self._bands, root, self._splits[root], timed)
        causes = []
        for one in shown:
            covered = owner == one.node
            spent = insides.of(covered, one.slow_ns - one.typical_ns)
            cause = self._cause(one, covered, spent, whole, invocations)
            spins = (part for part in spent if SPINNING.fullmatch(part.inside.name))
            spun = sum(part.inside.self_ns - part.blocked_ns for part in spins)
            if 2 * (cause.blocked_ns + spun) > cause.excess_ns:
                cause = replace(cause, meanwhile=others.during(covered, self._rise))
            causes.append(cause)
        return causes

    def _notes(self, blamed: list[Blamed], whole: float, invocations: int) -> list[str]:
        notes = []
        slower = [cause for cause in blamed if cause.kind == Kind.SLOWER]
        if invocations < _FEW_SLOW:
            notes.append(f"this rests on {counted(invocations, 'slow invocation')}")
        if basis_of(self._profile) is Basis.SAMPLES:  # they give an untimed call its own time
            return notes
        callers = set(self._parent[self._folded.nodes["untimed"] > 0].tolist())
        large = [c for c in slower if c.slow_ns - c.typical_ns >= _LARGE_SHARE * whole]
        unsure = [cause.node for cause in large if cause.node in callers]
        notes += [
            f"what {self._name(node)} calls was not always timed, so its time may be theirs: "
            "build with sleds and record with --timing all to tell"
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
            return refusal(
                replace(base, slow=None, typical=None, excess_ns=0), Verdict.NO_TAIL, why
            )

        top = int(self._folded.place[base.node])
        preempted = max((slow.preempted_ns or 0) - (typical.preempted_ns or 0), 0)
        least = max(SMALLEST_SHARE * (excess - preempted), _LEAST_BESIDE_PREEMPTION * excess)
        large = (self._comparison.excess >= least) & (self._root_of == base.node)
        large[top] = True
        every = self._comparison.blame(np.flatnonzero(large), least)
        no_function = (
            self._folded.place[self._grafted.unsampled[base.node]] if self._grafted else -1
        )
        blamed = [cause for cause in every if cause.node != no_function][:_MOST_CAUSES]
        unsampled = float(sum(c.slow_ns - c.typical_ns for c in every if c.node == no_function))
        alike = float(self._background[top])
        # Where slow invocations skip work that typical ones do, the causes exceed the difference.
        named = float(sum(cause.slow_ns - cause.typical_ns for cause in blamed))
        whole = max(excess, preempted + alike + unsampled + named)
        causes = self._causes(base.node, every, blamed, whole, slow.invocations)
        return replace(
            base,
            summary=(
                f"the {counted(slow.invocations, 'slow invocation')} "
                f"({100 * slow.invocations / total:.2g}%, from {duration(slow.from_ns)} up) "
                f"took {duration(slow.mean_ns)} on average, {duration(excess)} more than "
                f"a typical one's {duration(typical.mean_ns)}"
            ),
            causes=causes,
            preempted_share=preempted / whole,
            alike_share=alike / whole,
            unsampled_share=unsampled / whole,
            notes=self._notes(blamed, whole, slow.invocations)
            + [_COINCIDENCE] * any(cause.meanwhile for cause in causes),
        )


def _notes(profile: Profile) -> list[str]:
    seen = profile.run.waits_seen
    if not len(profile.tables.nodes):
        return ["the profile holds no calls: deepprof report says why"]
    if not seen:
        return ["context switches were not recorded, so waiting cannot be told from working"]
    known = f"known for only {math.floor(seen * 100)}% of the long invocations"
    doubt = "waits are estimates, and in a band with few invocations may show as running"
    return [f"context switches are {known}: {doubt}"] * (seen < 0.99)


def _start(bands: Bands, function: Function, label: str, node: int) -> RootExplanation:
    groups = [bands.group(node, band, band) for band in bands.of_root(node)[0].tolist()]
    return RootExplanation(short_name(function), node, Verdict.EXPLAINED, "", groups, label=label)


def _explained(
    bands: Bands, roots: list[RootSummary], asked: Slowness, grafted: Grafted | None = None
) -> dict[int, RootExplanation]:
    names = Names(bands.profile.functions)
    found = {
        r.node: _start(bands, r.function, names.of(r.function), r.node)
        for r in roots
        if r.node is not None
    }
    splits = {}
    for node, base in found.items():
        if isinstance(split := split_of(bands, base, asked), Split):
            splits[node] = split
        else:
            found[node] = split
    if splits:
        explainer = _Explainer(bands, splits, grafted)
        found |= {node: explainer.explain(found[node], asked) for node in splits}
    return found


def explain(profile: Profile, slow: str = "p99") -> Explanation:
    asked, summaries = parse_slowness(slow), root_summaries(profile)
    found = _explained(Bands(profile), summaries, asked)
    if len(profile.tables.untraced):
        grafted = graft(profile)
        sampled = [root for root in summaries if root.node in grafted.untraced]
        for node, whole in _explained(Bands(grafted.profile), sampled, asked, grafted).items():
            found[node] = combined(found[node], whole, grafted.untraced[node])
    roots = [
        replace(
            with_keys(with_tags(root, profile), profile),
            only_counted=int(profile.tables.nodes["only_counted"][node]),
        )
        for node, root in found.items()
    ]
    causes = sorted((c for root in roots for c in root.causes), key=lambda c: -c.excess_ns)
    only_counted = sum(root.only_counted for root in roots)
    untimed = [str(warning("only_counted", count=only_counted))] * bool(only_counted)
    return Explanation(roots, causes, _notes(profile) + untimed)
