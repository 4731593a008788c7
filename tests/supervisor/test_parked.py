"""A parked vehicle is one visit, in the running service."""

import json
import time

import cv2
import jsonschema
import pytest

from rig import ROOT, eventually, graphs, media
from rig.agents import falconet, json_lines
from rig.clocks import FakeClock

RIGHT_HALF = {"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]], "dwell_after": 0.5}
EVENT, OCCUPANCY = (
    json.loads((ROOT / f"config/schemas/{name}.json").read_text())
    for name in ("event", "occupancy")
)


@pytest.fixture
def models(tmp_path):
    source = graphs.blob_model(tmp_path / "m.onnx")
    return {
        "m": {"source": source, "family": "end2end", "labels": ["box"], "backend": "onnxruntime"}
    }


@pytest.fixture
def parked(tmp_path):
    return media.square_clip(tmp_path / "parked.mp4", [80] * 20, options={"g": "5", "bf": "0"})


def events_of(heard):
    return list({event["seq"]: event for event in heard.all("events/cam")}.values())


def zone_of(heard, name="bay"):
    return ((heard.all("occupancy/cam") or [""])[-1] or {"zones": {}})["zones"].get(name)


def story_of(heard, zone="bay"):
    return [e.get("reason", e["type"]) for e in events_of(heard) if e["zone"] == zone]


def test_a_visit_outlasts_crashes_and_one_without_grace_ends_for_every_sink(
    start, heard, operator, own, models, parked, tmp_path
):
    zones = {"bay": RIGHT_HALF | {"grace": 600}, "plain": RIGHT_HALF | {"dwell_after": 0}}
    file = tmp_path / "events.jsonl"
    cameras = {"cam": {"url": parked, "zones": zones}}
    agent = start(models=models, cameras=cameras, remote=True, outputs={"log": {"file": file}})
    eventually(lambda: story_of(heard) == ["entered", "dwelling"])
    began = time.monotonic()
    operator.apply({"cameras": {"cam": {"timeout": 9}}})  # the file is opened again
    heard.more("results/cam/m", 5)
    agent.pipeline().kill()
    eventually(lambda: len(story_of(heard, "plain")) == 3)
    eventually(lambda: file.read_text().count("\n") == 5)
    agent.process.kill()
    agent = own(agent.again())
    eventually(lambda: len(story_of(heard, "plain")) == 5)
    lasted = time.monotonic() - began
    heard.more("results/cam/m", 5)
    operator.apply({"cameras": {"cam": {"enabled": False}}})

    eventually(lambda: len(events_of(heard)) == 9 == file.read_text().count("\n"))
    assert story_of(heard) == ["entered", "dwelling", "removed"]
    assert story_of(heard, "plain") == [*["entered", "restart"] * 2, "entered", "removed"]
    assert [e["id"] for e in json_lines(file.read_text())] == [e["id"] for e in events_of(heard)]
    assert [e for e in events_of(heard) if e["zone"] == "bay"][-1]["duration"] > lasted
    for event in events_of(heard):
        jsonschema.validate(event, EVENT)
        assert event.keys() <= EVENT["properties"].keys()

    eventually(lambda: zone_of(heard) == {"total": 0, "labels": {}, "unknown": "disabled"})
    counts = heard.all("occupancy/cam")
    for count in counts:
        jsonschema.validate(count, OCCUPANCY)
    bays = [count["zones"]["bay"] for count in counts]
    occupied = [n for n, bay in enumerate(bays) if bay["total"]]
    assert occupied == list(range(occupied[0], len(bays) - 1))
    assert bays[0]["unknown"] in (
        "connecting",
        "model_down",
        "no_results",
    )  # the broker may be late
    assert all(zone["total"] or zone["unknown"] for c in counts for zone in c["zones"].values())
    assert {"down", None} <= {bays[n].get("unknown") for n in occupied}


@pytest.mark.long
@pytest.mark.parametrize(
    ("meanwhile", "reason"),
    [
        ("camera is removed", "removed"),
        ("zone is redrawn", "changed"),
        ("clock goes forward", "restart"),
        ("clock goes back", "restart"),
        ("state is read by --once", "restart"),
    ],
)
def test_what_ends_a_visit_while_the_agent_is_down(
    start, heard, own, models, parked, tmp_path, meanwhile, reason
):
    clock = FakeClock(tmp_path)
    cameras = {"cam": {"url": parked, "zones": {"bay": RIGHT_HALF | {"grace": 600}}}}
    agent = start(models=models, cameras=cameras, env=clock.env)
    eventually(lambda: story_of(heard) == ["entered", "dwelling"])
    agent.process.kill()
    agent.process.wait()
    if meanwhile == "camera is removed":
        agent.edit(lambda config: config.update(cameras={}))
    elif meanwhile == "zone is redrawn":
        agent.edit(lambda config: config["cameras"]["cam"]["zones"]["bay"]["points"].pop(0))
    elif meanwhile.startswith("clock"):
        clock.set(3600 if "forward" in meanwhile else -3600)
    else:
        assert falconet("run", "--once", "-c", agent.config).returncode == 0
        eventually(lambda: story_of(heard)[3:] == ["entered", "dwelling", "ended"])
    own(agent.again())
    eventually(lambda: len(story_of(heard)) > 2)
    heard.more("stats", 4)
    entered, _, left = (e for e in events_of(heard) if e["visit"] == events_of(heard)[0]["visit"])
    assert (left["type"], left["reason"]) == ("left", reason)
    assert left["time"] >= entered["time"]


@pytest.mark.long
def test_a_new_password_ends_nothing_and_a_camera_that_stays_away_ends_the_visit(
    start, heard, operator, rtsp, own, models, parked
):
    source = own(rtsp.publish(parked))
    zones = {"bay": RIGHT_HALF | {"grace": 3}, "plain": RIGHT_HALF}
    camera = {"url": rtsp.url(login="a:one@"), "zones": zones}
    agent = start(models=models, cameras={"cam": camera}, remote=True)
    eventually(lambda: len(events_of(heard)) == 4)
    operator.apply({"cameras": {"cam": {"url": rtsp.url(login="a:two@")}}})
    heard.more("results/cam/m", 20)
    before = len(heard.all("occupancy/cam"))
    agent.worker().kill()
    eventually(lambda: "model_down" in str(heard.all("occupancy/cam")[before:]))
    heard.more("results/cam/m", 5)
    last_result = heard.all("results/cam/m")[-1]
    source.stop()
    eventually(lambda: zone_of(heard) == {"total": 0, "labels": {}, "unknown": "down"})
    eventually(lambda: len(events_of(heard)) == 6)
    assert story_of(heard) == story_of(heard, "plain") == ["entered", "dwelling", "camera_lost"]
    at_once, waited = events_of(heard)[4:]
    assert last_result["time"] <= waited["time"] == at_once["time"]
    assert waited["duration"] == at_once["duration"]


@pytest.mark.long
def test_a_real_bus_enters_once(start, heard, operator, rtsp, own, data, tmp_path):
    photo = cv2.imread(str(data / "coco/val2017/000000568290.jpg"))[:416, :, ::-1].copy()
    clip = media.write_video(tmp_path / "bus.mp4", [photo] * 20, rate=5, options={"g": "5"})
    source = own(rtsp.publish(clip))
    bay = {"points": [[0.2, 0.5], [0.9, 0.5], [0.9, 0.9], [0.2, 0.9]], "labels": "bus"}
    model = {"source": data / "models/yolox_nano.onnx", "labels": data / "models/coco80.txt"}
    camera = {"url": rtsp.url(), "fps": 2, "zones": {"bay": bay | {"grace": 120}}}
    agent = start(models={"m": model}, cameras={"cam": camera}, remote={"enabled": True})

    def watch():
        heard.more("results/cam/m", 6)
        assert zone_of(heard) == {"total": 1, "labels": {"bus": 1}}

    heard.wait("events/cam")
    source.stop()
    time.sleep(3)
    source = own(rtsp.publish(clip))
    watch()
    for seconds in (2, 3):
        operator.apply({"cameras": {"cam": {"zones": {"bay": {"dwell_after": seconds}}}}})
        watch()
    for end in ("terminate", "kill"):
        getattr(agent.process, end)()
        agent = own(agent.again())
        watch()
    assert [event["type"] for event in events_of(heard)] == ["entered", "dwelling"]
