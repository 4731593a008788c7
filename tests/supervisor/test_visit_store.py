"""Visits through a restart, in a real outbox."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from falconet.analytics.visits import SavedVisit
from falconet.payloads import timestamp
from falconet.sinks.outbox.crash_events import CrashEvent
from falconet.sinks.outbox.store import OutboxStore
from falconet.supervisor.visit_store import FILE_NAME, REWRITES, VisitStore
from falconet.tasks import background

LEFT = {"type": "left", "camera": "cam", "zone": "bay", "visit": "v", "model": "m", "label": "car"}


def visit_of(seconds):
    left = LEFT | {"reason": "restart", "duration": 1.0, "time": timestamp(time.time() - seconds)}
    started = time.monotonic() - seconds
    return SavedVisit(left, 7, (0, 0, 1, 1), "car", started, started, has_dwelt=True)


@asynccontextmanager
async def running(folder):
    outbox = OutboxStore(folder, 1 << 20)
    store = VisitStore(folder, outbox)
    async with background(outbox.run()):
        await store.read_clock()
        yield store, outbox


def first_run(folder, *rows):
    async def run():
        async with running(folder) as (store, outbox):
            store.save(visit_of(1000), with_event=True)
            for row in rows:
                outbox.note_crash_event(row)
            await store.tick(120, has_visits=True)

    asyncio.run(run())


def next_run(folder):
    async def run():
        async with running(folder) as (store, _):
            visits = await store.inherited()
            await store.tick(120, has_visits=True)
            return visits

    return asyncio.run(run())


@pytest.mark.parametrize(("gap", "waited"), [(0, 0), (500, 470), (-500, 2 * 86_400 - 30)])
def test_a_visit_has_lasted_until_the_heartbeat_and_waits_from_the_next(tmp_path, gap, waited):
    first_run(tmp_path)
    file = tmp_path / FILE_NAME
    heartbeat = json.loads(file.read_text())
    file.write_text(json.dumps(heartbeat | {"time": heartbeat["time"] - gap}))
    ((left, saved),) = next_run(tmp_path)
    assert left["duration"] == pytest.approx(1000, abs=20)
    assert (left["time"], saved.has_dwelt) == (timestamp(heartbeat["time"] - gap), True)
    assert time.monotonic() - saved.waits_since == pytest.approx(waited, abs=20)
    assert "resume" not in left


@pytest.mark.parametrize(
    "content", [None, "", "[]", '{"format": 1, "clock": 1, "time": 1e99, "interval": 1}']
)
def test_without_its_clock_a_visit_only_ends(tmp_path, content):
    first_run(tmp_path)
    file = tmp_path / FILE_NAME
    file.unlink() if content is None else file.write_text(content)
    ((left, saved),) = next_run(tmp_path)
    assert (left["visit"], saved) == ("v", None)


def test_what_a_later_release_wrote_is_not_resumed_or_overwritten(tmp_path):
    later = visit_of(1).left | {"resume": {"format": 2}}
    first_run(tmp_path, CrashEvent("w", "events/cam", json.dumps(later).encode()))
    assert [saved is None for _, saved in next_run(tmp_path)] == [False, True]
    (tmp_path / FILE_NAME).write_text('{"format": 2}')
    assert [saved for _, saved in next_run(tmp_path)] == [None, None]
    assert (tmp_path / FILE_NAME).read_text() == '{"format": 2}'


@pytest.mark.parametrize("payload", [b"{", b"[]", b"{}", b'{"type":"left","time":1,"resume":5}'])
def test_a_damaged_row_costs_only_its_own_visit(tmp_path, payload):
    first_run(tmp_path, CrashEvent("w", "events/cam", payload))
    assert [left["visit"] for left, _ in next_run(tmp_path)] == ["v"]


def test_rewrites_are_limited_and_the_last_one_is_stored_at_a_stop(tmp_path, monkeypatch):
    async def run():
        async with running(tmp_path) as (store, outbox):
            written, note = [], outbox.note_crash_event
            monkeypatch.setattr(outbox, "note_crash_event", lambda e: (written.append(e), note(e)))
            for shape in range(100):
                store.save(replace(visit_of(1), shape=shape))
                await store.tick(120, has_visits=True)
            store.flush()
            return len(written)

    assert asyncio.run(run()) <= REWRITES[1] + 3
    assert next_run(tmp_path)[0].saved.shape == 99
