"""The tables that docs/export.md describes, as views.

Each joins its stored numbers (n) to the text that they would otherwise repeat: the function (f),
the root's function (r), and the profile or the run of a merged one (p).
"""

from deepprof.analysis.payloads import KINDS
from deepprof.analysis.sql import points
from deepprof.model.profile import LONGEST_PAYLOAD, EventKind, Kept

_KEPT_AS = " || ".join(
    f"if((kept_as & {reason.value}) > 0, ['{str(reason.name).lower()}'], [])" for reason in Kept
)
_MEASURES = """calls, total_ns, self_ns, raw_total_ns, raw_self_ns,
    untimed, untimed_callees, inferred, untimed > 0 as estimated, samples, rough"""
_SPREAD = "mean_ns, min_ns, p50_ns, p90_ns, p99_ns, max_ns"
_RAW_SPREAD = "raw_" + _SPREAD.replace(", ", ", raw_")
_PATH = "deepprof_path(n.source, node) as path, path_hash"
_PARENT_HASH = "if(parent < 0, null, parent_hash) as parent_hash"
_HAS_PAYLOAD = f"kind != {EventKind.ARGUMENT}"
# It is stored in hexadecimal, without the NULs at its end.
_PAYLOAD = f"unhex(rpad(payload, (2 * least(size, {LONGEST_PAYLOAD}))::int, '0'))"


def _if_waits_seen(*columns: str) -> str:
    return ", ".join(f"if(p.waits_seen > 0, {name}, null) as {name}" for name in columns)


_NUMBERED = {
    "roots": f"""nullif(node, -1) as node, f.name, invocations, recorded, total_ns, {_SPREAD},
        raw_total_ns, {_RAW_SPREAD}, f.signature, if(node < 0, null, path_hash) as path_hash""",
    "functions": f"""f.name, {_MEASURES},
        f.signature, f.symbol, f.module, f.address, f.file, f.line""",
    "nodes": f"""node as id, nullif(parent, -1) as parent, depth, f.name, {_MEASURES},
        f.signature, r.name as root, {_PATH}, {_PARENT_HASH}""",
    "bands": f"""band, from_ns, below_ns, invocations, node, nullif(parent, -1) as parent, depth,
        f.name, calls, total_ns, self_ns, raw_total_ns, estimated,
        {_if_waits_seen("blocked_ns", "preempted_ns", "self_blocked_ns", "self_preempted_ns")},
        r.name as root, {_PATH}, {_PARENT_HASH}""",
    "histogram": """node, f.name, bucket, band, from_ns, below_ns, middle_ns,
        "count" as invocations, recorded, min_ns, max_ns, path_hash""",
    "invocations": f"""id, node, f.name, start_ns, duration_ns,
        {_if_waits_seen("blocked_ns", "preempted_ns")},
        pid, tid, thread_name, nullif(cpu, -1) as cpu,
        {_KEPT_AS} as kept_as, call_count, shortest_ns, tag,
        event_count, events_dropped, n.part, path_hash""",
    "captures": "invocation, f.name, expression, captured as value",
    "keys": "f.name, key, invocations, p50_ns, p99_ns, max_ns, total_ns",
    "calls": f"invocation, node, depth, f.name, start_ns, duration_ns, {_PATH}",
    "waits": f"""invocation, node, f.name, start_ns, duration_ns, preempted > 0 as preempted,
        nullif(cpu, -1) as cpu, {_PATH}""",
    "events": f"""invocation, node, f.name, start_ns, {KINDS}[kind + 1] as kind,
        if(kind = {EventKind.TYPED}, value, null) as type,
        if({_HAS_PAYLOAD}, null, value) as argument,
        if({_HAS_PAYLOAD}, size, null) as size, if({_HAS_PAYLOAD}, {_PAYLOAD}, null) as payload,
        if({_HAS_PAYLOAD}, text, null) as text, {_PATH}""",
}

# These come last, so that the others keep their places.
_ADDED = {
    "functions": ", other_threads_ns",
    "nodes": ", other_thread, other_threads_ns",
    "invocations": ", key, nullif(request, 0) as request",
}

VIEWS = {
    name: f"""
        select {columns}, p.profile, p.host, p.started, r.build_id{_ADDED.get(name, "")}
        from stored.{name} n
        join stored.names f on f.number = n.function
        join stored.names r on r.number = n.root_function
        join stored.runs p on p.source = n.source and p.part = n.part
        order by n.rowid"""
    for name, columns in _NUMBERED.items()
} | {
    "runs": """
        select part, command, run_ns as duration_ns, cpu_ns, ending, processes, threads,
            invoked as invocations, waits_seen, profile, host, started, built as build_id
        from stored.runs where part >= 0 order by rowid""",
    "warnings": """
        select unnest(warnings) as warning, profile, host, started, built as build_id
        from stored.runs where part < 0""",
}
VIEWS |= points.VIEWS
NUMBERED = tuple(_NUMBERED)
TABLES = tuple(VIEWS)

# These are there only with a coverage profile, whose rows are then among the `functions` too.
COVERAGE_VIEW = """
    select n.* exclude (source, number, build_id), p.profile, p.host, p.started, n.build_id
    from stored.coverage n join stored.runs p on p.source = n.source and p.part = -1
    order by n.rowid"""
COVERAGE_TABLES = ("coverage", "runs", "warnings")
COVERED = {
    "name": "VARCHAR",
    "hit": "BOOLEAN",
    "calls": "BIGINT",
    **dict.fromkeys(("state", "reason", "signature", "symbol", "namespace", "module"), "VARCHAR"),
    "build_id": "VARCHAR",
    "address": "UBIGINT",
    "file": "VARCHAR",
    "line": "BIGINT",
}
NAME = {
    "number": "BIGINT",
    **dict.fromkeys(("name", "signature", "symbol", "module", "build_id", "file"), "VARCHAR"),
    "address": "UBIGINT",
    "line": "BIGINT",
}
RUN = {
    **dict.fromkeys(("source", "part", "processes", "threads", "invoked"), "BIGINT"),
    **dict.fromkeys(("run_ns", "cpu_ns"), "BIGINT"),
    **dict.fromkeys(("profile", "host", "built", "ending"), "VARCHAR"),
    **dict.fromkeys(("command", "warnings"), "VARCHAR[]"),
    "started": "TIMESTAMPTZ",
    "waits_seen": "DOUBLE",
}
"""Part -1 is the profile as a whole."""
