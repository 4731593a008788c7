"""Reads the history, whether or not an agent is writing it. Every call blocks."""

import os
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import orjson

from falconet.config.schema import Config
from falconet.errors import InvalidInputError, StorageError
from falconet.history import database
from falconet.history.damaged import is_damage
from falconet.history.evidence import EvidenceKind
from falconet.history.evidence_files import path_of
from falconet.history.filters import check_filters, folded
from falconet.spelling import choose

DEFAULT_LIMIT = 50
MAX_LIMIT = 1000
EVENT_TYPES = ("entered", "left", "dwelling", "crossed", "alert", "rule_error")
UNKNOWN_EVENT = "the history has no event with this ID; it may have expired"
DELETED = "it was deleted to make room"

_CURSOR = re.compile(r"(-?\d{1,16})_(\d{1,18})", re.ASCII)
EVENT_ID = re.compile(r"[0-9a-fA-F]{32}")
_NO_BOUND = 1 << 62
_EVIDENCE = """
    SELECT evidence.kind, file, bytes, offset, problem
    FROM evidence LEFT JOIN files ON files.number = file WHERE event = ?
"""

StoredEvent = dict[str, Any]


def folder_of(config: Config) -> Path:
    return config.agent.own_folder / "history"


@dataclass(frozen=True)
class EventQuery:
    """Raises InvalidInputError. Names match in upper or lower case."""

    since: float | None = None
    """In seconds since 1970. An event at `since` is included, and one at `until` is not."""
    until: float | None = None
    camera: str | None = None
    type: str | None = None
    label: str | None = None
    zone: str | None = None
    line: str | None = None
    rule: str | None = None
    limit: int = DEFAULT_LIMIT
    cursor: str | None = None
    """The `next` of the page before."""

    def __post_init__(self) -> None:
        if not 1 <= self.limit <= MAX_LIMIT:
            raise InvalidInputError(f"limit: must be from 1 to {MAX_LIMIT}")
        if self.cursor is not None and not _CURSOR.fullmatch(self.cursor):
            raise InvalidInputError("cursor: must be the `next` of an earlier answer")
        check_filters(self.since, self.until, self.filters)
        if self.type is not None:
            try:
                choose(self.type.strip(), EVENT_TYPES, "type")
            except ValueError as error:
                raise InvalidInputError(str(error)) from None

    @property
    def filters(self) -> dict[str, str]:
        given = {name: getattr(self, name) for name in database.FILTERS}
        return {name: value.strip() for name, value in given.items() if value is not None}


