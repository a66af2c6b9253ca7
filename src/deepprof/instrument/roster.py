"""The points of a recording: those that there are, those that there were, and those to come."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.instrument.catalogue import Catalogue, Function, is_exact, named
from deepprof.instrument.rules import rule_for
from deepprof.instrument.statements import Add
from deepprof.model.instrumentation import Point
from deepprof.record.collect.points import MOST_POINTS
from deepprof.record.recording import Recording
from deepprof.record.shared.point_specs import Handler, PointSpec
from deepprof.text import listing, printable


@dataclass
class _Order:
    """An ADD. While it stands, it also applies to the modules that are loaded later."""

    add: Add
    exact: bool = False
    ids: list[int] = field(default_factory=list)


def _row(number: int, add: Add, function: Function) -> Point:
    profiles = add.handler in (Handler.PROFILE, Handler.DESCENDANTS)
    return Point(
        id=number,
        function_id=function.symbol.function_id,
        function_name=printable(add.name),
        handler="profile" if profiles else add.handler.name.lower(),
        entry_type="EntryAndExit" if profiles else "Exit" if add.at_exit else "Entry",
        symbol=function.symbol.symbol_demangled
        + function.match.shown_name.signature.removeprefix(function.match.name.signature),
        arguments=[printable(argument) for argument in add.arguments],
        under=printable(add.under),
        query_id=printable(add.query_id),
        condition=printable(add.where.text) if add.where else "",
        every=add.every,
    )


class Roster:
    """Any thread may use it. It shares the plans' lock, which a new module's points need too."""

    def __init__(
        self, catalogue: Catalogue, recording: Recording, say: Callable[[str], None]
    ) -> None:
        self._catalogue, self._points, self._say = catalogue, recording.points, say
        self._rows: list[Point] = []
        self._orders: list[_Order] = []
        self._lock, self._room = recording.plans.lock, MOST_POINTS

    def all(self) -> list[Point]:
        """A point's id is its index."""
        return list(self._rows)

    def get(self, number: int) -> Point:
        return self._rows[number]

    def present(self) -> list[Point]:
        return [point for point in self.all() if not point.removed]

    def unmet(self) -> list[Add]:
        with self._lock:
            return [order.add for order in self._orders if not order.ids]

    def _fill(self, order: _Order, among: Sequence[Function]) -> list[Point]:
        add = order.add
        able = named(add.name, among, add.needs)
        functions = [f for f in able if is_exact(add.name, f) or not order.exact]
        under = tuple(self._catalogue.roots(add.under)) if add.under and functions else ()
        if not functions or (add.under and not under):
            return []
        if (needed := len(functions) * (1 + len(under))) > self._room:
            raise DeepprofError(
                f"'{add.name}' would take {needed:,} points, and of the {MOST_POINTS:,} "
                f"that a recording may add, {self._room:,} are left",
                "give more of the name, or start deepprof again",
            )
        rules = [rule_for(add, function.match, self._say) for function in functions]
        self._room -= needed
        order.exact |= is_exact(add.name, functions[0])
        query = os.fsencode(add.query_id) if add.query_id else None
        for function, rule in zip(functions, rules, strict=True):
            spec = PointSpec(
                function.match, add.handler, add.at_exit, add.sleep_ns, under, query, rule
            )
            # The row comes first, since a hit may be read as soon as the point is there.
            self._rows.append(_row(len(self._rows), add, function))
            try:
                order.ids.append(self._points.add(spec))
            except DeepprofError:
                self._rows.pop()
                raise
        return self._rows[-len(functions) :]

    def add(self, add: Add) -> list[Point]:
        with self._lock:
            order = _Order(add)
            added = self._fill(order, self._catalogue.functions)
            self._orders.append(order)
            return added

    def extend(self, module: Module) -> list[Point]:
        with self._lock:
            new = self._catalogue.add(module)
            return [point for order in self._orders for point in self._fill(order, new)]

    def _checked(self, ids: list[int]) -> list[int]:
        for number in ids:
            if number >= len(self._rows) or self._rows[number].removed:
                raise DeepprofError(
                    f"there is no point {number}",
                    "list them with: SELECT * FROM system.instrumentation",
                )
        return ids

    def _added_as(self, text: str) -> list[int]:
        orders = [order for order in self._orders if order.add.name == text]
        if not orders:
            names = list(dict.fromkeys(f"'{order.add.name}'" for order in self._orders))
            raise DeepprofError(
                f"no point was added as '{text}'",
                *(listing("REMOVE takes the very text given to ADD:", names) or ["there are none"]),
            )
        return [n for order in orders for n in order.ids if not self._rows[n].removed]

    def remove(self, which: list[int] | str | None) -> list[Point]:
        """By their ids, by the text given to ADD, or all."""
        with self._lock:
            if which is None:
                ids = [point.id for point in self.present()]
            else:
                ids = self._added_as(which) if isinstance(which, str) else self._checked(which)
            for number in ids:
                self._points.remove(number)
                self._rows[number] = replace(self._rows[number], removed=True)
            self._orders = [
                order
                for order in self._orders
                if which not in (None, order.add.name)
                and not (order.ids and all(self._rows[n].removed for n in order.ids))
            ]
            return [self._rows[number] for number in ids]
