"""Keeping the cost of slow hooks off the fast invocations.

The first calls of a new process cost many times what later ones do. That makes their invocations
slow, so one price for every call would take too much off all the others.
"""

from collections import Counter

import numpy as np

from deepprof.model import histogram, tree
from deepprof.model.profile import ALL_BANDS, Table
from deepprof.record.samples.disturbance import Move
from deepprof.record.samples.evidence import BLOCKED, IN_HOOK, Evidence
from deepprof.record.samples.regions import LEAST_TRUE, Floats, float_sums, ratio

# A log-likelihood ratio that chance seldom gives, even at the best of all the bands.
_CONVINCING = 6


def _samples(found: Table, root: int, evidence: Evidence, moves: Counter[Move]) -> Floats:
    """By band, all that were running and those in hooks. They go where their invocations went."""
    counts = np.array(
        [
            float_sums(found["band"], found["count"] * chosen, ALL_BANDS)
            for chosen in (found["state"] != BLOCKED, found["state"] == IN_HOOK)
        ]
    )
    rows = evidence.disturbed
    rows = rows[(rows["node"] == root) & (rows["traced"] != 0)]
    each = ratio(
        counts, float_sums(rows["bucket"] // histogram.BAND_BUCKETS, rows["count"], ALL_BANDS)
    )
    for (own, source, target), count in moves.items():
        if own == root:
            counts[:, source] -= each[:, source] * count
            counts[:, target] += each[:, source] * count
    return np.asarray(counts.clip(0))


def _by_band(hooks_ns: Floats, running_ns: Floats, samples: Floats) -> Floats:
    """Up to the band where the samples most deny the cost, they decide it. The slower bands get
    the rest."""
    hooks_ns, running_ns = hooks_ns.cumsum(), running_ns.cumsum()
    taken, in_hooks = samples.cumsum(axis=1)
    seen = (in_hooks + 0.5) / (taken + 1)
    expected = np.maximum(np.minimum(ratio(hooks_ns, running_ns), 1 - LEAST_TRUE), seen)
    doubt = seen * np.log(seen / expected) + (1 - seen) * np.log((1 - seen) / (1 - expected))
    doubt *= taken * (hooks_ns < hooks_ns[-1])
    if doubt[last := int(doubt.argmax())] < _CONVINCING:
        return np.ones(len(doubt))
    fast_ns = seen[last] * running_ns[last]
    slow = (hooks_ns[-1] - fast_ns) / (hooks_ns[-1] - hooks_ns[last])
    return np.asarray(np.where(np.arange(len(doubt)) <= last, fast_ns / hooks_ns[last], slow))


def hooks_by_band(
    cells: Table,
    hooks_ns: Floats,
    running_ns: Floats,
    roots: tree.Integers,
    evidence: Evidence,
    moves: Counter[Move],
) -> Floats:
    """From each cell's hooks at the whole run's price, and its time running with them. `roots` has
    each node's."""
    found, hooks_ns = evidence.found[evidence.found["band"] < ALL_BANDS], hooks_ns.copy()
    of_found, of_cells = roots[found["node"]], roots[cells["node"]]
    for root in np.unique(of_found).tolist():
        own = np.flatnonzero((of_cells == root) & (cells["band"] < ALL_BANDS))
        bands = cells["band"][own]
        hooks_ns[own] *= _by_band(
            float_sums(bands, hooks_ns[own], ALL_BANDS),
            float_sums(bands, running_ns[own], ALL_BANDS).clip(0),
            _samples(found[of_found == root], root, evidence, moves),
        )[bands]
    return hooks_ns
