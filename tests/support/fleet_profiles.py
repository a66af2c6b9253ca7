"""Profiles of a fleet, random and made to order, for the tests of merging and of SQL."""

import re
from dataclasses import replace

import numpy as np
import strategies
from harness import TOP
from hypothesis import strategies as st

from deepprof.model import profile as model
from deepprof.model import tree
from deepprof.model.merge import added
from deepprof.model.profile import Costs, Function, Keep, ModuleInfo, Process, Profile, Run, table
from deepprof.model.warnings import warning

RUN = Run(["./app"], "host", "2026-01-02T03:04:05+00:00", 10**9, 5, "ended", "c", Keep(), Costs())
_WARNINGS = [
    "plain",
    "two\n  lines",
    warning("still_running"),
    str(warning("still_running")),
    warning("left_running", count=1),
    warning("left_running", count=1200),
    warning("past_depth", count=2, limit=5),
    warning("past_depth", count=3, limit=6),
]


def profile_of(signatures, parent, function, build="aa", **run):
    """Each node has one call, and 10 ns of its own."""
    total = tree.subtree_sums(np.array(parent), np.full(len(parent), 10))
    return Profile(
        run=replace(RUN, **run),
        modules=[ModuleInfo("./app", build)],
        functions=[
            Function(signature.partition("(")[0], signature, "", 0, 16 * index)
            for index, signature in enumerate(signatures)
        ],
        roots=[0],
        processes=[],
        warnings=[],
        tables=model.Tables(
            table(model.NODE, parent=parent, function=function, calls=1, total_ns=total)
        ),
    )


def flat(*signatures, **options):
    """The first calls each of the others."""
    count = len(signatures)
    return profile_of(signatures, [-1] + [0] * (count - 1), range(count), **options)


def chain(depth):
    return profile_of(["root()", "f()"], np.arange(depth) - 1, np.arange(depth) > 0)


def _functions(draw, build):
    """In a build, an address has one name; two of them share theirs."""
    signatures = {"aa": "ffgh", "bb": "gfhi", "": "ffgj"}[build]
    addresses = draw(st.permutations(range(4)))[: strategies.FUNCTIONS]
    file = draw(st.sampled_from(["", "a.c"]))
    return [Function(signatures[at], f"{signatures[at]}()", "", 0, at, 0, file) for at in addresses]


@st.composite
def hosts_profiles(draw, host):
    small = st.integers(0, 3)
    tables = draw(strategies.tables())
    nodes, timelines = tables.nodes, tables.timelines
    nodes["overhead_ns"] = nodes["total_ns"] * draw(st.booleans())
    timelines["tid"] = np.arange(len(timelines))
    timelines["duration_ns"] %= 3
    for row in timelines:
        row["kept_as"], row["sample_rank"] = draw(st.integers(1, 9)), draw(small)
        row["start_ns"] = draw(small) * 10**9
    cells = tables.cells
    waits = table(model.WAIT, node=cells["node"], band=cells["band"], blocked_ns=cells["calls"])
    open_calls = table(model.OPEN_CALL, node=range(min(len(nodes), 2)), elapsed_ns=draw(small))
    build = draw(st.sampled_from(["aa", "aa", "bb", ""]))
    return Profile(
        run=replace(
            RUN,
            command=["./app", *draw(st.lists(st.sampled_from("xy"), max_size=2))],
            host=host,
            started=f"2026-01-02T03:04:0{draw(small)}+00:00",
            keep=Keep(draw(small) + 1, draw(small) + 1, draw(small) + 1),
            costs=Costs(timed_ns=draw(small) / 7),
            waits_seen=draw(small) / 3,
            pruning=draw(st.sampled_from([None, model.Pruning(9, ["k"], [], ["f()"])])),
        ),
        modules=[ModuleInfo(draw(st.sampled_from(["./app", "/bin/app"])), build)],
        functions=_functions(draw, build),
        roots=[0],
        processes=[Process(draw(small), 1, "./app", 1, draw(small), 1)],
        warnings=draw(st.lists(st.sampled_from(_WARNINGS), max_size=4)),
        tables=added([replace(tables, waits=waits, open_calls=open_calls)]),
        texts=strategies.TEXTS,
    )


def fleets():
    return st.tuples(*(hosts_profiles(f"host{number}") for number in range(3)))


def code_in(page, language, heading=""):
    """The blocks of code on a page of the docs, or in one of its sections."""
    text = (TOP / "docs" / page).read_text()
    if heading:
        text = text.split(f"# {heading}\n")[1].split("\n#")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
