"""A pipeline process that crashes or hangs costs only its own cameras, and only for a moment."""

import re
import signal
import time
from unittest.mock import Mock

import psutil
import pytest

from falconet.supervisor.cameras import SupervisedCamera
from falconet.supervisor.observers import Observers
from rig import eventually, graphs, media
from rig.agents import falconet, json_lines, write_config
from rig.web_clients import HttpClient
from rig.workers import STAND_INS

pytestmark = pytest.mark.extended

PIPELINE = "falconet.pipeline.process"
RIGHT_HALF = {"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]}


@pytest.fixture
def fault(tmp_path):
    (file := tmp_path / "fault").write_text("")
    return file


@pytest.fixture
def env(fault):
    return {"PYTHONPATH": str(STAND_INS / "faulty_decoder"), "DECODER_FAULT": str(fault)}


def reasons(heard, camera):
    return [
        state["reason"] for state in heard.all(f"cameras/{camera}") if state and state["reason"]
    ]


def pids(agent, module):
    return {child.pid for child in agent.children(module)}


def test_a_crash_ends_visits_and_nothing_else(start, heard, tmp_path, detector, env, fault):
    walk = media.square_clip(tmp_path / "walk.mp4", [*range(0, 100, 4), *[100] * 1500])
    line = {"points": [[0.5, 1], [0.5, 0]]}
    camera = {"url": walk, "zones": {"right": RIGHT_HALF}, "lines": {"middle": line}}
    cameras = {"bad": {"url": walk}, "cam": camera}
    agent = start(models={"m": detector}, cameras=cameras, env=env, http={"listen": 0})
    web = HttpClient.of(agent)
    # The first walk may be over before the model has loaded, but a new process plays it again.
    heard.wait("results/cam/m")
    workers = pids(agent, "falconet_drivers.worker")
    agent.pipeline().kill()

    def crossings():
        return heard.all("occupancy/cam")[-1]["lines"]["middle"]["in"]["total"]

    def visits():
        return [event for event in heard.all("events/cam") if "zone" in event]

    def is_inside(restarts):
        """Events come in order, so a visit that began in the newest process is the last."""
        latest = visits()[-1:]
        return len(reasons(heard, "cam")) == restarts and latest and latest[0]["type"] == "entered"

    heard.more("stats", 2)
    eventually(lambda: is_inside(1) and crossings())
    before = crossings()
    fault.write_text("crash once")
    eventually(lambda: crossings() > before and is_inside(2))

    entered, left = visits()[::2], visits()[1::2]
    assert [(e["type"], e["visit"], e["reason"]) for e in left] == [
        ("left", e["visit"], "restart") for e in entered[:-1]
    ]
    assert len({event["track_id"] for event in entered}) == len(entered) > 1
    frames = [result["frame"] for result in heard.all("results/cam/m")]
    assert frames == sorted(set(frames))
    for name in cameras:
        assert "signal 11" in reasons(heard, name)[-1]
        assert reasons(heard, name)[-1].endswith("for camera bad")
    assert "for camera bad" in agent.log
    stats = heard.more("stats")[-1]
    assert (stats["mqtt"]["connections"], stats["cameras"]["cam"]["failures"]) == (1, 2)
    assert pids(agent, "falconet_drivers.worker") == workers
    eventually(lambda: web.get("/healthz?strict").status == 200)
    maps = [mapping.path for mapping in agent.process.memory_maps()]
    assert not any("libavcodec" in path or "cv2" in path for path in maps)


def test_a_camera_that_keeps_crashing_gets_its_own_process(
    start, heard, operator, clip, env, fault
):
    cameras = {name: {"url": clip} for name in ("bad", "cam")}
    agent = start(cameras=cameras, env=env, remote={"enabled": True})
    heard.wait("results/bad/m")
    fault.write_text("crash")
    agent.logged("moved to a separate pipeline process")
    heard.more("results/cam/m", 3)
    eventually(lambda: agent.log.count("a pipeline process is restarted") >= 4)
    assert heard.more("stats")[-1]["cameras"]["cam"]["failures"] == 2
    assert heard.all("cameras/bad")[-1]["state"] == "down"
    operator.apply({"cameras": {"bad": {"enabled": False}}})
    eventually(lambda: len(agent.children(PIPELINE)) == 1)
    assert heard.all("cameras/bad")[-1]["state"] == "disabled"


def test_a_revision_whose_camera_keeps_crashing_is_rolled_back(
    start, heard, operator, clip, env, fault
):
    fault.write_text("crash")
    start(env=env, remote={"enabled": True})
    heard.wait("results/cam/m")
    request = operator.send("patch", {"cameras": {"bad": {"url": str(clip)}}})
    answer = operator.final(request, 2)
    assert answer["status"] == "rolled_back"
    assert "for camera bad" in answer["error"]
    heard.more("results/cam/m", 3)
    eventually(lambda: heard.all("cameras/bad")[-1] == "")


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("hang", "hung in the decoder, while it worked for camera bad"),
        pytest.param("freeze", "hung: it sent nothing", marks=pytest.mark.long),
    ],
)
def test_a_hung_decoder_is_replaced(start, heard, clip, env, fault, kind, reason):
    start(cameras={"bad": {"url": clip}}, env=env | {"HANG_SECONDS": "2"})
    heard.wait("results/bad/m")
    fault.write_text(f"{kind} once")
    assert reason in eventually(lambda: reasons(heard, "bad"))[0]
    heard.more("results/bad/m", 3)


