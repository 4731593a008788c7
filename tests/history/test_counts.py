"""Counts by local hour and day, as plain functions on a database in memory."""

import os
import random
import sqlite3
import subprocess
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from falconet.history import counts
from falconet.history.counts import DAY, CountQuery
from falconet.payloads import timestamp

BERLIN = ZoneInfo("Europe/Berlin")
# A zone, and the days of 2026 on which its clocks change.
ZONES = {
    "Europe/Berlin": ["03-29", "10-25"],
    "America/St_Johns": ["03-08", "11-01"],  # -03:30
    "Pacific/Chatham": ["04-05", "09-27"],  # +12:45, and it changes at 02:45
    "Australia/Lord_Howe": ["04-05", "10-04"],  # changes by half an hour
    "America/Havana": ["03-08", "11-01"],  # skips midnight, and repeats it
    "America/Santiago": ["04-05", "09-06"],  # repeats the day's last hour
    "Antarctica/Troll": ["03-29", "10-25"],  # changes by two hours
    "Asia/Kathmandu": ["01-01"],  # +05:45
    "Pacific/Kiritimati": ["01-01"],  # +14:00
}


@pytest.fixture
def database():
    connection = sqlite3.connect(":memory:")
    for statement in counts.SCHEMA:
        connection.execute(statement)
    yield connection
    connection.close()


def at(text):
    return datetime.fromisoformat(text).timestamp()


def crossed(when, direction="in", **more):
    fields = {"type": "crossed", "camera": "door", "line": "gate", "label": "person"}
    return fields | {"direction": direction, "time": timestamp(when)} | more


def entered(when, **more):
    fields = {"type": "entered", "camera": "door", "zone": "till", "label": "person"}
    return fields | {"time": timestamp(when)} | more


def read(database, time_zone=BERLIN, **query):
    return list(counts.read(database, CountQuery(**query), time_zone))


def ins(database, zone=BERLIN, **query):
    return {row["start"]: row["in"] for row in read(database, zone, **query)}


def local_times(times, zone):
    """By the C library, which shares no code with zoneinfo."""
    return subprocess.check_output(
        ["date", "-f", "-", "+%FT%T%:z"],
        input="".join(f"@{int(when)}\n" for when in times),
        env=os.environ | {"TZ": zone},
        text=True,
    ).split()


@pytest.mark.parametrize("stored_for", ZONES)
def test_sums_agree_with_the_c_library_in_any_zone(database, stored_for):
    chance = random.Random(stored_for)
    times = []
    for day in ZONES[stored_for]:
        middle = at(f"2026-{day}T00:00Z")
        times += [middle + chance.uniform(-2 * DAY, 2 * DAY) for _ in range(300)]
        times += [middle + 900 * chance.randint(-99, 99) - chance.choice([0, 0.001]) for _ in range(200)]  # fmt: skip
    chance.shuffle(times)  # as from a clock that jumps
    events = [
        chance.choice([crossed(when), crossed(when, "out"), entered(when)])
        | {"label": chance.choice("ab")}
        for when in times
    ]
    for first in range(0, len(events), 37):
        counts.add(database, events[first : first + 37])

    for zone in stored_for, chance.choice(list(ZONES)):  # agent.timezone may change later
        for by, period in ("day", lambda t: t[:10]), ("hour", lambda t: t[:13] + t[19:]):
            expected = Counter(
                (period(local), event["label"], event.get("direction", "visits"))
                for event, local in zip(events, local_times(times, zone), strict=True)
            )
            rows = read(database, ZoneInfo(zone), by=by)
            found = [
                ((period(row["start"]), row["label"], counter), row[counter])
                for row in rows
                for counter in ("in", "out", "visits")
                if row[counter]
            ]
            assert sorted(found) == sorted(expected.items())
            starts = [at(row["start"]) for row in rows]
            assert starts == sorted(starts)
            assert local_times(starts, zone) == [row["start"] for row in rows]
            before = local_times([start - 1 for start in starts], zone)
            assert all(period(a) != period(b["start"]) for a, b in zip(before, rows, strict=True))

            cut = chance.choice(starts)
            halves = (read(database, ZoneInfo(zone), by=by, **{k: cut}) for k in ("until", "since"))
            assert [row for half in halves for row in half] == rows


def test_days_have_23_and_25_hours_and_the_repeated_hour_is_two_rows(database):
    for day in "03-27", "10-23":
        counts.add(database, [crossed(at(f"2026-{day}T00:30Z") + 3600 * n) for n in range(120)])
    days = ins(database, by="day")
    assert (days["2026-03-29T00:00:00+01:00"], days["2026-10-25T00:00:00+02:00"]) == (23, 25)
    night = ins(database, since=at("2026-10-25T00:00Z"), until=at("2026-10-25T02:00Z"))
    assert night == {"2026-10-25T02:00:00+02:00": 1, "2026-10-25T02:00:00+01:00": 1}


def test_a_range_takes_whole_periods(database):
    counts.add(
        database, [crossed(at(f"2026-06-01T{t}+02:00")) for t in ("00:10", "09:05", "09:55")]
    )
    moment = at("2026-06-01T09:30+02:00")
    assert list(ins(database, since=moment, until=moment + 1).values()) == [2]
    assert list(ins(database, by="day", since=moment, until=moment + 1).values()) == [3]


def test_filters_and_events_that_do_not_count(database):
    others = [entered(0, type=kind, line="gate") for kind in ("left", "dwelling", "alert")]
    events = [crossed(0), crossed(0, camera="back"), entered(0, zone="gate", label="car")]
    counts.add(database, [*events, entered(0), *others])

    def found(**query):
        return [f"{r['camera']} {r['kind']} {r['name']} {r['in'] + r['visits']}" for r in read(database, **query)]  # fmt: skip

    assert found(line="gate") == ["back line gate 1", "door line gate 1"]
    assert found(zone="gate") == found(label="car") == ["door zone gate 1"]
    assert found(camera="door", zone="till", line="gate") == [
        "door line gate 1",
        "door zone till 1",
    ]
    assert found(camera="' OR 1 --") == []
    counts.add(database, [entered(0, zone="Tür Straße")])
    assert found(zone=" TU\u0308R STRASSE") == ["door zone Tür Straße 1"]


@pytest.mark.parametrize("jump", [3650 * DAY, 401 * DAY, -20_000 * DAY])
def test_a_wrong_clock_deletes_none_of_the_400_days(database, jump):
    now = at("2026-06-01T12:00Z")
    counts.add(database, [crossed(now - day * DAY) for day in range(600)])
    counts.prune(database, now)
    assert len(read(database)) == counts.KEPT_DAYS + counts.SPARE_DAYS
    for day in range(21):
        counts.add(database, [crossed(now + jump + day * DAY)])
        counts.prune(database, now + jump + day * DAY)
    assert len(read(database, since=now - 400 * DAY, until=now + 1)) == 401


def test_days_of_a_wrong_clock_do_not_push_out_days_that_are_young(database):
    now = at("2026-06-01T12:00Z")
    counts.add(database, [crossed(now + day * DAY) for day in range(-400, 300)])
    counts.prune(database, now)
    assert len(read(database)) == 700


def test_a_day_starts_at_one_where_midnight_is_skipped():
    start = counts.start_of_day(at("2026-03-08T15:00Z"), ZoneInfo("America/Havana"))
    assert start.isoformat() == "2026-03-08T01:00:00-04:00"
    assert counts.start_of_day(0, UTC).timestamp() == 0
