"""Totals for each root, each function and each caller."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.model import histogram, tree
from deepprof.model.correction import band_overheads, measured_histogram, true_ns
from deepprof.model.profile import WAIT, Costs, Function, Profile, Table, invocation_counts, table

MEASURES = (
    "calls",
    "total_ns",
    "self_ns",
    "raw_total_ns",
    "raw_self_ns",
    "untimed",
    "untimed_callees",
    "inferred",
    "samples",
    "total_samples",
    "blocked_ns",
    "other_threads_ns",
)
# These include the callees', so a function's sum takes only the outermost calls of a recursion.
_WITH_CALLEES = ("total_ns", "raw_total_ns", "total_samples", "blocked_ns", "other_threads_ns")
_NO_WAITS = table(WAIT)
MEASURED = np.dtype([(name, "i8") for name in MEASURES])
TOTAL = np.dtype([(name, "i8") for name in ("function", "caller", *MEASURES)])


class Spread(NamedTuple):
    mean_ns: int = 0
    min_ns: int = 0
    p50_ns: int = 0
    p90_ns: int = 0
    p99_ns: int = 0
    max_ns: int = 0


@dataclass(frozen=True)
class RootSummary:
    function: Function
    node: int | None
    """None if it was never called outside other roots."""
    invocations: int = 0
    recorded: int = 0
    total_ns: int = 0
    """Of the recorded invocations, as is its tree."""
    raw_total_ns: int = 0
    spread: Spread = field(default_factory=Spread)
    raw_spread: Spread = field(default_factory=Spread)
    timed: int = 0
    """The spreads are of these invocations, each weighted by the others that it stands for."""


def measures(nodes: Table, waits: Table = _NO_WAITS) -> Table:
    """For each node. Times are corrected unless they are called raw."""
    parent, true = nodes["parent"], true_ns(nodes)
    blocked = tree.sums_by(waits["node"], waits["blocked_ns"], len(nodes))
    return table(
        MEASURED,
        total_ns=true,
        self_ns=tree.self_time(parent, true),
        untimed_callees=tree.sums_by(parent + 1, nodes["untimed"], len(nodes) + 1)[1:],
        raw_total_ns=nodes["total_ns"],
        raw_self_ns=tree.self_time(parent, nodes["total_ns"]),
        total_samples=tree.subtree_sums(parent, nodes["samples"]),
        blocked_ns=np.minimum(tree.subtree_sums(parent, blocked), true),
        other_threads_ns=tree.subtree_sums(parent, nodes["other_ns"]),
        **{name: nodes[name] for name in ("calls", "untimed", "inferred", "samples")},
    )


def _spread(
    buckets: Table, recorded_ns: int, overheads: NDArray[np.float64], costs: Costs
) -> Spread:
    """The recorded invocations lose the share in `overheads`, and the others what `costs` say."""
    others = buckets["count"] - buckets["recorded"] + buckets["stands_for"]
    counts = np.concatenate([buckets["recorded"], others])
    used, total = counts > 0, int(counts.sum())
    if not total:
        return Spread()

    def corrected(ns: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate(
            [
                ns * (1 - overheads),
                np.maximum(ns * (1 - costs.untraced_share) - costs.root_inside_ns, 0),
            ]
        )

    low, high = (int(f(corrected(buckets[c])[used])) for f, c in ((min, "min_ns"), (max, "max_ns")))
    durations = corrected(histogram.middles(buckets["bucket"]))

    def at(share: float) -> int:
        if share * total > total - 1:
            return high
        return min(max(histogram.percentile(durations, counts, share), low), high)

    others_ns = (durations * counts)[len(buckets) :].sum()
    return Spread(round((recorded_ns + others_ns) / total), low, at(0.5), at(0.9), at(0.99), high)


def root_summaries(profile: Profile) -> list[RootSummary]:
    """The roots that took most time first."""
    tables, nodes = profile.tables, profile.tables.nodes
    buckets = tables.histogram[np.argsort(tables.histogram["node"], kind="stable")]
    overheads, counts = band_overheads(tables, buckets), invocation_counts(tables)
    owners, tops = tree.integers(buckets["node"]), np.flatnonzero(nodes["parent"] < 0)
    measured, called = measured_histogram(tables), []
    measured_owners = tree.integers(measured["node"])
    for top in tops.tolist():
        row, own = nodes[top], slice(*np.searchsorted(owners, (top, top + 1)))
        raw, true = int(row["total_ns"]), int(row["total_ns"] - row["overhead_ns"])
        raw_buckets = measured[slice(*np.searchsorted(measured_owners, (top, top + 1)))]
        raw_spread = _spread(raw_buckets, raw, np.zeros(len(raw_buckets)), Costs())
        is_raw = len(tables.held_up) and not profile.run.costs.timed_ns
        called.append(
            RootSummary(
                function=profile.functions[row["function"]],
                node=top,
                invocations=int(counts[top]),
                recorded=int(row["calls"]),
                timed=int(counts[top] - row["only_counted"]),
                total_ns=true,
                raw_total_ns=raw,
                spread=raw_spread
                if is_raw
                else _spread(buckets[own], true, overheads[own], profile.run.costs),
                raw_spread=raw_spread,
            )
        )
    idle = sorted(set(profile.roots) - set(nodes["function"][tops].tolist()))
    called.sort(key=lambda root: -root.total_ns)
    return called + [RootSummary(profile.functions[index], None) for index in idle]


def _totals_by(
    nodes: Table, waits: Table, callers: tree.Integers, chosen: NDArray[np.bool_]
) -> Table:
    """Sums for each pair of a function and a caller. Time inside a recursive call counts once."""
    parent = nodes["parent"]
    pairs = tree.integers(nodes["function"]) << 32 | (callers + 1)
    distinct, group = np.unique(pairs[chosen], return_inverse=True)
    rows, outermost = measures(nodes, waits), tree.outermost(parent, nodes["function"])
    for name in _WITH_CALLEES:
        rows[name] *= outermost
    sums = {name: tree.sums_by(group, rows[name][chosen], len(distinct)) for name in MEASURES}
    return table(TOTAL, function=distinct >> 32, caller=(distinct & 0xFFFFFFFF) - 1, **sums)


def function_totals(nodes: Table, waits: Table = _NO_WAITS) -> Table:
    """Over all paths. `caller` is -1."""
    return _totals_by(nodes, waits, np.full(len(nodes), -1), np.ones(len(nodes), np.bool_))


def caller_totals(nodes: Table, functions: Sequence[int], waits: Table = _NO_WAITS) -> Table:
    """What each direct caller spent in these functions. A root's caller is -1."""
    callers = np.append(tree.integers(nodes["function"]), -1)[nodes["parent"]]
    return _totals_by(nodes, waits, callers, np.isin(nodes["function"], functions))
