"""Random trees and profiles, for property tests."""

import numpy as np
from hypothesis import strategies as st

from deepprof.model import tree
from deepprof.model.merge import merge
from deepprof.model.profile import (
    ALL_BANDS,
    BUCKET,
    CALL,
    CELL,
    INSIDE,
    MEANWHILE,
    NODE,
    TIMELINE,
    UNTRACED,
    Costs,
    Function,
    Keep,
    Profile,
    Run,
    Tables,
    table,
)
from deepprof.model.texts import stack_text, text_id

FUNCTIONS = 3
KEEP = Keep(slowest=2, sample=0)
TEXTS = sorted(["memcpy", "<b>;\x1b", stack_text(["run", "compact"])])
"""A profile that holds drawn tables needs these as its `texts`."""


@st.composite
def node_tables(draw):
    """Siblings may share a function, as they do before merging."""
    count = draw(st.integers(1, 25))
    parent = [draw(st.integers(-1, index - 1) | st.just(index - 1)) for index in range(count)]

    def column(most):
        return draw(st.lists(st.integers(0, most), min_size=count, max_size=count))

    total = tree.subtree_sums(np.array(parent), np.array(column(10**6)))
    function, calls = column(FUNCTIONS - 1), column(99)
    return table(
        NODE, parent=parent, function=function, calls=calls, total_ns=total, samples=total % 20
    )


def _from_samples(draw, layout, nodes, bands):
    """Rows may share their keys, and may exceed their nodes' times."""
    texts = st.sampled_from([text_id(text) for text in TEXTS])
    columns = {
        "node": st.sampled_from(nodes.tolist()),
        "band": st.sampled_from(bands),
        "kind": st.integers(0, 1),
        "text": texts,
        "thread": texts,
    }
    row = st.tuples(*(columns.get(name, st.integers(0, 10**6)) for name in layout.names))
    return np.array(draw(st.lists(row, max_size=6)), layout)


@st.composite
def tables(draw):
    nodes = draw(node_tables())
    every, roots = np.arange(len(nodes)), np.flatnonzero(nodes["parent"] < 0)
    total = nodes["total_ns"]
    return Tables(
        nodes=nodes,
        cells=table(CELL, node=every, band=total % 3, calls=nodes["calls"], total_ns=total),
        histogram=table(BUCKET, node=roots, bucket=total[roots] % 5, count=1, max_ns=total[roots]),
        timelines=table(TIMELINE, node=roots, duration_ns=total[roots], kept_as=1, call_count=1),
        calls=table(CALL, node=roots, duration_ns=total[roots]),
        inside=_from_samples(draw, INSIDE, every, [ALL_BANDS, 0, 1]),
        meanwhile=_from_samples(draw, MEANWHILE, every, [ALL_BANDS, 0, 1]),
        untraced=_from_samples(draw, UNTRACED, roots, [0, 1]),
    )


@st.composite
def profiles(draw):
    texts = st.text(max_size=12)
    return Profile(
        run=Run(
            draw(st.lists(texts, max_size=3)), "host", "now", 5, 4, "ended", "clock", KEEP, Costs()
        ),
        modules=[],
        functions=[Function(draw(texts), draw(texts)) for _ in range(FUNCTIONS)],
        roots=[0],
        processes=[],
        warnings=draw(st.lists(texts, max_size=2)),
        tables=merge([draw(tables())], KEEP),
        texts=TEXTS,
    )


def paths_of(nodes):
    paths = []
    for parent, function in nodes[["parent", "function"]].tolist():
        paths.append((*(paths[parent] if parent >= 0 else ()), function))
    return paths


def damage(size):
    """Places in `size` bytes, and what to write there."""
    words = st.sampled_from([b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\1", b"\0\0\0\x80"])
    spots = st.tuples(st.integers(0, size - 1), words | st.binary(min_size=1, max_size=4))
    return st.lists(spots, min_size=1, max_size=4)


def damaged(data, spots):
    result = bytearray(data)
    for at, patch in spots:
        result[at : at + len(patch)] = patch
    return bytes(result[: len(data)])
