"""A whole agent with a substream. A square is red in the substream and an equally bright green in
the main stream, so an answer or a picture tells which stream it came from."""

import json
import time

import cv2
import numpy as np
import pytest

from falconet.video.source import WAKE_SECONDS
from manual.test_asyncapi import check
from rig import eventually, graphs, media, stream_pairs
from rig.agents import falconet, json_lines, write_config
from rig.servers import CAMERA_PASSWORD
from rig.subscriber import ROOT_TOPIC
from rig.web_clients import HttpClient, PageClient

FRAMES = 100
LINE = {"middle": {"points": [[0.5, 1], [0.5, 0]]}}


def left_edge(number):
    return 40 + 5 * number


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The main stream of 640x360, and a substream of another shape with other keyframes."""
    folder = tmp_path_factory.mktemp("pair")
    ground = np.random.default_rng(0).integers(0, 110, (9, 16, 1), np.uint8).repeat(3, axis=2)
    ground = cv2.resize(ground, (640, 360), interpolation=cv2.INTER_CUBIC)

    def clip(name, size, colour, gop):
        pictures = [ground.copy() for _ in range(FRAMES)]
        for number, picture in enumerate(pictures[10:90], 10):
            picture[140:220, left_edge(number) : left_edge(number) + 80] = colour
        pictures = [cv2.resize(p, size, interpolation=cv2.INTER_AREA) for p in pictures]
        options = {"g": str(gop), "bf": "0", "preset": "ultrafast"}
        return media.write_video(folder / name, pictures, options=options)

    return (
        clip("main.mp4", (640, 360), (60, 200, 100), 25),
        clip("sub.mp4", (176, 144), (255, 100, 100), 20),
    )


@pytest.fixture
def models(tmp_path):
    plain = {"backend": "onnxruntime", "devices": ["cpu"]}
    blobs = {
        "source": graphs.blob_model(tmp_path / "b.onnx"),
        "family": "end2end",
        "labels": ["box"],
    }
    nodes = [graphs.node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)]
    ports = {"x": ("float32", (1, 3, 64, 64))}, {"y": ("float32", (1, 3))}
    paint = {
        "source": graphs.save(tmp_path / "p.onnx", nodes, *ports, {}),
        "labels": graphs.COLOURS,
    }
    return {"blobs": plain | blobs, "paint": plain | paint | {"after": "blobs"}}


def paints(results):
    """Of each tracked detection: the colour, and whether it lacks detail."""
    answers = [d["answers"]["paint"] for r in results for d in r["detections"] if d["track_id"]]
    return {(a["classes"][0]["label"], "low_detail" in a) for a in answers if "classes" in a}


def square_in(jpeg):
    """Its colour, near the line that it has just crossed."""
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert picture.shape[:2] == (360, 640)
    return graphs.COLOURS[picture[160:200, 330:400].mean(axis=(0, 1)).argmax()]


def test_a_pair_of_files(tmp_path, pair, models, broker, heard):
    camera = {"url": pair[0], "substream": pair[1], "lines": LINE, "snapshots": True}
    config = write_config(tmp_path, models, {"cam": camera}, broker)
    done = falconet("run", "-c", config, "--once", "--jsonl", "-")
    results = [line for line in json_lines(done.stdout) if "detections" in line]
    assert [(r["width"], r["height"]) for r in results] == [(640, 360)] * FRAMES
    for result in results[10:90]:
        left = left_edge(result["frame"])
        assert result["detections"][0]["box"] == pytest.approx([left, 140, left + 80, 220], abs=12)
    assert paints(results) == {("green", False)}
    (snapshot,) = heard.wait("snapshots/cam")
    assert square_in(snapshot) == "green"


@pytest.mark.long
def test_a_small_crop_gets_the_main_stream(tmp_path, pair, models):
    cameras = {"cam": {"url": pair[0], "substream": pair[1], "crop": [0.5, 0.4, 0.6, 0.6]}}
    config = write_config(tmp_path, {"paint": models["paint"] | {"after": None}}, cameras)
    done = falconet("run", "-c", config, "--once", "--jsonl", "-")
    assert json_lines(done.stdout)[55]["classes"][0]["label"] == "green"
    assert done.stderr.count("the substream is too small for crop or tiles") == 1


@pytest.mark.long
def test_check_and_doctor_look_at_both_streams(tmp_path, pair, models, rtsp, own):
    own(rtsp.publish(pair[0], "cam"))
    wrong = rtsp.url("locked", "admin:Wrong77@")
    cameras = {
        "good": {"url": pair[0], "substream": pair[1], "track": True},
        "swapped": {"url": pair[1], "substream": pair[0], "track": True},
        "locked": {"url": rtsp.url(), "substream": wrong},
    }
    config = write_config(tmp_path, models, cameras)
    checked, doctor = (falconet(command, "-c", config).stdout for command in ("check", "doctor"))
    assert checked.count("note: track is off, so paint may need the main stream") == 1
    doctor = " ".join(doctor.split())
    assert f"substream: {pair[1]} gives pictures of 176x144" in doctor
    assert doctor.count("its substream is not smaller than its url") == 1
    assert "the user name and password in cameras.locked.substream" in doctor
    assert "Wrong77" not in checked + doctor


@pytest.mark.long
def test_a_live_camera_that_loses_each_stream(pair, models, rtsp, own, start, heard, operator):
    began = time.time()
    main = own(rtsp.publish(pair[0], "cam", began))
    own(rtsp.publish(pair[1], "locked", began))
    substream = rtsp.url("locked", f"admin:{CAMERA_PASSWORD}@")
    camera = {"url": rtsp.url(), "substream": substream, "fps": 10, "timeout": 2, "lines": LINE}
    camera["snapshots"] = {"on_request": True, "events": ["crossed"]}
    agent = start(cameras={"cam": camera}, models=models, http="127.0.0.1:0", remote="true")
    web = HttpClient.of(agent)

    def wait_for(*states):
        def state():
            return ((heard.all("cameras/cam") or [{}])[-1].get("substream") or {}).get("state")

        eventually(lambda: state() in states, 60)

    def wait_for_paint(*expected):
        eventually(lambda: paints(heard.more("results/cam/blobs")) == {expected}, 60)

    def snapshot_answer():
        count = len(heard.all("snapshots/cam/result"))
        heard.client.publish(f"{ROOT_TOPIC}/snapshots/cam/get", b"")
        return heard.wait("snapshots/cam/result", count + 1)[-1]

    wait_for("matched")
    wait_for_paint("green", False)
    assert square_in(heard.more("snapshots/cam")[0]) == "green"
    assert snapshot_answer().keys() == {"id", "snapshot", "frame", "time"}
    eventually(lambda: web.get("/healthz?strict").status == 200)
    stats = heard.more("stats")[-1]["cameras"]["cam"]
    assert 0 < stats["main_decoded"] < stats["frames"]
    assert min(stats["held_bytes"], web.metric("camera_held_bytes")) > 0
    page = own(PageClient(web))
    page.watch("cam", "blobs")
    (shown,) = page.next("frame", that=lambda frame: not frame["low_detail"])
    assert shown["picture"].shape[:2] == (360, 640)
    page.stop()

    main.stop()
    wait_for("main_down")
    wait_for_paint("red", True)
    assert snapshot_answer()["low_detail"]
    health = web.get("/healthz?strict")
    assert health.status == 503
    assert json.loads(health.text)["problems"][0].startswith("camera cam: ")
    assert web.metric("camera_stream_failing") == 1
    own(rtsp.publish(pair[0], "cam", began))
    wait_for_paint("green", False)

    # A live change: first to a substream that does not exist, and then to none.
    operator.apply({"cameras": {"cam": {"substream": rtsp.url("cam-absent"), "snapshots": None}}})
    wait_for("down")
    wait_for_paint("green", False)
    operator.apply({"cameras": {"cam": {"substream": None}}})
    wait_for(None)
    wait_for_paint("green", False)
    eventually(lambda: web.get("/healthz?strict").status == 200)

    published = b"".join(message.payload for message in heard.messages)
    assert CAMERA_PASSWORD not in agent.log + page.everything + published.decode(errors="replace")
    for message in heard.messages:
        if message.payload and not message.topic.endswith("/get"):
            check(message.topic, message.payload)


@pytest.mark.long
def test_a_still_camera_gives_snapshots_with_detail(tmp_path, models, rtsp, own, start, heard):
    """The last analysed frame is up to `look_every` old, so its packets must still be held."""
    began, still = time.time(), stream_pairs.scene(0)
    for path, write in ("cam", stream_pairs.write_stream), ("cam2", stream_pairs.write_substream):
        clip = write(tmp_path / f"{path}.mp4", view=lambda _: still, seconds=2)
        own(rtsp.publish(clip, path, began))
    camera = {"url": rtsp.url(), "substream": rtsp.url("cam2"), "fps": 5, "motion": True}
    start(
        cameras={"cam": camera | {"snapshots": {"on_request": True}}}, models={"m": models["blobs"]}
    )
    eventually(lambda: heard.more("stats")[-1]["cameras"]["cam"]["still"], 60)
    heard.wait("results/cam/m")
    time.sleep(WAKE_SECONDS + 1)  # a model that has just loaded gets every frame
    latest = heard.more("results/cam/m")[-1]
    time.sleep(9)
    heard.client.publish(f"{ROOT_TOPIC}/snapshots/cam/get", b"")
    (answer,) = heard.wait("snapshots/cam/result")
    assert answer["frame"] >= latest["frame"]
    assert "low_detail" not in answer
