"""Writing lines to a terminal or a pipe. Whatever is written stays text."""

import os
import textwrap
from collections.abc import Sequence
from typing import TextIO

from rich.cells import cell_len, set_cell_size
from rich.color import ColorSystem
from rich.style import Style

from deepprof.binary.hints import Hinted
from deepprof.binary.names import split_signature
from deepprof.text import printable

Piece = tuple[str, str]
"""Some text and its style."""

_SHORTEST_NAME = 4
_ASCII = str.maketrans("│├└─…█≥", "|+`-.#>")


def shortened(name: str, room: int) -> str:
    """Cuts from the front, since the end of a qualified name says most."""
    room = max(room, _SHORTEST_NAME)
    if cell_len(name) <= room:
        return name
    hinted = Hinted.of(name)
    parts = split_signature(hinted.name + hinted.parameters if hinted else name)
    if hinted:  # but a function's name says more than its types
        name = parts.short + name[len(hinted.name) :]
        if len(parts.short) + 2 < room:
            return name if cell_len(name) <= room else f"{set_cell_size(name, room - 1)}…"
        name = parts.short
        if cell_len(name) <= room:
            return name
    name = name[-room:]
    while cell_len(name) >= room:
        name = name[1:]
    return f"…{name}"


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.width: int | None = None
        """None when piped: nothing is cut then."""
        if stream.isatty():
            self.width = os.get_terminal_size(stream.fileno()).columns or 80
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        self._coloured = stream.isatty() and not plain
        self._unicode = "utf" in (stream.encoding or "").lower()

    def line(self, *pieces: Piece | str) -> None:
        text = ""
        for piece in pieces:
            words, style = (piece, "") if isinstance(piece, str) else piece
            words = printable(words if self._unicode else words.translate(_ASCII))
            if style and self._coloured:
                words = Style.parse(style).render(words, color_system=ColorSystem.STANDARD)
            text += words
        self._stream.write(text.rstrip() + "\n")

    def fitted(self, name: str, used: int) -> str:
        """A name that ends a line, of which `used` columns are taken."""
        return shortened(printable(name), self.width - used) if self.width else name

    def paragraph(self, label: Piece, text: str, indent: int = 2) -> None:
        """A message after a label, broken between words if the terminal is too narrow."""
        for number, line in enumerate(text.split("\n")):
            lead = label[0] if number == 0 else ""
            parts = [lead + line]
            if self.width and cell_len(parts[0]) > self.width:
                parts = textwrap.wrap(
                    parts[0], self.width, subsequent_indent=" " * indent, break_on_hyphens=False
                ) or [""]
            self.line((lead, label[1]), parts[0][len(lead) :])
            for part in parts[1:]:
                self.line(part)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Piece]], left: int = 0) -> None:
        """Right-aligned columns but for the last `left`, and then a name that gets what is left."""
        widths = [max(len(h), *(len(r[i][0]) for r in rows), 0) for i, h in enumerate(header[:-1])]
        used = sum(widths) + 2 * len(widths)
        for row in ([(title, "dim") for title in header], *rows):
            cells = [
                (f"{text.ljust(w) if i >= len(widths) - left else text.rjust(w)}  ", style)
                for i, ((text, style), w) in enumerate(zip(row, widths, strict=False))
            ]
            *lead, (name, style) = row[len(widths) :]
            name = self.fitted(name, used + sum(len(text) for text, _ in lead))
            self.line(*cells, *lead, (name, style))
