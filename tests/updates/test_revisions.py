import random

import pytest

from falconet.errors import StorageError
from falconet.supervisor.updates.revisions import (
    MAX_ANSWERS,
    MAX_REVISIONS,
    FileRead,
    RequestLog,
    Revision,
    RevisionHistory,
)
from falconet.supervisor.updates.storage import HistoryFile, StoredState

FILE, EDITED = {"cameras": {"a": {}}}, {"cameras": {"b": {}}}

# As the first release with remote changes stores it.
FORMAT_1 = """{"format":1,"current":1,"highest":1,"revisions":{
"0":{"config":{"cameras":{"a":{}}},"foreign":[],"request":null,"by_message":false,"previous":null,"proven":true},
"1":{"config":{"models":{"m":{}}},"foreign":["models/m"],"request":"x","by_message":true,"previous":0,"proven":false}},
"file":{"cameras":{"a":{}}},"file_failed":false,"came_from":null,"crashes":0,"running":true,"counter":7,
"answers":[{"is_set":true,"answer":{"id":"x","status":"applied","revision":1,"error":null}}],
"retained":"x","begun":null,"interruptions":0,"last":null,"told":true}"""


def answer(request):
    return {"id": request, "status": "applied", "revision": 1, "error": None}


def started():
    return RevisionHistory().after_start(FILE, True)


def patched():
    return started().with_new_revision(Revision(config={"n": 1}, by_message=True))


def drawn():
    return started().with_new_revision(Revision(config={"n": 1}, drawn=True))


def edited():
    return started().after_reading(EDITED, True, FileRead.RELOAD)


def edit_failed():
    return edited().after_failed_probation(0)


def edit_rolled_back_by_message():
    return edited().after_requested_rollback(0)


@pytest.mark.parametrize(
    ("history", "file", "remote_enabled", "wins_at_start", "wins_at_reload"),
    [
        (started, FILE, False, False, False),
        (patched, FILE, True, False, False),
        (patched, EDITED, True, True, True),
        (patched, FILE, False, True, True),
        (drawn, FILE, False, False, False),
        (drawn, EDITED, False, True, True),
        (edit_failed, EDITED, True, False, True),
        (edit_failed, EDITED, False, False, True),
        (edit_failed, {"cameras": {}}, True, True, True),
        (edit_rolled_back_by_message, EDITED, True, False, False),
        (edit_rolled_back_by_message, EDITED, False, True, True),
    ],
)
def test_the_later_writer_wins(history, file, remote_enabled, wins_at_start, wins_at_reload):
    before = history()
    after_start = before.after_start(file, remote_enabled)
    after_reload = before.after_reading(file, remote_enabled, FileRead.RELOAD)
    assert after_start.revision.config == (file if wins_at_start else before.revision.config)
    assert after_reload.revision.config == (file if wins_at_reload else before.revision.config)


def test_the_file_is_revision_0_until_the_first_change():
    assert started().after_start(EDITED, False).current == 0


def test_only_crashes_under_probation_are_counted():
    crashed = patched().after_start(FILE, True).after_start(FILE, True)
    assert crashed.probation.crashes == 2
    assert crashed.after_clean_stop().after_start(FILE, True).probation.crashes == 2
    assert crashed.after_passed_probation().after_start(FILE, True).probation.crashes == 0


def test_a_rollback_that_fails_returns_to_where_it_came_from():
    good = patched().with_new_revision(Revision(config={"n": 2})).after_passed_probation()
    assert good.after_requested_rollback(1).rollback_candidates(True) == [2, 0]


def test_a_good_revision_is_always_kept():
    rng, history = random.Random(1), started()
    for step in range(2000):
        if (draw := rng.random()) < 0.02:
            history = history.after_passed_probation()
        elif draw > 0.1:
            history = history.with_new_revision(Revision(config={"n": step}))
        elif not history.revision.proven:
            history = history.after_failed_probation(history.rollback_candidates(True)[0])
        assert len(history.revisions) <= MAX_REVISIONS
        reachable = [history.current, *history.rollback_candidates(True)]
        assert any(history.revisions[number].proven for number in reachable)


def test_the_retained_set_is_never_forgotten():
    requests = RequestLog().with_retained("kept").with_answer(answer("kept"), is_set=True)
    for number in range(3 * MAX_ANSWERS):
        requests = requests.with_answer(answer(number), is_set=number % 2 == 0)
    assert requests.answer_to("kept")
    assert (requests.answer_to(0), len(requests.answers)) == (None, 2 * MAX_ANSWERS + 1)


def test_format_1_is_read_and_written_unchanged(tmp_path):
    (tmp_path / "config.json").write_text(FORMAT_1)
    file = HistoryFile(tmp_path)
    file.write(state := file.read())
    assert file.path.read_text() == FORMAT_1.replace("\n", "")
    assert state.history.revision.untrusted == ("models/m",)
    assert state.history.after_start(FILE, True).probation.crashes == 1
    assert (state.requests.counter, state.requests.unsent) == (7, None)


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "current": 5}', b"[]", b"\0" * 99])
def test_damage_costs_only_the_last_write(tmp_path, damage):
    file = HistoryFile(tmp_path / "box")
    file.write(StoredState(patched()))
    file.write(StoredState(edited()))
    assert file.path.stat().st_mode & 0o077 == 0
    file.path.write_bytes(damage)
    assert file.read() == StoredState(patched())


def test_a_later_format_is_left_alone(tmp_path):
    (tmp_path / "config.json").write_text('{"format": 2}')
    file = HistoryFile(tmp_path)
    assert file.read() == StoredState()
    with pytest.raises(StorageError, match="later release"):
        file.write(StoredState(patched()))
    assert file.path.read_text() == '{"format": 2}'
