"""`diff` with several runs a side, on made-up runs of a machine whose speed comes and goes."""

import re
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from diff_profiles import SERVER, listed, made, one_invocation

from deepprof.analysis.diff.comparison import compare
from deepprof.errors import DeepprofError
from deepprof.export.html.diff import _Frames
from deepprof.report.diff import headline

GATE = 0.1
USUAL = {path: cost for path, cost in SERVER.items() if path != "root;flush"}
WHOLE_NS = sum(calls * ns for calls, ns in USUAL.values())


def runs(changed, seed, count=10, scatter=0.1, slowdown=1.0, turns=True, usual=USUAL):
    """Each run has a speed of its own, and each function in it one more."""
    random, sides = np.random.default_rng(seed), ([], [])
    for turn in range(count):
        for side, costs in enumerate((usual, usual | changed)):
            paths = {p: (n, ns * random.lognormal(0, 0.02)) for p, (n, ns) in costs.items()}
            speed = random.lognormal(0, scatter) * slowdown**side
            profile = made(paths, 20, random.integers(2**31), speed)
            second = 2 * turn + side if turns else side * count + turn
            started = datetime.fromtimestamp(second + 1, UTC).isoformat()
            sides[side].append(replace(profile, run=replace(profile.run, started=started)))
    return compare(*sides).diff


def test_unchanged_code_passes_and_its_interval_holds_zero():
    found = [runs({}, seed) for seed in range(50)]
    assert sum(bool(one.failures(GATE)) for one in found) <= 1
    assert sum(one.roots[0].measured.includes(0) for one in found) >= 44


@pytest.mark.parametrize("path", ["root;hash", "root;item;copy"])
def test_a_regression_of_15_percent_is_caught_and_blamed(path):
    calls, ns = USUAL[path]
    found = [runs({path: (calls, ns + 0.15 * WHOLE_NS / calls)}, seed) for seed in range(20)]
    caught = [one for one in found if path in "".join(one.failures(GATE))]
    assert len(caught) >= 19
    assert sum(one.roots[0].low <= 0.15 <= one.roots[0].high for one in found) >= 17
    cause = caught[0].roots[0].causes.largest[0]
    assert cause.low_ns < cause.change_ns < cause.high_ns


@pytest.mark.parametrize("turns", [True, False])
def test_a_slowdown_of_all_the_code_is_not_the_machine(turns):
    found = runs({}, 1, scatter=0.03, slowdown=1.2, turns=turns)
    assert found.roots[0].change == pytest.approx(0.2, abs=0.05)
    assert (len(found.failures(GATE)), found.machine) == (1, 1)
    assert any("take turns" in note for note in found.notes) != turns


def test_runs_that_cannot_decide_say_how_many_more_would():
    only = {"root": (1, 1000)}
    found = runs({}, 2, count=4, scatter=0.1, usual=only)
    assert (found.failures(GATE), "more runs a side would" in found.doubts(GATE)[0]) == ([], True)
    assert runs({}, 2, count=60, scatter=0.1, usual=only).doubts(GATE) == []


def test_the_gate_on_counts():
    found = runs({"root;item;copy": (9, 100)}, 3, count=2)
    assert listed(found.roots[0].changed_counts) == [("root;item;copy", "called more often")]
    assert "root;item;copy is called 12.5% more often" in found.call_failures(0)[0]
    assert found.call_failures(0.13) == runs({}, 3, count=2).call_failures(0) == []
    found = compare([made(USUAL)], [made(USUAL | {"root;log": (4, 1)})]).diff
    assert "21.1% more calls" in found.call_failures(0.2)[0]


def test_a_run_that_is_given_twice_is_refused():
    with pytest.raises(DeepprofError, match="twice"):
        compare([made(), made()], [made(seed=1), made(seed=2)])


def test_with_one_run_a_side_the_gate_takes_counts_as_they_are():
    old, new = (made(USUAL | {"root;rare": (share, 10)}) for share in (0.05, 0.07))
    assert "root;rare is called" in compare([old], [new]).diff.call_failures(0.01)[0]


def test_a_root_that_one_run_lacks_is_never_dropped_in_silence():
    both, lone = {"root": (1, 1000), "other": (1, 1000)}, {"other": (1, 1000)}
    old = [made(both, seed=seed) for seed in range(3)]
    new = [made(costs, seed=seed) for seed, costs in enumerate((both, lone, both), 3)]
    found = compare(old, new).diff
    assert found.only_old == []
    assert (
        "root is not compared, since it has no finished invocation in new run 2"
        in found.doubts(GATE)[-1]
    )


