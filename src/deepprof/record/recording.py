"""A recording in progress: the profile that it amounts to so far, and saving that."""

import platform
import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from deepprof.errors import DeepprofError
from deepprof.profile import file
from deepprof.profile.model import Profile, Run
from deepprof.record import caveats
from deepprof.record.channel import Channel
from deepprof.record.clock import Clock
from deepprof.record.collector import Collector
from deepprof.record.options import Options
from deepprof.record.plans import PlanServer
from deepprof.record.selection import Selection
from deepprof.text import printable

_STILL_RUNNING = "this was saved while the program was running, and lacks whatever came after"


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
        self.plans = PlanServer(channel, selection, options.depth, say)
        self.collector = Collector(channel, options, clock, self.plans.modules)
        self.lock = threading.Lock()
        self._command, self._options, self._selection = command, options, selection
        self._channel, self._clock = channel, clock
        self._started = datetime.now(UTC).isoformat(timespec="seconds")
        self._saved = False

    def problems(self) -> list[str]:
        """What the runtime, or its plans, ran into."""
        return [*caveats.faults(self._channel.header), *dict.fromkeys(self.plans.problems)]

    def profile(self, ending: str = "") -> Profile:
        """`ending` says how the program ended, once it has."""
        functions, now = self.collector.functions, self._clock.ticks()
        matches = [match for choice in self._selection.roots for match in choice.matches]
        roots = list(dict.fromkeys(map(functions.of_match, matches)))
        harvest = self.collector.snapshot()
        [tables] = harvest.parts
        warnings = self.problems()
        if ending:
            faulted = bool(warnings or harvest.tally["corrupt"]) or not self.collector.any_process
            warnings += caveats.about_names(self._selection, functions, tables, faulted)
        else:
            warnings.append(_STILL_RUNNING)
        if not self.collector.any_process:
            warnings.append(caveats.NEVER_STARTED)
        warnings += [*caveats.oddities(harvest.tally, self._options), *caveats.inferences(tables)]
        return Profile(
            run=Run(
                command=[printable(word) for word in self._command],
                host=printable(platform.node()),
                started=self._started,
                duration_ns=int(self._clock.ns(now - self._clock.origin)),
                ending=ending,
                clock=self._clock.name,
                keep=self._options.keep,
            ),
            modules=list(functions.modules),
            functions=list(functions.functions),
            roots=roots,
            processes=harvest.processes,
            warnings=["\n".join(map(printable, text.split("\n"))) for text in warnings],
            tables=tables,
        )

    def save(self, profile: Profile) -> DeepprofError | None:
        """Only the first save of a run moves an earlier file to .old."""
        try:
            file.save(profile, self._options.output, keep_old=not self._saved)
        except DeepprofError as error:
            return error
        self._saved = True
        return None
