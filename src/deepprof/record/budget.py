"""deepprof's side of --max-overhead: what the runtime cannot see of its own cost."""

import math

from deepprof.record.samples.sampler import Sampler
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import runtime

_MARGIN = 0.9


class Budget:
    def __init__(self, allowed: float, channel: Channel, clock: Clock) -> None:
        self.allowed, self._header, self._clock = allowed, channel.header, clock

    @property
    def _charged_ns(self) -> float:
        return float(self._header.budget.spent * self._clock.ns_per_tick)

    def _spent_and_whole_ns(
        self, sampler: Sampler | None, at_least_ns: float
    ) -> tuple[float, float]:
        """The whole is the run's time, or its CPU time where that is more, without deepprof."""
        costs_ns, sampled_ns = (sampler.spent_ns, sampler.cpu_ns) if sampler else (0.0, 0.0)
        spent_ns = self._charged_ns + costs_ns
        return spent_ns, max(max(at_least_ns, sampled_ns) - spent_ns, 1)

    def _charge_the_rest(self, sampler: Sampler, now: int) -> None:
        """Samples fall in the runtime's code on any thread, and so also show what bystanders pay.
        What they show beyond doubt, above the runtime's own charges, is added."""
        doubt = math.sqrt(sampler.in_runtime * (sampler.duty.worth if sampler.duty else 1))
        surely_ns = (sampler.in_runtime - doubt) * sampler.period_ns
        if (missing_ns := surely_ns - self._charged_ns) > 0:
            runtime.deepprof_charge(self._header, int(missing_ns / self._clock.ns_per_tick), now)

    def enforce(self, sampler: Sampler | None) -> None:
        """Trees have to wait while all the costs together are over the budget."""
        now, budget = self._clock.ticks(), self._header.budget
        if sampler:
            self._charge_the_rest(sampler, now)
        elapsed_ns = float(self._clock.ns(now - self._clock.origin))
        spent_ns, whole_ns = self._spent_and_whole_ns(sampler, elapsed_ns)
        if (wait_ns := spent_ns / (self.allowed * _MARGIN) - whole_ns) > 0:
            until = min(now + int(wait_ns / self._clock.ns_per_tick), 2**63)
            budget.paid_at, budget.resting = max(budget.paid_at, until), 1

    def spent(self, sampler: Sampler | None, duration_ns: int, cpu_ns: int) -> float:
        spent_ns, whole_ns = self._spent_and_whole_ns(sampler, max(duration_ns, cpu_ns))
        return min(spent_ns / whole_ns, 1000.0)
