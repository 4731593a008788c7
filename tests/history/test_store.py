"""The store and its reader, on real files."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections import deque
from contextlib import closing
from dataclasses import replace
from datetime import UTC
from types import SimpleNamespace

import pytest

from falconet.analytics.events import left_for
from falconet.errors import InvalidInputError, StorageError
from falconet.history import counts, tables
from falconet.history.clock import DAY
from falconet.history.evidence import NO_FRAME, Evidence
from falconet.history.limits import MIB, Limits, room_on_disk
from falconet.history.reader import DELETED, EventQuery, HistoryReader
from falconet.history.store import NO_ROOM, HistoryStore
from rig import ROOT, histories
from rig.histories import disk_bytes, event, evidence, put, rows_and_files, settle

YEAR = 365 * DAY


class Box:
    """A history, with a clock and a timer that the test moves."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.reader = folder, HistoryReader(folder)
        self.clock, self.timer, self.store = time.time(), 1000.0, None
        fake = SimpleNamespace(
            time=lambda: self.clock, clock_gettime=lambda _: self.timer, CLOCK_BOOTTIME=None
        )
        monkeypatch.setattr("falconet.history.store.time", fake)

    def start(self, days=14, max_mb=100, clock_moves=0, **more):
        self.stop()
        self.clock += clock_moves
        self.store = HistoryStore(self.folder, Limits(days, max_mb * MIB), 0, **more)
        settle(self.store)
        return self.store

    def run(self, seconds, clock_moves=0):
        self.clock += clock_moves
        for _ in range(3):
            self.clock, self.timer = self.clock + seconds / 3, self.timer + seconds / 3
            settle(self.store)

    def add(self, **fields):
        """An event with a picture. Returns its ID."""
        one = event(self.clock, **fields)
        put(self.store, one, evidence("snapshot", 500, one))
        return one["id"]

    @property
    def ids(self):
        return {one["id"] for one in self.reader.events(EventQuery(limit=1000))["events"]}

    @property
    def crossings(self):
        with self.reader.connect() as db:
            return sum(row["in"] for row in counts.read(db, counts.CountQuery(), UTC))

    def holds(self, text):
        # By another process: closing the database's file here would release the store's locks.
        return subprocess.run(["grep", "-rqaF", text, self.folder]).returncode == 0

    def stop(self):
        if self.store:
            self.store.close()


@pytest.fixture
def box(tmp_path, monkeypatch, own):
    return own(Box(tmp_path / "history", monkeypatch))


def test_an_event_comes_back_with_its_evidence_and_is_stored_once(box):
    first, second = event(), event()
    clip, withheld = evidence("clip", 999, first, second), {first["id"]: None}
    items = [first, second, clip, Evidence("door", "snapshot", withheld, None, "withheld")]
    put(box.start(), *items, *items)
    put(box.start(), *items, evidence("clip", 5, event()))
    about = {"clip": {"bytes": 999, "offset": 1.5}, "snapshot": {"problem": "withheld"}}
    assert box.reader.event(first["id"].upper()) == first | {"evidence": about}
    assert box.reader.file(second["id"], "clip").read_bytes() == clip.content
    assert box.reader.part(first["id"], "clip", 990, 100) == (clip.content[990:], 999)
    assert (len(box.ids), box.crossings) == (2, 2)
    assert rows_and_files(box.folder) == ([(0, 999)], [(0, 999)])
    assert box.reader.event("../x") is box.reader.file(first["id"], "snapshot") is None
    assert not [path for path in [box.folder, *box.folder.rglob("*")] if path.stat().st_mode & 0o77]
    with pytest.raises(InvalidInputError, match="no snapshot: withheld"):
        box.reader.part(first["id"], "snapshot")


