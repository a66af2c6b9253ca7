"""Showing the findings of `deepprof doctor`."""

from collections.abc import Iterable

from deepprof.report.screen import Screen

_STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}


def show_findings(screen: Screen, findings: Iterable[tuple[str, str]]) -> None:
    """Each is a verdict (ok, note or problem) and its text."""
    for verdict, text in findings:
        screen.paragraph(
            (f"{verdict:<9}", _STYLES[verdict]), text.replace("\n", "\n" + " " * 9), indent=11
        )
