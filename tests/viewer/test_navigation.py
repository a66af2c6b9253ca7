"""Finding one's way in the page: the address, names, callers, and what stays in sight."""

from dataclasses import replace

import numpy as np
import pytest
from diff_profiles import SERVER, made
from pages import made_up, opened, served, with_a_tail

import deepprof
from deepprof.analysis.summary import caller_totals
from deepprof.model import profile as model
from deepprof.model.coverage import Coverage, Covered

US = 1000
STRING = "std::basic_string<char, std::char_traits<char>, std::allocator<char>>"


@pytest.fixture
def view(browser, tmp_path):
    with opened(browser, tmp_path / "page.html", served()) as page:
        yield page


def seen(view):
    return view.page.evaluate(
        """() => ["root-name", "scope", "matched", "match-place", "subject"]
            .map((id) => document.getElementById(id).textContent)
            .concat(document.getElementById("search").value)
            .concat(document.getElementById("flame-reset").disabled)"""
    )


def check_back_and_reload(view, steps, shown):
    def settled():
        view.page.evaluate("new Promise(requestAnimationFrame)")
        return view.page.locator(shown).all_text_contents()

    views = [settled()]
    for step in steps:
        step()
        assert settled() not in views
        views.append(settled())
    view.reload()
    assert settled() == views.pop()
    for earlier in reversed(views):
        view.go(-1)
        assert settled() == earlier


def check_back_in_a_diff(browser, path):
    old, new = (deepprof.Profile(made(SERVER, count=50, seed=seed)) for seed in (0, 1))
    deepprof.diff(old, new, html=path)
    with opened(browser, path) as view:
        frames = view.page.locator(".frames button")
        steps = [frames.get_by_text(name).click for name in ("item", "copy")]
        check_back_and_reload(view, steps, ".frames button, .details code")


def check_back_in_coverage(browser, path):
    coverage = Coverage(True, [Covered(True, 1), Covered(False, 0), Covered(True, 2)])
    profile = made_up([], [], ["main", "idle", "shop::pay"])
    profile = replace(profile, coverage=coverage)
    with opened(browser, path, profile) as view:
        steps = [
            view["grouping"].get_by_text("namespace").click,
            view["groups"].get_by_text("(global)").click,
            view["states"].get_by_text("never run").click,
            lambda: view["search"].press_sequentially("ma"),
        ]
        check_back_and_reload(view, steps, "#scope, #functions code, [aria-pressed=true]")


def test_back_undoes_each_step_and_a_link_gives_the_same_view(view, browser, tmp_path):
    steps = [
        view["range-slow"].click,
        lambda: view["search"].press_sequentially("copy"),
        lambda: view.press("Enter"),
        lambda: view["roots"].select_option(index=1),
        view["functions"].get_by_role("button", name="copy").click,
    ]
    views = [seen(view)]
    for step in steps:
        step()
        assert seen(view) not in views
        views.append(seen(view))
    assert "1 of 2" in views[3]
    view.reload()
    assert seen(view) == views[-1]
    view["roots"].select_option(index=0)
    assert seen(view) == views[3]
    link = view.page.url
    for earlier in reversed(views):
        view.go(-1)
        assert seen(view) == earlier
    view.page.goto("about:blank")
    view.page.goto(link)
    view.page.wait_for_selector("main[aria-busy=false]")
    assert seen(view) == views[3]
    check_back_in_a_diff(browser, tmp_path / "diff.html")
    check_back_in_coverage(browser, tmp_path / "coverage.html")


def test_a_drag_is_one_step_and_a_free_zoom_is_kept(view):
    view["band-0"].hover()
    view.page.mouse.down()
    view["band-1"].hover()
    view.page.mouse.up()
    assert view["scope"].text_content().startswith("202 invocations from")
    view.go(-1)
    assert view["scope"].text_content() == "all 202 invocations"

    view["kept"].get_by_role("radio").last.check()
    view["timeline"].press("+")
    view["flame"].press("+")
    view.press("Shift+ArrowRight")
    view["flame"].blur()
    pictures = view.picture(), view.picture("timeline")
    view.reload()
    assert (view.picture(), view.picture("timeline")) == pictures
    assert view["kept"].get_by_role("radio").last.is_checked()


