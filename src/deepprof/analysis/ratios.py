"""Comparing measurements that were made in pairs, with 95% confidence intervals."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Student's t for 1 to 5 degrees of freedom. Above that, the formula below is good to 0.5%.
_T = (12.706, 4.303, 3.182, 2.776, 2.571)


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    def includes(self, value: float) -> bool:
        return self.low <= value <= self.high


def students_t(freedom: int) -> float:
    return _T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.37 / freedom + 3.2 / freedom**2


def mean(values: Sequence[float]) -> Interval:
    """Of at least two."""
    t = students_t(len(values) - 1)
    middle, reach = statistics.fmean(values), t * statistics.stdev(values) / math.sqrt(len(values))
    return Interval(middle, middle - reach, middle + reach)


def ratio(values: Sequence[int | None], references: Sequence[int | None]) -> Interval | None:
    """The geometric mean over the pairs in which both were measured, if there are two."""
    logs = [math.log(a / b) for a, b in zip(values, references, strict=True) if a and b]
    if len(logs) < 2:
        return None
    found = mean(logs)
    return Interval(*(math.exp(min(x, 50)) for x in (found.value, found.low, found.high)))
