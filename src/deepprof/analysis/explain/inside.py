"""The inlined and library functions in which a cause's excess was spent."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.explain.bands import Bands, Split
from deepprof.analysis.explain.blame import SMALLEST_SHARE, Floats
from deepprof.analysis.explain.stacks import frame_name
from deepprof.analysis.inside import KINDS, Inside
from deepprof.model import tree
from deepprof.model.correction import true_ns
from deepprof.model.profile import ALL_BANDS, Table

# A band this long had samples of its own: if it has no rows, it spent nothing in such functions.
_SURELY_SAMPLED_NS = 1_000_000
_MOST_WORDED = 3


class Spent(NamedTuple):
    inside: Inside
    blocked_ns: int
    """Of its `self_ns`."""


class Insides:
    """For one root."""

    def __init__(self, bands: Bands, root: int, split: Split) -> None:
        self._profile = bands.profile
        rows = self._profile.tables.inside
        rows = bands.renumbered(rows[bands.root_of[rows["node"]] == root])
        numbers, counts, means = bands.of_root(root)
        # Totals of the bands, times these and added up, give a slow mean less a typical one.
        self._weights = np.zeros(ALL_BANDS + 1)
        for sign, chosen in ((1, numbers >= split.first_slow), (-1, numbers <= split.last_typical)):
            self._weights[numbers[chosen]] = sign / counts[chosen].sum()
        sampled = rows["band"][rows["running_ns"] > 0]
        self._short = np.setdiff1d(numbers[means < _SURELY_SAMPLED_NS], sampled)
        """The bands that have only their part of the whole run's rows."""
        self._rows = rows

    def _short_self_ns(self) -> tuple[Floats, Floats]:
        """For each node: its self time in the short bands, and the excess of that."""
        tables = self._profile.tables
        cells = tables.cells[np.isin(tables.cells["band"], self._short)]
        parent, ns = tree.integers(tables.nodes["parent"]), true_ns(cells)
        total, excess = (
            np.bincount(cells["node"], values, len(parent)).astype(np.float64)
            for values in (ns, ns * self._weights[cells["band"]])
        )
        return (
            total - np.bincount(parent + 1, total, len(parent) + 1)[1:],
            excess - np.bincount(parent + 1, excess, len(parent) + 1)[1:],
        )

    def _excess(self, rows: Table) -> tuple[Table, Floats, Floats]:
        """Each node's functions, and their running and blocked excess."""
        keys, key_of = np.unique(rows[["node", "kind", "text"]], return_inverse=True)
        signs = np.where(rows["band"] == ALL_BANDS, 1, -1)
        columns = rows["running_ns"], rows["blocked_ns"]
        left = [np.maximum(np.bincount(key_of, ns * signs), 0) for ns in columns]
        own, own_excess = (values[keys["node"]] for values in self._short_self_ns())
        left_in_node = np.bincount(keys["node"], left[0] + left[1])[keys["node"]]
        part = own_excess / np.maximum(np.maximum(own, left_in_node), 1)
        running, blocked = (
            np.bincount(key_of, ns * self._weights[rows["band"]]) + rest * part
            for ns, rest in zip(columns, left, strict=True)
        )
        return keys, running, blocked

    def of(self, covered: NDArray[np.bool_], excess_ns: float) -> list[Spent]:
        """For a cause that is made of these nodes' self time. The largest first."""
        rows = self._rows[covered[self._rows["node"]]]
        if not len(rows):
            return []
        keys, running, blocked = self._excess(rows)
        functions, function_of = np.unique(keys[["kind", "text"]], return_inverse=True)
        total = np.maximum(np.bincount(function_of, running + blocked), 0)
        waited = np.clip(np.bincount(function_of, blocked), 0, total)
        scale = min(excess_ns / max(total.sum(), 1), 1)
        found = []
        for place in np.argsort(-total, kind="stable").tolist():
            if total[place] * scale < SMALLEST_SHARE * excess_ns:
                break
            kind, text = functions[place].tolist()
            name, ns = frame_name(self._profile.text[text]), round(total[place] * scale)
            inside = Inside(name, KINDS[kind], ns)
            found.append(Spent(inside, round(waited[place] * scale)))
        return found


def where_spent(spent: list[Spent], excess_ns: float, blocked_ns: float) -> str:
    """The end of a cause's sentence, such as "; 98% of it blocked in fdatasync"."""
    waits = [(one.blocked_ns, f"blocked in {one.inside.name}") for one in spent]
    waits = [(ns, words) for ns, words in waits if ns >= SMALLEST_SHARE * excess_ns]
    rest = (blocked_ns - sum(ns for ns, _ in waits), "blocked" + " elsewhere" * bool(waits))
    work = [
        (
            one.inside.self_ns - one.blocked_ns,
            f"{'running ' * bool(one.blocked_ns)}in {one.inside.name}",
        )
        for one in spent
    ]
    largest = sorted([*waits, rest, *work], key=lambda part: -part[0])[:_MOST_WORDED]
    return "".join(
        f"; {ns / excess_ns:.0%} of it {words}"
        for ns, words in largest
        if ns >= SMALLEST_SHARE * excess_ns
    )