def test_other_pipelines_go_on_while_one_is_stopped(start, heard, clip):
    agent = start(cameras={name: {"url": clip} for name in "ab"}, agent={"pipelines": 2})
    heard.wait("results/a/m")
    heard.wait("results/b/m")
    victim, other = agent.children(PIPELINE)
    victim.send_signal(signal.SIGSTOP)
    (lost,) = eventually(lambda: [name for name in "ab" if reasons(heard, name)])
    heard.more(f"results/{lost}/m", 3)
    stats = heard.more("stats")[-1]
    assert sum(camera["failures"] for camera in stats["cameras"].values()) == 1
    assert stats["models"]["m"]["restarts"] == 0
    assert other.pid in pids(agent, PIPELINE)


def test_once_fails_for_the_files_of_a_crashed_process_and_finishes_the_rest(
    tmp_path, colours, clip, broker, heard, env, fault
):
    fault.write_text("crash")
    cameras = {name: {"url": clip} for name in ("bad", "cam")}
    config = write_config(tmp_path, {"m": colours}, cameras, broker, agent={"pipelines": 2})
    done = falconet("run", "--once", "-c", config, env=env)
    assert done.returncode == 2
    assert "falconet: camera bad: the pipeline process died of signal 11" in done.stderr
    assert [result["frame"] for result in heard.wait("results/cam/m", 30)] == list(range(30))


CRASH = "ctypes.string_at(0)"
CHILD_ONLY = "'falconet.pipeline.process' in sys.orig_argv"  # `run` checks each rule first


def rule_that(folder, at_load="pass", on_frame="pass"):
    (file := folder / "rule.py").write_text(
        "import ctypes, sys, time\n"
        "from falconet.rules import Rule\n"
        "class Mine(Rule):\n"
        f"    def __init__(self):\n        if {CHILD_ONLY}: {at_load}\n"
        f"    def update(self, scene):\n        {on_frame}\n"
    )
    return {"r": {"python": str(file)}}


@pytest.fixture
def detector(tmp_path):
    blobs = graphs.blob_model(tmp_path / "blobs.onnx")
    return {"source": blobs, "family": "end2end", "labels": ["box"], "backend": "onnxruntime"}


@pytest.mark.parametrize(
    "code",
    [
        {"at_load": CRASH},
        {"at_load": "time.sleep(3600)"},
        pytest.param({"on_frame": "ctypes.PyDLL(None).sleep(3600)"}, marks=pytest.mark.long),
    ],
    ids=["crash at load", "hang at load", "freeze"],
)
def test_a_rule_that_ends_the_process_names_its_camera(
    start, heard, tmp_path, clip, detector, env, code
):
    cameras = {"a": {"url": clip}, "z": {"url": clip, "rules": rule_that(tmp_path, **code)}}
    start(models={"m": detector}, cameras=cameras, env=env | {"HANG_SECONDS": "2"})
    assert re.search(r"for camera (a or )?z$", eventually(lambda: reasons(heard, "a"))[0])


