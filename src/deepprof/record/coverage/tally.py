"""The profile that a coverage recording amounts to so far, and saving that."""

import os
import platform
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from deepprof.binary.module import Module
from deepprof.model.coverage import NOT_COUNTED, Coverage, Covered
from deepprof.model.profile import Costs, Function, Keep, ModuleInfo, Profile, Run, Tables
from deepprof.model.warnings import warning
from deepprof.record import caveats
from deepprof.record.autosave import LARGEST_SHARE, SAVE_SECONDS
from deepprof.record.coverage.scope import Scope
from deepprof.record.coverage.server import Designs, ProbeServer, Reading
from deepprof.record.kernel.executions import NAME_BYTES
from deepprof.record.output import Output
from deepprof.record.recording import Ending
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.clock import Clock
from deepprof.text import listing, printable

_NEVER_ASKED = Reading(0, "the runtime never saw its module")
_ESCAPED = Reading(0, "some process ran it without the runtime")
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
        self._command, self._scope, self._clock = command, scope, clock
        self._served: list[tuple[Channel, ProbeServer]] = []
        self._named: dict[tuple[Module, bool], list[Function]] = {}
        self._unfollowed: set[bytes] = set()
        self.output = Output(output)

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

    def note_unfollowed(self, names: set[bytes]) -> None:
        self._unfollowed = names
        if shown := sorted(name.decode(errors="backslashreplace") for name in names):
            self.notes.append(warning("unfollowed", listing="\n".join(listing("", shown, 5))))

    def _escaped(self, modules: Sequence[Module]) -> list[Module]:
        """The programs that also ran without their probes, and then any library."""
        programs = [m for m in modules if os.fsencode(m.file_name)[:NAME_BYTES] in self._unfollowed]
        return programs + [module for module in modules if programs and not module.interpreter]

    def profile(self, ending: Ending | None = None) -> Profile:
        chosen = {
            module: entries for module, entries in list(self._scope.chosen.items()) if entries
        }
        # A file that is touched or copied meanwhile is still the same module.
        builds: dict[object, Module] = {}
        first = {m: builds.setdefault((m.build_id or m, len(chosen[m])), m) for m in chosen}
        readings: dict[Module, list[list[Reading]]] = {}
        for _, server in list(self._served):
            for module, own in server.readings():
                readings.setdefault(first.get(module, module), []).append(own)
        for module in self._escaped(list(chosen)):
            readings.setdefault(first[module], []).append([_ESCAPED] * len(chosen[module]))
        modules, functions, covered = list[ModuleInfo](), [], list[Covered]()
        for module in builds.values():
            functions += self._functions(module, len(modules), bool(ending))
            modules.append(ModuleInfo(printable(module.path), module.build_id))
            columns = zip(
                *readings.get(module, [[_NEVER_ASKED] * len(chosen[module])]), strict=True
            )
            covered += (_covered(column, self._scope.counts) for column in columns)
        warnings = [*self.problems(), *self.notes, *self._scope.warnings()]
        warnings += [warning("still_running")] * (not ending)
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
        coverage = Coverage(self._scope.counts, covered)
        return Profile(run, modules, functions, [], [], warnings, Tables(), coverage=coverage)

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
                    self.output.save_so_far(self.profile())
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
