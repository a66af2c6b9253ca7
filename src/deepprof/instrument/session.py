"""Carrying out statements on a recording."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TextIO

from deepprof.binary.families import Ability
from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.instrument import queries
from deepprof.instrument.catalogue import Catalogue, holds, named
from deepprof.instrument.feed import Feed
from deepprof.instrument.roster import Roster
from deepprof.instrument.rules import rule_for
from deepprof.instrument.stacks import Symboliser
from deepprof.instrument.statements import Add, Remove, Select, Statement
from deepprof.instrument.stopping import Stopping
from deepprof.instrument.trace_log import TraceLog
from deepprof.model.instrumentation import Instrumentation, Point
from deepprof.model.profile import Profile
from deepprof.record.plan.selection import Selection
from deepprof.record.recording import Recording
from deepprof.record.shared.point_specs import RawHit
from deepprof.report.points import described
from deepprof.text import counted, listing


class Session:
    """The `Instrumenter` of a recording. `first` are the statements that are known beforehand."""

    def __init__(
        self,
        first: Sequence[Statement],
        say: Callable[[str], None],
        results: TextIO,
        as_json: bool = False,
    ) -> None:
        self.catalogue, self.stopping, self.first = Catalogue(), Stopping(), first
        self._say, self._results, self._as_json = say, results, as_json
        self._may_turn_up = False
        for statement in first:
            query = statement.which if isinstance(statement, Remove) else statement
            if isinstance(query, Select):
                queries.check_syntax(query)

    def _missing(self, add: Add) -> DeepprofError | None:
        if not named(add.name, self.catalogue.functions, add.needs):
            return self.catalogue.why_missing(add.name, self._selection.readable())
        if add.under and not self.catalogue.roots(add.under):
            return self.catalogue.why_missing(add.under, self._selection.readable())
        return None

    def _probe_for(self, adds: Sequence[Add], modules: Sequence[Module]) -> list[str]:
        """Gives probes to the modules that hold what no sled can stand for."""
        probing, with_sleds = self._selection.probing, Catalogue()
        for module in modules if adds else ():
            with_sleds.add(module)
        for add in adds:
            missing = [add.name] * (not named(add.name, with_sleds.functions, add.needs))
            missing += [add.under] * bool(add.under and not with_sleds.roots(add.under))
            for text in missing:
                probing.want(probing.hosts(modules, partial(holds, text), self._may_turn_up))
        return self._selection.look_in([])

    def check(self, selection: Selection, may_turn_up: bool) -> list[str]:
        self._selection, self._may_turn_up = selection, may_turn_up
        adds = [statement for statement in self.first if isinstance(statement, Add)]
        families = {family for module in selection.modules for family in module.families}
        if not (adds or may_turn_up or any(Ability.TREES in one.abilities for one in families)):
            selection.probing.want(selection.modules[:1])  # for whatever is typed
        messages = self._probe_for(adds, selection.modules)
        for module in selection.modules:
            self.catalogue.add(module)
        for add in dict.fromkeys(adds):
            for function in named(add.name, self.catalogue.functions, add.needs):
                rule_for(add, function.match, None)
            if (self.catalogue.functions or not may_turn_up) and (problem := self._missing(add)):
                if not may_turn_up:
                    raise problem
                messages.append(
                    f"{problem}\n  running it anyway: it may be in a plugin or a child process"
                )
        return messages

    def join(self, recording: Recording, repatch: Callable[[], None] | None) -> None:
        self._recording, self._repatch = recording, repatch
        self.roster, symboliser = Roster(self.catalogue, recording, self._say), Symboliser()
        self._feed = Feed(symboliser, self._say)
        self._log = TraceLog(recording.points, symboliser, self._show_logs)
        recording.plans.on_module, recording.instrumentation = self._extend, self._instrumentation

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        with contextlib.ExitStack() as running:
            for thread in (self._feed, self._log):
                thread.start()
                running.callback(thread.stop)
            yield

    def execute_first(self) -> None:
        for statement in self.first:
            if not self.stopping.asked:
                self.execute(statement)

    def unmet(self) -> list[str]:
        return [
            str(
                self._missing(add)
                or f"'{add.name}' got no point: it was loaded before its root, '{add.under}'"
            )
            for add in self.roster.unmet()
        ]

    def _show_logs(self, hits: list[RawHit]) -> None:
        points = {number: self.roster.get(number) for number in {hit.point for hit in hits}}
        shown = {number for number, point in points.items() if point.handler in ("log", "return")}
        self._feed.offer([(points[hit.point], hit) for hit in hits if hit.point in shown])

    def _instrumentation(self) -> Instrumentation:
        hits, stacks, dropped = self._log.snapshot()
        symbols = [function.symbol for function in self.catalogue.functions]
        return Instrumentation(symbols, self.roster.all(), stacks, hits, dropped)

    def _extend(self, module: Module) -> None:
        try:
            self._probe_for(self.roster.unmet(), [module])
            if added := self.roster.extend(module):
                self._tell("added", added)
        except DeepprofError as error:
            self._say(f"in {module.path}: {error}")

    def _tell(self, verb: str, points: list[Point]) -> None:
        lines = [f"point {point.id}: {described(point)}  {point.symbol}" for point in points]
        if len(lines) == 1:
            self._say(f"{verb} {lines[0]}")
        else:
            self._say("\n".join([f"{verb} {counted(len(lines), 'point')}", *listing("", lines)]))

    def _apply(self, verb: str, points: list[Point]) -> None:
        if points and self._repatch:
            self._recording.points.apply(self._repatch)
        self._tell(verb, points)

    def _snapshot(self) -> Profile:
        with self._recording.lock:
            return self._recording.profile()

    def _add(self, add: Add) -> None:
        if not self._may_turn_up and (problem := self._missing(add)):
            raise problem
        if added := self.roster.add(add):
            self._apply("added", added)

    def _remove(self, which: int | str | Select | None) -> None:
        if isinstance(which, Select):
            profile = self._snapshot()
            with self.stopping.interruptible():
                ids = queries.selected_ids(which, profile)
            removed = self.roster.remove(ids)
        else:
            removed = self.roster.remove([which] if isinstance(which, int) else which)
        self._apply("removed", removed)

    def execute(self, statement: Statement) -> None:
        """Call it on the main thread. There is nothing to flush: a query reads the latest hits."""
        if isinstance(statement, Add):
            self._add(statement)
        elif isinstance(statement, Remove):
            self._remove(statement.which)
        elif isinstance(statement, Select):
            profile = self._snapshot()
            with self.stopping.interruptible():
                queries.show_rows(statement, profile, self._results, self._as_json)
