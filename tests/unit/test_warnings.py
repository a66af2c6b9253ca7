"""Warnings: codes in the file and in merging, and sentences everywhere else."""

import ast
import copy
import io
import json
import pickle
import string
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from fleet_profiles import flat
from harness import TESTS, TOP

import deepprof
from deepprof.errors import DeepprofError
from deepprof.model import file, migration
from deepprof.model.profile import LAYOUTS
from deepprof.model.warnings import SENTENCES, SUMMED, TEXT, record_of, warning

SAMPLES = TESTS / "samples"
UNFINISHED = "had not returned: timed to when the process was last seen"
REPEATED = "given more than once, and counted each time: if that is a mistake, merge each run once"


def arguments_of(code):
    return {name for _, name, _, _ in string.Formatter().parse(SENTENCES[code]) if name}


def example(code, count):
    values = {"count": count, "error": " (Bad address)", "limit": 250_000, "megabytes": 256}
    return warning(code, **{name: values[name] for name in arguments_of(code)})


@pytest.fixture
def saved(tmp_path):
    """Saves a run with these warnings. `changes` replace keys of the file's document."""

    def save(host, sentences=(), **changes):
        path = tmp_path / host
        file.save(replace(flat("root()", host=host), warnings=list(sentences)), str(path))
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        members["profile.json"] = json.dumps(json.loads(members["profile.json"]) | changes)
        for name in LAYOUTS:
            rows = np.load(io.BytesIO(members.pop(f"{name}.npy")))
            if layout := migration.stored_layout(name, changes.get("version", migration.VERSION)):
                np.save(stream := io.BytesIO(), rows[list(layout.names)].astype(layout))
                members[f"{name}.npy"] = stream.getvalue()
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path

    return save


def test_each_use_in_the_source_names_a_code_and_gives_its_arguments():
    uses = [
        (node.args[0].value, {keyword.arg for keyword in node.keywords})
        for path in (TOP / "src").rglob("*.py")
        if "import warning" in (text := path.read_text()) or ", warning\n" in text
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "warning"
        if isinstance(node.args[0], ast.Constant)
    ]
    assert len(uses) > 20
    assert uses == [(code, arguments_of(code)) for code, _ in uses]


def test_a_warning_is_its_sentence_and_keeps_its_code(saved):
    one = warning("unfinished", count=1200)
    assert one == f"1,200 invocations {UNFINISHED}"
    assert json.dumps([one]) == json.dumps([str(one)])
    [loaded] = deepprof.load(saved("a", [one])).warnings
    for same in (loaded, copy.deepcopy(one), pickle.loads(pickle.dumps(one))):
        assert (same, same.record.code, same.record.arguments) == (
            one,
            "unfinished",
            {"count": 1200},
        )


def test_what_a_terminal_would_act_on_is_spelled_out():
    assert warning("root_missing", diagnosis="a\x1b{0}\n  b") == "a\\x1b{0}\n  b"


def test_a_programs_own_sentences_are_kept_and_never_parsed(saved):
    own = ["3 calls were odd", "in 1 of 2 runs: {x}"]
    assert deepprof.load(saved("a", own)).warnings == own
    assert deepprof.merge([saved("a", own), saved("b", own)]).warnings == own


def test_only_counts_with_equal_arguments_are_added(saved):
    sleds = warning("event_sleds_off", sleds=2, module="app", clang=17)
    paths = [
        saved(host, [sleds, warning("past_depth", count=2, limit=limit)])
        for host, limit in (("a", 5), ("b", 5), ("c", 6))
    ]
    assert deepprof.merge(paths).warnings == [
        sleds,
        warning("past_depth", count=4, limit=5),
        warning("past_depth", count=2, limit=6),
    ]


SINCE_VERSION_1 = """hook_set_aside excluded_unseen only_counted return_unseen call_not_skipped
    foreign_thread futures_unfinished other_keys poll_unjoined unbanded work_lost work_unfollowed
    work_unfinished"""


@pytest.mark.parametrize("code", sorted(SUMMED.keys() - SINCE_VERSION_1.split()))
@pytest.mark.parametrize("count", [1, 1_234_567])
def test_the_counts_of_version_1_are_added_to_todays(saved, code, count):
    old = saved("old", version=1, warnings=[example(code, count)])
    assert deepprof.load(old).warnings == [example(code, count)]
    assert deepprof.merge([old, saved("new", [example(code, 2)])]).warnings == [
        example(code, count + 2)
    ]


def test_what_version_1_merged_merges_again(saved):
    stopped = warning("still_running")
    parts = json.loads(json.dumps([flat("root()", host="a").run] * 2, default=vars))
    sentences = [
        f"1 run {REPEATED}",
        f"in 1 of 2 runs: {stopped}",
        "all",
        f"2 invocations {UNFINISHED}",
    ]
    old = saved("old", version=1, parts=parts, warnings=sentences)
    assert deepprof.load(old).warnings == sentences
    new = saved("new", [stopped, warning("unfinished", count=1)])
    for paths in ([old, new], [new, old]):
        merged = deepprof.merge(paths).warnings
        assert merged == [
            f"1 run {REPEATED}",
            "in 2 of 3 runs: all",
            f"in 2 of 3 runs: {stopped}",
            f"3 invocations {UNFINISHED}",
        ]
        codes = [record_of(sentence).code for sentence in merged]
        assert codes == ["repeated_runs", TEXT, "still_running", "unfinished"]


def stored(code, **arguments):
    return {"code": code, "arguments": arguments, "text": "said", "in_runs": 0, "of_runs": 0}


def test_a_code_of_another_release_is_shown_and_merged_by_its_sentence(saved):
    other = saved("a", warnings=[stored("unheard_of", count=3)])
    assert deepprof.load(other).warnings == ["said"]
    assert deepprof.merge([other, saved("b")]).warnings == ["in 1 of 2 runs: said"]


@pytest.mark.parametrize(
    "record",
    [
        "a sentence",
        stored("unfinished"),
        stored("unfinished", count="many"),
        stored("unfinished", count=-1),
        stored("past_depth", count=1),
        stored("past_depth", count=1, limit="deep"),
        stored("no_tags", extra=[]),
        stored("no_tags") | {"in_runs": -1},
    ],
)
def test_a_damaged_warning_is_refused(saved, record):
    with pytest.raises(DeepprofError, match="damaged"):
        deepprof.load(saved("a", warnings=[record]))


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.stem)
def test_every_sample_opens_and_is_saved_whole(sample, tmp_path):
    profile = deepprof.load(sample)
    with zipfile.ZipFile(sample) as archive:
        document = json.loads(archive.read("profile.json"))
    assert sample.stem.split("-")[1] == str(document["version"])
    assert profile.warnings == [
        w if isinstance(w, str) else w["text"] for w in document["warnings"]
    ]
    profile.save(tmp_path / "again")
    again = deepprof.load(tmp_path / "again")
    bare = {"tables": None, "keyed": None}
    assert replace(again.data, **bare) == replace(profile.data, **bare)

    def rows(data):
        parts = {None: data.tables, **data.keyed}
        return {
            key: [getattr(own, name).tolist() for name in LAYOUTS] for key, own in parts.items()
        }

    assert rows(again.data) == rows(profile.data)
    assert list(map(record_of, again.warnings)) == list(map(record_of, profile.warnings))


def test_the_samples_of_both_versions_merge():
    merged = deepprof.merge(SAMPLES / f"version-{version}.deepprof" for version in (1, 2))
    assert merged.warnings == [f"2 invocations {UNFINISHED}"]
    assert sorted(run.pruning is None for run in merged.data.parts) == [False, True]
