"""`deepprof diff` on real programs."""

import json
from dataclasses import replace

import pytest
from diff_profiles import NESTED, listed, made
from pages import opened

from deepprof.analysis.diff.comparison import diff
from deepprof.analysis.views import narrowed
from deepprof.model import file

PROGRAM = """
INLINE void spin(long ns) { for (long end = now_ns() + ns; now_ns() < end;) continue; }
#if CHANGED
FN void audit() { spin(2000000); }
#else
LEAF(legacy)
#endif
FN void item() { GO_ON; }
FN void nap() { usleep(CHANGED ? 20000 : 100); GO_ON; }
FN void root() {
  for (int i = 0; i < (CHANGED ? 7 : 3); i++) item();
  nap();
#if CHANGED
  audit();
#else
  legacy();
#endif
  GO_ON;
}
int main(int, char **words) { for (int i = atoi(words[1]); i--;) root(); }
"""


@pytest.fixture(scope="module")
def recorded(shared_bench):
    old, new = (shared_bench.build(PROGRAM, f"-DCHANGED={i}", name=f"build{i}") for i in (0, 1))
    for name, *command in (
        ("old", "--root", "root", "--", old, 200),
        ("sampled", "--root", "root", "--sample", "1/4", "--", old, 600),
        ("new", "--root", "root", "--", new, 40),
        ("newer", "--root", "root", "--", new, 10),
        ("shallow", "--root", "root", "--depth", "0", "--", new, 20),
        ("excluding", "--root", "root", "--exclude", "item", "--", old, 200),
        ("other", "--root", "nap", "--", old, 1),
    ):
        assert shared_bench.deepprof("run", "-o", name, *command).returncode == 0
    return shared_bench


def test_the_gate_fails_a_real_regression_and_says_why(recorded):
    done = recorded.deepprof("diff", "old", "new", "--fail-above", "10%", "--json")
    document = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (1, f"deepprof: {document['failures'][0]}\n")
    [root] = document["roots"]
    assert (root["verdict"], root["old"]["invocations"]) == ("slower", 200)
    assert {
        key: [(c["path"], c["old_calls"], c["new_calls"]) for c in root[key]["largest"]]
        for key in ("new_paths", "vanished_paths", "changed_counts")
    } == {
        "new_paths": [("root;audit", 0, 1)],
        "vanished_paths": [("root;legacy", 1, 0)],
        "changed_counts": [("root;item", 3, 7)],
    }
    assert "root;nap" in [cause["path"] for cause in root["causes"]["largest"]]


def test_without_the_gate_and_for_an_improvement_the_status_is_0(recorded):
    done = recorded.deepprof("diff", "old", "--raw", "new")
    assert (done.returncode, done.stderr) == (0, "")
    assert "slower" in done.stdout.splitlines()[0]
    assert "from 3 to 7 for each call of root" in done.stdout
    done = recorded.deepprof("diff", "new", "old", "--fail-above", "10")
    assert (done.returncode, "faster" in done.stdout.splitlines()[0]) == (0, True)


def test_a_sampled_run_has_the_same_counts(recorded):
    [root] = json.loads(recorded.deepprof("diff", "old", "sampled", "--json").stdout)["roots"]
    assert root["new"]["recorded"] < root["new"]["invocations"] == 600
    assert not any(root[k]["largest"] for k in ("new_paths", "vanished_paths", "changed_counts"))


@pytest.mark.parametrize("pair", [("new", "shallow"), ("excluding", "old")])
def test_runs_with_other_options_have_the_same_paths(recorded, pair):
    document = json.loads(recorded.deepprof("diff", *pair, "--json").stdout)
    assert not any(document["roots"][0][k]["largest"] for k in ("new_paths", "vanished_paths"))
    assert ("--depth 0" if "shallow" in pair else "--exclude item") in document["notes"][0]


def test_only_a_profile_that_had_such_options_is_taken_to_hide_paths(recorded):
    names = ("old", "sampled", "shallow", "excluding")
    runs = [file.load(str(recorded.folder / name)).run for name in names]
    assert [run.whole_tree for run in runs] == [True, True, False, False]

    inlined = narrowed(made(NESTED, seed=1), 1, [])
    found = diff(replace(inlined, run=replace(inlined.run, whole_tree=True)), made(NESTED))
    [root] = found.roots
    assert not any("--depth" in note for note in found.notes)
    assert ("root;item;copy", "new") in listed(root.new_paths)


def test_a_gate_that_passes_thanks_to_the_machine_warns(shared_bench):
    for name, slowdown in (("cool", 1), ("hot", 1.5)):
        file.save(made(slowdown=slowdown), str(shared_bench.folder / name))
    done = shared_bench.deepprof("diff", "cool", "hot", "--fail-above", "10%", "--json")
    [doubt] = json.loads(done.stdout)["doubts"]
    assert (done.returncode, done.stderr) == (0, f"deepprof: warning: {doubt}\n")


def test_several_runs_a_side_the_gate_on_counts_and_the_page(recorded, browser):
    words = ("diff", "old", "sampled", "--vs", "new", "newer", "--html", "page.html")
    done = recorded.deepprof(*words, "--fail-calls-above", "0%")
    assert (done.returncode, "root;item is called 133.3% more often" in done.stderr) == (1, True)
    assert "95% confidence" in done.stdout
    with opened(browser, recorded.folder / "page.html") as view:
        frames = view.page.locator(".frames button")
        assert view.page.locator(".bins").count() == 2
        assert {"root", "nap", "audit"} <= set(frames.all_text_contents())
        frames.get_by_text("nap").click()
        assert frames.all_text_contents() == ["root", "nap"]
        view.press("Escape")
        assert "audit" in frames.all_text_contents()


def test_errors_have_status_2(recorded):
    assert "--vs" in recorded.refusal("diff", "old", "old", "new", status=2)
    assert "no root in common" in recorded.refusal("diff", "old", "other", status=2)
    assert "missing" in recorded.refusal("diff", "old", "missing", status=2)
    assert "percentage" in recorded.refusal("diff", "old", "new", "--fail-above", "x", status=2)
