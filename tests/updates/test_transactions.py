"""Changes to a running agent, as an operator and a subscriber see them."""

import asyncio
import hashlib
import shutil
import signal
import threading
from itertools import count, pairwise

import pytest

from falconet.errors import StorageError
from falconet.supervisor.updates import revision_store
from falconet.supervisor.updates.revisions import RequestLog, Revision, RevisionHistory
from falconet.supervisor.updates.storage import HistoryFile, StoredState
from falconet.tasks import background
from rig import eventually, graphs
from rig.agents import has_ended
from rig.servers import WebServer, free_port
from rig.subscriber import Subscriber

pytestmark = pytest.mark.extended

OTHER_LABELS = ["rot", "grün", "blau"]


@pytest.fixture
def remote(tmp_path, clip):
    (tmp_path / "models").mkdir()
    return {"enabled": True, "model_dirs": ["models"], "media_dirs": [str(clip.parent)]}


def gaps(results, step=1):
    return [
        (a["frame"], b["frame"]) for a, b in pairwise(results) if b["frame"] - a["frame"] > step
    ]


def test_what_did_not_change_is_not_touched(
    start, heard, operator, remote, colours, clip, rtsp, own, broker
):
    own(rtsp.publish(clip))
    cameras = {
        "cam": {"url": clip, "fps": 1},
        "live": {"url": rtsp.url(), "fps": 5, "models": ["m"]},
    }
    agent = start(cameras=cameras, remote=remote)
    heard.wait("results/live/m")
    worker, before = agent.worker(), len(heard.all("results/cam/m"))

    added = operator.apply(
        {"models": {"n": colours}, "cameras": {"new": {"url": clip, "models": "n"}}}
    )
    assert (added["revision"], added["gaps_ms"]) == (1, {})
    assert [entry["key"] for entry in added["diff"]] == ["models.n", "cameras.new"]
    assert (
        heard.wait("results/new/n")[0]["revision"]
        == heard.wait("results/cam/n")[0]["revision"]
        == 1
    )
    swapped = operator.apply(
        {"models": {"n": {"labels": OTHER_LABELS}}, "agent": {"groups": ["north"]}}
    )
    assert swapped["revision"] == 2
    heard.more("results/cam/n", 2)
    for result in heard.all("results/cam/n"):
        labels = OTHER_LABELS if result["revision"] == 2 else graphs.COLOURS
        assert result["classes"][0]["label"] == labels[result["frame"] % 3]
    assert gaps(heard.all("results/cam/n"), step=25) == []
    assert heard.all("info")[-1]["groups"] == ["north"]
    operator.apply({"models": {"n": None}, "cameras": {"new": None, "live": {"fps": 2}}})

    assert agent.worker() == worker
    assert gaps(heard.all("results/cam/m")[before:], step=25) == []
    assert [state["state"] for state in heard.all("cameras/live")].count("streaming") == 1
    assert rtsp.log.read_text().count("is reading from path") == 1
    late = own(Subscriber(broker.port))
    assert late.wait("config/state")[0]["config"]["cameras"]["live"]["fps"] == 2
    late.more("stats")
    assert late.all("models/n") == late.all("cameras/new") == []


def test_a_failure_leaves_the_old_config_running(start, heard, operator, remote, colours, tmp_path):
    (tmp_path / "models/torn.onnx").write_text("half a copy")
    agent = start(remote=remote)
    heard.wait("results/cam/m")
    worker, state = agent.worker(), operator.state["config"]
    for model, cause in [
        ({"source": "models/torn.onnx"}, "is text, not a model"),
        ({"source": "models/none.onnx"}, "No such file"),
        ({"devices": ["vpu:1-2"]}, "vpu:1-2"),
        ({"labels": ["one"]}, "3 classes, but 1 labels"),
        ({"treshold": 1}, "models.m.treshold: unknown key; did you mean 'threshold'?"),
        (None, "unknown model"),
    ]:
        patch = {"models": {"m": model}, "cameras": {"cam": {"fps": 1, "models": ["m"]}}}
        assert cause in operator.refusal(patch)
    assert {result["revision"] for result in heard.more("results/cam/m", 5)} == {0}
    assert [status["state"] for status in heard.all("models/m")][-1:] == ["ready"]
    assert "failed" not in [status["state"] for status in heard.all("models/m")]
    assert (agent.worker(), operator.state["config"]) == (worker, state)
    assert operator.state["last"]["status"] == "rejected"


