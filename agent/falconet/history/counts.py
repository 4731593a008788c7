"""The counts of crossings and visits, in the history's database.

Counts are stored by the quarter of an hour in UTC, and become local hours and days only when they
are read. Every time zone has its offset and its clock changes on whole quarters, so the sums are
exact in any zone, also in one that is chosen later.

One row holds the 96 quarters of a UTC day. With a row for each quarter, 256 busy zones would have
ten million rows after 400 days, and a report by day would have to read them all.
"""

import sqlite3
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import Any, Literal

from falconet.history.filters import check_filters, folded

KEPT_DAYS = 400
SPARE_DAYS = 30  # how long the clock may be wrong before that shortens the 400 days

DAY = 86_400
QUARTER = 900
QUARTERS_IN_DAY = DAY // QUARTER
_QUARTERS = struct.Struct(f"<{QUARTERS_IN_DAY}I")

SCHEMA = (
    """CREATE TABLE IF NOT EXISTS counts (
        day INTEGER NOT NULL,  -- days since 1970, in UTC
        camera TEXT NOT NULL,
        kind TEXT NOT NULL,  -- line or zone
        name TEXT NOT NULL,
        label TEXT NOT NULL,
        counter TEXT NOT NULL,  -- in, out or visits
        quarters BLOB NOT NULL,  -- 96 unsigned 32-bit numbers, little-endian
        PRIMARY KEY (day, camera, kind, name, label, counter)
    ) WITHOUT ROWID""",
)

Period = Literal["hour", "day"]
CountRow = dict[str, Any]
NAMES = ("camera", "kind", "name", "label")
COUNTERS = ("in", "out", "visits")


@dataclass(frozen=True)
class CountQuery:
    """Selects whole hours or days: each one that has a part from `since` up to `until`.

    Names match in upper or lower case. Raises InvalidInputError.
    """

    by: Period = "hour"
    since: float | None = None
    until: float | None = None
    camera: str | None = None
    zone: str | None = None
    line: str | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        names = {key: getattr(self, key) for key in ("camera", "zone", "line", "label")}
        check_filters(self.since, self.until, names)


def counter_of(event: Mapping[str, Any]) -> tuple[str, str, str] | None:
    """The kind, name and counter that an event adds to. None if it is not counted."""
    if event["type"] == "crossed":
        return "line", event["line"], event["direction"]
    if event["type"] == "entered":
        return "zone", event["zone"], "visits"
    return None


