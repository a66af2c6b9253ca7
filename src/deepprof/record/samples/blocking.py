"""Dividing the time that a timed call was blocked among the places where samples found it."""

from collections import Counter, defaultdict

import numpy as np

from deepprof.model import tree
from deepprof.model.merge import by_node_and, by_text
from deepprof.model.profile import ALL_BANDS, INSIDE, WAIT, Table, Tables, table
from deepprof.record.samples.evidence import BLOCKED, NOTHING_INSIDE

# Samples and waits are never quite equal, so a node's own waits do not use up all of its samples.
_LEAST_HANDED_UP = 0.1

_Places = Counter[tuple[int, int, int]]


def _by_owner(tables: Tables, found: Table) -> defaultdict[tuple[int, int], _Places]:
    """For each node with waits and each band, where they may have been. The wait in an untimed call
    is its caller's, so a sample belongs to the callers too, as far as the node's own waits leave it
    unexplained."""
    nodes, waits = tables.nodes, tables.waits
    waited = tree.sums_by(waits["node"], waits["blocked_ns"], len(nodes))
    sampled = tree.subtree_sums(
        nodes["parent"], tree.sums_by(found["node"], found["ns"], len(nodes))
    )
    explained = tree.subtree_sums(nodes["parent"], waited) / np.maximum(sampled, 1)
    handed_up = np.maximum(1 - explained, _LEAST_HANDED_UP) * (nodes["untimed"] > 0)
    waiting = np.append(tree.nearest_marked(nodes["parent"], waited > 0), -1)
    seen = defaultdict[tuple[int, int], _Places](Counter)
    for node, band, _, kind, text, worth, _ in found.tolist():
        owner, ns = int(waiting[node]), worth
        while owner >= 0 and ns:
            for group in {band, ALL_BANDS}:
                seen[owner, group][node, kind, text] += ns
            owner, ns = int(waiting[nodes["parent"][owner]]), int(ns * handed_up[owner])
    return seen


def divided_waits(tables: Tables, found: Table) -> tuple[Table, Table]:
    """The waits, and the INSIDE rows of their blocked time. A band without samples of its own goes
    by the others'."""
    waits = tables.waits.copy()
    found = found[found["state"] == BLOCKED]
    if not len(found):
        return waits, table(INSIDE)
    seen = _by_owner(tables, found)
    cells = tables.cells[np.isin(tables.cells["node"], found["node"])]
    called = set(cells[["node", "band"]].tolist())
    moved, inside = list[tuple[int, ...]](), list[tuple[int, ...]]()
    for at in np.flatnonzero(np.isin(waits["node"], [owner for owner, _ in seen])).tolist():
        owner, band, blocked_ns, _ = waits[at].tolist()
        places = seen.get((owner, band)) or seen[owner, ALL_BANDS]
        places = Counter({place: ns for place, ns in places.items() if (place[0], band) in called})
        for (node, kind, text), ns in places.items():
            share = blocked_ns * ns // max(places.total(), 1)
            waits["blocked_ns"][at] -= share
            moved.append((node, band, share, 0))
            if kind != NOTHING_INSIDE and share:
                inside += [(node, group, kind, text, 0, share) for group in (band, ALL_BANDS)]
    waits = by_node_and(np.concatenate([waits, np.array(moved, WAIT)]), "band")
    return waits[(waits["blocked_ns"] > 0) | (waits["preempted_ns"] > 0)], by_text(
        np.array(inside, INSIDE)
    )
