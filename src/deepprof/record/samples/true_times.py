"""Giving every path its time, with the hooks' cost taken off where it fell.

The whole run has enough samples to say what a call costs on each path. That is then the expectation
for each band, whose own samples count for as much as they can tell.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.model import histogram, tree
from deepprof.model.merge import by_node_and, by_text
from deepprof.model.profile import ALL_BANDS, CELL, INSIDE, Costs, Table, Tables, table
from deepprof.record.samples import disturbance
from deepprof.record.samples.band_costs import hooks_by_band
from deepprof.record.samples.blocking import divided_waits
from deepprof.record.samples.evidence import BLOCKED, IN_HOOK, NOTHING_INSIDE, RUNNING, Evidence
from deepprof.record.samples.lending import with_loan
from deepprof.record.samples.regions import Floats, Regions, float_sums, most_believed, ratio

_MEASURED = ("calls", "untimed", "total_ns", "overhead_ns")
# A band's own samples count as much as the expectation once it has this many in a region.
_CONVINCING = 3
# The same calls may be this much slower in one band. More than that has some other cause.
_MOST_STRETCH = 2.0
_FITTINGS = 4
# In shorter invocations than this many samples take, a sample does not tell the band.
_SHORTEST_BANDED = 4


def modelled_costs(pair_ns: float) -> Costs:
    """From what two readings of the clock take. Samples correct it, path by path."""
    return Costs(1.3 * pair_ns, 0.6 * pair_ns, 0.25 * pair_ns, 0.8 * pair_ns)


class Forest:
    """The cells, with a tree for each band. That of ALL_BANDS has the calls that are in no band."""

    def __init__(self, cells: Table, parent: tree.Integers) -> None:
        self.cells, self._keys = cells, tree.integers(cells["node"]) << 8 | cells["band"]
        self.regions = Regions(self.find(parent[cells["node"]], cells["band"]), cells)

    def find(self, node: NDArray[Any], band: NDArray[Any]) -> tree.Integers:
        """-1 for what has no cell."""
        return tree.rows_of(self._keys, tree.integers(node) << 8 | band)

    def gathered(self, rows: Table, values: NDArray[Any]) -> Floats:
        """Of rows that have a node and a band."""
        return float_sums(self.find(rows["node"], rows["band"]) + 1, values, len(self.cells) + 1)[
            1:
        ]


def _with_unbanded(nodes: Table, cells: Table) -> Table:
    rest = table(CELL, node=np.arange(len(nodes)), band=ALL_BANDS)
    for column in _MEASURED:
        rest[column] = np.maximum(
            nodes[column] - tree.sums_by(cells["node"], cells[column], len(nodes)), 0
        )
    rest["untimed"] = np.minimum(rest["untimed"], rest["calls"])
    needed = tree.subtree_sums(nodes["parent"], (rest["calls"] > 0) | (rest["total_ns"] > 0)) > 0
    return by_node_and(np.concatenate([cells, rest[needed]]), "band")


def _spread_over_samples(
    forest: Forest, roots: tree.Integers, found: Table, amounts: dict[tuple[int, int], int]
) -> Floats:
    """Each root's amount for a band goes to the cells where that band's samples fell."""
    taken = found[found["state"] != BLOCKED]
    groups, where = np.unique(roots[taken["node"]] << 8 | taken["band"], return_inverse=True)
    each = ratio(
        [amounts.get((group >> 8, group & 255), 0) for group in groups.tolist()],
        float_sums(where, taken["count"], len(groups)),
    )
    return forest.gathered(taken, taken["count"] * each[where])


def _undisturbed(tables: Tables, evidence: Evidence, undone: disturbance.Undone) -> Forest:
    """A forest whose `total_ns` are its regions' times."""
    parent = tree.integers(tables.nodes["parent"])
    roots = tree.nearest_marked(parent, parent < 0)
    forest = Forest(_with_unbanded(tables.nodes, tables.cells), parent)
    cells, regions = forest.cells, forest.regions
    removed = regions.sums(_spread_over_samples(forest, roots, evidence.found, undone.removed_ns))
    cells["total_ns"] = np.maximum(regions.own_times(cells["total_ns"]) - removed, 0)
    if not undone.moves:
        return forest
    banded = cells["band"] < ALL_BANDS
    moved = disturbance.moved_cells(cells[banded], parent, undone.moves)
    rows = undone.histogram
    # What is left in a band has to add up to the invocations that are left in it.
    for root, band in {(move.root, band) for move in undone.moves for band in move[1:]}:
        own = (moved["band"] == band) & (roots[moved["node"]] == root)
        buckets = rows[(rows["node"] == root) & (rows["bucket"] // histogram.BAND_BUCKETS == band)]
        if own.any() and buckets["recorded"].any():
            mean_ns = np.average(histogram.middles(buckets["bucket"]), weights=buckets["recorded"])
            moved["total_ns"][own] = moved["total_ns"][own] * ratio(
                mean_ns * moved["calls"][own][0], moved["total_ns"][own].sum()
            )
    return Forest(by_node_and(np.concatenate([moved, cells[~banded]]), "band"), parent)


def _remaining_waits(
    waits: Table, forest: Forest, roots: tree.Integers, undone: disturbance.Undone
) -> Table:
    """Those of a band that all invocations have left were in the time that was taken off them."""
    root, left = roots[waits["node"]], [move.root << 8 | move.source for move in undone.moves]
    emptied = np.isin(root << 8 | waits["band"], left) & (forest.find(root, waits["band"]) < 0)
    return np.asarray(waits[~emptied])


class Whole(NamedTuple):
    """For each node, over the whole run."""

    hook_scale: Floats
    running_ns: Floats
    """Of its self time."""
    scale: float
    """What all the hooks cost, against the model."""


def _over_whole_run(
    tables: Tables,
    forest: Forest,
    waits: Floats,
    sample_costs: Floats,
    evidence: Evidence,
    costs: Costs,
) -> Whole:
    nodes, found, period = tables.nodes, evidence.found, evidence.period_ns
    regions = Regions(tree.integers(nodes["parent"]), nodes)

    def by_node(values: NDArray[Any]) -> Floats:
        return float_sums(forest.cells["node"], values, len(nodes))

    def sampled(state: int, column: str) -> Floats:
        return float_sums(found["node"], found[column] * (found["state"] == state), len(nodes))

    modelled, in_hooks = (
        regions.sums(regions.modelled_hooks(costs)[1]),
        regions.sums(sampled(IN_HOOK, "ns")),
    )
    # The expectation weighs as much as one sample.
    scale = float((in_hooks.sum() + period) / (modelled.sum() + period)) if period else 1.0
    hook_scale = (
        ((in_hooks + period) / (modelled + period / scale))[regions.head]
        if period
        else np.ones(len(nodes))
    )
    hooks = regions.hooks_in_self_time(costs, hook_scale)
    waited, _, running = regions.fitting(
        by_node(forest.cells["total_ns"]), by_node(waits), hooks + by_node(sample_costs)
    )

    timed = nodes["calls"] - nodes["untimed"]
    inside = regions.modelled_hooks(costs)[0]
    measured = tree.covering_children(regions.parent, nodes["total_ns"])
    if not period:
        weights = (
            np.maximum(tree.self_time(regions.parent, measured) - inside, timed) * ~regions.is_head
        )
        return Whole(hook_scale, regions.divided(running, weights, 1), scale)
    # Where no sample fell, the calls that were timed say how the others compare.
    totals = ratio(nodes["total_ns"] - inside, timed) * nodes["calls"]
    expected = np.maximum(
        totals - regions.of_children(totals) - (hooks - inside) - waited, nodes["calls"]
    )
    weights = sampled(RUNNING, "ns") + period * ratio(
        expected, regions.sums(expected)[regions.head]
    )
    most = most_believed(regions.sums(sampled(RUNNING, "count")))
    running_ns = regions.divided(running, weights, most)
    running_ns = with_loan(tables, evidence, regions, running_ns)
    return Whole(hook_scale, running_ns, scale)


def _tells_band(found: Table, evidence: Evidence) -> NDArray[np.bool_]:
    shortest = (
        histogram.bucket_of(int(_SHORTEST_BANDED * evidence.cost_ns)) // histogram.BAND_BUCKETS
    )
    return np.asarray((found["state"] == RUNNING) & (found["band"] > shortest))


def _by_band(
    forest: Forest, running: Floats, whole: Whole, calls: NDArray[Any], evidence: Evidence
) -> Floats:
    """Divides each region's time running, so that the bands add up to about the whole run's."""
    regions, node = forest.regions, forest.cells["node"]
    found = evidence.found[_tells_band(evidence.found, evidence)]
    count = regions.sums(forest.gathered(found, found["count"]))
    usual = ratio(whole.running_ns, calls)[node] * forest.cells["calls"]
    trust = (count / (count + _CONVINCING))[regions.head]
    shares = trust * regions.divided(
        running, forest.gathered(found, found["ns"]), most_believed(count)
    )
    shares += (1 - trust) * regions.divided(running, usual, _MOST_STRETCH)
    for _ in range(_FITTINGS):
        weights = shares * ratio(whole.running_ns, float_sums(node, shares, len(calls)))[node]
        shares = regions.divided(running, weights, np.inf)
    return shares


def _inside(rows: Table, at: tree.Integers, running_ns: Floats) -> Table:
    """`rows` are samples, each in the self time `running_ns[at]`."""
    rows, at = rows[at >= 0], at[at >= 0]
    worth, count = (float_sums(at, rows[column], len(running_ns)) for column in ("ns", "count"))
    each = np.minimum(ratio(running_ns, worth), most_believed(count))[at]
    columns = {name: rows[name] for name in ("node", "band", "kind", "text")}
    inside = table(INSIDE, **columns, running_ns=rows["ns"] * each)
    return np.asarray(inside[(inside["kind"] != NOTHING_INSIDE) & (inside["running_ns"] > 0)])


def with_true_times(tables: Tables, evidence: Evidence, costs: Costs) -> tuple[Tables, Costs]:
    """The tables come with the times of the timed calls alone. Their `overhead_ns` is the modelled
    cost of the calls that --depth or --exclude hid under each row."""
    nodes, found, parent = tables.nodes.copy(), evidence.found, tables.nodes["parent"]
    undone = disturbance.undo(tables, evidence)
    forest = _undisturbed(tables, evidence, undone)
    cells, regions, node = forest.cells, forest.regions, forest.cells["node"]
    roots = tree.nearest_marked(parent, parent < 0)
    waits = _remaining_waits(tables.waits, forest, roots, undone)
    waits, blocked_inside = divided_waits(replace(tables, cells=cells, waits=waits), found)
    waited = forest.gathered(waits, waits["blocked_ns"] + waits["preempted_ns"])
    sample_costs = _spread_over_samples(forest, roots, found, undone.remaining_ns)
    sample_costs += forest.gathered(
        found,
        found["count"]
        * evidence.cost_ns
        * (found["band"] == ALL_BANDS)
        * (found["state"] != BLOCKED),
    )
    whole = _over_whole_run(tables, forest, waited, sample_costs, evidence, costs)

    hooks = regions.hooks_in_self_time(costs, whole.hook_scale[node])
    busy = cells["total_ns"] - waited - sample_costs
    hooks = hooks_by_band(cells, hooks, busy, roots, evidence, undone.moves)
    waited, overhead, running = regions.fitting(cells["total_ns"], waited, hooks + sample_costs)
    running = _by_band(forest, running, whole, nodes["calls"], evidence)
    raw, overhead_ns = tree.integers(running + waited + overhead), tree.integers(overhead)
    raw += tree.sums_by(regions.head, cells["total_ns"] - raw, len(raw))  # what rounding has lost
    raw = np.maximum(raw, overhead_ns)
    for column, own in (("total_ns", raw), ("overhead_ns", overhead_ns)):
        cells[column] = tree.subtree_sums(regions.parent, own)
        nodes[column] = tree.subtree_sums(parent, tree.sums_by(node, own, len(nodes)))
    if undone.moves:  # what was taken out of those invocations is in no band, but is raw time
        whole_run = Regions(tree.integers(parent), nodes)
        lost = whole_run.own_times(tables.nodes["total_ns"]) - whole_run.sums(
            tree.sums_by(node, raw, len(nodes))
        )
        for column in ("total_ns", "overhead_ns"):
            nodes[column] += tree.subtree_sums(parent, np.maximum(lost, 0))
    nodes["samples"] = tree.sums_by(
        found["node"], found["count"] * (found["state"] != IN_HOOK), len(nodes)
    )

    banded = found[_tells_band(found, evidence) & (found["band"] < ALL_BANDS)]
    pooled = found[found["state"] == RUNNING]
    pooled["band"] = ALL_BANDS
    inside = [
        blocked_inside,
        _inside(banded, forest.find(banded["node"], banded["band"]), running),
        _inside(pooled, tree.integers(pooled["node"]), float_sums(node, running, len(nodes))),
    ]
    others = undone.histogram["count"] - undone.histogram["recorded"]
    untraced_ns = float((others * histogram.middles(undone.histogram["bucket"])).sum())
    return replace(
        tables,
        nodes=nodes,
        cells=cells[cells["band"] < ALL_BANDS],
        histogram=undone.histogram,
        held_up=undone.held_up,
        waits=waits,
        inside=by_text(np.concatenate(inside)),
        untraced=evidence.untraced,
    ), replace(
        costs,
        scale=whole.scale,
        scale_measured=bool(found["count"].sum() >= _CONVINCING**2),
        untraced_share=min(
            evidence.untraced_hook_share + float(ratio(undone.untraced_remaining_ns, untraced_ns)),
            1 - 1 / 16,
        ),
        sample_ns=evidence.cost_ns,
    )
