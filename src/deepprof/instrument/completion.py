"""What Tab offers at the prompt: the keywords that may come next, and names."""

import contextlib
import heapq
import re
from collections.abc import Callable, Iterable, Iterator

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from deepprof.instrument.catalogue import Catalogue, occurs_outside_angles
from deepprof.model.instrumentation import Point
from deepprof.text import printable

_MOST_OFFERED = 200
_CONDITIONS = ("UNDER", "FOR QUERY", "WHERE", "EVERY")
_SQL = """SELECT FROM WHERE AND OR NOT LIKE GROUP ORDER BY DESC LIMIT system.symbols
    system.instrumentation system.trace_log id function_id function_name handler entry_type symbol
    symbol_demangled arguments event_time_microseconds timestamp_ns trace_type thread_id thread_name
    cpu_id query_id duration_nanoseconds symbols lines""".split()  # noqa: SIM905
# By the words before the cursor, in which each string has become a single quote.
_NEXT = {
    "": ("SYSTEM INSTRUMENT", "ADD", "REMOVE", "SELECT", "help", "exit"),
    "SYSTEM": ("INSTRUMENT",),
    "SYSTEM INSTRUMENT": ("ADD", "REMOVE"),
    r".*\b(SELECT|WITH|DESCRIBE)\b.*": _SQL,
    ".*ADD '": ("LOG", "SLEEP", "PROFILE", "RETURN"),
    r".*RETURN( \S+)?": ("ERRNO", *_CONDITIONS),
    ".*(LOG|SLEEP)": ("ENTRY", "EXIT"),
    ".*PROFILE": ("DESCENDANTS", *_CONDITIONS),
    ".*FOR": ("QUERY",),
    ".*REMOVE": ("ALL",),
    r".*ADD ' .*(['\d]|DESCENDANTS)": _CONDITIONS,
}
_OPEN_STRING = re.compile(r"((?:[^']|'(?:[^'\\]|\\.|'')*+')*+)'(.*)", re.DOTALL)


def _words(text: str) -> str:
    bare = re.sub(r"(?s)'(?:[^'\\]|\\.|'')*+'", " ' ", text)
    return " ".join(bare.rpartition(";")[2].upper().split())


def _quoted(name: str) -> str:
    return name.replace("\\", "\\\\").replace("'", "''") + "'"


class StatementCompleter(Completer):
    def __init__(self, catalogue: Catalogue, points: Callable[[], list[Point]]) -> None:
        self._catalogue, self._points = catalogue, points

    def _names(self, before: str, typed: str) -> Iterable[str]:
        if before.endswith("REMOVE"):
            return sorted({p.function_name for p in self._points() if typed in p.function_name})
        if not before.endswith(("ADD", "UNDER")):
            return []
        names = {function.symbol.symbol_demangled for function in self._catalogue.functions}
        return heapq.nsmallest(
            _MOST_OFFERED,
            (name for name in names if typed in name and occurs_outside_angles(typed, name)),
            key=lambda name: (not name.startswith(typed), name.startswith("std::"), name),
        )

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        text = document.text_before_cursor
        if string := _OPEN_STRING.fullmatch(text):
            for name in self._names(_words(string[1]), string[2]):
                yield Completion(_quoted(name), -len(string[2]), display=printable(name))
            return
        typed = re.split(r"[^\w.]", text)[-1]
        before = _words(text.removesuffix(typed))
        with contextlib.suppress(StopIteration):
            words = next(own for shape, own in _NEXT.items() if re.fullmatch(shape, before))
            for word in words:
                if word.upper().startswith(typed.upper()):
                    yield Completion(word, -len(typed))
