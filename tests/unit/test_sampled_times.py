"""How reports, exports and the API show what samples found, and how sure they say a time is."""

import io
import json
import re
from collections import Counter
from dataclasses import replace

import pytest
import strategies
from export_readers import exported, time_by_path
from hypothesis import given
from hypothesis import strategies as st
from sampled_profiles import MS, ODD, as_in_version_1, sampled, without_samples

import deepprof
from deepprof.analysis.views import narrowed
from deepprof.api.profile import Profile
from deepprof.model.correction import uncorrected
from deepprof.model.profile import ALL_BANDS, InsideKind
from deepprof.report import as_json, call_tree, terminal
from deepprof.report.screen import Screen


def shown(profile, show=terminal.show_tree, *options, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    show(Screen(stream), profile, *options or ("total", call_tree.REPORT))
    stream.seek(0)
    return stream.read()


def cells(text, name):
    """Those of its row that are not empty."""
    [row] = re.findall(rf"^(.*%)[ !]  [│├└ ]*{re.escape(name)}$", text, re.MULTILINE)
    return re.split(" {2,}", row.strip())


def reported(profile):
    stream = io.BytesIO()
    as_json.write_json(stream, profile, "total")
    return json.loads(stream.getvalue())


def folded(profile, **options):
    lines = exported(profile, "folded", **options).decode().split("\n")[:-1]
    return [(path, int(value)) for path, value in (line.rsplit(" ", 1) for line in lines)]


def test_the_json_divides_self_time_and_says_what_is_rough():
    document = reported(sampled())
    nodes = document["nodes"]
    assert [node["inside"] for node in nodes] == [
        [{"name": ODD, "kind": "inlined", "self_ns": 10 * MS}],
        [
            {"name": "memcpy", "kind": "library", "self_ns": 30 * MS},
            {"name": "scan", "kind": "inlined", "self_ns": 2 * MS},
        ],
        [{"name": "fdatasync", "kind": "library", "self_ns": 96 * MS}],
        [],
        [],
    ]
    assert [node["samples"] for node in nodes] == [38, 60, 5, 2, 0]
    in_sql = deepprof.sql("select name, rough from nodes", Profile(sampled()))
    for rows in (nodes, document["functions"], reported(uncorrected(sampled()))["nodes"], in_sql):
        assert [row["name"] for row in rows if row["rough"]] == ["rare", "unseen"]


def test_the_api_agrees_with_the_json():
    nodes = reported(sampled())["nodes"]
    for node in Profile(sampled()).tree.walk():
        assert [vars(part) for part in node.inside] == nodes[node.id]["inside"]
        assert (node.samples, node.rough) == (nodes[node.id]["samples"], nodes[node.id]["rough"])


def test_parts_that_exceed_the_self_time_shrink_alike():
    parts = [
        (1, ALL_BANDS, InsideKind.LIBRARY, name, ms, ms) for name, ms in (("a", 40), ("b", 20))
    ]
    assert [part["self_ns"] for part in reported(sampled(parts))["nodes"][1]["inside"]] == [
        40 * MS,
        20 * MS,
    ]


def test_the_tree_has_rows_without_calls_and_a_column_for_blocked_time():
    text = shown(sampled())
    assert re.search(r"calls +total +self +blocked +share +function", text)
    assert cells(text, "serve") == ["100", "200 ms", "~38.0 ms", "95.0 ms", "100.0%"]
    assert cells(text, "fdatasync [library]") == ["~96.0 ms", "95.0 ms", "48.0%"]
    assert cells(text, "memcpy [library]") == ["~30.0 ms", "15.0%"]
    assert cells(text, "scan [inlined]") == ["?2.00 ms", "1.0%"]
    assert "not counted calls" in text
    assert "\x1b" not in text
    assert cells(shown(sampled(), terminal.show_flat, "self"), "flush")[3] == "95.0 ms"
    assert cells(shown(sampled(), terminal.show_callers, [2], "self"), "serve")[3] == "95.0 ms"

    profile = sampled()
    profile.tables.waits["blocked_ns"] = 0
    assert "blocked" not in shown(profile)


@pytest.mark.parametrize(
    ("profile", "totals", "legend"),
    [
        (sampled, ["~60.0 ms", "?2.00 ms", "?"], "from stack samples; ? rough: under 10 samples"),
        (without_samples, ["≥60.0 ms", "≥2.00 ms", "-"], "≥ a lower bound"),
        (as_in_version_1, ["~60.0 ms", "~2.00 ms", "-"], "~ estimated from a sample of the calls"),
    ],
)
def test_a_mark_says_what_an_untimed_calls_time_rests_on(profile, totals, legend):
    for text in (
        shown(profile()),
        shown(uncorrected(profile())),
        shown(profile(), terminal.show_flat, "self"),
    ):
        assert [cells(text, name)[1] for name in ("parse", "rare", "unseen")] == totals
        assert legend in text
        assert "~0 ns" not in text
    assert shown(profile(), encoding="ascii").isascii()


def test_an_estimate_of_next_to_nothing_has_no_figure():
    profile = sampled(inside=[])
    profile.tables.nodes["total_ns"][0] = 162 * MS + 99
    profile.tables.nodes["total_ns"][4] = 99
    assert cells(shown(profile), "serve")[1:3] == ["162 ms", "?"]
    assert cells(shown(profile), "unseen")[:3] == ["100", "?", "?"]


@pytest.mark.parametrize(("measured", "words"), [(True, "for each path"), (False, "only modelled")])
def test_the_legend_says_how_the_hooks_cost_is_known(measured, words):
    profile = sampled()
    profile.tables.nodes["overhead_ns"][0] = 30 * MS
    run = replace(profile.run, costs=replace(profile.run.costs, scale_measured=measured))
    assert words in shown(replace(profile, run=run))


def test_narrowing_moves_samples_and_parts_to_the_caller():
    [root] = reported(narrowed(sampled(), 0, []))["nodes"]
    assert root["samples"] == 105
    assert [part["name"] for part in root["inside"]] == ["fdatasync", "memcpy", ODD, "scan"]


def test_the_levels_of_a_recursion_share_their_parts():
    profile = sampled([(node, ALL_BANDS, InsideKind.LIBRARY, "memcpy", 5, 0) for node in range(5)])
    nodes = profile.tables.nodes
    nodes["parent"], nodes["function"], nodes["samples"] = range(-1, 4), 0, 4
    nodes["total_ns"], nodes["untimed"] = range(50 * MS, 0, -10 * MS), 1
    profile.tables.waits["blocked_ns"] = MS
    text = shown(profile)
    assert cells(text, "serve (recursive)") == ["401", "~50.0 ms", "~50.0 ms", "1.00 ms", "100.0%"]
    assert cells(text, "memcpy [library]") == ["~25.0 ms", "50.0%"]


def test_exports_have_leaves_that_take_their_time_out_of_the_self_time():
    times = dict(folded(sampled()))
    assert times["serve;parse"] == 28 * MS
    assert times["serve;parse;memcpy [library]"] == 30 * MS
    assert times["serve;flush;fdatasync [library]"] == 96 * MS
    assert folded(sampled(), value="calls") == folded(sampled(inside=[]), value="calls")

    document = json.loads(exported(sampled(), "speedscope"))
    totals = time_by_path(document, document["profiles"][0])
    assert (totals["serve"], totals["serve;parse"]) == (200 * MS, 60 * MS)
    assert totals["serve;parse;scan [inlined]"] == 2 * MS


@given(strategies.profiles(), st.none() | st.integers(0, 3))
def test_parts_never_add_time(profile, depth):
    samples = profile.tables.nodes["samples"].sum()
    profile = narrowed(profile, depth, [])
    nodes = reported(profile)["nodes"]
    assert sum(node["samples"] for node in nodes) == samples
    for node in nodes:
        assert sum(part["self_ns"] for part in node["inside"]) <= node["self_ns"]
        assert set(Counter((p["name"], p["kind"]) for p in node["inside"]).values()) <= {1}
    assert sum(ns for _, ns in folded(profile)) == sum(node["self_ns"] for node in nodes)
