"""`view` and its page, which is used here in Chromium as a person would use it."""

import io
import os
import re
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import strategies
from diff_profiles import SERVER, made
from harness import PROFILE, eventually
from hypothesis import given, settings
from hypothesis import strategies as st
from pages import made_up, opened

from deepprof.analysis.explain.bands import Bands
from deepprof.analysis.summary import function_totals
from deepprof.api.profile import Profile, load
from deepprof.export.html import folding, timelines
from deepprof.model import file, tree
from deepprof.model import profile as model

NO_SCREEN = {"DISPLAY": "", "WAYLAND_DISPLAY": "", "BROWSER": ""}
PROGRAM = """
#include <unistd.h>
#define KEPT extern "C" __attribute__((noinline, disable_tail_calls))
volatile long total;
KEPT void tiny() { total = total + 1; }
KEPT void work() { for (int i = 0; i < 300; i++) tiny(); }
KEPT void stall() { usleep(40000); }
KEPT void flush() { stall(); }
KEPT void serve(int i) { work(); if (i % 100 == 50) flush(); }
KEPT void tidy() { tiny(); }
int main() { for (int i = 0; i < 500; i++) serve(i); tidy(); }
"""


@pytest.fixture(scope="module")
def recorded(shared_bench):
    program = shared_bench.build(PROGRAM, "-g")
    shared_bench.profile(program, roots=["serve", "tidy"], same_output=False)
    assert shared_bench.deepprof("export", "--format", "html").returncode == 0
    return load(shared_bench.folder / PROFILE)


@pytest.fixture
def view(browser, recorded):
    with opened(browser, Path(recorded.path).with_suffix(".html")) as page:
        yield page


def by_name(profile, nodes):
    return {
        profile.functions[row["function"]].name: (row["calls"], row["total_ns"], row["self_ns"])
        for row in function_totals(nodes)
        if row["calls"] or row["total_ns"]
    }


def of_range(profile, root, first, last):
    """What the function table should hold, by the code that `explain` uses."""
    nodes, bands = profile.tables.nodes.copy(), Bands(profile)
    sums = bands.tree_of(*(np.full(len(nodes), band) for band in (first, last)))
    own = bands.root_of == root
    nodes["calls"], nodes["total_ns"] = sums.calls * own, sums.total_ns * own
    nodes["overhead_ns"] = 0
    return by_name(profile, nodes)


def test_the_table_has_the_figures_of_each_root_and_sorts(view, recorded, shared_bench):
    reported = {
        row["name"]: (row["calls"], row["total_ns"], row["self_ns"])
        for row in shared_bench.report()["functions"]
    }
    shown = view.functions()
    assert shown.keys() == {"serve", "work", "tiny", "flush", "stall"}
    assert all(shown[name] == reported[name] for name in shown.keys() - {"tiny"})
    assert shown["tiny"][0] == 150_000
    assert list(shown) == sorted(shown, key=lambda name: -shown[name][2])
    assert set("~?≥-") & set(view["functions"].get_by_role("row", name="tiny").text_content())

    for column, first in (("Calls", "tiny"), ("Function", "flush"), ("Function", "work")):
        view["functions"].get_by_role("button", name=column).click()
        assert next(iter(view.functions())) == first
    assert view["functions"].locator("[aria-sort=descending]").text_content() == "Function"

    view["roots"].select_option(index=1)
    assert view["root-name"].text_content() == view.frame() == "tidy"
    assert {name: row[0] for name, row in view.functions().items()} == {"tidy": 1, "tiny": 1}
    assert "Too few" in view["verdict"].text_content()


