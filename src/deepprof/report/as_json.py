"""A profile for programs. docs/read.md lists the keys."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import orjson

from deepprof.analysis import inside, requests
from deepprof.analysis.certainty import basis_of, is_rough
from deepprof.analysis.summary import (
    MEASURES,
    caller_totals,
    function_totals,
    measures,
    root_summaries,
)
from deepprof.model import histogram
from deepprof.model.profile import Function, Profile, Table, kept_reasons
from deepprof.report.measures import SORT_COLUMNS, is_mostly_overhead
from deepprof.report.points import point_summaries
from deepprof.text import decoded

Row = dict[str, Any]
_BATCH = 20_000
_NOT_SHOWN = ("total_samples", "blocked_ns")


def _identity(function: Function) -> Row:
    return {"name": function.name, "signature": function.signature}


def _bands(profile: Profile) -> dict[int, list[Row]]:
    cells, bands = profile.tables.cells, dict[int, list[Row]]()
    of_roots = cells[profile.tables.nodes["parent"][cells["node"]] < 0]
    columns = ["node", "band", "calls", "total_ns", "overhead_ns"]
    for node, band, calls, total, overhead in of_roots[columns].tolist():
        low, high = (histogram.bucket_start(b * histogram.BAND_BUCKETS) for b in (band, band + 1))
        row = {"from_ns": low, "below_ns": high, "invocations": calls}
        bands.setdefault(node, []).append(
            row | {"total_ns": total - overhead, "raw_total_ns": total}
        )
    return bands


def _roots(profile: Profile) -> Iterator[Row]:
    bands, keys = _bands(profile), requests.key_summaries(profile)
    for root in root_summaries(profile):
        row = _identity(root.function)
        for key in ("node", "invocations", "timed", "recorded", "total_ns", "raw_total_ns"):
            row[key] = getattr(root, key)
        row |= root.spread._asdict() | {f"raw_{k}": v for k, v in root.raw_spread._asdict().items()}
        row["keys"] = keys.get(root.function, [])
        yield row | {"bands": [] if root.node is None else bands.get(root.node, [])}


def _nodes(profile: Profile) -> Iterator[list[Row]]:
    nodes, functions = profile.tables.nodes, profile.functions
    rows, parts = measures(nodes), inside.whole_run(profile)
    roughness, elsewhere = is_rough(rows, basis_of(profile)), requests.on_other_threads(profile)
    for start in range(0, len(nodes), _BATCH):
        batch = slice(start, start + _BATCH)
        columns = (
            nodes["parent"][batch],
            nodes["function"][batch],
            *(rows[m][batch] for m in MEASURES if m not in _NOT_SHOWN),
            roughness[batch],
            elsewhere[batch],
        )
        own_parts = parts[slice(*np.searchsorted(parts["node"], (start, start + _BATCH)))]
        by_node = dict[int, list[inside.Inside]]()
        for node, part in zip(
            own_parts["node"].tolist(), inside.named(profile, own_parts), strict=True
        ):
            by_node.setdefault(node, []).append(part)
        yield [
            {
                "id": index,
                "parent": parent if parent >= 0 else None,
                "name": functions[function].name,
                "signature": functions[function].signature,
                "calls": calls,
                "total_ns": total,
                "self_ns": own,
                "raw_total_ns": raw,
                "raw_self_ns": raw_own,
                "untimed": untimed,
                "untimed_callees": below,
                "inferred": inferred,
                "samples": samples,
                "estimated": untimed > 0,
                "mostly_overhead": raw > 2 * total,
                "rough": rough,
                "other_thread": is_elsewhere,
                "other_threads_ns": others,
                "inside": by_node.get(index, ()),
            }
            for index, (
                parent,
                function,
                calls,
                total,
                own,
                raw,
                raw_own,
                untimed,
                below,
                inferred,
                samples,
                others,
                rough,
                is_elsewhere,
            ) in enumerate(zip(*(column.tolist() for column in columns), strict=True), start)
        ]


def _totals(profile: Profile, totals: Table, sort: str) -> Iterator[tuple[Function, int, Row]]:
    basis = basis_of(profile)
    for row in _rows(totals[np.argsort(-totals[SORT_COLUMNS[sort]], kind="stable")]):
        flags = {"estimated": row["untimed"] > 0, "mostly_overhead": is_mostly_overhead(row)}
        flags["rough"] = is_rough(row, basis)
        for name in _NOT_SHOWN:
            del row[name]
        yield profile.functions[row.pop("function")], row.pop("caller"), row | flags


def _functions(profile: Profile, sort: str) -> Iterator[Row]:
    for function, _, figures in _totals(profile, function_totals(profile.tables.nodes), sort):
        module = profile.modules[function.module].path if function.module >= 0 else None
        place = {"symbol": function.symbol, "module": module, "address": function.address}
        source = {"file": function.file, "line": function.line}
        yield _identity(function) | figures | place | source


def _callers(profile: Profile, functions: Sequence[int], sort: str) -> Iterator[Row]:
    totals = caller_totals(profile.tables.nodes, functions)
    for function, caller, figures in _totals(profile, totals, sort):
        name = profile.functions[caller].name if caller >= 0 else None
        yield _identity(function) | {"caller": name} | figures


def _rows(rows: Table) -> list[Row]:
    return [dict(zip(rows.dtype.names or (), values, strict=True)) for values in rows.tolist()]


def _timelines(profile: Profile) -> Iterator[Row]:
    values = requests.values_by_timeline(profile)
    for row, captured in zip(_rows(profile.tables.timelines), values, strict=True):
        del row["sample_rank"], row["capture_count"]
        row |= {"key": profile.text.get(row["key"]), "captured": captured}
        row["request"] = row["request"] or None
        row |= {column: decoded(row[column]) for column in ("thread_name", "tag")}
        yield row | {"kept_as": kept_reasons(row["kept_as"])}


def _open_calls(profile: Profile) -> Iterator[Row]:
    for row in _rows(profile.tables.open_calls):
        yield row | {"name": profile.functions[profile.tables.nodes["function"][row["node"]]].name}


def _write_list(stream: BinaryIO, batches: Iterable[list[Row]]) -> None:
    stream.write(b"[")
    for number, batch in enumerate(batches):
        stream.write(b"," * (number > 0) + orjson.dumps(batch)[1:-1])
    stream.write(b"]")


def write_json(
    stream: BinaryIO, profile: Profile, sort: str, callers_of: Sequence[int] | None = None
) -> None:
    document = {
        "run": profile.run.described(),
        "by": profile.by or None,
        "roots": list(_roots(profile)),
        "functions": list(_functions(profile, sort)),
        "processes": profile.processes,
        "timelines": list(_timelines(profile)),
        "open_calls": list(_open_calls(profile)),
        "points": [summary.as_json() for summary in point_summaries(profile.instrumentation)],
        "hits_dropped": profile.instrumentation.dropped,
        "warnings": profile.warnings,
    }
    if callers_of is not None:
        document["callers"] = list(_callers(profile, callers_of, sort))
    stream.write(orjson.dumps(document)[:-1] + b',"nodes":')
    _write_list(stream, _nodes(profile))
    stream.write(b"}\n")
