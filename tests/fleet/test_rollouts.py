"""`falconet fleet` and `falconet watch`, on three real agents that all tests share."""

import hashlib
import itertools
import json
import shutil
import signal

import pytest

from rig import eventually, media
from rig.agents import json_lines
from rig.fleet import Fleet, outcomes, write_key
from rig.servers import free_port
from rig.toy_devices import ToyDevices

pytestmark = pytest.mark.extended

A, B, C = "gate-1", "gate-2", "gate-3"
SECRET = "hunter2"
_numbers = itertools.count(2)


def harmless_patch():
    return {"cameras": {"cam": {"priority": next(_numbers)}}}


def runs(fleet, name, patch):
    return fleet.state(name)["config"]["cameras"]["cam"].items() >= patch["cameras"]["cam"].items()


@pytest.fixture(scope="module")
def shared(tmp_path_factory, colours, clip):
    """A and C are `open`; B takes only signed messages. C has a camera with a password."""
    folder = tmp_path_factory.mktemp("fleet")
    fleet = Fleet(folder, [A, B, C])
    fleet.toys = ToyDevices(folder / "toys", colours)
    fleet.toys.set("npu:0")
    public = write_key(folder / "key")
    fleet.everybody = ("--group", "gates", "--key", folder / "key")
    shutil.copy(colours["source"], folder / "fragile.onnx")
    remote = {"enabled": True, "model_dirs": [str(folder)], "media_dirs": [str(folder)]}
    cameras = {"cam": {"url": clip, "fps": 4}}
    locked = {"url": "rtsp://admin:${SECRET}@127.0.0.1:1/cam", "enabled": False}
    try:
        models, env = {"m": fleet.toys.model("npu:0")}, fleet.toys.env | {"SECRET": SECRET}
        home = {"homeassistant": {"enabled": True}}
        fleet.start(A, models, cameras, ["gates", "open"], env, remote=remote, **home)
        fleet.start(B, models, cameras, ["gates"], env, remote=remote | {"public_keys": public})
        fleet.start(C, models, cameras | {"locked": locked}, ["gates", "open"], env, remote=remote)
        fleet.until_running()
        yield fleet
    finally:
        fleet.stop()


@pytest.fixture
def fleet(shared):
    yield shared
    shared.toys.set("npu:0")
    shared.cables["operator"].plugged = True
    for name in shared.agents:
        shared.send(name, "set", None, retain=True)
        shared.plug(name)


def test_the_list(fleet, colours):
    fleet.unplug(B)
    rows = [line.split() for line in fleet.run("fleet", "list").stdout.splitlines()]
    assert [(row[0], row[-1]) for row in rows] == [
        ("AGENT", "HEALTH"),
        (A, "ok"),
        (B, "offline"),
        (C, "ok"),
    ]
    assert {"signed", "gates", "npu"} <= set(rows[2])
    first, second = json.loads(fleet.run("fleet", "list", "--json", "--group", "open").stdout)
    assert (first["agent"], first["revision"], first["problems"]) == (A, fleet.revisions()[A], [])
    assert first["version"] == fleet.heard.all(f"{A}/info")[-1]["versions"]["falconet"]
    sha256 = hashlib.sha256(colours["source"].read_bytes()).hexdigest()
    assert (first["models"]["m"]["hashes"], rows[1][-2]) == ([sha256], f"m@{sha256[:8]}")
    assert second["cameras"]["locked"]["state"] == "disabled"


def test_a_rollout_reaches_all_and_a_second_changes_nothing(fleet):
    patch, before = harmless_patch(), fleet.revisions()
    fleet.unplug(C)
    status, report, said = fleet.roll_out(patch, *fleet.everybody)
    assert (status, outcomes(report)) == (0, {A: "changed", B: "changed", C: "waiting"}), said
    assert said.index("wave 1 (canary): 1 of 1 passed") < said.index(f"{B}: applied")
    left = eventually(lambda: [sent for sent in fleet.heard.all(f"{C}/config/set") if sent])[-1]
    assert json.loads(left["signed"])["base_revision"] == before[C]
    assert SECRET not in left["signed"]

    after = fleet.revisions()
    status, report, _ = fleet.roll_out(patch, *fleet.everybody)
    assert (status, outcomes(report)) == (0, {A: "unchanged", B: "unchanged", C: "waiting"})
    assert fleet.revisions() == after

    fleet.plug(C)
    eventually(lambda: all(runs(fleet, name, patch) for name in (A, B, C)))
    assert [entry["key"] for entry in fleet.state(C)["last"]["diff"]] == ["cameras.cam.priority"]
    assert "${SECRET}" in (fleet.folder / f"agents/{C}/config.json").read_text()


