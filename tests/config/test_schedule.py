"""Weekly schedules, as people write them."""

import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from falconet.config.schedule import parse_schedule

MONDAY = datetime(2026, 1, 5)
DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def hours_in(text):
    schedule = parse_schedule(text)
    return {n for n in range(168) if schedule.includes(MONDAY + timedelta(hours=n))}


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("Tue", range(24, 48)),
        ("SATURDAY - sunday", range(120, 168)),
        ("Sun-Mon", [*range(24), *range(144, 168)]),
        ("Sun 22:00-02:00", [166, 167, 0, 1]),
        ("Mo,We 9:00\N{EN DASH}10:00", [9, 57]),
        ("Mon 08:00-09:00, 23:00-24:00; Tues", [8, *range(23, 48)]),
        ("Mon 23:00-00:00", [23]),
        ("Mon 00:00-24:00", range(24)),
        ("12:00-13:00", range(12, 168, 24)),
    ],
)
def test_days_and_hours(text, hours):
    assert hours_in(text) == set(hours)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must be days and hours"),
        ("Mon " * 200, "up to 512 characters"),
        ("Mnday", "unknown day 'mnday'; did you mean 'Monday'"),
        ("T", "unknown day"),
        ("Mon 8-17", "cannot read '8-17'"),
        ("Mon 8:00pm-6:00am", "cannot read"),
        ("20:00-06:00 Mon-Fri", "the days must come before their hours"),
        ("Mon 08:00-08:00", "a whole day is 00:00-24:00"),
        ("Mon 08:00-24:30", "24:30 is not a time of day"),
        ("Mon 08:60-10:00", "08:60 is not a time of day"),
    ],
)
def test_what_is_not_clear_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse_schedule(text)


def test_random_schedules_agree_with_counting_hours():
    rng = random.Random(0)
    for _ in range(200):
        first, days, start, length = (rng.randrange(n) for n in (7, 7, 24, 23))
        text = f"{DAYS[first]}-{DAYS[(first + days) % 7]} {start}:00-{(start + length + 1) % 24}:00"
        starts = [24 * day + start for day in range(first, first + days + 1)]
        assert hours_in(text) == {(hour + n) % 168 for hour in starts for n in range(length + 1)}
        damaged = "".join(rng.choice([c, c, c, c, "", rng.choice(" ,-:9a\N{SUPERSCRIPT TWO}")]) for c in text)  # fmt: skip
        with suppress(ValueError):
            assert parse_schedule(damaged).periods


@pytest.mark.parametrize(("saturday", "hours"), [((3, 28), 9), ((10, 24), 11)])
def test_a_night_follows_the_clock_when_daylight_saving_changes(saturday, hours):
    schedule, noon = parse_schedule("Sat 20:00-06:00"), datetime(2026, *saturday, 12, tzinfo=UTC)
    times = [(noon + timedelta(hours=n)).astimezone(ZoneInfo("Europe/Berlin")) for n in range(24)]
    assert sum(map(schedule.includes, times)) == hours
