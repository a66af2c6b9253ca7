"""From the timed calls and the samples to every path's time, on tables that are made by hand."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepprof.model import histogram, tree
from deepprof.model.correction import measured_histogram, true_ns
from deepprof.model.merge import by_node_and
from deepprof.model.profile import BUCKET, CELL, NODE, WAIT, Costs, Function, Tables, table
from deepprof.model.validation import check_tables
from deepprof.record.caveats import slowed_roots
from deepprof.record.samples.evidence import DISTURBED, FOUND, IN_HOOK, RUNNING, Evidence
from deepprof.record.samples.true_times import modelled_costs, with_true_times

PERIOD, COST = 1_000_000, 20_000


def band_of(ns):
    return histogram.bucket_of(ns) // histogram.BAND_BUCKETS


def recorded(groups, parent=(-1, 0, 0)):
    """Each group is a number of invocations and their duration. Each makes 10 untimed calls of
    every other node."""
    cells = [
        (
            node,
            band_of(ns),
            count * (10 if node else 1),
            count * ns * (not node),
            0,
            10 * count * bool(node),
        )
        for node in range(len(parent))
        for count, ns in groups
    ]
    cells = np.array(cells, CELL)
    sums = {
        c: tree.sums_by(cells["node"], cells[c], len(parent))
        for c in ("calls", "total_ns", "untimed")
    }
    buckets = [(0, histogram.bucket_of(ns), count, count, ns, ns) for count, ns in groups]
    nodes = table(NODE, parent=parent, function=range(len(parent)), **sums)
    return Tables(
        nodes=nodes, cells=cells, histogram=np.array([(*row, 0) for row in buckets], BUCKET)
    )


def found(*rows):
    """Each is a node, an invocation's duration, a state and a number of samples."""
    return np.array(
        [(node, band_of(ns), state, -1, 0, n * PERIOD, n) for node, ns, state, n in rows], FOUND
    )


def test_samples_divide_a_timed_call_and_those_in_hooks_are_taken_off():
    samples = found(
        (0, 10**6, RUNNING, 100),
        (1, 10**6, RUNNING, 200),
        (2, 10**6, RUNNING, 400),
        (0, 10**6, IN_HOOK, 300),
    )
    tables, costs = with_true_times(
        recorded([(1000, 10**6)]), Evidence(samples, period_ns=PERIOD), modelled_costs(50_000)
    )
    assert tables.nodes["total_ns"][0] == 10**9
    assert true_ns(tables.nodes)[1:] == pytest.approx([2e8, 4e8], rel=0.1)
    assert costs.scale_measured


def test_a_slow_band_goes_by_its_own_samples():
    usual = [(node, 10**6, RUNNING, 500) for node in (1, 2)]
    samples = found(*usual, (2, 50 * 10**6, RUNNING, 100))
    tables, _ = with_true_times(
        recorded([(1000, 10**6), (2, 50 * 10**6)]), Evidence(samples, period_ns=PERIOD), Costs()
    )
    slow = tables.cells[tables.cells["band"] == band_of(50 * 10**6)]
    assert slow["total_ns"][2] > 0.9 * slow["total_ns"][0]


def with_untraced(tables, count, ns):
    row = np.array([(0, histogram.bucket_of(ns), count, 0, ns, ns, 0)], BUCKET)
    return replace(tables, histogram=by_node_and(np.concatenate([tables.histogram, row]), "bucket"))


LENT = found((1, 10**6, RUNNING, 100), (2, 10**6, RUNNING, 300))


@pytest.mark.parametrize(
    ("own", "untraced_ns", "sees_kernel", "shares"),
    [
        (0, 10**6, True, [0.25, 0.75]),
        (0, 10**6, False, [0.125, 0.375]),
        (100, 10**6, True, [1, 0]),
        (21, 10**6, True, [0.25, 0.7]),
        (0, 1000, True, [0.014, 0.014]),
    ],
    ids=[
        "none of its own",
        "half unseen",
        "enough of its own",
        "its own cover little",
        "too short to claim samples",
    ],
)
def test_untraced_invocations_lend_their_samples(own, untraced_ns, sees_kernel, shares):
    before = with_untraced(recorded([(100, 10**6)]), 800, untraced_ns)
    evidence = Evidence(
        found((1, 10**6, RUNNING, own)), period_ns=PERIOD, lent=LENT, sees_kernel=sees_kernel
    )
    tables, _ = with_true_times(before, evidence, Costs())
    assert tables.nodes["total_ns"][0] == 10**8
    assert true_ns(tables.nodes)[1:] / 10**8 == pytest.approx(shares, abs=0.02)


@pytest.mark.parametrize(("untraced_ns", "warned"), [(300_000, True), (900_000, False)])
def test_recorded_invocations_that_are_much_slower_are_warned_of(untraced_ns, warned):
    tables = with_untraced(recorded([(100, 10**6)]), 800, untraced_ns)
    said = " ".join(slowed_roots(tables, [Function("serve", "serve()")]))
    assert ("of serve took 3.3 times as long" in said) == bool(said) == warned


