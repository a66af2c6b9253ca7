"""Profiles of made-up invocations, for `explain` to find causes in."""

from dataclasses import replace

import numpy as np
from harness import TESTS

from deepprof.model import file, histogram
from deepprof.model.merge import merge
from deepprof.model.profile import BUCKET, CELL, NODE, WAIT, Function, Keep, Tables, table


def made_of(*kinds, waits=()):
    """Each kind of invocation is a count, and for each path its calls and its own time."""
    names, parts = {}, []
    for count, paths in kinds:
        place = {path: number for number, path in enumerate(paths)}
        parent = [place.get(path.rpartition(";")[0], -1) for path in paths]
        function = [names.setdefault(path.rpartition(";")[2], len(names)) for path in paths]
        total = [
            sum(ns for below, (_, ns) in paths.items() if f"{below};".startswith(f"{path};"))
            for path in paths
        ]
        bucket = histogram.bucket_of(total[0])
        band = bucket // histogram.BAND_BUCKETS
        sums = {
            "calls": [count * n for n, _ in paths.values()],
            "total_ns": np.array(total) * count,
        }
        hit = [(place[path], ns * count) for path, ns in waits if paths.get(path, (0, 0))[1] > ns]
        parts.append(
            Tables(
                nodes=table(NODE, parent=parent, function=function, **sums),
                cells=table(CELL, node=range(len(paths)), band=band, **sums),
                histogram=table(BUCKET, node=[0], bucket=bucket, count=count, recorded=count),
                waits=table(
                    WAIT, node=[n for n, _ in hit], band=band, preempted_ns=[ns for _, ns in hit]
                ),
            )
        )
    sample = file.load(str(TESTS / "samples" / "version-1.deepprof"))
    functions = [Function(name, name) for name in names]
    return replace(sample, functions=functions, roots=[0], tables=merge(parts, Keep()))
