"""The statistics of `diff`, on made-up profiles whose noise is seeded."""

import io
import json
from dataclasses import replace

import numpy as np
import orjson
import pytest
from diff_profiles import NESTED, SERVER, listed, made, one_invocation
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import profiles

from deepprof.analysis.diff.comparison import diff
from deepprof.analysis.views import narrowed
from deepprof.errors import DeepprofError
from deepprof.model import profile as model
from deepprof.report.diff import show_diff
from deepprof.report.screen import Screen

GATE = 0.1


def shown(found):
    stream = io.TextIOWrapper(io.BytesIO(), "utf-8")
    show_diff(Screen(stream), found)
    stream.seek(0)
    return stream.read()


# Not hypothesis: a statistical test has an error rate, and its examples change with the source.
@pytest.mark.parametrize("seed", range(40))
def test_drift_pauses_preemptions_and_run_length_are_no_change(seed):
    random = np.random.default_rng(seed)
    first, second = random.choice([50, 300, 3000]), random.choice([50, 3000])
    drift, paths = random.uniform(0.65, 1.55), random.choice(list(SERVER)[:5], seed % 5)
    hits = [(path, int(10 ** random.uniform(3, 8))) for path in paths]
    new = made(count=second, seed=seed + 1, slowdown=drift, stalls=hits, preempted=hits * 20)
    found = diff(made(count=first, seed=seed), new)
    assert (found.roots[0].verdict, found.failures(0.01)) == ("unchanged", [])
    assert found.machine == pytest.approx(drift, rel=0.05)


@pytest.mark.parametrize("drift", [1, 1.4])
@pytest.mark.parametrize(
    ("path", "planted", "kind", "ns"),
    [
        ("root;audit", (1, 3000), "new", 3000),
        ("root;hash", (2, 4000), "called more often", 4000),
        ("root;hash", (1, 6400), "slower per call", 2400),
        ("root;item;copy", (8, 500), "slower per call", 3200),
        ("root;flush", (0.01, 800_000), "slower per call", 6000),
        ("root;flush", (0.05, 200_000), "called more often", 8000),
    ],
)
def test_a_change_is_found_and_so_is_its_undoing(path, planted, kind, ns, drift):
    old = made(count=10_000, stalls=[("root;hash", 10**8)])
    new = made(SERVER | {path: planted}, count=5000, seed=1, slowdown=drift)
    found = diff(old, new)
    assert listed(found.roots[0].causes) == [(path, kind)]
    assert found.roots[0].change_ns == pytest.approx(ns, rel=0.3)
    [failure] = found.failures(GATE)
    assert path in failure
    assert found.failures(1.5) == []

    [undone] = diff(new, old).roots
    assert (undone.verdict, [cause.path for cause in undone.causes.largest]) == ("faster", [path])


@pytest.mark.parametrize("count", [50, 5000])
@pytest.mark.parametrize(("waits", "factor"), [((), 1.6), (("root",), 3)])
def test_the_only_function_getting_slower_is_not_the_machine(count, waits, factor):
    old, drifted, slower = (
        made({"root": (1, ns)}, count, seed=ns, waits=waits, stalls=[("root", 10**7)])
        for ns in (100_000, 120_000, round(factor * 100_000))
    )
    assert diff(old, slower).roots[0].change == pytest.approx(factor - 1, abs=0.1)
    assert ("blocked" in diff(old, slower).roots[0].causes.largest[0].detail) == bool(waits)
    assert diff(old, drifted).failures(GATE) == []
    assert "may be real" in shown(diff(old, drifted))


def test_a_rare_slow_branch_inside_a_function():
    old, new = (
        made({"root": (1, lambda i, ns=ns: np.where(i % 100, 100_000, ns))}, seed=ns)
        for ns in (10**6, 6 * 10**6)
    )
    assert diff(old, new).roots[0].change == pytest.approx(0.46, abs=0.05)


def test_a_uniform_slowdown_is_the_machine_until_it_is_too_large():
    excused, counted = (diff(made(), made(seed=1, slowdown=factor)) for factor in (1.5, 2.2))
    assert "1.50x slower" in excused.notes[0]
    assert (excused.failures(GATE), counted.machine) == ([], 1)
    assert counted.roots[0].change == pytest.approx(1.2, abs=0.1)


