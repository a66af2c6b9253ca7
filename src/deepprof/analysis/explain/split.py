"""Which of a root's bands are slow, and which are typical."""

import math
from dataclasses import replace

import numpy as np

from deepprof.analysis.explain.bands import Bands, Split
from deepprof.analysis.explain.findings import RootExplanation, Verdict
from deepprof.analysis.explain.slowness import Slowness
from deepprof.text import duration

_FEWEST_INVOCATIONS, _FEWEST_TYPICAL = 20, 5
_STILL_TYPICAL = 1.5  # times the median


def refusal(base: RootExplanation, verdict: Verdict, why: str) -> RootExplanation:
    return replace(base, verdict=verdict, summary=f"{verdict}: {why}")


def split_of(bands: Bands, base: RootExplanation, slow: Slowness) -> Split | RootExplanation:
    """Or else why there is nothing to compare."""
    numbers, counts, means = bands.of_root(base.node)
    total, reached = int(counts.sum()), np.cumsum(counts)
    needed = max(_FEWEST_INVOCATIONS, round(1 / slow.share)) if slow.share else _FEWEST_TYPICAL + 1
    if total < needed:
        why = f"{total:,} finished with a tree, and this needs {needed:,}; record for longer"
        hint = ", or give --slow a lower percentile or a duration" * (total > _FEWEST_TYPICAL)
        return refusal(base, Verdict.TOO_FEW, why + hint)

    median = float(means[np.searchsorted(reached, total / 2)])
    first_beyond = int(np.searchsorted(means, _STILL_TYPICAL * median, "right"))
    if slow.share:
        rank = total - math.ceil(slow.share * total - 1e-6) + 1
        first = max(int(np.searchsorted(reached, rank)), first_beyond)
    else:
        first = int(np.argmax(np.append(means >= slow.ns, True)))
    if first == len(numbers):
        why = f"the slowest invocations take {duration(means[-1])}, and half are done within "
        return refusal(base, Verdict.NO_TAIL, why + duration(median))
    if not first or reached[first - 1] < _FEWEST_TYPICAL:
        why = f"under {_FEWEST_TYPICAL} took less than {duration(slow.ns)}; give --slow more"
        return refusal(base, Verdict.TOO_FEW, why)
    return Split(int(numbers[min(first, first_beyond) - 1]), int(numbers[first]))