def test_invocations_that_a_sample_held_up_leave_the_tail():
    short, held_up = 1_000, 1_000 + COST
    before = recorded([(1_000_000, short), (1010, held_up)])
    disturbed = np.array([(0, True, histogram.bucket_of(held_up), 1, 1000)], DISTURBED)
    evidence = Evidence(
        found((1, held_up, RUNNING, 1000)), disturbed, period_ns=PERIOD, cost_ns=COST
    )
    tables, _ = with_true_times(before, evidence, Costs())
    tail = tables.histogram[tables.histogram["bucket"] > histogram.bucket_of(2 * short)]
    assert (tail["count"].sum(), tables.histogram["count"].sum()) == (10, 1_001_010)
    slow = tables.cells[tables.cells["band"] == band_of(held_up)]
    assert slow["calls"].tolist() == [10, 100, 100]
    assert slow["total_ns"][0] == pytest.approx(10 * held_up, rel=0.02)
    assert tables.nodes["calls"].tolist() == before.nodes["calls"].tolist()


@pytest.mark.parametrize("staying", [0, 1])
def test_a_band_that_they_all_leave_keeps_no_waits(staying):
    short, held_up = 1_000, 20_000 + COST
    waits = table(WAIT, band=[band_of(short), band_of(held_up)], preempted_ns=[500, 19_000])
    before = replace(recorded([(1000, short), (1 + staying, held_up)]), waits=waits)
    disturbed = np.array([(0, True, histogram.bucket_of(held_up), 1, 1)], DISTURBED)
    evidence = Evidence(found((1, held_up, RUNNING, 1)), disturbed, period_ns=PERIOD, cost_ns=COST)
    tables, _ = with_true_times(before, evidence, Costs())
    assert (band_of(held_up) in tables.cells["band"]) == staying
    assert tables.waits["preempted_ns"].tolist() == [500, 19_000][: 1 + staying]


@given(st.data())
def test_any_samples_give_a_tree_whose_bands_add_up(data):
    parent = [
        -1,
        *(data.draw(st.integers(0, node)) for node in range(data.draw(st.integers(0, 6)))),
    ]
    durations = data.draw(
        st.lists(st.sampled_from([300, 25_000, 10**6, 10**9]), min_size=1, unique=True)
    )
    before = recorded([(data.draw(st.integers(1, 1000)), ns) for ns in sorted(durations)], parent)
    one = st.tuples(
        st.integers(0, len(parent) - 1),
        st.sampled_from(durations),
        st.sampled_from([RUNNING, IN_HOOK]),
        st.integers(1, 500),
    )
    samples = data.draw(st.lists(one, max_size=8))
    disturbed = np.array(
        [(0, True, histogram.bucket_of(ns), 1, n) for _, ns, _, n in samples], DISTURBED
    )
    lent = found(*data.draw(st.lists(one, max_size=4)))
    evidence = Evidence(found(*samples), disturbed, period_ns=PERIOD, cost_ns=COST, lent=lent)
    tables, _ = with_true_times(before, evidence, modelled_costs(25))
    check_tables(tables, len(parent))
    assert (tree.self_time(tables.nodes["parent"], true_ns(tables.nodes)) >= 0).all()
    assert tables.histogram["count"].sum() == before.histogram["count"].sum()
    assert (
        measured_histogram(tables)[["bucket", "count"]].tolist()
        == before.histogram[["bucket", "count"]].tolist()
    )
    for column in (lambda rows: rows["calls"], true_ns):
        banded = tree.sums_by(tables.cells["node"], column(tables.cells), len(parent))
        assert banded.tolist() == column(tables.nodes).tolist()


@pytest.mark.parametrize("warm_ns", [5_000, 80_000])
def test_the_costly_hooks_of_slow_invocations_are_not_taken_off_the_fast_ones(warm_ns):
    """A quarter of a fast invocation is hooks, and nine tenths of a slow one."""
    held_up_ns, cold_ns = warm_ns + COST, 4_000_000
    tables = recorded([(40 * PERIOD // warm_ns, warm_ns), (40, held_up_ns), (500, cold_ns)])
    samples = found(
        (1, held_up_ns, RUNNING, 30),
        (0, held_up_ns, IN_HOOK, 10),
        (1, cold_ns, RUNNING, 200),
        (0, cold_ns, IN_HOOK, 1800),
    )
    disturbed = np.array([(0, 1, histogram.bucket_of(held_up_ns), 1, 40)], DISTURBED)
    evidence = Evidence(samples, disturbed, period_ns=PERIOD, cost_ns=COST)
    cells = with_true_times(tables, evidence, modelled_costs(50))[0].cells
    shares = {
        row["band"]: row["overhead_ns"] / row["total_ns"] for row in cells[cells["node"] == 0]
    }
    assert shares[band_of(warm_ns)] == pytest.approx(0.25, abs=0.06)
    assert shares[band_of(cold_ns)] == pytest.approx(0.9, abs=0.02)