def test_dragging_over_bands_shows_their_tree(view, recorded):
    root = recorded.explain().roots[0].node
    numbers = Bands(recorded.data).of_root(root)[0]
    for first, last in ((0, 1), (len(numbers) - 1, 1)):
        view[f"band-{first}"].hover()
        view.page.mouse.down()
        view[f"band-{last}"].hover()
        view.page.mouse.up()
        assert view["bands"].get_by_role("option", selected=True).count() == abs(last - first) + 1
        assert view.functions() == of_range(recorded.data, root, *sorted(numbers[[first, last]]))
    assert ("blocked" in view["band-details"].text_content()) == (recorded.data.run.waits_seen > 0)
    view["range-all"].click()
    assert view["scope"].text_content() == "all 500 invocations"


def test_a_cause_leads_to_the_slow_range_and_its_frame(view, recorded):
    explanation = recorded.explain().roots[0]
    view["causes"].get_by_role("button").filter(has_text="stall").click()
    assert view["range-slow"].get_attribute("aria-pressed") == "true"
    assert view["scope"].text_content().startswith(f"{explanation.slow.invocations} invocations")
    assert view.frame() == "stall"
    view["range-typical"].click()
    assert view["scope"].text_content().startswith(f"{explanation.typical.invocations} invoc")
    assert "stall" not in view.functions()
    assert view.frame() == "serve"


@pytest.fixture
def small(browser, tmp_path):
    """top (100 us) calls left (60) and right (30); each calls leaf (20, 10)."""
    own = np.array([10, 40, 20, 20, 10]) * 1000
    names = ["top", "left", "right", "leaf"]
    profile = made_up([-1, 0, 0, 1, 2], [0, 1, 2, 3, 3], names, own_ns=own)
    spans = {"start_ns": [0, 5000, 45_000], "duration_ns": [100_000, 30_000, 50_000]}
    waits = {"start_ns": [10_000, 50_000], "duration_ns": [10_000, 25_000]}
    kept = profile.tables.timelines.copy()
    kept[["call_count", "switch_count", "cpu", "thread_name"]] = (3, 2, 3, b"worker")
    tables = replace(
        profile.tables,
        timelines=kept,
        calls=model.table(model.CALL, node=[0, 2, 1], **spans),
        switches=model.table(model.SWITCH, node=[2, 1], preempted=[0, 1], cpu=[3, 5], **waits),
    )
    with opened(browser, tmp_path / "small.html", replace(profile, tables=tables)) as page:
        yield page


def test_pointing_zooming_and_searching(small):
    small["flame"].hover(position=small.spot(0.7, 1))
    assert small.frame() == "right"
    assert "30.0% 30.0 us total 20.0 us self" in " ".join(
        small["flame-details"].inner_text().split()
    )
    small["flame"].click(position=small.spot(0.7, 1))
    for across, row, name in ((0.02, 1, "right"), (0.3, 2, "leaf")):
        small["flame"].hover(position=small.spot(across, row))
        assert small.frame() == name
    small["flame-reset"].click()
    small["flame"].hover(position=small.spot(0.02, 1))
    assert small.frame() == "left"

    small["search"].click()
    plain = small.picture()
    for text, found in (
        ("LE", "70.0% matched, in 3 paths"),
        ("re:^lea", "30.0% matched, in 2 paths"),
        ("re:(", "not a regular expression"),
        ("absent", "no match"),
    ):
        small["search"].fill(text)
        assert small["matched"].text_content() == found
    small["search"].fill("leaf")
    assert list(small.functions()) == ["leaf"]
    assert "leaf.c:7" in small["functions"].text_content()
    lit = small.picture()
    small.press("Escape")
    assert small.picture() == plain != lit
    small["functions"].get_by_role("button", name="right").click()
    assert small["matched"].text_content() == "30.0% matched, in 1 path"


def test_the_wheel_zooms_a_timeline_and_dragging_pans(small):
    def at(across):
        small["timeline"].hover(position={"x": box["width"] * across, "y": 68})
        return small.frame("timeline")

    small["timeline"].scroll_into_view_if_needed()
    box = small["timeline"].bounding_box()
    assert (at(0.9), at(0.2)) == ("left", "right")
    small.page.keyboard.down("Control")
    for _ in range(2):
        small.page.mouse.wheel(0, -100)
    small.page.keyboard.up("Control")
    small.page.wait_for_selector("#timeline-reset:enabled")
    assert at(0.3) == "right"
    at(0.95)
    small.page.mouse.down()
    at(0.05)
    small.page.mouse.up()
    assert at(0.3) == "left"


