"""The `tamper` key, in the real agent and in its stored file."""

import json
import time

import cv2
import jsonschema
import numpy as np
import pytest

from falconet.analytics.tamper import Reference
from falconet.analytics.tamper_picture import TamperPicture, match, watched_area
from falconet.pipeline.tamper_reference import ReferenceFile, reference_key
from falconet.preprocess import Frame
from rig import ROOT, eventually
from rig.agents import falconet, write_config
from rig.graphs import blob_model
from rig.media import write_video
from rig.scenes import camera_with
from rig.views import COVER, OTHER, VIEW, noisy
from rig.web_clients import HttpClient

pytestmark = pytest.mark.extended

EVENT_SCHEMA = json.loads((ROOT / "config/schemas/event.json").read_text())
LEFT_HALF = {"areas": {"home": {"points": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]}}}


def film(path, *shots, noise=2, **settings):
    """Each shot is a view and its seconds."""
    views = [view for view, seconds in shots for _ in range(5 * seconds)]
    pictures = [cv2.cvtColor(noisy(v, n, noise), cv2.COLOR_GRAY2RGB) for n, v in enumerate(views)]
    settings = {"options": {"g": "5", "qp": "28", "bf": "0", "preset": "veryfast"}} | settings
    return write_video(path, pictures, rate=5, **settings)


def wait_for_kind(heard, kind):
    def is_shown():
        health = heard.all("cameras/cam")[-1]
        return (health["state"], health["tamper"]) == ("streaming", kind)

    heard.wait("cameras/cam")
    eventually(is_shown, 60)


def stored_bytes(web, event, file):
    evidence = json.loads(web.get(f"/api/events/{event['id']}").text).get("evidence", {})
    return evidence.get(file, {}).get("bytes", 0)


def test_a_camera_that_is_turned_during_a_restart_alerts_until_its_view_is_accepted(
    start, heard, operator, rtsp, own, tmp_path, state_dir, colours
):
    camera = own(rtsp.publish(film(tmp_path / "right.mp4", (VIEW, 20))))
    keys = {"url": rtsp.url(), "tamper": {"after": 1}, "motion": {"look_every": 60}}
    agent = start(
        cameras={"cam": keys | {"clips": {"before": 1, "after": 0}, "snapshots": True}},
        models={"m": {"source": colours["source"], "devices": ["npu:absent"]}},
        history=True,
        http={"listen": "127.0.0.1:0"},
        remote={"enabled": True},
    )
    eventually(lambda: list(state_dir.glob("agents/box/tamper/*.json")))
    agent.process.terminate()
    camera.stop()
    own(rtsp.publish(film(tmp_path / "turned.mp4", (OTHER, 20))))
    agent = own(agent.again())

    (alert,) = heard.wait("events/cam")
    jsonschema.validate(alert, EVENT_SCHEMA)
    assert (alert["type"], alert["rule"], alert["tamper"]) == ("alert", "tamper", "turned")
    assert alert["snapshot"].endswith("snapshots/cam")
    assert alert["id"].encode() in heard.wait("snapshots/cam")[0]
    wait_for_kind(heard, "turned")
    web = HttpClient.of(agent)
    assert json.loads(web.get("/healthz").text)["problems"].count("camera cam is turned") == 1
    assert web.metric("camera_tampered", kind="turned") == web.metric("camera_tampered") == 1
    for file in "snapshot", "clip":
        eventually(lambda file=file: stored_bytes(web, alert, file) > 1000)

    operator.apply({"cameras": {"cam": {"tamper": {"view": 2}}}})
    wait_for_kind(heard, None)
    assert web.metric("camera_tampered") == 0
    assert len(heard.all("events/cam")) == 1
    assert list(state_dir.glob("agents/box/tamper/*.json"))
    operator.apply({"cameras": {"cam": None}})
    eventually(lambda: not list(state_dir.glob("agents/box/tamper/*")))


def test_each_episode_of_a_file_has_one_alert(tmp_path, colours, broker, heard, state_dir):
    shots = (VIEW, 5), (COVER, 9), (VIEW * 0, 9), (VIEW, 9), (OTHER, 9)
    clip = film(tmp_path / "v.mp4", *shots)
    frozen = film(tmp_path / "frozen.mp4", (VIEW, 20), noise=0)
    mjpeg = {"codec": "mjpeg", "pixels": "yuvj420p", "full_range": True, "options": {}}
    cameras = {
        "plain": {"url": clip, "snapshots": True},
        "gated": {"url": clip, "motion": {"look_every": 3}, "fps": 1},
        "cropped": {"url": clip, "rotate": 90, "crop": [0, 0, 0.1, 0.1], "models": []},
        "frozen": {"url": frozen, "motion": {"look_every": 3}},
        "mjpeg": {"url": film(tmp_path / "v.avi", (VIEW, 10), noise=0, **mjpeg), "fps": 2},
        "still": {"url": film(tmp_path / "still.mp4", (VIEW, 20))},
    }
    cameras["ruled"] = {
        "url": film(tmp_path / "short.mp4", (VIEW, 4), (COVER, 5)),
        "models": ["blobs"],
        "zones": {"all": {"points": [[0, 0], [1, 0], [1, 1], [0, 1]], "anchor": "centre"}},
        "rules": {"tamper": {"zone": "all", "cooldown": 60}},
    }
    cameras = {n: {"models": ["m"], "tamper": {"after": 3}} | keys for n, keys in cameras.items()}
    cameras["off"] = {"url": clip, "models": ["m"]}
    blobs = {"source": blob_model(tmp_path / "blobs.onnx"), "labels": ["blob"]}
    config = write_config(tmp_path, {"m": colours, "blobs": blobs}, cameras, broker)
    assert falconet("run", "-c", config, "--once").returncode == 0
    heard.state("status", "offline")
    del cameras["ruled"]
    alerts = [e for e in heard.all("events/ruled") if e["type"] == "alert"]
    assert {(e["rule"], e.get("zone"), e.get("tamper")) for e in alerts} == {
        ("tamper", "all", None), ("tamper", None, "covered"),
    }  # fmt: skip
    both = ["covered", "turned"]
    assert {name: [e["tamper"] for e in heard.all(f"events/{name}")] for name in cameras} == {
        "plain": both, "gated": both, "cropped": both,
        "frozen": ["frozen"], "mjpeg": ["frozen"], "still": [], "off": [],
    }  # fmt: skip
    assert [event["pts"] for event in heard.all("events/plain")] == [8, 35]
    assert len(heard.all("snapshots/plain")) == 2
    assert "black" in [health["tamper"] for health in heard.all("cameras/plain")]
    assert not list(state_dir.rglob("tamper"))