def trio(decode=1.0, search=1.0, encode=1.0, build="", unsteady=False, seed=0):
    def times(ns):
        return 1, lambda i: ns * (1 + 0.4 * unsteady * (i % 3))

    parts = {"decode": 3000 * decode, "search": 5000 * search, "encode": 2000 * encode}
    paths = {"root": (1, 20)} | {f"root;{name}": times(ns) for name, ns in parts.items()}
    return steady(paths, build, seed)


def steady(paths, build, seed):
    profile = made(paths, seed=seed, noise=0.005)
    return replace(profile, modules=[model.ModuleInfo("app", build)])


@pytest.mark.parametrize("factors", [(1.6, 1, 1.6), (1.5, 1.5, 1.5), (1, 1.3, 1)])
def test_what_one_run_a_side_cannot_know_is_a_warning(factors):
    found = diff(trio(build="a"), trio(*factors, build="b", seed=1))
    assert (found.failures(GATE), "--vs" in found.doubts(GATE)[0]) == ([], True)


def test_a_mean_that_a_stall_spoilt_does_not_refute_the_machine():
    hits = [("root", 107_449), ("root;parse", 207_239)]
    new = made(count=50, seed=345, slowdown=1.5, stalls=hits, preempted=hits * 20)
    assert diff(made(count=50, seed=344), new).machine == pytest.approx(1.5, rel=0.05)


def test_what_is_put_down_to_the_machine_is_in_the_first_line():
    old, new = trio(build="a", unsteady=True), trio(1.5, 1.5, 1.5, build="b", unsteady=True)
    found = diff(old, new)
    assert (found.failures(GATE), found.doubts(0.6)) == ([], [])
    assert "only because +50% was put down to noise" in found.doubts(GATE)[0]
    assert "+50% was put down" in shown(found).splitlines()[0]
    assert "-33% was put down" in shown(diff(new, old)).splitlines()[0]
    assert diff(new, old).doubts(GATE) == diff(made(), made(seed=1)).doubts(GATE) == []


def test_a_rerun_of_one_build_is_excused_more():
    old, new = (
        replace(made(slowdown=factor), modules=[model.ModuleInfo("app", "a")])
        for factor in (1, 2.2)
    )
    assert not diff(old, new).failures(GATE)
    assert diff(old, replace(new, run=replace(new.run, command=["app", "-x"]))).failures(GATE)


def test_a_function_on_many_paths_is_one_cause_and_no_control():
    def spread(ns):
        paths = {"root": (1, 20_000)}
        for i in range(40):
            paths |= {f"root;f{i}": (1, 50), f"root;f{i};leaf": (1, ns)}
        return made(paths, count=200, seed=ns)

    [cause] = diff(spread(1000), spread(2000)).roots[0].causes.largest
    assert cause.path.endswith(";leaf")
    assert "40 of its paths" in cause.detail
    assert cause.change_ns == pytest.approx(40_000, rel=0.05)


def test_only_the_outermost_of_new_vanished_and_multiplied_paths_is_listed():
    old = made(SERVER | {"root;log": (1, 50), "root;log;write": (1, 50)})
    more = {"root;item": (9, 300), "root;item;copy": (9, 100)}
    new = made(SERVER | more | {"root;hash;a": (1, 3000), "root;hash;a;b": (2, 900)}, count=700)
    [root] = diff(old, new).roots
    assert listed(root.new_paths) == [("root;hash;a", "new")]
    assert root.new_paths.largest[0].change_ns == pytest.approx(4800, rel=0.05)
    assert listed(root.vanished_paths) == [("root;log", "vanished")]
    [count] = [change for change in root.changed_counts.largest if change.certain]
    assert (count.path, count.old_calls, count.new_calls) == ("root;item", 8, 9)


@pytest.mark.parametrize(
    ("copies", "kind", "ns"),
    [(96, "called less often", -32_000), (160, "called more often", 32_000)],
)
def test_a_changed_count_under_another_gets_only_its_own_effect(copies, kind, ns):
    old = made(SERVER | {"root;item;copy": (32, 1000)})
    new = made(SERVER | {"root;item": (32, 300), "root;item;copy": (copies, 1000)}, seed=1)
    [root] = diff(old, new).roots
    assert listed(root.causes) == [("root;item", "called more often"), ("root;item;copy", kind)]
    expected = [24 * (300 + 4 * 1000), ns]
    assert [cause.change_ns for cause in root.causes.largest] == pytest.approx(expected, rel=0.05)
    assert root.change_ns == pytest.approx(sum(expected), rel=0.05)