def test_the_keyboard_alone_reaches_everything(small):
    def tab_to(name):
        for _ in range(20):
            small.press("Tab")
            if small.page.evaluate("document.activeElement.id") == name:
                assert small[name].evaluate("e => getComputedStyle(e).outlineStyle") == "solid"
                return
        pytest.fail(f"Tab does not reach {name}")

    tab_to("bands")
    small.press("End")
    assert small["scope"].text_content().startswith("1 invocation from 98.3 us to")
    small.press("Escape")
    assert small["scope"].text_content() == "1 invocation"

    tab_to("flame")
    for key, name in (("Down", "left"), ("Right", "right"), ("Down", "leaf"), ("Up", "right")):
        small.press(f"Arrow{key}")
        assert small.frame() == name
    for key, zoomed in (("Enter", True), ("Backspace", False), ("+", True), ("Escape", False)):
        small.press(key)
        assert small["flame-reset"].is_enabled() == zoomed
    small.press("/", *"leaf", "Enter", "Enter")
    assert "10.0 us total" in small["flame-details"].text_content()

    tab_to("timeline")
    facts = " ".join(small["timeline-facts"].inner_text().split())
    assert all(s in facts for s in ("worker", "CPU 3, 5", "10% blocked", "25% pre-empted"))
    whole = small.picture("timeline")
    small.press("ArrowDown", "ArrowLeft", "Enter")
    assert small.frame("timeline") == "right"
    assert small.picture("timeline") != whole
    small.press("w", "w")
    assert small.frame("timeline") == "left"
    assert "25.0 us pre-empted" in small["timeline-details"].text_content()
    small.press("Tab", "Enter")
    assert small["functions"].locator("[aria-sort=ascending]").text_content() == "Function"


def test_dark_follows_the_system_and_the_button_and_a_narrow_window_fits(small):
    def look():
        colour = small.page.evaluate("getComputedStyle(document.body).backgroundColor")
        return colour, small.picture()

    light = look()
    small.page.emulate_media(color_scheme="dark")
    small.page.wait_for_selector("#theme[aria-pressed=true]")
    assert all(now != before for now, before in zip(look(), light, strict=True))
    small["theme"].click()
    assert look() == light
    small.page.set_viewport_size({"width": 340, "height": 700})
    assert small.page.evaluate("document.documentElement.scrollWidth") <= 340


def check_that_a_diff_says_what_the_terminal_does(browser, bench, name):
    old = SERVER | {"root;legacy": (1, 1)}
    new = SERVER | {"root;hash": (1, 9000), "root;item;copy": (16, 50), f"root;{name}": (1, 1)}
    for seed in range(3):
        file.save(made(old, 200, seed), str(bench.folder / f"old{seed}"))
        file.save(made(new, 200, 3 + seed), str(bench.folder / f"new{seed}"))
    file.save(made(old, 200, slowdown=1.5), str(bench.folder / "hot"))

    def said(*words):
        done = bench.deepprof("diff", *words, "--fail-above", "10%", "--html", "diff.html")
        with opened(browser, bench.folder / "diff.html") as view:
            assert view.page.locator("img").count() == 0
            terminal = " ".join((done.stderr + done.stdout).split())
            for line in view.page.locator("h1, .changes code + .quiet").all_text_contents():
                assert line in terminal
            for line in done.stderr.splitlines():
                assert line.split(": ")[-1] in view["notices"].text_content()
            return view.page.locator("main").text_content()

    text = said("old0", "old1", "old2", "--vs", "new0", "new1", "new2", "--fail-calls-above", "0")
    for words in (name, "legacy", "Gate failed", "from 1 to 2"):
        assert words in text
    assert re.search(r"slower per call[^;]*; \+[\d.]+ us to \+[\d.]+ us an invocation", text)
    text = said("old0", "hot")
    for words in ("and may be real", "Warning: ", "Note: "):
        assert words in text
    refusal = bench.refusal("diff", "old0", "hot", "--html", "no/diff.html", status=2)
    assert ("--html" in refusal, " -o" in refusal) == (True, False)


