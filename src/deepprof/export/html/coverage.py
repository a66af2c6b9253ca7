"""The page of a coverage profile."""

import shlex
import zlib

import orjson

from deepprof.analysis.coverage import summary
from deepprof.model.profile import Profile
from deepprof.text import counted, to_the_second

_COLUMNS = ("signature", "state", "reason", "namespace", "module", "file", "line")


def coverage_data(profile: Profile) -> bytes:
    rows, run = summary.functions_of(profile), profile.run
    ending = counted(len(profile.parts), "run") if profile.parts else run.ending
    columns = {name: [getattr(row, name) for row in rows] for name in _COLUMNS}
    names = summary.names_of(rows)
    columns["name"] = [names[number] for number in range(len(rows))]
    columns["bare_name"] = [row.name for row in rows]
    document = {
        "command": shlex.join(run.command),
        "figures": " · ".join(filter(None, (run.host, to_the_second(run.started), ending))),
        "title": summary.in_words(summary.totals(rows)),
        "warnings": profile.warnings,
        "columns": columns | {"calls": [row.calls for row in rows]},
    }
    return zlib.compress(orjson.dumps(document))
