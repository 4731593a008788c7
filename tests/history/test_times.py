"""Times as people type them."""

import random
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from falconet.errors import InvalidInputError
from falconet.history.times import parse_time

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime.fromisoformat("2026-03-30T00:30+02:00").timestamp()  # summer time began yesterday


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2h", "2026-03-29T22:30+02:00"),
        (" 1.5 Hours ago ", "2026-03-29T23:00+02:00"),
        ("1w", "2026-03-22T22:30Z"),
        ("now", "2026-03-30T00:30+02:00"),
        ("Today", "2026-03-30T00:00+02:00"),
        ("yesterday", "2026-03-29T00:00+01:00"),
        ("yesterday 8:15", "2026-03-29T08:15+02:00"),
        ("2026-12-30", "2026-12-30T00:00+01:00"),
        ("2026-07-01 18:00", "2026-07-01T18:00+02:00"),
        ("2026-07-01t18:00:00.250z", "2026-07-01T18:00:00.250Z"),
        ("2026-07-01T18:00-05:00", "2026-07-01T23:00Z"),
        ("2026-07-01T18:00:00 05:30", "2026-07-01T18:00+05:30"),
        ("1970-01-01", "1969-12-31T23:00Z"),
    ],
)
def test_a_time_is_read(text, meant):
    assert parse_time(text, BERLIN, NOW) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize(
    "text", ["", "2", "-2h", "2 months", "30.12.2026", "2026-02-30", "9999-12-31", "999999999w"]
)
def test_what_is_not_a_time_is_refused_with_examples(text):
    with pytest.raises(InvalidInputError, match="write it like 2h"):
        parse_time(text, BERLIN, NOW)


def test_any_text_gives_a_time_that_can_be_shown_or_a_refusal():
    rng, read = random.Random(1), 0
    words = ["2026-12-30", "0001-01-01", "T", " ", "23:59", "+", "-", "z", "9", "h", "today", "\0"]
    for _ in range(5000):
        with suppress(InvalidInputError):
            seconds = parse_time("".join(rng.choices(words, k=rng.randint(1, 5))), BERLIN, NOW)
            read += datetime.fromtimestamp(seconds, BERLIN).year >= 1969
    assert read > 100
