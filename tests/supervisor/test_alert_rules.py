"""Alert rules in the running service, from the config to every sink."""

import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import jsonschema

from rig import ROOT, eventually, graphs, media
from rig.agents import falconet, json_lines
from sinks.receiver import Receiver

EVENT = json.loads((ROOT / "config/schemas/event.json").read_text())
TIME_ZONE = "Pacific/Kiritimati"  # 14 hours ahead of UTC


def hours_from_now(first, last):
    now = datetime.now(ZoneInfo(TIME_ZONE))
    return "-".join(f"{now + timedelta(hours=hours):%H:%M}" for hours in (first, last))


def test_each_rule_raises_one_alert_for_a_parked_car(
    start, heard, operator, own, colours, tmp_path
):
    receiver = own(Receiver())
    boxes = {"source": graphs.blob_model(tmp_path / "m.onnx"), "family": "end2end"}
    models = {
        "m": boxes | {"labels": ["car"], "backend": "onnxruntime"},
        "paint": colours | {"after": "m"},
    }
    rules = {
        "now": {"zone": "bay", "labels": ["Car"], "for": 0.5, "when": hours_from_now(-1, 1)},
        "later": {"zone": "bay", "when": hours_from_now(1, -1)},
        "blue": {"zone": "bay", "answer": {"model": "paint", "is": "blue"}},
    }
    camera = {
        "url": media.square_clip(tmp_path / "parked.mp4", [80] * 20),
        "zones": {"bay": {"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]], "grace": 600}},
        "rules": rules,
        "snapshots": True,
    }
    agent = start(
        models=models,
        cameras={"cam": camera},
        agent={"timezone": TIME_ZONE},
        outputs={"office": {"webhook": receiver.url, "send": ["alerts"]}},
        history=True,
        homeassistant=True,
        remote=True,
    )
    eventually(lambda: receiver.accepted)
    red = {"zone": "bay", "for": 0.3, "answer": {"model": "paint", "is": ["Red"]}}
    operator.apply({"cameras": {"cam": {"rules": {"red": red, "now": {"for": 0.4}}}}})
    eventually(lambda: len(receiver.accepted) == 2)
    heard.more("stats", 2)
    agent.process.terminate()
    agent = own(agent.again())
    heard.more("results/cam/m", 15)

    now, painted = receiver.accepted
    assert (now["rule"], painted["rule"], now["visit"]) == ("now", "red", painted["visit"])
    assert painted["answers"]["paint"]["classes"][0]["label"] == "red"
    published = {event["id"]: event for event in heard.all("events/cam")}
    assert [event["type"] for event in published.values()] == ["entered", "alert", "alert"]
    for alert in receiver.accepted:
        jsonschema.validate(published[alert["id"]], EVENT)
        assert alert["snapshot"]
    kept = json_lines(falconet("events", "-c", agent.config, "--json").stdout)
    assert {event["id"] for event in kept} == published.keys()
    assert operator.state["config"]["cameras"]["cam"]["rules"]["red"] == red
    discovery = [m.payload for m in heard.messages if m.topic.startswith("homeassistant/")]
    entities = [e for payload in discovery for e in json.loads(payload)["components"].values()]
    for_alerts = {e["name"] for e in entities if "alert" in e.get("event_types", ())}
    assert for_alerts == {f"{name} rule" for name in (*rules, "red")}
