"""Tags and the program's own events, from a made-up profile to each place that shows them."""

import json
import shutil
from dataclasses import replace

import duckdb
import jsonschema
import numpy as np
from export_readers import SPEEDSCOPE, exported, perfetto, time_by_path
from harness import installed
from hypothesis import given, settings
from hypothesis import strategies as st
from pages import made_up, opened
from playwright.sync_api import sync_playwright

import deepprof
from deepprof.model.profile import CALL, EVENT, EventKind

TAG = "<b>q'1"
EVENTS = [
    (1, EventKind.ARGUMENT, 500, -2, 0, b""),
    (1, EventKind.CUSTOM, 700, 0, 9, "<i>héllo".encode()),
    (0, EventKind.TYPED, 1600, 7, 4, b"\xff\0\1\0"),
    (0, EventKind.CUSTOM, 2000, 0, 1000, b"a" + "é".encode() * 127 + b"\xc3"),
]
LABELS = [
    "argument -2 (0xfffffffffffffffe)",
    "<i>héllo",
    "type 7: 0xff000100",
    "a" + "é" * 127 + "... (1,000 bytes)",
]


def with_events(events=EVENTS, tag=TAG, host="made up"):
    profile = made_up([-1, 0], [0, 1], ["root", "f"], text=host)
    for column, value in {"tag": tag, "event_count": len(events), "call_count": 1}.items():
        profile.tables.timelines[column] = value
    profile.tables.timelines["events_dropped"] = 3
    along = {"events": np.array(events, EVENT), "calls": np.array([(1, 500, 1000)], CALL)}
    return replace(profile, tables=replace(profile.tables, **along))


def test_the_api_and_sql_agree():
    profile = deepprof.Profile(with_events())
    [timeline] = profile.timelines
    assert (timeline.tag, timeline.events_dropped) == (TAG, 3)
    assert [(e.node.path, e.kind, e.value, e.size, e.text) for e in timeline.events] == [
        ("root;f", "argument", 2**64 - 2, 0, ""),
        ("root;f", "custom", None, 9, "<i>héllo"),
        ("root", "typed", 7, 4, None),
        ("root", "custom", None, 1000, "a" + "é" * 127),
    ]
    query = """select e.path, kind, type, argument, size, text, tag, events_dropped
        from events e join invocations i on i.id = e.invocation order by e.start_ns"""
    assert [tuple(row.values()) for row in deepprof.sql(query, profile)] == [
        ("root;f", "argument", None, 2**64 - 2, None, None, TAG, 3),
        ("root;f", "custom", None, None, 9, "<i>héllo", TAG, 3),
        ("root", "typed", 7, None, 4, None, TAG, 3),
        ("root", "custom", None, None, 1000, "a" + "é" * 127, TAG, 3),
    ]


@settings(max_examples=8)
@given(st.lists(st.binary(max_size=300) | st.integers(0, 300).map(bytes), max_size=6))
def test_any_bytes_survive_merging_and_parquet(tmp_path_factory, sent):
    folder, hosts = tmp_path_factory.mktemp("events"), {"b": sent, "a": sent[::-2]}
    for host, payloads in hosts.items():
        events = [(0, EventKind.CUSTOM, 5, 0, len(data), data[:256]) for data in payloads]
        deepprof.Profile(with_events(events, f"on {host}", host)).save(folder / host)
    merged = deepprof.merge(folder / host for host in hosts)
    kept = {f"on {host}": [data[:256] for data in payloads] for host, payloads in hosts.items()}
    assert {t.tag: [event.payload for event in t.events] for t in merged.timelines} == kept
    merged.export("parquet", folder / "events", table="events")
    rows = duckdb.read_parquet(str(folder / "events")).select("host, payload, size").fetchall()
    assert rows == [(host, data[:256], len(data)) for host in "ab" for data in hosts[host]]


def test_perfetto_shows_them_inside_their_calls():
    root, *rest = perfetto(exported(with_events(), "chrome"))
    assert (root.args["tag"], root.args["events_dropped"]) == (TAG, 3)
    events = [s for s in rest if s.category == "event"]
    assert [s.path[-1] for s in events] == LABELS
    assert [(s.path[-2], s.start) for s in events] == [
        ("f", 500),
        ("f", 700),
        ("root", 1600),
        ("root", 2000),
    ]
    assert events[2].args == {"function": "root", "kind": "typed", "type": 7, "size": 4} | {
        "hex": "ff000100"
    }


def test_speedscope_shows_them_as_frames():
    document = json.loads(exported(with_events(), "speedscope"))
    jsonschema.validate(document, json.loads((SPEEDSCOPE / "file-format-schema.json").read_text()))
    timeline = document["profiles"][1]
    assert timeline["name"].endswith(f"tag {TAG}, 3 events dropped")
    assert time_by_path(document, timeline) == {
        "root": 2000,
        "root;f": 1000,
        f"root;f;(f: {LABELS[0]})": 1,
        f"root;f;(f: {LABELS[1]})": 1,
        f"root;(root: {LABELS[2]})": 1,
        f"root;(root: {LABELS[3]})": 0,
    }


def test_the_page_shows_them_as_text(tmp_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which(installed("chromium")),
            args=["--disable-background-networking"],
        )
        with opened(browser, tmp_path / "page.html", with_events()) as view:
            assert view["kept"].locator(".tag").text_content() == TAG
            assert f"tag {TAG}" in view["timeline-facts"].text_content()
            assert view["events-count"].text_content() == "4 events, and 3 dropped"
            assert view["events-list"].locator("code").all_text_contents() == LABELS

            view["timeline"].focus()
            view.press("e", "e")
            assert LABELS[1] in view["timeline-details"].text_content()
            width = view["timeline"].bounding_box()["width"]
            view["timeline"].hover(position={"x": width * 0.8, "y": 26})
            assert LABELS[2] in view["timeline-details"].text_content()
            view["events-count"].click()
            view["events-list"].locator("button").first.click()
            assert LABELS[0] in view["timeline-details"].text_content()
            view["timelines"].screenshot(path=tmp_path / "timeline.png")
        browser.close()