def test_a_path_too_rare_to_judge_is_shown_but_not_counted():
    found = diff(made(), made(SERVER | {"root;rotate": (0.002, 10**7)}, seed=1))
    [change] = found.roots[0].new_paths.largest
    assert (change.path, change.certain, found.failures(GATE)) == ("root;rotate", False, [])
    assert "may be chance" in shown(found)


@pytest.mark.parametrize(
    "changed",
    [
        {"root": (1, 9000), "root;renamed": (1, 3500)},
        {"root": (1, 9000), "root;part": (2, 1500)},
        {"root": (1, 7200), "root;part": (1, 3000), "root;outlined": (1, 1800)},
    ],
)
def test_time_that_only_moved_is_no_regression(changed):
    old, new = made({"root": (1, 9000), "root;part": (1, 3000)}), made(changed, seed=1)
    assert diff(old, new).roots[0].verdict == diff(new, old).roots[0].verdict == "unchanged"
    assert diff(old, new).doubts(GATE) == diff(new, old).doubts(GATE) == []


@pytest.mark.parametrize(
    ("depth", "excludes"), [(0, []), (1, []), (None, ["refill"]), (None, ["item", "flush"])]
)
def test_what_one_side_did_not_record_is_no_change(depth, excludes):
    whole, part = made(NESTED, 10_000), narrowed(made(NESTED, 10_000, seed=1), depth, excludes)
    for found in (diff(whole, part), diff(part, whole)):
        [root] = found.roots
        assert root.verdict == "unchanged"
        assert root.causes.largest == root.new_paths.largest == root.vanished_paths.largest == []
        assert "--depth" in found.notes[0]
    slower = narrowed(made(NESTED | {"root;hash": (1, 16_000)}, seed=1), depth, excludes)
    assert diff(whole, slower).failures(GATE)


@pytest.mark.parametrize("counted", [(0,), (1,), (0, 1)])
def test_a_hidden_callee_of_a_caller_that_was_only_counted(counted):
    sides = made(NESTED, 10_000), narrowed(made(NESTED, 10_000, seed=1), 1, [])
    for tables in (sides[i].tables for i in counted):
        cache = np.flatnonzero(tables.nodes["parent"] == 0)[-1]
        tables.nodes["untimed"][cache] = 9000
        own = tables.cells["node"] == cache
        tables.cells["total_ns"][own] = 50 * tables.cells["calls"][own]
    assert diff(*sides).roots[0].causes.largest == diff(*sides[::-1]).roots[0].causes.largest == []


@pytest.mark.parametrize("ns", [30, 3000])
def test_a_call_that_deepens_the_tree_is_still_new(ns):
    old, new = made(), made(SERVER | {"root;item;copy;check": (8, ns / 8)}, seed=1, slowdown=0.9)
    assert listed(diff(old, new).roots[0].new_paths) == [("root;item;copy;check", "new")]
    assert listed(diff(new, old).roots[0].vanished_paths) == [("root;item;copy;check", "vanished")]


def test_polling_until_a_deadline_is_no_regression():
    def polling(calls):
        profile = made({"root": (1, 10), "root;poll": (calls, 50_000 / calls)})
        profile.tables.cells["calls"][-1] += 1
        return profile

    [root] = diff(polling(1000), polling(1200)).roots
    assert root.verdict == "unchanged"
    assert not any(change.certain for change in root.changed_counts.largest)


def test_waiting_that_comes_with_preemptions_is_excused():
    def locking(wait_ns, **options):
        lock = {"root;lock": (1, lambda i: np.where(i % 20, 50, wait_ns))}
        return made(SERVER | lock, waits=["root;lock"], **options)

    assert diff(locking(50), locking(200_000)).failures(GATE)
    crowded = locking(200_000, preempted=[("root;hash", 10**6)] * 40)
    assert not diff(locking(50), crowded).failures(GATE)


