"""Causes are planted in made-up trees, and `explain` has to name them."""

import io
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted_profiles import made_of
from strategies import profiles

from deepprof.analysis.explain.causes import explain
from deepprof.analysis.explain.findings import Kind, Verdict
from deepprof.report.explain import show_explanation
from deepprof.report.screen import Screen

USUAL = {"r": (1, 100), "r;a": (1, 400), "r;a;x": (3, 300), "r;b": (1, 200)}


def causes(*kinds, slow="p99", **options):
    found = explain(made_of((9900, USUAL), *kinds, **options), slow).causes
    return [(cause.path, cause.kind, cause.excess_ns) for cause in found]


def test_the_blame_goes_to_the_deepest_path_that_has_nearly_all():
    rare = {"r;b;load": (1, 100), "r;b;load;read": (1, 100), "r;b;load;read;copy": (1, 50_000)}
    assert causes((100, USUAL | rare)) == [("r;b;load;read;copy", Kind.ONLY_WHEN_SLOW, 50_000)]


def test_the_parts_of_a_rare_call_are_one_cause():
    rare = {"r;b;load": (1, 0), "r;b;load;read": (1, 30_000), "r;b;load;sort": (1, 20_000)}
    assert causes((100, USUAL | rare)) == [("r;b;load", Kind.ONLY_WHEN_SLOW, 50_000)]


def test_alternatives_under_a_rare_call_are_two_causes():
    read = {"r;b;load": (1, 0), "r;b;load;read": (1, 60_000)}
    sort = {"r;b;load": (1, 0), "r;b;load;sort": (1, 40_000)}
    assert causes((50, USUAL | read), (50, USUAL | sort)) == [
        ("r;b;load;read", Kind.ONLY_WHEN_SLOW, 30_000),
        ("r;b;load;sort", Kind.ONLY_WHEN_SLOW, 20_000),
    ]


def test_a_caller_and_its_callee_can_both_be_causes():
    both = {"r;a": (1, 30_400), "r;a;x": (3, 20_300)}
    assert causes((100, USUAL | both)) == [
        ("r;a", Kind.SLOWER, 30_000),
        ("r;a;x", Kind.SLOWER, 20_000),
    ]


def test_a_loop_is_not_a_cause_beside_the_calls_that_it_makes():
    longer = {"r;a": (1, 10_400), "r;a;x": (300, 30_000)}
    assert causes((100, USUAL | longer)) == [("r;a;x", Kind.MORE_OFTEN, 39_700)]


def test_a_deeper_recursion_is_one_cause():
    def descent(levels):
        return {"r" + ";f" * level: (1, 100) for level in range(levels + 1)}

    [cause] = explain(made_of((990, descent(5)), (10, descent(500)))).causes
    assert (cause.path, cause.kind, cause.excess_ns) == ("r;f", Kind.MORE_OFTEN, 49_500)


def test_so_is_a_recursion_through_two_functions():
    def descent(levels):
        return {"r" + (";f;g" * levels)[: 2 * level]: (1, 100) for level in range(levels + 1)}

    [cause] = explain(made_of((990, descent(4)), (10, descent(300)))).causes
    assert (cause.path, cause.kind) == ("r;f;g", Kind.MORE_OFTEN)


def test_what_slows_every_function_alike_is_blamed_on_none():
    interrupted = {path: (calls, 20 * ns) for path, (calls, ns) in USUAL.items()}
    [root] = explain(made_of((9900, USUAL), (100, interrupted))).roots
    assert (root.causes, root.alike_share) == ([], pytest.approx(1))
    assert causes((50, interrupted), (50, USUAL | {"r;b;load": (1, 19_000)})) == [
        ("r;b;load", Kind.ONLY_WHEN_SLOW, 9500)
    ]


def test_bands_are_chosen_by_their_corrected_times():
    hooked = USUAL | {"r;a;x": (90_000, 900_000)}
    profile = made_of((9800, USUAL), (100, hooked), (100, USUAL | {"r;b;load": (1, 200_000)}))
    cells = profile.tables.cells
    cells["overhead_ns"][cells["total_ns"] >= 90_000_000] = 85_000_000
    for slow in ("p99", "100us"):
        [root] = explain(profile, slow).roots
        assert [band.mean_ns for band in root.bands] == [1000, 50_700, 201_000]
        assert [cause.path for cause in root.causes] == ["r;b;load"]


def test_a_cause_is_found_beside_far_more_preemption():
    hit, rare = {"r;a;x": (3, 900_300)}, {"r;b;load": (1, 20_000)}
    found = causes((50, USUAL | hit), (50, USUAL | rare), waits=[("r;a;x", 900_000)])
    assert found == [("r;b;load", Kind.ONLY_WHEN_SLOW, 10_000)]


