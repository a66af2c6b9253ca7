"""The shortest hint that tells a function from others of its name.

`Cache::put <…, vector>` is the instance whose last template argument is a vector, and
`Table::find(int) const` is one overload. Where no hint is short, they are numbered: `apply #2`.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from deepprof.binary.names import Name
from deepprof.binary.spelling import split_outside_brackets, without_defaults

Place = tuple[int, ...]
"""Which list of a function's, and then which argument at each level."""

_LEFT_OUT = "…"
_LONGEST_HINT, _SHORT_PARAMETERS, _DEEPEST = 60, 28, 8
_LONGEST_SIGNATURE = 140
_TEMPLATE, _PARAMETERS, _QUALIFIERS = range(3)
_STRING = re.compile(r"\bbasic_(string(?:_view)?)<char ?>")
_NAMESPACE = re.compile(r"(?:\(anonymous namespace\)|\w+)::")
_BRACKET = re.compile(r"\boperator\s*(?:<=>|<<?=?|>>?=?)|->|[<>]")
_HINTED = re.compile(
    r"(.+?)( #\d+)?(?:(?<!\boperator) (<.*>))?((?<!\boperator)\((?:(?!\)::).)*\)[ a-z&]*)?"
)


class _Type(NamedTuple):
    head: str
    """With `<>` in place of each list of arguments."""
    arguments: tuple[str, ...]


def _listed(text: str) -> list[str]:
    return [part.strip() for part in split_outside_brackets(text, ",") if part.strip()]


@functools.lru_cache(maxsize=1 << 14)
def _opened(text: str) -> _Type:
    head, arguments, depth, start = "", [], 0, 0
    for found in _BRACKET.finditer(text):
        if found[0] == "<" and (depth := depth + 1) == 1:
            head, start = head + text[start : found.start()], found.end()
        elif found[0] == ">" and depth and not (depth := depth - 1):
            arguments += _listed(text[start : found.start()])
            head, start = head + "<>", found.end()
    return _Type(head + text[start:], tuple(arguments))


def _lists(template: str, parameters: str) -> list[Sequence[str]]:
    template, parameters = (
        _STRING.sub(r"\1", without_defaults(text)) for text in (template, parameters)
    )
    inside, _, qualifiers = parameters.removeprefix("(").rpartition(")")
    return [_opened(template).arguments, _listed(inside), [qualifiers.strip()]]


def _bare(head: str) -> str:
    return _NAMESPACE.sub("", head)


class _Namesake:
    def __init__(self, name: Name) -> None:
        self._lists = _lists(name.qualified, name.parameters)
        self.shown: dict[Place, bool] = {}
        """The places that tell it apart, and whether it takes their namespaces to."""

    def below(self, place: Place) -> Sequence[str]:
        types = self._lists[place[0]]
        for index in place[1:]:
            types = _opened(types[index]).arguments if index < len(types) else ()
        return types

    def head(self, place: Place, in_full: bool) -> str | None:
        types = self.below(place[:-1])
        if place[-1] >= len(types):
            return None
        head = _opened(types[place[-1]]).head
        return head if in_full else _bare(head)

    def _written(self, place: Place, whole: bool = False) -> str:
        parts = list[str]()
        for own in ((*place, index) for index in range(len(self.below(place)))):
            inner = [shown for shown in self.shown if shown[: len(own)] == own]
            if inner or whole:
                arguments = f"<{self._written(own)}>" if {*inner} - {own} else ""
                head = self.head(own, self.shown.get(own, False)) or ""
                first, _, rest = head.partition("<>")
                parts.append(first + arguments + rest.replace("<>", ""))
            elif parts[-1:] != [_LEFT_OUT]:
                parts.append(_LEFT_OUT)
        return ", ".join(parts)

    @property
    def hint(self) -> str:
        lists = {place[0] for place in self.shown}
        text = f" <{self._written((_TEMPLATE,))}>" if _TEMPLATE in lists else ""
        if lists - {_TEMPLATE}:
            parameters = self._written((_PARAMETERS,), whole=True)
            if len(parameters) > _SHORT_PARAMETERS:
                parameters = self._written((_PARAMETERS,))
            qualifiers = self._lists[_QUALIFIERS][0] * (_QUALIFIERS in lists)
            text += f"({parameters}) {qualifiers}".rstrip()
        return text.replace(" <>", "")


