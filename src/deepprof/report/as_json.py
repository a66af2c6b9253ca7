"""A profile for programs. docs/reports.md lists the keys."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import orjson

from deepprof.analysis.summary import caller_totals, function_totals, root_summaries
from deepprof.profile import histogram, tree
from deepprof.profile.model import Function, Kept, Profile, Table
from deepprof.report.measures import SORT_COLUMNS

Row = dict[str, Any]
_BATCH = 20_000


def _identity(function: Function) -> Row:
    return {"name": function.name, "signature": function.signature}


def _bands(profile: Profile) -> dict[int, list[Row]]:
    cells, bands = profile.tables.cells, dict[int, list[Row]]()
    for node, band, calls, total in cells[
        profile.tables.nodes["parent"][cells["node"]] < 0
    ].tolist():
        low, high = (histogram.bucket_start(b * histogram.BAND_BUCKETS) for b in (band, band + 1))
        row = {"from_ns": low, "below_ns": high, "invocations": calls, "total_ns": total}
        bands.setdefault(node, []).append(row)
    return bands


def _roots(profile: Profile) -> Iterator[Row]:
    bands = _bands(profile)
    for root in root_summaries(profile):
        figures = {key: value for key, value in vars(root).items() if key != "function"}
        own_bands = [] if root.node is None else bands.get(root.node, [])
        yield (
            _identity(root.function) | figures | {"recorded": root.invocations, "bands": own_bands}
        )


def _nodes(profile: Profile) -> Iterator[list[Row]]:
    nodes, functions = profile.tables.nodes, profile.functions
    own = tree.self_time(nodes["parent"], nodes["total_ns"])
    for start in range(0, len(nodes), _BATCH):
        batch = slice(start, start + _BATCH)
        yield [
            {
                "id": index,
                "parent": parent if parent >= 0 else None,
                "name": functions[function].name,
                "signature": functions[function].signature,
                "calls": calls,
                "total_ns": total,
                "self_ns": self_ns,
                "inferred": inferred,
            }
            for index, ((parent, function, calls, total, inferred), self_ns) in enumerate(
                zip(nodes[batch].tolist(), own[batch].tolist(), strict=True), start
            )
        ]


def _totals(profile: Profile, totals: Table, sort: str) -> Iterator[tuple[Function, int, Row]]:
    ordered = totals[np.argsort(-totals[SORT_COLUMNS[sort]], kind="stable")]
    for index, caller, calls, total, own, inferred in ordered.tolist():
        figures = {"calls": calls, "total_ns": total, "self_ns": own, "inferred": inferred}
        yield profile.functions[index], caller, figures


def _functions(profile: Profile, sort: str) -> Iterator[Row]:
    for function, _, figures in _totals(profile, function_totals(profile.tables.nodes), sort):
        module = profile.modules[function.module].path if function.module >= 0 else None
        place = {"symbol": function.symbol, "module": module, "address": function.address}
        yield _identity(function) | figures | place


def _callers(profile: Profile, functions: Sequence[int], sort: str) -> Iterator[Row]:
    totals = caller_totals(profile.tables.nodes, functions)
    for function, caller, figures in _totals(profile, totals, sort):
        name = profile.functions[caller].name if caller >= 0 else None
        yield _identity(function) | {"caller": name} | figures


def _rows(rows: Table) -> list[Row]:
    return [dict(zip(rows.dtype.names or (), values, strict=True)) for values in rows.tolist()]


def _timelines(profile: Profile) -> Iterator[Row]:
    for row in _rows(profile.tables.timelines):
        del row["sample_rank"]
        yield row | {"kept_as": [str(r.name).lower() for r in Kept if r & row["kept_as"]]}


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
        "run": profile.run,
        "roots": list(_roots(profile)),
        "functions": list(_functions(profile, sort)),
        "processes": profile.processes,
        "timelines": list(_timelines(profile)),
        "open_calls": list(_open_calls(profile)),
        "warnings": profile.warnings,
    }
    if callers_of is not None:
        document["callers"] = list(_callers(profile, callers_of, sort))
    stream.write(orjson.dumps(document)[:-1] + b',"nodes":')
    _write_list(stream, _nodes(profile))
    stream.write(b"}\n")
