"""Merging the profiles of many processes and hosts.

Each file is read twice, and never held for long: first to check it and to number its functions
and runs, then to add its tables to the sum.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace

import orjson

from deepprof.analysis.merge import run_records
from deepprof.analysis.merge.coverage import merge_coverage
from deepprof.analysis.merge.functions import Census
from deepprof.analysis.merge.order import in_order, with_distinct_timelines
from deepprof.analysis.merge.points import TraceLog
from deepprof.analysis.merge.warnings import Warnings
from deepprof.errors import DeepprofError
from deepprof.model import file, tree
from deepprof.model.merge import added, with_best_timelines, without_stray_parts
from deepprof.model.profile import Process, Profile, Run, Tables
from deepprof.model.start_time import started_ns

# Files wait to be added until they outweigh this and half the sum, so the work stays linear.
_BATCH_BYTES = 8 << 20
_LARGEST_SUM = 2.0**62


def _fingerprint(profile: Profile) -> bytes:
    described = (profile.run, profile.parts, profile.modules, profile.functions)
    return hashlib.sha256(orjson.dumps(described)).digest()


def _largest_sum(tables: Tables) -> float:
    """No count or time of a merged profile is above the sum of these."""
    nodes, cells, waits = tables.nodes, tables.cells, tables.waits
    summed = (
        *(nodes[column] for column in ("calls", "untimed", "inferred", "only_counted", "other_ns")),
        nodes["total_ns"][nodes["parent"] < 0],
        cells["calls"],
        waits["blocked_ns"],
        waits["preempted_ns"],
        tables.histogram["count"],
        tables.histogram["stands_for"],
    )
    return max(float(cells["total_ns"].max(initial=0)), *(c.sum(dtype=float) for c in summed))


class _Survey:
    """What the first reading finds."""

    def __init__(self, paths: Sequence[str]) -> None:
        census, runs, largest = Census(), list[Run](), 0.0
        self.warnings, self.trace_log = Warnings(), TraceLog()
        self._files = list[tuple[str, bytes]]()
        for path in paths:
            profile = file.load(path)
            if profile.coverage:
                raise DeepprofError(
                    f"{path} holds coverage, and others call trees", "merge each kind apart"
                )
            if (largest := largest + _largest_sum(profile.tables)) >= _LARGEST_SUM:
                raise DeepprofError(
                    f"with {path}, a count or a time in nanoseconds would pass 2^62",
                    "merge fewer files, or query them together with deepprof sql",
                )
            census.add(profile)
            self.warnings.add(profile.warnings, len(run_records.runs_of(profile)))
            runs += run_records.runs_of(profile)
            self._files.append((path, _fingerprint(profile)))
        self.catalogue = census.catalogue()
        self.runs = sorted(runs, key=run_records.identity)
        identities = [run_records.identity(run) for run in self.runs]
        self._parts = {identity: part for part, identity in enumerate(identities)}
        self.repeated_runs = sum(n > 1 for n in Counter(identities).values())
        self.roots, self.texts = set[int](), set[str]()
        self.processes, self.keyed, self.by = list[Process](), dict[str, Tables](), set[str]()

    def renumbered(self) -> Iterator[Tables]:
        """Reads each file again. Also fills in what the first reading has left empty."""
        for path, fingerprint in self._files:
            profile = file.load(path)
            if _fingerprint(profile) != fingerprint:
                raise DeepprofError(
                    f"{path} changed while it was being merged",
                    "if it is still being recorded, merge a copy of it",
                )
            functions = self.catalogue.numbers_of(profile)
            parts = [self._parts[run_records.identity(run)] for run in run_records.runs_of(profile)]
            self.roots.update(functions[profile.roots].tolist())
            self.texts.update(profile.texts)
            self.processes += [replace(p, part=parts[p.part]) for p in profile.processes]
            self.trace_log.add(profile.instrumentation, parts)
            self.by.add(profile.by)
            for key, tables in profile.keyed.items():
                both = [self.keyed.get(key, Tables()), _renumbered(tables, functions, parts)]
                self.keyed[key] = _sum(both, self.runs)
            yield _renumbered(profile.tables, functions, parts)


def _renumbered(tables: Tables, functions: tree.Integers, parts: Sequence[int]) -> Tables:
    changed = {}
    for name, column, numbers in (
        ("nodes", "function", functions),
        ("timelines", "part", tree.integers(parts)),
        ("open_calls", "part", tree.integers(parts)),
    ):
        rows = changed[name] = getattr(tables, name).copy()
        rows[column] = numbers[rows[column]]
    return replace(tables, **changed)


def _size(tables: Tables) -> int:
    return sum(rows.nbytes for rows in tables.by_name().values())


def _sum(parts: Iterable[Tables], runs: Sequence[Run]) -> Tables:
    keep = run_records.common_keep(runs)
    origins = tree.integers([started_ns(run) or 0 for run in runs])

    def folded(batch: list[Tables]) -> Tables:
        tables = with_distinct_timelines(added(batch))
        best = with_best_timelines(tables, keep, origins[tables.timelines["part"]])
        return without_stray_parts(best)

    batch, room = list[Tables](), _BATCH_BYTES
    for part in parts:
        batch.append(part)
        if (room := room - _size(part)) < 0:
            batch = [folded(batch)]
            room = max(_BATCH_BYTES, _size(batch[0]) // 2)
    return folded(batch)


def merge_files(paths: Sequence[str]) -> Profile:
    if not paths:
        raise DeepprofError("there is nothing to merge", "name at least one profile")
    if file.load(paths[0]).coverage:
        return merge_coverage(paths)
    survey = _Survey(paths)
    tables = in_order(_sum(survey.renumbered(), survey.runs))
    processes = sorted(survey.processes, key=lambda process: (process.part, astuple(process)))
    return Profile(
        run=run_records.combined(survey.runs, processes),
        modules=survey.catalogue.modules,
        functions=survey.catalogue.functions,
        roots=sorted(survey.roots),
        processes=processes,
        warnings=survey.warnings.merged(survey.repeated_runs, survey.trace_log.left_out),
        tables=tables,
        parts=survey.runs,
        instrumentation=survey.trace_log.merged(),
        texts=sorted(survey.texts),
        by=" or ".join(sorted({one for by in survey.by for one in by.split(" or ") if one})),
        keyed={key: in_order(own) for key, own in sorted(survey.keyed.items())},
    )
