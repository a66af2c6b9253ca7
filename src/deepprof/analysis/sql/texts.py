"""The text in one profile's SQL tables: its functions and its runs, as sql_schema stores them."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from deepprof.analysis.merge.run_records import runs_of
from deepprof.model.profile import Function, ModuleInfo, Process, Profile
from deepprof.model.start_time import started_ns

Row = dict[str, Any]


def module_of(profile: Profile, function: Function) -> ModuleInfo | None:
    return profile.modules[function.module] if function.module >= 0 else None


def name_row(number: int, function: Function, module: ModuleInfo | None) -> Row:
    return {
        "number": number,
        "name": function.name,
        "signature": function.signature,
        "symbol": function.symbol,
        "module": module.path if module else None,
        "build_id": module.build_id if module else "",
        "file": function.file,
        "address": function.address,
        "line": function.line,
    }


def run_rows(profile: Profile, source: int, label: str) -> Iterator[Row]:
    modules = (module_of(profile, profile.functions[root]) for root in profile.roots)
    builds = {module.build_id for module in modules if module}
    processes = defaultdict[int, list[Process]](list)
    for process in profile.processes:
        processes[process.part].append(process)
    for part, run in enumerate([profile.run, *runs_of(profile)], -1):
        ns = started_ns(run)
        yield {
            "source": source,
            "part": part,
            "profile": label,
            "host": run.host,
            "started": None if ns is None else datetime.fromtimestamp(ns / 10**9, UTC),
            "built": min(builds) if len(builds) == 1 else "",
            "command": run.command,
            "run_ns": run.duration_ns,
            "cpu_ns": run.cpu_ns,
            "ending": run.ending,
            "waits_seen": run.waits_seen,
            "processes": len({process.pid for process in processes[part]}),
            "threads": min(sum(process.threads for process in processes[part]), 2**62),
            "invoked": min(sum(process.invocations for process in processes[part]), 2**62),
            "warnings": profile.warnings if part < 0 else [],
        }