def test_a_left_without_a_frame_shares_the_picture_of_its_entered(box):
    entered, other = (event(5, type="entered", zone="till") for _ in range(2))
    left, picture = (
        left_for(entered) | {"time": event(9)["time"]},
        evidence("snapshot", 99, entered),
    )
    put(store := box.start(), entered, picture, other, evidence("snapshot", 50, other))
    store.write(deque([tables.NewEvent.of(left, for_broker=True)]))
    unknown, late = left_for(event(type="entered", zone="till")), left_for(other)
    ids = dict.fromkeys(one["id"] for one in (left, unknown, late))
    put(store, unknown, late, *[Evidence("door", "snapshot", ids, None, NO_FRAME)] * 2)
    put(store, evidence("snapshot", 70, late))
    assert box.reader.event(unknown["id"])["evidence"] == {"snapshot": {"problem": NO_FRAME}}
    assert not box.reader.was_for_broker(left["id"])
    store._tables.delete_events(2)
    assert box.reader.part(left["id"], "snapshot") == (picture.content, 99)
    assert rows_and_files(box.folder) == ([(0, 99), (2, 70)],) * 2


def test_pages_of_any_filters_equal_a_plain_search(box):
    rng = random.Random(3)
    values = {"camera": ["a", "Tür", "x' OR 1"], "label": ["car", "%"], "zone": ["z", None]}
    events = [
        event(rng.randrange(40), **{name: rng.choice(some) for name, some in values.items()})
        for _ in range(150)
    ]
    put(box.start(), *events)
    newest_first = sorted(events, key=lambda one: one["time"])[::-1]
    for _ in range(60):
        wanted = {n: v for n, some in values.items() if (v := rng.choice([*some, None, None]))}
        since, until = sorted(rng.sample(range(45), 2))
        typed = {name: f" {value.swapcase()}" for name, value in wanted.items()}
        query, found = EventQuery(since, until, limit=rng.randint(3, 30), **typed), []
        while (page := box.reader.events(query))["next"]:
            found += page["events"]
            query = replace(query, cursor=page["next"])
        assert page["events"] or not found
        assert [one["id"] for one in found + page["events"]] == [
            one["id"]
            for one in newest_first
            if wanted.items() <= one.items()
            and event(since)["time"] <= one["time"] < event(until)["time"]
        ]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"limit": 1001}, "limit"),
        ({"cursor": "9" * 30 + "_1"}, "cursor"),
        ({"since": 2, "until": 1}, "since"),
        ({"type": "alerts"}, "did you mean 'alert'"),
        ({"zone": "\udc80"}, "zone"),
    ],
)
def test_a_bad_query_is_refused(given, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        EventQuery(**given)


def test_reading_creates_nothing(box):
    assert (box.ids, box.crossings, box.folder.exists()) == (set(), 0, False)


def test_old_events_leave_the_disk_while_idle_and_their_counts_stay(box):
    box.start()
    old = box.add(label="x", message="a secret")
    box.run(10 * DAY)
    new = box.add()
    box.run(3.9 * DAY)
    assert box.ids == {old, new}
    assert box.holds("a secret")
    box.run(0.2 * DAY)
    assert (box.ids, box.crossings) == ({new}, 2)
    assert not box.holds("a secret")
    assert not box.holds(old)
    box.start(days=4)
    assert box.ids == set()
    assert rows_and_files(box.folder) == ([], [])


def test_a_shared_file_goes_with_its_last_event(box):
    first, second = event(), event()
    put(box.start(days=1), first)
    box.run(600)
    put(box.store, second, evidence("clip", 99, first, second))
    box.run(DAY - 300)
    assert box.ids == {second["id"]}
    assert box.reader.file(second["id"], "clip").exists()


def test_the_time_that_the_box_was_off_counts(box):
    box.start()
    box.add()
    box.start(clock_moves=15 * DAY)
    assert box.ids == set()


@pytest.mark.parametrize("while_stopped", [False, True])
@pytest.mark.parametrize("jump", [10 * YEAR, -YEAR, -56 * YEAR])
def test_a_wrong_clock_deletes_nothing_early_and_keeps_nothing_late(box, jump, while_stopped):
    box.start()
    before = box.add()
    box.start(clock_moves=jump) if while_stopped else box.run(0, jump)
    during = box.add()
    box.run(3600)
    assert any("clock has jumped" in problem for problem in box.store.problems) == (jump > 0)
    box.run(13 * DAY, -jump)
    assert (box.ids, box.store.problems) == ({before, during}, [])
    box.run(1.1 * DAY)
    assert box.ids == set()


def test_a_date_that_lasts_a_day_is_believed(box):
    box.start()
    box.add()
    box.start(clock_moves=YEAR)
    new = box.add()
    box.run(0.9 * DAY)
    assert len(box.ids) == 2
    box.run(0.6 * DAY)
    assert box.ids == {new}


def test_a_box_without_a_battery_learns_how_long_it_was_off(box):
    box.start()
    box.add()
    stopped = box.clock
    box.start(clock_moves=-stopped)
    early = box.add()
    box.run(300, stopped + 20 * DAY)
    assert box.ids == {early}
    box.start(clock_moves=-(stopped := box.clock))
    box.run(300, stopped + 15 * DAY)
    assert box.ids == set()


def test_with_history_off_the_last_limits_go_on(box):
    box.start(days=30)
    kept = box.add()
    box.start(keeps_last_limits=True, clock_moves=29 * DAY)
    assert box.ids == {kept}
    box.run(1.1 * DAY)
    assert box.ids == set()


@pytest.fixture
def sizes(box, monkeypatch):
    """The folder's size at its peaks, which are after each commit and before each checkpoint."""
    found = []
    for name in ("log_bytes", "checkpoint", "_remove_deleted_files"):
        method = getattr(tables.HistoryTables, name)

        def measured(self, real=method):
            found.append(disk_bytes(box.folder))
            return real(self)

        monkeypatch.setattr(tables.HistoryTables, name, measured)
    return found


def test_clips_go_first_and_the_size_limit_always_holds(box, sizes):
    store, events = box.start(max_mb=1), [event() for _ in range(20)]
    for one in events:
        put(store, one, evidence("snapshot", 3000, one), evidence("clip", 80_000, one))
    about = [box.reader.event(one["id"])["evidence"] for one in events]
    assert all("bytes" in one["snapshot"] for one in about)
    assert (about[0]["clip"], about[-1]["clip"]["bytes"]) == ({"problem": DELETED}, 80_000)
    put(store, huge := event(), evidence("clip", MIB, huge))
    assert box.reader.event(huge["id"])["evidence"] == {"clip": {"problem": NO_ROOM}}
    assert "a clip was too large for history.max_mb" in store.problems[0]
    box.run(601)
    put(store, *(more := [event(message="m" * 1500) for _ in range(400)]))
    assert more[-1]["id"] in box.ids
    assert events[0]["id"] not in box.ids
    assert (box.crossings, store.problems) == (421, [])
    assert store.evicted["event"] == 421 - len(box.ids)
    assert 0.7 * MIB < max(sizes) <= MIB
    rows, files = rows_and_files(box.folder)
    assert rows == files


def test_a_lower_size_limit_shrinks_the_database_too(box):
    put(box.start(), *(event(message="m" * 1500) for _ in range(900)))
    assert disk_bytes(box.folder) > 1.5 * MIB
    box.start(max_mb=1)
    assert 0.5 * MIB < disk_bytes(box.folder) <= MIB
    assert box.crossings == 900


def test_totals_that_are_too_high_are_counted_again(box):
    """To one writer, they look so when another has just deleted the same files."""
    box.start()
    kept = box.add()
    with closing(sqlite3.connect(box.folder / "history.sqlite")) as db, db:
        db.execute("UPDATE totals SET count = 1, bytes = 1 << 30 WHERE kind = 'clip'")
    box.run(1)
    assert (box.ids, box.store.damaged, box.store.problems) == ({kept}, 0, [])
    assert [box.store.totals[kind].number for kind in ("event", "snapshot", "clip")] == [1, 1, 0]


def test_room_is_left_for_the_outbox():
    assert (
        room_on_disk(used=100 * MIB, free=300 * MIB, disk=8000 * MIB, outbox=256 * MIB) == 112 * MIB
    )
    assert room_on_disk(used=0, free=40 * MIB, disk=40 * MIB, outbox=256 * MIB) == 30 * MIB
    assert room_on_disk(used=5 * MIB, free=0, disk=40 * MIB, outbox=256 * MIB) == MIB


def test_a_later_release_s_history_is_not_touched(box):
    box.start()
    box.add()
    box.stop()
    with closing(sqlite3.connect(box.folder / "history.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    before = {path: path.read_bytes() for path in box.folder.rglob("*") if path.is_file()}
    for use in (lambda: box.start(clock_moves=20 * DAY), lambda: box.ids):
        with pytest.raises(StorageError, match="a later release"):
            use()
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize("table", ["sqlite_schema", "events", "state"])
def test_a_damaged_history_is_set_aside_and_expires_there(box, table):
    box.start()
    old = box.add()
    box.stop()
    with closing(sqlite3.connect(path := box.folder / "history.sqlite")) as db:
        pages = dict(db.execute("SELECT name, rootpage FROM sqlite_schema"))
    with path.open("r+b") as file:
        file.seek(4096 * (pages.get(table, 1) - 1))
        file.write(b"\xff" * 4096)
    damaged = path.read_bytes()
    with pytest.raises(StorageError, match="was damaged"):
        box.start()
    new = box.add()
    assert box.ids == {new}
    assert box.crossings == (1 if table == "sqlite_schema" else 2)
    assert "was damaged" in box.store.problems[0]
    assert [file.read_bytes() for file in box.folder.glob("damaged/*/*.sqlite")] == [damaged]
    assert box.holds(old * 2)
    box.run(14.1 * DAY)
    assert not (box.folder / "damaged").exists()


def test_a_deleted_folder_or_database_starts_a_new_history(box):
    box.start()
    box.add()
    shutil.rmtree(box.folder)
    kept = box.add()
    assert box.ids == {kept}
    (box.folder / "history.sqlite").unlink()
    assert {box.add()} == box.ids
    assert len(list(box.folder.glob("damaged/*/evidence/*/*"))) == 1


def test_a_reader_that_never_ends_pauses_the_writing_and_costs_no_event(box, monkeypatch):
    monkeypatch.setattr("falconet.history.database.BUSY_SECONDS", 0.01)
    store = box.start(max_mb=1)
    items = deque(tables.NewEvent.of(event()) for _ in range(100))
    with box.reader.connect() as db:
        db.execute("BEGIN")
        db.execute("SELECT * FROM events").fetchall()
        for _ in range(5):
            with pytest.raises(StorageError, match="another program keeps"):
                store.write(items)
        assert disk_bytes(box.folder) <= MIB
    store.write(items)
    assert len(box.ids) == 100


def test_a_file_is_on_the_disk_before_its_row_and_removed_after_it(box, monkeypatch):
    """This order is what a power cut needs, and a kill cannot show it."""
    store, steps, one, sync = box.start(days=1), [], event(), os.fsync

    def note(descriptor):
        path = os.path.realpath(f"/proc/self/fd/{descriptor}")
        steps.append((os.path.relpath(path, box.folder), len(box.ids)))
        sync(descriptor)

    settle(store)
    monkeypatch.setattr(os, "fsync", note)
    put(store, one, evidence("clip", 9, one))
    assert steps == [(".", 0), ("evidence", 0), ("evidence/0/0.mp4", 0), ("evidence/0", 0)]
    box.run(1.1 * DAY)
    assert steps[4:] == [("evidence/0", 0)]


@pytest.mark.parametrize("rounds", [1, pytest.param(20, marks=pytest.mark.long)])
def test_two_writers_are_killed_at_random_moments(tmp_path, rounds):
    folder, rng, interrupted = tmp_path / "history", random.Random(5), 0
    command = [sys.executable, "-P", histories.__file__, folder]
    for _ in range(rounds):
        writers = [subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) for _ in range(2)]
        stored = []
        try:
            stored += [writer.stdout.readline() for writer in writers]
            time.sleep(rng.uniform(0, 0.3))
        finally:
            for writer in writers:
                writer.kill()
                stored += writer.communicate()[0].splitlines()
        assert [writer.returncode for writer in writers] == [-signal.SIGKILL] * 2
        rows, files = rows_and_files(folder)
        assert set(rows) <= set(files)
        interrupted += rows != files
        settle(store := HistoryStore(folder, Limits(14, 2 * MIB), 0))
        store.close()
        rows, files = rows_and_files(folder)
        assert rows == files != []
        assert disk_bytes(folder) <= 2 * MIB
        assert HistoryReader(folder).event(stored[-1].decode().strip())
    print(f"{interrupted} of {rounds} rounds left files to clean up")
    assert interrupted or rounds == 1
