"""The profile file: a ZIP archive of one JSON document and a NumPy array for each table.

profile.json has `format`, `version`, `keys` and the other fields of a Profile, with its warnings as
the records of warnings.py. TABLE.npy is a structured array, for each of profile.py's LAYOUTS. The
tables of the nth key are under keys/n/, without the empty ones. A reader ignores the members and
keys that it does not know. migration.py says what older versions lack.
"""

import io
import os
import stat
import zipfile
import zlib
from dataclasses import fields
from typing import IO

import numpy as np
import orjson

from deepprof.errors import DeepprofError
from deepprof.model import atomic, migration, validation
from deepprof.model.profile import LAYOUTS, Profile, Table, Tables, table
from deepprof.model.warnings import record_of

FORMAT = "deepprof"
VERSION = migration.VERSION
_DOCUMENT = "profile.json"

# A reader unpacks no more than this, so a small file cannot take much memory. The writer stores a
# member as it is if it would shrink by more.
_MOST_EXPANSION = 50
_SMALL = 1 << 20


def _packs_too_well(data: bytes) -> bool:
    return len(data) > _SMALL and len(zlib.compress(data, 1)) * (_MOST_EXPANSION - 1) < len(data)


def _add(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    method = zipfile.ZIP_STORED if _packs_too_well(data) else zipfile.ZIP_DEFLATED
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o644 << 16
    archive.writestr(member, data, method, compresslevel=1)


def _add_table(archive: zipfile.ZipFile, name: str, rows: Table) -> None:
    data = io.BytesIO()
    np.lib.format.write_array(data, rows, version=(1, 0))
    _add(archive, f"{name}.npy", data.getvalue())


def save(profile: Profile, path: str, keep_old: bool = False) -> None:
    document = {"format": FORMAT, "version": VERSION, "keys": list(profile.keyed)} | {
        item.name: getattr(profile, item.name)
        for item in fields(profile)
        if item.name not in ("tables", "keyed")
    }
    document["warnings"] = [record_of(sentence) for sentence in profile.warnings]
    with atomic.replacing(path, keep_old) as stream, zipfile.ZipFile(stream, "w") as archive:
        _add(archive, _DOCUMENT, orjson.dumps(document))
        for name, rows in profile.tables.by_name().items():
            _add_table(archive, name, rows)
        for number, tables in enumerate(profile.keyed.values()):
            for name, rows in tables.by_name().items():
                if len(rows):
                    _add_table(archive, f"keys/{number}/{name}", rows)


def _member(archive: zipfile.ZipFile, name: str, file_size: int) -> bytes:
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is packed in an unknown way")
    if member.file_size > max(_SMALL, _MOST_EXPANSION * file_size):
        raise ValueError(f"{name} is too large for its file")
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)


def _table(name: str, data: bytes, layout: np.dtype[np.void]) -> Table:
    """Compares the array's header with the one expected, rather than evaluate it."""
    start = 10 + int.from_bytes(data[8:10], "little")
    count, rest = divmod(len(data) - start, layout.itemsize)
    header = f"{{'descr': {layout.descr}, 'fortran_order': False, 'shape': ({count},), }}"
    if rest or not data.startswith(b"\x93NUMPY\x01") or data[10:start].rstrip() != header.encode():
        raise ValueError(f"the table of {name} has the wrong shape")
    rows = np.frombuffer(data, layout, count, start)
    if layout == LAYOUTS[name]:
        return rows
    return table(LAYOUTS[name], **{column: rows[column] for column in layout.names or ()})


def _read(stream: IO[bytes], path: str, size: int) -> Profile:
    foreign = DeepprofError(f"{path} is not a deepprof profile: make one with deepprof run")
    if stream.read(2) != b"PK":
        raise foreign
    with zipfile.ZipFile(stream) as archive:
        if _DOCUMENT not in archive.namelist():
            raise foreign
        document = orjson.loads(_member(archive, _DOCUMENT, size))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise foreign
        version = document.get("version")
        if isinstance(version, int) and version > VERSION:
            raise DeepprofError(
                f"{path} has format version {version}, and this deepprof reads up to {VERSION}: "
                "upgrade deepprof"
            )
        if not isinstance(version, int) or version < 1:
            raise ValueError("it has no version")
        document, members = migration.up_to_date(document, version), set(archive.namelist())

        def tables_in(folder: str) -> Tables:
            return Tables(
                **{
                    name: _table(name, _member(archive, f"{folder}{name}.npy", size), layout)
                    for name in LAYOUTS
                    if (layout := migration.stored_layout(name, version)) is not None
                    and (not folder or f"{folder}{name}.npy" in members)
                }
            )

        keys = validation.checked_keys(document)
        keyed = {key: tables_in(f"keys/{number}/") for number, key in enumerate(keys)}
        return validation.checked_profile(document, tables_in(""), keyed)


def load(path: str) -> Profile:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise DeepprofError(f"{path} is not a regular file: give the profile's own name")
        stream = open(path, "rb")  # noqa: SIM115 - errors in opening and in reading differ
    except OSError as error:
        raise DeepprofError(
            f"cannot read {path}: {error.strerror}: name a profile, or make one with deepprof run"
        ) from error
    try:
        with stream:
            return _read(stream, path, status.st_size)
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        OSError,
        OverflowError,
        RuntimeError,
        ValueError,
    ) as error:
        how = str(error) if type(error) is ValueError else "it is cut short or corrupt"
        raise DeepprofError(f"{path} is damaged ({how}): copy or record it again") from error
