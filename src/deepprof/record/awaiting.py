"""Waiting for a program that deepprof has launched, and for what it leaves running."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from deepprof.record.collect.collector import Collector
from deepprof.record.process.signals import FORWARDED, STOPPING, Relay
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.clock import Clock

AWAITED = FORWARDED | {signal.SIGCHLD}
# How long a child that was forked as the program ended gets to turn into one with a root.
_GRACE_SECONDS = 0.3
_POLL_SECONDS = 0.02


class Exit(NamedTuple):
    status: int
    cpu_ns: int
    user: int
    told_to_stop: bool


def ending_words(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    known = {member.value: member.name for member in signal.Signals}
    return f"was killed by {known.get(-status, f'signal {-status}')}"


def await_program(program: "subprocess.Popen[bytes]", relay: Relay) -> Exit:
    told_to_stop = False
    while not (last := os.waitid(os.P_PID, program.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        received = signal.sigtimedwait(AWAITED, 1)
        if received and received.si_signo in FORWARDED:
            told_to_stop |= received.si_signo in (signal.SIGINT, signal.SIGTERM)
            relay.forward(received, program.pid)
    _, status, used = os.wait4(program.pid, 0)
    program.returncode = os.waitstatus_to_exitcode(status)
    cpu_ns = round((used.ru_utime + used.ru_stime) * 1e9)
    return Exit(program.returncode, cpu_ns, last.si_uid, told_to_stop)


def await_descendants(
    collector: Collector,
    lock: threading.Lock,
    channel: Channel,
    clock: Clock,
    say: Callable[[str], None],
) -> None:
    """A daemon outlives the process that started it. Only those that hold a root are waited for."""
    grace_ends, announced = time.monotonic() + _GRACE_SECONDS, False
    while True:
        on_its_way = channel.header.forks_begun != channel.header.forks_arrived
        with lock:
            collector.survey()
            running = collector.running()
        holders = [process.pid for process, has_roots in running if has_roots]
        young = any(clock.ns(clock.ticks() - p.started) < _GRACE_SECONDS * 1e9 for p, _ in running)
        in_grace = time.monotonic() < grace_ends
        if not holders and not (in_grace and (on_its_way or young)):
            return
        if holders and not in_grace and not announced:
            say(
                f"the program has ended, but its child (pid {holders[0]}) is still being recorded\n"
                "  press Ctrl-C to finish and leave it running; --no-children would not wait"
            )
            announced = True
        if signal.sigtimedwait(STOPPING, _POLL_SECONDS if in_grace else 10 * _POLL_SECONDS):
            return