def stalling(stalls, seeds):
    return [made(USUAL, 200, seed, stalls=[("root;parse", 600_000)] * stalls) for seed in seeds]


@pytest.mark.parametrize(("before", "after"), [(0, 1), (0, 3), (1, 3)])
def test_a_stall_that_recurs_is_a_change(before, after):
    found = compare(stalling(before, range(10)), stalling(after, range(10, 20))).diff
    assert "most of all root;parse " in found.failures(GATE)[0]
    assert found.roots[0].change_ns == pytest.approx(3000 * (after - before), rel=0.05)


def test_a_stall_in_one_run_of_ten_is_none():
    new = stalling(0, range(10, 19)) + stalling(3, [19])
    assert compare(stalling(0, range(10)), new).diff.roots[0].verdict == "unchanged"


def test_a_stall_in_a_path_of_its_own_is_not_in_the_base():
    paths = [USUAL | {"root;reconnect": (1, 1_000_000)}] + [USUAL] * 9
    old = [made(own, 200, seed) for seed, own in enumerate(paths)]
    new = [made(USUAL | {"root;hash": (1, 6000)}, 200, seed) for seed in range(10, 20)]
    [root] = compare(old, new).diff.roots
    assert (root.base_ns, root.change_ns) == pytest.approx((WHOLE_NS, 2000), rel=0.03)
    assert (root.stalled, root.most_stalled) == (0, "")


def test_one_run_a_side_says_that_stalls_are_left_out():
    found = compare(stalling(0, [0]), stalling(3, [1])).diff
    assert found.roots[0].stalled == pytest.approx(9000 / WHOLE_NS, rel=0.05)
    assert (found.failures(GATE), "was left out" in found.doubts(GATE)[0]) == ([], True)
    assert "was left out" in headline(found.roots[0])
    assert any("very long calls, above all of root;parse" in note for note in found.notes)


def one_far_out(new_runs):
    def run(seed, ns):
        return made(USUAL | {"root;hash": (1, ns)}, 200, seed)

    old = [run(seed, 4000 if seed else 24_000) for seed in range(10)]
    return compare(old, [run(10 + seed, 6000) for seed in range(new_runs)])


def test_a_run_far_out_hides_nothing_from_a_single_new_one():
    assert "most of all root;hash " in one_far_out(1).diff.failures(GATE)[0]


def test_a_change_has_one_size_everywhere():
    comparison = one_far_out(10)
    [root] = comparison.diff.roots
    [cause] = root.causes.largest
    sizes = re.match(r"from (\S+) us to (\S+) us", cause.detail).groups()
    assert [*map(float, sizes)] == pytest.approx([4, 6], abs=0.03)
    frames = {one["name"]: one["ns"] for one in _Frames(comparison.effects).under(0, root)}
    assert frames["root"] == pytest.approx([root.base_ns, root.base_ns + root.change_ns], abs=1)
    assert frames["hash"][1] - frames["hash"][0] == pytest.approx(cause.change_ns, abs=1)
    assert root.change_ns == pytest.approx(cause.change_ns, rel=0.02)


def test_a_regression_in_a_few_runs_is_a_doubt():
    old = [made({"root": (1, 1000)}, seed=seed) for seed in range(10)]
    new = [made({"root": (1, 9000 if seed < 12 else 1000)}, seed=seed) for seed in range(10, 20)]
    found = compare(old, new).diff
    assert (found.failures(GATE), "slowest runs are left out" in found.doubts(GATE)[0]) == (
        [],
        True,
    )


@pytest.mark.parametrize("file", ["b.c", ""])
def test_static_roots_of_one_name_are_told_apart_by_their_files(file):
    def run(folder, ns):
        both = one_invocation(["helper", "second"], *np.array([[-1, -1], [0, 1], [10**9, ns]]))
        files = {"helper": f"{folder}/a.c", "second": file and f"{folder}/{file}"}
        named = {"name": "helper", "signature": "helper"}
        functions = [replace(one, **named, file=files[one.name]) for one in both.functions]
        return replace(both, functions=functions)

    roots = compare([run("/old", 10**9)], [run("/new", 3 * 10**9)]).diff.roots
    assert len(roots) == 1 + bool(file)
    if file:
        assert [root.change for root in roots] == pytest.approx([2, 0])
        assert roots[0].causes.largest[0].file == "/new/b.c"
