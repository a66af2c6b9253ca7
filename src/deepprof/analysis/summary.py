"""Totals for each root, each function and each caller."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from deepprof.profile import histogram, tree
from deepprof.profile.model import Function, Profile, Table, table

TOTAL = np.dtype(
    [(name, "i8") for name in ("function", "caller", "calls", "total_ns", "self_ns", "inferred")]
)


@dataclass(frozen=True)
class RootSummary:
    function: Function
    node: int | None
    """None if it was never called outside other roots."""
    invocations: int = 0
    total_ns: int = 0
    min_ns: int = 0
    p50_ns: int = 0
    p90_ns: int = 0
    p99_ns: int = 0
    max_ns: int = 0


def _summarise(profile: Profile, node: int, buckets: Table) -> RootSummary:
    row = profile.tables.nodes[node]
    low = int(buckets["min_ns"].min()) if len(buckets) else 0
    high = int(buckets["max_ns"].max(initial=0))
    total = int(buckets["count"].sum())

    def at(share: float) -> int:
        if share * total > total - 1:
            return high
        return min(max(histogram.percentile(buckets["bucket"], buckets["count"], share), low), high)

    function, calls = profile.functions[row["function"]], int(row["calls"])
    return RootSummary(
        function, node, calls, int(row["total_ns"]), low, at(0.5), at(0.9), at(0.99), high
    )


def root_summaries(profile: Profile) -> list[RootSummary]:
    """The roots that took most time first."""
    nodes, buckets = profile.tables.nodes, profile.tables.histogram
    buckets = buckets[np.lexsort((buckets["bucket"], buckets["node"]))]
    owners, tops = tree.integers(buckets["node"]), np.flatnonzero(nodes["parent"] < 0)
    called = [
        _summarise(profile, top, buckets[slice(*np.searchsorted(owners, (top, top + 1)))])
        for top in tops.tolist()
    ]
    idle = sorted(set(profile.roots) - set(nodes["function"][tops].tolist()))
    called.sort(key=lambda root: -root.total_ns)
    return called + [RootSummary(profile.functions[index], None) for index in idle]


def _totals_by(nodes: Table, callers: tree.Integers, chosen: NDArray[np.bool_]) -> Table:
    """Sums for each pair of a function and a caller. Time inside a recursive call counts once."""
    parent = nodes["parent"]
    pairs = tree.integers(nodes["function"]) << 32 | (callers + 1)
    distinct, group = np.unique(pairs[chosen], return_inverse=True)
    columns = {
        "calls": nodes["calls"],
        "total_ns": nodes["total_ns"] * tree.outermost(parent, nodes["function"]),
        "self_ns": tree.self_time(parent, nodes["total_ns"]),
        "inferred": nodes["inferred"],
    }
    sums = {name: tree.sums_by(group, v[chosen], len(distinct)) for name, v in columns.items()}
    return table(TOTAL, function=distinct >> 32, caller=(distinct & 0xFFFFFFFF) - 1, **sums)


def function_totals(nodes: Table) -> Table:
    """Over all paths. `caller` is -1."""
    return _totals_by(nodes, np.full(len(nodes), -1), np.ones(len(nodes), np.bool_))


def caller_totals(nodes: Table, functions: Sequence[int]) -> Table:
    """What each direct caller spent in these functions. A root's caller is -1."""
    callers = np.append(tree.integers(nodes["function"]), -1)[nodes["parent"]]
    return _totals_by(nodes, callers, np.isin(nodes["function"], functions))
