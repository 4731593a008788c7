"""Writes the history, keeps it within its limits, and recovers from failures of the disk."""

import os
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import structlog

from falconet.errors import StorageError
from falconet.files import locked
from falconet.history import counts, damaged, database, evidence_files
from falconet.history.clock import DAY, MAX_STEP, HistoryClock
from falconet.history.evidence import Evidence
from falconet.history.limits import MIB, Limits, first_to_delete, room_on_disk
from falconet.history.tables import MAX_FILES_IN_BATCH, HistoryTables, NewEvent, Total

NO_ROOM = "there was no room for it"
NO_ROOM_SECONDS = 600.0  # for how long that is reported
EXPIRY_SECONDS = 60.0
SAVE_SECONDS = 3600.0
RESERVE_BYTES = 128 << 10
"""Deleting rows needs room too. A file of this size is given up when the disk is full."""
OTHER_BYTES = RESERVE_BYTES + (64 << 10)  # with SQLite's index of its log, and the folders
LOG_BYTES_PER_ROW = 32 << 10  # a row may change a page of every index
SPARE_SHARE = 0.02
"""A full history frees this much more than it needs, so that it does not delete at every write."""

Item = NewEvent | Evidence


def size_of(item: Item) -> int:
    return len(item.payload if isinstance(item, NewEvent) else item.content or b"")


