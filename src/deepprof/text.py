"""Quantities and names as people write and read them."""

import re
from collections.abc import Sequence

_NS_IN = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_UNIT_SPELLINGS = {"\u00b5s": "us", "\u03bcs": "us", "sec": "s", "min": "m"}
_LONGEST_NS = 2**62
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def parse_duration(text: str) -> int:
    """Nanoseconds in `200us` or `1.5 s`. Only zero may go without a unit."""
    parts = re.fullmatch(r"\s*(\d{1,20}\.?\d*|\.\d+)\s*(\S*)\s*", text.lower())
    if parts:
        number, unit = float(parts[1]), _UNIT_SPELLINGS.get(parts[2], parts[2])
        if not number and not unit:
            return 0
        if unit in _NS_IN and number * _NS_IN[unit] < _LONGEST_NS:
            return round(number * _NS_IN[unit])
    raise ValueError(
        f"'{text}' is not a time: write a number and a unit (ns, us, ms, s, m, h), such as 100ms"
    )


def duration(ns: float) -> str:
    """Three significant digits and a unit."""
    for unit in ("ns", "us", "ms", "s"):
        value = ns / _NS_IN[unit]
        if value < 999.5 or unit == "s":
            break
    decimals = 0 if unit == "ns" or value >= 99.95 else 1 if value >= 9.995 else 2
    return f"{value:,.{decimals}f} {unit}"


def to_the_second(moment: str) -> str:
    """An ISO 8601 time without its fraction."""
    return re.sub(r"\.\d+", "", moment)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    """With everything that a terminal would act on, or JSON would refuse, spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def decoded(data: bytes) -> str:
    """Bytes of the program's, such as a thread's name, as printable text."""
    return printable(data.partition(b"\0")[0].decode(errors="backslashreplace"))


def listing(label: str, items: Sequence[str], most: int = 10) -> list[str]:
    """Lines of a message: the items one under another, after a label."""
    shown = list(items[:most])
    if len(items) > most:
        shown.append(f"and {len(items) - most:,} more")
    return [f"{' ' * len(label) if i else label}  {item}" for i, item in enumerate(shown)]
