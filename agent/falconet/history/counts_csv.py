"""Counts as CSV for a spreadsheet.

CSV has no types, so a spreadsheet guesses, even inside quotes: `=1+1` is a formula, `007` is 7 and
`1-2` is a date. An apostrophe before such a name keeps it as text.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from falconet.history.counts import COUNTERS, NAMES, CountRow

# Without the byte order mark, Excel reads UTF-8 in the computer's old code page.
_HEADER = "\ufeff" + ",".join(("start", "start_utc", *NAMES, *COUNTERS)) + "\r\n"
# Spreadsheets read a time with an offset as text. `start_utc` tells a repeated hour apart.
_TIME = "%Y-%m-%d %H:%M:%S"

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_WORD_THAT_IS_CONVERTED = re.compile(
    rf"(true|false)\s*$|({_MONTHS})(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\W*\d", re.I
)
# Where the list separator is a semicolon, a cell starts there, whatever the quotes say.
_INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[\s"]*[=+@-])')


def csv_lines(rows: Iterable[CountRow]) -> Iterator[bytes]:
    yield _HEADER.encode()
    line = io.StringIO()
    writer = csv.writer(line, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        start = datetime.fromisoformat(row["start"])
        line.seek(0)
        line.truncate()
        line.write(f"{start:{_TIME}},{start.astimezone(UTC):{_TIME}},")
        writer.writerow([*(_as_text(row[key]) for key in NAMES), *(row[key] for key in COUNTERS)])
        yield line.getvalue().encode()


def _as_text(name: str) -> str:
    is_safe = not name or (name[0].isalpha() and not _WORD_THAT_IS_CONVERTED.match(name))
    return ("" if is_safe else "'") + _INNER_FORMULA.sub("'", name)
