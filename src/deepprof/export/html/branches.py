"""More trees for the page to offer beside the roots': each key's, and the work of other threads."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deepprof.analysis import requests
from deepprof.analysis.naming import Names
from deepprof.model import tree
from deepprof.model.merge import added, restrict
from deepprof.model.profile import ALL_BANDS, OTHER_THREADS, Function, Profile, Tables

MOST_KEYS = 24


class Branch(NamedTuple):
    of: Function
    key: str | None
    """None for the work of other threads."""


def _work(profile: Profile) -> Tables:
    """The paths that lead to it, and are in it, with its time as theirs."""
    nodes = profile.tables.nodes.copy()
    nodes["total_ns"], nodes["overhead_ns"] = (
        tree.subtree_sums(nodes["parent"], nodes["other_ns"]),
        0,
    )
    elsewhere = requests.on_other_threads(profile)
    for column in ("untimed", "inferred", "samples", "only_counted"):
        nodes[column] *= elsewhere
    return restrict(Tables(nodes=nodes), tree.subtree_sums(nodes["parent"], elsewhere) > 0)


def with_branches(profile: Profile) -> tuple[Profile, dict[int, Branch]]:
    """Also gives what each is, by the number of the function at its top."""
    keys = [one for own in requests.key_summaries(profile).values() for one in own]
    keys = sorted(keys, key=lambda one: -one.total_ns)[:MOST_KEYS] * (len(profile.keyed) > 1)
    wanted: dict[str | None, Tables] = {one.key: profile.keyed[one.key] for one in keys}
    if requests.is_work_label(profile).any():
        wanted[None] = _work(profile)
    functions, parts, branches = list(profile.functions), [profile.tables], dict[int, Branch]()
    names = Names(profile.functions)
    for key, tables in wanted.items():
        nodes = tables.nodes.copy()
        for top in np.flatnonzero(nodes["parent"] < 0).tolist():
            root = functions[nodes["function"][top]]
            name = f"{names.of(root)} {OTHER_THREADS if key is None else f'[{key}]'}"
            nodes["function"][top], branches[len(functions)] = len(functions), Branch(root, key)
            functions.append(replace(root, name=name))
        parts.append(
            replace(
                tables,
                nodes=nodes,
                meanwhile=tables.meanwhile[tables.meanwhile["band"] != ALL_BANDS],
            )
        )
    if not branches:
        return profile, {}
    return replace(profile, functions=functions, tables=added(parts)), branches