def test_repeats_stale_writers_dry_runs_and_rollbacks(start, heard, operator, remote, own, broker):
    agent = start(remote=remote)
    original = operator.state["config"]

    def fps(rate):
        return {"cameras": {"cam": {"fps": rate}}}

    dry = operator.ask("patch", fps(2), dry_run=True, id="one")
    assert (dry["status"], dry["revision"]) == ("dry_run", 0)
    assert dry["diff"] == [{"key": "cameras.cam.fps", "old": None, "new": 2}]
    operator.send("patch", fps(2), id="one", base_revision=0)
    assert operator.final("one", 2)["revision"] == 1
    assert "base_revision is 0, but 1 runs" in operator.refusal(fps(3), base_revision=0)
    burst = [operator.send("patch", fps(rate)) for rate in range(3, 8)]
    assert [operator.final(request)["revision"] for request in burst] == [2, 3, 4, 5, 6]
    assert operator.apply(fps("7.0"))["diff"] == []
    assert operator.ask("rollback")["revision"] == 5
    assert operator.ask("rollback", revision=2)["revision"] == 2
    assert "those kept are: 0, 1, 2" in operator.refusal(None, "rollback", revision=9)
    assert "must not be retained" in operator.refusal(fps(9), retain=True)
    operator.publish("patch", b"", retain=True)

    wanted = original | {"cameras": {"cam": original["cameras"]["cam"] | {"fps": 8}}}
    assert operator.ask("set", wanted, retain=True, id="desired")["revision"] == 7
    operator.apply(fps(10))
    agent.process.terminate()
    own(agent.again())
    assert operator.final("desired", 2).items() >= {"status": "applied", "repeated": True}.items()
    operator.send("patch", fps(2), id="one")
    assert operator.final("one", 3)["repeated"]
    assert (operator.state["revision"], operator.state["config"]["cameras"]["cam"]["fps"]) == (
        8,
        10,
    )
    assert heard.more("results/cam/m")[-1]["revision"] == 8
    assert operator.ask("rollback", revision="file")["status"] == "applied"
    assert operator.state["config"] == original


def test_the_later_writer_wins_and_sighup_takes_the_same_path(start, heard, operator, remote, own):
    agent = start(remote=remote)
    heard.wait("results/cam/m")
    operator.apply({"cameras": {"cam": {"fps": 2}}})

    def reload(change):
        agent.edit(change)
        seen = len(heard.all("config/result"))
        agent.process.send_signal(signal.SIGHUP)
        return eventually(
            lambda: [a for a in heard.all("config/result")[seen:] if a["status"] != "pending"]
        )[0]

    untouched = reload(lambda config: config["mqtt"].update(prefix="elsewhere"))
    assert (untouched["revision"], untouched["restart_needed"]) == (1, ["mqtt"])
    bad = reload(lambda config: config["cameras"]["cam"].update(fps="fast"))
    assert (bad["status"], bad["revision"]) == ("rejected", 1)
    assert "line " in bad["error"]
    good = reload(
        lambda config: (config["cameras"]["cam"].update(fps=4), config["mqtt"].pop("prefix"))
    )
    assert good["diff"] == [{"key": "cameras.cam.fps", "old": 2, "new": 4}]
    assert operator.apply({"cameras": {"cam": {"fps": 6}}})["revision"] == 3
    off = reload(lambda config: config["remote"].update(enabled=False))
    assert off["diff"] == [{"key": "cameras.cam.fps", "old": 6, "new": 4}]
    assert "remote changes are off" in operator.refusal({"cameras": {"cam": None}})

    agent.process.terminate()
    agent.edit(lambda config: config["cameras"]["cam"].update(fps=12))
    own(agent.again())
    eventually(lambda: operator.state["revision"] == 5)
    assert (operator.state["config"]["cameras"]["cam"]["fps"], operator.state["remote"]) == (
        12,
        "off",
    )