@pytest.mark.long
def test_a_switch_of_streams_is_harmless_and_a_turn_during_a_drop_is_found(
    start, heard, rtsp, own, tmp_path
):
    views = [VIEW.copy() for _ in range(20)]
    for second, view in enumerate(views):  # a loop in which nothing moves would be frozen
        view[80:100, 14 * second : 14 * second + 10] = 255
    right = film(tmp_path / "right.mp4", *((view, 1) for view in views))
    small = tmp_path / "small.mp4"
    pictures = [cv2.resize(noisy(views[n // 5], n), (176, 144)) for n in range(100)]
    write_video(
        small, [np.dstack([p] * 3) for p in pictures], rate=5, options={"g": "5", "bf": "0"}
    )
    began = time.time()
    main, sub = own(rtsp.publish(right, "cam", began)), own(rtsp.publish(small, "cam-sub", began))
    keys = {"url": rtsp.url(), "substream": rtsp.url("cam-sub"), "tamper": {"after": 2}}
    start(cameras={"cam": keys})
    heard.wait("results/cam/m", 30)
    assert heard.all("cameras/cam")[-1]["substream"]["width"] == 176
    sub.stop()
    eventually(lambda: (heard.all("cameras/cam")[-1]["substream"] or {}).get("state") == "down")
    heard.more("results/cam/m", 30)
    assert heard.all("events/cam") == []
    main.stop()
    heard.state("cameras/cam", "down")
    turned = own(rtsp.publish(film(tmp_path / "turned.mp4", (OTHER, 20))))
    wait_for_kind(heard, "turned")
    turned.stop()
    assert heard.state("cameras/cam", "down")["tamper"] == "turned"
    own(rtsp.publish(right))
    wait_for_kind(heard, None)
    assert [event["tamper"] for event in heard.all("events/cam")] == ["turned"]


def reference_of(view):
    picture = TamperPicture(Frame.gray(noisy(view, 0)), watched_area(0))
    return Reference(picture.edges, 20.0, 150.0, 90.0, has_faded=True)


def test_the_stored_view_has_nothing_of_a_privacy_area(tmp_path):
    camera, file = camera_with(tamper=True, privacy=LEFT_HALF), ReferenceFile(tmp_path, "a/../b")
    file.save(camera, reference_of(np.hstack([OTHER[:, :160], VIEW[:, 160:]])))
    with_other_home = file.path.read_bytes()
    file.save(camera, reference_of(VIEW))
    assert file.path.read_bytes() == with_other_home
    loaded = file.load(camera)
    assert (loaded.detail, loaded.brightness, loaded.seconds, loaded.has_faded) == (
        20,
        150,
        90,
        True,
    )
    assert match(reference_of(VIEW).edges, loaded.edges).in_place > 10


@pytest.mark.parametrize("change", [{"rotate": 180}, {"url": "b.mp4"}, {"tamper": {"view": 2}}])
def test_the_stored_view_is_for_one_source_and_one_view_number(tmp_path, change):
    file = ReferenceFile(tmp_path, "cam")
    file.save(camera_with(tamper=True), reference_of(VIEW))
    assert file.load(camera_with(tamper={"after": 60}, crop=[0, 0, 0.5, 0.5]))
    assert file.load(camera_with(**{"tamper": True} | change)) is None


def test_a_damaged_file_is_replaced_and_a_newer_one_is_left(tmp_path):
    camera, file = camera_with(tamper=True), ReferenceFile(tmp_path, "cam")
    file.save(camera, reference_of(VIEW))
    good = json.loads(file.path.read_text())
    damaged = [good | {key: value} for key in ("version", "edges", "detail") for value in ([], "x")]
    for text in "", "[]", "{}", *map(json.dumps, damaged):
        file.path.write_text(text)
        assert file.load(camera) is None
        file.save(camera, reference_of(VIEW))
        assert file.load(camera)
    file.path.write_text('{"version": 2}')
    assert file.load(camera) is None
    file.save(camera, reference_of(VIEW))
    assert file.path.read_text() == '{"version": 2}'


def test_another_channel_of_a_recorder_has_another_reference():
    def key(url):
        return reference_key(camera_with(url=url, tamper=True))

    assert key("rtsp://a:one@nvr/cam?channel=1") == key("rtsp://b:two@nvr/cam?channel=1")
    assert key("rtsp://nvr/cam?channel=1") != key("rtsp://nvr/cam?channel=2")
    assert "Hunter2" not in key("rtsp://nvr/Hunter2")
