"""How deepprof divides --max-overhead, with a program that is played by hand."""

from types import SimpleNamespace

import pytest

from deepprof.record.budget import Budget
from deepprof.record.shared.channel import open_channel
from deepprof.record.shared.layout import runtime
from deepprof.record.shared.options import Options

ALLOWED, STEP_NS, STEPS, PERIOD_NS = 0.05, 10**7, 6000, 100_000


def play(always, charged_in_burst, unseen_in_burst=0.0):
    """The arguments are the shares of the time that the runtime's code takes: in every step, and in
    those of a burst. Gives the share that went to bursts, and all that is said to be spent."""
    now = in_bursts = 0
    clock = SimpleNamespace(ticks=lambda: now, ns=float, origin=0, ns_per_tick=1.0, use_counter=0)
    sampler = SimpleNamespace(in_runtime=0.0, period_ns=PERIOD_NS, duty=None, spent_ns=0, cpu_ns=0)
    waits = SimpleNamespace(ledger=SimpleNamespace(sampler=sampler))
    with open_channel(Options(["root"], "", max_overhead=ALLOWED), clock) as channel:
        budget, shared = Budget(ALLOWED, channel, clock), channel.header.budget
        for _ in range(STEPS):
            now += STEP_NS
            shared.resting &= now < shared.paid_at
            channel.header.watchers = bursting = not shared.resting
            if bursting:
                runtime.deepprof_charge(channel.header, int(charged_in_burst * STEP_NS), now)
            in_bursts += (extra := bursting * (charged_in_burst + unseen_in_burst))
            sampler.in_runtime += (always + extra) * STEP_NS / PERIOD_NS
            budget.enforce(waits)
        return in_bursts / STEPS, budget.spent(sampler, now, 0)


def test_trees_get_two_fifths_where_nothing_else_costs():
    assert play(0, 0.5) == pytest.approx((0.02, 0.02), rel=0.1)


def test_what_only_samples_see_in_bursts_is_taken_from_the_trees():
    assert play(0, 0.05, unseen_in_burst=0.5) == pytest.approx((0.02, 0.02), rel=0.1)


def test_trees_get_what_the_other_costs_leave():
    in_bursts, spent = play(0.03, 0.5)
    assert 0.01 < in_bursts < 0.016
    assert 0.04 < spent < ALLOWED


def test_costs_that_cannot_wait_do_not_starve_the_trees():
    in_bursts, spent = play(0.08, 0.5)
    assert 0.005 < in_bursts < 0.011
    assert spent > 0.08
