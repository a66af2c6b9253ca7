"""Dividing the time that a timed call was blocked among the places where samples found it."""

from collections import Counter, defaultdict

import numpy as np

from deepprof.model import tree
from deepprof.model.merge import by_node_and, by_text
from deepprof.model.profile import ALL_BANDS, INSIDE, WAIT, Table, Tables, table
from deepprof.record.samples.evidence import BLOCKED, NOTHING_INSIDE


def divided_waits(tables: Tables, found: Table) -> tuple[Table, Table]:
    """The waits, and the INSIDE rows of their blocked time. A band without samples of its own goes
    by the others'."""
    waits, parent = tables.waits.copy(), tables.nodes["parent"]
    found = found[found["state"] == BLOCKED]
    if not len(found):
        return waits, table(INSIDE)
    waiting = np.zeros(len(parent), np.bool_)
    waiting[waits["node"][waits["blocked_ns"] > 0]] = True
    above = tree.nearest_marked(parent, waiting)[found["node"]]
    seen = defaultdict[tuple[int, int], Counter[tuple[int, int, int]]](Counter)
    for owner, (node, band, _, kind, text, ns, _) in zip(
        above.tolist(), found.tolist(), strict=True
    ):
        for group in {band, ALL_BANDS}:
            seen[owner, group][node, kind, text] += ns
    cells = tables.cells[np.isin(tables.cells["node"], found["node"])]
    called = set(cells[["node", "band"]].tolist())
    moved, inside = list[tuple[int, ...]](), list[tuple[int, ...]]()
    for at in np.flatnonzero(np.isin(waits["node"], above)).tolist():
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
