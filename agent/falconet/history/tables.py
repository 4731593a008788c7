"""Adds and deletes the history's rows together with their files.

A kill or a power cut at any moment leaves no row without its file, and no file for ever:

- A file is on the disk before its row is committed. A file without a row therefore has one of the
  few numbers from `next_file` on.
- A file is removed only after its row is. Until then its number is in `deleted_files`.

So the clean-up at a start looks at those numbers only, and never lists a folder.
"""

import os
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from falconet.analytics.events import left_id, new_event_id
from falconet.encoding import encode
from falconet.history import counts, database
from falconet.history.clock import HistoryClock
from falconet.history.evidence import NO_FRAME, Evidence
from falconet.history.evidence_files import delete_files, path_of, sync_folder, write_file
from falconet.history.limits import Limits

MAX_FILES_IN_BATCH = 32
MAX_LATER_VISITS = 1000  # how far a `left` looks back for its `entered`, in its zone and label
NAME_BYTES = 64  # a file's entry in its folder, with room for the gaps between entries

_ADD_SERIES = f"INSERT INTO series VALUES (NULL{', ?' * len(database.FILTERS)})"
_FIND_SERIES = f"SELECT id FROM series WHERE {' AND '.join(f'{n} IS ?' for n in database.FILTERS)}"
_EVIDENCE_OF = """
    SELECT number, event IS NOT NULL, problem
    FROM events LEFT JOIN evidence ON event = number AND kind = ? WHERE id = ?
"""
_EARLIER_ENTRIES = """
    SELECT number, id, for_broker FROM events WHERE time <= :time AND series = (
        SELECT its.id FROM series own JOIN series its USING (camera, label, zone)
        WHERE own.id = :series AND own.type = 'left' AND its.type = 'entered'
    ) ORDER BY time DESC LIMIT :limit
"""


class NewEvent(NamedTuple):
    id: bytes
    milliseconds: int
    series: tuple[str | None, ...]
    payload: bytes
    fields: Mapping[str, Any]
    for_broker: bool

    @classmethod
    def of(cls, event: Mapping[str, Any], for_broker: bool = False) -> "NewEvent":
        """Raises LookupError, TypeError or ValueError, so that no later write can fail on it."""
        counts.counter_of(event)
        event = {"id": new_event_id(), **event}  # an earlier release may have left one without
        moment = round(datetime.fromisoformat(event["time"]).timestamp() * 1000)
        series = tuple(event.get(name) for name in database.FILTERS)
        return cls(bytes.fromhex(event["id"]), moment, series, encode(event), event, for_broker)


class Total(NamedTuple):
    number: int
    bytes: int


