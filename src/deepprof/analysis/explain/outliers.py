"""Noticing that a mean is made by a few long calls."""

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.explain.bands import Bands
from deepprof.model import histogram, tree
from deepprof.model.correction import true_ns
from deepprof.model.profile import Tables
from deepprof.text import counted, duration

Mask = NDArray[np.bool_]

_TIMES_THE_MEAN = 4
_MOST_OF_IT = 0.5
# Timelines are raw, and a call's time may be shared with other causes under it.
_ALL_OF_IT = 1.25


def _long_calls(tables: Tables, nodes: Mask, least_ns: float) -> list[int]:
    """Their times in the kept timelines, without pre-emptions."""
    calls, switches = tables.calls, tables.switches
    call_ends, switch_ends = (
        np.cumsum(np.append(0, tables.timelines[count])) for count in ("call_count", "switch_count")
    )
    found = []
    for place in np.flatnonzero(nodes[calls["node"]] & (calls["duration_ns"] >= least_ns)):
        timeline = np.searchsorted(call_ends, place, "right")
        own = switches[switch_ends[timeline - 1] : switch_ends[timeline]]
        start, ns = calls[["start_ns", "duration_ns"]][place].item()
        inside = (own["preempted"] != 0) & (own["start_ns"] >= start)
        found.append(ns - int(own["duration_ns"][inside & (own["start_ns"] < start + ns)].sum()))
    return [ns for ns in found if ns >= least_ns]


def _long_invocations(
    bands: Bands, nodes: Mask, under: Mask, first_slow: int, least_ns: float
) -> tuple[int, int]:
    """How many slow ones spent at least this in the nodes, and how long in all. `under` is the part
    of their subtrees that is no other cause's."""
    tables, root = bands.profile.tables, int(bands.root_of[nodes.argmax()])
    cells = tables.cells[nodes[tables.cells["node"]]]
    parent = tables.nodes["parent"]
    others = tables.cells[((parent >= 0) & under[parent] & ~under)[tables.cells["node"]]]
    waits = tables.waits[under[tables.waits["node"]]]
    spent = tree.sums_by(cells["band"], true_ns(cells), histogram.BANDS)
    spent -= tree.sums_by(others["band"], true_ns(others), histogram.BANDS)
    spent -= tree.sums_by(waits["band"], waits["preempted_ns"], histogram.BANDS)
    numbers, counts, _ = bands.of_root(root)
    long = (numbers >= first_slow) & (spent[numbers] >= least_ns * counts)
    return int(counts[long].sum()), int(spent[numbers][long].sum())


def outliers(
    bands: Bands, nodes: Mask, covered: Mask, first_slow: int, ns: float, calls: float, slow: int
) -> str:
    """Words for a cause that has this time and these calls in each of the `slow` invocations."""
    whole = ns * slow
    long = _long_calls(bands.profile.tables, nodes, _TIMES_THE_MEAN * ns / (calls or 1))
    under = tree.path_sums(bands.profile.tables.nodes["parent"], nodes) > 0
    if covered[under].all() and _MOST_OF_IT * whole < sum(long) <= _ALL_OF_IT * whole:
        share, each = min(sum(long) / whole, 1), duration(sum(long) / len(long))
        return f"; {share:.0%} of that is {counted(len(long), 'long call')} of {each}"
    count, spent = _long_invocations(
        bands, nodes, under & covered, first_slow, _TIMES_THE_MEAN * ns
    )
    if calls >= 1 and _MOST_OF_IT * whole < spent <= _ALL_OF_IT * whole:
        share, each = min(spent / whole, 1), duration(spent / count)
        return f"; {share:.0%} of that is in {counted(count, 'invocation')}, {each} in each"
    return ""
