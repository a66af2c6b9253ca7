"""The sampler runs part of the time where context switches make it dear."""

import pytest

from deepprof.record.samples import duty


@pytest.mark.parametrize(("switches", "share"), [(10, 1), (500, 0.1)])
def test_the_timers_run_as_much_as_can_be_afforded(monkeypatch, switches, share):
    now = 0.0
    monkeypatch.setattr(duty.time, "monotonic", lambda: now)
    turns, worths = duty.Duty(switch_cost_ns=20_000, allowed=0.01), []
    for _ in range(2000):
        now += 0.1
        is_on = turns.is_on(cpu_ns=0)
        turns.note_switches(switches, is_on)
        worths += [turns.worth] * is_on
    assert len(worths) / 2000 == pytest.approx(share, rel=0.2)
    assert sum(worths) == pytest.approx(2000, rel=0.2)
    assert turns.spent_ns <= 0.012 * now * 1e9
