"""Events for a history, and the check that its rows and files agree.

As a program, it writes a small history for ever, and prints the ID of each event that is stored.
"""

import os
import random
import sqlite3
import sys
import time
import uuid
from collections import deque
from contextlib import closing, suppress
from pathlib import Path

from falconet.errors import StorageError
from falconet.history.evidence import Evidence
from falconet.history.limits import MIB, Limits
from falconet.history.store import HistoryStore
from falconet.history.tables import NewEvent
from falconet.payloads import timestamp


def event(at=None, **fields):
    usual = {"id": uuid.uuid4().hex, "camera": "door", "type": "crossed", "label": "person"}
    crossing = {"line": "gate", "direction": "in", "track_id": 1}
    return usual | crossing | {"time": timestamp(time.time() if at is None else at)} | fields


def evidence(kind, size, *events):
    """Its content repeats the first event's ID."""
    content = (events[0]["id"].encode() * (1 + size // 32))[:size]
    return Evidence("door", kind, {one["id"]: 1.5 for one in events}, content)


def put(store, *items):
    store.write(deque(item if isinstance(item, Evidence) else NewEvent.of(item) for item in items))
    settle(store)


def settle(store):
    while store.maintain():
        pass


def disk_bytes(folder):
    """While another thread writes, a file that is listed may be gone."""
    total = 0
    for parent, _, names in os.walk(folder):
        for path in (parent, *(Path(parent, name) for name in names)):
            with suppress(FileNotFoundError):
                total += Path(path).stat().st_blocks * 512
    return total


def rows_and_files(folder):
    """The size of each file by its number: as the database has it, and as the disk has it."""
    with closing(sqlite3.connect(f"file:{folder}/history.sqlite?mode=ro", uri=True)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        unused = (
            "SELECT 1 FROM files WHERE number NOT IN (SELECT file FROM evidence WHERE file >= 0)"
        )
        assert not db.execute(unused).fetchall()
        rows = dict(db.execute("SELECT number, bytes FROM files"))
    files = [(int(file.stem), file.stat().st_size) for file in folder.glob("evidence/*/*")]
    return sorted(rows.items()), sorted(files)


def write_for_ever(folder):
    store = HistoryStore(folder, Limits(14, 2 * MIB), 0)
    while True:
        events = [event() for _ in range(random.randint(1, 4))]
        pictures = [evidence("snapshot", random.randrange(1, 30_000), one) for one in events]
        try:
            put(store, *events, *pictures, evidence("clip", random.randrange(1, 90_000), *events))
        except StorageError as error:
            if "locked" in str(error):  # by another writer that never pauses
                continue
            raise
        print("\n".join(one["id"] for one in events), flush=True)


if __name__ == "__main__":
    from falconet import logs

    logs.configure("error")
    write_for_ever(Path(sys.argv[1]))
