"""The options of a recording, from the keywords of `deepprof.profile`."""

import os
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, TypedDict

from deepprof.errors import DeepprofError
from deepprof.model.profile import Keep
from deepprof.record.shared.options import Options
from deepprof.text import parse_duration

_MOST = {"depth": 2**31 - 1, "count": 10**15}
_MOST_KEPT = 100_000
_LONGEST_PATTERN = 127


class Keywords(TypedDict, total=False):
    """Each is the option of `deepprof attach` that has its name."""

    exclude: str | Sequence[str]
    module: str | Sequence[str]
    library_calls: bool
    by: str | None
    capture: str | Sequence[str]
    follow_threads: bool
    depth: int | None
    linger: str
    timing: str
    patch: str
    sample: float | str
    max_overhead: float | str | None
    tag: str | None
    keep_slowest: int
    keep_sample: int
    keep_last: int
    keep_all: bool
    count: int | None
    output: str | os.PathLike[str] | None


def _refusal(name: str, value: object, wanted: str) -> DeepprofError:
    return DeepprofError(f"{name} cannot be {value!r}", f"give {wanted}")


def _names(name: str, value: object, least: int) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, Sequence | set | frozenset) or len(names) < least:
        raise _refusal(name, value, "a function's name, or a list of them")
    if not all(isinstance(item, str) for item in names):
        raise _refusal(name, value, "the names as text")
    return list(names)


def _whole(name: str, value: object) -> int:
    least, most = int(name == "count"), _MOST.get(name, _MOST_KEPT)
    if type(value) is not int or not least <= value <= most:
        raise _refusal(name, value, f"a whole number from {least} to {most:,}")
    return value


def _number(name: str, value: object, least: float, most: float, wanted: str) -> float:
    try:
        above, _, below = str(value).removesuffix("%" * (name == "max_overhead")).partition("/")
        number = float(Fraction(int(above), int(below)) if below else above)
    except (ValueError, ArithmeticError):
        raise _refusal(name, value, wanted) from None
    if not least <= number <= most:
        raise _refusal(name, value, wanted)
    return number


def _changes(name: str, value: Any) -> dict[str, Any]:
    match name:
        case "exclude":
            return {"excludes": _names(name, value, 0)}
        case "module":
            return {"modules": _names(name, value, 0)}
        case "capture":
            return {"captures": list(dict.fromkeys(_names(name, value, 0)))}
        case "by" if isinstance(value, str):
            return {name: value}
        case "by":
            raise _refusal(name, value, "one expression, such as 'request->kind'")
        case "library_calls" | "follow_threads":
            return {name: bool(value)}
        case "depth" | "count":
            return {name: _whole(name, value)}
        case "linger":
            try:
                return {"linger_ns": parse_duration(str(value))}
            except ValueError:
                raise _refusal(name, value, "a time with its unit, such as '100ms'") from None
        case "timing" if value in ("adaptive", "all"):
            return {"adaptive": value == "adaptive"}
        case "timing":
            raise _refusal(name, value, "'adaptive' or 'all'")
        case "patch" if value in ("reachable", "all"):
            return {"patch_all": value == "all"}
        case "patch":
            raise _refusal(name, value, "'reachable' or 'all'")
        case "sample":
            return {name: _number(name, value, 1e-12, 1, "a share of at most 1, such as 1/100")}
        case "max_overhead":
            return {name: _number(name, value, 0.01, 1000, "a percentage from 0.01 to 1000") / 100}
        case "tag" if isinstance(value, str) and 0 < len(os.fsencode(value)) <= _LONGEST_PATTERN:
            return {name: value}
        case "tag":
            raise _refusal(
                name, value, f"a pattern of 1 to {_LONGEST_PATTERN} bytes, such as 'q-*'"
            )
        case "output" if value and isinstance(value, str | os.PathLike):
            return {name: os.path.abspath(value)}
    raise _refusal(name, value, "a file's name")


def options_of(root: object, keywords: Mapping[str, Any]) -> Options:
    """`output` is empty if no file is wanted."""
    if unknown := keywords.keys() - Keywords.__annotations__.keys():
        raise DeepprofError(
            f"no option is called '{min(unknown)}'",
            f"the options are: {', '.join(Keywords.__annotations__)}",
        )
    fields: dict[str, Any] = {"roots": _names("root", root, 1), "output": ""}
    keep: dict[str, Any] = {}
    for name, value in keywords.items():
        if value is None:
            continue
        if name.startswith("keep_"):
            which = name.removeprefix("keep_")
            keep[which] = bool(value) if which == "all" else _whole(name, value)
        else:
            fields |= _changes(name, value)
    return Options(**fields, keep=Keep(**keep), follow_children=False)
