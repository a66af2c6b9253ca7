"""Reading coverage: reports, merging, differences, SQL, lcov and the page."""

import io
import json
from dataclasses import replace

import pytest
from harness import TESTS, installed
from hypothesis import given, settings
from hypothesis import strategies as st
from pages import opened

import deepprof
from deepprof.analysis.coverage.summary import percent
from deepprof.model import file
from deepprof.model import profile as model
from deepprof.model.coverage import NOT_COUNTED, Coverage, Covered
from deepprof.report.coverage import show_report
from deepprof.report.screen import Screen

TREES = TESTS / "samples" / "version-1.deepprof"
PROGRAM = """
namespace shop { KEEP int pay(int x) { return x * 3; } KEEP int refund(int x) { return x * 5; } }
KEEP int idle(int x) { return x * 7; }
asm(".text; .type tiny, @function; tiny: ret; .size tiny, 1; mov $1, %eax; ret");
int main(int count, char **) {
  for (int i = 0; i < count; i++) shop::pay(i);
  if (count > 1) shop::refund(1);
}
"""


@pytest.fixture(scope="module")
def recorded(shared_bench):
    program = shared_bench.build(PROGRAM, "-g", "-O0", compiler="g++", sleds=())
    for name, words in (("one", []), ("two", ["more"])):
        done = shared_bench.deepprof("coverage", "--counts", "-o", name, "--", program, *words)
        assert "probed functions ran" in done.stderr
    return shared_bench


def made_up(functions, build="b", counts=True, started="2020-01-01T00:00:00+00:00", path="/app"):
    """From each function's name and what is known of it."""
    run = model.Run(["app"], "host", started, 1, 1, "ended", "clock", model.Keep(), model.Costs())
    rows = [model.Function(n, n, n, 0, int.from_bytes(n.encode()[-7:])) for n in functions]
    modules, coverage = [model.ModuleInfo(path, build)], Coverage(counts, [*functions.values()])
    return model.Profile(run, modules, rows, [], [], [], model.Tables(), coverage=coverage)


def test_the_report_its_json_and_its_gate(recorded):
    done = recorded.deepprof("report", "one", "--fail-under", "51%")
    assert (done.returncode, "under 51%" in done.stderr) == (1, True)
    lines = [line.split() for line in done.stdout.splitlines()]
    assert "2 of 4 probed functions ran (50.0%); 1 not probed" in done.stdout
    assert ["1", "1", "1", "0", "50.0%", "shop"] in lines
    assert ["0", "never", "run", "program.cpp:3", "shop::refund"] in lines
    assert "not probed: it is shorter than a jump" in done.stdout
    done = recorded.deepprof("report", "one", "--json", "--fail-under", "50")
    found = {f["name"]: (f["hit"], f["calls"]) for f in json.loads(done.stdout)["functions"]}
    assert done.returncode == 0
    assert (found["shop::pay"], found["idle"], found["tiny"]) == (
        (True, 1),
        (False, 0),
        (None, None),
    )
    assert percent(0.9999) == "99.9%"


def test_what_a_test_adds(recorded):
    recorded.deepprof("merge", "one", "two", "-o", "both")
    assert recorded.covered("both")["shop::pay"].calls == 3
    diff = json.loads(recorded.deepprof("diff", "one", "both", "--json").stdout)
    assert [change["name"] for change in diff["newly_hit"]] == ["shop::refund"]
    assert [change["name"] for change in diff["changed_counts"]] == ["shop::pay", "main"]
    back = recorded.deepprof("diff", "two", "one", "--fail-above", "30%")
    assert (back.returncode, "no longer hit: 1 function" in back.stdout) == (1, True)


def test_a_function_that_was_not_probed_is_not_taken_for_lost():
    old = made_up({"a": Covered(True, 1), "b": Covered(True, 1), "gone": Covered(True, 1)})
    new = made_up({"b": Covered(False, reason="why"), "a": Covered(True, 1)}, build="other")
    diff = deepprof.Profile(old).diff_coverage(deepprof.Profile(new))
    assert [[c.name for c in one] for one in (diff.no_longer_hit, diff.unknown, diff.removed)] == [
        [],
        ["b"],
        ["gone"],
    ]
    assert (diff.failures(0.1), len(diff.doubts(0.1))) == ([], 1)


