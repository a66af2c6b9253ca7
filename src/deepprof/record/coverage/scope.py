"""Which functions coverage is wanted of, as modules turn up."""

import codecs
import fnmatch
import os
import re
from collections.abc import Iterator, Sequence

from deepprof.binary import diagnosis
from deepprof.binary.matching import find
from deepprof.binary.module import Module
from deepprof.binary.patterns import Pattern
from deepprof.binary.probes.entries import Entry, entries_of, is_language_runtime
from deepprof.errors import DeepprofError
from deepprof.model.warnings import warning
from deepprof.text import listing

_LARGEST_LIST = 64 << 20
_FILE_NAME = re.compile(r"[^*?(]*(/[^*?(]*|\.(txt|lst|list|csv))", re.IGNORECASE)


def _names_in(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_LIST + 1)
    except OSError as error:
        raise DeepprofError(
            f"cannot read {path}: {error.strerror}", "give --only a pattern, or @ and a file"
        ) from error
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    names = [line.strip() for line in text.splitlines()]
    names = [name for name in names if name and not name.startswith("#")]
    if len(data) > _LARGEST_LIST or "\0" in text or not names:
        raise DeepprofError(f"{path} is no list of names", "write one a line, in at most 64 MB")
    return names


def _patterns(text: str) -> list[str]:
    """Without the @ it is a file if it is one, and could not as well be a function's name."""
    if text.startswith("@"):
        return _names_in(text[1:])
    is_file = os.path.exists(text) and not text.isidentifier()
    looks_like_one = _FILE_NAME.fullmatch(text) and not re.search(r"^re:|operator", text)
    return _names_in(text) if is_file or looks_like_one else [text]


class Scope:
    def __init__(self, only: Sequence[str], modules: Sequence[str], counts: bool) -> None:
        self.counts = counts
        self.chosen: dict[Module, list[Entry]] = {}
        """For each module that was looked at."""
        self.refusal: DeepprofError | None = None
        texts = dict.fromkeys(name for text in only for name in _patterns(text))
        self._patterns, self._globs = [Pattern(text) for text in texts], modules
        self._unmatched = dict.fromkeys(self._patterns)
        self._seen: list[Module] = []

    def _includes(self, module: Module) -> bool:
        if not self._globs:
            return not is_language_runtime(module)
        names = (module.file_name, module.path)
        return any(fnmatch.fnmatchcase(name, glob) for glob in self._globs for name in names)

    def add(self, modules: Sequence[Module]) -> None:
        known = {module.identity for module in self._seen}
        modules = [module for module in modules if module.identity not in known]
        self._seen += modules
        entries = {module: entries_of(module) for module in modules if self._includes(module)}
        wanted: dict[Module, dict[int, Entry]] = {module: {} for module in entries}
        for pattern in self._patterns:
            fit, matches = find(pattern, list(entries))
            try:
                pattern.refuse_if_ambiguous(fit, (match.name for match in matches))
            except DeepprofError as error:
                self.refusal = DeepprofError(str(error).replace("--root", "--only"))
                continue
            for match in matches:
                if entry := entries[match.module].get(match.address):
                    # Of a function's several names, the one that was asked for is shown.
                    named = entry._replace(symbol=match.symbol)
                    wanted[match.module].setdefault(entry.address, named)
                    self._unmatched.pop(pattern, None)
        for module, own in (wanted if self._patterns else entries).items():
            self.chosen[module] = sorted(own.values())

    @property
    def modules(self) -> list[Module]:
        return list(self._seen)

    @property
    def is_empty(self) -> bool:
        return not any(self.chosen.values())

    def why_empty(self) -> DeepprofError:
        if not self.chosen:
            names = [module.file_name for module in self._seen]
            return DeepprofError("--module fits none of the program's files", *listing("", names))
        modules = list(self.chosen)
        if not self._patterns:
            return DeepprofError(
                f"{modules[0].path} has no function symbols",
                "use a build that is not stripped, or install its debug file",
            )
        left_out = [module for module in self._seen if module not in self.chosen]
        if matches := find(self._patterns[0], left_out)[1]:
            name = matches[0].module.file_name
            return DeepprofError(
                f"{matches[0].name.short} is in {name}, which is left out", f"add --module {name}"
            )
        return diagnosis.no_such_function(self._patterns[0], modules)

    def warnings(self) -> Iterator[str]:
        if self.refusal:
            yield warning("only_ambiguous", diagnosis=str(self.refusal))
        if names := [pattern.text for pattern in self._unmatched]:
            shown = "\n".join(listing("", names, 5))
            yield warning("only_missing", names=len(names), listing=shown)
        stripped = [m.file_name for m, own in self.chosen.items() if own and m.symbols.stripped]
        if stripped:
            more = f" and {len(stripped) - 3} more" * (len(stripped) > 3)
            yield warning("stripped", modules=", ".join(stripped[:3]) + more)
        if any(own and is_language_runtime(module) for module, own in self.chosen.items()):
            yield warning("own_calls")
