"""What is wanted of roots beside their calls: a key, captured values, or the joining of polls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepprof.binary.async_functions import Poller, Polling
from deepprof.binary.families import Family
from deepprof.binary.matching import Match
from deepprof.binary.module import Module
from deepprof.binary.values.compiling import compiled
from deepprof.binary.values.expression import Expression, parse_expression
from deepprof.binary.values.reading import Reading
from deepprof.errors import DeepprofError
from deepprof.record.shared.layout import ffi, runtime
from deepprof.record.shared.values import expression_fields, word_fields

_MOST_READ = 256


class Subject(NamedTuple):
    key: Reading | None = None
    captures: Sequence[Reading | None] = ()
    poller: Poller | None = None


class Subjects:
    def __init__(self, by: str | None = None, captures: Sequence[str] = ()) -> None:
        self.by = parse_expression(by) if by is not None else None
        self.captures = [parse_expression(text) for text in captures]
        if len(self.captures) > runtime.DP_MAX_CAPTURES:
            raise DeepprofError(
                f"at most {runtime.DP_MAX_CAPTURES} values can be captured", "give --capture fewer"
            )
        self.failures: dict[tuple[Expression, Match], DeepprofError] = {}
        self._subjects: dict[tuple[Module, int], Subject] = {}
        self._met: set[Expression] = set()

    def _reading(self, expression: Expression, root: Match, is_async: bool) -> Reading | None:
        try:
            if is_async or root.family == Family.NAMED or len(self._subjects) >= _MOST_READ:
                why = (
                    "it is async, and its polls have no arguments"
                    if is_async
                    else "-finstrument-functions calls its hook too late for that"
                    if root.family == Family.NAMED
                    else f"only {_MOST_READ} roots can have values read"
                )
                raise DeepprofError(f"cannot read '{expression.text}' in {root.name.short}: {why}")
            reading = compiled(expression, root)
        except DeepprofError as error:
            self.failures[expression, root] = error
            return None
        self._met.add(expression)
        return reading

    def add(self, root: Match, poller: Poller | None) -> None:
        key = self._reading(self.by, root, bool(poller)) if self.by else None
        captures = [self._reading(one, root, bool(poller)) for one in self.captures]
        if key or any(captures) or poller:
            self._subjects[root.module, root.address] = Subject(key, captures, poller)

    @property
    def refusal(self) -> DeepprofError | None:
        """For an expression that none of the roots has."""
        return next((why for (one, _), why in self.failures.items() if one not in self._met), None)

    def of(self, module: Module | None, address: int) -> Subject:
        return self._subjects.get((module, address), Subject()) if module else Subject()

    def functions_in(self, module: Module) -> list[int]:
        return [address for own, address in self._subjects if own is module]

    def packed(self, module: Module, base: int) -> list[bytes]:
        """As dp_subjects."""
        found = []
        for address in self.functions_in(module):
            key, captures, poller = self._subjects[module, address]
            entry = module.sleds["address"][np.searchsorted(module.sleds["address"], address)]
            fields = {
                "offset": int(entry) - base,
                "key": expression_fields(key),
                "captures": [expression_fields(one) for one in captures],
            }
            if poller and poller.polling != Polling.NONE:
                future = word_fields(poller.future)
                fields |= {"polling": poller.polling, "resume": poller.resume, "future": future}
            found.append(bytes(ffi.buffer(ffi.new("struct dp_subject *", fields))))
        return found
