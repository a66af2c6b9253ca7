"""The largest changes under a root, in words."""

from collections.abc import Callable

import numpy as np

from deepprof.analysis.diff.effects import Effects
from deepprof.analysis.diff.findings import Change, Changes, Kind
from deepprof.analysis.diff.noise import Measured, difference
from deepprof.analysis.diff.path_statistics import Floats
from deepprof.analysis.naming import Names
from deepprof.model import tree
from deepprof.text import counted, duration

MOST_CHANGES = 20
_MOST_NAMES = 64
_SMALLEST_CAUSE = 0.01
_OF_TIME = (Kind.SLOWER, Kind.FASTER)
# A count that may have changed by chance is worth showing if it moves this share of the time.
_SMALLEST_DOUBT = 0.1


def _calls(rate: float) -> str:
    return (
        f"{rate:,.0f}" if rate >= 999.5 else np.format_float_positional(rate, 3, False, False, "-")
    )


class ChangeList:
    def __init__(self, effects: Effects) -> None:
        self._effects, self._pairing = effects, effects.pairing
        self._old, self._new = effects.old, effects.new
        self._names = Names(self._pairing.functions)
        self._depth = tree.depths(self._pairing.parent)
        changed = np.flatnonzero(effects.counts.differs | (effects.time_ns != 0))
        self._changed = changed[np.argsort(self._pairing.root[changed], kind="stable")]
        self._roots = self._pairing.root[self._changed]

    def name(self, node: int) -> str:
        return self._names[int(self._pairing.label[node])]

    def exact_name(self, node: int) -> str:
        return self._names.exact(int(self._pairing.label[node]))

    def _path(self, node: int, name: Callable[[int], str]) -> str:
        """A very deep one keeps its root and its end."""
        names: list[str] = []
        while node >= 0 and len(names) < _MOST_NAMES:
            names.append(name(node))
            node = int(self._pairing.parent[node])
        if node >= 0:
            names += [f"… {self._depth[node]:,} more"] * bool(self._depth[node])
            names.append(name(self._pairing.root[node]))
        return ";".join(reversed(names))

    def _interval(self, node: int, ns: float, is_count: bool) -> tuple[int | None, int | None]:
        noise = self._effects.noise
        if not isinstance(noise, Measured):
            return None, None
        if is_count:
            under = tree.path_sums(self._pairing.parent, np.arange(len(self._depth)) == node) > 0
            totals = noise.totals(lambda values: values[under].sum(), evened=True)
            reach = difference(self._effects.sides, totals).reach
        else:
            own = self._effects.owner == node
            reach = noise.of_sets(lambda values: values[own].sum()).reach
        return round(ns - float(reach)), round(ns + float(reach))

    def _change(self, node: int, kind: Kind, ns: float, certain: bool, detail: str) -> Change:
        function = self._pairing.functions[self._pairing.label[node]]
        before, after = (float(s.calls[node] / s.invocations[node]) for s in (self._old, self._new))
        share = float(ns / max(self._effects.base_ns[self._pairing.root[node]], 1))
        rest = function.file, function.line, *self._interval(node, ns, kind not in _OF_TIME)
        path, label = self._path(node, self.exact_name), self._path(node, self.name)
        return Change(path, kind, round(ns), share, certain, before, after, detail, *rest, label)

    def _of_count(self, node: int) -> Change:
        sides, caller = (self._old, self._new), int(self._pairing.parent[node])
        before, after = (float(side.calls[node] / side.calls[caller]) for side in sides)
        if before and after:
            kind = Kind.MORE_OFTEN if after > before else Kind.LESS_OFTEN
            detail = (
                f"from {_calls(before)} to {_calls(after)} for each call of {self.name(caller)}"
            )
        else:
            kind, side = (Kind.NEW, self._new) if after else (Kind.VANISHED, self._old)
            made = counted(round(side.calls[node]), "call")
            detail = f"{made} in {counted(round(side.invocations[node]), 'invocation')}"
        ns, certain = self._effects.count_ns[node], bool(self._effects.counts.certain[node])
        return self._change(node, kind, float(ns), certain, detail)

    def _of_time(self, node: int) -> Change:
        effects, ns = self._effects, float(self._effects.time_ns[node])
        paths = np.flatnonzero(effects.owner == node)
        alike = bool((self._pairing.label[paths] == self._pairing.label[node]).all())
        weights = effects.rate[paths] / effects.rate[paths if alike else node].sum()
        before, after = (
            float(weights @ own[paths]) for own in (self._old.own_ns, effects.after_ns)
        )
        blocked = float(weights @ (self._new.blocked_ns[paths] - self._old.blocked_ns[paths]))
        detail = f"from {duration(before)} to {duration(after)}"
        if not alike:
            detail += f" spread over {counted(len(paths), 'path')} from here down"
        else:
            detail += " of self time" + f", over {len(paths):,} of its paths" * (len(paths) > 1)
        if after != before and (waiting := min(blocked / (after - before), 1)) >= 0.05:
            detail += f"; {waiting:.0%} of the change is time blocked"
        return self._change(node, Kind.SLOWER if ns > 0 else Kind.FASTER, ns, True, detail)

    def _under(self, root: int) -> tree.Integers:
        return self._changed[slice(*np.searchsorted(self._roots, (root, root + 1)))]

    def _counts(self, nodes: tree.Integers) -> Changes:
        ns = self._effects.count_ns[nodes]
        order = np.lexsort((-np.abs(ns), ~self._effects.counts.certain[nodes]))
        return _changes(lambda i: self._of_count(int(nodes[i])), order, ns, MOST_CHANGES)

    def counts(self, root: int) -> tuple[Changes, Changes, Changes]:
        """The new paths, the vanished ones, and the changed counts."""
        nodes = self._under(root)
        nodes = nodes[self._effects.counts.differs[nodes]]
        new, gone = self._old.calls[nodes] == 0, self._new.calls[nodes] == 0
        large = (
            np.abs(self._effects.count_ns[nodes]) > _SMALLEST_DOUBT * self._effects.base_ns[root]
        )
        both = ~new & ~gone & (self._effects.counts.certain[nodes] | large)
        return self._counts(nodes[new]), self._counts(nodes[gone]), self._counts(nodes[both])

    def most_multiplied(self, root: int) -> Change | None:
        """With one run a side, counts are taken as they are."""
        nodes, counts = self._under(root), self._effects.counts
        changed = counts.certain if isinstance(self._effects.noise, Measured) else counts.differs
        nodes = nodes[changed[nodes] & (self._old.calls[nodes] > 0)]
        growth = self._new.rate[nodes] / self._old.rate[nodes]
        return self._of_count(int(nodes[growth.argmax()])) if (growth > 1).any() else None

    def most_stalled(self, root: int) -> str:
        """The path whose stalls changed most, or nothing."""
        sizes = np.abs(self._effects.stalled_ns) * (self._pairing.root == root)
        return self._path(int(sizes.argmax()), self.name) if sizes.any() else ""

    def causes(self, root: int) -> Changes:
        effects, nodes = self._effects, self._under(root)
        counts, times = nodes[effects.counts.certain[nodes]], nodes[effects.time_ns[nodes] != 0]
        ns = np.concatenate([effects.count_ns[counts], effects.time_ns[times]])

        def describe(i: int) -> Change:
            if i < len(counts):
                return self._of_count(int(counts[i]))
            return self._of_time(int(times[i - len(counts)]))

        large = int((np.abs(ns) >= _SMALLEST_CAUSE * effects.base_ns[root]).sum())
        # Many small changes can add up to a large one; then the first few stand for them.
        adds_up = abs(effects.change_ns[root]) >= _SMALLEST_CAUSE * effects.base_ns[root]
        most = min(large or 3 * bool(adds_up), MOST_CHANGES)
        return _changes(describe, np.argsort(-np.abs(ns), kind="stable"), ns, most)


def _changes(
    describe: Callable[[int], Change], order: tree.Integers, ns: Floats, most: int
) -> Changes:
    rest = order[most:]
    return Changes([describe(i) for i in order[:most].tolist()], len(rest), round(ns[rest].sum()))
