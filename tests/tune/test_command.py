"""`falconet tune` as a user runs it. Toy accelerators sleep, so their order is known."""

import asyncio
import importlib.util
import json
import os
import signal
import subprocess

import cv2
import numpy as np
import psutil
import pytest

from falconet.config.agent import AgentConfig
from falconet.config.camera import CameraConfig
from falconet.config.load import from_flags, load
from falconet.errors import ConfigError
from falconet.systemd import shipped
from falconet.tools.tune import preflight
from falconet.tools.tune.frames import watch
from falconet.tools.tune.samples import MIN_PICTURES, take_samples
from rig import eventually, graphs, need, tflite
from rig.agents import COMMAND, RunningAgent, falconet, has_ended, write_config
from rig.toy_devices import ToyDevices

pytestmark = pytest.mark.extended

QUICK = ("--force", "-t", "0.05")


def tune(config, *flags, env=None, status=0):
    done = falconet("tune", "-c", config, "--json", *flags, env=env)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def verdicts(outcome):
    return {(row["driver"], row["precision"]): row["verdict"] for row in outcome["candidates"]}


@pytest.fixture
def pictures(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for number, blocks in enumerate(np.random.default_rng(0).integers(0, 256, (40, 2, 2, 3))):
        cv2.imwrite(folder / f"{number}.png", np.uint8(blocks).repeat(16, 0).repeat(16, 1))
    return folder


def test_the_fastest_that_agrees_is_stored_used_shown_and_dropped(
    toys, tmp_path, colours, pictures, broker, heard, own, state_dir
):
    toys.set("npu:0", seconds=0.15, half={"seconds": 0.001, "bias": [0, 0, 0.002]})
    wrong, drivers = {"seconds": 0, "bias": [0, 0, 1]}, {}
    for name, settings in {"wrong": wrong, "rough": {"seconds": 0.6, "half": wrong}}.items():
        (other := ToyDevices(tmp_path / name, colours)).set("npu:0", **settings)
        drivers[name] = {"backend": "toy", "env": other.env}
    models = {"m": toys.model("npu:0"), "lost": toys.model("npu:9")}
    cameras = {"cam": {"url": pictures, "fps": 5}, "down": {"url": tmp_path / "none.mp4"}}
    config = write_config(tmp_path, models, cameras, broker, drivers=drivers)

    outcomes = tune(config, *QUICK, "--precision", "float16", env=toys.env, status=2)
    lost, outcome = sorted(outcomes, key=lambda outcome: outcome["model"])
    assert "npu:9 is not present" in lost["error"]
    assert verdicts(outcome) == {
        ("toy", "default"): "slower",
        ("toy", "float16"): "best",
        ("wrong", "default"): "its outputs differ from the default's",
        ("rough", "default"): "slower",
        ("rough", "float16"): "agrees too little with float32",
    }
    assert "camera down: cannot read" in outcome["notes"][0]

    own(RunningAgent(config, env=toys.env))
    (tuning,) = heard.state("models/m", "ready")["tuning"]
    assert (tuning["device"], tuning["precision"], tuning["agreement"]) == ("npu:0", "float16", 1)
    (shown,) = tune(config, "--show", env=toys.env)
    assert (shown["model"], shown["precision"], shown["ignored"]) == ("m", "float16", None)
    assert tune(config, "--drop", env=toys.env) == {"dropped": 1}
    assert not list(state_dir.rglob("tuning.json"))


@pytest.mark.long
def test_a_second_tune_is_refused_and_ctrl_c_leaves_nothing(toys, tmp_path, clip, state_dir):
    toys.set("npu:0")
    config = write_config(tmp_path, {"m": toys.model("npu:0")}, {"cam": {"url": clip}})
    command = [*COMMAND, "tune", "-c", config, "--force", "-t", "100"]
    with psutil.Popen(command, env=os.environ | toys.env, stderr=subprocess.PIPE) as process:
        eventually(lambda: toys.loads("npu:0"))
        worker = toys.worker("npu:0")
        second = falconet("tune", "-c", config, "--drop", env=toys.env)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=30)[1], process.returncode) == (b"", 130)
    assert "another `falconet tune` is running" in second.stderr
    assert has_ended(worker)
    assert [path.name for path in (state_dir / "agents/box/tuned").iterdir()] == [".lock"]


def test_it_stores_only_where_the_service_can_use_it(tmp_path, monkeypatch):
    monkeypatch.delenv("STATE_DIRECTORY")
    with pytest.raises(ConfigError, match=r"does not read tunings from .* service exec tune"):
        preflight.check_state_dir(from_flags(AgentConfig, {}), shipped.CONFIG)
    agent = from_flags(AgentConfig, {"state_dir": str(tmp_path)})
    preflight.check_state_dir(agent, shipped.CONFIG)
    need(os.geteuid() == 0, "needs root, to give a folder away")
    os.chown(tmp_path, 65534, 65534)
    with pytest.raises(ConfigError, match="belongs to nobody"):
        preflight.check_state_dir(agent, shipped.CONFIG)


@pytest.mark.long
def test_a_quantised_file_is_not_called_float32(tmp_path, pictures):
    source = tflite.echo(tmp_path / "m.tflite", ("uint8", 1 / 255, 0))
    model = {"source": source, "family": "raw", "backend": "litert", "streams": 1}
    config = write_config(tmp_path, {"m": model}, {"cam": {"url": pictures}})
    (outcome,) = tune(config, *QUICK, "--precision", "float16")
    assert {row["precision"] for row in outcome["candidates"]} == {"default"}
    assert "already quantised" in outcome["notes"][0]


