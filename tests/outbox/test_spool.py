"""The outbox's storage through restarts, damage and a folder that cannot be used."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from falconet.sinks.outbox import spool as spool_module
from falconet.sinks.outbox.crash_events import CrashEvent
from falconet.sinks.outbox.spool import FILE_NAME, Spool
from falconet.sinks.outbox.table import FORMAT, Priority
from rig.fuzzing import seeded

PAGE = 4096


@pytest.fixture(autouse=True)
def _no_pause(monkeypatch):
    monkeypatch.setattr(spool_module, "RETRY_SECONDS", 0)


def new_messages(*names):
    return [
        (Priority.RESULTS, "results/cam/m", b'{"name":"%200s"}' % str(n).encode()) for n in names
    ]


def opened(folder, *names):
    spool = Spool(folder, 1 << 24)
    spool.write(new_messages(*names), ())
    return spool


def waiting(spool):
    return spool.read(0, (), 1 << 20, 1 << 30)


def names(spool):
    return [message.payload[9:-2].strip().decode() for message in waiting(spool)]


def test_nothing_is_written_until_there_is_something_to_keep(tmp_path):
    opened(tmp_path / "own").close()
    assert not (tmp_path / "own").exists()


def test_numbers_go_on_without_a_gap_after_a_restart_with_nothing_left(tmp_path):
    with closing(opened(tmp_path, "a", "b")) as spool:
        first, second = (message.seq for message in waiting(spool))
        spool.write((), [first, second])
    with closing(opened(tmp_path, "c")) as spool:
        assert [second, *(message.seq for message in waiting(spool))] == [first + 1, first + 2]


def test_a_wiped_box_whose_clock_starts_afresh_uses_other_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 0)
    firsts = set()
    for boot in range(5):
        with closing(opened(tmp_path / str(boot), "a")) as spool:
            firsts.add(waiting(spool)[0].seq // 1000)
    assert len(firsts) == 5


def test_what_waited_in_memory_reaches_the_disk_with_its_numbers(tmp_path):
    (folder := tmp_path / "own").touch()
    with closing(opened(folder, "a", "b")) as spool:
        assert "cannot write" in spool.problem
        before = waiting(spool)
        folder.unlink()
        spool.write(new_messages("c"), [before[0].seq])
        assert (spool.problem, spool.count) == (None, 2)
    with closing(opened(folder)) as spool:
        assert names(spool) == ["b", "c"]
        assert [message.seq for message in waiting(spool)] == [before[1].seq, before[1].seq + 1]


def test_a_second_agent_in_one_folder_is_named_and_takes_nothing(tmp_path):
    with closing(opened(tmp_path, "a")) as first, closing(opened(tmp_path, "b")) as second:
        assert "another agent" in second.problem
        assert (names(first), names(second)) == (["a"], ["b"])
        assert waiting(first)[0].seq != waiting(second)[0].seq


def test_a_later_format_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as later:
        later.executescript(f"CREATE TABLE unheard_of (x); PRAGMA user_version = {FORMAT + 1}")
    before = (tmp_path / FILE_NAME).read_bytes()
    with closing(opened(tmp_path, "a")) as spool:
        spool.write(new_messages("b"), ())
        assert "a later release" in spool.problem
        assert names(spool) == ["a", "b"]
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {FILE_NAME: before}


@pytest.fixture
def backlog(tmp_path):
    with closing(opened(tmp_path, *range(300))) as spool:
        messages = waiting(spool)
    return messages, (tmp_path / FILE_NAME).read_bytes()


def drain(spool):
    """As the sender does, with a new message at the end."""
    spool.write(new_messages("new"), ())
    sent = []
    for _ in range(12):
        batch = spool.read(0, (), 100, 1 << 20)
        spool.write((), [message.seq for message in batch])
        sent += batch
    return sent


def test_damage_in_two_places_costs_only_the_messages_there(tmp_path, backlog):
    messages, content = backlog
    content = bytearray(content)
    for index in (80, 220):
        start = content.index(messages[index].payload) // PAGE * PAGE
        content[start : start + PAGE] = b"\xff" * PAGE
    (tmp_path / FILE_NAME).write_bytes(content)
    with closing(opened(tmp_path)) as spool:
        *old, new = drain(spool)
        assert (spool.damaged, spool.problem, spool.count) == (1, None, 0)
    assert old == [message for message in messages if message in old]
    assert len(old) > 250
    assert new.seq > messages[-1].seq
    assert (tmp_path / "outbox.damaged").read_bytes() == content


def test_no_damage_stops_the_outbox_or_alters_a_message(tmp_path, backlog):
    messages, content = backlog
    for seed, rng in seeded(40):
        damaged = bytearray(content)
        for _ in range(rng.choice([1, 3, 30])):
            # Most of a page's structure is at its two ends.
            within = rng.choice([rng.randrange(PAGE), rng.randrange(40), -rng.randrange(1, 40)])  # fmt: skip
            place = rng.randrange(len(content) // PAGE) * PAGE + within
            damaged[place] = rng.randrange(256)
        (folder := tmp_path / str(seed)).mkdir()
        (folder / FILE_NAME).write_bytes(damaged[: rng.choice([None] * 9 + [len(content) // 2])])
        with closing(opened(folder)) as spool:
            sent = drain(spool)
            assert (spool.problem, spool.count) == (None, 0), seed
        new = [message for message in sent if message not in messages]
        assert [message.payload for message in new] == [new_messages("new")[0][2]], seed
        assert messages[-1].seq < new[0].seq < 1 << 53 or spool.damaged, seed
        assert len({message.seq for message in sent}) == len(sent), seed


def test_the_crash_events_of_the_last_run_stay_until_they_are_deleted(tmp_path):
    def crash_event(name, is_active=True):
        return CrashEvent(name, "events/cam", new_messages(name)[0][2] if is_active else None)

    with closing(opened(tmp_path)) as spool:
        spool.write(
            [],
            (),
            [
                crash_event("kept"),
                crash_event("settled"),
                crash_event("brief"),
                crash_event("brief", False),
                crash_event("replaced"),
            ],
        )
        spool.write(new_messages("a"), (), [crash_event("settled", False)])
        spool.write([], (), [crash_event("replaced"), crash_event("replaced", False)])
    for _ in range(2):
        with closing(opened(tmp_path, "b")) as spool:
            assert spool.inherited_crash_events() == [crash_event("kept")]
    with closing(opened(tmp_path)) as spool:
        spool.write(new_messages("kept"), (), [crash_event("kept", False)])
    with closing(opened(tmp_path)) as spool:
        assert (names(spool), spool.inherited_crash_events()) == (["a", "b", "b", "kept"], [])


def _put_in_place(file, content):
    (other := file.with_name("copy")).write_bytes(content)
    other.replace(file)


DISTURBANCES = {
    "folder deleted": lambda file, _: shutil.rmtree(file.parent),
    "folder moved": lambda file, _: file.parent.rename(file.parent.with_name("elsewhere")),
    "file deleted": lambda file, _: file.unlink(),
    "log deleted": lambda file, _: file.with_name(f"{FILE_NAME}-wal").unlink(),
    "garbage in its place": lambda file, _: _put_in_place(file, b"not a database " * 1000),
    "a backup in its place": _put_in_place,
}


@pytest.mark.parametrize("how", DISTURBANCES)
def test_a_file_that_is_taken_away_is_created_again_with_all_that_waits(tmp_path, how):
    file = tmp_path / "own" / FILE_NAME
    opened(file.parent, "a").close()
    backup = file.read_bytes()
    with closing(opened(file.parent, "b", "c")) as spool, capture_logs() as logs:
        spool.write([], (), [CrashEvent("visit", "events/cam", new_messages("left")[0][2])])
        before = waiting(spool)
        DISTURBANCES[how](file, backup)
        spool.write(new_messages("d"), [before[1].seq])
        spool.write([], ())
        assert (spool.damaged, spool.problem, spool.count) == (1, None, 3)
        assert (logs[-1]["waiting"], logs[-1]["lost"]) == (2, 0)
        shutil.copytree(file.parent, tmp_path / "after a power cut")
    for folder in (file.parent, tmp_path / "after a power cut"):
        with closing(opened(folder)) as spool:
            assert names(spool) == ["a", "c", "d"]
            assert [event.key for event in spool.inherited_crash_events()] == ["visit"]
            assert (waiting(spool)[:2], spool.damaged) == ([before[0], before[2]], 0)


def test_a_file_that_is_emptied_in_place_is_reported_with_what_was_lost(tmp_path):
    opened(tmp_path, *range(12_000)).close()  # more than SQLite keeps in memory
    with closing(opened(tmp_path)) as spool, capture_logs() as logs:
        (tmp_path / FILE_NAME).write_bytes(b"")
        spool.write(new_messages("new"), ())
        assert (spool.damaged, spool.problem, names(spool)[-1]) == (1, None, "new")
        assert logs[-1]["lost"] == 12_001 - spool.count > 0


def test_a_folder_that_cannot_be_made_again_is_reported_and_its_messages_still_go(tmp_path):
    with closing(opened(folder := tmp_path / "own", "a")) as spool:
        shutil.rmtree(folder)
        folder.touch()
        spool.write(new_messages("b"), ())
        assert "cannot write" in spool.problem
        assert names(spool) == ["a", "b"]
        folder.unlink()
        spool.write([], ())
        assert spool.problem is None
    with closing(opened(folder)) as spool:
        assert names(spool) == ["a", "b"]
