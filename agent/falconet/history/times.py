"""Reads a time as people type it, for the filters of events and counts."""

import re
from datetime import datetime, time, timedelta, tzinfo

from falconet.errors import InvalidInputError

MAX_CHARACTERS = 64
_UNITS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86_400),
}
_DAYS_BACK = {"today": 0, "yesterday": 1}
_AGO = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([a-z]+)(?: ago)?", re.ASCII)
_DAY = re.compile(r"(today|yesterday)(?: (\d\d?:[\d:]+))?", re.ASCII)
# In a URL's query, a plus sign that was not escaped arrives as a space.
_LOST_PLUS = re.compile(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)")
_RANGE = (-31_536_000, 253_370_764_800)  # 1969 to 9998, so that every zone can show it


def parse_time(text: str, zone: tzinfo, now: float) -> float:
    """Seconds since 1970. A time with no offset is in `zone`. Raises InvalidInputError."""
    try:
        if len(text) <= MAX_CHARACTERS:
            seconds = _parse(" ".join(text.lower().split()), zone, now)
            if _RANGE[0] <= seconds <= _RANGE[1]:
                return seconds
    except (ValueError, OverflowError):
        pass
    raise InvalidInputError(
        f"{text[:MAX_CHARACTERS]!r} is not a time from 1969 to 9998; write it like 2h, 7d, today, "
        "yesterday 18:00, 2026-12-30 or 2026-12-30T18:00+01:00"
    )


def _parse(text: str, zone: tzinfo, now: float) -> float:
    if text == "now":
        return now
    if (ago := _AGO.fullmatch(text)) and ago[2] in _UNITS:
        return now - float(ago[1]) * _UNITS[ago[2]]
    if named := _DAY.fullmatch(text):
        day = datetime.fromtimestamp(now, zone).date() - timedelta(days=_DAYS_BACK[named[1]])
        clock = time.fromisoformat((named[2] or "00:00").zfill(5))
        return datetime.combine(day, clock, zone).timestamp()
    moment = datetime.fromisoformat(_LOST_PLUS.sub(r"\1+", text).upper())
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