def test_a_new_config_that_crashes_is_refused_and_blames_no_camera(
    start, heard, tmp_path, clip, detector
):
    cameras = {name: {"url": clip} for name in ("other", "cam")}
    agent = start(models={"m": detector}, cameras=cameras)
    heard.wait("results/cam/m")
    rules = rule_that(tmp_path, at_load=CRASH)
    agent.edit(lambda config: config["cameras"]["cam"].update(rules=rules))
    for crashes in (1, 2):
        agent.process.send_signal(signal.SIGHUP)
        eventually(lambda n=crashes: len(reasons(heard, "cam")) == n)
        eventually(lambda: heard.all("cameras/cam")[-1]["state"] == "streaming")
    assert (
        heard.more("results/cam/m", 3)[-1]["revision"] == heard.all("results/cam/m")[0]["revision"]
    )
    assert "for camera" not in agent.log
    assert "moved to a separate" not in agent.log


@pytest.mark.parametrize("kind", ["exit", "cascade"])
def test_other_failures_name_the_camera_too(
    start, heard, tmp_path, colours, detector, env, fault, kind
):
    walk = media.square_clip(tmp_path / "walk.mp4", [50] * 50)
    models = {"m": detector, "colour": colours | {"after": {"model": "m"}}}
    agent = start(models=models, cameras={name: {"url": walk} for name in ("bad", "cam")}, env=env)
    heard.wait("results/bad/m")
    fault.write_text(f"{kind} once")
    assert eventually(lambda: reasons(heard, "cam"))[0].endswith("for camera bad")
    agent.logged("a pipeline process is restarted")
    agent._log.write_text("")  # the traceback of `sys.exit` is expected


def test_a_pause_of_all_processes_is_no_hang(start, heard, clip, env, fault):
    """As with `docker pause`, or a virtual machine that is moved."""
    agent = start(cameras={"bad": {"url": clip}}, env=env | {"HANG_SECONDS": "3"})
    heard.wait("results/bad/m")
    pipeline = agent.pipeline()
    fault.write_text("pause once")
    eventually(lambda: pipeline.status() == psutil.STATUS_STOPPED)
    time.sleep(3.5)
    pipeline.resume()
    agent.process.resume()
    heard.more("stats", 4)
    heard.more("results/bad/m", 3)
    assert not reasons(heard, "bad")


@pytest.mark.long
def test_the_neighbours_of_many_crashing_cameras_get_no_backoff(
    start, heard, tmp_path, clip, detector
):
    bad = {"url": clip, "rules": rule_that(tmp_path, at_load=CRASH)}
    agent = start(models={"m": detector}, cameras={**dict.fromkeys("abc", bad), "z": {"url": clip}})
    heard.wait("results/z/m")
    restarts = json_lines("\n".join(re.findall(r'.*"retry_in".*\}', agent.log)))
    assert [entry["retry_in"] for entry in restarts if entry.get("pipeline") == 0] == [0.1] * 6


def test_frame_numbers_go_on_from_the_fastest_model():
    camera = SupervisedCamera("cam", 0, False, Mock(), Observers())
    camera.set_models(["fast", "slow"])
    camera.count_result("fast", 20, 0.01)
    camera.count_result("slow", 12, 0.3)
    assert camera.next_frame == 21


def test_a_camera_whose_rule_cannot_be_built_after_a_restart_is_tried_again(
    start, heard, tmp_path, clip, detector
):
    (needed := tmp_path / "needed").touch()
    rules = rule_that(tmp_path, at_load=f"open({str(needed)!r}).close()")
    cameras = {"cam": {"url": clip, "rules": rules}, "other": {"url": clip}}
    agent = start(models={"m": detector}, cameras=cameras)
    heard.wait("results/cam/m")
    needed.unlink()
    agent.pipeline().kill()
    eventually(lambda: any("FileNotFoundError" in reason for reason in reasons(heard, "cam")))
    needed.touch()
    eventually(lambda: heard.all("cameras/cam")[-1]["state"] == "streaming")
    heard.more("results/cam/m", 3)
    assert len(reasons(heard, "other")) == 1
