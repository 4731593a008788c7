"""The format of the history's database, and how it is opened."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from falconet.errors import StorageError
from falconet.history import counts

FORMAT = 1
FILE_NAME = "history.sqlite"
SUFFIXES = ("-shm", "-wal", "")
BUSY_SECONDS = 2.0
FILTERS = ("camera", "type", "label", "zone", "line", "rule")

_SCHEMA = (
    # Each combination of the filters' values has one row. So one index serves all combinations
    # of filters, and a value that is rare or absent costs no scan of the events.
    f"CREATE TABLE series (id INTEGER PRIMARY KEY, {', '.join(FILTERS)})",
    f"CREATE UNIQUE INDEX series_by_values ON series ({', '.join(FILTERS)})",
    """CREATE TABLE events (
        number INTEGER PRIMARY KEY,  -- in the order of arrival
        id BLOB NOT NULL UNIQUE,
        time INTEGER NOT NULL,  -- the event's own, in milliseconds since 1970
        series INTEGER NOT NULL,
        stored_elapsed INTEGER NOT NULL,  -- this and the next are from the HistoryClock
        stored_date INTEGER,
        for_broker INTEGER NOT NULL,  -- whether its camera's pictures could go to the broker
        payload BLOB NOT NULL
    )""",
    "CREATE INDEX events_by_time ON events (time)",
    "CREATE INDEX events_by_series ON events (series, time)",
    "CREATE INDEX events_without_date ON events (stored_date) WHERE stored_date IS NULL",
    """CREATE TABLE evidence (
        event INTEGER NOT NULL, kind TEXT NOT NULL,
        file INTEGER,  -- it stays when the file is deleted to make room
        offset REAL, problem TEXT,
        PRIMARY KEY (event, kind)
    ) WITHOUT ROWID""",
    """CREATE TABLE files (
        number INTEGER PRIMARY KEY, kind TEXT NOT NULL,
        bytes INTEGER NOT NULL, disk_bytes INTEGER NOT NULL,
        events INTEGER NOT NULL  -- how many share it
    )""",
    "CREATE INDEX files_by_kind ON files (kind)",
    "CREATE TABLE deleted_files (number INTEGER PRIMARY KEY)",
    "CREATE TABLE totals (kind TEXT PRIMARY KEY, count INTEGER, bytes INTEGER) WITHOUT ROWID",
    "INSERT INTO totals VALUES ('event', 0, 0), ('snapshot', 0, 0), ('clip', 0, 0)",
    "CREATE TABLE state (next_file, days, max_bytes, elapsed, expected, shown, doubted)",
    "INSERT INTO state (next_file) VALUES (0)",
    """CREATE TRIGGER event_added AFTER INSERT ON events BEGIN
        UPDATE totals SET count = count + 1, bytes = bytes + length(new.payload)
            WHERE kind = 'event';
    END""",
    """CREATE TRIGGER event_deleted AFTER DELETE ON events BEGIN
        UPDATE totals SET count = count - 1, bytes = bytes - length(old.payload)
            WHERE kind = 'event';
        DELETE FROM evidence WHERE event = old.number;
        DELETE FROM series WHERE id = old.series
            AND NOT EXISTS (SELECT 1 FROM events WHERE series = old.series);
    END""",
    """CREATE TRIGGER evidence_deleted AFTER DELETE ON evidence BEGIN
        UPDATE files SET events = events - 1 WHERE number = old.file;
        DELETE FROM files WHERE number = old.file AND events = 0;
    END""",
    """CREATE TRIGGER file_added AFTER INSERT ON files BEGIN
        UPDATE totals SET count = count + 1, bytes = bytes + new.disk_bytes WHERE kind = new.kind;
        UPDATE state SET next_file = new.number + 1;
    END""",
    """CREATE TRIGGER file_deleted AFTER DELETE ON files BEGIN
        UPDATE totals SET count = count - 1, bytes = bytes - old.disk_bytes WHERE kind = old.kind;
        INSERT INTO deleted_files VALUES (old.number);
    END""",
    *counts.SCHEMA,
    f"PRAGMA user_version = {FORMAT}",
)


class NewerFormatError(StorageError):
    """A later release wrote the history. It is left as it is."""


def connect(path: Path, mode: str) -> sqlite3.Connection:
    """`mode` is ro or rw. Raises NewerFormatError and sqlite3.Error."""
    address = f"{path.absolute().as_uri()}?mode={mode}"
    db = sqlite3.connect(
        address, BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False
    )
    try:
        if version_of(db) > FORMAT:
            raise NewerFormatError(
                f"a later release of falconet wrote {path}. Install that release, or move the "
                "folder away to start a new history"
            )
    except (sqlite3.Error, StorageError):
        db.close()
        raise
    return db


def connect_empty() -> sqlite3.Connection:
    """Stands in for a history that has not been created yet."""
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    _create(db)
    return db


def connect_for_writing(path: Path) -> sqlite3.Connection:
    """Creates the database if there is none. The caller must hold the folder's lock."""
    with suppress(FileExistsError):  # SQLite gives its other files the same mode
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    if Path(f"{path}-wal").exists():
        # Check the version first: closing a writer would move a later release's log into its file.
        connect(path, "ro").close()
    db = connect(path, "rw")
    try:
        is_new = not version_of(db)
        if is_new:
            db.execute("PRAGMA auto_vacuum = FULL")
        db.execute("PRAGMA journal_mode = WAL")
        # A file is deleted only after its row, so a power cut must not bring the row back.
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA temp_store = MEMORY")
        if is_new:
            _create(db)
    except sqlite3.Error:
        db.close()
        raise
    return db


def version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _create(db: sqlite3.Connection) -> None:
    with transaction(db):
        for statement in _SCHEMA:
            db.execute(statement)


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """It also locks out other writers of the folder, such as `--once` beside the service."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        yield