def test_a_narrower_selection_of_one_build_loses_and_gains_nothing():
    wide = deepprof.Profile(made_up({"a": Covered(True, 1), "b": Covered(True, 1)}))
    narrow = deepprof.Profile(made_up({"a": Covered(True, 1)}))
    for diff in (wide.diff_coverage(narrow), narrow.diff_coverage(wide)):
        assert (diff.removed, diff.newly_hit, [c.name for c in diff.unknown]) == ([], [], ["b"])
    assert len(wide.diff_coverage(narrow).doubts(0.1)) == 1


def test_one_build_under_two_names_is_one_module(tmp_path):
    paths = [tmp_path / name for name in ("app", "copy", "other")]
    for path, build in zip(paths, "bbc", strict=True):
        file.save(made_up({"a": Covered(True, 1)}, build, path=f"/{path.name}"), str(path))
    merged = deepprof.merge(paths).coverage
    assert [(row.module, row.calls) for row in merged] == [("/app", 2), ("/other", 1)]
    assert deepprof.load(paths[0]).diff_coverage(paths[1]).warnings == []
    assert "only in NEW" in deepprof.load(paths[0]).diff_coverage(paths[2]).warnings[1]


def test_new_code_that_no_run_reaches_stays_never_run_in_a_merge(tmp_path):
    file.save(made_up({"old": Covered(True, 1)}, "v1"), str(tmp_path / "a"))
    both = {"old": Covered(True, 1), "new": Covered(False, 0)}
    file.save(made_up(both, "v2", started="2021-01-01T00:00:00+00:00"), str(tmp_path / "b"))
    rows = deepprof.merge([tmp_path / "a", tmp_path / "b"]).coverage
    assert {row.name: row.calls for row in rows} == {"old": 2, "new": 0}


def test_a_plugin_that_no_longer_loads_fails_the_gate():
    def profile(*modules):
        parts = [made_up(functions, build, path=path) for path, build, functions in modules]
        rows = [replace(f, module=n) for n, part in enumerate(parts) for f in part.functions]
        coverage = Coverage(True, [one for part in parts for one in part.coverage.functions])
        modules = [part.modules[0] for part in parts]
        return deepprof.Profile(
            replace(parts[0], modules=modules, functions=rows, coverage=coverage)
        )

    app, plug = ("/app", "a", {"main": Covered(True, 1)}), {"plug": Covered(True, 1)}
    old = profile(app, ("/libplug.so.1.2", "p1", plug))
    assert len(old.diff_coverage(profile(app)).failures(0.1)) == 1
    upgraded = old.diff_coverage(profile(app, ("/libplug.so.1.3", "p2", plug)))
    assert (upgraded.failures(0.1), upgraded.warnings) == ([], [])


@pytest.mark.parametrize("builds", [("b1", "b2"), ("", "")])
def test_unrelated_programs_with_one_name_stay_apart(tmp_path, builds):
    for own, build in zip(("parse", "render"), builds, strict=True):
        functions = {"main": Covered(True, 1), own: Covered(False, 0)}
        file.save(made_up(functions, build, path="/a.out"), str(tmp_path / own))
    rows = deepprof.merge([tmp_path / "parse", tmp_path / "render"]).coverage
    assert [row.calls for row in rows if row.name == "main"] == [1, 1]


def test_sql_and_parquet(recorded):
    one, two = recorded.folder / "one", recorded.folder / "two"
    query = "select name, sum(calls) as calls from coverage where hit group by all order by name"
    totals = {row["name"]: row["calls"] for row in deepprof.sql(query, TREES, one, two)}
    assert totals == {"main": 2, "shop::pay": 3, "shop::refund": 1}
    assert deepprof.sql("select name from functions where hit is null", one) == [{"name": "tiny"}]
    deepprof.load(one).export("parquet", recorded.folder / "tables")
    stored = recorded.folder / "tables" / "coverage.parquet"
    assert deepprof.sql(f"select count(*) as n from '{stored}'", one) == [{"n": 5}]


def test_genhtml_reads_the_lcov_export(recorded):
    done = recorded.deepprof("export", "two", "--format", "lcov")
    assert "left out 1 function" in done.stderr
    read = recorded.run(installed("genhtml"), "two.info", "-o", "pages")
    assert (read.returncode, "(3 of 4 functions)" in read.stdout) == (0, True), read.stderr


