"""A made-up profile with all that samples find, for the tests of whatever shows it."""

from dataclasses import replace

import numpy as np

from deepprof.model import histogram
from deepprof.model import profile as model
from deepprof.model.profile import ALL_BANDS, InsideKind, table
from deepprof.model.texts import text_id
from deepprof.model.warnings import warning

MS = 10**6
NAMES = ["serve", "parse", "flush", "rare", "unseen"]
ODD = "</script><img src=x onerror=alert(1)>\x1b[2J;"
QUICK, SLOW = (histogram.bucket_of(ms * MS) // histogram.BAND_BUCKETS for ms in (1, 101))
_INSIDE = [
    (0, ALL_BANDS, InsideKind.INLINED, ODD, 10, 0),
    (1, ALL_BANDS, InsideKind.INLINED, "scan", 2, 0),
    (1, ALL_BANDS, InsideKind.LIBRARY, "memcpy", 30, 0),
    (1, QUICK, InsideKind.LIBRARY, "memcpy", 29, 0),
    (1, SLOW, InsideKind.LIBRARY, "memcpy", 1, 0),
    (2, ALL_BANDS, InsideKind.LIBRARY, "fdatasync", 1, 95),
    (2, SLOW, InsideKind.LIBRARY, "fdatasync", 1, 95),
]


def inside_table(rows):
    """Each has a node, a band, a kind, a name, and milliseconds running and blocked."""
    return np.array(
        [(*key, text_id(name), ran * MS, blocked * MS) for *key, name, ran, blocked in rows],
        model.INSIDE,
    )


def sampled(inside=_INSIDE):
    """`serve` calls all the others. It took 1 ms 99 times, and 101 ms when it called `flush`.

    `parse`, `rare` and `unseen` were not timed, and had 60, 2 and no samples.
    """
    calls, untimed = np.array([100, 100, 1, 100, 100]), np.array([0, 1, 0, 1, 1])
    nodes = table(
        model.NODE,
        parent=[-1, 0, 0, 0, 0],
        function=range(5),
        calls=calls,
        total_ns=np.array([200, 60, 100, 2, 0]) * MS,
        untimed=calls * untimed,
        samples=[38, 60, 5, 2, 0],
    )
    node, calls = [0, 0, 1, 1, 2, 3, 3, 4, 4], np.array([99, 1, 99, 1, 1, 99, 1, 99, 1])
    cells = table(
        model.CELL,
        node=node,
        band=np.where(calls > 1, QUICK, SLOW),
        calls=calls,
        total_ns=np.array([99, 101, 59, 1, 100, 2, 0, 0, 0]) * MS,
        untimed=calls * untimed[node],
    )
    durations = {"min_ns": [MS, 101 * MS], "max_ns": [MS, 101 * MS]}
    buckets = [histogram.bucket_of(ns) for ns in durations["min_ns"]]
    counts = {"count": [99, 1], "recorded": [99, 1]}
    tables = model.Tables(
        nodes=nodes,
        cells=cells,
        waits=table(model.WAIT, node=[2], band=SLOW, blocked_ns=95 * MS),
        histogram=table(model.BUCKET, node=[0, 0], bucket=buckets, **counts, **durations),
        inside=inside_table(inside),
    )
    costs = model.Costs(timed_ns=30.0, scale_measured=True, sample_ns=2000.0)
    run = model.Run(["app"], "host", "now", 5, 4, "ended", "clock", model.Keep(), costs, 1.0)
    functions = [model.Function(name, f"{name}()", module=0) for name in NAMES]
    modules, texts = [model.ModuleInfo("app", "aa")], sorted({row[3] for row in inside})
    return model.Profile(run, modules, functions, [0], [], [], tables, texts=texts)


def as_in_version_1():
    profile = sampled(inside=[])
    profile.tables.nodes["samples"] = 0
    return replace(profile, run=replace(profile.run, costs=model.Costs(timed_ns=30.0)))


def without_samples():
    return replace(as_in_version_1(), warnings=[warning("no_samples")])