def test_names_stay_text(browser, tmp_path, shared_bench):
    text = "</script><img src=x onerror=alert(1)><!-- $data ${alert(2)} &amp;"
    profile = made_up([-1, 0, -1], [0, 1, 1], [text, f"\x1b\u202e{text}"], text=text)
    profile = replace(profile, parts=[profile.run] * 2)
    with opened(browser, tmp_path / "page.html", profile) as view:
        assert set(view.functions()) == {text, f"\\x1b\\u202e{text}"}
        for name in ("root-name", "command", "figures", "notices", "roots", "timeline-facts"):
            assert text in view[name].text_content()
        assert (view.frame(), view["timeline-facts"].locator("code").text_content()) == (
            text,
            text[:16],
        )
        assert "merged from 2 runs" in view["figures"].text_content()
        assert view.page.locator("img").count() == 0
        policy = view.page.locator("meta[http-equiv]").get_attribute("content")
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy
    check_that_a_diff_says_what_the_terminal_does(browser, shared_bench, "<img src=x>")


def test_a_profile_without_calls(browser, tmp_path):
    profile = replace(made_up([], [], ["idle"], text="nothing came"), roots=[0])
    with opened(browser, tmp_path / "page.html", profile) as view:
        assert view["status"].text_content() == "This profile holds no calls."
        assert "nothing came" in view["notices"].text_content()
        assert "idle has no invocations" in view["notices"].text_content()


