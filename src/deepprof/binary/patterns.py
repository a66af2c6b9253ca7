"""What a NAME on the command line matches."""

import enum
import fnmatch
import re
import warnings
from collections.abc import Callable, Iterable
from typing import TypeVar

from deepprof.binary.folding import without_sharers
from deepprof.binary.hints import Hinted
from deepprof.binary.names import ANONYMOUS, NAMING_PREFIX, Name, read_name
from deepprof.binary.spelling import (
    same_parameters,
    same_qualifiers,
    same_scope,
    split_outside_brackets,
)
from deepprof.errors import DeepprofError
from deepprof.text import listing

T = TypeVar("T")

_REGEX_PREFIX = "re:"
_PLACE = re.compile(r"(?:([^/:]+)\+)?0x0*([0-9a-f]{1,15})", re.IGNORECASE)
_NO_WILDCARD = re.compile(r"operator\s*(\*=?$|\[\])| \[[a-z]+\]$")
_WORD = re.compile(r"[A-Za-z_]\w*")
# The space in `operator <`, and the colons in Rust's `parse::<u8>`.
_UNSPOKEN = re.compile(r"\b(operator)\s+(?=[^\w\s])|::(?=<)")
# Namespaces that the source does not name.
_UNWRITTEN = re.compile(rf"{re.escape(ANONYMOUS)}|__cxx11|__1|_V2")
# These are abbreviated in mangled names.
_ABBREVIATED = re.compile(
    r"std|(basic_)?(string|[io]+stream)|allocator|char_traits|anonymous|namespace"
)
# With these, the words that a short name can have though its symbol does not.
_UNMANGLED = (
    "std basic_string basic_istream basic_ostream basic_iostream allocator char_traits anonymous "
    "namespace operator new delete co_await thunk initialization wrapper lambda unnamed closure "
    "shim vtable const volatile restrict unsigned long short __int128 wchar_t char8_t char16_t "
    "char32_t bool void float double __float128 decltype nullptr auto usize isize str dyn mut "
    "simd transaction"
)


class Fit(enum.IntEnum):
    """How a name matches. The best fit that any function has hides the worse ones."""

    NONE = 0
    WILDCARD = 1
    HINT = 2
    SUFFIX = 3
    WHOLE = 4


def _scopes(name: str) -> list[str]:
    head, keyword, rest = re.split(r"(\boperator\b|$)", name, maxsplit=1)
    *outer, last = split_outside_brackets(head, "::")
    return [scope for scope in outer if not _UNWRITTEN.fullmatch(scope)] + [last + keyword + rest]


def _fit_at_boundary(name: str, wanted: str) -> Fit:
    scopes, written = _scopes(name), _scopes(wanted.removeprefix("::"))
    if len(written) > len(scopes) or not all(map(same_scope, written[::-1], scopes[::-1])):
        return Fit.NONE
    if len(written) == len(scopes):
        return Fit.WHOLE
    return Fit.NONE if wanted.startswith("::") else Fit.SUFFIX


