"""What the time of untimed calls rests on, and when that is too little.

A `row` is one row of measures (see summary.py), or a table of them.
"""

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.inside import spent_ns
from deepprof.model import tree
from deepprof.model.correction import true_ns
from deepprof.model.profile import Profile, Table
from deepprof.model.warnings import record_of

FEWEST_SAMPLES = 10


class Basis(enum.Enum):
    SAMPLES = enum.auto()
    NOTHING = enum.auto()
    """No samples could be taken, so the time stayed in the caller."""
    TIMED_CALLS = enum.auto()
    """In files of version 1: the calls of the same path that were timed."""


def basis_of(profile: Profile) -> Basis:
    if any(record_of(warning).code == "no_samples" for warning in profile.warnings):
        return Basis.NOTHING
    # A profile with raw times has no costs.
    if profile.run.costs.sample_ns or profile.tables.nodes["samples"].any():
        return Basis.SAMPLES
    return Basis.TIMED_CALLS


def is_rough(row: Any, basis: Basis, samples: str = "total_samples") -> Any:
    """Of the total time; or of the self time, with the column "samples"."""
    return (row["untimed"] > 0) & (row[samples] < FEWEST_SAMPLES) & (basis is Basis.SAMPLES)


def is_unknown(row: Any, basis: Basis) -> Any:
    """Whether a rough time is under a nanosecond a call, which says only that samples missed it."""
    return is_rough(row, basis) & (row["total_ns"] < row["calls"])


def rough_inside(nodes: Table, rows: Table) -> NDArray[np.bool_]:
    """For rows of `inside`. Blocked time comes from the clock, and the rest from samples."""
    running = tree.self_time(nodes["parent"], true_ns(nodes))
    running -= tree.sums_by(rows["node"], rows["blocked_ns"], len(nodes))
    samples = (nodes["samples"] / np.maximum(running, 1))[rows["node"]] * rows["running_ns"]
    return np.asarray(
        (samples.round() < FEWEST_SAMPLES) & (2 * rows["running_ns"] > spent_ns(rows))
    )
