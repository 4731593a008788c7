"""A shadow beside a real model, in the running service."""

import json
import os
import signal

import pytest

from rig import eventually
from rig.agents import falconet, json_lines, write_config
from rig.subscriber import ROOT_TOPIC

RIGHT = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
TOP = [[0, 0], [1, 0], [1, 0.4], [0, 0.4]]
SCENE = {
    "zones": {"right": {"points": RIGHT}, "top": {"points": TOP}},
    "lines": {"middle": {"points": [[0.5, 1], [0.5, 0]]}},
    "rules": {"intruder": {"zone": "right"}, "ghost": {"zone": "top"}},
}
EVERY_FRAME = {"shadow_of": "m", "shadow_share": 1}


def cpu_workers(agent, policy):
    workers = agent.children("falconet_drivers.worker")
    return [w for w in workers if {os.sched_getscheduler(t.id) for t in w.threads()} == {policy}]


@pytest.mark.extended
def test_shadows_change_no_result_event_count_or_history(
    tmp_path, broker, heard, blobs, ghosts, walk, colours
):
    """`twin` would count everything twice, and `ghost` would raise an alert. The rest are broken."""

    def run(name, shadows):
        file = write_config(
            *(tmp_path, {"m": blobs} | shadows, {"cam": {"url": walk} | SCENE}, broker),
            agent={"state_dir": tmp_path / name},
            history=True,
            homeassistant=True,
            outputs={"log": {"file": tmp_path / f"{name}-events.jsonl", "send": ["events"]}},
        )
        heard.messages.clear()
        done = falconet("run", "--once", "-c", file, "--jsonl", tmp_path / f"{name}.jsonl")
        assert done.returncode == 0, done.stderr
        heard.state("status", "offline")

        def brief(lines):
            keys = ("type", "model", "frame", "zone", "line", "rule", "track_id", "detections")
            return sorted(json.dumps([line.get(key) for key in keys]) for line in lines)

        return done.stderr, {
            "results": brief(json_lines((tmp_path / f"{name}.jsonl").read_text())),
            "events": brief(heard.all("events/cam")),
            "output": brief(json_lines((tmp_path / f"{name}-events.jsonl").read_text())),
            "history": brief(json_lines(falconet("events", "-c", file, "--json").stdout)),
            "counts": falconet("counts", "-c", file, "--by", "day", "--csv").stdout.count("middle"),
            "occupancy": [one["lines"] for one in heard.all("occupancy/cam")[-1:]],
            "topics": {m.topic for m in heard.messages if "/results/" in m.topic},
        }

    _, alone = run("alone", {})
    (broken := tmp_path / "broken.onnx").write_bytes(b"not a model")
    shadows = {
        "twin": blobs | EVERY_FRAME,
        "ghost": ghosts | EVERY_FRAME,
        "broken": blobs | EVERY_FRAME | {"source": broken},
        "unplugged": blobs | EVERY_FRAME | {"devices": "ipu:absent"},
        "other_kind": colours | EVERY_FRAME,
    }
    log, shadowed = run("shadowed", shadows)
    assert shadowed == alone
    assert all(alone.values())
    assert {json.loads(event)[0] for event in alone["history"]} >= {"entered", "crossed", "alert"}
    for name in ("twin", "ghost"):
        assert [m["frame"] for m in heard.all(f"shadows/cam/{name}")] == list(range(30))
    assert all(m["shadow"]["detections"] for m in heard.all("shadows/cam/ghost"))
    complaints = [line for line in log.splitlines() if "shadow model is not used" in line]
    for name in ("broken", "unplugged", "other_kind"):
        assert any(name in line for line in complaints), log
    assert "counted twice" not in log


