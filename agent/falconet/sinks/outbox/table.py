"""Stored messages in one SQLite database, within a size limit."""

import os
import sqlite3
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from falconet.sinks.outbox.crash_events import CrashEvent

FORMAT = 1
SUFFIXES = ("-wal", "")  # of the log, and of the database itself
ROW_BYTES = 48  # what SQLite adds to each message, with its index entry

# The stored names stay: `rank` is a message's priority, and `pledges` holds the crash events.
_SCHEMA = f"""
BEGIN;
CREATE TABLE messages (
    seq INTEGER PRIMARY KEY, rank INTEGER NOT NULL, topic TEXT NOT NULL, payload BLOB NOT NULL,
    checksum INTEGER NOT NULL
);
CREATE INDEX by_rank ON messages (rank, seq);
CREATE TABLE counter (last INTEGER NOT NULL, negated INTEGER NOT NULL);
INSERT INTO counter VALUES (0, 0);
CREATE TABLE pledges (key TEXT PRIMARY KEY, topic TEXT NOT NULL, payload BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
LAST = "SELECT last FROM counter WHERE last + negated = 0"
_ROWS = "SELECT seq, rank, CAST(topic AS BLOB), payload, checksum FROM messages"
_SIZE = f"length(payload) + length(topic) + {ROW_BYTES}"


class Priority(IntEnum):
    """The lowest are dropped first when there is no room. The numbers are stored."""

    PICTURES = 5
    """JPEGs, which are retained and carry no `seq`."""
    RESULTS = 10
    EVENTS = 20
    ANSWERS = 30


class StoredMessage(NamedTuple):
    seq: int
    priority: int
    topic: str
    payload: bytes

    @property
    def checksum(self) -> int:
        """SQLite has no checksums, and a damaged topic would end every connection."""
        head = f"{self.seq} {self.priority} {self.topic} ".encode()
        return zlib.crc32(self.payload, zlib.crc32(head))


def intact(row: tuple[Any, ...]) -> StoredMessage | None:
    """The message in a row whose topic was read as bytes."""
    with suppress(AttributeError, TypeError, ValueError):
        seq, priority, topic, payload, checksum = row
        if (message := StoredMessage(seq, priority, topic.decode(), payload)).checksum == checksum:
            return message
    return None


class DamageError(sqlite3.DatabaseError):
    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


@contextmanager
def errors_as_damage() -> Iterator[None]:
    """A damaged database may give missing rows, values of any type, and errors not in UTF-8."""
    try:
        yield
    except (TypeError, ValueError, MemoryError):
        raise DamageError("it holds invalid data") from None


class ForeignFormatError(sqlite3.DatabaseError):
    """A later release wrote the database. It is left as it is."""


class OutboxTable:
    """Every method may raise sqlite3.Error, and has then changed nothing."""

    def __init__(self, path: str, limit: int) -> None:
        self._limit = limit
        self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            with errors_as_damage():
                self._prepare()
                totals = self._db.execute(f"SELECT count(*), total({_SIZE}) FROM messages")
                self.count, self.bytes = map(int, totals.fetchone())
                self.last = int(self._db.execute(LAST).fetchone()[0])
        except sqlite3.Error:
            self.close()
            raise
        self._path = None if path == ":memory:" else path
        self._files = {suffix: self._stat(suffix) for suffix in SUFFIXES}
        self._sizes = self._measure()

    def _stat(self, suffix: str) -> os.stat_result | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return Path(self._path + suffix).stat() if self._path else None
        return None

    def _measure(self) -> list[int | None]:
        with suppress(OSError):
            return [found and found.st_size for found in map(self._stat, SUFFIXES)]
        return []

    def files_in_place(self) -> list[str]:
        """The suffixes of those files at the path that are still this table's. Raises OSError."""
        return [
            suffix
            for suffix, own in self._files.items()
            if own and (found := self._stat(suffix)) and os.path.samestat(own, found)
        ]

    def is_in_place(self) -> bool:
        """False if another program has deleted, replaced, moved or resized a file."""
        own = [suffix for suffix, found in self._files.items() if found]
        return self._measure() == self._sizes and self.files_in_place() == own

    def _prepare(self) -> None:
        # Exclusive: no second agent gets in, and the log needs no mapped file, which would kill
        # the process on a full disk.
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise ForeignFormatError("a later release of falconet wrote it")
        if not version:
            self._db.execute("PRAGMA auto_vacuum = FULL")
        self._db.execute("PRAGMA journal_mode = WAL")
        # A `seq` that has been published must not be given out again after a power cut.
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute("PRAGMA journal_size_limit = 4194304")
        if not version:
            self._db.executescript(_SCHEMA)
        # Damage that hides a row, or keeps it from being deleted, would raise nothing later.
        elif self._db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise DamageError("it fails SQLite's integrity check")

    def write(
        self,
        added: Iterable[StoredMessage],
        deleted: Iterable[int],
        last: int = 0,
        crash_events: Iterable[CrashEvent] = (),
    ) -> Counter[int]:
        """Returns how many of each priority were dropped for lack of room.

        `last` is the highest number that was used, also by a message that is not in this table.
        """
        before, dropped = (self.count, self.bytes, self.last), Counter[int]()
        try:
            with errors_as_damage(), self._db:
                self.last = max(self.last, last)
                for seq in deleted:
                    self._delete(seq)
                for message in added:
                    row = (*message, message.checksum)
                    self._db.execute("INSERT INTO messages VALUES (?, ?, ?, ?, ?)", row)
                    self.count += 1
                    self.bytes += len(message.payload) + len(message.topic) + ROW_BYTES
                    self.last = max(self.last, message.seq)
                for crash_event in crash_events:
                    self._db.execute("DELETE FROM pledges WHERE key = ?", (crash_event.key,))
                    if crash_event.payload is not None:
                        self._db.execute("INSERT INTO pledges VALUES (?, ?, ?)", crash_event)
                while self.bytes > self._limit and self.count:
                    first = "SELECT seq, rank FROM messages ORDER BY rank, seq LIMIT 1"
                    seq, priority = self._db.execute(first).fetchone()
                    if not self._delete(seq):
                        raise DamageError("its index names a message that is not there")
                    dropped[priority] += 1
                if self.last != before[2]:
                    self._db.execute(
                        "UPDATE counter SET last = ?, negated = ?", (self.last, -self.last)
                    )
        except sqlite3.Error:
            self.count, self.bytes, self.last = before
            raise
        finally:
            self._sizes = self._measure()
        return dropped

    def _delete(self, seq: int) -> bool:
        if size := self._db.execute(
            f"SELECT {_SIZE} FROM messages WHERE seq = ?", (seq,)
        ).fetchone():
            self._db.execute("DELETE FROM messages WHERE seq = ?", (seq,))
            self.count -= 1
            self.bytes -= size[0]
        return bool(size)

    def checkpoint(self) -> None:
        """Moves the log into the database, so that its room can be used again."""
        try:
            self._db.execute("PRAGMA wal_checkpoint")
        finally:
            self._sizes = self._measure()

    def crash_events(self) -> list[CrashEvent]:
        with errors_as_damage():
            return list(
                map(CrashEvent._make, self._db.execute("SELECT * FROM pledges ORDER BY rowid"))
            )

    def holds(self, seq: int) -> bool:
        return bool(self._db.execute("SELECT 1 FROM messages WHERE seq = ?", (seq,)).fetchone())

    def after(
        self, seq: int, excluded_topics: Collection[str] = (), min_priority: int = 0
    ) -> Iterator[StoredMessage]:
        """The messages with a higher number than `seq`, in order."""
        marks = ",".join("?" * len(excluded_topics))
        # The plus keeps SQLite off the index `by_rank`, whose rows it would have to sort.
        query = f"{_ROWS} WHERE seq > ? AND +rank >= ? AND topic NOT IN ({marks}) ORDER BY seq"
        return self._messages(query, seq, min_priority, *excluded_topics)

    def pictures_after(self, seq: int) -> Iterator[StoredMessage]:
        query = f"{_ROWS} WHERE rank = ? AND seq > ? ORDER BY seq"
        return self._messages(query, Priority.PICTURES, seq)

    def _messages(self, query: str, *values: object) -> Iterator[StoredMessage]:
        with errors_as_damage():
            for row in self._db.execute(query, values):
                if not (message := intact(row)):
                    raise DamageError("a message does not match its checksum")
                yield message

    def close(self) -> None:
        self._db.close()
