"""Choosing between two explanations of a root: that of its recorded invocations, which has counts,
and that of all of them, which rests on samples."""

from dataclasses import replace

from deepprof.analysis.explain.findings import Cause, Kind, RootExplanation
from deepprof.text import counted, duration

# Shorter invocations have too few samples, and a sample's own cost can make one of them slow.
_LONG_ENOUGH_NS = 1_000_000
_ENOUGH_OF_THE_EXCESS = 0.2


def _samples_can_tell(whole: RootExplanation) -> bool:
    if not (whole.slow and whole.typical):
        return False
    in_long = sum(
        band.invocations * (band.mean_ns - whole.typical.mean_ns)
        for band in whole.bands
        if band.from_ns >= whole.slow.from_ns and band.below_ns > _LONG_ENOUGH_NS
    )
    return in_long >= _ENOUGH_OF_THE_EXCESS * whole.excess_ns * whole.slow.invocations


def _with_counts(cause: Cause, recorded: Cause | None) -> Cause:
    if not recorded:
        return cause
    return replace(
        cause,
        kind=recorded.kind,
        slow_calls=recorded.slow_calls,
        typical_calls=recorded.typical_calls,
        detail=f"in the recorded invocations, {recorded.detail}",
    )


def combined(recorded: RootExplanation, whole: RootExplanation, untraced: int) -> RootExplanation:
    how_many = counted(untraced, "untraced invocation")
    if not _samples_can_tell(whole):
        note = (
            f"the slow invocations take under {duration(_LONG_ENOUGH_NS)}, too little for the "
            f"samples of the {how_many} to say where: trace more to see"
        )
        return replace(recorded, notes=recorded.notes + [note] * bool(whole.slow))
    by_path = {cause.path: cause for cause in recorded.causes}
    causes = [_with_counts(cause, by_path.get(cause.path)) for cause in whole.causes]
    note = f"this covers {how_many} by samples, so it has no counts of calls for those"
    if any(cause.kind == Kind.LONGER for cause in causes):
        note += f", and cannot tell if what {Kind.LONGER} is slower or called more often"
    return replace(
        whole,
        bands=recorded.bands,
        all_bands=whole.bands,
        untraced=untraced,
        causes=causes,
        notes=[note, *whole.notes],
    )
