"""A region is a call that was timed, with the calls under it that were not. The clock gives its
time, and samples divide that."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.model import tree
from deepprof.model.profile import Costs, Table

Floats = NDArray[np.float64]

# Even an empty call takes this share of what its hooks do, so no more than the rest is overhead.
LEAST_TRUE = 1 / 16


def float_sums(group: NDArray[Any], values: NDArray[Any], groups: int) -> Floats:
    return np.asarray(np.bincount(group, values, groups), np.float64)


def ratio(above: Any, below: Any) -> Floats:
    """0 where the second is."""
    above, below = np.broadcast_arrays(np.asarray(above, np.float64), below)
    return np.asarray(np.divide(above, below, out=np.zeros(above.shape), where=below > 0))


def most_believed(samples: Floats) -> Floats:
    """How many times their own worth so many samples may be taken to stand for. Time past that has
    been spent unseen, as in a kernel that may not be sampled."""
    return 1 + 2 / np.sqrt(samples + 1)


class Regions:
    """Of a forest of nodes or of cells. A region's figures stand in the row of its timed call."""

    def __init__(self, parent: tree.Integers, rows: Table) -> None:
        self.parent, self.rows = parent, rows
        self.head = tree.nearest_marked(parent, rows["untimed"] == 0)
        self.is_head = self.head == np.arange(len(parent))

    def sums(self, values: NDArray[Any]) -> Floats:
        return float_sums(self.head, values, len(self.head))

    def of_children(self, values: NDArray[Any]) -> Floats:
        return float_sums(self.parent + 1, values, len(self.head) + 1)[1:]

    def own_times(self, total_ns: NDArray[Any]) -> tree.Integers:
        """Each region's time, from the totals of the timed calls."""
        timed = total_ns * self.is_head
        above = np.append(self.head, -1)[self.parent]
        return tree.integers(
            np.maximum(timed - tree.sums_by(above + 1, timed, len(timed) + 1)[1:], 0)
        )

    def modelled_hooks(self, costs: Costs) -> tuple[Floats, Floats]:
        """What each row's own hooks add to its measured time, and what all its callees' hooks
        cost."""
        rows = self.rows
        timed = (rows["calls"] - rows["untimed"]).astype(np.float64)
        inside = timed * np.where(self.parent < 0, costs.root_inside_ns, costs.timed_inside_ns)
        whole = timed * costs.timed_ns + rows["untimed"] * costs.counted_ns
        return inside, self.of_children(whole) + rows["overhead_ns"]

    def hooks_in_self_time(self, costs: Costs, scale: Floats) -> Floats:
        """`scale` is what the hooks of each row's callees cost, against the model."""
        inside, callees = self.modelled_hooks(costs)
        return np.asarray(
            inside * np.append(scale, 1)[self.parent] + (callees - self.of_children(inside)) * scale
        )

    def fitting(
        self, own_ns: NDArray[Any], waits: Floats, overhead: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Cuts those two back to what each region has time for. Also gives its time that is
        left."""
        whole = self.sums(own_ns)
        waits = waits * np.minimum(ratio(whole, self.sums(waits)), 1)[self.head]
        room = np.maximum(whole - self.sums(waits), 0)
        overhead = (
            overhead * np.minimum(ratio(room * (1 - LEAST_TRUE), self.sums(overhead)), 1)[self.head]
        )
        return waits, overhead, np.maximum(room - self.sums(overhead), 0)

    def divided(self, time: Floats, weights: Floats, most: Floats | float) -> Floats:
        """Each region's time by the weights, scaled up by `most` at most. Its timed call gets the
        rest."""
        shares = weights * np.minimum(ratio(time, self.sums(weights)), most)[self.head]
        return shares + np.maximum(time - self.sums(shares), 0)
