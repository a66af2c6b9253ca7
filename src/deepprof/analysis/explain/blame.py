"""Dividing what slow invocations take above typical ones among a few paths."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.explain.findings import Kind
from deepprof.model import tree

Floats = NDArray[np.float64]

SMALLEST_SHARE = 0.05
# A callee takes the blame from its caller if it has this much of the caller's excess.
_NEARLY_ALL = 0.9
# A callee that is called less often than this, for each call of its caller, is a case of its own.
_USUALLY = 0.75
_NEXT_TO_NEVER = 0.01


class Means(NamedTuple):
    """For each node, in one invocation. The time leaves out pre-emptions."""

    calls: Floats
    ns: Floats
    blocked_ns: Floats


class Blamed(NamedTuple):
    node: int
    kind: Kind
    slow_ns: float
    typical_ns: float
    blocked_ns: float
    """Of the excess."""
    origin: int
    """The outermost node whose calls changed, which may be `node` itself."""


class Comparison:
    def __init__(self, parent: tree.Integers, slow: Means, typical: Means) -> None:
        self._parent, self.slow, self.typical = parent, slow, typical
        self.excess = slow.ns - typical.ns
        self.own_excess = self.excess - np.bincount(parent + 1, self.excess, len(parent) + 1)[1:]
        self._blocked = slow.blocked_ns - typical.blocked_ns

    def _kind(self, node: int, slow_ns: float, typical_ns: float) -> Kind:
        slow, typical = self.slow.calls[node], self.typical.calls[node]
        if typical < _NEXT_TO_NEVER and 10 * typical < slow:
            return Kind.ONLY_WHEN_SLOW
        # The time grew by the product of two ratios: of the calls, and of the time for each.
        more_often = slow > typical and slow * slow * typical_ns >= typical * typical * slow_ns
        return Kind.MORE_OFTEN if more_often else Kind.SLOWER

    def _whole(self, node: int, origin: int) -> Blamed:
        slow, typical = self.slow.ns[node], self.typical.ns[node]
        return Blamed(
            node, self._kind(node, slow, typical), slow, typical, self._blocked[node], origin
        )

    def _rest(self, node: int, claimed: list[Blamed]) -> Blamed:
        """What the causes under the node leave of it."""
        slow = self.slow.ns[node] - sum(cause.slow_ns for cause in claimed)
        typical = self.typical.ns[node] - sum(cause.typical_ns for cause in claimed)
        blocked = self._blocked[node] - sum(cause.blocked_ns for cause in claimed)
        return Blamed(node, self._kind(node, slow, typical), slow, typical, blocked, node)

    def _is_one_cause(self, node: int, large: list[int]) -> bool:
        """Whether its own calls explain the excess, and its callees merely come with them."""
        calls = self.slow.calls
        return self._whole(node, node).kind != Kind.SLOWER and all(
            calls[child] >= _USUALLY * calls[node] for child in large
        )

    def _deepest(self, origin: int, large: dict[int, list[int]]) -> Blamed:
        node, enough = origin, _NEARLY_ALL * self.excess[origin]
        while heirs := [child for child in large[node] if self.excess[child] >= enough]:
            node = heirs[0]
        return self._whole(node, origin)

    def _is_loop_around(self, rest: Blamed, cause: Blamed) -> bool:
        """Whether a caller's own excess is just the loop that makes the extra calls."""
        slow, typical = self.slow.calls[cause.origin], self.typical.calls[cause.origin]
        return bool(
            cause.kind == Kind.MORE_OFTEN
            and self._parent[cause.origin] == rest.node
            and 0 < rest.slow_ns - rest.typical_ns <= cause.slow_ns - cause.typical_ns
            and rest.slow_ns * typical <= 2 * rest.typical_ns * slow
        )

    def blame(self, candidates: tree.Integers, least_ns: float) -> list[Blamed]:
        """`candidates` are a root, and the nodes under it that have `least_ns` of excess."""
        root = int(candidates[0])
        large: dict[int, list[int]] = defaultdict(list)
        for node in candidates[1:].tolist():
            large[int(self._parent[node])].append(node)

        found: dict[int, list[Blamed]] = {}
        opened = [root]
        for node in opened:
            if node != root and self._is_one_cause(node, large[node]):
                found[node] = [self._deepest(node, large)]
            else:
                opened += large[node]
        for node in reversed(opened):
            if node in found:
                continue
            causes = found[node] = [cause for child in large[node] for cause in found.pop(child)]
            rest = self._rest(node, causes)
            if loops := [cause for cause in causes if self._is_loop_around(rest, cause)]:
                loop = max(loops, key=lambda cause: cause.slow_ns)
                causes[causes.index(loop)] = loop._replace(
                    slow_ns=loop.slow_ns + rest.slow_ns,
                    typical_ns=loop.typical_ns + rest.typical_ns,
                )
            elif rest.slow_ns - rest.typical_ns >= least_ns:
                causes.append(rest)
        return sorted(found[root], key=lambda cause: cause.typical_ns - cause.slow_ns)