def _places(group: Sequence[_Namesake]) -> Iterator[Place]:
    """The outermost first."""
    level: list[Place] = [(_TEMPLATE,), (_PARAMETERS,), (_QUALIFIERS,)]
    for _ in range(_DEEPEST):
        level = [(*at, i) for at in level for i in range(max(len(n.below(at)) for n in group))]
        yield from level


def _split(group: Sequence[_Namesake]) -> list[list[_Namesake]]:
    for in_full in (False, True):
        for place in _places(group):
            parts = defaultdict(list)
            for namesake in group:
                parts[namesake.head(place, in_full)].append(namesake)
            if len(parts) > 1:
                for namesake in group:
                    namesake.shown[place] = in_full
                return list(parts.values())
    return []


def hints(names: Sequence[Name]) -> list[str]:
    """A different one for each of these, to go after the short name that they share."""
    namesakes = [_Namesake(name) for name in names]
    groups = [namesakes]
    while groups:
        if len(group := groups.pop()) > 1:
            groups += _split(group)
    found = [namesake.hint for namesake in namesakes]
    usable = {text for text, n in Counter(found).items() if len(text) <= _LONGEST_HINT and n == 1}
    return [text if text in usable else f" #{n}" for n, text in enumerate(found, start=1)]


def in_brief(names: Sequence[Name]) -> list[str]:
    """For a message: each one's signature, or its name and a hint if that is long."""
    namesakes = defaultdict[str, dict[Name, None]](dict)
    for name in names:
        namesakes[name.short][name] = None
    brief = dict[Name, str]()
    for group in ([*group] for group in namesakes.values()):
        if any(len(name.signature) > _LONGEST_SIGNATURE for name in group):
            brief |= {n: n.short + hint for n, hint in zip(group, hints(group), strict=True)}
    return [brief.get(name, name.signature) for name in names]


def _all_fit(written: Sequence[str], real: Sequence[str]) -> bool:
    if not (written and real):
        return not (written or real)
    if written[0] in (_LEFT_OUT, "..."):  # as it is easier to type
        return any(_all_fit(written[1:], real[skip:]) for skip in range(1, len(real) + 1))
    ours, theirs = _opened(written[0]), _opened(real[0])
    heads = [head.replace("<>", "") for head in (ours.head, theirs.head, _bare(theirs.head))]
    inner = not ours.arguments or _all_fit(ours.arguments, theirs.arguments)
    return heads[0] in heads[1:] and inner and _all_fit(written[1:], real[1:])


class Hinted(NamedTuple):
    """A name with a hint, given back."""

    name: str
    number: str
    """Only a profile knows which function has it, so it fits all of the name."""
    template: str
    parameters: str

    @classmethod
    def of(cls, text: str) -> "Hinted | None":
        found = _HINTED.fullmatch(text)
        if not found or found[1] == text:
            return None
        name = found[1].replace("->", "")
        is_whole = name.count("<") == name.count(">") or "operator" in name
        return cls(*found.groups("")) if is_whole else None

    @property
    def is_no_signature(self) -> bool:
        return bool(self.number or self.template) or _LEFT_OUT in self.parameters

    def fits(self, name: Name) -> bool:
        ours, theirs = (
            _lists(self.template, self.parameters),
            _lists(name.qualified, name.parameters),
        )
        return (
            (not self.template or _all_fit(ours[_TEMPLATE], theirs[_TEMPLATE]))
            and (not self.parameters or _all_fit(ours[_PARAMETERS], theirs[_PARAMETERS]))
            and ours[_QUALIFIERS] in ([""], theirs[_QUALIFIERS])
        )
