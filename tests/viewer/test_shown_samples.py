"""What samples found, on the page."""

from dataclasses import replace

import numpy as np
import pytest
from pages import opened
from sampled_profiles import MS, ODD, QUICK, SLOW, as_in_version_1, sampled, without_samples

from deepprof.export.html import folding
from deepprof.model import profile as model
from deepprof.model.merge import restrict
from deepprof.model.profile import ALL_BANDS, InsideKind
from deepprof.model.texts import stack_text, text_id
from deepprof.text import printable


def details(view):
    return " ".join(view["flame-details"].inner_text().split())


def point(view, across, row):
    view["flame"].hover(position=view.spot(across, row))
    return details(view)


def test_parts_of_a_self_time_are_frames_but_no_calls(browser, tmp_path):
    with opened(browser, tmp_path / "page.html", sampled()) as view:
        assert view.functions()["parse"] == (100, 60 * MS, 60 * MS)
        assert view.functions().keys() == {"serve", "parse", "flush", "rare", "unseen"}
        assert "95.0 ms blocked" in point(view, 0.5, 0)
        assert f"~10.0 ms in {printable(ODD)} [inlined]" in details(view)
        assert view.page.locator("img").count() == 0
        assert "~60.0 ms self 100 calls" in point(view, 0.6, 1)
        assert "~30.0 ms in memcpy [library], ?2.00 ms in scan [inlined]" in details(view)
        assert point(view, 0.2, 2).startswith("fdatasync [library] 48.0% ~96.0 ms self 95.0 ms blo")
        assert "not a counted call" in details(view)
        view["search"].fill("memcpy")
        assert view["matched"].text_content().startswith("15.0% matched")


def test_a_range_has_the_parts_of_its_own_bands(browser, tmp_path):
    with opened(browser, tmp_path / "page.html", sampled()) as view:
        view["bands"].press("Home")
        assert view.functions()["parse"] == (99, 59 * MS, 59 * MS)
        assert point(view, 0.1, 2).startswith("memcpy [library] 29.3% ~29.0 ms self")
        view["bands"].press("End")
        assert point(view, 0.1, 2).startswith("fdatasync [library] 95.0% ~96.0 ms self")


def test_short_bands_share_what_no_bands_rows_hold(browser, tmp_path):
    rows = [
        (1, band, InsideKind.LIBRARY, "memcpy", ms, 0) for band, ms in ((ALL_BANDS, 30), (SLOW, 1))
    ]
    profile = sampled(rows)
    profile.tables.cells["total_ns"][0] = 98 * MS
    with opened(browser, tmp_path / "page.html", profile) as view:
        view["bands"].press("Home")
        assert "~29.0 ms self" in point(view, 0.1, 2)


def having(profile, name, rows):
    """A list in a row stands for the text of that stack."""
    texts = {stack_text(value) for row in rows for value in row if isinstance(value, list)}
    numbers = [tuple(text_id(stack_text(v)) if isinstance(v, list) else v for v in r) for r in rows]
    tables = replace(profile.tables, **{name: np.array(numbers, model.LAYOUTS[name])})
    run = replace(profile.run, duration_ns=10_000 * MS)
    return replace(profile, run=run, tables=tables, texts=sorted({*profile.texts, *texts}))


def test_a_cause_says_where_it_waited_and_what_ran_meanwhile(browser, tmp_path):
    ran = (["pool", "compact"], ["<img src=x>"], 95 * MS)
    profile = having(sampled(), "meanwhile", [(2, SLOW, *ran), (0, ALL_BANDS, *ran)])
    with opened(browser, tmp_path / "page.html", profile) as view:
        text = view["causes"].inner_text()
        assert "inside: +96.0 ms in fdatasync [library]" in text
        assert "of the wait, thread '<img src=x>' ran pool \u203a compact" in text
        assert "coincidence in time" in view["why-notes"].text_content()
        assert view.page.locator("img").count() == 0


def test_a_cause_that_only_samples_found_has_no_counts(browser, tmp_path):
    profile = sampled(inside=[])
    run = replace(profile.run, pruning=model.Pruning(0, [], [], ["serve()"]))
    profile = replace(profile, run=run, tables=restrict(profile.tables, np.arange(5) == 0))
    profile.tables.waits["blocked_ns"] = 0
    rows = [(0, QUICK, ["parse"], 99 * MS, 0), (0, SLOW, ["flush", "sort"], 100 * MS, 0)]
    with opened(browser, tmp_path / "page.html", having(profile, "untraced", rows)) as view:
        cause = view["causes"].get_by_role("button").first
        assert cause.locator("code").text_content() == "sort"
        assert "no counts" in cause.text_content()
        assert "under flush" in cause.text_content()
        cause.click()
        assert view["scope"].text_content().startswith("1 invocation from")


def test_a_ranges_time_never_exceeds_the_wholes(browser, tmp_path):
    profile = sampled()
    profile.tables.cells["total_ns"][profile.tables.cells["node"] == 3] = 30 * MS
    profile.tables.inside["running_ns"][3] = 50 * MS
    with opened(browser, tmp_path / "page.html", profile) as view:
        view["bands"].press("Home")
        assert view.functions()["rare"] == (99, 2 * MS, 2 * MS)
        assert "~30.0 ms self" in point(view, 0.1, 2)


@pytest.mark.parametrize(
    ("profile", "totals", "words"),
    [
        (sampled, ["~60.0 ms", "?2.00 ms", "?"], "estimated from stack samples"),
        (without_samples, ["≥60.0 ms", "≥2.00 ms", "-"], "a lower bound"),
        (as_in_version_1, ["~60.0 ms", "~2.00 ms", "-"], "from a sample of the calls"),
    ],
)
def test_the_marks_are_those_of_the_report(browser, tmp_path, profile, totals, words):
    with opened(browser, tmp_path / "page.html", profile()) as view:
        rows = [view["functions"].get_by_role("row", name=n) for n in ("parse", "rare", "unseen")]
        assert [row.locator("data").nth(1).text_content() for row in rows] == totals
        assert words in point(view, 0.6, 1)
        view["bands"].press("End")
        assert "~0 ns" not in view["functions"].text_content() or profile is as_in_version_1


def test_a_full_page_keeps_the_largest_parts_of_the_paths_it_shows(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(folding, "MOST_PATHS", 3)
    monkeypatch.setattr(folding, "MOST_INSIDE", 2)
    with opened(browser, tmp_path / "page.html", sampled()) as view:
        assert "the smallest 2 of 5 paths are folded" in view["notices"].text_content()
        assert point(view, 0.6, 1).count(" in ") == 1
        assert "in memcpy" in details(view)
