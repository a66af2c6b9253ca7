"""Watching only part of the time, in a program that switches too often to afford the timers, or
even a record of each switch."""

import random
import time

from deepprof.record.kernel.switch_costs import SwitchCosts

_TURN_SECONDS = 0.05
_LEAST_SHARE = 0.02


class Duty:
    def __init__(self, costs: SwitchCosts, allowed: float) -> None:
        """`allowed` is a share of the program's CPU time, or of the wall time if that is more."""
        self.spent_ns = 0.0
        self.between_turns_ns = 0.0
        """The part of that for records which were wanted between turns, though unaffordable."""
        self.has_paused_records = False
        self.sampled_ns = 0.0
        """The time that the timers have run."""
        self.worth = 1.0
        """How many turns the latest that had samples stands for."""
        self._costs, self._allowed = costs, allowed
        self._chance = random.Random(0)
        self._is_on = self._affords_records = True
        self._switches, self._recorded_ns, self._rate = 0, 0.0, 0.0
        self._last_share, self._saved, self._wanted = 1.0, 0.0, 0.0
        self._began = self._noted_at = time.monotonic()

    @property
    def wants_records(self) -> bool:
        return self._is_on or self._affords_records

    def note_switches(self, count: int | None, timed: bool) -> None:
        """Since the last call. None if they were not recorded: then they are taken to have gone on
        as before."""
        before, self._noted_at = self._noted_at, time.monotonic()
        passed_ns, costs = (self._noted_at - before) * 1e9, self._costs
        if count is None:
            self.has_paused_records = True
            self.spent_ns += self._rate * passed_ns * (costs.idle + costs.timer * timed)
            return
        self._switches += count
        self._recorded_ns += passed_ns
        self.spent_ns += count * (costs.idle + costs.record + costs.timer * timed)
        self.between_turns_ns += count * costs.record * (not self.wants_records)

    def _share(self, cpus: float) -> float:
        if self._recorded_ns:
            self._rate = self._switches / self._recorded_ns
            self._switches, self._recorded_ns = 0, 0.0
        affordable, costs = self._allowed * cpus, self._costs
        self._affords_records = self._rate * costs.record <= affordable
        cost = self._rate * (costs.timer + costs.record * (not self._affords_records))
        return max(affordable / max(cost, affordable), _LEAST_SHARE)

    def is_on(self, cpu_ns: float) -> bool:
        """`cpu_ns` is what the samples so far add up to. Time earns turns, which begin once a
        random amount has been saved up, so that they are evenly spread and in step with nothing."""
        now = time.monotonic()
        if (passed := now - self._began) < _TURN_SECONDS:
            return self._is_on
        self._began = now
        self.sampled_ns += passed * 1e9 * self._is_on
        self._saved += passed * (self._last_share - self._is_on)
        self._last_share = share = self._share(max(cpu_ns / self.sampled_ns, 1))
        if share == 1:
            self._is_on, self._saved = True, 0.0
        elif self._saved <= 0:
            self._is_on, self._wanted = False, self._chance.uniform(0, _TURN_SECONDS)
        elif self._saved >= self._wanted:
            self._is_on = True
        self.worth = 1 / share if self._is_on else self.worth
        return self._is_on
