"""Detections, tolerated failures, `fleet rollback` and diagnostics, on real agents with detectors."""

import itertools
import json
import os
import re
import signal
import subprocess

import numpy as np
import pytest

from falconet.tools.remote.signing import next_counter, read_private_key, sign
from released.write_fixtures import install
from rig import ROOT, eventually, graphs, media, need
from rig.agents import COMMAND
from rig.fleet import PASSWORD, Fleet, outcomes, write_key
from rig.servers import free_port
from rig.toy_devices import ToyDevices

A, B, NIGHT = "day-1", "day-2", "a-night"
SECRET = "Hunter2x"
RELEASE = "e810837"
_numbers = itertools.count(2)


def harmless_patch():
    return {"cameras": {"cam": {"priority": next(_numbers)}}}


def model_patch(name):
    return {"models": {"m": {"source": f"../{name}.onnx"}}}


def write_detectors(folder):
    graphs.blob_model(folder / "good.onnx")
    boxes = np.array(
        [[[x, y, x + 6, y + 6, 0.9, 0] for x in range(0, 60, 10) for y in (0, 20, 40)]]
    )
    graphs.constant_model(folder / "noisy.onnx", {"boxes": boxes})
    graphs.constant_model(folder / "blind.onnx", {"boxes": boxes * [1, 1, 1, 1, 0, 0]})


def start(fleet, name, clip, groups, env=None, cameras=None, **remote):
    models = {
        "m": {"source": fleet.folder / "good.onnx", "labels": ["box"], "backend": "onnxruntime"}
    }
    remote = {"enabled": True, "model_dirs": [str(fleet.folder)]} | remote
    cameras = {"cam": {"url": clip, "fps": 5}} | (cameras or {})
    fleet.start(name, models, cameras, groups, env, remote=remote)


