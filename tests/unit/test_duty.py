"""Under a budget, deepprof watches part of the time where context switches make it dear."""

import pytest

from deepprof.record.kernel.switch_costs import SwitchCosts
from deepprof.record.samples import duty

COSTS = SwitchCosts(idle=100, record=2_000, timer=18_000)
STEP, STEPS = 0.06, 4000


def watch(monkeypatch, switches_in_second):
    """Gives the duty, and for each step what its samples are worth and whether it was recorded."""
    now = 0.0
    monkeypatch.setattr(duty.time, "monotonic", lambda: now)
    turns, steps, is_on = duty.Duty(COSTS, allowed=0.01), [], True
    for step in range(STEPS):
        now += STEP
        count = round(switches_in_second(step) * STEP)
        steps.append((turns.worth * is_on, turns.wants_records))
        turns.note_switches(count if turns.wants_records else None, is_on)
        is_on = turns.is_on(cpu_ns=0)
    return turns, *zip(*steps, strict=True)


@pytest.mark.parametrize(
    ("switches", "timed", "recorded"), [(100, 1, 1), (2_000, 0.28, 1), (10_000, 0.05, 0.05)]
)
def test_timers_and_records_run_as_much_as_can_be_afforded(monkeypatch, switches, timed, recorded):
    turns, worths, records = watch(monkeypatch, lambda step: switches)
    assert sum(map(bool, worths)) / STEPS == pytest.approx(timed, rel=0.05)
    assert sum(records) / STEPS == pytest.approx(recorded, rel=0.05)
    assert sum(worths) == pytest.approx(STEPS, rel=0.05)
    every = switches * STEP * STEPS
    assert turns.has_paused_records == (recorded < 1)
    each = COSTS.idle + COSTS.record * recorded + COSTS.timer * timed
    assert turns.spent_ns == pytest.approx(every * each, rel=0.05)


def test_turns_are_in_step_with_nothing(monkeypatch):
    _, worths, _ = watch(monkeypatch, lambda step: 10_000)
    assert len({step % 20 for step, worth in enumerate(worths) if worth}) >= 15


def test_the_time_before_switches_proved_dear_need_not_be_paid_back(monkeypatch):
    _, worths, _ = watch(monkeypatch, lambda step: 10_000)
    assert any(worths[1 : round(1.2 / STEP)])


def test_all_is_watched_again_once_the_program_calms_down(monkeypatch):
    _, worths, records = watch(monkeypatch, lambda step: 10_000 * (step < STEPS // 2))
    assert not all(records[: STEPS // 2])
    assert {*worths[STEPS // 2 + 100 :]} == {*records[STEPS // 2 + 100 :]} == {1}
