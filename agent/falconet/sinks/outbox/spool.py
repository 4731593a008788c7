"""The outbox's storage: on the disk, and in memory for as long as the disk fails.

A healthy outbox numbers its messages without a gap, across restarts. If the last number is unknown,
or the next cannot be stored, the numbers jump ahead. They jump to the clock's microseconds plus a
random step, because the clock of some boxes starts at the same time at each boot.

SQLite goes on writing to a file that has been deleted, without an error. So each write first checks
that the database is still at its path, and creates it again if it is not.
"""

import random
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import structlog

from falconet.sinks.outbox.crash_events import CrashEvent, CrashEvents
from falconet.sinks.outbox.salvage import last_number, readable_part
from falconet.sinks.outbox.table import SUFFIXES, OutboxTable, StoredMessage

FILE_NAME = "outbox.sqlite"
MEMORY_BYTES = 16 << 20
PICTURES_AT_ONCE = 16
RETRY_SECONDS = 2.0
JUMP = (1 << 32, 1 << 40)
LATEST_CLOCK = 1 << 52  # JavaScript's numbers are exact up to twice this
_DAMAGE = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
)

NewMessage = tuple[int, str, bytes]
"""A message's priority, topic and payload."""


class Spool:
    """For one thread at a time. No method raises for a disk error."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.dropped = Counter[int]()
        self.problem: str | None = None
        self.damaged = 0
        self.openings = 0
        """How often a database was opened. Each may hold older messages than those read so far."""
        self.last = 0
        self.count = 0
        """As of the last write. During one, the tables' own counts are too low."""
        self._path = folder / FILE_NAME
        self._limit = limit
        self._log = structlog.get_logger().bind(file=str(self._path))
        self._disk: OutboxTable | None = None
        self._memory = OutboxTable(":memory:", min(limit, MEMORY_BYTES))
        self._delivered: set[int] = set()
        """Acknowledged, and not yet deleted from the disk."""
        self._crash_events = CrashEvents()
        self._has_jumped = False
        self._next_try = 0.0

    @property
    def bytes(self) -> int:
        disk = self._disk  # the event loop asks while the disk's thread may be closing it
        return self._memory.bytes + (disk.bytes if disk else 0)

    def write(
        self,
        new_messages: Sequence[NewMessage],
        delivered: Collection[int],
        crash_events: Sequence[CrashEvent] = (),
    ) -> None:
        self._write(list(new_messages), delivered, crash_events)
        self.count = self._memory.count + (
            self._disk.count - len(self._delivered) if self._disk else 0
        )

    def inherited_crash_events(self) -> list[CrashEvent] | None:
        self.write((), ())  # this opens the database
        inherited = self._crash_events.inherited
        return None if inherited is None and self.problem else inherited or []

    def _write(
        self,
        new_messages: list[NewMessage],
        delivered: Collection[int],
        crash_events: Sequence[CrashEvent],
    ) -> None:
        for crash_event in crash_events:
            self._crash_events.note(crash_event)
        self._memory.write((), delivered)
        if self._disk:
            with suppress(sqlite3.Error):
                self._delivered.update(filter(self._disk.holds, delivered))
        if time.monotonic() >= self._next_try:
            try:
                if self._disk and not self._disk.is_in_place():
                    self._move(self._disk)
                self._write_disk(new_messages)
                return
            except (sqlite3.Error, OSError) as error:
                self._fail(error)
        if new_messages and not self._has_jumped:
            self._jump()
        self._count(self._memory.write(self._numbered(new_messages), ()))
        self.last += len(new_messages)

    def _write_disk(self, new_messages: list[NewMessage]) -> None:
        opened = self._disk is None
        if self._disk is None:
            if not (
                new_messages or self.last or self._crash_events.unrecorded or self._path.exists()
            ):
                return  # a box that sends nothing durable writes nothing
            self._disk = self._open()
            self._crash_events.opened(self._disk.crash_events())
        self.last = max(self.last, self._disk.last)
        if not self.last:
            self._jump()
        waiting, crash_events = list(self._memory.after(0)), self._crash_events.unrecorded
        has_changes = (
            new_messages
            or waiting
            or crash_events
            or self._delivered
            or self.last > self._disk.last
        )
        if not (opened or has_changes):
            return
        if self.problem and self._delivered:
            # In a transaction of its own, because it frees the space for the rest.
            self._disk.write((), self._delivered)
            self._delivered.clear()
        added = [*waiting, *self._numbered(new_messages)]
        self._count(self._disk.write(added, self._delivered, self.last, crash_events.values()))
        crash_events.clear()
        self.last += len(new_messages)
        self._delivered.clear()
        self._memory.write((), [message.seq for message in waiting])
        if self._has_jumped:
            with suppress(sqlite3.Error):
                self._disk.checkpoint()  # a start on a read-only disk does not see the log
        if self.problem:
            self._log.info("the outbox is on the disk again")
        self.problem, self._has_jumped = None, False

    def _count(self, dropped: Counter[int]) -> None:
        if dropped and not self.dropped:
            self._log.warning("the outbox is full, so its oldest messages are dropped")
        self.dropped = self.dropped + dropped  # a new one, as the event loop reads it

    def _numbered(self, new_messages: Sequence[NewMessage]) -> list[StoredMessage]:
        return [
            StoredMessage(seq, *new_message)
            for seq, new_message in enumerate(new_messages, self.last + 1)
        ]

    def _jump(self) -> None:
        clock = min(time.time_ns() // 1000, LATEST_CLOCK)
        stored = 0 if self._disk else last_number(self._path)
        self.last, self._has_jumped = max(self.last, stored, clock) + random.randrange(*JUMP), True

    def _open(self) -> OutboxTable:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            table = OutboxTable(str(self._path), self._limit)
        except sqlite3.Error as error:
            if not _is_damage(error):
                raise
            table = self._rebuild(error)
        self.openings += 1
        return table

    def _move(self, old: OutboxTable) -> None:
        """Copies the waiting messages into whatever is at the path now, or into a new database.

        If that fails, the old one stays open, and its messages can still be sent.
        """
        if remains := old.files_in_place():
            self._set_aside(remains)  # a remaining file would damage the new database
        delivered, damaged = self._delivered, self.damaged
        try:
            new = self._open()
        finally:
            self._delivered = delivered  # these numbers belong to the old database
        lost = old.count - len(delivered)

        def waiting() -> Iterator[StoredMessage]:
            nonlocal lost
            with suppress(sqlite3.Error):  # a file that was overwritten cannot be read to its end
                for message in old.after(0):
                    if message.seq not in delivered:
                        lost -= 1
                        if not new.holds(message.seq):
                            yield message

        try:
            self._count(new.write(waiting(), delivered, self.last))
            self._crash_events.opened(new.crash_events())
        except sqlite3.Error:
            new.close()
            raise
        old.close()
        self._disk, self._delivered, self.damaged = new, set(), damaged + 1
        self._log.error(
            "the outbox's file was deleted or replaced, and is created again",
            waiting=new.count,
            lost=lost,
        )

    def _set_aside(self, suffixes: Sequence[str] = SUFFIXES) -> Path:
        aside = self._path.with_suffix(".damaged")
        Path(f"{aside}-wal").unlink(missing_ok=True)  # left from an earlier time
        for suffix in suffixes:
            with suppress(FileNotFoundError):
                Path(f"{self._path}{suffix}").replace(f"{aside}{suffix}")
        return aside

    def _rebuild(self, error: Exception) -> OutboxTable:
        aside = self._set_aside()
        self.damaged += 1
        delivered, self._delivered = self._delivered, set()
        self.last = max(self.last, last_number(aside))
        table = OutboxTable(str(self._path), self._limit)
        saved = (m for m in readable_part(aside) if m.seq not in delivered)
        try:
            self._count(table.write(saved, ()))
        except sqlite3.Error:
            table.close()
            raise
        self.last = max(self.last, table.last)
        self._jump()
        self._log.error(
            "the outbox was damaged and is set aside", reason=str(error), recovered=table.count
        )
        return table

    def _fail(self, error: Exception) -> None:
        if self._disk and _is_damage(error):
            self._disk.close()
            self._disk = None
            with suppress(sqlite3.Error, OSError):
                self._disk = self._rebuild(error)
                self._crash_events.opened(())
        elif self._disk and _code(error) == sqlite3.SQLITE_FULL and self._disk.is_in_place():
            with suppress(sqlite3.Error, OSError):
                self._make_room(self._disk)
        cause = error.strerror if isinstance(error, OSError) else str(error)
        if _code(error) == sqlite3.SQLITE_BUSY:
            cause = "another agent with this ID uses the same state folder"
        problem = f"cannot write {self._path}: {cause}"
        if problem != self.problem:
            self._log.error("the outbox is in memory, and will not survive a restart", reason=cause)
        self.problem, self._next_try = problem, time.monotonic() + RETRY_SECONDS

    def _make_room(self, disk: OutboxTable) -> None:
        """Deleting rows needs space too, so an empty outbox on a full disk deletes its files."""
        if self.problem and 0 < disk.count == len(self._delivered):
            disk.close()
            self._disk, self._delivered = None, set()
            for suffix in reversed(SUFFIXES):
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        else:
            disk.checkpoint()

    def read(
        self,
        after: int,
        excluded_topics: Collection[str],
        max_messages: int,
        max_bytes: int,
        min_priority: int = 0,
    ) -> list[StoredMessage]:
        """The next messages in order, from the disk and then from memory."""
        batch: list[StoredMessage] = []
        try:
            for table in filter(None, (self._disk, self._memory)):
                for message in table.after(after, excluded_topics, min_priority):
                    if message.seq not in self._delivered:
                        batch.append(message)
                        max_bytes -= len(message.payload)
                    if len(batch) == max_messages or max_bytes <= 0:
                        return batch
        except sqlite3.Error as error:
            self._fail(error)
        return batch

    def pictures_after(self, seq: int) -> list[StoredMessage]:
        """The next few pictures, without reading the other messages."""
        try:
            for table in filter(None, (self._disk, self._memory)):
                waiting = (m for m in table.pictures_after(seq) if m.seq not in self._delivered)
                if batch := list(islice(waiting, PICTURES_AT_ONCE)):
                    return batch
        except sqlite3.Error as error:
            self._fail(error)
        return []

    def close(self) -> None:
        for table in filter(None, (self._disk, self._memory)):
            table.close()


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0)


def _is_damage(error: Exception) -> bool:
    # SQLite gives the last code for a sector that cannot be read.
    return _code(error) & 0xFF in _DAMAGE or _code(error) == sqlite3.SQLITE_IOERR_CORRUPTFS
