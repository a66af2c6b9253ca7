"""`deepprof coverage -- COMMAND`."""

import platform
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing

from deepprof.binary import diagnosis
from deepprof.binary.elf import NotElfError
from deepprof.binary.program import Program
from deepprof.errors import DeepprofError
from deepprof.model.warnings import warning
from deepprof.record import preflight
from deepprof.record.awaiting import AWAITED, await_descendants, await_program, ending_words
from deepprof.record.collect.collector import Collector
from deepprof.record.coverage.executions import Executions
from deepprof.record.coverage.scope import Scope
from deepprof.record.coverage.tally import Tally
from deepprof.record.process.launch import allowing_asan, launch
from deepprof.record.process.signals import Relay
from deepprof.record.recording import Ending
from deepprof.record.run import Outcome
from deepprof.record.shared.channel import open_channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.options import Options


def _check(
    path: str, environment: Mapping[bytes, bytes], scope: Scope, say: Callable[[str], None]
) -> None:
    try:
        program = Program.load(path, environment)
    except NotElfError:
        return  # a script: whatever it starts is followed
    if obstacle := diagnosis.obstacle(program):
        raise obstacle
    if platform.machine() != "x86_64" and not program.with_sleds:
        if not program.may_run_other_code:
            raise diagnosis.no_sleds(program.executable)
        say("on this machine only functions with sleds can be probed, and it has none so far")
    scope.add(program.modules)
    if scope.refusal:
        raise scope.refusal
    if scope.is_empty and not program.can_run_other_code([program.executable]):
        raise scope.why_empty()
    if scope.is_empty:
        say("nothing to probe so far; running it anyway, for its plugins and child processes")


def cover_command(
    command: Sequence[str],
    scope: Scope,
    options: Options,
    environment: Mapping[bytes, bytes],
    say: Callable[[str], None],
) -> Outcome:
    """Call it on the main thread. It leaves the signals that it forwards blocked."""
    path = preflight.find_executable(command[0], environment)
    preflight.check_output(options.output, path)
    _check(path, environment, scope, say)
    clock, lock = Clock(), threading.Lock()
    tally = Tally(command, scope, clock, options.output)
    for module in scope.chosen:
        tally.designs.of(module, running=False)

    with open_channel(options, clock) as channel, ExitStack() as held:
        server = tally.serve(channel)
        processes = Collector(channel, options, clock, server.modules)

        def free_ended() -> None:
            with lock:
                executions.drain()
                processes.survey()
                processes.harvest_ended()

        mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
        clock.start_run()
        program = launch(path, command, allowing_asan(environment, scope.modules), channel, mask)
        executions = held.enter_context(closing(Executions(program.pid, clock)))
        with ExitStack() as running:
            relay = Relay()
            running.callback(relay.close)
            server.start()
            running.callback(server.stop)
            running.enter_context(tally.saving(free_ended))
            status, cpu_ns, told_to_stop = await_program(program, relay)
            ending = Ending(ending_words(status), clock.ticks(), cpu_ns)
            if options.follow_children and not told_to_stop:
                await_descendants(processes, lock, channel, clock, say)
        free_ended()
        if options.follow_children:
            tally.note_unfollowed(executions.unfollowed(processes.starts))
        if not processes.any_process or scope.is_empty:
            reason = str(scope.why_empty()) if processes.any_process else warning("never_started")
            error = DeepprofError(reason, *tally.problems(), "no profile was written")
            return Outcome(status, None, error)
        if any(has_probes for _, has_probes in processes.running()):
            tally.notes.append(warning("child_running"))
        profile = tally.profile(ending)
    return Outcome(status, profile, tally.save(profile))