@pytest.mark.extended
def test_a_frozen_or_killed_shadow_stops_nothing_and_it_can_be_promoted(
    start, heard, operator, blobs, ghosts, walk
):
    cameras = {"cam": {"url": walk} | SCENE, "quiet": {"url": walk, "publish": "never"}}
    models = {"m": blobs, "trial": ghosts | EVERY_FRAME}
    agent = start(cameras=cameras, models=models, homeassistant=True, remote=True)
    heard.wait("shadows/cam/trial", 5)
    (worker,) = cpu_workers(agent, os.SCHED_IDLE)

    worker.suspend()
    agent.logged("shadow model skips most of its frames")
    heard.more("results/cam/m", 5)
    worker.send_signal(signal.SIGKILL)
    eventually(lambda: max(m["skipped"] for m in heard.all("shadows/cam/trial")) > 40, 60)
    (successor,) = cpu_workers(agent, os.SCHED_IDLE)
    assert successor.pid != worker.pid
    stats = heard.more("stats")[-1]
    assert (stats["models"]["m"]["restarts"], stats["models"]["trial"]["restarts"]) == (0, 1)

    heard.client.publish(f"{ROOT_TOPIC}/infer/trial", b"picture", qos=1)
    assert "is a shadow" in heard.wait("infer/trial/result")[0]["error"]
    assert not any(event.get("zone") == "top" for event in heard.all("events/cam"))
    assert not heard.all("shadows/quiet/trial")
    discovery = b"".join(m.payload for m in heard.messages if m.topic.startswith("homeassistant/"))
    assert b"models/m" in discovery
    assert b"trial" not in discovery

    operator.apply({"models": {"m": {"source": ghosts["source"]}, "trial": None}})
    eventually(lambda: any(event.get("rule") == "ghost" for event in heard.all("events/cam")))
    eventually(lambda: not successor.is_running())
    assert not cpu_workers(agent, os.SCHED_IDLE)


@pytest.mark.extended
def test_a_message_adds_a_shadow_only_if_it_works(start, heard, operator, blobs, colours, walk):
    start(cameras={"cam": {"url": walk}}, models={"m": blobs, "c": colours}, remote=True)
    heard.wait("results/cam/m")
    error = operator.refusal({"models": {"trial": colours | EVERY_FRAME}})
    assert "trial gives classes and m gives detections" in error
    operator.apply({"models": {"trial": blobs | {"shadow_of": "M", "shadow_share": 0.5}}})
    messages = heard.wait("shadows/cam/trial", 10)
    assert all(m["real"]["detections"] == m["shadow"]["detections"] for m in messages)
    assert messages[-1]["frame"] - messages[0]["frame"] > 1.5 * (len(messages) - 1)
    assert "shadow_of" in operator.refusal({"models": {"m": None}})


@pytest.mark.extended
def test_a_shadow_that_crashes_a_shared_worker_is_not_tried_again(start, heard, toys, tmp_path):
    toys.set("ipu:0")
    real = toys.model("ipu:0")
    (fragile := tmp_path / "fragile.onnx").write_bytes(real["source"].read_bytes())
    models = {"m": real, "trial": real | EVERY_FRAME | {"source": fragile}}
    start(models=models, env=toys.env)
    eventually(lambda: "not tried again" in str(heard.all("models/trial")[-1:]), 60)
    heard.state("models/m", "ready")
    heard.more("results/cam/m", 40)
    assert len({pid for pid, _ in toys.loads("ipu:0")}) == 2


@pytest.mark.extended
def test_on_an_accelerator_a_shadow_runs_only_in_idle_time(start, heard, toys, clip):
    toys.set("gpu:0", seconds=0.005)
    toys.set("gpu:1", seconds=0.3)
    models = {
        "m": toys.model("gpu:0"),
        "fits": toys.model("gpu:0") | EVERY_FRAME,
        "slow": toys.model("gpu:1") | EVERY_FRAME,
    }
    start(cameras={"cam": {"url": clip, "fps": 10}}, models=models, env=toys.env)
    assert {m["shadow"]["device"] for m in heard.wait("shadows/cam/fits", 10)} == {"gpu:0"}
    assert any(m["skipped"] for m in heard.wait("shadows/cam/slow", 5)[1:])


def test_a_shadow_gets_the_crop_tiles_and_masks_of_its_model(tmp_path, broker, heard, blobs, walk):
    cameras = {
        "tiles": {"url": walk, "crop": [0.2, 0.2, 1, 1], "tiles": [2, 1]},
        "regions": {"url": walk, "regions": "auto"},
        "masks": {"url": walk, "masks": {"right": {"points": RIGHT, "models": "m"}}},
    }
    file = write_config(tmp_path, {"m": blobs, "twin": blobs | EVERY_FRAME}, cameras, broker)
    assert falconet("run", "--once", "-c", file).returncode == 0
    for camera in cameras:
        messages = heard.wait(f"shadows/{camera}/twin", 30)
        assert all(m["real"]["detections"] == m["shadow"]["detections"] for m in messages)
        assert any(m["shadow"]["detections"] for m in messages)
        assert bool(messages[-1]["shadow"]["detections"]) == (camera != "masks")
