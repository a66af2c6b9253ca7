"""--depth and --exclude are stored in the profile, and `diff` goes by them."""

from dataclasses import replace

import pytest
from diff_profiles import NESTED, SERVER, listed, made
from harness import PROFILE

import deepprof
from deepprof.analysis.diff.comparison import diff
from deepprof.analysis.views import narrowed
from deepprof.errors import DeepprofError
from deepprof.model import file
from deepprof.model.profile import Pruning

PROGRAM = """
#define KEPT extern "C" __attribute__((noinline))
volatile int sink;
KEPT void leaf() { sink = sink + 1; }
KEPT void step() { leaf(); sink = sink + 1; }
KEPT void side() { sink = sink + 2; }
KEPT void side_unused() { sink = sink + 3; }
KEPT void root() { step(); side(); sink = sink + 1; }
int main() { for (int i = 0; i < 50; i++) root(); }
"""


def recorded(paths, depth=None, excludes=(), seed=0):
    profile = made(paths, seed=seed)
    run = replace(profile.run, whole_tree=True, host=f"host{seed}")
    return narrowed(replace(profile, run=run), depth, excludes)


@pytest.fixture
def merged(tmp_path):
    def merge(*profiles):
        paths = [str(tmp_path / str(number)) for number in range(len(profiles))]
        for profile, path in zip(profiles, paths, strict=True):
            file.save(profile, path)
        deepprof.merge(paths).save(tmp_path / "all")
        return file.load(str(tmp_path / "all"))

    return merge


def changed_paths(found):
    return [
        change
        for root in found.roots
        for changes in (root.new_paths, root.vanished_paths, root.changed_counts)
        for change in listed(changes)
    ]


def test_a_recording_stores_them(bench):
    program = bench.build(PROGRAM)
    bench.profile(program)
    whole = file.load(str(bench.folder / PROFILE))
    report = bench.profile(program, options=("--depth", "1", "--exclude", "side*"))
    pruned = file.load(str(bench.folder / PROFILE))
    assert (whole.run.whole_tree, whole.run.pruning) == (True, None)
    assert pruned.run.pruning == Pruning(1, ["side*"], ["side"], ["root"])
    assert "pruning" not in report["run"]
    found = diff(whole, pruned)
    assert changed_paths(found) == []
    assert "leaves out 2 paths because of --depth 1 --exclude 'side*';" in found.notes[0]


@pytest.mark.parametrize(
    ("depth", "excludes"), [(0, []), (1, []), (None, ["refill"]), (1, ["item", "flush"])]
)
def test_what_they_hid_is_no_change(depth, excludes):
    whole, part = recorded(NESTED), recorded(NESTED, depth, excludes, seed=1)
    for found in (diff(whole, part), diff(part, whole)):
        assert changed_paths(found) == []
        assert "leaves out" in found.notes[0]
    assert diff(whole, recorded(NESTED | {"root;hash": (1, 16_000)}, depth, excludes)).failures(0.1)


def test_a_depth_that_hid_only_cheap_calls_is_known_too():
    paths = {"root": (1, 500), "root;item": (1, 9000), "root;item;copy": (1, 10)}
    shallow = recorded({"root": (1, 500), "root;item": (1, 9010)}, depth=1)
    assert changed_paths(diff(shallow, recorded(paths))) == []


def test_an_exclusion_is_not_mistaken_for_a_depth():
    paths = {"root": (1, 500), "root;item": (1, 300), "root;item;copy": (1, 100)}
    new = recorded(paths | {"root;item;check": (1, 5000)}, seed=1)
    found = diff(recorded(paths, excludes=["copy"]), new)
    assert changed_paths(found) == [("root;item;check", "new")]


def test_each_merged_run_keeps_its_own_and_the_strictest_counts(merged):
    runs = recorded(SERVER), recorded(SERVER, 1, seed=1), recorded(SERVER, None, ["hash"], seed=2)
    mixed = merged(*runs)
    assert [run.pruning for run in mixed.parts] == [one.run.pruning for one in runs]
    found = diff(mixed, recorded(SERVER, seed=3))
    assert changed_paths(found) == []
    assert "2 paths because of --depth 1 --exclude hash;" in found.notes[0]


def test_a_merged_run_hides_nothing_under_the_roots_of_others(merged):
    other = recorded({"tick": (1, 100), "tick;poll": (1, 100)}, depth=0, seed=1)
    new = recorded(SERVER | {"root;item;copy;check": (8, 50)}, seed=2)
    found = diff(merged(recorded(SERVER), other), new)
    assert changed_paths(found) == [("root;item;copy;check", "new")]


def test_they_are_inferred_for_a_run_that_lacks_them(merged):
    known = recorded(NESTED, 1, seed=1)
    unknown = replace(known, run=replace(known.run, pruning=None))
    for old in (unknown, merged(unknown, recorded(NESTED, None, ["item", "cache"], seed=2))):
        found = diff(old, recorded(NESTED))
        assert changed_paths(found) == []
    assert "seems to lack" in diff(unknown, recorded(NESTED)).notes[0]


def test_a_negative_depth_is_refused(tmp_path):
    profile, path = made(), str(tmp_path / PROFILE)
    file.save(replace(profile, run=replace(profile.run, pruning=Pruning(-1, [], [], []))), path)
    with pytest.raises(DeepprofError, match="depth is out of range"):
        file.load(path)
