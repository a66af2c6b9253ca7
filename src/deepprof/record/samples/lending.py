"""Letting the samples of untraced invocations divide the time of the recorded ones, where those
have too few of their own. Under a tight budget they have next to none."""

import numpy as np

from deepprof.model import histogram, tree
from deepprof.model.profile import Tables
from deepprof.record.samples.evidence import RUNNING, Evidence
from deepprof.record.samples.regions import Floats, Regions, float_sums, ratio
from deepprof.record.shared.channel import LONG_NS

# A region with this many samples of its own borrows none: its invocations may have been unusual.
_ENOUGH = 20
# Shorter invocations than LONG_NS claim no samples, so the longer ones must have most of the time.
_LEAST_CLAIMING = 0.8


def with_loan(tables: Tables, evidence: Evidence, regions: Regions, running_ns: Floats) -> Floats:
    """Takes and gives each node's self time running. Time that could not be sampled is the timed
    call's. The loan adds to no node's samples, so its time stays labelled as rough."""
    if not len(evidence.lent):
        return running_ns
    rows, lent, count = tables.histogram, evidence.lent, len(regions.parent)
    roots = tree.nearest_marked(regions.parent, regions.parent < 0)
    durations = histogram.middles(rows["bucket"])
    untraced_ns = (rows["count"] - rows["recorded"]) * durations
    claiming_ns = float_sums(rows["node"], untraced_ns * (durations >= LONG_NS), count)
    usable = claiming_ns >= _LEAST_CLAIMING * float_sums(rows["node"], untraced_ns, count)

    ns = float_sums(lent["node"], lent["ns"], count)
    samples = tree.sums_by(lent["node"], lent["count"], count) * usable[roots]
    found, region_ns = evidence.found[evidence.found["state"] == RUNNING], regions.sums(running_ns)
    own_ns, own = (
        regions.sums(float_sums(found["node"], found[c], count)) for c in ("ns", "count")
    )
    # Samples that stand for only a part of the time, as those of a first turn, tell that much.
    own, borrowed = own * np.minimum(ratio(own_ns, region_ns), 1), regions.sums(samples)
    trust = np.maximum(1 - (own / _ENOUGH) ** 2, 0) * ratio(borrowed, borrowed + own + 1)

    blocked_ns = float_sums(evidence.untraced["node"], evidence.untraced["blocked_ns"], count)
    sampled = np.minimum(ratio(float_sums(roots, ns, count), claiming_ns - blocked_ns), 1)[roots]
    seen = np.ones(count) if evidence.sees_kernel else sampled
    share = ratio(ns, regions.sums(ns)[regions.head]) * seen + (1 - seen) * regions.is_head
    lent_ns = share * region_ns[regions.head]
    return np.asarray(running_ns + trust[regions.head] * (lent_ns - running_ns))
