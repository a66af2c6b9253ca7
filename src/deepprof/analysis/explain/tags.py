"""Which queries the slow invocations belonged to, as far as their timelines were kept."""

from dataclasses import replace

from deepprof.analysis.explain.findings import RootExplanation, Tagged
from deepprof.model.profile import Kept, Profile
from deepprof.text import decoded, duration

_MOST_NAMED = 5


def with_tags(root: RootExplanation, profile: Profile) -> RootExplanation:
    rows = profile.tables.timelines
    rows = rows[(rows["node"] == root.node) & (rows["kept_as"] & int(Kept.SLOWEST) != 0)]
    durations: dict[str, list[int]] = {}
    for tag, ns in rows[["tag", "duration_ns"]].tolist():
        if tag and root.slow and ns >= root.slow.from_ns:
            durations.setdefault(decoded(tag), []).append(ns)
    tags = [Tagged(tag, len(own), max(own)) for tag, own in durations.items()]
    tags.sort(key=lambda tagged: -tagged.longest_ns)
    named = ", ".join(
        f"'{t.tag}' ({f'{t.invocations:,} of them, up to ' * (t.invocations > 1)}"
        f"{duration(t.longest_ns)})"
        for t in tags[:_MOST_NAMED]
    )
    more = f", and {len(tags) - _MOST_NAMED:,} more" * (len(tags) > _MOST_NAMED)
    notes = [f"the slowest invocations are tagged {named}{more}"] * bool(tags)
    return replace(root, tags=tags, notes=notes + root.notes)
