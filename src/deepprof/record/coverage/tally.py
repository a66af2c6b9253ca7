"""The profile that a coverage recording amounts to so far, and saving that."""

import platform
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.profile import file
from deepprof.profile.coverage import NOT_COUNTED, Coverage, Covered
from deepprof.profile.model import Costs, Function, Keep, ModuleInfo, Profile, Run, Tables
from deepprof.record import caveats
from deepprof.record.autosave import LARGEST_SHARE, SAVE_SECONDS
from deepprof.record.channel import Channel
from deepprof.record.clock import Clock
from deepprof.record.coverage.scope import Scope
from deepprof.record.coverage.server import Designs, ProbeServer, Reading
from deepprof.record.recording import STILL_RUNNING, Ending
from deepprof.text import printable

_NEVER_ASKED = Reading(0, "the runtime never saw its module")
# Saving competes with the program, and most of what there is to know comes early.
_SLOWING, _LONGEST_PAUSE_SECONDS = 1.5, 60


def _covered(readings: Sequence[Reading], counts: bool) -> Covered:
    number = sum(reading.number for reading in readings)
    reason = next((reading.reason for reading in readings if reading.reason), "")
    calls = number % 2**61 if counts and not reason else NOT_COUNTED
    return Covered(number > 0, calls, "" if number and not counts else reason)


class Tally:
    def __init__(self, command: Sequence[str], scope: Scope, clock: Clock, output: str) -> None:
        self.designs = Designs(scope)
        self.notes: list[str] = []
        self._command, self._scope, self._clock, self._output = command, scope, clock, output
        self._served: list[tuple[Channel, ProbeServer]] = []
        self._named: dict[tuple[Module, bool], list[Function]] = {}
        self._saved = False

    def serve(self, channel: Channel) -> ProbeServer:
        self._served.append((channel, ProbeServer(channel, self.designs)))
        return self._served[-1][1]

    def _functions(self, module: Module, number: int, located: bool) -> list[Function]:
        if (module, located) not in self._named:
            entries, functions = self._scope.chosen[module], []
            places = module.source_lines([entry.address for entry in entries]) if located else {}
            ids = dict(module.sleds[["function", "xray_id"]].tolist())
            for address, symbol, _ in entries:
                name = module.name(symbol) if symbol >= 0 else module.unnamed(address)
                own = module.symbols.names[symbol] if symbol >= 0 else ""
                where = (number, address, ids.get(address, 0), *places.get(address, ("", 0)))
                functions.append(Function(name.short, name.signature, own, *where))
            self._named[module, located] = functions
        return self._named[module, located]

    def problems(self) -> list[str]:
        found = [
            text
            for channel, server in list(self._served)
            for text in (*caveats.probe_faults(channel.header), *server.problems)
        ]
        return list(dict.fromkeys(found))

    def profile(self, ending: Ending | None = None) -> Profile:
        readings: dict[Module, list[list[Reading]]] = {}
        for _, server in list(self._served):
            for module, own in server.readings():
                readings.setdefault(module, []).append(own)
        modules, functions, covered = list[ModuleInfo](), [], list[Covered]()
        for module, entries in list(self._scope.chosen.items()):
            if entries:
                functions += self._functions(module, len(modules), bool(ending))
                modules.append(ModuleInfo(printable(module.path), module.build_id))
                columns = zip(*readings.get(module, [[_NEVER_ASKED] * len(entries)]), strict=True)
                covered += (_covered(column, self._scope.counts) for column in columns)
        warnings = [*self.problems(), *self.notes, *self._scope.warnings()]
        warnings += [STILL_RUNNING] * (not ending)
        clock = self._clock
        run = Run(
            command=[printable(word) for word in self._command],
            host=printable(platform.node()),
            started=clock.started.isoformat(timespec="microseconds"),
            duration_ns=int(clock.ns((ending.ticks if ending else clock.ticks()) - clock.origin)),
            cpu_ns=ending.cpu_ns if ending else 0,
            ending=ending.words if ending else "",
            clock=clock.name,
            keep=Keep(0, 0),
            costs=Costs(),
        )
        warnings = ["\n".join(map(printable, text.split("\n"))) for text in warnings]
        coverage = Coverage(self._scope.counts, covered)
        return Profile(run, modules, functions, [], [], warnings, Tables(), coverage=coverage)

    def save(self, profile: Profile) -> DeepprofError | None:
        """Only the first save of a run moves an earlier file to .old."""
        try:
            file.save(profile, self._output, keep_old=not self._saved)
        except DeepprofError as error:
            return error
        self._saved = True
        return None

    @contextmanager
    def saving(self, chore: Callable[[], None] = lambda: None) -> Iterator[None]:
        """In the background, in case deepprof is killed. `chore` is done every second."""
        stopping = threading.Event()

        def keep_saving() -> None:
            pause, due = SAVE_SECONDS, time.monotonic() + SAVE_SECONDS
            while not stopping.wait(1):
                chore()
                if time.monotonic() >= due and not self._scope.is_empty:
                    before = time.thread_time()
                    self.save(self.profile())
                    pause = min(pause * _SLOWING, _LONGEST_PAUSE_SECONDS)
                    cost = time.thread_time() - before
                    due = time.monotonic() + max(pause, cost / LARGEST_SHARE)

        thread = threading.Thread(target=keep_saving, name="autosave", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()