class HistoryReader:
    """For any thread. Its methods raise StorageError if the history cannot be read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.found_damage_at = float("-inf")
        """On the monotonic clock. The writer notices only the damage in the pages that it uses."""
        self._path = folder / database.FILE_NAME

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        """A connection that only reads. A history that does not exist yet reads as an empty one."""
        try:
            with closing(self._open()) as db:
                yield db
        except (sqlite3.Error, orjson.JSONDecodeError) as error:
            if is_damage(error) or isinstance(error, orjson.JSONDecodeError):
                self.found_damage_at = time.monotonic()
            raise StorageError(f"cannot read {self._path}: {error}") from None

    def _open(self) -> sqlite3.Connection:
        try:
            self._path.stat()
        except FileNotFoundError:
            return database.connect_empty()
        except OSError as error:
            raise StorageError(f"cannot read {self._path}: {error.strerror}") from None
        db = database.connect(self._path, "ro")
        if database.version_of(db):
            return db
        db.close()
        return database.connect_empty()

    def events(self, query: EventQuery) -> dict[str, Any]:
        """One page, newest first. `next` is the cursor of the following page, if there is one."""
        with self.connect() as db:
            db.create_function("folded", 1, cache(folded), deterministic=True)
            db.execute("BEGIN")  # so that no event is deleted between the queries
            found = db.execute(*_page_query(query)).fetchall()
            events = [_stored_event(db, number) for _, number in found[: query.limit]]
        has_more = len(found) > query.limit
        return {"events": events, "next": "{}_{}".format(*found[-2]) if has_more else None}

    def event(self, event_id: str) -> StoredEvent | None:
        with self.connect() as db:
            db.execute("BEGIN")
            number = _number_of(db, event_id)
            return None if number is None else _stored_event(db, number)

    def file(self, event_id: str, kind: EvidenceKind) -> Path | None:
        """The limits may delete the file before the caller opens it."""
        with self.connect() as db:
            db.execute("BEGIN")
            for its_kind, file, size, _, _ in db.execute(_EVIDENCE, (_number_of(db, event_id),)):
                if its_kind == kind and size is not None:
                    return path_of(self.folder, file, kind)
        return None

    def part(
        self, event_id: str, kind: EvidenceKind, offset: int = 0, length: int = -1
    ) -> tuple[bytes, int]:
        """Bytes of a picture or clip, and its whole size. InvalidInputError says why not."""
        path, event = self.file(event_id, kind), self.event(event_id)
        if event is None:
            raise InvalidInputError(UNKNOWN_EVENT)
        about = event["evidence"].get(kind, {})
        if path is None or "bytes" not in about:
            reason = about.get("problem", "none was made, or it is not finished yet")
            raise InvalidInputError(f"the event has no {kind}: {reason}")
        if offset >= about["bytes"]:
            raise InvalidInputError(f"offset: the {kind} has only {about['bytes']} bytes")
        try:
            with path.open("rb") as file:
                if file.seek(0, os.SEEK_END) != about["bytes"]:
                    raise StorageError(f"{path} is damaged: its size has changed")
                file.seek(offset)
                return file.read(length), about["bytes"]
        except OSError as error:
            raise StorageError(f"cannot read {path}: {error.strerror}") from None

    def was_for_broker(self, event_id: str) -> bool:
        """Whether the event's pictures were allowed to go to the broker when it happened."""
        with self.connect() as db:
            query = "SELECT 1 FROM events WHERE number = ? AND for_broker"
            return bool(db.execute(query, (_number_of(db, event_id),)).fetchone())


def _page_query(query: EventQuery) -> tuple[str, list[object]]:
    """It reads only an index. With filters, SQLite leaves each series at its first row that is too
    old for the page, so the cost depends on the number of series and not on that of the events."""
    first = -_NO_BOUND if query.since is None else round(query.since * 1000)
    end = (_NO_BOUND if query.until is None else round(query.until * 1000), -1)
    if query.cursor and (place := _CURSOR.fullmatch(query.cursor)):
        end = min(end, (int(place[1]), int(place[2])))
    index, where = "events_by_time", "time BETWEEN ? AND ? AND (time < ? OR number < ?)"
    if filters := query.filters:
        tests = " AND ".join(f"folded({name}) = ?" for name in filters)
        index = "events_by_series"
        where += f" AND series IN (SELECT id FROM series WHERE {tests})"
    return (
        f"SELECT time, number FROM events INDEXED BY {index} WHERE {where} "
        "ORDER BY time DESC, number DESC LIMIT ?",
        [first, end[0], *end, *map(folded, filters.values()), query.limit + 1],
    )


def _number_of(db: sqlite3.Connection, event_id: str) -> int | None:
    if not EVENT_ID.fullmatch(event_id):
        return None
    row = db.execute(
        "SELECT number FROM events WHERE id = ?", (bytes.fromhex(event_id),)
    ).fetchone()
    return row[0] if row else None


def _stored_event(db: sqlite3.Connection, number: int) -> StoredEvent:
    (payload,) = db.execute("SELECT payload FROM events WHERE number = ?", (number,)).fetchone()
    evidence = {}
    for kind, _, size, offset, problem in db.execute(_EVIDENCE, (number,)):
        if size is None:
            evidence[kind] = {"problem": problem or DELETED}
        else:
            evidence[kind] = {"bytes": size} | ({"offset": offset} if kind == "clip" else {})
    event: StoredEvent = orjson.loads(payload)
    return event | {"evidence": evidence}
