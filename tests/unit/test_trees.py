"""The array code for trees, against the obvious way of working out the same things."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import KEEP, node_tables, paths_of, tables

from deepprof.analysis.recursion import fold_recursion
from deepprof.analysis.summary import function_totals
from deepprof.model import histogram, kernels, tree
from deepprof.model.merge import merge, restrict


def sums(parts, name, column, key=None):
    totals = Counter()
    for part in parts:
        paths, rows = paths_of(part.nodes), getattr(part, name)
        for index, row in enumerate(rows):
            node = index if name == "nodes" else row["node"]
            totals[paths[node], key and int(row[key])] += int(row[column])
    return totals


@given(st.lists(tables(), min_size=1, max_size=4), st.integers(0, 4))
def test_merging_adds_up_equal_paths_in_any_grouping(parts, cut):
    merged = merge([merge(parts[cut:], KEEP), merge(parts[:cut], KEEP)], KEEP)
    paths = paths_of(merged.nodes)
    assert len(set(paths)) == len(paths)
    for measure in (
        ("nodes", "calls"),
        ("nodes", "total_ns"),
        ("cells", "total_ns", "band"),
        ("histogram", "count", "bucket"),
        ("nodes", "samples"),
        ("inside", "running_ns", "text"),
        ("inside", "blocked_ns", "band"),
        ("meanwhile", "running_ns", "thread"),
        ("untraced", "blocked_ns", "text"),
    ):
        assert sums([merged], *measure) == sums(parts, *measure)
    for root in np.flatnonzero(merged.nodes["parent"] < 0):
        durations = sorted(
            int(timeline["duration_ns"])
            for part in parts
            for timeline in part.timelines
            if paths_of(part.nodes)[timeline["node"]] == paths[root]
        )
        kept = merged.timelines["duration_ns"][merged.timelines["node"] == root]
        assert sorted(kept) == durations[-KEEP.slowest :]
    assert (merged.calls["duration_ns"] == merged.timelines["duration_ns"]).all()


@given(tables(), st.integers(0, 3))
def test_restricting_keeps_the_rest_as_it_was(part, depth):
    cut = restrict(part, tree.depths(part.nodes["parent"]) <= depth)
    whole = sums([part], "cells", "total_ns")
    assert sums([cut], "cells", "total_ns") == {
        k: v for k, v in whole.items() if len(k[0]) <= depth + 1
    }


@given(node_tables())
def test_function_totals_count_recursion_once(nodes):
    expected = Counter()
    for path, total in zip(paths_of(nodes), nodes["total_ns"].tolist(), strict=True):
        expected[path[-1]] += total * (path[-1] not in path[:-1])
    totals = function_totals(nodes)
    assert dict(totals[["function", "total_ns"]].tolist()) == dict(expected)
    assert totals["self_ns"].sum() == nodes["total_ns"][nodes["parent"] < 0].sum()


@given(tables())
def test_folding_recursion_changes_no_functions_totals(part):
    nodes = merge([part], KEEP).nodes
    folded = fold_recursion(nodes).nodes
    assert function_totals(folded).tolist() == function_totals(nodes).tolist()
    assert not any(len(path) > 3 and len(set(path[-4:])) == 1 for path in paths_of(folded))


@given(node_tables(), st.randoms())
def test_totals_are_raised_no_further_than_to_cover_the_children(nodes, chance):
    short = np.array([chance.randint(0, total) for total in nodes["total_ns"].tolist()])
    raised = tree.covering_children(nodes["parent"], short)
    own = tree.self_time(nodes["parent"], raised)
    assert ((own >= 0) & (raised >= short) & ((raised == short) | (own == 0))).all()


@given(node_tables(), st.randoms())
def test_estimates_give_way_to_what_was_measured(nodes, chance):
    parent, measured = nodes["parent"], nodes["total_ns"]
    estimated = np.array([p >= 0 and chance.random() < 0.5 for p in parent.tolist()])
    least = np.where(estimated, 0, measured)
    total = tree.fitted(parent, least, np.where(estimated, measured * chance.randint(0, 3), least))
    assert (tree.self_time(parent, total) >= 0).all()
    assert (total == measured)[~estimated].all()
    assert (tree.fitted(parent, least, measured) == measured).all()


def test_compiled_kernels_agree_with_plain_ones(monkeypatch):
    chance = np.random.default_rng(1)
    parent = (chance.random(5000) ** 0.1 * np.arange(1, 5001)).astype(np.int64) - 1
    label = chance.integers(0, 3, 5000)
    functions = (tree.number_paths, tree.outermost, tree.covering_children, tree.side_by_side)

    def results():
        return [f(parent, label).tolist() for f in functions] + [
            tree.nearest_marked(parent, label == 0).tolist(),
            tree.fitted(parent, label, label * 7 % 5).tolist(),
        ]

    plain = results()
    monkeypatch.setattr(kernels, "COMPILE_ABOVE", 0)
    assert results() == plain


@given(st.lists(st.integers(0, 2**48), min_size=1), st.sampled_from([0.01, 0.5, 0.9, 0.99]))
def test_percentiles_are_good_to_half_a_percent(durations, share):
    buckets, counts = np.unique([histogram.bucket_of(ns) for ns in durations], return_counts=True)
    true = sorted(durations)[math.ceil(round(share * len(durations), 6)) - 1]
    assert histogram.percentile(histogram.middles(buckets), counts, share) == pytest.approx(
        true, rel=0.005
    )


def test_the_runtime_uses_the_file_formats_buckets():
    from deepprof.record.shared.layout import runtime

    ours = (histogram.BUCKET_BITS, histogram.BAND_BUCKETS, histogram.BANDS)
    assert ours == (runtime.DP_BUCKET_BITS, runtime.DP_BAND_BUCKETS, runtime.DP_BANDS)
