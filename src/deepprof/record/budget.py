"""deepprof's side of --max-overhead: what the runtime cannot see of its own cost.

Trees are recorded in bursts, and can wait. The other costs cannot, so trees get what those leave.
"""

import contextlib
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from deepprof.record.collect.waits import Waits
from deepprof.record.samples.sampler import Sampler
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import runtime

_MARGIN = 0.9
# Of the budget. A profile without trees is worse than one that says it has cost too much.
_LEAST_FOR_TREES = 0.2
_FOR_OWN_WORK = 0.2
# The kernel's records are on from a little before a burst is due. If it does not come by the second
# of these, they wait for the runtime's doorbell.
_LEAD_SECONDS, _LATEST_SECONDS = 0.01, 0.02


class _Reading(NamedTuple):
    charged_ns: float = 0.0
    sampled_ns: float = 0.0
    variance: float = 0.0


@dataclass
class _Account:
    """What the runtime's code has cost in one kind of time: by its own charges, and by the samples
    that fell in it on any thread, which also show what bystanders pay."""

    charged_ns: float = 0.0
    sampled_ns: float = 0.0
    variance: float = 0.0

    def add(self, before: _Reading, after: _Reading) -> None:
        self.charged_ns += max(after.charged_ns - before.charged_ns, 0)  # it may be overwritten
        self.sampled_ns += after.sampled_ns - before.sampled_ns
        self.variance += after.variance - before.variance

    @property
    def spent_ns(self) -> float:
        """Samples count as far as they are beyond doubt."""
        return max(self.charged_ns, self.sampled_ns - math.sqrt(max(self.variance, 0)))


class Budget:
    def __init__(self, allowed: float, channel: Channel, clock: Clock) -> None:
        self.allowed, self._header, self._clock = allowed, channel.header, clock
        self._bursts, self._rests = _Account(), _Account()
        self._reading, self._in_burst, self._paid_at = _Reading(), True, 0
        self._cpus, self._own_ns = len(os.sched_getaffinity(0)), 0

    @property
    def own_share(self) -> float:
        """Of one core, for deepprof's own work."""
        return self.allowed * _FOR_OWN_WORK * self._cpus

    def note_own_work(self) -> None:
        """On the thread that does it. It slows the program only as far as no CPU is free, and
        then that thread has to queue for longer than it runs."""
        with contextlib.suppress(OSError):
            ran_ns, queued_ns, _ = map(int, Path("/proc/thread-self/schedstat").read_text().split())
            self._own_ns = min(ran_ns, max(queued_ns - ran_ns, 0))

    def _read(self, sampler: Sampler | None) -> None:
        charged_ns = float(self._header.budget.spent * self._clock.ns_per_tick)
        before, after = self._reading, _Reading(charged_ns)
        if sampler:
            sampled_ns = sampler.in_runtime * sampler.period_ns
            each_ns = sampler.period_ns * (sampler.duty.worth if sampler.duty else 1)
            variance = before.variance + (sampled_ns - before.sampled_ns) * each_ns
            after = _Reading(charged_ns, sampled_ns, variance)
        (self._bursts if self._in_burst else self._rests).add(before, after)
        self._reading = after

    def _spent_and_whole_ns(
        self, sampler: Sampler | None, duration_ns: float, cpu_ns: float = 0.0
    ) -> tuple[float, float]:
        """The whole is the run's time, or its CPU time where that is more, without deepprof."""
        costs_ns, sampled_ns = (sampler.spent_ns, sampler.cpu_ns) if sampler else (0.0, 0.0)
        spent_ns = self._bursts.spent_ns + self._rests.spent_ns + costs_ns
        cpu_ns = max(cpu_ns, sampled_ns)
        own_ns = cpu_ns * self._own_ns / (max(duration_ns, 1) * self._cpus)
        return spent_ns + own_ns, max(max(duration_ns, cpu_ns) - spent_ns, 1)

    def _hold_trees_back(self, sampler: Sampler | None, now: int) -> None:
        budget, ns_per_tick = self._header.budget, self._clock.ns_per_tick
        if (missing_ns := self._bursts.spent_ns - self._bursts.charged_ns) > 0:
            runtime.deepprof_charge(self._header, int(missing_ns / ns_per_tick), now)
            self._read(sampler)
        elapsed_ns = float(self._clock.ns(now - self._clock.origin))
        spent_ns, whole_ns = self._spent_and_whole_ns(sampler, elapsed_ns)
        trees_ns = self._bursts.spent_ns
        trees_ns += sampler.duty.between_turns_ns if sampler and sampler.duty else 0
        needed_ns = min(spent_ns / _MARGIN, trees_ns / _LEAST_FOR_TREES) / self.allowed
        if needed_ns > whole_ns:
            wait_ns = (needed_ns - whole_ns) * min(elapsed_ns / whole_ns, 1)
            until = min(now + int(wait_ns / ns_per_tick), 2**63)
            budget.paid_at, budget.resting = max(budget.paid_at, until), 1

    def _seconds_to_burst(self) -> float:
        ticks = self._header.budget.paid_at - self._clock.ticks()
        return float(ticks * self._clock.ns_per_tick / 1e9)

    def seconds_of_rest(self) -> float:
        """Until `enforce` has to be called, to get ready for the next burst."""
        seconds = self._seconds_to_burst() - _LEAD_SECONDS
        return seconds if seconds > 0 else math.inf

    def _needs_records(self, waits: Waits) -> bool:
        """Once a burst is over, its last invocations may still be open."""
        if self._header.watchers and (waits.any_long or not self._header.budget.resting):
            return True
        return -_LATEST_SECONDS < self._seconds_to_burst() <= _LEAD_SECONDS

    def enforce(self, waits: Waits | None) -> None:
        """Call it once the kernel's records have been read."""
        sampler = waits.ledger.sampler if waits and waits.ledger else None
        self._in_burst |= self._header.watchers > 0 or self._header.budget.paid_at != self._paid_at
        self._read(sampler)
        if self._in_burst:
            self._hold_trees_back(sampler, self._clock.ticks())
        self._in_burst, self._paid_at = self._header.watchers > 0, self._header.budget.paid_at
        if waits and sampler and sampler.duty:
            waits.switches.switch(sampler.duty.wants_records or self._needs_records(waits))

    def spent(self, sampler: Sampler | None, duration_ns: int, cpu_ns: int) -> float:
        self._read(sampler)
        spent_ns, whole_ns = self._spent_and_whole_ns(sampler, duration_ns, cpu_ns)
        return min(spent_ns / whole_ns, 1000.0)