def test_the_two_kinds_of_profile_are_not_mixed_up(recorded):
    one = recorded.folder / "one"
    for wrong in (
        lambda: deepprof.merge([one, TREES]),
        lambda: deepprof.merge([TREES, one]),
        lambda: deepprof.load(one).diff_coverage(TREES),
        lambda: deepprof.load(one).explain(),
        lambda: deepprof.load(one).export("pprof", io.BytesIO()),
        lambda: deepprof.load(TREES).export("lcov", io.BytesIO()),
    ):
        with pytest.raises(deepprof.DeepprofError, match="coverage"):
            wrong()


def test_the_page_filters_and_sorts_and_names_stay_text(browser, tmp_path):
    hostile = "<img src=x onerror=alert(1)>\x1b[2J"
    functions = {f"n{i % 7}::f{i}": Covered(i % 2 > 0, i % 2 * i) for i in range(20_000)}
    profile = made_up(functions | {hostile: Covered(False, reason=hostile)})
    with opened(browser, tmp_path / "page.html", profile) as view:
        first = view["functions"].locator("tbody code").first
        assert first.text_content() == "n0::f19999"
        view["grouping"].get_by_text("namespace").click()
        view["groups"].get_by_text("n3").click()
        view["search"].fill("F1999")
        view.page.wait_for_selector("#scope:text('1 of 20,001, in n3')")
        for text, found in (("re:f1\\d$", "2 of 20,001, in n3"), ("re:(", "not a regular")):
            view["search"].fill(text)
            view.page.wait_for_selector(f"#scope:text('{found}')")
        view["search"].fill("")
        view["grouping"].get_by_text("module").click()
        for width in (640, 1280):
            view.page.set_viewport_size({"width": width, "height": 800})
            for part, least in (("tbody td", 100), (".meter", width / 12)):
                assert view["groups"].locator(part).first.bounding_box()["width"] >= least
            assert view["groups"].bounding_box()["width"] < width
        view["states"].get_by_text("not probed").press("Enter")
        view.page.wait_for_selector("#scope:text-is('1 of 20,001')")
        assert first.text_content() == hostile
    shown = io.StringIO()
    show_report(Screen(shown), profile, flat=False, everything=False)
    assert ("<img" in shown.getvalue(), "\x1b" in shown.getvalue()) == (True, False)


def test_the_sample_opens_whole():
    rows = deepprof.load(TESTS / "samples" / "version-1-coverage.deepprof").coverage
    assert {row.name: (row.state, row.calls, row.line) for row in rows} == {
        "shop::pay": ("hit", 1, 3),
        "shop::refund": ("never run", 0, 3),
        "idle": ("never run", 0, 4),
        "tiny": ("not probed", None, 0),
        "main": ("hit", 1, 6),
    }


OUTCOMES = st.one_of(
    st.integers(0, 3).map(lambda calls: Covered(calls > 0, calls)),
    st.builds(Covered, st.booleans(), st.just(NOT_COUNTED), st.sampled_from(["x", "y"])),
)
RUNS = st.tuples(st.dictionaries(st.sampled_from("abc"), OUTCOMES), st.sampled_from(["b1", "b2"]))


@settings(max_examples=40)
@given(st.lists(RUNS, min_size=3, max_size=3))
def test_merging_in_any_order_or_grouping(tmp_path_factory, runs):
    folder = tmp_path_factory.mktemp("merged")
    a, b, c = paths = [folder / name for name in "abc"]
    for number, (path, (functions, build)) in enumerate(zip(paths, runs, strict=True)):
        profile = made_up(functions, build, started=f"202{number}-01-01T00:00:00+00:00")
        file.save(profile, str(path))
        assert file.load(str(path)).coverage == profile.coverage
    deepprof.merge([c, b]).save(folder / "cb")
    whole = deepprof.merge([a, b, c]).coverage
    assert deepprof.merge([c, a, b]).coverage == whole
    assert deepprof.merge([folder / "cb", a]).coverage == whole
    for row in whole:
        # The other builds do not have it.
        builds = {build for functions, build in runs if row.name in functions}
        parts = [functions.get(row.name) for functions, build in runs if build in builds]
        assert (row.hit is True) == any(part and part.hit for part in parts)
        assert (row.hit is False) == all(part == Covered(False, 0) for part in parts)
        exact = all(part and part.calls >= 0 for part in parts)
        assert row.calls == (sum(part.calls for part in parts) if exact else None)
