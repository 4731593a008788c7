"""Stored messages in one SQLite database, within a size limit."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

FORMAT = 1
ROW_BYTES = 48  # what SQLite adds to each message, with its index entry

_SCHEMA = f"""
BEGIN;
CREATE TABLE messages (
    seq INTEGER PRIMARY KEY, rank INTEGER NOT NULL, topic TEXT NOT NULL, payload BLOB NOT NULL
);
CREATE INDEX by_rank ON messages (rank, seq);
CREATE TABLE counter (last INTEGER NOT NULL);
INSERT INTO counter VALUES (0);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_PLEDGES = "CREATE TABLE IF NOT EXISTS pledges (key TEXT PRIMARY KEY, topic TEXT, payload BLOB)"
_SIZE = f"length(payload) + length(topic) + {ROW_BYTES}"


class Rank(IntEnum):
    """The lowest go first when there is no room. The numbers are stored."""

    PICTURES = 5
    """JPEGs, which are retained and carry no `seq`."""
    RESULTS = 10
    EVENTS = 20
    ANSWERS = 30


class Stored(NamedTuple):
    seq: int
    rank: int
    topic: str
    payload: bytes


class Pledge(NamedTuple):
    """An event to send if the agent dies. A payload of None takes the key's pledge back."""

    key: str
    topic: str
    payload: bytes | None


class ForeignFormatError(sqlite3.DatabaseError):
    """A later release wrote the database. It is left as it is."""


class Table:
    """Every method may raise sqlite3.Error, and has then changed nothing."""

    def __init__(self, path: str, limit: int) -> None:
        self._limit = limit
        self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            self._prepare()
            totals = self._db.execute(f"SELECT count(*), total({_SIZE}) FROM messages").fetchone()
            self.count, self.bytes = map(int, totals)
            (last,) = self._db.execute("SELECT max(last) FROM counter").fetchone()
            self.last: int = last or 0
        except sqlite3.Error:
            self.close()
            raise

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
        self._db.execute(_PLEDGES)

    def write(
        self, added: Iterable[Stored], gone: Iterable[int], pledges: Iterable[Pledge] = ()
    ) -> Counter[int]:
        """Returns how many of each rank were dropped for lack of room."""
        before, dropped = (self.count, self.bytes, self.last), Counter[int]()
        try:
            with self._db:
                for seq in gone:
                    self._delete(seq)
                for message in added:
                    self._db.execute("INSERT INTO messages VALUES (?, ?, ?, ?)", message)
                    self.count += 1
                    self.bytes += len(message.payload) + len(message.topic) + ROW_BYTES
                    self.last = max(self.last, message.seq)
                for pledge in pledges:
                    self._db.execute("DELETE FROM pledges WHERE key = ?", (pledge.key,))
                    if pledge.payload is not None:
                        self._db.execute("INSERT INTO pledges VALUES (?, ?, ?)", pledge)
                while self.bytes > self._limit and self.count:
                    least = "SELECT seq, rank FROM messages ORDER BY rank, seq LIMIT 1"
                    seq, rank = self._db.execute(least).fetchone()
                    self._delete(seq)
                    dropped[rank] += 1
                if self.last != before[2]:
                    self._db.execute("UPDATE counter SET last = ?", (self.last,))
        except sqlite3.Error:
            self.count, self.bytes, self.last = before
            raise
        return dropped

    def _delete(self, seq: int) -> None:
        if size := self._db.execute(
            f"SELECT {_SIZE} FROM messages WHERE seq = ?", (seq,)
        ).fetchone():
            self._db.execute("DELETE FROM messages WHERE seq = ?", (seq,))
            self.count -= 1
            self.bytes -= size[0]

    def pledges(self) -> list[Pledge]:
        return list(map(Pledge._make, self._db.execute("SELECT * FROM pledges ORDER BY rowid")))

    def holds(self, seq: int) -> bool:
        return bool(self._db.execute("SELECT 1 FROM messages WHERE seq = ?", (seq,)).fetchone())

    def after(self, seq: int, but: Collection[str] = ()) -> Iterator[Stored]:
        """In order, leaving out the topics in `but`."""
        marks = ",".join("?" * len(but))
        query = f"SELECT * FROM messages WHERE seq > ? AND topic NOT IN ({marks}) ORDER BY seq"
        return map(Stored._make, self._db.execute(query, (seq, *but)))

    def close(self) -> None:
        self._db.close()


def readable_part(path: str) -> Iterator[Stored]:
    """Of a damaged database: what lies before the damage, and what lies after it."""
    seen: set[int] = set()
    db = sqlite3.connect(path, timeout=0)
    try:
        for order in ("ASC", "DESC"):
            try:
                for row in db.execute(f"SELECT * FROM messages ORDER BY seq {order}"):
                    if list(map(type, row)) == [int, int, str, bytes] and row[0] not in seen:
                        seen.add(row[0])
                        yield Stored._make(row)
            except sqlite3.Error:
                continue
    finally:
        db.close()
