"""Narrowing a profile to what was asked for: some functions, or a part of the tree."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis import inside
from deepprof.analysis.naming import Names, full_name
from deepprof.binary.folding import sharers_in
from deepprof.binary.hints import Hinted
from deepprof.binary.matching import near_names
from deepprof.binary.patterns import Pattern
from deepprof.errors import DeepprofError
from deepprof.model import tree
from deepprof.model.merge import restrict
from deepprof.model.profile import (
    Profile,
    Pruning,
    Run,
    Tables,
    called_roots,
    signatures_of,
)
from deepprof.text import listing


def functions_named(profile: Profile, text: str) -> list[int]:
    pattern = Pattern(text)
    word = pattern.identifier
    fit, chosen = pattern.best(
        (index, function.symbol, name)
        for index, function in enumerate(profile.functions)
        if word in function.symbol or word in function.name or word in function.signature
        for name in (full_name(function), *sharers_in(function.signature))
    )
    pattern.refuse_if_ambiguous(fit, (name for _, name in chosen))
    if not chosen:
        raise DeepprofError(
            f"no function in this profile matches '{text}'",
            *listing("did you mean", near_names(text, [f.name for f in profile.functions])),
            "list them with: deepprof report --flat",
        )
    found, names = list(dict.fromkeys(index for index, _ in chosen)), Names(profile.functions)
    hinted = Hinted.of(pattern.text)
    exact = [index for index in found if hinted and names[index] == text.strip()]
    if hinted and hinted.number and not exact:
        shown = list(dict.fromkeys(names[index] for index in found))
        raise DeepprofError(f"no function in this profile is '{text}'", *listing("there is", shown))
    return exact or found


def _pruned(run: Run, more: Pruning) -> Run:
    if run.whole_tree:
        return replace(run, whole_tree=False, pruning=more)
    if not (own := run.pruning):
        return run
    both = Pruning(
        depth=min((one.depth for one in (own, more) if one.depth is not None), default=None),
        excludes=own.excludes + more.excludes,
        excluded=sorted({*own.excluded, *more.excluded}),
        roots=own.roots,
    )
    return replace(run, pruning=both)


def _cut_to(tables: Tables, kept: NDArray[np.bool_]) -> Tables:
    """The time of the other nodes becomes self time, and what samples found in it goes along."""
    nodes, heir = tables.nodes.copy(), tree.nearest_marked(tables.nodes["parent"], kept)
    nodes["samples"] = tree.sums_by(heir, nodes["samples"], len(nodes))
    return restrict(replace(tables, nodes=nodes, inside=inside.moved(tables.inside, heir)), kept)


def narrowed(profile: Profile, depth: int | None, excludes: Sequence[str]) -> Profile:
    """As if it had been recorded with this --depth and --exclude."""
    if depth is None and not excludes:
        return profile
    nodes = profile.tables.nodes
    parent = nodes["parent"]
    excluded = [index for text in excludes for index in functions_named(profile, text)]
    kept = tree.path_sums(parent, np.isin(nodes["function"], excluded) & (parent >= 0)) == 0
    if depth is not None:
        kept &= tree.depths(parent) <= depth
    pruning = Pruning(
        depth=depth,
        excludes=list(excludes),
        excluded=signatures_of(profile.functions, excluded),
        roots=signatures_of(profile.functions, called_roots(profile.tables)),
    )
    run, *parts = (_pruned(run, pruning) for run in (profile.run, *profile.parts))
    return replace(profile, run=run, parts=parts, tables=_cut_to(profile.tables, kept))
