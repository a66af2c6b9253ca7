"""The export is checked by speedscope's own schema, and by its viewer."""

import json
import shutil

import jsonschema
import pytest
from export_readers import SPEEDSCOPE, time_by_path
from harness import TOP, installed
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def exported(shared_bench):
    assert SPEEDSCOPE.exists(), "run the tests with `make test`, which fetches speedscope"
    shared_bench.profile(
        shared_bench.build(TOP / "examples/server.cpp"),
        "8000",
        roots=["Foo::bar"],
        options=["--timing", "all"],
    )
    assert shared_bench.deepprof("export", "--format", "speedscope").returncode == 0
    return shared_bench.folder / "profile.speedscope.json"


def test_it_is_valid_and_says_what_the_profile_does(shared_bench, exported):
    document, report = json.loads(exported.read_text()), shared_bench.report()
    schema = json.loads((SPEEDSCOPE / "file-format-schema.json").read_text())
    jsonschema.validate(document, schema)

    merged, *timelines = (time_by_path(document, profile) for profile in document["profiles"])
    calls = {
        path: ns for path, ns in merged.items() if not path.endswith(("[library]", "[inlined]"))
    }
    assert calls == report.by_path("total_ns")
    durations = sorted((timeline["duration_ns"] for timeline in report["timelines"]), reverse=True)
    assert [timeline["Foo::bar"] for timeline in timelines] == durations
    assert all("Foo::bar;parse;checksum" in timeline for timeline in timelines)
    assert all(timeline.keys() <= merged.keys() for timeline in timelines)


def test_stdout_and_refusing_to_overwrite_the_profile(shared_bench, exported):
    export = ("export", "--format", "speedscope", "-o")
    assert shared_bench.deepprof(*export, "-").stdout == exported.read_text()
    assert "the profile itself" in shared_bench.refusal(*export, "profile.deepprof", status=2)


def test_the_viewer_loads_it(exported):
    count = len(json.loads(exported.read_text())["profiles"])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which(installed("chromium")),
            args=["--enable-unsafe-swiftshader", "--disable-background-networking"],
        )
        page, complaints = browser.new_page(), []
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.goto((SPEEDSCOPE / "index.html").as_uri())
        page.set_input_files("input[type=file]", exported)
        page.get_by_text(f"(1/{count})").wait_for()
        page.screenshot(path=exported.with_name("tree.png"))
        page.keyboard.press("n")
        page.get_by_text(f"(2/{count})").wait_for()
        page.screenshot(path=exported.with_name("timeline.png"))
        page.get_by_text("Sandwich").click()
        page.get_by_text("checksum", exact=True).wait_for()
        browser.close()
    assert complaints == []