def test_a_problem_in_a_later_wave_rolls_all_back_and_spares_offline_agents(fleet):
    """The new camera's file is gone after the canary has opened it."""
    fleet.unplug(C)
    before, sets = fleet.revisions(), len(fleet.heard.all(f"{C}/config/set"))
    video = media.write_video(fleet.folder / "new.mp4", [media.flat(media.RED)] * 300, rate=5)
    rollout = fleet.begin({"cameras": {"new": {"url": str(video)}}}, *fleet.everybody)
    eventually(lambda: "streaming" in str(fleet.heard.all(f"{A}/cameras/new")))
    video.unlink()
    status, report, said = rollout.end()
    assert (status, outcomes(report)) == (
        2,
        {A: "rolled_back", B: "rolled_back", C: "untouched"},
    ), said
    assert report["failure"] == f"{B}: camera new gives no frames"
    eventually(lambda: fleet.revisions() == before)
    assert len(fleet.heard.all(f"{C}/config/set")) == sets


def test_an_undo_brings_back_the_file_s_variable_and_a_password_that_was_sent(fleet):
    door = {"url": "rtsp://admin:Sent@127.0.0.1:1/cam", "enabled": False}
    fleet.send(C, "patch", {"id": "door", "config": {"cameras": {"door": door}}})
    eventually(lambda: "door" in fleet.state(C)["config"]["cameras"])
    before = fleet.state(C)
    cameras = {"locked": None, "door": None, "new": {"url": str(fleet.folder / "missing.mp4")}}
    status, report, said = fleet.roll_out({"cameras": cameras}, "--group", "open", "--canary", C)
    assert (status, outcomes(report)) == (2, {A: "untouched", C: "rolled_back"}), said
    eventually(lambda: fleet.state(C)["revisions"] != before["revisions"])
    eventually(lambda: fleet.revisions()[C] == before["revision"])
    assert fleet.state(C)["config"] == before["config"]
    fleet.send(C, "patch", {"id": "no door", "config": {"cameras": {"door": None}}})
    eventually(lambda: "door" not in fleet.state(C)["config"]["cameras"])


@pytest.mark.long
def test_a_patch_that_one_agent_rejects_changes_none(fleet):
    before = fleet.revisions()
    done = fleet.run("fleet", "rollout", "{cameras: {locked: {fps: 1}}}", "--group", "open")
    assert done.returncode == 2
    assert f"rejected (1): {A}\n  cameras.locked.url" in done.stdout
    assert done.stderr.endswith("falconet: nothing was changed\n")
    assert fleet.revisions() == before


def test_ctrl_c_after_a_lost_broker_rolls_back_and_says_what_it_could_not(fleet):
    before = fleet.revisions()
    flags = ("--group", "open", "--canary", A, "--canary", C, "--watch", 3)
    rollout = fleet.begin(harmless_patch(), *flags)
    rollout.says(f"{A}: applied")
    rollout.says(f"{C}: applied")
    rollout.process.send_signal(signal.SIGSTOP)
    fleet.cables["operator"].cut()
    fleet.send(C, "patch", {"id": "other", "config": (theirs := harmless_patch())})
    eventually(lambda: runs(fleet, C, theirs))
    rollout.process.send_signal(signal.SIGINT)
    rollout.process.send_signal(signal.SIGCONT)
    status, report, said = rollout.end()
    assert "broker is out of reach" in said
    assert (status, outcomes(report)) == (3, {A: "rolled_back", C: "changed"}), said
    assert "somebody else" in report["agents"][C]["reason"]
    assert f"{C} still has the change; its revision before was {before[C]}" in said
    eventually(lambda: fleet.revisions()[A] == before[A])
    assert runs(fleet, C, theirs)


def test_watch(fleet):
    lines = fleet.run("watch", "--agent", A, "--seconds", 1.5).stdout.splitlines()
    assert lines[0].endswith(" the agent is online")
    assert any(" cam/m frame " in line and " on npu:0/toy " in line for line in lines)


def test_the_acl_refuses_a_real_agent_nothing(fleet):
    fleet.heard.client.publish(f"falconet/{A}/infer/m", "a text", 1)
    fleet.heard.client.publish(f"falconet/{A}/snapshots/cam/get", "{}", 1)
    assert "takes a picture" in fleet.heard.wait(f"{A}/infer/m/result")[0]["error"]
    assert "on_request" in fleet.heard.wait(f"{A}/snapshots/cam/result")[0]["error"]
    assert [fleet.heard.more(f"{name}/stats")[-1]["mqtt"]["refused"] for name in (A, B, C)] == [
        0
    ] * 3


