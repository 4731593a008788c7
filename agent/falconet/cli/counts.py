"""`falconet counts`: the crossings and visits in the history, by local hour or day."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from itertools import islice

from falconet.cli.events import open_history, time_flag, write_out
from falconet.cli.formatting import terminal_safe
from falconet.cli.table import table
from falconet.config.load import load
from falconet.encoding import encode
from falconet.history import counts
from falconet.history.counts_csv import csv_lines

ROWS_IN_TABLE = 10_000  # a longer report is several tables, so that its memory is bounded


def main(arguments: Namespace) -> int:
    config = load(arguments.config)
    zone = config.agent.time_zone()
    query = counts.CountQuery(
        arguments.by,
        time_flag(arguments, "since", zone),
        time_flag(arguments, "until", zone),
        arguments.camera,
        arguments.zone,
        arguments.line,
        arguments.label,
    )
    with open_history(config, "counts").connect() as connection:
        rows = counts.read(connection, query, zone)
        if arguments.csv or arguments.json:
            lines = csv_lines(rows) if arguments.csv else (encode(row) + b"\n" for row in rows)
            write_out(lines)
        else:
            _print_tables(rows, query.by, str(zone))
    return 0


def _print_tables(rows: Iterable[counts.CountRow], by: counts.Period, zone: str) -> None:
    heading = [f"{by} ({zone})", *counts.NAMES, *counts.COUNTERS]
    cells, is_empty = (_cells(row, by) for row in rows), True
    while part := list(islice(cells, ROWS_IN_TABLE)):
        write_out([f"{table([heading, *part])}\n".encode()])
        is_empty = False
    if is_empty:
        print("falconet: the history has no such counts", file=sys.stderr)


def _cells(row: counts.CountRow, by: counts.Period) -> list[str]:
    day, clock = row["start"].split("T")
    start = day if by == "day" else f"{day} {clock[:5]} {clock[8:]}"
    numbers = [row["in"], row["out"], ""] if row["kind"] == "line" else ["", "", row["visits"]]
    return [start, *(terminal_safe(row[key]) for key in counts.NAMES), *map(str, numbers)]
