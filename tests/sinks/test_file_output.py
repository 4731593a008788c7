"""The file output."""

import json
import os
import shutil

import pytest

from falconet.errors import OutputError
from falconet.sinks import file as file_output
from falconet.sinks.file import why_unwritable
from sinks.scenarios import delivering, event, problem, send


def numbers(*files):
    return [json.loads(line)["n"] for file in files for line in file.read_text().splitlines()]


def test_half_a_line_does_not_spoil_the_next(run_output, tmp_path):
    (file := tmp_path / "events.jsonl").write_text('{"n":0}\n{"n"')
    run_output(delivering([1], kind="alert", message="a\nb"), file=file, send=["alerts"])
    run_output(delivering([2]), file=file, send=["alerts"])
    *before, last = file.read_text().splitlines()
    assert before == ['{"n":0}', '{"n"']
    assert json.loads(last) == event(1, "alert", message="a\nb")


def test_the_file_may_be_moved_truncated_or_deleted(run_output, tmp_path):
    file, moved, copied = (tmp_path / name for name in ("events", "events.1", "events.2"))

    async def scenario(sink):
        await delivering([1])(sink)
        file.rename(moved)
        await delivering([2])(sink)
        shutil.copy(file, copied)
        os.truncate(file, 0)
        await delivering([3])(sink)
        assert [numbers(each) for each in (moved, copied, file)] == [[1], [2], [3]]
        file.unlink()
        await delivering([4])(sink)

    assert run_output(scenario, file=file)["delivered"] == 4
    assert numbers(file) == [4]


def test_the_newest_events_stay_within_the_limit(run_output, tmp_path):
    (link := tmp_path / "link").symlink_to(file := tmp_path / "events")
    run_output(delivering(range(500)), file=link, max_mb=0.01)
    parts = [tmp_path / "events.old", file]
    assert numbers(*parts) == list(range(numbers(*parts)[0], 500))
    assert 5000 < sum(part.stat().st_size for part in parts) <= 0.01 * (1 << 20)
    assert link.is_symlink()
    with pytest.raises(ExceptionGroup) as raised:
        run_output(delivering(range(500)), once=True, file=link, max_mb=0.01)
    assert raised.group_contains(OutputError, match="do not fit; increase max_mb")


def test_events_wait_for_a_missing_folder(run_output, tmp_path, monkeypatch):
    monkeypatch.setattr(file_output, "MAX_WAITING_LINES", 3)
    file = tmp_path / "late/events"

    async def scenario(sink):
        await problem(sink, f"output out is down: cannot write {file}: No such file or directory")
        send(sink, range(5))
        file.parent.mkdir()
        await sink.flush()

    counters = run_output(scenario, file=file)
    assert (numbers(file), counters["dropped"]["events"]) == ([0, 1, 2], 2)
    assert counters["problem"] == "output out has dropped messages: its queue is full"


@pytest.mark.parametrize(("path", "cause"), [("/dev/full", "No space"), (".", "Is a directory")])
def test_once_fails_at_the_first_error(run_output, path, cause):
    async def scenario(sink):
        with pytest.raises(OutputError, match=f"output out: cannot write .*: {cause}"):
            await delivering([1])(sink)

    run_output(scenario, once=True, file=path)


def test_a_path_is_checked_without_creating_it(tmp_path):
    (tmp_path / "plain").touch()
    assert why_unwritable(tmp_path / "new") is why_unwritable(tmp_path / "plain") is None
    assert why_unwritable(tmp_path / "a/b") == f"the folder {tmp_path}/a does not exist"
    assert why_unwritable(tmp_path) == f"{tmp_path} is a folder"
    assert why_unwritable(tmp_path / "plain/b").endswith("Not a directory")
    assert [path.name for path in tmp_path.iterdir()] == ["plain"]
