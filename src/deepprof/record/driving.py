"""What `run`, `attach` and `coverage` share: getting the runtime into a program, and seeing that
to its end."""

import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from deepprof.binary.module import Module
from deepprof.record.awaiting import AWAITED, await_descendants, await_program, ending_words
from deepprof.record.collect.collector import Collector
from deepprof.record.plan.loading import ModuleServer
from deepprof.record.process.control import Control, GoneError
from deepprof.record.process.launch import allowing_asan, launch
from deepprof.record.process.signals import Relay
from deepprof.record.process.target import Target
from deepprof.record.recording import Ending
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.clock import Clock


class Command(NamedTuple):
    path: str
    words: Sequence[str]
    environment: Mapping[bytes, bytes]
    modules: Sequence[Module]
    """Those that it is known to load."""


class Driver(NamedTuple):
    channel: Channel
    clock: Clock
    plans: ModuleServer

    def serve(self, running: ExitStack) -> None:
        running.enter_context(self.channel.pulsing())
        self.plans.start()
        running.callback(self.plans.stop)

    def run(
        self,
        command: Command,
        collector: Collector,
        lock: threading.Lock,
        follow_children: bool,
        say: Callable[[str], None],
        started: Callable[[int, ExitStack], None],
    ) -> tuple[int, Ending]:
        """Gives the program's status. `started` gets its pid before any of its code runs, and a
        stack for what has to stop as it ends. Call this on the main thread. It leaves the signals
        that it forwards blocked, so that a late Ctrl-C cannot cut short what there is to say."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
        self.clock.start_run()
        environment = allowing_asan(command.environment, command.modules)
        program = launch(command.path, command.words, environment, self.channel, mask)
        with ExitStack() as running:
            # The program waits for its plans, so it cannot set a handler before the relay is ready.
            relay = Relay()
            running.callback(relay.close)
            started(program.pid, running)
            self.serve(running)
            status, cpu_ns, user, told_to_stop = await_program(program, relay)
            ending = Ending(ending_words(status), self.clock.ticks(), cpu_ns)
            with lock:
                collector.note_exit(program.pid, ending.ticks, user)
            if follow_children and not told_to_stop:
                await_descendants(collector, lock, self.channel, self.clock, say)
        return status, ending


def join(target: Target, control: Control, plans: ModuleServer) -> None:
    """Starts the runtime in a process that is running. The plans have to be served."""
    with suppress(GoneError):
        plans.records[target.pid] = control.start()
        plans.put_in_wide_probes(target)