@pytest.mark.long
def test_a_dry_run_only_tells(fleet):
    fleet.unplug(C)
    before, sets = fleet.revisions(), len(fleet.heard.all(f"{C}/config/set"))
    done = fleet.run(
        "fleet", "rollout", "{cameras: {cam: {fps: 7}}}", "--dry-run", *fleet.everybody
    )
    assert done.returncode == 0
    assert (
        f"would change (2): {A}, {B}\n  - cameras.cam.fps: 4\n  + cameras.cam.fps: 7\n"
        in done.stdout
    )
    assert f"would wait (1): {C}" in done.stdout
    assert (fleet.revisions(), len(fleet.heard.all(f"{C}/config/set"))) == (before, sets)


@pytest.mark.long
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["fleet", "rollout", "{}", "--group", "gates"],
            f"{B} takes only signed messages; give --key",
        ),
        (["fleet", "rollout", "{}", "--group", "gate"], "did you mean 'gates'?"),
        (
            ["fleet", "rollout", "{}", "--group", "open", "--canary", B],
            f"the group has no agent '{B}'",
        ),
        (
            ["fleet", "rollout", "{}", "--group", "open", "--skip", A, "--skip", C],
            "leaves no agent",
        ),
        (["fleet", "list", "--prefix", "other"], "holds nothing at other/+/status"),
        (["watch", "--agent", "gate-9"], "holds nothing at falconet/gate-9/status"),
        (["watch", "--agent", A, "--camera", "can"], "did you mean 'cam'?"),
    ],
)
def test_mistakes(fleet, arguments, message):
    done = fleet.run(*arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.long
def test_watch_as_json(fleet):
    done = fleet.run("watch", "--agent", C, "--camera", "cam", "--json", "--seconds", 1)
    topics = {line["topic"] for line in json_lines(done.stdout)}
    assert topics == {"status", "cameras/cam", "models/m", "results/cam/m"}


@pytest.mark.long
def test_two_rollouts_add_up_for_a_signed_agent_that_is_away_and_are_cleared_later(fleet):
    fleet.unplug(B)
    patches = [harmless_patch(), {"cameras": {"cam": {"timeout": 11}}}]
    for patch in patches:
        assert outcomes(fleet.roll_out(patch, *fleet.everybody)[1])[B] == "waiting"
    assert "a set waits" in fleet.run("fleet", "list").stdout
    fleet.plug(B)
    eventually(lambda: all(runs(fleet, B, patch) for patch in patches))
    assert outcomes(fleet.roll_out(patch, *fleet.everybody)[1])[B] == "unchanged"
    eventually(lambda: fleet.heard.all(f"{B}/config/set")[-1] == "")


@pytest.mark.long
def test_somebodys_retained_set_is_left_alone_until_it_is_spent(fleet):
    fleet.unplug(C)
    theirs = {"id": "theirs", "config": fleet.state(C)["config"]}
    fleet.send(C, "set", theirs, retain=True)
    status, report, _ = fleet.roll_out(harmless_patch(), "--group", "open")
    assert (status, outcomes(report)) == (4, {A: "changed", C: "left_out"})
    assert fleet.heard.all(f"{C}/config/set")[-1] == theirs
    fleet.plug(C)
    fleet.send(C, "patch", {"id": "later", "config": (later := harmless_patch())})
    eventually(lambda: runs(fleet, C, later))
    fleet.unplug(C)
    assert outcomes(fleet.roll_out(harmless_patch(), "--group", "open")[1])[C] == "waiting"


@pytest.mark.long
def test_an_agent_that_drops_out_with_the_change_goes_back_on_its_return(fleet):
    before, config = fleet.revisions(), fleet.state(C)["config"]
    rollout = fleet.begin(harmless_patch(), "--group", "open", "--watch", 2, "--timeout", 4)
    rollout.says(f"{C}: applied")
    fleet.unplug(C)
    status, report, said = rollout.end()
    assert (status, outcomes(report)) == (3, {A: "rolled_back", C: "changed"}), said
    assert report["failure"] == f"{C}: it has gone offline"
    assert fleet.revisions()[A] == before[A]
    assert fleet.state(C)["config"] != config
    fleet.plug(C)
    eventually(lambda: fleet.state(C)["config"] == config)


@pytest.mark.long
def test_agents_that_leave_or_return_before_their_turn(fleet):
    fleet.unplug(B)
    rollout = fleet.begin(harmless_patch(), *fleet.everybody, "--watch", 8, "--timeout", 5)
    rollout.says("wave 1")
    fleet.unplug(C)
    fleet.plug(B)
    status, report, said = rollout.end()
    assert (status, outcomes(report)) == (0, {A: "changed", B: "changed", C: "waiting"}), said


@pytest.mark.long
def test_an_agent_that_somebody_changes_before_its_turn_is_left_out(fleet):
    rollout = fleet.begin(harmless_patch(), "--group", "open", "--watch", 2)
    rollout.says("wave 1")
    fleet.send(C, "patch", {"id": "first", "config": (theirs := harmless_patch())})
    status, report, _ = rollout.end()
    assert (status, outcomes(report)) == (4, {A: "changed", C: "left_out"})
    assert runs(fleet, C, theirs)


@pytest.mark.long
def test_a_request_that_is_lost_is_sent_again(fleet):
    patch, sent = harmless_patch(), lambda: len(fleet.heard.all(f"{C}/config/patch"))
    rollout = fleet.begin(patch, "--group", "open", "--watch", 4)
    rollout.says(f"{A}: applied")
    fleet.heard.more(f"{C}/stats", 4)  # so that its own window is full too
    count = sent()
    fleet.cables[C].blackhole()
    eventually(lambda: sent() > count)
    fleet.cables[C].cut()
    status, report, said = rollout.end()
    assert (status, outcomes(report)) == (0, {A: "changed", C: "changed"}), said
    assert [r.get("dry_run", False) for r in fleet.heard.all(f"{C}/config/patch")[count:]] == [
        False,
        True,
        False,
    ]


@pytest.mark.long
def test_a_broker_that_stays_away_is_reported_with_what_is_left(fleet):
    rollout = fleet.begin(harmless_patch(), "--group", "open", "--watch", 2, "--timeout", 3)
    rollout.says(f"{A}: applied")
    fleet.cables["operator"].unplug()
    status, report, said = rollout.end()
    assert (status, outcomes(report)) == (3, {A: "changed", C: "untouched"}), said
    assert report["failure"].startswith("lost the broker")


@pytest.mark.long
def test_a_broker_that_restarts_and_forgets_does_not_stop_it(fleet):
    rollout = fleet.begin(harmless_patch(), "--group", "open", "--watch", 2)
    rollout.says(f"{A}: applied")
    fleet.broker.stop()
    fleet.broker.start()
    status, report, said = rollout.end()
    assert (status, outcomes(report)) == (0, {A: "changed", C: "changed"}), said
    for name in fleet.agents:
        fleet.heard.more(f"{name}/stats")


@pytest.mark.long
@pytest.mark.parametrize(("signals", "expected"), [(1, (130, "rolled_back")), (2, (3, "unknown"))])
def test_ctrl_c_while_a_model_loads(fleet, signals, expected):
    before = fleet.revisions()
    fleet.toys.set("npu:0", compiling="idle")
    rollout = fleet.begin({"models": {"m": {"threshold": signals / 100}}}, "--group", "open")
    rollout.says(f"{A}: pending")
    rollout.process.send_signal(signal.SIGINT)
    rollout.says("rolling back")
    if signals == 2:
        rollout.process.send_signal(signal.SIGINT)
        rollout.process.wait()
    fleet.toys.set("npu:0")
    status, report, said = rollout.end()
    assert (status, outcomes(report)[A]) == expected, said
    eventually(lambda: (fleet.revisions() == before) == (signals == 1))


@pytest.mark.long
def test_a_model_that_crashes_stops_at_the_canary(fleet):
    before = fleet.revisions()
    patch = {"models": {"m": {"source": "../fragile.onnx"}}}
    status, report, said = fleet.roll_out(patch, "--group", "open", "--watch", 3)
    assert (status, outcomes(report)) == (2, {A: "rolled_back", C: "untouched"}), said
    eventually(lambda: fleet.revisions() == before)


@pytest.mark.long
def test_a_new_password_is_not_shown_and_is_taken_back_from_afar(fleet):
    before = fleet.revisions()
    url = f"rtsp://admin:new-{SECRET}@127.0.0.1:{free_port()}/cam"
    flags = ("--group", "open", "--skip", A, "--watch", 2, "--timeout", 3)
    rollout = fleet.begin({"cameras": {"locked": {"url": url}}}, *flags)
    rollout.says(f"{C}: applied")
    fleet.unplug(C)
    status, report, said = rollout.end()
    assert (status, report["agents"][C]["reason"]) == (
        3,
        "it is offline; a retained set rolls it back when it returns",
    )
    assert SECRET not in said + json.dumps(report)
    assert fleet.revisions() != before
    fleet.plug(C)
    eventually(lambda: fleet.revisions() == before)


@pytest.mark.long
def test_a_still_scene_under_motion_gating_is_no_problem(fleet):
    video = media.write_video(fleet.folder / "still.mp4", [media.flat(media.SAND)] * 1500)
    flags = ("--group", "open", "--skip", C, "--watch", 3, "--slowdown", 3)
    for camera in ({"url": str(video), "fps": 10}, {"motion": {"linger": 0.1}}):
        status, report, said = fleet.roll_out({"cameras": {"still": camera}}, *flags)
        assert (status, outcomes(report)) == (0, {A: "changed"}), said
    stats = fleet.heard.more(f"{A}/stats")[-1]["cameras"]["still"]
    assert stats["still"]
    assert stats["gated"] > 0
    assert fleet.roll_out({"cameras": {"still": None}}, *flags)[0] == 0