def test_a_long_download_answers_pending_and_has_a_limit(
    start, heard, operator, remote, colours, own
):
    content, go = colours["source"].read_bytes(), threading.Event()

    def respond(request):
        go.wait(60)
        request.reply(body=content if "small" in request.path else bytes(2 << 20))

    web = own(WebServer(respond))
    start(remote=remote | {"max_download_mb": 1})
    heard.wait("results/cam/m")
    model = {"source": f"{web.url}/small.onnx", "sha256": hashlib.sha256(content).hexdigest()}
    first = operator.send("patch", {"models": {"m": model}})
    second = operator.send(
        "patch", {"models": {"m": {"source": f"{web.url}/large.onnx", "sha256": "0" * 64}}}
    )
    assert eventually(lambda: operator.answers(first))[0]["status"] == "pending"
    assert (
        eventually(lambda: operator.answers(second))[0]["reason"]
        == "an earlier change is under way"
    )
    assert heard.more("results/cam/m")[-1]["revision"] == 0
    go.set()
    assert operator.final(first)["status"] == "applied"
    assert "over the download limit of 1 MiB" in operator.final(second)["error"]


def test_an_exclusive_device_that_holds_one_model(
    start, heard, operator, remote, toys, tmp_path, colours
):
    shutil.copy(colours["source"], tmp_path / "models/poison.onnx")
    toys.set("ipu:A-0", holds=1)
    start(models={"m": toys.model("ipu:A-0")}, remote=remote, env=toys.env)
    heard.wait("results/cam/m")

    swap = operator.apply({"models": {"m": {"labels": OTHER_LABELS}}})
    assert swap["gaps_ms"]["m"] > 0
    assert heard.more("results/cam/m")[-1]["classes"][0]["label"] in OTHER_LABELS
    assert "out of memory" in operator.refusal({"models": {"n": toys.model("ipu:A-0")}})
    failed = operator.ask("patch", {"models": {"m": {"source": "models/poison.onnx"}}})
    assert (failed["status"], failed["revision"]) == ("rejected", 1)
    assert failed["gaps_ms"]["m"] > 0
    assert heard.more("results/cam/m", 3)[-1]["revision"] == 1
    assert heard.all("models/m")[-1]["state"] == "ready"


def test_a_device_that_refuses_is_not_hidden_by_the_fallback(start, heard, operator, remote, toys):
    toys.set("npu:0", refuses="no such operator")
    toys.set("gpu:0")
    start(models={"m": toys.model("gpu:0")}, remote=remote | {"prepare_seconds": 15}, env=toys.env)
    heard.wait("results/cam/m")
    assert "no such operator" in operator.refusal(
        {"models": {"m": {"devices": ["npu"], "fallback": ["gpu"]}}}
    )


def test_workers_that_crash_loop_are_rolled_back(
    start, heard, operator, remote, toys, tmp_path, colours
):
    shutil.copy(colours["source"], tmp_path / "models/fragile.onnx")
    toys.set("npu:0")
    start(models={"m": toys.model("npu:0")}, remote=remote, env=toys.env)
    heard.wait("results/cam/m")
    operator.apply({"cameras": {"away": {"url": f"rtsp://127.0.0.1:{free_port()}/cam"}}})
    heard.state("cameras/away", "down")
    assert (
        operator.apply({"models": {"m": {"source": "models/fragile.onnx"}}}, id="bad")["revision"]
        == 2
    )
    undone = operator.final("bad", 2)
    assert (undone["status"], undone["revision"], undone["failed"]) == ("rolled_back", 1, 2)
    assert undone["restore"].startswith("run: falconet config rollback 2 --only-undone")
    assert "keeps dying" in undone["error"]
    assert heard.more("results/cam/m")[-1]["revision"] == 1
    assert "away" in operator.state["config"]["cameras"]


