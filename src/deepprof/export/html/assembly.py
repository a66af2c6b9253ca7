"""Joining the files in page/ into one."""

import base64
import hashlib
from collections.abc import Iterable
from importlib import resources
from string import Template
from typing import BinaryIO, NamedTuple


class Page(NamedTuple):
    body: tuple[str, ...]
    """What goes inside shell.html. Scripts may make it all instead."""
    styles: tuple[str, ...]
    scripts: tuple[str, ...]
    """They become one module, and so share their top-level names."""


_TREE_SCRIPTS = (
    "text.js",
    "dom.js",
    "unpack.js",
    "theme.js",
    "names.js",
    "address.js",
    "tree.js",
    "frames.js",
    "painter.js",
    "chart.js",
    "gestures.js",
    "matcher.js",
    "search.js",
    "heading.js",
    "keys.js",
    "histogram.js",
    "explanation.js",
    "flame.js",
    "functions.js",
    "callers.js",
    "events.js",
    "waits.js",
    "timelines.js",
    "main.js",
)
TREES = Page(("trees.html",), ("base.css", "overview.css", "views.css"), _TREE_SCRIPTS)
COVERAGE = Page(
    ("coverage.html",),
    ("base.css", "overview.css", "coverage.css"),
    ("dom.js", "unpack.js", "theme.js", "address.js", "matcher.js", "coverage.js"),
)
DIFF = Page(
    (),
    ("base.css", "overview.css", "diff.css"),
    ("text.js", "dom.js", "unpack.js", "theme.js", "address.js", "diff.js"),
)


def _joined(kind: str, names: Iterable[str]) -> str:
    folder = resources.files("deepprof.export.html") / "page" / kind
    return "\n".join((folder / name).read_text("utf-8") for name in names)


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def write_page(stream: BinaryIO, data: bytes, page: Page = TREES) -> None:
    """The data goes in as base64, so nothing from the profile is ever parsed as HTML."""
    style, script = _joined("styles", page.styles), _joined("scripts", page.scripts)
    body = _joined(".", page.body)
    policy = (
        f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    before, after = (
        Template(part).substitute(policy=policy, style=style, script=script, body=body).encode()
        for part in _joined(".", ["shell.html"]).split("$data")
    )
    stream.writelines((before, base64.b64encode(data), after))
