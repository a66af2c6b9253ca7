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
from deepprof.record.collect.collector import Collector
from deepprof.record.coverage.executions import ExecutionRings
from deepprof.record.coverage.scope import Scope
from deepprof.record.coverage.tally import Tally
from deepprof.record.driving import Command, Driver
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
    if scope.is_empty and not program.may_run_other_code:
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

        executions = list[ExecutionRings]()

        def free_ended() -> None:
            with lock:
                executions[0].drain()
                processes.survey()
                processes.harvest_ended()

        def started(pid: int, running: ExitStack) -> None:
            executions.append(held.enter_context(closing(ExecutionRings(pid, clock))))
            running.enter_context(tally.saving(free_ended))

        status, ending = Driver(channel, clock, server).run(
            Command(path, command, environment, scope.modules),
            *(processes, lock, options.follow_children, say, started),
        )
        free_ended()
        tally.notes += [warning("sigsys")] * (status == -signal.SIGSYS)
        if options.follow_children:
            tally.note_unfollowed(executions[0].unfollowed(processes.starts))
        if not processes.any_process or scope.is_empty:
            reason = str(scope.why_empty()) if processes.any_process else warning("never_started")
            error = DeepprofError(reason, *tally.problems(), "no profile was written")
            return Outcome(status, None, error)
        if any(has_probes for _, has_probes in processes.running()):
            tally.notes.append(warning("child_running"))
        profile = tally.profile(ending)
    return Outcome(status, profile, tally.output.save(profile))
