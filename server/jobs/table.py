"""The SQLite database of jobs: its format, and the lock that keeps it to one server."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from .disk import Disk, create_private, disk_full
from .job import Job

# A change to the schema, to the files' names or to what a column means needs a new version, and
# code that upgrades the old ones.
FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"ptsv")
_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, owner TEXT NOT NULL,
    model TEXT, weights TEXT, task TEXT NOT NULL, output TEXT NOT NULL, options TEXT NOT NULL,
    name TEXT NOT NULL, size INTEGER NOT NULL, room INTEGER NOT NULL, state TEXT NOT NULL,
    created REAL NOT NULL, queued REAL NOT NULL, started REAL, finished REAL, expires REAL,
    step TEXT NOT NULL, deaths TEXT NOT NULL, suspect INTEGER NOT NULL, outcome TEXT NOT NULL
);
CREATE INDEX jobs_in_order ON jobs (state, queued);
CREATE INDEX jobs_by_expiry ON jobs (expires);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_COLUMNS = [column.name for column in fields(Job)]
_AS_JSON = ("options", "deaths", "outcome")
# SQLite reports a quota as a failed write, and no room for its journal as a failure to open it.
_NO_SPACE = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_CANTOPEN")
_LOCK_PATIENCE = 0.25  # seconds; enough for the loser to let go, when two servers start at once


class StoreError(OSError):
    """A data folder that this server cannot use."""


class Table:
    """Each change is on the disk when its call returns. For one thread at a time."""

    def __init__(self, path: Path, disk: Disk) -> None:
        self._disk = disk
        with suppress(FileExistsError):
            create_private(path).close()  # SQLite gives its journal the same mode.
        with _opening(path):
            self._database = sqlite3.connect(
                path, timeout=_LOCK_PATIENCE, isolation_level=None, check_same_thread=False
            )
            try:
                self._lock_and_check(path)
            except BaseException:
                self.close()
                raise

    def _lock_and_check(self, path: Path) -> None:
        # The lock lasts until the process ends, however it ends. The journal then keeps its
        # room from one change to the next, which helps on a full disk.
        self._database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT; PRAGMA synchronous = FULL;"
        )
        application, version, tables = (
            self._database.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if not (application or tables):
            self._database.executescript(_SCHEMA)
        elif application != _APPLICATION:
            raise StoreError(f"{path} is another program's database")
        elif version > FORMAT_VERSION:
            raise StoreError(
                f"{path} has format {version}, from a newer pointserve; this one reads up to "
                f"format {FORMAT_VERSION}"
            )

    def close(self) -> None:
        self._database.close()

    def select(self, clause: str, *values: Any) -> Iterator[Job]:
        query = f"SELECT {', '.join(_COLUMNS)} FROM jobs {clause}"
        for row in self._database.execute(query, values):
            given = dict(zip(_COLUMNS, row, strict=True))
            yield Job(**given | {name: json.loads(given[name]) for name in _AS_JSON})

    def put(self, job: Job) -> None:
        row = [json.dumps(v) if k in _AS_JSON else v for k, v in asdict(job).items()]
        marks = ", ".join("?" * len(row))
        self._change(f"REPLACE INTO jobs ({', '.join(_COLUMNS)}) VALUES ({marks})", row)

    def delete(self, ids: list[str]) -> None:
        self._change(f"DELETE FROM jobs WHERE id IN ({', '.join('?' * len(ids))})", ids)

    def _change(self, statement: str, values: list[Any], may_use_spare: bool = True) -> None:
        try:
            self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname not in _NO_SPACE:
                raise
            if not may_use_spare:
                raise disk_full() from None
            self._disk.use_spare()
            self._change(statement, values, may_use_spare=False)


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise StoreError(f"another server is using {path.parent}") from None
        raise StoreError(f"cannot open {path}: {error}") from None