def test_a_busy_machine_is_refused(monkeypatch):
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: [60.0] * os.cpu_count())
    with pytest.raises(ConfigError, match="use 60% of the CPU"):
        preflight.check_quiet()


@pytest.mark.long
def test_real_backends_agree_in_batches_and_on_a_later_stage_s_crops(data, tmp_path):
    faces = {"source": data / "models/yunet_n_dynamic.onnx", "size": "160x160"}
    people = {"source": data / "models/FastestDet.onnx"}
    models = {"faces": faces, "people": people, "later": faces | {"after": "people"}}
    cameras = {name: {"url": data / "coco/val2017"} for name in "ab"}
    config = write_config(tmp_path, models, cameras)
    first, later = tune(config, *QUICK, "-m", "faces", "-m", "later")
    assert {row["batch"] for row in first["candidates"]} == {1, 2}
    assert {row["batch"] for row in later["candidates"]} == {1}
    for outcome in (first, later):
        assert {row["driver"] for row in outcome["candidates"]} == {"openvino", "onnxruntime"}
        assert all(
            row["per_second"] and "other" not in row["verdict"] for row in outcome["candidates"]
        )
        assert outcome["notes"] == []


@pytest.mark.long
def test_an_empty_scene_tries_no_lower_precision(tmp_path, pictures):
    blind = graphs.constant_model(tmp_path / "m.onnx", {"boxes": np.zeros((1, 1, 6))})
    model = {"source": blind, "family": "end2end", "backend": "openvino", "streams": 1}
    config = write_config(tmp_path, {"m": model}, {"cam": {"url": pictures}})
    (outcome,) = tune(config, *QUICK, "--precision", "bfloat16")
    assert "float32 gives 0 results to compare" in outcome["notes"][0]
    assert not outcome["stored"]


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_int8_by_nncf_reaches_the_service(data, tmp_path, broker, heard, own):
    need(importlib.util.find_spec("nncf"), "needs the int8 extra")
    model = {"source": "hf://timm/resnet18.a1_in1k", "backend": "openvino", "streams": 1}
    config = write_config(tmp_path, {"m": model}, {"cam": {"url": data / "coco/val2017"}}, broker)
    flags = ("--precision", "int8", "--min-agreement", "0.5", "--frames", "32")
    (outcome,) = tune(config, "--force", *flags)
    shares = [row["agreement"] for row in outcome["candidates"] if row["precision"] == "int8"]
    assert len(shares) == 3
    assert min(shares) > 0.5
    # Whether it wins depends on the box; either way the service must say what it runs.
    agent = own(RunningAgent(config))
    tuning = heard.state("models/m", "ready")["tuning"]
    assert [one["precision"] for one in tuning] == ["int8"] * outcome["stored"]
    assert heard.wait("results/cam/m")[0]["classes"]
    assert "ignored" not in agent.log


@pytest.mark.long
def test_a_device_that_the_service_holds_is_left_to_it(toys, tmp_path, clip, broker, heard, own):
    toys.set("ipu:0")
    config = write_config(tmp_path, {"m": toys.model("ipu:0")}, {"cam": {"url": clip}}, broker)
    agent = own(RunningAgent(config, env=toys.env))
    heard.state("models/m", "ready")
    (refused,) = tune(config, *QUICK, env=toys.env, status=2)
    assert "held by another process" in refused["error"]
    assert heard.more("results/cam/m")
    assert len(toys.loads("ipu:0")) == 1
    agent.stop()
    (measured,) = tune(config, *QUICK, env=toys.env)
    assert verdicts(measured) == {("toy", "default"): "best"}


@pytest.mark.long
def test_a_live_camera_is_watched_for_a_time_and_one_that_is_down_says_why(rtsp, clip, own):
    url = rtsp.url()
    own(rtsp.publish(clip))
    frames, trouble = watch(from_flags(CameraConfig, {"url": url}).address, 8, 1)
    assert (len(frames), trouble) == (3, None)
    frames, trouble = watch(from_flags(CameraConfig, {"url": f"{url}-not"}).address, 8, 1)
    assert frames == []
    assert trouble


@pytest.mark.long
def test_an_empty_scene_keeps_the_stored_lower_precision(toys, tmp_path, pictures):
    toys.set("npu:0", seconds=0.15, half={"seconds": 0.001})
    config = write_config(tmp_path, {"m": toys.model("npu:0")}, {"cam": {"url": pictures}})
    flags = (*QUICK, "--precision", "float16")
    assert tune(config, *flags, env=toys.env)[0]["stored"]
    pictures.rename(tmp_path / "gone")
    assert "left as it is" in tune(config, *flags, env=toys.env)[0]["notes"][-1]
    assert len(tune(config, "--show", env=toys.env)) == 1
    assert "is removed" in tune(config, *QUICK, env=toys.env)[0]["notes"][-1]
    assert tune(config, "--show", env=toys.env) == []


def test_the_fewest_frames_are_enough_from_any_number_of_cameras(tmp_path, colours, pictures):
    cameras = {f"cam{number}": {"url": pictures} for number in range(7)}
    config = load(write_config(tmp_path, {"m": colours}, cameras))
    samples = asyncio.run(take_samples(config, "m", None, 2 * MIN_PICTURES, 60, None))
    assert len(samples.calibrating) == len(samples.checking) == MIN_PICTURES
