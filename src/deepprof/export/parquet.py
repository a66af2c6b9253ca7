"""The tables of `deepprof sql` as Parquet files, which DuckDB writes."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import duckdb
import orjson

from deepprof.analysis.sql.database import Database
from deepprof.analysis.sql.schema import COVERAGE_TABLES, TABLES
from deepprof.errors import DeepprofError
from deepprof.model import atomic
from deepprof.model.profile import Profile


def _tables(profile: Profile) -> Sequence[str]:
    return COVERAGE_TABLES if profile.coverage else TABLES


def _label(profile: Profile) -> str:
    """A file's name would not tell the profiles of a fleet apart."""
    runs = profile.run.described(), [run.described() for run in profile.parts]
    return hashlib.sha256(orjson.dumps(runs)).hexdigest()[:16]


@contextlib.contextmanager
def _database(profile: Profile, tables: Sequence[str]) -> Iterator[Database]:
    try:
        with Database() as database:
            database.fill([(_label(profile), profile)], tables)
            yield database
    except duckdb.Error as error:
        raise DeepprofError(
            f"cannot make the Parquet file: {str(error).splitlines()[0]}",
            "free some memory, or some space in TMPDIR",
        ) from error


def _copy(database: Database, table: str, stream: BinaryIO) -> None:
    """By way of a file, since DuckDB writes to no stream of Python's."""
    path = os.path.join(database.scratch, "table.parquet")
    rows = database.connection.view(table)
    database.interruptibly(lambda: rows.write_parquet(path, compression="zstd"))
    with open(path, "rb") as written:
        shutil.copyfileobj(written, stream)
    os.unlink(path)


def write(profile: Profile, stream: BinaryIO, table: str) -> None:
    if table not in (tables := _tables(profile)):
        raise DeepprofError(f"no table is called '{table}'", f"the tables are: {', '.join(tables)}")
    with _database(profile, [table]) as database:
        _copy(database, table, stream)


def write_folder(profile: Profile, folder: str) -> None:
    """The folder's other files stay as they are."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise DeepprofError(
            f"cannot make the folder {folder}: {error.strerror}",
            "give -o a folder, or write one table to a file with --table",
        ) from error
    paths = {table: os.path.join(folder, f"{table}.parquet") for table in _tables(profile)}
    # No file is replaced until all are written, so an error does not leave two profiles' tables.
    with contextlib.ExitStack() as drafts:
        streams = {table: drafts.enter_context(atomic.replacing(paths[table])) for table in paths}
        with _database(profile, list(paths)) as database:
            for table, stream in streams.items():
                _copy(database, table, stream)
                stream.flush()
