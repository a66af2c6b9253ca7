"""The table of points that the runtime reads, and the hits that it writes."""

import mmap
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from deepprof.binary.matching import Match
from deepprof.binary.module import Module
from deepprof.binary.values.reading import Style
from deepprof.errors import DeepprofError
from deepprof.record.collect.hits import HitReader
from deepprof.record.plan.module_plan import Choices
from deepprof.record.plan.server import PlanServer
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import ffi, runtime
from deepprof.record.shared.point_specs import Handler, PointSpec, RawHit, Rule
from deepprof.record.shared.values import expression_fields

_HANDLERS = {
    Handler.LOG: runtime.DP_HANDLER_LOG,
    Handler.SLEEP: runtime.DP_HANDLER_SLEEP,
    Handler.PROFILE: runtime.DP_HANDLER_PROFILE,
    Handler.DESCENDANTS: runtime.DP_HANDLER_DESCENDANTS,
    Handler.RETURN: runtime.DP_HANDLER_RETURN,
}
_ORDERS = {"<": runtime.DP_LESS, "=": runtime.DP_EQUAL, ">": runtime.DP_GREATER}
MOST_POINTS = 65_000


def _rule_fields(rule: Rule) -> dict[str, Any]:
    literal, condition = rule.literal, rule.condition
    fields = {
        "every": rule.every,
        "error": rule.error,
        "condition": expression_fields(condition),
        "orders": sum(map(_ORDERS.__getitem__, rule.orders)),
        "compares_floats": bool(condition and condition.style == Style.FLOAT),
        "decides_at_exit": bool(condition and condition.at_exit),
        "literal": {"number": literal}
        if isinstance(literal, int)
        else {"number": len(literal), "text": list(literal)},
        "shown": [expression_fields(reading) for reading in rule.shown],
    }
    if rule.result:
        is_float = rule.result[0] == Style.FLOAT
        fields["result_in"] = runtime.DP_RESULT_FLOAT if is_float else runtime.DP_RESULT_GENERAL
        fields["result"] = rule.result[1]
    return fields


class Points:
    """A point takes one place in the table, and one more for each function that it is under."""

    def __init__(self, channel: Channel, clock: Clock, plans: PlanServer) -> None:
        self.roots: list[Match] = []
        """All that points have made so, at any time."""
        self._channel, self._clock, self._plans = channel, clock, plans
        self._area: Any = None
        self._reader: HitReader | None = None
        self._specs: dict[int, PointSpec] = {}
        self._places: dict[int, list[tuple[Match, int]]] = {}
        self._numbers: dict[int, int] = {}
        """Of the point at each place."""
        self._chains: dict[tuple[Module, int], list[int]] = defaultdict(list)
        self._rules: dict[int, Rule] = {}
        """By their points' places."""
        self._changed: set[Module] = set()
        self._last_place = 0
        plans.choices = self._wishes

    def _open(self) -> None:
        size = ffi.sizeof("struct dp_points")
        at = int(runtime.deepprof_reserve(self._channel.header, size))
        if not at:
            raise DeepprofError("there is no shared memory left for points", "record less")
        memory = mmap.mmap(self._channel.descriptor, size, offset=at)
        self._area = ffi.from_buffer("struct dp_points *", memory)
        self._reader = HitReader(
            self._area, self._clock, self._plans.modules, self._numbers, self._rules
        )
        self._channel.header.points_at = at

    def _link(self, function: Match, fields: dict[str, Any]) -> tuple[Match, int]:
        place = self._last_place = self._last_place + 1
        self._area.points[place] = fields | {"live": 1}
        chain = self._chains[function.module, function.address]
        if chain:
            self._area.points[chain[-1]].next = place
        chain.append(place)
        self._changed.add(function.module)
        return function, place

    def add(self, spec: PointSpec) -> int:
        with self._plans.lock:
            if self._last_place + len(spec.under) >= MOST_POINTS:
                raise DeepprofError(
                    f"a recording has room for {MOST_POINTS:,} points, removed ones included",
                    "start deepprof again",
                )
            if spec.rule and len(self._rules) + 1 >= runtime.DP_MAX_RULES:
                raise DeepprofError(
                    f"a recording has room for {runtime.DP_MAX_RULES - 1:,} points with RETURN, "
                    "WHERE, EVERY or expressions, removed ones included",
                    "give more of the name, or start deepprof again",
                )
            if self._area is None:
                self._open()
            if spec.under:
                self._channel.header.budget.times_all = True
            number = len(self._numbers)
            scope = {"scope": (self._last_place + 1) * bool(spec.under)}
            marker = scope | {"handler": runtime.DP_HANDLER_SCOPE}
            places = [self._link(function, marker) for function in spec.under]
            self._numbers[self._last_place + 1] = number
            fields: dict[str, Any] = {
                "least_ns": spec.sleep_ns[0],
                "most_ns": max(spec.sleep_ns),
                "handler": _HANDLERS[spec.handler],
                "at_exit": spec.at_exit,
                "has_query": spec.query is not None,
                "query": list((spec.query or b"")[: runtime.DP_TAG_BYTES - 1]),
            }
            if spec.rule:
                self._rules[self._last_place + 1] = spec.rule
                self._area.rules[len(self._rules)] = _rule_fields(spec.rule)
                fields["rule"] = len(self._rules)
            self._places[number] = [*places, self._link(spec.function, scope | fields)]
            self._specs[number] = spec
            self.roots += [root for root in _roots_of(spec) if root not in self.roots]
            return number

    def remove(self, number: int) -> None:
        """Its handler stops at once. A thread that is on its way along the chain can go on."""
        with self._plans.lock:
            del self._specs[number]
            for function, place in reversed(self._places.pop(number)):
                chain, point = (
                    self._chains[function.module, function.address],
                    self._area.points[place],
                )
                point.live = 0
                if at := chain.index(place):
                    self._area.points[chain[at - 1]].next = point.next
                del chain[at]
                self._changed.add(function.module)

    def _wishes(self, module: Module, own: Choices) -> Choices:
        specs = [spec for spec in self._specs.values() if spec.function.module is module]
        scopes = [root for spec in self._specs.values() for root in spec.under]
        always = {*own.roots, *(root.address for root in scopes if root.module is module)}
        made = {p.function.address for p in specs if p.handler == Handler.DESCENDANTS}
        return Choices(
            always | made,
            own.excluded,
            {at: chain[0] for (of, at), chain in self._chains.items() if of is module and chain},
            {p.function.address for p in specs if p.ends[0]},
            {p.function.address for p in specs if p.ends[1]},
            made - always,
        )

    def apply(self, repatch: Callable[[], None]) -> None:
        """Brings the plans that a process already has up to date. `repatch` asks its runtime."""
        with self._plans.lock:
            changes, self._changed = self._plans.changes(self._changed), set()
        for first in range(0, len(changes), runtime.DP_MAX_CHANGES):
            batch = changes[first : first + runtime.DP_MAX_CHANGES]
            ffi.memmove(self._area.changes, batch.tobytes(), batch.nbytes)
            self._area.change_count = len(batch)
            repatch()

    def read(self) -> list[RawHit]:
        """The hits since the last call. Any thread may call it."""
        return self._reader.read() if self._reader else []

    @property
    def dropped(self) -> int:
        return self._reader.dropped if self._reader else 0


def _roots_of(spec: PointSpec) -> list[Match]:
    return [*spec.under, *[spec.function] * (spec.handler == Handler.DESCENDANTS)]
