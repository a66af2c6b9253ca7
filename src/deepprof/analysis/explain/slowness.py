"""Which invocations count as slow: `p99`, or a duration."""

import re
from typing import NamedTuple

from deepprof.errors import DeepprofError
from deepprof.text import parse_duration


class Slowness(NamedTuple):
    share: float = 0.0
    """The slowest share of the invocations; 0 if a duration is given instead."""
    ns: int = 0


def parse_slowness(text: str) -> Slowness:
    rank = re.fullmatch(r"\s*p(\d{2}(\.\d{1,6})?)\s*", text.lower())
    if rank and float(rank[1]) >= 50:
        return Slowness(share=1 - float(rank[1]) / 100)
    try:
        return Slowness(ns=parse_duration(text))
    except ValueError:
        raise DeepprofError(
            f"'{text}' does not say which invocations are slow",
            "give a percentile from p50 to p99.9999, such as p99, or a duration, such as 5ms",
        ) from None
