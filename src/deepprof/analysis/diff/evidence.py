"""When a difference of time is a change. Evidence adds up, so a set of paths can be judged too."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from deepprof.analysis.diff.count_changes import STANDARD_ERRORS
from deepprof.analysis.diff.path_statistics import Floats, Mask
from deepprof.model import tree

# Caches can slow a small part of a program far more than the whole, so a change must be this share
# of the root's time; or the second, if it is drastic.
_SMALLEST_SHARE, _SMALLEST_DRASTIC_SHARE = 0.05, 0.01
# Where the usual calls have shifted, the mean need only bear them out.
_SHIFTED_ERRORS = 2


class Roots(NamedTuple):
    """At each root, for one invocation."""

    ns: Floats
    pause_ns: Floats
    """What one pause of the machine may add."""


class Evidence(NamedTuple):
    """For each path, in one invocation."""

    gap_ns: Floats
    """Between the mean self times, less the machine's part."""
    drift_ns: Floats
    """How large a gap two runs of the same code may show."""
    variance: Floats
    usual_gap_ns: Floats
    usual_drift_ns: Floats
    lone_ns: Floats
    """The size of the gap, if it rests on a call or two."""
    drastic_ns: Floats
    """The size from which a gap is drastic."""

    def _holds(self, root_ns: Floats, pause_ns: Floats) -> Mask:
        """Either all the calls have shifted, or their mean has moved a long way."""
        pause_ns = np.minimum(self.lone_ns, pause_ns)
        size = np.abs(self.gap_ns) - pause_ns
        floor = root_ns * np.where(size > self.drastic_ns, _SMALLEST_DRASTIC_SHARE, _SMALLEST_SHARE)
        usual = self.usual_gap_ns * np.sign(self.gap_ns) - pause_ns
        shifted = (usual > np.maximum(self.usual_drift_ns, floor)) & (
            2 * size > self.usual_drift_ns
        )
        errors = np.where(shifted, _SHIFTED_ERRORS, STANDARD_ERRORS)
        beyond_chance = (size > floor) & (size**2 > errors**2 * self.variance)
        return np.asarray((shifted | (size > self.drift_ns)) & beyond_chance)

    def holds_for_sums(
        self, add: Callable[[Floats], Floats], root: tree.Integers, roots: Roots
    ) -> Mask:
        """`add` gives a sum for each set of paths, and `root` is each set's."""
        holds = np.abs(add(self.gap_ns)) > _SMALLEST_DRASTIC_SHARE * roots.ns[root]
        if holds.any():
            sums, root = Evidence._make(add(values)[holds] for values in self), root[holds]
            holds[holds] = sums._holds(roots.ns[root], roots.pause_ns[root])
        return holds
