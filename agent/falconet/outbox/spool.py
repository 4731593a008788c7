"""The outbox's storage: on the disk, and in memory for as long as the disk fails.

A healthy outbox numbers its messages without a gap, across restarts. Where the last number is not
known, or the next cannot be recorded, it leaps ahead: to the clock's microseconds, plus a random
step for a box whose clock starts afresh at each boot.
"""

import random
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import structlog

from falconet.outbox.table import Pledge, Rank, Stored, Table, readable_part

FILE_NAME = "outbox.sqlite"
MEMORY_BYTES = 16 << 20
RETRY_SECONDS = 2.0
LEAP = (1 << 32, 1 << 40)
LATEST_CLOCK = 1 << 52  # JavaScript's numbers are exact up to twice this
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

Letter = tuple[int, str, bytes]
"""A message's rank, topic and payload."""


class Spool:
    """For one thread at a time. No method raises for the disk's sake."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.dropped = Counter[int]()
        self.problem: str | None = None
        self.damaged = 0
        self._path = folder / FILE_NAME
        self._limit = limit
        self._log = structlog.get_logger().bind(file=str(self._path))
        self._disk: Table | None = None
        self._memory = Table(":memory:", min(limit, MEMORY_BYTES))
        self._delivered: set[int] = set()
        """Acknowledged, and not yet deleted from the disk."""
        self._pledges: dict[str, Pledge] = {}
        """This run's that still stand."""
        self._unrecorded: dict[str, Pledge] = {}
        self._inherited: list[Pledge] | None = None
        """The last run's, which are now due."""
        self._last = 0
        self._leapt = False
        self._next_try = 0.0

    @property
    def count(self) -> int:
        return self._memory.count + (self._disk.count - len(self._delivered) if self._disk else 0)

    @property
    def bytes(self) -> int:
        return self._memory.bytes + (self._disk.bytes if self._disk else 0)

    def write(
        self, letters: Sequence[Letter], delivered: Collection[int], pledges: Sequence[Pledge] = ()
    ) -> None:
        for pledge in pledges:
            self._note(pledge)
        self._memory.write((), delivered)
        if self._disk:
            with suppress(sqlite3.Error):
                self._delivered.update(filter(self._disk.holds, delivered))
        if time.monotonic() >= self._next_try:
            try:
                self._write_disk(letters)
                return
            except (sqlite3.Error, OSError) as error:
                self._fail(error)
        if letters and not self._leapt:
            self._leap()
        self._count(self._memory.write(self._numbered(letters), ()))
        self._last += len(letters)

    def _note(self, pledge: Pledge) -> None:
        if pledge.payload is not None:
            self._pledges[pledge.key] = self._unrecorded[pledge.key] = pledge
            return
        self._pledges.pop(pledge.key, None)
        if self._unrecorded.pop(pledge.key, None) is None:
            self._unrecorded[pledge.key] = pledge

    def _write_disk(self, letters: Sequence[Letter]) -> None:
        opened = self._disk is None
        if self._disk is None:
            if not (letters or self._memory.count or self._path.exists()):
                return  # a box that sends nothing durable writes nothing
            self._disk = self._open()
        if not self._disk.last and not self._leapt:
            self._leap()
        self._last = max(self._last, self._disk.last)
        if self._inherited is None:
            self._inherited = self._disk.pledges()
        letters = [*((Rank.EVENTS, p.topic, p.payload or b"") for p in self._inherited), *letters]
        pledges = [*(p._replace(payload=None) for p in self._inherited), *self._unrecorded.values()]
        waiting = list(self._memory.after(0))
        if self.problem and self._delivered:
            # On its own, since it makes the room that the rest needs.
            self._disk.write((), self._delivered)
            self._delivered.clear()
        self._count(
            self._disk.write([*waiting, *self._numbered(letters)], self._delivered, pledges)
        )
        self._inherited, self._unrecorded = [], {}
        self._last += len(letters)
        self._delivered.clear()
        self._memory.write((), [message.seq for message in waiting])
        if letters or waiting:
            self._leapt = False
        if letters or waiting or opened:
            if self.problem:
                self._log.info("the outbox is on the disk again")
            self.problem = None

    def _count(self, dropped: Counter[int]) -> None:
        if dropped and not self.dropped:
            self._log.warning("the outbox is full, so its oldest messages are dropped")
        self.dropped = self.dropped + dropped  # a new one, as the event loop reads it

    def _numbered(self, letters: Sequence[Letter]) -> list[Stored]:
        return [Stored(seq, *letter) for seq, letter in enumerate(letters, self._last + 1)]

    def _leap(self) -> None:
        clock = min(time.time_ns() // 1000, LATEST_CLOCK)
        self._last, self._leapt = max(self._last, clock) + random.randrange(*LEAP), True

    def _open(self) -> Table:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            return Table(str(self._path), self._limit)
        except sqlite3.Error as error:
            if not _is_damage(error):
                raise
            return self._rebuild(error)

    def _rebuild(self, error: Exception) -> Table:
        aside = self._path.with_suffix(".damaged")
        for suffix in ("-wal", ""):
            with suppress(FileNotFoundError):
                Path(f"{self._path}{suffix}").replace(f"{aside}{suffix}")
        table = Table(str(self._path), self._limit)
        saved = (m for m in readable_part(str(aside)) if m.seq not in self._delivered)
        try:
            self._count(table.write(saved, ()))
        except sqlite3.Error:
            table.close()
            raise
        self.damaged += 1
        self._unrecorded = dict(self._pledges)
        self._delivered.clear()
        self._last = max(self._last, table.last)
        self._leap()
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
        cause = error.strerror if isinstance(error, OSError) else str(error)
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            cause = "another agent with this ID uses the same state folder"
        problem = f"cannot write {self._path}: {cause}"
        if problem != self.problem:
            self._log.error("the outbox is in memory, and will not survive a restart", reason=cause)
        self.problem, self._next_try = problem, time.monotonic() + RETRY_SECONDS

    def read(self, after: int, but: Collection[str], most: int, most_bytes: int) -> list[Stored]:
        """The next in order, leaving out the topics in `but`."""
        batch: list[Stored] = []
        try:
            for table in filter(None, (self._disk, self._memory)):
                for message in table.after(after, but):
                    if message.seq not in self._delivered:
                        batch.append(message)
                        most_bytes -= len(message.payload)
                    if len(batch) == most or most_bytes <= 0:
                        return batch
        except sqlite3.Error as error:
            self._fail(error)
        return batch

    def close(self) -> None:
        for table in filter(None, (self._disk, self._memory)):
            table.close()


def _is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE
