"""The tree for formats that spell out every path, and so grow with the square of its depth."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from deepprof.analysis.inside import whole_run, with_leaves
from deepprof.analysis.naming import distinct_names
from deepprof.export.streaming import require_calls, rows
from deepprof.model import tree
from deepprof.model.correction import true_ns
from deepprof.model.profile import Function, Profile
from deepprof.text import printable

_CUT_DEPTHS = (512, 256, 128, 64, 32)
_MOST_FRAMES = 50_000_000


class _Tree(NamedTuple):
    parent: tree.Integers
    function: tree.Integers
    calls: tree.Integers
    self_ns: tree.Integers


def _cut(whole: _Tree, depth: int, gap: int) -> _Tree:
    """Past `depth` frames, a path keeps its last frame, and `depth` functions that are new to it.

    So a function is on the same paths as before, however it recurses, and its total stands.
    Each run of frames that is left out becomes one frame of the function `gap`.
    """
    parent, count = whole.parent, len(whole.parent)
    deep = tree.depths(parent) >= depth
    new = deep & tree.outermost(parent, whole.function)
    kept = ~deep | (new & (tree.path_sums(parent, new) <= depth))
    after_gap = (parent >= 0) & ~kept[parent]

    # A gap takes the row before the node that follows it, so parents still come first.
    row = np.arange(count) + np.cumsum(after_gap)
    above = np.where(parent >= 0, row[tree.nearest_marked(parent, kept)[parent]], -1)
    parents, functions = np.zeros(row[-1] + 1, np.int64), np.full(row[-1] + 1, gap)
    parents[row], functions[row] = np.where(after_gap, row - 1, above), whole.function
    parents[row[after_gap] - 1] = above[after_gap]

    path = tree.number_paths(parents, functions)
    first = np.unique(path, return_index=True)[1]
    return _Tree(
        np.append(path, -1)[parents[first]],
        functions[first],
        tree.sums_by(path[row], whole.calls, len(first)),
        tree.sums_by(path[row], whole.self_ns, len(first)),
    )


class Stacks:
    def __init__(self, profile: Profile) -> None:
        require_calls(profile)
        profile = with_leaves(profile, whole_run(profile))
        nodes = profile.tables.nodes
        whole = self._tree = _Tree(
            tree.integers(nodes["parent"]),
            tree.integers(nodes["function"]),
            tree.integers(nodes["calls"]),
            tree.self_time(nodes["parent"], true_ns(nodes)),
        )
        self._depths = tree.depths(whole.parent)
        deepest, functions = self._depths.max(), list(profile.functions)
        self.cut_at: int | None = None
        """The depth past which frames were left out, if any were."""
        for depth in _CUT_DEPTHS:
            if deepest > depth:
                self._tree = _cut(whole, depth, len(functions))
                self._depths = tree.depths(self._tree.parent)
                self.cut_at = depth if (self._tree.function == len(functions)).any() else None
            if self._depths.sum() <= _MOST_FRAMES:
                break
        gap = f"(frames left out past depth {self.cut_at})"
        functions.append(Function(gap, gap))

        used = np.unique(self._tree.function).tolist()
        self.functions = {index: functions[index] for index in used}
        self.names = {i: printable(name) for i, name in distinct_names(functions, used).items()}

    def walk(self) -> Iterator[tuple[int, ...]]:
        """Depth first: each path's depth, function, calls and corrected self time."""
        parent, *columns = self._tree
        return rows(np.argsort(tree.preorder(parent)[0]), self._depths, *columns)
