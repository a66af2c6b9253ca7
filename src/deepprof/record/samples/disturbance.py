"""Undoing what samples do to short invocations.

In a virtual machine a sample holds its thread up for many microseconds. A short invocation that
gets one would land in the tail, and the tail would then seem to be whatever was sampled. So those
invocations are moved back to where they probably belong.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from deepprof.model import histogram, tree
from deepprof.model.merge import by_node_and
from deepprof.model.profile import BUCKET, HELD_UP, Kept, Table, Tables, table
from deepprof.record.samples.evidence import Evidence

# An invocation is moved if its samples took more than this share of it. In others they are
# overhead.
_NOTICEABLE = 0.1
# What one sample costs varies by about this factor.
_SPREAD = 1.6
_NO_MINIMUM = 2**62


class Move(NamedTuple):
    root: int
    source: int
    target: int
    """Bands."""


class Undone(NamedTuple):
    histogram: Table
    held_up: Table
    moves: Counter[Move]
    """Of traced invocations."""
    removed_ns: Counter[tuple[int, int]]
    """By root and by the band that it was removed from."""
    remaining_ns: Counter[tuple[int, int]]
    """The same, for the cost of the samples in the traced invocations that stay."""
    untraced_remaining_ns: float


def _likely_buckets(
    buckets: tree.Integers,
    others: tree.Integers,
    bucket: int,
    cost_ns: float,
    count: int,
    chance: np.random.Generator,
) -> Counter[int]:
    """Draws from the invocations that got no sample. A longer one is likelier to have got one."""
    seen_ns, durations = float(histogram.middles(np.array([bucket]))[0]), histogram.middles(buckets)
    doubt = np.log(np.maximum(seen_ns - durations, 1) / cost_ns) / np.log(_SPREAD)
    weights = others * durations * np.exp(-np.abs(doubt)) * (durations < seen_ns)
    guess = histogram.bucket_of(int(max(seen_ns - cost_ns, seen_ns / 4)))
    drawn = chance.multinomial(count, np.append(weights, 1) / (weights.sum() + 1))
    result = Counter(
        dict(
            zip(buckets[drawn[:-1] > 0].tolist(), drawn[:-1][drawn[:-1] > 0].tolist(), strict=True)
        )
    )
    result[guess] += int(drawn[-1])
    return +result


def undo(tables: Tables, evidence: Evidence) -> Undone:
    """The slowest invocations stay as their timelines show them."""
    rows, chance = tables.histogram.copy(), np.random.default_rng(0)
    moves, removed, remaining, untraced_ns = (
        Counter[Move](),
        Counter[tuple[int, int]](),
        Counter[tuple[int, int]](),
        0.0,
    )
    arrivals: list[tuple[int, ...]] = []
    slowest = tables.timelines[tables.timelines["kept_as"] & int(Kept.SLOWEST) != 0]
    for root, traced in set(evidence.disturbed[["node", "traced"]].tolist()):
        own = np.flatnonzero(rows["node"] == root)
        buckets = tree.integers(rows["bucket"][own])
        counts = tree.integers(
            rows["recorded"][own] if traced else (rows["count"] - rows["recorded"])[own]
        )
        disturbed = evidence.disturbed[
            (evidence.disturbed["node"] == root) & (evidence.disturbed["traced"] == traced)
        ]
        disturbed = disturbed[np.isin(disturbed["bucket"], buckets)]
        places = np.searchsorted(buckets, disturbed["bucket"])
        others = np.maximum(counts - tree.sums_by(places, disturbed["count"], len(own)), 0)
        shown = slowest["duration_ns"][slowest["node"] == root]
        fixed = (
            histogram.bucket_of(int(shown.min())) if traced and len(shown) else histogram.BUCKETS
        )
        for at, (_, _, bucket, samples, told) in zip(
            places.tolist(), disturbed.tolist(), strict=True
        ):
            count, cost_ns = min(told, int(counts[at])), samples * evidence.cost_ns
            band, seen_ns = bucket // histogram.BAND_BUCKETS, histogram.bucket_start(bucket)
            if bucket >= fixed or cost_ns < _NOTICEABLE * seen_ns:
                remaining[root, band] += int(traced * count * cost_ns)
                untraced_ns += (not traced) * count * cost_ns
                continue
            counts[at] -= count
            rows["count"][own[at]] -= count
            rows["recorded"][own[at]] -= count * traced
            for target, moved in _likely_buckets(
                buckets, others, bucket, cost_ns, count, chance
            ).items():
                low, high = histogram.bucket_start(target), histogram.bucket_start(target + 1) - 1
                arrivals.append((root, target, moved, moved * traced, low, high, 0))
                if traced:
                    removed[root, band] += moved * (seen_ns - low)
                    moves[Move(root, band, target // histogram.BAND_BUCKETS)] += moved
    arrived = np.array(arrivals, BUCKET)
    rows["stands_for"] = rows["stands_for"] * (
        rows["count"] / np.maximum(tables.histogram["count"], 1)
    )
    # A bucket that is there already keeps its extremes, which were measured.
    known = np.isin(arrived[["node", "bucket"]], rows[["node", "bucket"]])
    arrived["min_ns"][known], arrived["max_ns"][known] = _NO_MINIMUM, 0
    columns = ("node", "bucket", "min_ns", "max_ns")
    left = table(
        HELD_UP, **{c: rows[c] for c in columns}, left=tables.histogram["count"] - rows["count"]
    )
    came = table(HELD_UP, **{c: arrived[c] for c in columns}, arrived=arrived["count"])
    held_up = by_node_and(np.concatenate([left[left["left"] > 0], came]), "bucket")
    rows = by_node_and(np.concatenate([rows, arrived]), "bucket")
    return Undone(rows[rows["count"] > 0], held_up, moves, removed, remaining, untraced_ns)


def moved_cells(cells: Table, parent: tree.Integers, moves: Counter[Move]) -> Table:
    """What each moved invocation did is not known, so it is taken to be usual for where it goes.
    The cells' times must be self times."""
    columns = ("calls", "untimed", "total_ns", "overhead_ns")
    root_of = tree.nearest_marked(parent, parent < 0)[cells["node"]]
    order = np.lexsort((cells["node"], cells["band"], root_of))
    cells, keys = cells[order], (root_of * histogram.BANDS + cells["band"])[order]
    before, pieces = cells.copy(), []

    def band_of(root: int, band: int) -> slice:
        key = root * histogram.BANDS + band
        return slice(*np.searchsorted(keys, (key, key + 1)))

    for (root, source, target), count in sorted(moves.items()):
        rows, model = cells[band_of(root, source)], before[band_of(root, target)]
        if source == target or not len(rows) or rows["calls"][0] <= 0:
            continue
        taken = rows.copy()
        taken["band"] = target
        if count < rows["calls"][0]:
            model = model if len(model) else rows
            at = np.minimum(np.searchsorted(model["node"], rows["node"]), len(model) - 1)
            share = (model["node"][at] == rows["node"]) * count / max(int(model["calls"][0]), 1)
            for column in columns:
                taken[column] = np.minimum(np.round(model[column][at] * share), rows[column])
            taken["untimed"] = np.clip(
                taken["untimed"], taken["calls"] - rows["calls"] + rows["untimed"], taken["calls"]
            )
        for column in columns:
            rows[column] -= taken[column]
        pieces.append(taken)
    cells = by_node_and(np.concatenate([cells, *pieces]), "band")
    return cells[(cells["calls"] > 0) | (cells["total_ns"] > 0)]