def until_usual(fleet, name, label="box", watch=1):
    """Until a rollout can judge it. On a busy machine, the first buckets of a past are long."""

    def is_usual():
        model = fleet.heard.more(f"{name}/stats")[-1]["cameras"]["cam"]["models"]["m"]
        labels = (model["detections"]["past"] or {"labels": {}})["labels"]
        return label in labels and labels[label]["lull"] < 2 * watch

    eventually(is_usual, 120)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A and B always see a box. B takes only signed messages, and has a camera that is down."""
    folder = tmp_path_factory.mktemp("detectors")
    fleet = Fleet(folder, [A, B, NIGHT])
    write_detectors(folder)
    day = media.square_clip(folder / "day.mp4", [40] * 50, (255, 255, 255))
    night = media.square_clip(folder / "night.mp4", [None] * 50)
    public = write_key(folder / "key")
    fleet.key = ("--key", folder / "key")
    fleet.everybody = ("--group", "all", *fleet.key, "--watch", 1)
    down = {"down": {"url": f"rtsp://admin:${{SECRET}}@127.0.0.1:{free_port()}/live"}}
    try:
        start(fleet, A, day, ["all"], cameras={"own": {"url": str(day), "enabled": False}})
        start(
            fleet, B, day, ["all"], {"SECRET": SECRET}, down, public_keys=public, diagnostics=True
        )
        start(fleet, NIGHT, night, ["all", "night"], diagnostics=True)
        fleet.until_running()
        yield fleet
    finally:
        fleet.stop()


@pytest.fixture
def fleet(shared):
    yield shared
    for name in shared.agents:
        shared.send(name, "set", None, retain=True)
        shared.plug(name)


def roll_back(fleet, *flags):
    done = fleet.run("fleet", "rollback", "--json", *flags)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def evidence(report):
    return {name: own["detections"]["evidence"] for name, own in report["agents"].items()}


@pytest.mark.extended
@pytest.mark.parametrize(
    ("model", "failure"),
    [
        ("blind", "detections of box fell away: model m on camera cam sees 0 at a time"),
        ("noisy", "detections exploded: model m on camera cam sees 18 at a time, and saw 1 when"),
    ],
)
def test_a_bad_model_stops_at_a_canary_that_sees_something(fleet, model, failure):
    until_usual(fleet, A)
    before = fleet.revisions()
    status, report, said = fleet.roll_out(model_patch(model), *fleet.everybody, "--tolerate", 2)
    assert (status, outcomes(report)) == (2, {A: "rolled_back", B: "untouched", NIGHT: "untouched"})
    assert report["failure"].startswith(f"{A}: {failure}")
    assert "--detections ignore" in said
    eventually(lambda: fleet.revisions() == before)


@pytest.mark.extended
def test_a_good_change_passes_and_is_undone_once_also_on_an_offline_agent(fleet):
    until_usual(fleet, A)
    until_usual(fleet, B)
    before = fleet.revisions()
    status, report, said = fleet.roll_out({"models": {"m": {"threshold": 0.3}}}, *fleet.everybody)
    assert (status, evidence(report)) == (0, {A: "usual", B: "usual", NIGHT: "none"}), said
    assert f"{NIGHT}: no evidence on detections: its cameras see too little" in said

    fleet.unplug(B)
    status, undone = roll_back(fleet, report["rollout"], *fleet.key)
    assert (status, outcomes(undone)) == (0, {A: "rolled_back", B: "waiting", NIGHT: "rolled_back"})
    fleet.plug(B)
    eventually(lambda: fleet.revisions() == before)
    status, undone = roll_back(fleet, report["rollout"], *fleet.key)
    assert (status, set(outcomes(undone).values())) == (0, {"untouched"})


@pytest.mark.extended
def test_a_killed_rollout_is_listed_and_undone_only_by_name(fleet):
    before = fleet.revisions()
    rollout = fleet.begin(harmless_patch(), *fleet.everybody, "--canary", A, "--watch", 2)
    rollout.says(f"{A}: applied")
    rollout.process.kill()
    eventually(lambda: fleet.revisions()[A] != before[A])
    unnamed = fleet.run("fleet", "rollback", *fleet.key)
    assert (unnamed.returncode, fleet.revisions()[A] != before[A]) == (2, True)
    newest = re.search(r"(rollout-\S+)  agents: 1", unnamed.stderr)[1]
    rollout.says(f"this is {newest}")
    status, report = roll_back(fleet, newest, *fleet.key)
    assert (status, outcomes(report)[A]) == (0, "rolled_back")
    eventually(lambda: fleet.revisions() == before)


@pytest.mark.extended
def test_a_tolerated_agent_is_rolled_back_alone(fleet):
    before = fleet.revisions()
    rollout = fleet.begin(harmless_patch(), *fleet.everybody, "--watch", 2, "--tolerate", 1)
    rollout.says(f"{NIGHT}: applied")
    fleet.agents[NIGHT].worker().kill()
    fleet.heard.more(f"{NIGHT}/stats", 3)
    with_worker = eventually(lambda: fleet.agents[NIGHT].children("falconet_drivers.worker"))
    with_worker[0].kill()  # in case the first death came before the first `stats` of the window
    status, report, said = rollout.end()
    assert (status, outcomes(report)) == (4, {A: "changed", B: "changed", NIGHT: "rolled_back"}), (
        said
    )
    assert (report["failure"], bool(report["agents"][NIGHT]["failure"])) == (None, True)
    eventually(lambda: fleet.revisions()[NIGHT] == before[NIGHT])
    assert fleet.revisions()[A] != before[A]


@pytest.mark.extended
def test_findings_and_log_come_without_the_secret(fleet):
    fleet.agents[B].logged("refused")
    doctor = fleet.run("fleet", "doctor", "--agent", B, *fleet.key)
    assert doctor.returncode == 2, doctor.stderr
    for line in ("fault    camera down: ", "ok       model m: is ready on cpu", "ok       disk: "):
        assert line in doctor.stdout
    log = fleet.run("fleet", "log", "--agent", B, *fleet.key, "--lines", 1000, "--json")
    assert any(line.get("camera") == "down" for line in json.loads(log.stdout))
    heard = b"".join(message.payload for message in fleet.heard.messages).decode()
    assert SECRET not in heard
    assert PASSWORD not in heard


@pytest.mark.extended
def test_diagnostics_need_the_file_s_consent_and_a_fresh_signature(fleet):
    key, boot_id = read_private_key(fleet.key[1]), fleet.heard.all(f"{B}/info")[-1]["boot_id"]

    def error(payload, name=B):
        count = len(fleet.heard.all(f"{name}/diagnostics/log/result"))
        fleet.heard.client.publish(f"falconet/{name}/diagnostics/log/get", payload, 1)
        answer = fleet.heard.wait(f"{name}/diagnostics/log/result", count + 1)[-1]
        assert ("lines" in answer) != ("error" in answer)
        return answer.get("error", "")

    def signed(what="log", **fields):
        topic = f"falconet/{B}/diagnostics/{what}/get"
        return sign({"boot_id": boot_id} | fields, topic, next_counter(0), key)

    assert "set remote.diagnostics" in error("{}", A)
    assert error("{}", NIGHT) == ""
    assert "only signed" in error("{}")
    assert error(first := signed()) == ""
    assert "is old" in error(first)
    assert "has restarted" in error(signed(boot_id="earlier"))
    assert "another agent or action" in error(signed("doctor"))
    assert "matches none" in error(signed(lines=1).replace(b'lines\\":1', b'lines\\":2'))


@pytest.mark.long
def test_require_stops_in_a_quiet_night_and_ignore_lets_a_blind_model_pass(fleet):
    flags = ("--group", "night", "--detections", "require")
    status, report, _ = fleet.roll_out(model_patch("blind"), *flags)
    assert (status, report["failure"]) == (
        2,
        f"{NIGHT}: no evidence on detections: its cameras see too little",
    )
    status, report, _ = fleet.roll_out(
        model_patch("blind"), *fleet.everybody, "--detections", "ignore"
    )
    assert (status, set(outcomes(report).values())) == (0, {"changed"})
    assert roll_back(fleet, report["rollout"], *fleet.key)[0] == 0


@pytest.mark.long
def test_rejections_count_as_failures(fleet):
    patch = {"cameras": {"own": {"fps": 3}}}
    status, report, _ = fleet.roll_out(patch, *fleet.everybody, "--tolerate", 1)
    assert (status, outcomes(report)[A]) == (2, "untouched")
    status, report, _ = fleet.roll_out(patch, *fleet.everybody, "--tolerate", 2)
    assert (status, outcomes(report)) == (4, {A: "changed", B: "rejected", NIGHT: "rejected"})


@pytest.mark.long
def test_rollouts_are_undone_newest_first_and_a_waiting_set_is_withdrawn(fleet):
    before = fleet.revisions()
    first = fleet.roll_out(harmless_patch(), *fleet.everybody)[1]["rollout"]
    fleet.unplug(B)
    second = fleet.roll_out(harmless_patch(), *fleet.everybody)[1]["rollout"]
    listed = json.loads(fleet.run("fleet", "list", "--json").stdout)
    assert {own["agent"]: own["rollout"] for own in listed} == {A: second, B: first, NIGHT: second}

    changed = fleet.revisions()
    status, report = roll_back(fleet, first, *fleet.key)
    assert (status, report["agents"][A]["reason"]) == (3, f"undo {second} first")
    status, report = roll_back(fleet, second, "--dry-run", *fleet.key)
    assert (status, set(outcomes(report).values())) == (0, {"would_change"})
    assert fleet.revisions() == changed

    assert set(outcomes(roll_back(fleet, second, *fleet.key)[1]).values()) == {"rolled_back"}
    eventually(lambda: fleet.heard.all(f"{B}/config/set")[-1] == "")
    assert outcomes(roll_back(fleet, first, *fleet.key)[1])[B] == "waiting"
    status, report, _ = fleet.roll_out(
        {"cameras": {"cam": {"fps": 4}}}, *fleet.everybody, "--dry-run"
    )
    assert "a rollback" in report["agents"][B]["reason"]
    fleet.plug(B)
    eventually(lambda: fleet.revisions() == before)


@pytest.mark.long
def test_a_later_change_by_hand_is_not_undone(fleet):
    rollout = fleet.roll_out(harmless_patch(), "--group", "night")[1]["rollout"]
    fleet.send(NIGHT, "patch", {"id": "by-hand", "config": harmless_patch()})
    eventually(lambda: fleet.state(NIGHT)["last"]["id"] == "by-hand")
    changed = fleet.revisions()
    status, report = roll_back(fleet, rollout, "--group", "night")
    assert (status, outcomes(report), fleet.revisions()) == (3, {NIGHT: "unknown"}, changed)


@pytest.mark.long
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rollback", "yesterday"], "a rollout's ID is"),
        (["rollback", "rollout-20200101.000000.abcd", "--skip", B], "no agent has rollout-2020"),
        (["rollback", "--skip", B], "name the rollout to undo"),
        (["rollback"], f"{B} takes only signed messages"),
        (["doctor", "--agent", A], "set remote.diagnostics"),
        (["log", "--agent", B], "give --key"),
        (["log", "--agent", "nobody"], "holds nothing at falconet/nobody/info"),
    ],
)
def test_mistakes(fleet, arguments, message):
    done = fleet.run("fleet", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.long
def test_a_rollout_that_is_killed_while_a_model_loads(tmp_path, own, colours, clip):
    fleet, toys = own(Fleet(tmp_path, [A])), ToyDevices(tmp_path / "toys", colours)
    toys.set("npu:0")
    cameras = {"cam": {"url": clip, "fps": 4}}
    fleet.start(A, {"m": toys.model("npu:0")}, cameras, ["all"], toys.env, remote={"enabled": True})
    fleet.until_running()
    assert fleet.roll_out(harmless_patch(), "--group", "all")[0] == 0
    toys.set("npu:0", compiling="idle")
    rollout = fleet.begin({"models": {"m": {"threshold": 0.01}}}, "--group", "all")
    rollout.says(f"{A}: pending")
    rollout.process.send_signal(signal.SIGKILL)
    name = re.search(r"this is (\S+)", rollout.said)[1]
    asked = len(fleet.heard.all(f"{A}/config/patch"))
    command = [*COMMAND, "fleet", "rollback", name, *fleet.flags]
    with subprocess.Popen(command, env=os.environ | fleet.env) as rollback:
        fleet.heard.wait(f"{A}/config/patch", asked + 1)
        toys.set("npu:0")
        assert rollback.wait(120) == 0
    eventually(lambda: (fleet.state(A)["revision"], fleet.state(A)["revisions"]) == (1, [0, 1, 2]))


@pytest.mark.long
def test_fastestdet_on_real_footage(tmp_path, own, data):
    fleet, models = own(Fleet(tmp_path, [A, B])), {"m": {"source": data / "models/FastestDet.onnx"}}
    cameras = {"cam": {"url": data / "pets/S2L1.avi", "fps": 2}}
    for name in (A, B):
        fleet.start(name, models, cameras, ["all"], interval=1, remote={"enabled": True})
    fleet.until_running()
    for threshold, failure in ((0.99, "person fell away"), (0.01, "exploded"), (0.6, "None")):
        until_usual(fleet, A, "person", 4)
        patch = {"models": {"m": {"threshold": threshold}}}
        _, report, said = fleet.roll_out(patch, "--group", "all", "--watch", 4, "--canary", A)
        assert failure in str(report["failure"]), said
    assert evidence(report) == {A: "usual", B: "usual"}


@pytest.mark.long
def test_an_agent_of_the_last_release_in_the_same_fleet(tmp_path, own, monkeypatch):
    found = subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=ROOT, capture_output=True)
    need(found.returncode == 0, "needs the repository's history")
    pytest.importorskip("lap", reason="that release needs: pip install lap")
    (tmp_path / "release").mkdir()
    fleet, old = own(Fleet(tmp_path, [A, "a-old"])), "a-old"
    write_detectors(tmp_path)
    clip = media.square_clip(tmp_path / "day.mp4", [40] * 50, (255, 255, 255))
    with monkeypatch.context() as patched:
        python = install(RELEASE, tmp_path / "release")
        patched.setattr("rig.agents.COMMAND", [python, *COMMAND[1:]])
        start(fleet, old, clip, ["all"])
    start(fleet, A, clip, ["all"])
    fleet.until_running()
    until_usual(fleet, A)
    flags = ("--group", "all", "--watch", 1)

    assert "release has no diagnostics" in fleet.run("fleet", "log", "--agent", old).stderr
    assert fleet.run("fleet", "list").stdout.count(" m@") == 2
    status, report, _ = fleet.roll_out(model_patch("blind"), *flags)
    assert (status, outcomes(report)) == (2, {A: "rolled_back", old: "untouched"})
    status, report, _ = fleet.roll_out(harmless_patch(), *flags)
    assert report["agents"][old]["detections"] == {
        "evidence": "none",
        "reason": "its release does not report detections",
    }

    fleet.unplug(old)
    status, undone = roll_back(fleet, report["rollout"])
    assert (status, outcomes(undone)) == (3, {A: "rolled_back", old: "changed"})
    assert "takes no retained rollback" in undone["agents"][old]["reason"]
    fleet.plug(old)
    # Its `config/state` then no longer names the rollout.
    fleet.send(old, "patch", {"id": "wrong", "config": {"cameras": {"cam": {"fps": -1}}}})
    eventually(lambda: fleet.state(old)["last"]["id"] == "wrong")
    status, undone = roll_back(fleet, report["rollout"])
    assert (status, outcomes(undone)) == (0, {A: "untouched", old: "rolled_back"})
    eventually(lambda: fleet.revisions() == {A: 0, old: 0})
