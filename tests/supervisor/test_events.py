"""Tracks, events, later stages, snapshots and discovery, from the running service."""

import json
import re

import cv2
import jsonschema
import numpy as np
import pytest

from rig import ROOT, eventually, graphs, media
from rig.agents import falconet, write_config
from rig.subscriber import Subscriber

pytestmark = pytest.mark.extended

RIGHT_HALF = {"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]}
EVENT = json.loads((ROOT / "config/schemas/event.json").read_text())


@pytest.fixture
def models(tmp_path, colours):
    blobs = {
        "source": graphs.blob_model(tmp_path / "blobs.onnx"),
        "family": "end2end",
        "labels": ["box"],
    }
    return {"blobs": blobs | {"backend": "onnxruntime"}, "paint": colours | {"after": "blobs"}}


@pytest.fixture
def parked(tmp_path):
    return media.square_clip(tmp_path / "parked.mp4", [80] * 20, options={"g": "5", "bf": "0"})


def events_of(heard, count):
    def distinct():
        found = list({event["seq"]: event for event in heard.all("events/cam")}.values())
        return len(found) >= count and found

    return eventually(distinct)


def test_a_file_gives_its_whole_story(tmp_path, models, broker, heard):
    there_and_back = [None] * 3 + list(range(0, 100, 4)) + [100] * 15 + list(range(100, 0, -4))
    clip = media.square_clip(tmp_path / "walk.mp4", there_and_back + list(range(0, 90, 4)))
    camera = {
        "url": clip,
        "zones": {"right": RIGHT_HALF | {"dwell_after": 2}},
        "lines": {"middle": {"points": [[0.5, 1], [0.5, 0]]}},
        "snapshots": {"events": "dwelling", "size": "64x64"},
    }
    assert (
        falconet(
            "run", "--once", "-c", write_config(tmp_path, models, {"cam": camera}, broker)
        ).returncode
        == 0
    )
    heard.state("status", "offline")

    events = heard.all("events/cam")
    for event in events:
        jsonschema.validate(event, EVENT)
    zone = [(event["type"], event.get("reason")) for event in events if "zone" in event]
    assert zone == [
        ("entered", None),
        ("dwelling", None),
        ("left", "moved"),
        ("entered", None),
        ("left", "ended"),
    ]
    assert [event["direction"] for event in events if "line" in event] == ["in", "out", "in"]
    assert {(e["track_id"], e["answers"]["paint"]["classes"][0]["label"]) for e in events} == {
        (1, "red")
    }
    counts = heard.all("occupancy/cam")
    assert [count["zones"]["right"]["total"] for count in (counts[0], counts[-1])] == [0, 0]
    assert counts[-1]["lines"]["middle"]["in"] == {"total": 2, "labels": {"box": 2}}

    found = [d for result in heard.all("results/cam/blobs") for d in result["detections"]]
    assert len(found) == 88
    assert len({detection["answers"]["paint"]["frame"] for detection in found}) <= 3
    assert heard.all("results/cam/paint") == []
    (picture,) = heard.all("snapshots/cam")
    (pictured,) = (event for event in events if "snapshot" in event)
    assert json.loads(re.search(rb'\{"frame".*?\}', picture)[0])["frame"] == pictured["frame"]
    assert cv2.imdecode(np.frombuffer(picture, np.uint8), cv2.IMREAD_COLOR).shape == (64, 64, 3)


def test_every_entered_gets_its_left(start, heard, operator, models, parked, rtsp, own):
    source = own(rtsp.publish(parked))
    camera = {"url": rtsp.url(), "zones": {"right": RIGHT_HALF}}
    agent = start(
        models={"blobs": models["blobs"]}, cameras={"cam": camera}, remote={"enabled": True}
    )
    events_of(heard, 1)
    agent.process.kill()
    agent = own(agent.again())
    events_of(heard, 3)
    source.stop()
    events_of(heard, 4)
    assert eventually(lambda: heard.all("occupancy/cam")[-1]["zones"]["right"]["total"] == 0)
    own(rtsp.publish(parked))
    events_of(heard, 5)
    unrelated = {
        "priority": 2,
        "lines": {"top": {"points": [[0, 0.1], [1, 0.1]], "labels": "boxx"}},
    }
    operator.apply({"cameras": {"cam": unrelated}, "models": {"blobs": {"threshold": 0.3}}})
    operator.apply({"cameras": {"cam": {"zones": {"right": {"leave_after": 2}}}}})
    operator.apply({"cameras": {"cam": {"zones": {"right": {"anchor": "centre"}}}}})
    events_of(heard, 7)
    agent.logged("lines.top: no model has 'boxx'; did you mean 'box'?")
    agent.process.terminate()
    agent = own(agent.again())
    events_of(heard, 9)
    operator.apply({"cameras": {"cam": None}})

    events = events_of(heard, 10)
    assert [event["type"] for event in events] == ["entered", "left"] * 5
    assert [event["visit"] for event in events[::2]] == [event["visit"] for event in events[1::2]]
    assert [event["reason"] for event in events[1::2]] == [
        "restart",
        "camera_lost",
        "changed",
        "stopped",
        "removed",
    ]
    assert len({event["track_id"] for event in events}) == 4
    eventually(lambda: heard.all("occupancy/cam")[-1] == "")


def test_snapshots_on_request_only_where_the_file_allows(
    start, heard, operator, models, parked, clip
):
    cameras = {"cam": {"url": parked, "snapshots": {"on_request": True}}, "private": {"url": clip}}
    start(models={"blobs": models["blobs"]}, cameras=cameras, remote={"enabled": True})
    heard.wait("results/cam/blobs")
    for camera in cameras:
        heard.client.publish(f"falconet/box/snapshots/{camera}/get", '{"id": "look"}')
    assert heard.wait("snapshots/cam/result")[0]["snapshot"] == "falconet/box/snapshots/cam"
    picture = cv2.imdecode(
        np.frombuffer(heard.wait("snapshots/cam")[0], np.uint8), cv2.IMREAD_COLOR
    )
    assert picture[74, 92][::-1] == pytest.approx(media.RED, abs=25)
    assert "on_request" in heard.wait("snapshots/private/result")[0]["error"]
    assert "the local file must allow them" in operator.refusal(
        {"cameras": {"private": {"snapshots": True}}}
    )
    operator.apply({"cameras": {"cam": {"snapshots": None}}})
    assert heard.wait("snapshots/cam", 2)[1] == b""
    assert heard.all("snapshots/private") == []


def test_a_new_source_has_its_own_clock_and_a_stopped_agent_s_pictures_go(
    start, heard, operator, models, parked, rtsp, own
):
    own(rtsp.publish(parked))
    camera = {"url": rtsp.url(), "zones": {"right": RIGHT_HALF}, "masks": False}
    agent = start(
        models=models,
        cameras={"cam": camera},
        remote={"enabled": True, "media_dirs": ".", "snapshots": True},
    )
    events_of(heard, 1)
    operator.apply(
        {
            "cameras": {"cam": {"url": str(parked), "snapshots": True}},
            "models": {"paint": {"after": {"refresh": 1}}},
        }
    )
    assert [event["type"] for event in events_of(heard, 3)] == ["entered", "left", "entered"]
    assert operator.state["config"]["cameras"]["cam"]["snapshots"] is True
    heard.wait("snapshots/cam")
    operator.apply({"models": {"paint": None}})
    heard.more("results/cam/blobs", 3)
    agent.process.terminate()
    assert ["answers" in event for event in events_of(heard, 4)[2:]] == [True, False]
    agent.edit(lambda config: config.update(cameras={}))
    own(agent.again())
    eventually(lambda: heard.all("snapshots/cam")[-1] == b"")


def test_home_assistant_is_told_what_comes_and_goes(
    start, heard, operator, models, parked, broker, own
):
    def announced():
        late = own(Subscriber(broker.port))
        late.more("stats")
        found = {
            m.topic.split("/")[3]: m.payload
            for m in late.messages
            if m.topic.startswith("homeassistant/")
        }
        return {
            device: {
                key for key, entity in json.loads(payload)["components"].items() if len(entity) > 1
            }
            for device, payload in found.items()
            if payload
        }

    zones = {"right": RIGHT_HALF, "other": RIGHT_HALF}
    cameras = {
        "cam": {"url": parked, "zones": zones},
        "spare": {"url": parked},
        "third": {"url": parked},
    }
    agent = start(
        models={"blobs": models["blobs"]},
        cameras=cameras,
        remote=True,
        homeassistant={"enabled": True},
    )
    heard.wait("devices")
    assert announced().keys() == {"agent", "camera-cam", "camera-spare", "camera-third"}
    operator.apply({"cameras": {"third": None}})
    assert "camera-third" not in announced()

    agent.process.terminate()
    agent.edit(
        lambda config: config.update(
            cameras={"cam": {"url": parked, "zones": {"right": RIGHT_HALF}}}
        )
    )
    agent = own(agent.again())
    eventually(lambda: announced().keys() == {"agent", "camera-cam"})
    (last,) = [m.payload for m in heard.messages if "camera-cam" in m.topic][-1:]
    removed = [key for key, entity in json.loads(last)["components"].items() if len(entity) == 1]
    assert removed
    assert all("other" in key for key in removed)


def test_behind_a_motion_gate_a_visit_is_whole_and_its_stillness_is_not_analysed(
    start, heard, rtsp, own, tmp_path, models
):
    visit = [None] * 10 + list(range(40, 100, 6)) + [100] * 50 + list(range(100, 0, -5))
    clip = media.square_clip(tmp_path / "visit.mp4", visit, options={"g": "5", "bf": "0"})
    own(rtsp.publish(clip))
    zones = {"right": RIGHT_HALF | {"leave_after": 0.3}}
    camera = {"url": rtsp.url(), "zones": zones, "track": {"lost_after": 0.5}}
    start(models={"blobs": models["blobs"]}, cameras={"cam": camera | {"motion": True}})

    def whole_visits():
        ended = [event for event in heard.all("events/cam") if event["type"] == "left"]
        return [event for event in ended if event["duration"] > 5]

    left = eventually(whole_visits, seconds=60)[0]
    assert left["reason"] == "moved"

    def dozing():
        cameras = [stats["cameras"]["cam"] for stats in heard.all("stats")]
        return [camera for camera in cameras if camera["still"] and camera["undecoded"] > 10]

    stats = eventually(dozing, seconds=60)[0]
    assert stats["gated"] >= stats["undecoded"]
    assert stats["decoder"] == "h264"
