"""Sampling only part of the time, in a program that switches too often to afford the timers."""

import random
import time

_TURN_SECONDS = 0.05
_LEAST_SHARE = 0.02


class Duty:
    def __init__(self, switch_cost_ns: float, allowed: float) -> None:
        """`allowed` is a share of the program's CPU time, or of the wall time if that is more."""
        self.spent_ns = 0.0
        self.sampled_ns = 0.0
        """The time that the timers have run."""
        self.worth = 1.0
        """How many turns the latest that had samples stands for."""
        self._switch_cost_ns, self._allowed = switch_cost_ns, allowed
        self._chance = random.Random(0)
        self._is_on, self._switches = True, 0
        self._began = time.monotonic()

    def note_switches(self, count: int, timed: bool) -> None:
        self._switches += count
        self.spent_ns += count * self._switch_cost_ns * timed

    def is_on(self, cpu_ns: float) -> bool:
        """`cpu_ns` is what the samples so far add up to."""
        now = time.monotonic()
        if (passed_ns := (now - self._began) * 1e9) >= _TURN_SECONDS * 1e9:
            self.sampled_ns += passed_ns * self._is_on
            affordable_ns = self._allowed * passed_ns * max(cpu_ns / self.sampled_ns, 1)
            share = affordable_ns / (self._switches * self._switch_cost_ns + 1)
            share = min(max(share, _LEAST_SHARE), 1)
            self._is_on = self._chance.random() < share
            self.worth = 1 / share if self._is_on else self.worth
            self._began, self._switches = now, 0
        return self._is_on
