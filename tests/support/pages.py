"""Profiles of a chosen shape, and their pages open in Chromium."""

import contextlib
from dataclasses import replace

import numpy as np

from deepprof.api.profile import Profile
from deepprof.model import histogram, tree
from deepprof.model import profile as model
from deepprof.model.profile import table


def made_up(parent, function, names, *, own_ns=1000, text="made up"):
    """One invocation of each root, kept as a timeline. `text` is used wherever there is any."""
    parent = np.array(parent, np.int64)
    every, roots = np.arange(len(parent)), np.flatnonzero(parent < 0)
    total = tree.subtree_sums(parent, np.zeros_like(parent) + own_ns)
    buckets = np.array([histogram.bucket_of(int(ns)) for ns in total[roots]], np.int64)
    band = buckets[np.searchsorted(roots, tree.nearest_marked(parent, parent < 0))] // 32
    ns = {"min_ns": total[roots], "max_ns": total[roots]}
    tables = model.Tables(
        nodes=table(model.NODE, parent=parent, function=function, calls=1, total_ns=total),
        cells=table(model.CELL, node=every, band=band, calls=1, total_ns=total),
        histogram=table(model.BUCKET, node=roots, bucket=buckets, count=1, recorded=1, **ns),
        timelines=table(
            model.TIMELINE,
            node=roots,
            kept_as=1,
            duration_ns=total[roots],
            thread_name=text.encode()[:16],
        ),
    )
    run = model.Run([text], text, text, 1, 1, text, "clock", model.Keep(), model.Costs())
    functions = [model.Function(name, f"{name}()", file=f"{name}.c", line=7) for name in names]
    return model.Profile(run, [], functions, [0] * len(roots[:1]), [], [text], tables)


def with_a_tail(parent, function, names, typical_us, slow_us, slow_calls=1):
    """Each root has 200 typical invocations and 2 slow ones, with these self times, and has 30
    slow timelines and a typical one."""
    profile, parent = made_up(parent, function, names), np.array(parent)
    every, roots = np.arange(len(parent)), np.flatnonzero(parent < 0)
    top = tree.nearest_marked(parent, parent < 0)
    cells, buckets, kept = [], [], []
    for count, own, calls, timelines in ((2, slow_us, slow_calls, 30), (200, typical_us, 1, 1)):
        ns = tree.subtree_sums(parent, np.array(own) * 1000)
        bucket = np.array([histogram.bucket_of(int(one)) for one in ns[top]])
        columns = {"calls": count * np.array(calls) * (ns > 0), "total_ns": count * ns}
        cells.append(model.table(model.CELL, node=every, band=bucket // 32, **columns)[ns > 0])
        columns = {"count": count, "recorded": count, "min_ns": ns[roots], "max_ns": ns[roots]}
        buckets.append(model.table(model.BUCKET, node=roots, bucket=bucket[roots], **columns))
        kept += [
            model.table(model.TIMELINE, node=roots, kept_as=1, duration_ns=ns[roots])
        ] * timelines
    cells, nodes = np.concatenate(cells), profile.tables.nodes
    for column in ("calls", "total_ns"):
        nodes[column] = tree.sums_by(cells["node"], cells[column], len(nodes))
    buckets, kept = np.concatenate(buckets[::-1]), np.concatenate(kept)
    tables = replace(profile.tables, cells=cells, histogram=buckets, timelines=kept)
    return replace(profile, tables=tables)


def served(names=("serve", "parse", "flush", "copy", "tidy")):
    """serve calls parse and, when it is slow, flush. They call copy, as the root tidy does."""
    times = [10, 20, 0, 10, 0, 5, 5], [10, 20, 9000, 10, 100, 500, 5]
    return with_a_tail([-1, 0, 0, 1, 2, -1, 5], [0, 1, 2, 3, 3, 4, 3], names, *times)


class View:
    def __init__(self, page):
        self.page = page

    def __getitem__(self, name):
        return self.page.locator(f"#{name}")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def frame(self, chart="flame"):
        """The function whose details are shown."""
        return self[f"{chart}-details"].locator("code").text_content()

    def spot(self, across, row):
        """In the flame graph."""
        return {"x": self["flame"].bounding_box()["width"] * across, "y": 22 * row + 10}

    def picture(self, chart="flame"):
        return self[chart].evaluate(
            """async (box) => {
                await new Promise(requestAnimationFrame);
                return box.querySelector("canvas").toDataURL();
            }"""
        )

    def go(self, steps):
        """Back, if `steps` is negative, or forward."""
        self.page.evaluate(
            """(steps) => new Promise((done) => {
                addEventListener("popstate", () => done(), { once: true });
                history.go(steps);
            })""",
            steps,
        )

    def reload(self):
        self.page.reload()
        self.page.wait_for_selector("main[aria-busy=false]")

    def functions(self, table="functions"):
        """The table's calls and times by name, in its order."""
        rows = self[table].evaluate(
            """(table) => [...table.tBodies[0].rows].map((row) => [
                row.cells[0].textContent,
                [...row.querySelectorAll("data")].map((data) => Number(data.value)),
            ])"""
        )
        return {name: tuple(values) for name, values in rows}


@contextlib.contextmanager
def opened(context, path, profile=None):
    """Fails if the page reports any error, or asks for anything but itself."""
    if profile:
        Profile(profile).export("html", path)
    page, complaints, requests = context.new_page(), [], []
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    with contextlib.closing(page):
        page.goto(path.as_uri())
        page.wait_for_selector("main[aria-busy=false]")
        assert complaints == []
        yield View(page)
        page.evaluate("new Promise(requestAnimationFrame)")
    assert (complaints, {url.partition("#")[0] for url in requests}) == ([], {path.as_uri()})
