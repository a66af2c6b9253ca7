"""What samples found, on the page."""

import pytest
from pages import opened
from sampled_profiles import MS, ODD, as_in_version_1, sampled, without_samples

from deepprof.export.html import folding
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
