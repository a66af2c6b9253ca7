"""The result of a query for people: a table, or a block for each row if that is too wide."""

import itertools
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from rich.cells import cell_len

from deepprof.analysis.sql.query import Result
from deepprof.report.query_json import as_json
from deepprof.report.screen import Screen, shortened
from deepprof.text import printable

_GAP = "  "
_NARROWEST_TEXT = 20
_DONE = ["Success"]
_PLAN = ["explain_key", "explain_value"]

Row = Sequence[Any]


def _text(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if value is None:
        return "NULL"
    if isinstance(value, float):
        return repr(value)
    return printable(value if isinstance(value, str) else as_json(value).decode())


def _fitted(widths: list[int], least: list[int], room: int) -> list[int] | None:
    """Takes from the widest columns first."""
    for limit in range(room, -1, -1):
        cut = [max(min(width, limit), low) for width, low in zip(widths, least, strict=True)]
        if sum(cut) <= room:
            return cut
    return None


def _show_blocks(screen: Screen, titles: list[str], rows: Iterable[Row]) -> None:
    width = max(map(cell_len, titles))
    for number, row in enumerate(rows):
        if number:
            screen.line()
        for title, value in zip(titles, row, strict=True):
            screen.line((title + " " * (width - cell_len(title)), "dim"), _GAP, _text(value))


def show_result(screen: Screen, result: Result) -> None:
    """The first batch of rows sets the widths, so that the rest need not be held."""
    first = next(result.batches, [])
    rows = itertools.chain(first, itertools.chain.from_iterable(result.batches))
    if result.columns == _PLAN:
        for _, plan in rows:
            for line in str(plan).splitlines():
                screen.line(line)
        return
    if not first and result.columns in ([], _DONE):
        return
    titles = [printable(column) for column in result.columns]
    columns = [[row[index] for row in first] for index in range(len(titles))]
    numeric = [any(type(value) in (int, float, Decimal) for value in own) for own in columns]
    widths = [
        max(map(cell_len, [t, *map(_text, own)])) for t, own in zip(titles, columns, strict=True)
    ]
    if screen.width:
        least = [
            width if is_number else min(width, max(_NARROWEST_TEXT, cell_len(title)))
            for title, width, is_number in zip(titles, widths, numeric, strict=True)
        ]
        cut = _fitted(widths, least, screen.width - len(_GAP) * (len(titles) - 1))
        if cut is None and first:
            _show_blocks(screen, titles, rows)
            return
        is_cut = [new < old for new, old in zip(cut or widths, widths, strict=True)]
        widths = cut or widths
    else:
        is_cut = [False] * len(titles)

    def laid_out(texts: Iterable[str]) -> str:
        cells = []
        for text, width, right, short in zip(texts, widths, numeric, is_cut, strict=True):
            shown = shortened(text, width) if short else text
            padding = " " * (width - (len(shown) if shown.isascii() else cell_len(shown)))
            cells.append(padding + shown if right else shown + padding)
        return _GAP.join(cells).rstrip()

    screen.line((laid_out(titles), "dim"))
    for row in rows:
        screen.line(laid_out(map(_text, row)))