def test_the_correction_may_differ_between_runs():
    def corrected(scale):
        profile = made({"root": (1, 2000), "root;tiny": (100, 25)})
        for rows in (profile.tables.nodes, profile.tables.cells):
            each_ns = np.where(rows["total_ns"] > 100 * rows["calls"], 1000, 5)
            rows["overhead_ns"] = rows["calls"] * each_ns * scale
        return profile

    [root] = diff(corrected(2), corrected(1)).roots
    assert root.new.mean_ns > 1.3 * root.old.mean_ns
    assert root.verdict == "unchanged"


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("_ZL4worki.llvm.123", "_ZL4worki.llvm.98765", True),
        ("work.part.0", "work", True),
        ("work.cold.1", "work.cold.2", True),
        ("_ZZ4mainENK3$_0clEv", "_ZZ4mainENK3$_1clEv", True),
        ("_ZZ3foovENKUlvE_clEv", "_ZZ3foovENKUlvE0_clEv", True),
        ("_Z4worki", "_Z4workd", False),
        ("work.cold", "work", False),
        ("work1", "work2", False),
    ],
)
def test_functions_are_matched_by_name(old, new, same):
    sides = (made({"root": (1, 100), f"root;{name}": (1, 100)}, 20) for name in (old, new))
    [root] = diff(*sides).roots
    assert len(root.new_paths.largest) == len(root.vanished_paths.largest) == (not same)


def test_roots_that_one_side_has():
    def rooted(*symbols):
        count = len(symbols)
        return one_invocation(symbols, np.full(count, -1), np.arange(count), np.full(count, 99))

    found = diff(rooted("gone", "_Z3bari"), rooted("_Z3baril", "fresh"))
    assert ([r.name for r in found.roots], found.only_old, found.only_new) == (
        ["bar"],
        ["gone"],
        ["fresh"],
    )
    for other in (rooted("other"), rooted()):
        with pytest.raises(DeepprofError, match=r"(?s)no root in common.*gone"):
            diff(rooted("gone"), other)
    many = rooted(*(f"root{i}" for i in range(80)))
    assert (len(diff(many, many).roots), diff(many, many).roots_left_out) == (50, 30)


def test_the_output_is_bounded_for_deep_and_wide_trees():
    depth, width = 20_000, 500
    parent = np.concatenate([np.arange(depth) - 1, np.full(width, depth - 1)])
    function = np.concatenate([np.arange(depth) % 2, 2 + np.arange(width)])
    symbols = ["even", "odd", *(f"\x1b[31m{i}" for i in range(width))]
    old, new = (
        one_invocation(symbols[: 2 + n - depth], parent[:n], function[:n], np.full(n, 1000))
        for n in (depth, depth + width)
    )
    found = diff(old, new)
    paths, text = found.roots[0].new_paths, shown(found)
    assert (len(paths.largest), paths.left_out, paths.left_out_ns) == (20, 480, 480_000)
    assert paths.largest[0].path.startswith("even;… 19,936 more;")
    assert len(orjson.dumps(found)) < 30_000
    assert len(text.splitlines()) < 40
    assert "more" in text
    assert "\x1b" not in text


def test_a_single_invocation_is_allowed_one_pause():
    def chain(ns, paused=0):
        own = np.append(np.full(999, ns), ns + paused)
        return one_invocation(["a", "b"], np.arange(1000) - 1, np.arange(1000) % 2, own)

    assert not diff(chain(10_000), chain(10_000, paused=9 * 10**6)).failures(GATE)
    assert diff(chain(10_000), chain(50_000)).roots[0].change == pytest.approx(4)


@settings(max_examples=60)
@given(profiles(), profiles(), st.booleans())
def test_any_two_profiles_give_an_answer_or_a_refusal(old, new, same_names):
    new = replace(new, functions=old.functions) if same_names else new
    try:
        itself, found = diff(old, old), diff(old, new)
    except DeepprofError as error:
        assert "no root in common" in str(error)
        return
    assert {(root.change, len(root.new_paths.largest)) for root in itself.roots} == {(0, 0)}
    assert all(np.isfinite(root.change) for root in found.roots)
    assert json.loads(orjson.dumps(found))["roots"]
    assert shown(found)
