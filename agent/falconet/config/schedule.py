"""A weekly schedule, as in `Mon-Fri 18:00-08:00, Sat-Sun`."""

import re
from dataclasses import dataclass
from datetime import datetime

from falconet.spelling import suggest

MAX_CHARACTERS = 512
DAY_MINUTES = 24 * 60
WEEK_MINUTES = 7 * DAY_MINUTES
DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_TO = r"\s*[-\N{EN DASH}\N{EM DASH}]\s*"
_TIME = r"[0-9]{1,2}:[0-9]{2}"
_PART = re.compile(
    rf"(?:(?P<start>{_TIME}){_TO}(?P<end>{_TIME})|(?P<first>[a-z]+)(?:{_TO}(?P<last>[a-z]+))?)"
    r"(?:[\s,;]+|$)"
)
_EXAMPLE = 'such as "Mon-Fri 18:00-08:00, Sat-Sun"'


@dataclass(frozen=True)
class Schedule:
    periods: tuple[tuple[int, int], ...]
    """The start of each, in minutes since Monday 00:00, and its length in minutes."""

    def includes(self, local_time: datetime) -> bool:
        """It goes by the clock on the wall, also on the days when daylight saving changes."""
        now = local_time.weekday() * DAY_MINUTES + local_time.hour * 60 + local_time.minute
        return any((now - start) % WEEK_MINUTES < length for start, length in self.periods)


def parse_schedule(text: str) -> Schedule:
    """Hours that pass midnight belong to the day on which they start. Raises ValueError."""
    if not 0 < len(text) <= MAX_CHARACTERS:
        raise ValueError(f"must be days and hours of up to {MAX_CHARACTERS} characters, {_EXAMPLE}")
    groups: list[tuple[list[int], list[tuple[int, int]]]] = [([], [])]
    text, position = text.lower(), 0
    while position < len(text):
        if not (part := _PART.match(text, position)):
            found = text[position : position + 20]
            raise ValueError(f"cannot read {found!r}; write days and 24-hour times, {_EXAMPLE}")
        position, (days, hours) = part.end(), groups[-1]
        if part["start"]:
            hours.append(_hours(part["start"], part["end"]))
        elif not hours:
            days += _days(part["first"], part["last"] or part["first"])
        elif days:
            groups.append((_days(part["first"], part["last"] or part["first"]), []))
        else:
            raise ValueError(f"the days must come before their hours, {_EXAMPLE}")
    periods = {
        (day * DAY_MINUTES + start, length)
        for days, hours in groups
        for day in days or range(7)
        for start, length in hours or [(0, DAY_MINUTES)]
    }
    return Schedule(tuple(sorted(periods)))


def _days(first: str, last: str) -> list[int]:
    start, end = _day(first), _day(last)
    return [(start + step) % 7 for step in range((end - start) % 7 + 1)]


def _day(word: str) -> int:
    for number, name in enumerate(DAYS):
        if len(word) >= 2 and name.startswith(word):
            return number
    raise ValueError(f"unknown day {word[:20]!r}; {suggest(word, map(str.title, DAYS))}")


def _hours(first: str, last: str) -> tuple[int, int]:
    start, end = _minutes(first), _minutes(last)
    if start in (end, DAY_MINUTES):
        raise ValueError(f"{first}-{last} is not clear; a whole day is 00:00-24:00")
    return start, end - start if end > start else end + DAY_MINUTES - start


def _minutes(text: str) -> int:
    hours, minutes = map(int, text.split(":"))
    if minutes > 59 or hours * 60 + minutes > DAY_MINUTES:
        raise ValueError(f"{text} is not a time of day")
    return hours * 60 + minutes
