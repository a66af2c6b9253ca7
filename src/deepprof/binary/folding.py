"""Naming code that several functions share, since a linker or a compiler has folded them."""

import itertools
import re
from collections.abc import Collection, Iterable

from deepprof.binary.names import Name, read_name
from deepprof.binary.spelling import split_outside_brackets

_ALSO = re.compile(r" \[also (.*?)(?: and [\d,]+ more)?\]$")
_MOST_IN_NAME, _MOST_IN_SIGNATURE = 3, 100


def _stem(name: Name) -> str:
    """The same for a C library's spellings of one function: `_IO_fopen`, `_fopen`, `fopen64`."""
    return re.sub(r"^(?:_IO_)?_*|(?<=[a-z])64$", "", name.qualified)


def _also(own: str, names: Collection[str], most: int) -> str:
    listed = list(itertools.islice((name for name in names if name != own), most))
    left = len(names) - 1 - len(listed)
    return f" [also {', '.join(listed)}{f' and {left:,} more' * bool(left)}]" * bool(listed)


class Sharers:
    """The functions whose symbols have one address. The C library's aliases count as one."""

    def __init__(self, names: Iterable[Name], may_be_libcs: bool) -> None:
        self._may_be_libcs = may_be_libcs
        names = sorted(names, key=lambda name: (name.short.startswith("_"), name))
        self._stems = set(map(_stem, names))
        self._functions: dict[str, Name] = {}
        for name in names:
            self._functions.setdefault(self._key(name), name)
        functions = self._functions.values()
        self._short = dict.fromkeys(name.short for name in functions)
        self._whole = dict.fromkeys(name.qualified + name.parameters for name in functions)

    def _key(self, name: Name) -> str:
        """A reserved name that ends in another is its alias: `__libc_malloc` is `malloc`."""
        if not self._may_be_libcs:
            return name.qualified + name.parameters
        words = _stem(name).split("_") if name.short.startswith("_") else []
        endings = ("_".join(words[first:]) for first in reversed(range(len(words))))
        return next(filter(self._stems.__contains__, endings), _stem(name)) + name.parameters

    def named(self, name: Name) -> Name:
        """`on_write [also on_read]`. Only the signature tells of overloads and other instances."""
        if not (own := self._functions.get(self._key(name))):
            return name
        whole = own.qualified + own.parameters
        return name._replace(
            short=name.short + _also(own.short, self._short, _MOST_IN_NAME),
            signature=name.signature + _also(whole, self._whole, _MOST_IN_SIGNATURE),
        )


def without_sharers(text: str) -> str:
    return _ALSO.sub("", text)


def sharers_in(signature: str) -> list[Name]:
    """As `Sharers.named` listed them."""
    found = _ALSO.search(signature)
    return [read_name(one) for one in split_outside_brackets(found[1], ", ")] if found else []