def test_a_cause_in_more_than_the_slowest_percent_still_runs_only_there():
    kinds = [(300, USUAL | {"r;b;load": (1, ns)}) for ns in (20_000, 40_000, 80_000)]
    assert causes(*kinds) == [("r;b;load", Kind.ONLY_WHEN_SLOW, 80_000)]
    assert causes(*kinds, slow="30us") == [("r;b;load", Kind.ONLY_WHEN_SLOW, 60_000)]


def test_a_preemption_is_not_blamed_on_the_function_that_it_hit():
    hit, rare = {"r;a;x": (3, 900_300)}, {"r;b;load": (1, 100_000)}
    profile = made_of(
        (9900, USUAL), (50, USUAL | hit), (50, USUAL | rare), waits=[("r;a;x", 900_000)]
    )
    [root] = explain(profile).roots
    assert [(cause.path, cause.share) for cause in root.causes] == [("r;b;load", 0.1)]
    assert root.preempted_share == 0.9
    assert (root.slow.running_ns, root.slow.preempted_ns) == (51_000, 450_000)


@pytest.mark.parametrize(
    ("kinds", "slow", "verdict"),
    [
        ([(1000, USUAL)], "p99", Verdict.NO_TAIL),
        ([(990, USUAL), (10, USUAL | {"r": (1, 400)})], "p99", Verdict.NO_TAIL),
        ([(99_999, USUAL), (1, USUAL | {"r": (1, 9000)})], "p99", Verdict.NO_TAIL),
        ([(990, USUAL), (10, USUAL | {"r": (1, 9000)})], "1s", Verdict.NO_TAIL),
        ([(990, USUAL), (10, USUAL | {"r": (1, 9000)})], "1ns", Verdict.TOO_FEW),
        ([(40, USUAL), (5, USUAL | {"r": (1, 9000)})], "p99", Verdict.TOO_FEW),
        ([(40, USUAL), (5, USUAL | {"r": (1, 9000)})], "p90", Verdict.EXPLAINED),
    ],
)
def test_verdicts(kinds, slow, verdict):
    [root] = explain(made_of(*kinds), slow).roots
    assert root.verdict == verdict
    assert bool(root.causes) == (verdict == Verdict.EXPLAINED)
    assert verdict == Verdict.EXPLAINED or root.summary.startswith(verdict)


@given(st.data())
def test_any_one_path_that_slows_down_is_found(data):
    paths = {"r": (1, 500)}
    for number in range(data.draw(st.integers(0, 12))):
        caller = data.draw(st.sampled_from(list(paths)))
        paths[f"{caller};f{number}"] = (
            data.draw(st.integers(1, 9)),
            data.draw(st.integers(1, 999)),
        )
    path, count = data.draw(st.sampled_from(list(paths))), data.draw(st.integers(1, 100))
    slower = paths | {path: (paths[path][0], paths[path][1] + 10**6)}
    [cause] = explain(made_of((1000, paths), (count, slower))).causes
    assert (cause.path, cause.kind, cause.excess_ns) == (path, Kind.SLOWER, 10**6)
    assert cause.share == pytest.approx(1)


@given(profiles(), st.sampled_from(["p50", "p99", "1ns", "100us"]))
def test_shares_never_exceed_the_whole(profile, slow):
    for root in explain(profile, slow).roots:
        assert sum(cause.share for cause in root.causes) + root.preempted_share < 1.0001
        assert all(cause.share > 0 for cause in root.causes)
        assert max(Counter(cause.node for cause in root.causes).values(), default=1) == 1


def test_a_mean_that_a_few_invocations_make_says_so():
    usual, paused = ({"r;b": (1, ns)} for ns in (20_000, 18_000_000))
    [cause] = explain(made_of((9900, USUAL), (96, USUAL | usual), (4, USUAL | paused))).causes
    assert "97% of that is in 4 invocations, 18.0 ms in each" in cause.detail
    [cause] = explain(made_of((9900, USUAL), (100, USUAL | paused))).causes
    assert "of that is" not in cause.detail
    naps = {"r;b;nap": (1, 1_000_000)}
    groups = (96, USUAL | usual | naps), (4, USUAL | paused | naps)
    causes = {c.path: c.detail for c in explain(made_of((9900, USUAL), *groups)).causes}
    assert "of that is in 4 invocations" in causes["r;b"] and "of that is" not in causes["r;b;nap"]


def test_a_long_path_keeps_the_frame_where_the_change_begins():
    names = ["r", *(f"f{depth}" for depth in range(30))]
    paths = {";".join(names[: depth + 1]): (1, 10) for depth in range(31)}
    usual = dict(list(paths.items())[:15])
    slow = paths | {";".join(names): (1, 500_000)}
    shown = io.StringIO()
    show_explanation(Screen(shown), explain(made_of((9900, usual), (100, slow))))
    assert "that begins at f14" in shown.getvalue()
    assert ("> f14 >" in shown.getvalue(), " more > " in shown.getvalue()) == (True, True)