class HistoryTables:
    """Every method may raise sqlite3.Error or OSError."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / database.FILE_NAME
        self._block = os.statvfs(folder).f_frsize
        self.db = database.connect_for_writing(self._path)
        self._file = self._path.stat()

    def is_in_place(self) -> bool:
        """SQLite goes on writing to a file that has been deleted, without an error."""
        with suppress(FileNotFoundError):
            return os.path.samestat(self._file, self._path.stat())
        return False

    def totals(self) -> dict[str, Total]:
        return {kind: Total(*rest) for kind, *rest in self.db.execute("SELECT * FROM totals")}

    def recount(self) -> None:
        """It reads every row, so it is only for totals that may be wrong."""
        self.db.execute(
            "UPDATE totals SET (count, bytes) = (SELECT count(*), coalesce(sum(size), 0) FROM ("
            "SELECT 'event' AS its_kind, length(payload) AS size FROM events "
            "UNION ALL SELECT kind, disk_bytes FROM files) WHERE its_kind = totals.kind)"
        )

    def database_bytes(self) -> int:
        """Without the log, but with the pages that are so far only in the log."""
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self.db.execute(query).fetchone()[0])

    def log_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return Path(f"{self._path}-wal").stat().st_size
        return 0

    def disk_bytes(self, content: bytes) -> int:
        return -(-len(content) // self._block) * self._block + NAME_BYTES

    def saved_state(self) -> tuple[Limits, HistoryClock] | None:
        _, days, max_bytes, *clock = self.db.execute("SELECT * FROM state").fetchone()
        if days is None:
            return None
        return Limits(float(days), int(max_bytes)), HistoryClock(*map(float, clock))

    def save_state(self, limits: Limits, clock: HistoryClock) -> None:
        columns = "days, max_bytes, elapsed, expected, shown, doubted"
        self.db.execute(f"UPDATE state SET ({columns}) = (?, ?, ?, ?, ?, ?)", (*limits, *clock))

    def add(
        self, batch: Sequence[NewEvent | Evidence], limits: Limits, clock: HistoryClock
    ) -> None:
        """One transaction, with at most MAX_FILES_IN_BATCH files. What is there already is kept."""
        with database.transaction(self.db):
            events = [item for item in batch if isinstance(item, NewEvent)]
            counts.add(self.db, [event.fields for event in events if self._add_event(event, clock)])
            paths = [self._add_evidence(item) for item in batch if isinstance(item, Evidence)]
            for folder in {path.parent for path in paths if path}:
                sync_folder(folder)
            self.save_state(limits, clock)

    def _add_event(self, event: NewEvent, clock: HistoryClock) -> bool:
        if self.db.execute("SELECT 1 FROM events WHERE id = ?", (event.id,)).fetchone():
            return False
        known = self.db.execute(_FIND_SERIES, event.series).fetchone()
        series = known[0] if known else self.db.execute(_ADD_SERIES, event.series).lastrowid
        stored = round(clock.elapsed), clock.latest and round(clock.latest)
        row = (event.id, event.milliseconds, series, *stored, event.for_broker, event.payload)
        self.db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)
        return True

    def _add_evidence(self, evidence: Evidence) -> Path | None:
        kind, offsets, number, path = evidence.kind, {}, None, None
        for event_id, offset in evidence.events.items():
            found = self.db.execute(_EVIDENCE_OF, (kind, bytes.fromhex(event_id))).fetchall()
            for event, has_evidence, problem in found:
                is_late = problem == NO_FRAME and evidence.content is not None
                if is_late:
                    self.db.execute(
                        "DELETE FROM evidence WHERE (event, kind) = (?, ?)", (event, kind)
                    )
                if is_late or not has_evidence:
                    offsets[event] = offset
        if offsets and (content := evidence.content) is not None:
            number = self._next_file()
            delete_files(self._folder, [number])  # another writer may have been killed
            path = path_of(self._folder, number, kind)
            write_file(path, content)
            row = (number, kind, len(content), self.disk_bytes(content), len(offsets))
            self.db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?)", row)
        rows = [(event, kind, number, at, evidence.problem) for event, at in offsets.items()]
        self.db.executemany("INSERT INTO evidence VALUES (?, ?, ?, ?, ?)", rows)
        if evidence.problem == NO_FRAME:
            for event in offsets:
                self._share_picture_of_entered(event)
        return path

    def _share_picture_of_entered(self, event: int) -> None:
        """It does nothing unless the event is a `left`."""
        query = "SELECT id, time, series FROM events WHERE number = ?"
        own_id, time, series = self.db.execute(query, (event,)).fetchone()
        values = {"time": time, "series": series, "limit": MAX_LATER_VISITS}
        for entered, its_id, for_broker in self.db.execute(_EARLIER_ENTRIES, values).fetchall():
            if left_id(its_id.hex()) == own_id.hex():
                file = "(SELECT file FROM evidence WHERE event = :entered AND kind = 'snapshot')"
                for statement in (
                    f"UPDATE evidence SET file = {file} WHERE event = :left AND kind = 'snapshot'",
                    f"UPDATE files SET events = events + 1 WHERE number = {file}",
                    "UPDATE events SET for_broker = for_broker AND :allowed WHERE number = :left",
                ):
                    values = {"entered": entered, "left": event, "allowed": for_broker}
                    self.db.execute(statement, values)
                return

    def _next_file(self) -> int:
        return int(self.db.execute("SELECT next_file FROM state").fetchone()[0])

    def set_missing_dates(self, clock: HistoryClock, limit: int) -> int:
        """For the events that were stored before the clock was set. Returns how many there were."""
        if clock.latest is None:
            return 0
        return self.db.execute(
            "UPDATE events SET stored_date = stored_elapsed + ? WHERE number IN "
            "(SELECT number FROM events WHERE stored_date IS NULL LIMIT ?)",
            (round(clock.latest - clock.elapsed), limit),
        ).rowcount

    def expired(self, before_elapsed: float, before_date: float, limit: int) -> int:
        """How many of the oldest `limit` events have expired."""
        query = "SELECT stored_elapsed < ? OR stored_date < ? FROM events ORDER BY number LIMIT ?"
        rows = self.db.execute(query, (before_elapsed, before_date, limit)).fetchall()
        return next((index for index, (is_old,) in enumerate(rows) if not is_old), len(rows))

    def delete_events(self, count: int) -> int:
        """The oldest, with their files. Returns how many there were."""
        oldest = "SELECT number FROM events ORDER BY number LIMIT ?"
        return self._delete(f"DELETE FROM events WHERE number IN ({oldest})", count)

    def delete_evidence(self, kind: str, size: int, limit: int) -> int:
        """The oldest files that add up to `size` bytes, but at most `limit`. Returns how many."""
        query = "SELECT number, disk_bytes FROM files WHERE kind = ? ORDER BY number LIMIT ?"
        last = -1
        for last, disk_bytes in self.db.execute(query, (kind, limit)).fetchall():  # noqa: B007
            if (size := size - disk_bytes) <= 0:
                break
        return self._delete("DELETE FROM files WHERE kind = ? AND number <= ?", kind, last)

    def _delete(self, statement: str, *values: object) -> int:
        count = self.db.execute(statement, values).rowcount
        self._remove_deleted_files()
        return count

    def _remove_deleted_files(self) -> None:
        with database.transaction(self.db):
            if numbers := [row[0] for row in self.db.execute("SELECT number FROM deleted_files")]:
                delete_files(self._folder, numbers)
                self.db.execute("DELETE FROM deleted_files")

    def clean_up(self) -> None:
        """Removes the files that a kill or a failed write has left."""
        with database.transaction(self.db):
            first = self._next_file()
            delete_files(self._folder, range(first, first + MAX_FILES_IN_BATCH))
        self._remove_deleted_files()

    def checkpoint(self) -> bool:
        """Empties the log, which still holds deleted rows. False if a reader prevents that."""
        return not self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self.db.close()
