"""The size of 400 days of counts in which every zone has a visit in every quarter of an hour, and
the CPU time to read and add to them."""

import argparse
import sqlite3
import struct
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from zoneinfo import ZoneInfo

from falconet.history import counts
from falconet.history.counts import DAY, KEPT_DAYS, CountQuery
from falconet.payloads import timestamp


def measure(name: str, job: Callable[[], object]) -> None:
    start = time.process_time()
    rows = job()
    print(f"{name:32}{(time.process_time() - start) * 1000:9.1f} ms  {rows or ''}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zones", type=int, default=256)
    zones, now, zone = range(parser.parse_args().zones), time.time(), ZoneInfo("Europe/Berlin")
    quarters, today = struct.pack("<96I", *[1] * 96), int(now // DAY)
    with tempfile.TemporaryDirectory() as folder:
        db = sqlite3.connect(file := Path(folder) / "counts.sqlite")
        db.executescript(";".join(counts.SCHEMA))
        days = range(today - KEPT_DAYS + 1, today + 1)
        with db:
            db.executemany(
                "INSERT INTO counts VALUES (?, 'park', 'zone', ?, 'car', 'visits', ?)",
                ((day, f"bay-{bay}", quarters) for day in days for bay in zones),
            )
        print(f"{file.stat().st_size / (1 << 20):.0f} MiB")
        for name, query in {
            "today": CountQuery("day", now, now + 1),
            "7 days by hour": CountQuery("hour", now - 7 * DAY),
            "400 days by day, one zone": CountQuery("day", zone="bay-0"),
            "400 days by day": CountQuery("day"),
        }.items():
            measure(name, lambda q=query: f"{sum(1 for _ in counts.read(db, q, zone))} rows")
        visit = {"type": "entered", "camera": "park", "label": "car", "time": timestamp(now)}
        visits = [visit | {"zone": f"bay-{bay}"} for bay in zones]
        measure("add a visit to each zone", lambda: counts.add(db, visits))
        measure("prune", lambda: counts.prune(db, now))


if __name__ == "__main__":
    main()
