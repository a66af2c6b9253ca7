"""The statistics of `deepprof overhead`."""

import pytest

from deepprof.analysis import ratios
from deepprof.record.trials import Trial
from deepprof.report import overhead


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (7, 2.447), (11, 2.228), (101, 1.984)])
def test_intervals_follow_students_t(count, t):
    found = ratios.mean([0.0] * (count - 1) + [float(count)])  # its standard error is 1
    assert (found.value, found.high - 1) == (1, pytest.approx(t, rel=0.005))


def test_noise_is_told_from_a_difference():
    def trials(*walls):
        return [Trial(wall, wall, None, calls=10) for wall in walls]

    summary = overhead.summarise(
        {
            overhead.SLEDS_OFF: trials(100, 200, 150),
            overhead.ROOT_ALONE: trials(110, 190, 150),
            overhead.FULL_TREE: trials(200, 404, 297),
        }
    )
    assert [variant["within_noise"] for variant in summary["variants"]] == [False, True, False]
    assert summary["variants"][2]["wall_ratio"].value == pytest.approx(2, rel=0.001)
    assert summary["cost_per_call_ns"].value == pytest.approx(15.03, rel=0.001)