def add(connection: sqlite3.Connection, events: Iterable[Mapping[str, Any]]) -> None:
    """Call it in the transaction that stores the events, and only with those that are new."""
    added: defaultdict[tuple[Any, ...], Counter[int]] = defaultdict(Counter)
    for event in events:
        if found := counter_of(event):
            kind, name, counter = found
            quarter = int(datetime.fromisoformat(event["time"]).timestamp() // QUARTER)
            day, index = divmod(quarter, QUARTERS_IN_DAY)
            added[day, event["camera"], kind, name, event.get("label", ""), counter][index] += 1
    for key, amounts in added.items():
        stored = connection.execute(
            "SELECT quarters FROM counts "
            "WHERE (day, camera, kind, name, label, counter) = (?, ?, ?, ?, ?, ?)",
            key,
        ).fetchone()
        quarters = list(_unpack(stored[0])) if stored else [0] * QUARTERS_IN_DAY
        for index, amount in amounts.items():
            quarters[index] += amount
        row = (*key, _QUARTERS.pack(*quarters))
        connection.execute("REPLACE INTO counts VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def prune(connection: sqlite3.Connection, now: float) -> None:
    """Deletes a day when it is old by the clock, and also by the number of later days with counts.

    By the clock alone, one jump into the future would delete everything.
    """
    # A local day begins up to a day before the UTC day of its last hour.
    too_old = int(now // DAY) - KEPT_DAYS - 1
    days = list(_days(connection, None, None))
    if surplus := [day for day in days[: -(KEPT_DAYS + SPARE_DAYS)] if day < too_old]:
        connection.execute("DELETE FROM counts WHERE day <= ?", (surplus[-1],))


def read(connection: sqlite3.Connection, query: CountQuery, zone: tzinfo) -> Iterator[CountRow]:
    """Oldest first, with no rows of zeros. It holds only about one day in memory."""
    first = last = None
    if query.since is not None:
        first = _edge(int(query.since // QUARTER), -1, query.by, zone)
    if query.until is not None:
        last = _edge(int(-(-query.until // QUARTER)) - 1, 1, query.by, zone)
    parts = _parts(connection, query, zone, first, last)
    for start, of_period in groupby(parts, key=lambda part: part[0]):
        sums: defaultdict[tuple[str, ...], dict[str, int]]
        sums = defaultdict(lambda: dict.fromkeys(COUNTERS, 0))
        for _, series, counter, amount in of_period:
            sums[series][counter] += amount
        text = _local(start, zone).isoformat()
        for series, counters in sorted(sums.items()):
            yield {"start": text, **dict(zip(NAMES, series, strict=True)), **counters}


def start_of_day(now: float, zone: tzinfo) -> datetime:
    """Where the clocks skip midnight, the day starts at 01:00."""
    return _local(_edge(int(now // QUARTER), -1, "day", zone), zone)


def _parts(
    connection: sqlite3.Connection,
    query: CountQuery,
    zone: tzinfo,
    first: int | None,
    last: int | None,
) -> Iterator[tuple[int, tuple[str, ...], str, int]]:
    """What each stored row adds to each period, in the order of the periods' first quarters."""
    is_selected = cache(partial(_is_selected, query))
    select = "SELECT camera, kind, name, label, counter, quarters FROM counts WHERE day = ?"
    for day in _days(connection, first, last):
        rows = [
            ((camera, kind, name, label), counter, _unpack(quarters))
            for camera, kind, name, label, counter, quarters in connection.execute(select, (day,))
            if is_selected(camera, kind, name, label)
        ]
        midnight = day * QUARTERS_IN_DAY
        quarters = range(midnight, midnight + QUARTERS_IN_DAY) if rows else ()
        for _, group in groupby(quarters, key=lambda quarter: _period(quarter, query.by, zone)):
            within = list(group)
            if (first is not None and within[0] < first) or (last is not None and within[0] > last):
                continue
            start = _edge(within[0], -1, query.by, zone)
            span = slice(within[0] - midnight, within[-1] - midnight + 1)
            for series, counter, amounts in rows:
                if amount := sum(amounts[span]):
                    yield start, series, counter, amount


def _unpack(quarters: bytes) -> tuple[int, ...]:
    try:
        return _QUARTERS.unpack(quarters)
    except (struct.error, TypeError):
        error = sqlite3.DatabaseError("a row of the counts is malformed")
        error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT  # so that the store sets it aside
        raise error from None


def _is_selected(query: CountQuery, camera: str, kind: str, name: str, label: str) -> bool:
    """With both a zone and a line, the rows of each are selected."""
    shape = query.zone if kind == "zone" else query.line
    if shape is None and (query.zone, query.line) != (None, None):
        return False
    pairs = (query.camera, camera), (shape, name), (query.label, label)
    return all(typed is None or folded(typed) == folded(stored) for typed, stored in pairs)


def _days(connection: sqlite3.Connection, first: int | None, last: int | None) -> Iterator[int]:
    """The days that have counts, from the quarter `first` to `last`. Each is one index look-up."""
    day = -(1 << 62) if first is None else first // QUARTERS_IN_DAY
    while True:
        (day,) = connection.execute("SELECT min(day) FROM counts WHERE day >= ?", (day,)).fetchone()
        if day is None or (last is not None and day * QUARTERS_IN_DAY > last):
            return
        yield day
        day += 1


def _edge(quarter: int, step: int, by: Period, zone: tzinfo) -> int:
    """The first (step -1) or the last (step 1) quarter of the same local hour or day."""
    period = _period(quarter, by, zone)
    while _period(quarter + step, by, zone) == period:
        quarter += step
    return quarter


@lru_cache(512)  # today's totals are read every few seconds
def _period(quarter: int, by: Period, zone: tzinfo) -> object:
    """The same for all quarters of a period. The offset keeps a repeated hour apart."""
    local = _local(quarter, zone)
    return local.date() if by == "day" else (local.date(), local.hour, local.utcoffset())


def _local(quarter: int, zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(quarter * QUARTER, zone)
