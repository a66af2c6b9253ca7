"""A recording in progress: the profile that it amounts to so far, and saving that."""

import contextlib
import math
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from deepprof.model.instrumentation import Instrumentation
from deepprof.model.profile import (
    Costs,
    Profile,
    Pruning,
    Run,
    Tables,
    called_roots,
    signatures_of,
    texts_named,
)
from deepprof.model.warnings import warning
from deepprof.record import caveats
from deepprof.record.budget import Budget
from deepprof.record.collect.collector import Collector
from deepprof.record.collect.points import Points
from deepprof.record.collect.variants import Variants
from deepprof.record.collect.waits import Waits
from deepprof.record.kernel.perf_rings import NO_PERF
from deepprof.record.kernel.stacks import sample_cost_ns
from deepprof.record.kernel.switches import Switches
from deepprof.record.output import Output
from deepprof.record.plan.selection import Selection
from deepprof.record.plan.server import PlanServer
from deepprof.record.samples.evidence import Evidence, Gatherer, OfKey
from deepprof.record.samples.joining import Ledger
from deepprof.record.samples.sampler import Sampler
from deepprof.record.samples.true_times import with_true_times
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.options import Options
from deepprof.text import printable

# At a time, while the program runs: the rings and the memory of other processes are waiting.
_DECODING_SECONDS = 0.1
# How many ended processes may hold shared memory before it counts as full.
_ROOM_FOR_ENDED = 64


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
        self.plans = PlanServer(channel, selection, options, say)
        self.collector = Collector(channel, options, clock, self.plans.modules)
        self.collector.functions.subjects = selection.subjects
        self._variants = Variants(channel.header, self.collector.functions, options)
        self.points = Points(channel, clock, self.plans)
        self.instrumentation: Callable[[], Instrumentation] = Instrumentation
        """Gives what a profile is to say of the points."""
        self.lock = threading.Lock()
        self._command, self._options, self._selection = command, options, selection
        self._channel, self._clock, self._say = channel, clock, say
        self.output = Output(options.output)
        self.budget = Budget(options.max_overhead, channel, clock) if options.max_overhead else None
        self._gatherer: Gatherer | None = None
        self.plans.on_doorbell = self._answer_doorbell
        self.awake = threading.Event()
        """Set when the rings should be read at once."""

    def observe(self, tids: Sequence[int], local_tid: Callable[[int], int] | None = None) -> None:
        """Asks the kernel for its records of these threads, and of all that they will start."""
        ledger, functions = None, self.collector.functions
        try:
            switches = Switches(tids, self._clock, local_tid)
        except ProcessLookupError:
            return
        except OSError as error:
            self._say(NO_PERF.format(reason=error.strerror))
            return
        with contextlib.suppress(OSError):
            sampler = Sampler(
                tids, self._options, self._clock, self.plans.modules, sample_cost_ns()
            )
            if local_tid:
                sampler.local_tid = local_tid
                sampler.know_threads(tids)
            ledger = Ledger(sampler, self._clock)
            self._gatherer = Gatherer(ledger, self._options, functions.number_of, functions.base_of)
        self.collector.waits = Waits(switches, ledger, self._channel, self._clock)

    def _follow_roots(self) -> None:
        """With the sleds off, only untraced invocations can be running."""
        if self.collector.waits and (ledger := self.collector.waits.ledger):
            busy = self._channel.header.watchers > 0 or self._options.times_roots_alone
            ledger.sampler.follow(busy, ledger.useful)

    def _answer_doorbell(self) -> None:
        """It is rung as a burst begins."""
        self._follow_roots()
        header, waits = self._channel.header, self.collector.waits
        if waits and not waits.switches.is_on and header.watchers and not header.budget.resting:
            waits.switches.switch(True)
            self.awake.set()

    def admit_no_more(self) -> None:
        """Invocations that begin from now on are not counted."""
        self._channel.header.closing = 1

    @contextlib.contextmanager
    def admitting_none(self) -> Iterator[None]:
        self.admit_no_more()
        yield
        self._channel.header.closing = 0

    def close(self) -> None:
        if self.collector.waits:
            self.collector.waits.close()

    def read_rings(self) -> float:
        """Takes the kernel's records, the runtime's spans, and what ended processes have left.
        Gives how full their room was."""
        self.collector.follow_waits()
        self._follow_roots()
        if self.budget:
            self.budget.enforce(self.collector.waits)
        ended = self.collector.reclaim() / _ROOM_FOR_ENDED
        return max(self.collector.waits.fill if self.collector.waits else 0.0, ended)

    @property
    def has_lost_its_roots(self) -> bool:
        roots = self._selection.roots
        return bool(roots) and all(choice.is_left_out for choice in roots)

    def seconds_unwatched(self) -> float:
        """While the budget has the kernel's records switched off: how long they can stay so."""
        waits, budget = self.collector.waits, self.budget
        return budget.seconds_of_rest() if budget and waits and not waits.switches.is_on else 0

    @property
    def has_sleepers(self) -> bool:
        """Whether a thread that is worth looking at was in a root as the rings were last read."""
        waits = self.collector.waits
        return bool(waits and (waits.any_inside if waits.switches.is_on else waits.any_long))

    def look_at_sleepers(self) -> None:
        if sampler := self.collector.sampler:
            sampler.look_at_sleepers()

    def catch_up(self) -> None:
        """Also merges some of what ended processes have left."""
        self.read_rings()
        self.collector.harvest_ended(_DECODING_SECONDS)

    def problems(self) -> list[str]:
        """What the runtime, or its plans, ran into."""
        planning = [*self.plans.problems, *self._selection.probing.problems]
        return [*caveats.faults(self._channel.header), *dict.fromkeys(planning)]

    def _with_true_times(self, tables: Tables, final: bool, of_key: OfKey) -> tuple[Tables, Costs]:
        if not (gatherer := self._gatherer):
            return with_true_times(tables, Evidence(), self.collector.costs)
        tables = replace(tables, meanwhile=gatherer.meanwhile(tables.meanwhile, tables.nodes))
        evidence = gatherer.evidence(tables.nodes, final, of_key)
        return with_true_times(tables, evidence, self.collector.costs)

    def _finished(self, varied: Tables, final: bool) -> tuple[Tables, dict[str, Tables], Costs]:
        """The whole has samples that no key can claim, so its times are worked out apart."""
        variants, keyed = self._variants, {}
        tables, costs = self._with_true_times(variants.fused(varied), final, variants.plain_number)
        if self._options.by:
            of_key = self.collector.functions.of_key
            keyed = variants.by_key(self._with_true_times(varied, final, of_key)[0])
        return variants.grafted(tables), keyed, costs

    def _texts(self, tables: Tables, keyed: dict[str, Tables]) -> list[str]:
        functions = self.collector.functions
        named = texts_named(tables).union(*map(texts_named, keyed.values()))
        known = functions.texts | (self._gatherer.texts if self._gatherer else {})
        return sorted({*(known[number] for number in named), *keyed})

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
        harvest = self.collector.snapshot(math.inf if ending else _DECODING_SECONDS)
        [tables], warnings = harvest.parts, self.problems()
        functions.keep_texts(tables.captures)
        tables, keyed, costs = self._finished(tables, final=ending is not None)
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
        if budget := self.budget:
            cpu_ns = ending.cpu_ns if ending else 0
            spent = budget.spent(self.collector.sampler, duration_ns, cpu_ns)
            costs = replace(costs, budget_share=budget.allowed, spent_share=spent)
            duty = self.collector.sampler and self.collector.sampler.duty
            warnings += [warning("switches_unrecorded")] * bool(duty and duty.has_paused_records)
        warnings += [
            *caveats.about_budget(tables, costs),
            *caveats.oddities(harvest.tally, self._options),
            *caveats.unread(self._selection.modules, self._options),
            *caveats.about_probes(self._selection),
            *caveats.about_subjects(self._selection, keyed, self._channel.header),
            *caveats.inferences(tables),
            *caveats.hidden_by_sampling(tables, costs),
            *caveats.slowed_roots(tables, functions.functions),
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
            texts=self._texts(tables, keyed),
            by=printable(self._options.by or ""),
            keyed=keyed,
        )
