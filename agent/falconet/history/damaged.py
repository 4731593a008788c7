"""A damaged history is moved into `damaged/`. It still shows people, so the limits apply to it."""

import sqlite3
import struct
import uuid
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from falconet.errors import StorageError
from falconet.history import counts, database, evidence_files

FOLDER_NAME = "damaged"


def is_damage(error: Exception) -> bool:
    # SQLite gives the last code for a sector that cannot be read.
    code = getattr(error, "sqlite_errorcode", 0)
    is_corrupt = code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return is_corrupt or code == sqlite3.SQLITE_IOERR_CORRUPTFS


def may_be_damage(error: Exception) -> bool:
    """SQLite has no checksums, so damage may also show as a missing row or a wrong value."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_unexpected = isinstance(error, TypeError | LookupError | ValueError | struct.error)
    return is_unexpected or code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)


def set_aside(history: Path, elapsed: float) -> Path:
    """The folder's name starts with the HistoryClock's `elapsed`."""
    (history / FOLDER_NAME).mkdir(0o700, exist_ok=True)
    aside = history / FOLDER_NAME / f"{int(elapsed)}-{uuid.uuid4().hex[:8]}"
    aside.mkdir(0o700)
    # The evidence goes last: if this is interrupted, the next start finds it without a database.
    names = [database.FILE_NAME + suffix for suffix in database.SUFFIXES]
    for name in (*names, evidence_files.FOLDER_NAME):
        with suppress(FileNotFoundError):
            (history / name).rename(aside / name)
    return aside


def copy_counts(aside: Path, db: sqlite3.Connection) -> None:
    """Copies those that can still be read."""
    size = 4 * counts.QUARTERS_IN_DAY
    with (
        database.transaction(db),
        suppress(sqlite3.Error, UnicodeError, StorageError),
        closing(database.connect(aside / database.FILE_NAME, "ro")) as old,
    ):
        old.execute("PRAGMA writable_schema = ON")  # which also lets a truncated file be read
        for row in old.execute("SELECT * FROM counts WHERE length(quarters) = ?", (size,)):
            db.execute(f"INSERT OR IGNORE INTO counts VALUES ({','.join('?' * len(row))})", row)


class _File(NamedTuple):
    modified: float
    moved: int
    disk_bytes: int
    path: str


class DamagedFiles:
    def __init__(self, history: Path) -> None:
        self.folder = history / FOLDER_NAME
        self._files: list[_File] = []
        for aside in self.folder.glob("*-*"):
            moved = aside.name.partition("-")[0]
            for path in aside.rglob("*"):
                if moved.isdecimal() and path.is_file():
                    found = path.stat()
                    file = _File(found.st_mtime, int(moved), found.st_blocks * 512, str(path))
                    self._files.append(file)
        # The database goes last, whatever its date.
        self._files.sort(key=lambda file: (database.FILE_NAME in file.path, file), reverse=True)
        self.bytes = sum(file.disk_bytes for file in self._files)

    def expire(self, before_elapsed: float, before_date: float) -> None:
        while self._files and (
            self._files[-1].moved < before_elapsed or self._files[-1].modified < before_date
        ):
            self.delete_oldest()

    def delete_oldest(self) -> None:
        path = Path(self._files[-1].path)
        path.unlink(missing_ok=True)
        self.bytes -= self._files.pop().disk_bytes
        with suppress(OSError):  # at the first folder that is not empty
            for folder in path.relative_to(self.folder).parents:
                (self.folder / folder).rmdir()
