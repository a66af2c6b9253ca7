"""Which requests the slow invocations were: their keys, and the values that they captured."""

import shlex
from dataclasses import replace

import numpy as np

from deepprof.analysis.explain.findings import KeyShare, RootExplanation
from deepprof.analysis.requests import values_by_timeline
from deepprof.model.profile import Kept, Profile, Table, Tables
from deepprof.text import duration

_MOST_OF_THEM, _TELLING = 0.5, 1.25
_MOST_SHOWN = 3


def _histogram(tables: Tables, function: int) -> Table:
    rows = tables.histogram
    return np.asarray(rows[tables.nodes["function"][rows["node"]] == function])


def _shares(root: RootExplanation, profile: Profile) -> list[KeyShare]:
    function = int(profile.tables.nodes["function"][root.node])
    own = {key: _histogram(tables, function) for key, tables in profile.keyed.items()}
    every = np.concatenate([_histogram(Tables(), 0), *own.values()])
    if not (root.slow and len(every)):
        return []
    every = every[np.argsort(-every["bucket"])]
    reached, explained = np.cumsum(every["count"]), root.all_bands or root.bands
    wanted = reached[-1] * root.slow.invocations / sum(band.invocations for band in explained)
    first = every["bucket"][min(int(np.searchsorted(reached, wanted)), len(every) - 1)]
    slow = int(every["count"][every["bucket"] >= first].sum())
    shares = [
        KeyShare(
            key,
            int(rows["count"][rows["bucket"] >= first].sum()) / slow,
            int(rows["count"].sum()) / int(reached[-1]),
        )
        for key, rows in own.items()
    ]
    return sorted((one for one in shares if one.slow_share), key=lambda one: -one.slow_share)


def _slowest(root: RootExplanation, profile: Profile) -> list[str]:
    rows, values = profile.tables.timelines, values_by_timeline(profile)
    own = (rows["node"] == root.node) & (rows["kept_as"] & int(Kept.SLOWEST) != 0)
    found = np.flatnonzero(own & (rows["capture_count"] > 0))
    return [
        f"one of {duration(rows['duration_ns'][at])} had "
        + ", ".join(f"{name} = {value}" for name, value in values[at].items())
        for at in found[np.argsort(-rows["duration_ns"][found])][:_MOST_SHOWN]
    ]


def with_keys(root: RootExplanation, profile: Profile) -> RootExplanation:
    keys, notes = _shares(root, profile), []
    if keys and (top := keys[0]).slow_share > max(
        _MOST_OF_THEM, min(_TELLING * top.share, (1 + top.share) / 2)
    ):
        notes.append(
            f"the slow invocations are mostly one key: {profile.by} is '{top.key}' in "
            f"{top.slow_share:.0%} of them, and in {100 * top.share:.2g}% of all; "
            f"see that alone with --key {shlex.quote(top.key)}"
        )
    return replace(root, keys=keys, notes=notes + _slowest(root, profile) + root.notes)
