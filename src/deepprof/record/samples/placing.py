"""Finding the node that a sampled stack was in. A stack lacks the calls that left by a tail call,
and has some that the tree lacks."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deepprof.binary.module import Module
from deepprof.binary.names import demangle
from deepprof.binary.source_lines import scopes_at
from deepprof.model import tree
from deepprof.model.profile import InsideKind, Table
from deepprof.record.samples.code import Code, Spot, Whose
from deepprof.record.samples.unwinding import Stack
from deepprof.text import printable

NumberOf = Callable[[Module, int], int | None]
"""A function's number in the profile, if it has one."""
BaseOf = Callable[[int], int | None]
"""That of the function which a root's number stands for; None for work that was handed over."""

UNKNOWN_CODE = "(unknown code)"
_MOST_TAIL_CALLS, _MOST_TRIED = 4, 200


class Call(NamedTuple):
    code: Code | None
    function: int
    name: str = ""
    """Of an import, which says more than a stripped library does."""
    spot: Spot | None = None
    """None for one that is known only by the instruction that called it."""


class Inside(NamedTuple):
    kind: InsideKind
    name: str


def name_of_import(called: int | str | None) -> str:
    return printable(demangle(called).short) if isinstance(called, str) else ""


class Reading:
    """What is known of stacks, whatever the tree."""

    def __init__(self) -> None:
        self._called: dict[Spot, int | str | None] = {}
        self._inlined: dict[Spot, str | None] = {}

    @staticmethod
    def _by_code(spots: Iterable[Spot]) -> dict[Code, list[Spot]]:
        grouped = defaultdict[Code, list[Spot]](list)
        for spot in spots:
            if spot.code and spot.whose == Whose.PROGRAM:
                grouped[spot.code].append(spot)
        return grouped

    def learn_calls(self, stacks: Iterable[Stack]) -> None:
        new = {spot for stack in stacks for spot in stack[1:]} - self._called.keys()
        for code, spots in self._by_code(new).items():
            called = code.called_from([spot.address for spot in spots])
            self._called |= {spot: called.get(spot.address) for spot in spots}

    def learn_inlining(self, spots: Iterable[Spot]) -> None:
        """It asks another program, which can take a while."""
        for code, own in self._by_code(set(spots) - self._inlined.keys()).items():
            path = code.module.symbols.debug_path if code.sledded else None
            scopes = scopes_at(path, [spot.address for spot in own]) if path else {}
            for spot in own:
                inlined = scopes.get(spot.address, [])[-2:-1]
                self._inlined[spot] = (
                    printable(demangle(inlined[0].symbol).short) if inlined else None
                )

    def inlined_at(self, spot: Spot) -> str | None:
        return self._inlined.get(spot)

    def calls(self, stack: Stack) -> list[Call]:
        """Outermost first, without the runtime's. A sled belongs to the hook that it calls."""
        calls, called = list[Call](), None
        for spot in reversed(stack):
            if isinstance(called, int) and (calls[-1].code, called) != (spot.code, spot.function):
                calls.append(Call(calls[-1].code, called))
            caller = calls[-1].code if isinstance(called, str) else None
            if caller and called in caller.library_calls:
                calls.append(
                    Call(caller, caller.library_calls[str(called)], name_of_import(called))
                )
            if spot.whose == Whose.PROGRAM:
                calls.append(Call(spot.code, spot.function, name_of_import(called), spot))
            called = self._called.get(spot)
        if stack[0].whose != Whose.PROGRAM:
            while calls and not calls[-1].spot:
                calls.pop()
        return calls


def name_of(call: Call) -> str:
    return call.name or (call.code.name(call.function) if call.code else UNKNOWN_CODE)


class Placed(NamedTuple):
    node: int
    own: Call | None
    """The node's call, if it is on the stack."""
    under: list[Call]
    """Those under it."""


class Placer:
    def __init__(
        self, nodes: Table, number_of: NumberOf, base_of: BaseOf = lambda number: number
    ) -> None:
        self._parent, self._function = (tree.integers(nodes[c]) for c in ("parent", "function"))
        self._calls, self._number_of, self._base_of = nodes["calls"], number_of, base_of
        self._by_parent = np.lexsort((-self._calls, self._parent))
        self._parents = self._parent[self._by_parent]
        self._children: dict[int, dict[int, int]] = {}
        self._found: dict[tuple[int, int], int | None] = {}
        self._alike: dict[int, list[int]] = {}

    def children(self, node: int) -> dict[int, int]:
        """By their functions, the most called first."""
        if node not in self._children:
            rows = self._by_parent[slice(*np.searchsorted(self._parents, (node, node + 1)))]
            self._children[node] = dict(
                zip(self._function[rows].tolist(), rows.tolist(), strict=True)
            )
        return self._children[node]

    def _number(self, call: Call) -> int | None:
        return self._number_of(call.code.module, call.function) if call.code else None

    def _below(self, node: int, function: int) -> int | None:
        """The nearest call of the function under the node: the calls between left by tail calls."""
        if (node, function) not in self._found:
            found, level = None, [node]
            for _ in range(_MOST_TAIL_CALLS + 1):
                if hits := [n for above in level if (n := self.children(above).get(function))]:
                    found = max(hits, key=self._calls.__getitem__)
                    break
                level = [n for above in level for n in self.children(above).values()][:_MOST_TRIED]
            self._found[node, function] = found
        return self._found[node, function]

    def _descend(self, node: int, own: Call | None, calls: list[Call]) -> Placed:
        under = list[Call]()
        for call in calls:
            number = self._number(call)
            if number is not None and (below := self._below(node, number)) is not None:
                node, own, under = below, call, []
            elif call.spot or not under:
                under.append(call)
        return Placed(node, own, under)

    def _by_inner_calls(self, root: int, calls: list[Call]) -> Placed | None:
        """For a stack that does not reach the root. It goes to the most called path that fits."""
        known = [
            (at, number)
            for at, call in enumerate(calls)
            if (number := self._number(call)) is not None
        ]
        for at, number in known:
            if number not in self._alike:
                rows = np.flatnonzero(self._function == number)
                self._alike[number] = rows[np.argsort(-self._calls[rows])][:_MOST_TRIED].tolist()
            tried = [
                self._descend(node, calls[at], calls[at + 1 :])
                for node in self._alike[number]
                if self._roots[node] == root
            ]
            if tried:
                return min(tried, key=lambda placed: len(placed.under))
        return None

    @cached_property
    def _roots(self) -> tree.Integers:
        return tree.nearest_marked(self._parent, self._parent < 0)

    def place(self, root: int | None, calls: list[Call]) -> Placed | None:
        """`root` is the invocation's node, if it is known. None if the stack is in no
        invocation."""
        roots = self.children(-1)
        if root is not None:
            if (base := self._base_of(int(self._function[root]))) is None:
                return self._descend(root, None, calls)
            roots = {base: root}
        for at, call in enumerate(calls):
            number = self._number(call)
            if number in roots:
                return self._descend(roots[number], call, calls[at + 1 :])
        if root is None:
            return None
        return self._by_inner_calls(root, calls) or Placed(root, None, [])