class HistoryStore:
    """For one thread at a time. Its methods raise StorageError, and may then be called again."""

    def __init__(
        self, folder: Path, limits: Limits, outbox_bytes: int, keeps_last_limits: bool = False
    ) -> None:
        self.totals: dict[str, Total] = {}
        self.bytes = 0
        self.evicted = Counter[str]()
        """How many of each kind were deleted early, or not stored, for lack of room."""
        self.damaged = 0
        self.problems: list[str] = []
        self.limits = limits
        self._keeps_last_limits = keeps_last_limits
        self._folder = folder
        self._outbox_bytes = outbox_bytes
        self._log = structlog.get_logger().bind(folder=str(folder))
        self._tables: HistoryTables | None = None
        self._damaged_files: damaged.DamagedFiles | None = None
        self._clock = HistoryClock(0.0, time.time(), time.time())
        self._timer = _timer()
        self._has_read_clock = False
        self._next_expiry = self._next_save = self._damage_shown_until = 0.0
        self._no_room_until: dict[str, float] = {}
        self._has_evicted = False
        self._must_checkpoint = False
        self._is_held_back = False

    def write(self, items: deque[Item]) -> None:
        """Removes each item from `items` when it is stored."""
        with self._opened() as tables:
            while items:
                batch = self._next_batch(items)
                files = [item.content for item in batch if isinstance(item, Evidence)]
                needed = sum(tables.disk_bytes(content) for content in files if content)
                needed += sum(2 * size_of(item) for item in batch if isinstance(item, NewEvent))
                # If it is far over its limit, `maintain` deletes the rest between the writes.
                target = max(self._room(), self.bytes) - needed
                while self.bytes > target and self._evict(tables, target):
                    pass
                if self.bytes > target:
                    batch = [self._without_content(item) for item in batch]
                tables.add(batch, self.limits, self._clock)
                for _ in batch:
                    items.popleft()
                self._measure(tables)

    def maintain(self) -> bool:
        """Takes one short step to keep the limits. Returns whether it has more to do."""
        with self._opened() as tables:
            self._measure(tables)
            if self._timer >= self._next_expiry and self._expire(tables):
                return True
            if self.bytes > (room := self._room()) and self._evict(tables, room):
                return True
            if self._timer >= self._next_save:
                counts.prune(tables.db, self._clock.earliest)
                tables.save_state(self.limits, self._clock)
                self._next_save = self._timer + SAVE_SECONDS
            if self._must_checkpoint:
                self._must_checkpoint = not tables.checkpoint()
            self.problems = list(self._find_problems(room))
            return False

    def close(self) -> None:
        if self._tables:
            with suppress(sqlite3.Error):
                self._tables.save_state(self.limits, self._clock)
        self._disconnect()

    def _next_batch(self, items: deque[Item]) -> list[Item]:
        """It is small enough that its log fits within the size limit."""
        batch: list[Item] = []
        rows, files, size, room = self._rows_at_once(), 0, 0, self._room()
        for item in items:
            if isinstance(item, NewEvent):
                rows -= 1 + size_of(item) // (LOG_BYTES_PER_ROW // 4)
            else:
                rows, files, size = rows - 1, files + 1, size + size_of(item)
            if batch and (rows < 0 or files > MAX_FILES_IN_BATCH or size > room // 8):
                break
            batch.append(self._without_content(item) if size_of(item) > room // 2 else item)
        return batch

    def _without_content(self, item: Item) -> Item:
        if isinstance(item, NewEvent) or item.content is None:
            return item
        self.evicted = self.evicted + Counter([item.kind])  # a new one, as the event loop reads it
        self._no_room_until[item.kind] = self._timer + NO_ROOM_SECONDS
        return replace(item, content=None, problem=NO_ROOM)

    def _rows_at_once(self) -> int:
        disk = os.statvfs(self._folder)
        return max(
            1, min(self.limits.log_bytes, disk.f_bavail * disk.f_frsize) // LOG_BYTES_PER_ROW
        )

    def _room(self) -> int:
        disk = os.statvfs(self._folder)
        free, size = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
        if not size:  # some network file systems give no figures
            return self.limits.data_bytes
        return min(self.limits.data_bytes, room_on_disk(self.bytes, free, size, self._outbox_bytes))

    def _measure(self, tables: HistoryTables) -> None:
        self.totals = tables.totals()
        files = self.totals["snapshot"].bytes + self.totals["clip"].bytes
        aside = self._damaged_files.bytes if self._damaged_files else 0
        self.bytes = tables.database_bytes() + files + aside + OTHER_BYTES
        log, limit = tables.log_bytes(), self.limits.log_bytes
        # Deleting would only make the log longer, so nothing is written until the reader has gone.
        if log > limit // 8 and not tables.checkpoint() and log > limit // 2:
            raise StorageError(f"another program keeps {self._folder / database.FILE_NAME} locked")

    def _expire(self, tables: HistoryTables) -> bool:
        clock, seconds, rows = self._clock, self.limits.seconds, self._rows_at_once()
        if tables.set_missing_dates(clock, rows):
            return True
        before = clock.elapsed - seconds, clock.earliest - seconds
        if self._damaged_files:
            self._damaged_files.expire(*before)
        if count := tables.expired(*before, rows):
            tables.delete_events(count)
            self._must_checkpoint = True
            self._measure(tables)
            if not self.totals["event"].number:
                self._log.info("all events of the history have expired", days=self.limits.days)
        if count == rows:
            return True
        self._is_held_back = clock.shown > clock.expected + MAX_STEP and bool(
            tables.expired(before[0], clock.shown - seconds, 1)
        )
        self._next_expiry = self._timer + min(EXPIRY_SECONDS, seconds / 20)
        return False

    def _evict(self, tables: HistoryTables, target: int) -> bool:
        """Takes one step towards `target` bytes. False if only the counts are left."""
        if self._damaged_files and self._damaged_files.bytes:
            self._damaged_files.delete_oldest()
        elif kind := first_to_delete({kind: total.bytes for kind, total in self.totals.items()}):
            excess, rows = int(self.bytes - target * (1 - SPARE_SHARE)), self._rows_at_once()
            if kind == "event":
                each = self.bytes // max(1, self.totals[kind].number)
                count = tables.delete_events(min(rows, 1 + excess // each))
            else:
                count = tables.delete_evidence(kind, excess, rows)
            if not count:  # another writer was first, or the totals are damaged
                tables.recount()
            elif not self._has_evicted:
                self._has_evicted = True
                self._log.warning("the history is full, so its oldest is deleted early", kind=kind)
            self.evicted = self.evicted + Counter({kind: count})
            self._must_checkpoint = not tables.checkpoint()  # which makes the file smaller
        else:
            return False
        self._measure(tables)
        return True

    def _find_problems(self, room: int) -> Iterator[str]:
        if room < self.limits.data_bytes and self.bytes > 0.9 * room - MIB:
            yield "the disk is nearly full, so the history keeps less than history.max_mb"
        elif self.bytes > room:
            yield "the counts alone fill history.max_mb, so no events are kept"
        for kind, until in self._no_room_until.items():
            if self._timer < until:
                yield f"a {kind} was too large for history.max_mb or the disk, and was not kept"
        if self._is_held_back:
            days = round((self._clock.shown - self._clock.expected) / DAY)
            yield (
                f"the clock has jumped {days} days ahead. If it stays there for a day, the history "
                "deletes the events that are too old by the new date"
            )
        if self._timer < self._damage_shown_until:
            yield f"the history was damaged, and is now in {self._folder / damaged.FOLDER_NAME}"

    @contextmanager
    def _opened(self) -> Iterator[HistoryTables]:
        before, self._timer = self._timer, _timer()
        self._clock = self._clock.after(self._timer - before, time.time())
        try:
            if self._tables and not self._tables.is_in_place():
                self._log.error("the history's database was deleted or replaced")
                self._disconnect()
            self._keep_reserve()
            yield self._tables or self._open()
        except Exception as error:
            self._disconnect()  # opening it again cleans up
            # If a new database fails in the same unclear way, the cause is not damage.
            if damaged.is_damage(error) or (damaged.may_be_damage(error) and not self.damaged):
                with suppress(sqlite3.Error, OSError), locked(self._folder):
                    self._start_again(str(error))
                    raise StorageError(f"{self._folder} was damaged: {error}") from None
            elif not isinstance(error, sqlite3.Error | OSError):
                raise
            cause = error.strerror if isinstance(error, OSError) else error
            raise StorageError(f"cannot write {self._folder}: {cause}") from None

    def _open(self) -> HistoryTables:
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        with locked(self._folder):
            path = self._folder / database.FILE_NAME
            is_missing = not (path.exists() and path.stat().st_size)
            if is_missing and (self._folder / evidence_files.FOLDER_NAME).exists():
                self._start_again("its database is missing")
            tables = self._tables = HistoryTables(self._folder)
        if not self._has_read_clock and (saved := tables.saved_state()):
            self._clock = saved[1].after_stop(time.time())
            if self._keeps_last_limits:
                self.limits = saved[0]
        self._has_read_clock, self._next_save = True, 0.0
        self._must_checkpoint = True  # a run that was killed may have left deleted rows in the log
        self._damaged_files = damaged.DamagedFiles(self._folder)
        tables.clean_up()
        self._measure(tables)
        return tables

    def _start_again(self, reason: str) -> None:
        aside = damaged.set_aside(self._folder, self._clock.elapsed)
        self.damaged += 1
        self._damage_shown_until = self._timer + DAY
        self._log.error("the history was damaged and is set aside", reason=reason, to=str(aside))
        tables = HistoryTables(self._folder)
        try:
            damaged.copy_counts(aside, tables.db)
        finally:
            tables.close()

    def _keep_reserve(self) -> None:
        path = self._folder / "reserve"
        with suppress(OSError):
            disk = os.statvfs(self._folder)
            if (free := disk.f_bavail * disk.f_frsize) < RESERVE_BYTES:
                path.unlink()
            elif free > 4 * RESERVE_BYTES and not (path.exists() and path.stat().st_size):
                # Random, because some file systems compress.
                evidence_files.write_file(path, os.urandom(RESERVE_BYTES))

    def _disconnect(self) -> None:
        if self._tables:
            self._tables.close()
        self._tables = None


def _timer() -> float:
    """Unlike the monotonic clock, it goes on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