def test_an_agent_that_crash_loops_is_rolled_back(start, heard, operator, remote, own):
    agent = start(remote=remote)
    heard.wait("config/state")
    operator.apply({"cameras": {"cam": {"fps": 2}}}, id="bad")
    for sign in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        assert operator.state["revision"] == 1
        seen = len(heard.all("config/state"))
        agent.process.send_signal(sign)
        agent = own(agent.again())
        heard.wait("config/state", seen + 1)
    eventually(lambda: operator.answers("bad")[-1]["status"] == "rolled_back")
    assert operator.state["revision"] == 0


def test_a_trial_ends(start, heard, operator, remote):
    start(remote=remote | {"trial_seconds": 1})
    heard.wait("config/state")
    operator.apply({"cameras": {"cam": {"fps": 2}}})
    eventually(
        lambda: [state["trial"] for state in heard.all("config/state")][-2:] == [True, False]
    )


def test_bad_messages_and_floods_are_refused_and_harm_nothing(start, heard, operator, remote):
    start(remote=remote)
    heard.wait("results/cam/m")
    operator.publish("patch", '{"id": "deep", "config": ' + "[" * 50_000)
    assert "nested deeper" in operator.final("deep")["error"]
    assert "over the limit of 1 MiB" in operator.refusal({"x": "x" * (2 << 20)})
    operator.publish("set", b"\xff")
    assert "not JSON" in operator.final(None)["error"]
    for number in range(400):
        heard.client.publish("falconet/box/config/patch", f'{{"id": "f{number}", "config": {{}}}}')
    eventually(
        lambda: any("too many messages" in str(a["error"]) for a in heard.all("config/result"))
    )
    for attempt in count():  # in the flood's wake, a refusal may be only counted
        heard.more("stats")
        if any(answer["status"] == "applied" for answer in operator.answers("after")):
            break
        operator.send("patch", {}, id="after")
        assert attempt < 120
    assert heard.more("stats")[-1]["config"]["refused"] > 3
    assert heard.more("results/cam/m")


def test_a_load_that_never_ends_is_ended(start, heard, operator, remote, toys):
    toys.set("ipu:A-0")
    start(models={"m": toys.model("ipu:A-0")}, remote=remote | {"prepare_seconds": 2}, env=toys.env)
    heard.wait("results/cam/m")
    stuck = toys.worker("ipu:A-0")
    toys.set("ipu:A-0", compiling="idle")
    request = operator.send("patch", {"models": {"n": toys.model("ipu:A-0")}})
    eventually(lambda: has_ended(stuck))
    toys.set("ipu:A-0")
    assert "not ready within" in operator.final(request)["error"]
    assert heard.more("results/cam/m")


def test_a_later_change_does_not_hide_a_crash_loop(
    start, heard, operator, remote, toys, tmp_path, colours
):
    shutil.copy(colours["source"], tmp_path / "models/fragile.onnx")
    toys.set("npu:0")
    start(models={"m": toys.model("npu:0")}, remote=remote, env=toys.env)
    heard.wait("results/cam/m")
    operator.apply({"models": {"m": {"source": "models/fragile.onnx"}}}, id="bad")
    heard.state("models/m", "failed")
    operator.apply({"cameras": {"cam": {"priority": 2}}})
    assert operator.final("bad", 2)["revision"] == 0


def test_new_rules_hold_at_once(start, heard, operator, remote, clip, tmp_path, colours):
    shutil.copy(colours["source"], tmp_path / "models/other.onnx")
    agent = start(remote=remote | {"enabled": False})
    wanted = operator.state["config"]
    wanted["models"]["m"]["source"] = "models/other.onnx"
    assert "are off" in operator.refusal(wanted, "set", retain=True, id="waiting")

    def reload(change):
        agent.edit(change)
        agent.process.send_signal(signal.SIGHUP)

    reload(lambda config: config["remote"].update(enabled=True))
    assert operator.final("waiting", 2)["status"] == "applied"
    reload(lambda config: config["remote"].update(model_dirs=[]))
    eventually(lambda: operator.state["config"]["models"]["m"]["source"] == str(colours["source"]))
    reload(
        lambda config: (
            config["remote"].update(enabled=False),
            config["models"]["m"].update(source="none"),
        )
    )
    eventually(lambda: operator.state["remote"] == "off")
    assert operator.state["last"]["status"] == "rejected"