class Pattern:
    """A signature, a qualified name or its suffix, a symbol, a glob, an address, or `re:` and an
    expression. Also a name as deepprof shows it, with its hint."""

    def __init__(self, text: str) -> None:
        text = text.strip()
        end = len(shown.name) if (shown := Hinted.of(text)) else len(text)
        self.text = text = without_sharers(text[:end]) + text[end:]
        if text in ("", _REGEX_PREFIX):
            raise DeepprofError("a function's name is empty", "give one, such as Foo::bar")
        place = _PLACE.fullmatch(text)
        self.place = (place[1] or "", int(place[2], 16)) if place else None
        """The name of a file, or nothing for an executable, and an address in it."""
        self._hinted = None if text.startswith(_REGEX_PREFIX) else Hinted.of(text)
        if self._hinted and self._hinted.is_no_signature:
            text = self._hinted.name
        self._literal = (
            None if text.startswith(_REGEX_PREFIX) else read_name(_UNSPOKEN.sub(r"\1", text))
        )
        # Rust's `fn(u8) -> u8::go` is a method of that type, and no signature of `fn`.
        if self._literal and self._literal.short == "fn" and " -> " in text:
            self._literal = None
        self._wildcard: Callable[[str], object] | None = None
        try:
            if text.startswith(_REGEX_PREFIX):
                with warnings.catch_warnings(action="error"):
                    self._wildcard = re.compile(text.removeprefix(_REGEX_PREFIX)).search
            elif re.search(r"[*?\[]", _NO_WILDCARD.sub("", text)):
                self._wildcard = re.compile(f"(?:.*::)?{fnmatch.translate(text)}").match
        except (re.error, OverflowError, RecursionError, Warning) as error:
            raise DeepprofError(
                f"'{text}' is not a valid regular expression: {error}",
                "put a backslash before brackets that are part of the name",
            ) from error
        # `*::bar` and `Foo::*` are no signatures, though they can be read as if they were.
        if self._literal and self._wildcard and not self._literal.parameters:
            self._literal = self._literal if self._literal.qualified == text else None

    @property
    def bare_name(self) -> str:
        """Without parameters or template arguments; nothing for a wildcard."""
        return self._literal.short if self._literal else ""

    @property
    def identifier(self) -> str:
        """A word that every matching symbol contains, or nothing if there may be none."""
        if self._wildcard and re.fullmatch(r"[A-Za-z_:*?]+", self.text):
            words = [word for word in _WORD.findall(self.text) if word not in _UNMANGLED]
            return max(words, key=len, default="")
        if self._literal is None or (self._wildcard and re.search(r"[*?]", self._literal.short)):
            return ""
        scope = re.split(r"\boperator\b|[.\['${]", self._literal.short)[0]
        scope = re.sub(f"^{NAMING_PREFIX}", "", scope)
        words = [word for word in _WORD.findall(scope) if not _ABBREVIATED.fullmatch(word)]
        words = [word for word in words if word.isascii()]  # Rust encodes the others
        return words[-1] if words else ""

    def _literal_fit(self, name: Name, wanted: Name) -> Fit:
        if self._hinted and self._hinted.is_no_signature:
            fits = self._hinted.fits(name)
        else:
            fits = not wanted.parameters or same_parameters(
                wanted.parameters, name.parameters or "()"
            )
        if not fits:
            return Fit.NONE
        own = name.short if wanted.short == wanted.qualified else name.qualified
        return _fit_at_boundary(own, wanted.qualified)

    def fit(self, symbol: str, name: Name) -> Fit:
        # What deepprof shows is taken as it is, though it may read as a wildcard: `[u8]::len`.
        if self.text in (symbol, name.signature, name.short):
            return Fit.WHOLE
        fit = self._literal_fit(name, self._literal) if self._literal else Fit.NONE
        if not fit and self._hinted and _fit_at_boundary(name.short, self._hinted.name):
            fit = Fit.HINT if self._hinted.fits(name) else fit
        if not fit and self._wildcard and not (self._hinted and self._hinted.is_no_signature):
            spellings = (
                name.short,
                name.qualified,
                name.qualified + name.parameters,
                name.signature,
            )
            wide = self.text.startswith(_REGEX_PREFIX) or re.search(r"[(<]", self.text)
            if any(map(self._wildcard, spellings if wide else spellings[:1])) or (
                self.text.startswith("_Z") and self._wildcard(symbol)
            ):
                return Fit.WILDCARD
        return fit

    def best(self, candidates: Iterable[tuple[T, str, Name]]) -> tuple[Fit, list[tuple[T, Name]]]:
        """The candidates, each with its symbol and name, that fit best."""
        fits = [(self.fit(symbol, name), item, name) for item, symbol, name in candidates]
        best = max((fit for fit, _, _ in fits), default=Fit.NONE)
        chosen = [(item, name) for fit, item, name in fits if fit and fit == best]
        # `f(int)` stands for `f(int) const` only if there is no `f(int)`.
        wanted = self._literal.parameters if self._literal else ""
        exact = [pair for pair in chosen if wanted and same_qualifiers(wanted, pair[1].parameters)]
        return best, exact or chosen

    def refuse_if_ambiguous(self, fit: Fit, names: Iterable[Name]) -> None:
        different = sorted({name.short for name in names})
        if fit in (Fit.HINT, Fit.SUFFIX) and len(different) > 1:
            raise DeepprofError(
                f"'{self.text}' fits {len(different)} different functions",
                *listing("choose from", different),
                "or give --root once for each that you want",
            )