def test_100_000_paths_wide_or_deep(browser, tmp_path):
    every = np.arange(100_000)
    wide = made_up((every - 1) // 50, every % 1000, [f"f{i:03}" for i in range(1000)])
    with opened(browser, tmp_path / "wide.html", wide) as view:
        assert "folded" not in view["notices"].text_content()
        assert len(view.functions()) == 50
        view["more"].click()
        assert view.functions().items() <= by_name(wide, wide.tables.nodes).items()
        assert len(view.functions()) == 550
        view["search"].fill("f999")
        assert view["matched"].text_content().endswith("in 100 paths")
    assert (tmp_path / "wide.html").stat().st_size < 300_000

    deep = made_up(every - 1, every == every[-1], ["again", "bottom"])
    with opened(browser, tmp_path / "deep.html", deep) as view:
        view["flame"].press("End")
        assert "99,999 deep" in view["flame-details"].text_content()
        view.press("Enter", "Home")
        view["flame"].evaluate("box => box.scrollTo(0, box.scrollHeight)")
        view["flame"].hover(position=view.spot(0.5, 21))
        assert view.frame() == "bottom"


def test_past_the_limits_the_page_says_what_it_left_out(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(folding, "MOST_PATHS", 4)
    monkeypatch.setattr(timelines, "MOST_TIMELINES", 1)
    names = ["top", "small", "under", "large", "other"]
    profile = made_up([-1, 0, 1, 0, -1, 3], [0, 1, 2, 3, 4, 3], names, own_ns=[1, 2, 3, 40, 5, 50])
    with opened(browser, tmp_path / "page.html", profile) as view:
        assert "the smallest 2 of 6 paths are folded" in view["notices"].text_content()
        assert "room for 1 of 2 kept timelines" in view["notices"].text_content()
        assert "self includes 2 folded paths" in view["flame-details"].text_content()
        assert view.functions()["under"] == (1, 3, 3)
        view["bands"].press("Home")
        assert view.functions() == {"top": (1, 96, 6), "large": (2, 90, 90)}
        assert "without the folded paths" in view["functions-scope"].text_content()


@settings(max_examples=50)
@given(strategies.profiles(), st.integers(1, 25))
def test_folding_leaves_a_tree(profile, most):
    parent = profile.tables.nodes["parent"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folding, "MOST_PATHS", most)
        shown = folding.shown_paths(profile.tables, tree.nearest_marked(parent, parent < 0), [])
        Profile(profile).export("html", io.BytesIO())
    assert shown[parent < 0].all()
    assert shown[parent[shown & (parent >= 0)]].all()
    assert min(most, len(parent)) <= shown.sum() <= most + (parent < 0).sum()


@settings(max_examples=5)
@given(seed=st.integers(0, 2**32))
def test_estimates_are_fitted_into_a_range_as_explain_fits_them(browser, shared_bench, seed):
    random, every = np.random.default_rng(seed), np.arange(40)
    parent = [-1, *random.integers(0, every[1:])]
    profile = made_up(parent, random.integers(0, 9, 40), list("abcdefghi"))
    profile.tables.nodes["untimed"] = random.integers(0, 2, 40)
    node, band = np.repeat(every, 3), np.tile([20, 21, 30], 40)
    total = random.integers(1, 10**12 >> 2 * tree.depths(np.array(parent))[node])
    cells = model.table(model.CELL, node=node, band=band, calls=2, total_ns=total, overhead_ns=1)
    profile = replace(profile, tables=replace(profile.tables, cells=cells))
    with opened(browser, shared_bench.folder / "random.html", profile) as view:
        view["bands"].press("End")
        view.press("Shift+ArrowLeft")
        assert view.functions() == of_range(profile, 0, 21, 30)


@pytest.fixture
def saved(bench):
    profile = made_up([-1], [0], ["top"])
    profile.tables.nodes["overhead_ns"] = 100
    Profile(profile).save(bench.folder / PROFILE)
    return bench


def test_view_writes_beside_the_profile_or_where_it_can(saved):
    page, done = saved.folder / "profile.html", saved.deepprof("view", env=NO_SCREEN)
    assert (done.returncode, done.stdout) == (0, f"{page}\n")
    assert "no graphical browser" in done.stderr
    corrected = page.read_text()
    assert saved.deepprof("export", "--format", "html", "-o", "-").stdout == corrected

    page.unlink()
    page.mkdir()
    done = saved.deepprof("view", "--raw", env=NO_SCREEN | {"TMPDIR": str(saved.folder)})
    elsewhere, raw = Path(done.stdout.strip()), io.BytesIO()
    assert stat.S_IMODE(elsewhere.parent.stat().st_mode) == 0o700
    load(saved.folder / PROFILE).raw().export("html", raw)
    assert elsewhere.read_text() == raw.getvalue().decode() != corrected
    assert "cannot write" in saved.refusal("view", "-o", "no/page.html", status=2, env=NO_SCREEN)
    assert "profile itself" in saved.refusal("view", "-o", PROFILE, status=2, env=NO_SCREEN)


@pytest.mark.parametrize(
    ("env", "started"),
    [
        ({"BROWSER": "absent:lynx:mine --tab=%s"}, "mine --tab="),
        ({"BROWSER": "lynx", "DISPLAY": ":77"}, "xdg-open "),
    ],
)
def test_view_starts_a_graphical_browser_and_does_not_wait(saved, env, started):
    log = saved.folder / "log"
    for name in ("lynx", "mine", "xdg-open"):
        # It stays until its log is removed, which is after `view` has ended.
        script = f'echo {name} "$@" >>{log}; while [ -e {log} ]; do sleep 0.1; done'
        (saved.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (saved.folder / name).chmod(0o755)
    path = {"PATH": f"{saved.folder}:{os.environ['PATH']}"}
    try:
        done = saved.deepprof("view", "-o", "a page.html", env=NO_SCREEN | env | path)
        said = eventually(lambda: log.exists() and log.read_text(), "the browser starts")
    finally:
        log.unlink(missing_ok=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert said == f"{started}{(saved.folder / 'a page.html').as_uri()}\n"