def test_a_mangled_address_is_ignored(view):
    plain = seen(view)
    for text in (
        "%E0%A4%A&=&&root",
        "root=@9&range=9_1&zoom=99_1_1&function=@99&timeline=-1&timeline-zoom=NaN",
        f"root=__proto__&range=x&zoom={'9' * 400}&function=gone&timeline=1e3&timeline-zoom=1_",
    ):
        view.page.goto(f"{view.page.url.partition('#')[0]}#{text}")
        view.reload()
        assert seen(view) == plain


def test_escape_resets_a_zoom_from_the_search_or_a_cause(view):
    view.page.set_viewport_size({"width": 1280, "height": 450})
    view.press("/", *"copy")
    for key, place in (("Enter", "1 of 2"), ("Enter", "2 of 2"), ("Shift+Enter", "1 of 2")):
        view.press(key)
        assert view["match-place"].text_content() == place
        box = view["flame"].bounding_box()
        assert 0 <= box["y"] <= 450 - box["height"]
    for zoom in (view["search"].focus, view["causes"].get_by_role("button").first.click):
        zoom()
        assert view["flame-reset"].is_enabled()
        view.press("Escape")
        assert view["flame-reset"].is_disabled()


def test_callers_and_callees_are_those_of_the_report(browser, tmp_path):
    random, names = np.random.default_rng(1), list("abcd")
    parent = [-1, *random.integers(0, np.arange(1, 60))]
    profile = made_up(parent, random.integers(0, 4, 60), names, own_ns=random.integers(1, 999, 60))
    rows = caller_totals(profile.tables.nodes, range(4))
    pairs = rows[["function", "caller", "calls", "total_ns"]].tolist()
    with opened(browser, tmp_path / "page.html", profile) as view:
        for number, name in enumerate(names):
            view["search"].fill("")
            view["functions"].get_by_role("button", name=name, exact=True).click()
            callers = {
                [*names, "(as a root)"][by]: (n, ns) for f, by, n, ns in pairs if f == number
            }
            callees = {names[f]: (n, ns) for f, by, n, ns in pairs if by == number}
            assert view.functions("callers") == callers
            assert view.functions("callees") == callees | {"(self)": view.functions()[name][2:]}


def test_callers_follow_the_zoom_and_the_range_and_lead_on(view):
    view["flame"].click(position=view.spot(0.2, 1))
    assert view["subject"].locator("code").text_content() == "flush"
    view["callees"].get_by_role("button", name="copy").click()
    assert view["callers"].locator("small").all_text_contents() == ["91.0%", "9.0%"]
    view["range-typical"].click()
    assert view.functions("callers") == {"parse": (200, 2000 * US)}


def test_the_timeline_shown_is_the_selected_one_and_its_row_is_in_sight(view):
    def check(duration):
        row = view["kept"].locator("label:has(:checked)")
        assert row.locator("b").text_content() == duration
        assert f"{duration} long" in view["timeline-details"].text_content()
        own, around = row.bounding_box(), view["kept"].bounding_box()
        assert -1 <= own["y"] - around["y"] <= around["height"] - own["height"] + 1

    for name, duration in (("typical", "40.0 us"), ("all", "9.14 ms")):
        view[f"range-{name}"].click()
        check(duration)
    view["kept"].get_by_role("radio").last.check()
    for name in ("typical", "all"):
        view[f"range-{name}"].click()
        check("40.0 us")


def test_a_hovered_frames_details_are_in_sight(browser, tmp_path):
    names = [f"f{i}" for i in range(30)]
    with opened(browser, tmp_path / "page.html", made_up(range(-1, 29), range(30), names)) as view:
        view.page.set_viewport_size({"width": 1280, "height": 800})
        view.page.mouse.move(200, view["flame"].bounding_box()["y"] + 30)
        box = view["flame-details"].bounding_box()
        assert (view.frame(), box["y"] + box["height"] <= 800) == ("f1", True)


