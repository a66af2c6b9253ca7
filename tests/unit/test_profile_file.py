"""The profile file: what goes in comes out, and a bad file gets one clear line."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from harness import TESTS, Report
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import damage, damaged, profiles

from deepprof.errors import DeepprofError
from deepprof.export import speedscope
from deepprof.model import file
from deepprof.model.profile import NODE, Tables, table
from deepprof.report import as_json, call_tree, terminal
from deepprof.report.screen import Screen

SAMPLE = TESTS / "samples" / "version-1.deepprof"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("file") / "profile"


def members():
    with zipfile.ZipFile(SAMPLE) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_archive(path, contents):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)


def show_every_way(profile):
    screen = Screen(io.TextIOWrapper(io.BytesIO(), encoding="utf-8"))
    terminal.show_tree(screen, profile, "total", call_tree.REPORT)
    terminal.show_flat(screen, profile, "self")
    terminal.show_callers(screen, profile, [0], "calls")
    for write in (speedscope.write, lambda p, stream: as_json.write_json(stream, p, "total", [0])):
        stream = io.BytesIO()
        write(profile, stream)
        assert json.loads(stream.getvalue())


def works_or_is_refused_in_one_line(path):
    try:
        profile = file.load(str(path))
    except DeepprofError as error:
        message = str(error)
        assert "\n" not in message
        assert str(path) in message
    else:
        show_every_way(profile)


def test_the_sample_of_each_version_opens_whole():
    assert {sample.name for sample in SAMPLE.parent.iterdir()} == {
        f"version-{version}{kind}.deepprof"
        for version in range(1, file.VERSION + 1)
        for kind in ("", "-coverage")
    }
    report = Report.of(SAMPLE)
    assert report.paths == {"root": 30, "root;step": 30, "root;step;leaf": 60}
    assert sum(band["invocations"] for band in report.root["bands"]) == 29
    assert sorted(timeline["call_count"] for timeline in report["timelines"]) == [4, 4]
    assert sorted(timeline["switch_count"] for timeline in report["timelines"]) == [0, 1]
    assert {function["file"] for function in report["functions"]} == {"/srv/sample.cpp"}
    assert [call["name"] for call in report["open_calls"]] == ["root", "step"]
    assert report["run"]["ending"] == "was killed by SIGABRT"
    assert report.warns("1 invocation had not returned")


def test_the_sample_of_version_3_has_its_keys_values_and_work():
    report = Report.of(SAMPLE.with_name("version-3.deepprof"))
    assert report.paths == {"root": 6, "root;(other threads)": 6, "root;(other threads);shard": 6}
    assert {key["key"]: key["invocations"] for key in report.root["keys"]} == {"get": 4, "put": 2}
    assert sorted(len(timeline["captured"]) for timeline in report["timelines"]) == [0, 1]
    assert [(point["condition"], point["hits"]) for point in report["points"]] == [("n > 4", 1)]


def test_numpy_opens_it():
    with np.load(SAMPLE) as archive:
        assert archive["nodes"]["calls"].tolist() == [30, 30, 60]


@given(profiles())
def test_round_trip(path, profile):
    file.save(profile, str(path))
    loaded = file.load(str(path))
    assert replace(loaded, tables=None) == replace(profile, tables=None)
    for name, rows in profile.tables.by_name().items():
        assert getattr(loaded.tables, name).tolist() == rows.tolist()
    show_every_way(loaded)


def test_a_table_that_packs_to_almost_nothing_still_opens(path):
    nodes = table(NODE, parent=np.full(200_000, -1))
    file.save(replace(file.load(str(SAMPLE)), tables=Tables(nodes=nodes)), str(path))
    assert len(file.load(str(path)).tables.nodes) == 200_000


def edited(**changes):
    return {"profile.json": json.dumps(json.loads(members()["profile.json"]) | changes)}


def with_nodes(column, value):
    nodes, stream = np.load(io.BytesIO(members()["nodes.npy"])), io.BytesIO()
    nodes[column][1] = value
    np.save(stream, nodes)
    return {"nodes.npy": stream.getvalue()}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: edited(version=file.VERSION + 1), "upgrade deepprof"),
        (lambda: edited(format="other"), "not a deepprof profile"),
        (lambda: edited(functions=[]), "no function"),
        (lambda: edited(warnings=[5]), "wrong type"),
        (lambda: with_nodes("parent", 2), "loop"),
        (lambda: with_nodes("total_ns", 2**60), "outlasts"),
        (lambda: {"cells.npy": members()["nodes.npy"]}, "wrong shape"),
        (lambda: {"calls.npy": bytes(50_000_000)}, "too large"),
    ],
)
def test_what_is_wrong_is_named(path, change, words):
    write_archive(path, members() | change())
    with pytest.raises(DeepprofError, match=words):
        file.load(str(path))


def test_every_truncation_is_refused(path):
    data = SAMPLE.read_bytes()
    for size in range(0, len(data), 7):
        path.write_bytes(data[:size])
        with pytest.raises(DeepprofError, match=r"not a deepprof profile|cut short"):
            file.load(str(path))


@settings(max_examples=settings().max_examples * 3)
@given(st.data())
def test_damage_to_the_archive(path, data):
    whole = SAMPLE.read_bytes()
    path.write_bytes(damaged(whole, data.draw(damage(len(whole)))))
    works_or_is_refused_in_one_line(path)


@settings(max_examples=settings().max_examples * 5)
@given(st.data())
def test_damage_that_the_checksums_do_not_catch(path, data):
    contents = members()
    name = data.draw(st.sampled_from(sorted(contents.keys() - {"events.npy"})))  # it is empty
    start = contents[name].index(b"\n") + 1 if name.endswith(".npy") else 0
    spots = [(start + at, patch) for at, patch in data.draw(damage(len(contents[name]) - start))]
    write_archive(path, contents | {name: damaged(contents[name], spots)})
    works_or_is_refused_in_one_line(path)
