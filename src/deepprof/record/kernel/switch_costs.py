"""What deepprof's events add each time that a thread leaves its CPU and comes back."""

import errno
import os
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from socket import socket, socketpair
from statistics import fmean, median
from typing import NamedTuple

from deepprof.record.kernel.perf_rings import Event, Flag, Rings
from deepprof.record.kernel.stacks import CPU_CLOCK
from deepprof.record.kernel.switches import SWITCH_EVENT

_ROUNDS, _TRIES, _TRIPS, _TOGGLES = 15, 4, 10, 8
_RING_PAGES = 4
_NEVER_NS = 10**12
_LEAST_NS = 400.0
# Of what the events cost with records. The difference is too small to measure each time.
_STAYS_WHEN_OFF = 0.45


class SwitchCosts(NamedTuple):
    """In nanoseconds."""

    idle: float
    """Of having the events at all, switched off."""
    record: float
    timer: float


def _echo(end: socket) -> None:
    while end.recv(1):
        end.send(b".")


def _switches() -> int:
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_nvcsw + usage.ru_nivcsw


def _switch_ns(end: socket) -> float:
    """The other end is an echo on the same CPU. Wall time would have other programs in it."""

    def once() -> float:
        before, began = _switches(), time.process_time_ns()
        for _ in range(_TRIPS):
            end.send(b".")
            end.recv(1)
        return (time.process_time_ns() - began) / max(_switches() - before, _TRIPS)

    return min(once() for _ in range(_TRIES))


def _toggle_ns(timer: Rings) -> float:
    began = time.thread_time_ns()
    for on in (True, False) * _TOGGLES:
        timer.switch(on)
    return (time.thread_time_ns() - began) / _TOGGLES


def _own(event: Event) -> closing[Rings]:
    return closing(Rings(event, [threading.get_native_id()], _RING_PAGES))


def _round(end: socket, due_ns: int) -> tuple[float, float]:
    """For the events with records, and for a running timer. The kernel stops that and starts it
    again; one that is never due shows the rest of doing so."""
    timed = Event(CPU_CLOCK, due_ns, 0, Flag.EXCLUDE_KERNEL | Flag.DISABLED)
    with _own(timed) as timer, _own(timed._replace(period=_NEVER_NS)) as never_due:
        timer_ns = _toggle_ns(timer) - _toggle_ns(never_due)
    before = _switch_ns(end)
    with _own(timed), _own(SWITCH_EVENT):
        recorded = _switch_ns(end)
    return recorded - (before + _switch_ns(end)) / 2, timer_ns


def switch_costs(period_ns: int) -> SwitchCosts:
    """Measured on a thread of our own. Raises OSError where the kernel forbids any of it."""
    near, far = socketpair()
    one_cpu = (0, [min(os.sched_getaffinity(0))])
    pool = ThreadPoolExecutor(2, initializer=os.sched_setaffinity, initargs=one_cpu)
    try:
        with far, pool, near:
            pool.submit(_echo, far)
            rounds = pool.submit(lambda: [_round(near, period_ns // 2) for _ in range(_ROUNDS)])
            events, timer = zip(*rounds.result(), strict=True)
    except RuntimeError as error:
        raise OSError(errno.EAGAIN, str(error)) from error
    # A timer is dear only when it is the CPU's next, so its rounds are of two kinds.
    events_ns, timer_ns = max(median(events), _LEAST_NS), max(fmean(timer), _LEAST_NS)
    return SwitchCosts(events_ns * _STAYS_WHEN_OFF, events_ns * (1 - _STAYS_WHEN_OFF), timer_ns)