def test_a_disk_that_hangs_while_the_file_is_looked_for_stops_nothing(tmp_path, monkeypatch):
    asked, answers = threading.Event(), threading.Event()
    monkeypatch.setattr(revision_store, "FILE_CHECK_SECONDS", 0.01)
    monkeypatch.setattr(HistoryFile, "is_missing", lambda _: asked.set() or answers.wait(10))

    async def run():
        stored, news = revision_store.RevisionStore(tmp_path, None, dict), asyncio.Event()
        await stored.save(StoredState(requests=RequestLog(counter=1)))
        await stored.restore_file()
        assert not asked.is_set()
        async with background(stored.watch_file(news)):
            assert await asyncio.to_thread(asked.wait, 10)
            answers.set()
            await asyncio.wait_for(news.wait(), 10)

    asyncio.run(run())


def test_a_write_that_timed_out_does_not_replace_a_later_one(tmp_path, monkeypatch):
    disk_is_back, finished, write = threading.Event(), threading.Semaphore(0), HistoryFile.write
    old = RevisionHistory().after_start({}, True)
    rejected = StoredState(old.with_new_revision(Revision(config={"n": 1})))

    def slow_write(file, state):
        if state == rejected:
            disk_is_back.wait(10)
        write(file, state)
        finished.release()

    monkeypatch.setattr(revision_store, "DISK_SECONDS", 0.2)
    monkeypatch.setattr(HistoryFile, "write", slow_write)

    async def run():
        store = revision_store.RevisionStore(tmp_path, None, dict)
        with pytest.raises(StorageError, match="does not answer"):
            await store.save(rejected)
        await store.save_or_log(StoredState(old))

    asyncio.run(run())
    disk_is_back.set()
    assert all(finished.acquire(timeout=10) for _ in range(2))
    assert HistoryFile(tmp_path).read() == StoredState(old)


BROKEN_SWITCH = """
import os
if os.path.exists(os.environ["BREAK_SWITCH"]):
    os.unlink(os.environ["BREAK_SWITCH"])
    from falconet.supervisor.updates.transaction import Transaction
    Transaction.commit = None
"""


def test_a_stored_revision_is_not_rejected_if_the_switch_has_a_bug(
    start, heard, operator, remote, own, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(BROKEN_SWITCH)
    (tmp_path / "once").touch()
    env = {"PYTHONPATH": str(tmp_path), "BREAK_SWITCH": str(tmp_path / "once")}
    agent = start(remote=remote, env=env)
    heard.wait("results/cam/m")
    request = operator.send("patch", {"cameras": {"cam": {"fps": 2}}})
    assert agent.process.wait(60) != 0
    assert "transaction.commit" in agent.log
    (log,) = agent.config.parent.glob(f"{agent.config.stem}.*.log")
    log.write_text("")  # the rig takes any traceback for a failure
    own(agent.again())
    assert operator.final(request)["status"] == "applied"
    assert "rejected" not in [answer["status"] for answer in operator.answers(request)]
    assert heard.more("results/cam/m")[-1]["revision"] == 1


def test_a_deleted_state_folder_loses_no_change(start, heard, operator, remote, own, state_dir):
    agent = start(remote=remote)
    heard.wait("config/state")
    operator.apply({"cameras": {"cam": {"fps": 2}}})
    folder = state_dir / "agents/box"

    def is_noticed():
        # More than once, as the change's own last write may make the file without a word.
        if not (noticed := "the stored config was deleted, and is written again" in agent.log):
            (folder / "config.json").unlink(missing_ok=True)
        return noticed

    eventually(is_noticed)

    agent.process.suspend()
    shutil.rmtree(state_dir)
    state_dir.touch()
    agent.process.resume()
    assert "will lose remote changes" in eventually(lambda: operator.state["problem"])
    state_dir.unlink()
    eventually(lambda: operator.state["problem"] is None)

    agent.process.suspend()
    shutil.rmtree(state_dir)
    agent.process.terminate()
    agent.process.resume()
    own(agent.again())
    heard.wait("info", len(heard.all("info")) + 1)
    assert heard.more("results/cam/m", 2)[-1]["revision"] == 1