def test_instances_keep_their_names_and_search_finds_signatures(browser, tmp_path):
    profile = served(["serve", "Cache::put", "Cache::put", "copy", "tidy"])
    for number, held in ((1, STRING), (2, f"std::vector<{STRING}>")):
        signature = f"Cache<{STRING}, {held}>::put(Slot)"
        profile.functions[number] = replace(profile.functions[number], signature=signature)
    names = {"Cache::put <…, string>", "Cache::put <…, vector>"}
    with opened(browser, tmp_path / "page.html", profile) as view:
        assert view["causes"].locator("code").first.text_content() == "Cache::put <…, vector>"
        view["search"].fill("Cache::put <..., vector>")
        assert view.functions().keys() == {"Cache::put <…, vector>"}
        for text in ("cache::put", "put(Slot", "re:^Cache::put$"):
            view["search"].fill(text)
            assert view.functions().keys() == names
        view.page.evaluate(
            """() => { CanvasRenderingContext2D.prototype.fillText = (text) => drawn.add(text);
                       window.drawn = new Set(); }"""
        )
        for width in range(340, 900, 140):
            view.page.set_viewport_size({"width": width, "height": 800})
            view.picture()
        drawn = {text for text in view.page.evaluate("[...drawn]") if "put" in text or "<" in text}
        assert drawn - names
        assert all(text.startswith("Cache::put") or text == "put" for text in drawn)


@pytest.mark.parametrize("width", [640, 1280])
def test_a_long_name_takes_two_lines_until_it_is_opened(browser, tmp_path, width):
    def heights(length):
        profile = served([f"{letter}::{'word, ' * length}end" for letter in "abcde"])
        profile = replace(profile, warnings=[f"{profile.functions[0].signature} is odd"])
        with opened(browser, tmp_path / "page.html", profile) as view:
            view.page.set_viewport_size({"width": width, "height": 800})
            view["causes"].get_by_role("button").first.click()
            assert view.page.evaluate("document.documentElement.scrollWidth") <= width
            whole, closed = (
                view[name].bounding_box()["height"] for name in ("profile", "root-name")
            )
            assert closed <= 2 * 28
            assert view["notices"].bounding_box()["height"] < 100
            view["root-name"].get_by_role("button").press("Enter")
            assert view["root-name"].bounding_box()["height"] > closed
            return whole

    assert heights(1850) == heights(100)


def test_a_causes_path_shows_the_frame_that_its_words_are_about(browser, tmp_path):
    names, own = ["top", "retry", *(f"step{i}" for i in range(8))], [10] + [0] * 8
    calls = [1] + [50] * 9
    profile = with_a_tail(range(-1, 9), range(10), names, [*own, 100], [*own, 5000], calls)
    with opened(browser, tmp_path / "page.html", profile) as view:
        text = view["causes"].text_content()
        assert "that begins at retry" in text
        assert "under retry \u203a … 4 more \u203a step4 \u203a step5 \u203a step6" in text


def test_the_table_has_both_of_a_causes_times(browser, tmp_path):
    profile = served()
    slow = int(profile.tables.cells["band"][0])
    waits = model.table(model.WAIT, node=[2], band=slow, preempted_ns=2 * 4000 * US)
    run, tables = replace(profile.run, waits_seen=1), replace(profile.tables, waits=waits)
    with opened(browser, tmp_path / "page.html", replace(profile, run=run, tables=tables)) as view:
        assert "5.10 ms (9.10 ms with pre-emption)" in view["causes"].text_content()
        titles = [
            " ".join(t.split()) for t in view["functions"].locator("thead th").all_inner_texts()
        ]
        cells = view["functions"].get_by_role("row", name="flush").locator("th, td")
        row = dict(zip(titles, cells.all_inner_texts(), strict=True))
        assert row["Per call with pre-emption"] == "9.10 ms"
        assert row["Per call without pre-emption"] == "5.10 ms"


def test_a_root_that_ran_only_inside_another_says_so(browser, tmp_path):
    with opened(browser, tmp_path / "page.html", replace(served(), roots=[0, 2])) as view:
        assert "flush (2 calls) ran only inside serve" in view["notices"].text_content()
        assert "no invocations" not in view["notices"].text_content()
