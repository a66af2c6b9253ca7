"""An embedded DuckDB that holds the tables of some profiles."""

import contextlib
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import duckdb
import numpy as np
import orjson

from deepprof.analysis import payloads
from deepprof.analysis.coverage.summary import functions_of
from deepprof.analysis.sql import points, schema, texts
from deepprof.analysis.sql.numbers import Columns, Numbers
from deepprof.analysis.sql.paths import PathTexts
from deepprof.errors import DeepprofError
from deepprof.model import tree
from deepprof.model.profile import Function, ModuleInfo, Profile
from deepprof.text import decoded, printable

T = TypeVar("T")
_POLL_S = 0.05
_ROWS_AT_ONCE = 20_000
_TEXT_OF: dict[str, Callable[[Any], str | None]] = {
    "thread_name": decoded,
    "tag": decoded,
    "payload": bytes.hex,
    "text": payloads.text_of,
}
_NUMBERED_TEXTS = ("key", "expression", "captured")


def _adding_to(table: str, exists: bool) -> str:
    return f"insert into stored.{table}" if exists else f"create table stored.{table} as"


class Database(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.scratch = self.enter_context(tempfile.TemporaryDirectory(prefix="deepprof-"))
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": f"{self.scratch}/spilled",
        }
        self.connection = self.enter_context(duckdb.connect(config=settings))
        self.connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
        self._worker = self.enter_context(ThreadPoolExecutor(1))
        self._names = dict[tuple[Function, ModuleInfo | None], int]()

    def interruptibly(self, work: Callable[[], T]) -> T:
        """Leaves this thread free for Ctrl-C, which DuckDB would turn into errors of its own."""
        future = self._worker.submit(work)
        try:
            while not wait([future], _POLL_S).done:
                pass
        finally:
            while not future.done():
                self.connection.interrupt()
                wait([future], _POLL_S)
        return future.result()

    def fill(self, profiles: Iterable[tuple[str, Profile]], tables: Collection[str]) -> None:
        """Each profile has a label, for the `profile` column."""
        runs, paths, known = list[texts.Row](), list[PathTexts](), dict[Any, str]()
        # Other schemas are left out of SHOW TABLES.
        self.connection.execute("create schema stored")
        has_coverage, tables = False, [table for table in tables if table != "coverage"]
        for source, (label, profile) in enumerate(profiles):
            runs += texts.run_rows(profile, source, printable(label))
            if any("deepprof_path" in schema.VIEWS[table] for table in tables):
                paths.append(PathTexts(profile))
            numbers, functions = Numbers(profile), self._numbered(profile)
            for table in set(tables) & set(schema.NUMBERED):
                self._store(table, source, getattr(numbers, table)(), functions, profile)
            for table, stored in points.STORED.items():
                if any(f"stored.{table} " in schema.VIEWS[view] for view in tables):
                    rows = stored.rows(profile.instrumentation)
                    self._store_list(table, source, stored.types, rows, exists=source > 0)
            if profile.coverage:
                covered = functions_of(profile)
                self._store_list("coverage", source, schema.COVERED, covered, has_coverage)
                has_coverage = True
        if not runs:
            raise DeepprofError("there is no profile to query", "name at least one")

        def path(source: int, node: int) -> str:
            return paths[source].of(node, known)

        whole, text = self.connection.type("BIGINT"), self.connection.type("VARCHAR")
        self.connection.create_function("deepprof_path", path, [whole, whole], text)
        names = [texts.name_row(number, *key) for key, number in self._names.items()]
        self._store_text("names", schema.NAME, names)
        self._store_text("runs", schema.RUN, runs)
        views = {table: schema.VIEWS[table] for table in tables}
        if has_coverage:
            views = {"coverage": schema.COVERAGE_VIEW} | views
        if has_coverage and "functions" in views:
            views["functions"] = f"({views['functions']}) union all by name from coverage"
        for table, query in views.items():
            self.connection.execute(f"create view {table} as {query}")

    def _numbered(self, profile: Profile) -> tree.Integers:
        keys = (
            (f, texts.module_of(profile, f)) for f in profile.functions * (not profile.coverage)
        )
        return tree.integers([self._names.setdefault(key, len(self._names)) for key in keys])

    def _store(
        self, table: str, source: int, columns: Columns, functions: tree.Integers, profile: Profile
    ) -> None:
        columns = columns | {c: functions[columns[c]] for c in ("function", "root_function")}
        columns.setdefault("part", np.full(len(columns["function"]), -1))
        replaced, parameters = [], []
        text_of = _TEXT_OF | dict.fromkeys(_NUMBERED_TEXTS, profile.text.get)
        for name in text_of.keys() & columns.keys():
            distinct, columns[name] = np.unique(columns[name], return_inverse=True)
            replaced.append(f"""from_json(?, '["VARCHAR"]')[{name} + 1] as {name}""")
            parameters.append(orjson.dumps([*map(text_of[name], distinct.tolist())]).decode())
        selected = f"{source}::bigint as source, *"
        selected += f" replace ({', '.join(replaced)})" * bool(replaced)
        # DuckDB reads arrays of numbers by itself; for any text it would need pandas.
        arrays = {
            name: np.ascontiguousarray(values, np.int64 if values.dtype.kind == "i" else None)
            for name, values in columns.items()
        }
        self.connection.register("arrays", arrays)
        action = _adding_to(table, exists=source > 0)
        self._run(f"{action} select {selected} from arrays", parameters)
        self.connection.unregister("arrays")

    def _store_text(self, table: str, types: dict[str, str], rows: list[texts.Row]) -> None:
        self._run(
            f"create table stored.{table} as select unnest(from_json(?, ?), max_depth := 2)",
            [orjson.dumps(rows).decode(), orjson.dumps([types]).decode()],
        )

    def _store_list(
        self, table: str, source: int, columns: dict[str, str], rows: Sequence[object], exists: bool
    ) -> None:
        types = orjson.dumps([columns]).decode()
        # In pieces, since DuckDB takes many times a document's size to parse it.
        for first in range(0, len(rows) or 1, _ROWS_AT_ONCE):
            piece = rows[first : first + _ROWS_AT_ONCE]
            self._run(
                f"""{_adding_to(table, exists or first > 0)}
                select {source}::bigint as source,
                    unnest(range({first}, {first + len(piece)})) as number,
                    unnest(from_json(?, ?), max_depth := 2)""",
                [orjson.dumps(piece).decode(), types],
            )

    def _run(self, statement: str, parameters: list[str]) -> None:
        self.interruptibly(lambda: self.connection.execute(statement, parameters))
