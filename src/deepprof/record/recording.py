"""A recording in progress: the profile that it amounts to so far, and saving that."""

import os
import platform
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from deepprof.errors import DeepprofError
from deepprof.model import correction, file
from deepprof.model.instrumentation import Instrumentation
from deepprof.model.profile import Costs, Profile, Pruning, Run, Tables, called_roots, signatures_of
from deepprof.model.warnings import warning
from deepprof.record import caveats
from deepprof.record.collect.collector import Collector
from deepprof.record.collect.points import Points
from deepprof.record.collect.waits import Waits
from deepprof.record.kernel.switches import NO_SWITCHES, Switches
from deepprof.record.plan.selection import Selection
from deepprof.record.plan.server import PlanServer
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.options import Options
from deepprof.text import printable

# What a bystander pays for sleds that are on, as a share of what a recorded call does.
_BYSTANDER_SHARE = 0.1


class Ending(NamedTuple):
    words: str
    ticks: int
    cpu_ns: int


class Recording:
    """Knows nothing of how the runtime got into the program. Use `collector` under `lock`."""

    def __init__(
        self,
        command: Sequence[str],
        options: Options,
        selection: Selection,
        channel: Channel,
        clock: Clock,
        say: Callable[[str], None],
    ) -> None:
        self.plans = PlanServer(channel, selection, options.times_roots_alone, say)
        self.collector = Collector(channel, options, clock, self.plans.modules)
        self.points = Points(channel, clock, self.plans)
        self.instrumentation: Callable[[], Instrumentation] = Instrumentation
        """Gives what a profile is to say of the points."""
        self.lock = threading.Lock()
        self._command, self._options, self._selection = command, options, selection
        self._channel, self._clock, self._say = channel, clock, say
        self._saved = False

    def observe(self, tids: Sequence[int], local_tid: Callable[[int], int] | None = None) -> None:
        """Asks the kernel for its records of these threads, and of all that they will start."""
        try:
            switches = Switches(tids, self._clock, local_tid)
            self.collector.waits = Waits(switches, self._channel, self._clock)
        except ProcessLookupError:
            return
        except OSError as error:
            self._say(NO_SWITCHES.format(reason=error.strerror))

    def admit_no_more(self) -> None:
        """Invocations that begin from now on are not counted."""
        self._channel.header.closing = 1

    def close(self) -> None:
        if self.collector.waits:
            self.collector.waits.close()

    def read_rings(self) -> float:
        """Takes the kernel's records and the runtime's spans. Gives how full their room was."""
        self.collector.follow_waits()
        return self.collector.waits.fill if self.collector.waits else 0.0

    def catch_up(self) -> None:
        """Takes what ended processes have left, so that their memory is freed."""
        self.read_rings()
        self.collector.harvest_ended()

    def problems(self) -> list[str]:
        """What the runtime, or its plans, ran into."""
        return [*caveats.faults(self._channel.header), *dict.fromkeys(self.plans.problems)]

    def _scaled(self, tables: Tables) -> Costs:
        sleds_stay_on = self._options.max_overhead is None and self._options.linger_ns > 0
        costs = self.collector.costs
        scale = correction.measured_scale(tables, costs, _BYSTANDER_SHARE * sleds_stay_on)
        return replace(costs, scale=scale or 1.0, scale_measured=scale is not None)

    def _pruning(self, tables: Tables) -> Pruning | None:
        options, table = self._options, self.collector.functions
        if options.depth is None and not options.excludes:
            return None
        matches = [match for choice in self._selection.excludes for match in choice.matches]
        return Pruning(
            depth=options.depth,
            excludes=[printable(name) for name in options.excludes],
            excluded=signatures_of(table.functions, table.listed(matches)),
            roots=signatures_of(table.functions, called_roots(tables)),
        )

    def profile(self, ending: Ending | None = None) -> Profile:
        """`ending` says how the program ended, once it has."""
        functions, now = self.collector.functions, ending.ticks if ending else self._clock.ticks()
        matches = [match for choice in self._selection.roots for match in choice.matches]
        roots = list(dict.fromkeys(map(functions.of_match, matches + self.points.roots)))
        self.catch_up()
        harvest = self.collector.snapshot()
        [tables], warnings = harvest.parts, self.problems()
        costs = self._scaled(tables)
        tables = correction.settled(tables, costs.scale)
        if ending:
            harvest.tally["left running"] = (
                len(self.collector.running()) * self._options.follow_children
            )
            faulted = bool(warnings or harvest.tally["corrupt"]) or not self.collector.any_process
            warnings += caveats.about_names(
                self._selection, functions, tables, harvest.tally, faulted, self._options.tag
            )
        else:
            warnings.append(warning("still_running"))
        if not self.collector.any_process:
            warnings.append(warning("never_started"))
        duration_ns = int(self._clock.ns(now - self._clock.origin))
        threads = min(sum(process.threads for process in harvest.processes), os.cpu_count() or 1)
        warnings += [
            *caveats.over_budget(tables, self._options, duration_ns, threads),
            *caveats.oddities(harvest.tally, self._options),
            *caveats.unread(self._selection.modules, self._options),
            *caveats.inferences(tables),
            *caveats.hidden_by_sampling(tables),
        ]
        pruning = self._pruning(tables)
        return Profile(
            run=Run(
                command=[printable(word) for word in self._command],
                host=printable(platform.node()),
                started=self._clock.started.isoformat(timespec="microseconds"),
                duration_ns=duration_ns,
                cpu_ns=ending.cpu_ns if ending else 0,
                ending=ending.words if ending else "",
                clock=self._clock.name,
                keep=self._options.keep,
                costs=costs,
                waits_seen=self.collector.waits.seen if self.collector.waits else 0.0,
                whole_tree=pruning is None,
                pruning=pruning,
            ),
            modules=list(functions.modules),
            functions=functions.located() if ending else list(functions.functions),
            roots=roots,
            processes=harvest.processes,
            warnings=warnings,
            tables=tables,
            instrumentation=self.instrumentation(),
        )

    def save(self, profile: Profile) -> DeepprofError | None:
        """Only the first save of a run moves an earlier file to .old."""
        try:
            file.save(profile, self._options.output, keep_old=not self._saved)
        except DeepprofError as error:
            return error
        self._saved = True
        return None
