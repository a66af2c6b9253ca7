"""SELECT, over a snapshot of the recording. DuckDB is imported only if there is one."""

import contextlib
import re
from typing import TextIO

from deepprof.errors import DeepprofError
from deepprof.instrument.statements import Select
from deepprof.model.profile import Profile
from deepprof.report.screen import Screen
from deepprof.text import printable

_LABEL = "live"


def check_syntax(select: Select) -> None:
    import duckdb

    if re.search("[\0\ud800-\udfff]", select.query):
        raise select.position.error("the query is not text", "write it in UTF-8")
    try:
        with duckdb.connect(config={"threads": 1}) as connection:
            connection.extract_statements(select.query)
    except duckdb.Error as error:
        reason = str(error).partition("\n")[0].removeprefix("Parser Error: ")
        raise select.position.error(f"this query has a {reason}", "write DuckDB's SQL") from error


def show_rows(select: Select, profile: Profile, stream: TextIO, as_json: bool) -> None:
    from deepprof.analysis.sql.query import run_query
    from deepprof.report.query_json import write_result
    from deepprof.report.query_table import show_result

    result = run_query(select.query, [(_LABEL, profile)])
    with contextlib.closing(result.batches):
        if as_json:
            write_result(stream.buffer, result)
        else:
            show_result(Screen(stream), result)
    stream.flush()


def selected_ids(select: Select, profile: Profile) -> list[int]:
    from deepprof.analysis.sql.query import run_query

    step = "write: REMOVE (SELECT id FROM system.instrumentation WHERE ...)"
    result = run_query(select.query, [(_LABEL, profile)])
    ids = dict[int, None]()
    known = len(profile.instrumentation.points)
    with contextlib.closing(result.batches):
        if len(result.columns) != 1:
            raise DeepprofError(f"the query gives {len(result.columns)} columns, not one", step)
        for rows in result.batches:
            for (value,) in rows:
                if type(value) is not int or not 0 <= value < known:
                    shown = "NULL" if value is None else printable(repr(value))[:80]
                    raise DeepprofError(f"the query gives {shown}, which is no point's id", step)
                ids[value] = None
    return list(ids)
