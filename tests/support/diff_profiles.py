"""Made-up runs with seeded noise, for the tests of `diff`."""

import numpy as np
from strategies import KEEP

from deepprof.binary.names import demangle
from deepprof.model import histogram, tree
from deepprof.model import profile as model
from deepprof.model.merge import by_node_and

SERVER = {
    "root": (1, 500),
    "root;parse": (1, 2000),
    "root;hash": (1, 4000),
    "root;item": (8, 300),
    "root;item;copy": (8, 100),
    "root;flush": (0.01, 200_000),
}
NESTED = SERVER | {"root;cache": (1, 50), "root;cache;refill": (0.01, 300_000)}


def function_of(symbol):
    name = demangle(symbol)
    return model.Function(name.short, name.signature, symbol)


def profile_of(symbols, **tables):
    run = model.Run(["app"], "host", "now", 5, 4, "ended", "clock", KEEP, model.Costs(), 1.0)
    nodes = tables["nodes"]
    roots = sorted(set(nodes["function"][nodes["parent"] < 0].tolist()))
    functions = [function_of(symbol) for symbol in symbols]
    return model.Profile(run, [], functions, roots, [], [], model.Tables(**tables))


def made(
    paths=SERVER, count=2000, seed=0, slowdown=1.0, stalls=(), preempted=(), waits=(), noise=0.04
):
    """A run of one root. Each path has its calls in an invocation, and the self time of each.

    Calls under 1 are a chance. A time may be a function of the invocations' numbers. `stalls` and
    `preempted` are pairs of a path and a time, which strike at random. The paths in `waits` block.
    """
    random, names = np.random.default_rng(seed), list(paths)
    parent = np.array([names.index(p.rpartition(";")[0]) if ";" in p else -1 for p in names])
    calls, own, away = (np.zeros((len(names), count), np.int64) for _ in range(3))
    for node, (path, (rate, ns)) in enumerate(paths.items()):
        calls[node] = random.random(count) < rate if rate < 1 else rate
        speed = random.lognormal(0, noise, count) * (1 if path in waits else slowdown)
        own[node] = calls[node] * speed * (ns(np.arange(count)) if callable(ns) else ns)
    for strikes, times in ((stalls, own), (preempted, away)):
        for path, ns in strikes:
            times[names.index(path), random.choice(np.flatnonzero(calls[names.index(path)]))] += ns
    total = own + away
    for node in range(len(names) - 1, 0, -1):
        total[parent[node]] += total[node]
    bucket = np.array([histogram.bucket_of(ns) for ns in total[0].tolist()])
    node, when = np.nonzero(calls)
    place = {"node": node, "band": bucket[when] // histogram.BAND_BUCKETS}
    blocked = own * np.isin(names, list(waits))[:, None]

    def by_band(layout, **columns):
        columns = {name: values[node, when] for name, values in columns.items()}
        return by_node_and(model.table(layout, **place, **columns), "band")

    symbols = sorted({path.rpartition(";")[2] for path in names}, key=lambda _: random.random())
    function = [symbols.index(path.rpartition(";")[2]) for path in names]
    ends = {"min_ns": total[0], "max_ns": total[0]}
    return profile_of(
        symbols,
        nodes=model.table(
            model.NODE, parent=parent, function=function, calls=calls.sum(1), total_ns=total.sum(1)
        ),
        cells=by_band(model.CELL, calls=calls, total_ns=total),
        waits=by_band(model.WAIT, blocked_ns=blocked, preempted_ns=away),
        histogram=by_node_and(
            model.table(model.BUCKET, bucket=bucket, count=1, recorded=1, **ends), "bucket"
        ),
    )


def one_invocation(symbols, parent, function, own_ns):
    total = tree.subtree_sums(parent, own_ns)
    return profile_of(
        symbols,
        nodes=model.table(model.NODE, parent=parent, function=function, calls=1, total_ns=total),
        cells=model.table(model.CELL, node=np.arange(len(parent)), calls=1, total_ns=total),
    )


def listed(changes):
    return [(change.path, change.kind) for change in changes.largest]
