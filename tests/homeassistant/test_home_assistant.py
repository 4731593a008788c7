"""Against a real Home Assistant and a real broker. docs/support.md says how to run it."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from falconet.config.history import HistoryConfig
from falconet.sinks.counts import totals_of_day
from falconet.sinks.homeassistant.discovery import announce, with_removals
from rig import eventually, need
from rig.scenes import MIDDLE, UPWARDS, SceneSimulator, detection_at, home_assistant_config

pytestmark = pytest.mark.parity

ROOT = "falconet/box"
ODD = 'it\'s "{{ 7*7 }}" \\n {% ü \N{DOG}'
YARD = {
    "zones": {name: {"points": MIDDLE, "labels": ["person", ODD]} for name in ("items", ODD)},
    "lines": {"gate": {"points": UPWARDS}},
    "snapshots": True,
}
RULES = {name: {"python": "rule.py"} for name in (ODD, "quiet")}


class Home:
    def __init__(self, folder, port):
        python = need(os.environ.get("HOME_ASSISTANT_PYTHON"), "set HOME_ASSISTANT_PYTHON")
        (folder / "configuration.yaml").touch()
        self.log = folder / "home.log"
        command = [python, Path(__file__).with_name("home.py"), folder, str(port)]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def survey(self):
        print(file=self.process.stdin, flush=True)
        self.last = json.loads(self.process.stdout.readline())
        return self.last

    def shows(self, expected):
        """Waits until these entities have these states; None for one that does not exist."""

        def matches():
            found = self.survey()["entities"]
            return all(
                (found.get(name) or {}).get("state") == state for name, state in expected.items()
            )

        eventually(matches, 150)  # Home Assistant is slow to start
        return self.last["entities"]

    def stop(self):
        self.process.kill()
        self.process.communicate()
        print(self.log.read_text(), getattr(self, "last", None))


def test_entities_appear_follow_the_agent_and_disappear(tmp_path, broker, heard, own):
    def say(topic, payload):
        text = payload if isinstance(payload, str | bytes) else json.dumps(payload)
        heard.client.publish(f"{ROOT}/{topic}", text, 1, retain=True).wait_for_publish()

    def configure(before, cameras, **more):
        now = announce(home_assistant_config(cameras, **more), ROOT, "1.0", ["cpu", "vpu:1-2"])
        for topic, payload in (sent := with_removals(now, before)).items():
            heard.client.publish(topic, payload, 1, retain=True).wait_for_publish()
        return sent

    sent = configure({}, {"yard": YARD | {"rules": RULES}, ODD: {}})
    film = SceneSimulator(**YARD)
    say("status", "online")
    say("devices", [{"id": "cpu", "state": "ready", "reason": None}])
    say("models/m", {"state": "ready", "reason": None})
    say("cameras/yard", {"state": "streaming", "reason": None})
    say(f"cameras/{ODD}", {"state": "down", "reason": "refused"})
    say("occupancy/yard", film.scene.occupancy)
    home = own(Home(tmp_path, broker.port))
    entities = home.shows({
        "box: Model m": "ready", "box: Device cpu": "ready", "box: Device vpu:1-2": "absent",
        f"{ODD}: State": "down", "yard: items occupancy": "off", f"yard: {ODD} count": "0",
        "yard: gate in count": "0", "yard: Snapshot": "unknown",
    })  # fmt: skip
    assert entities[f"{ODD}: State"]["reason"] == "refused"

    film.walk((400, 400), (580, 400), label=ODD)
    film.show(detection_at(580, label=ODD))
    say("occupancy/yard", film.scene.occupancy)
    say("snapshots/yard", b"\xff\xd8\xff\xd9")
    entities = home.shows({
        f"yard: {ODD} occupancy": "on", f"yard: {ODD} {ODD} count": "1", "yard: items count": "1",
        "yard: items person count": "0", "yard: gate in count": "1", "yard: gate out count": "0",
    })  # fmt: skip
    assert entities["yard: gate in count"]["labels"] == {ODD: 1}
    eventually(lambda: home.survey()["entities"]["yard: Snapshot"]["state"].startswith("20"))

    alert = {"type": "alert", "rule": ODD, "message": ODD, "data": {"n": [1]}}
    for event in (alert, *film.events):
        heard.client.publish(f"{ROOT}/events/yard", json.dumps(event), 1).wait_for_publish()
    eventually(lambda: home.survey()["entities"][f"yard: {ODD} rule"].get("event_type"))
    fired = home.shows({"yard: quiet rule": "unknown"})[f"yard: {ODD} rule"]
    assert (fired["event_type"], fired["message"], fired["data"]) == ("alert", ODD, {"n": [1]})

    for topic, bad, good in (
        ("cameras/yard", "down", "streaming"),
        ("models/m", "failed", "ready"),
    ):
        say(topic, {"state": bad})
        home.shows({"yard: items occupancy": "unavailable", "yard: gate in count": "1"})
        say(topic, {"state": good})
        home.shows({"yard: items occupancy": "on"})
    say("status", "offline")
    home.shows(dict.fromkeys(entities, "unavailable"))
    say("status", "online")

    for topic in ("occupancy/yard", "devices", f"cameras/{ODD}"):
        say(topic, b"")
    home.shows(
        {
            "yard: items occupancy": "unknown",
            "yard: items count": "unknown",
            f"{ODD}: State": "unknown",
        }
    )

    sent = configure(sent, {"yard": {"lines": YARD["lines"]}})
    left = {
        "box: Model m",
        "box: Device cpu",
        "box: Device vpu:1-2",
        "yard: State",
        "yard: gate in count",
        "yard: gate out count",
    }
    eventually(lambda: home.survey()["entities"].keys() == left)
    eventually(lambda: home.survey()["devices"] == ["box", "yard"])
    sent = configure(sent, {"yard": {"lines": YARD["lines"]}})  # repeats the removals
    sent = configure(sent, {"yard": YARD})
    say("occupancy/yard", film.scene.occupancy)
    home.shows({"yard: items occupancy": "on"})

    configure(sent, {"yard": YARD}, enabled=False)
    eventually(lambda: home.survey() == {"entities": {}, "devices": []})
    assert home.log.read_text() == ""


def test_totals_of_today_blind_zones_tampering_and_alert_rules(tmp_path, broker, heard, own):
    def say(topic, payload):
        text = payload if isinstance(payload, str) else json.dumps(payload)
        heard.client.publish(f"{ROOT}/{topic}", text, 1, retain=True).wait_for_publish()

    def say_totals(start):
        line = {"camera": "yard", "kind": "line", "name": "gate", "label": "person", "in": 2, "out": 5, "visits": 0}  # fmt: skip
        zone = line | {"kind": "zone", "name": ODD, "label": ODD, "in": 0, "out": 0, "visits": 7}
        say("counts/yard", totals_of_day(config, start, [line, zone])["counts/yard"])

    rules = {"crowd": {"zone": "items", "count": 5}}
    config = home_assistant_config({"yard": YARD | {"tamper": {}, "rules": rules}})
    config = config.model_copy(update={"history": HistoryConfig(enabled=True)})
    for topic, payload in announce(config, ROOT, "1.0", []).items():
        heard.client.publish(topic, payload, 1, retain=True).wait_for_publish()
    free = SceneSimulator(**YARD).scene.occupancy
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    say("status", "online")
    say("models/m", {"state": "ready"})
    say("cameras/yard", {"state": "streaming", "tamper": None})
    say("occupancy/yard", free)
    say_totals(midnight)
    home = own(Home(tmp_path, broker.port))
    totals = {
        "yard: gate in today": "2", "yard: gate out today": "5", "yard: gate net today": "-3",
        f"yard: {ODD} visits today": "7", f"yard: {ODD} visits {ODD} today": "7", "yard: items visits today": "0",
    }  # fmt: skip
    entities = home.shows(totals | {"yard: Tamper": "off", "yard: items occupancy": "off"})
    assert entities["yard: gate in today"]["state_class"] == "total"
    assert entities["yard: gate in today"]["last_reset"] == midnight.isoformat()
    assert entities["yard: gate net today"]["state_class"] == "measurement"

    for wrong in datetime(1970, 1, 1, tzinfo=UTC), midnight + timedelta(days=2), None:
        say_totals(wrong) if wrong else say("counts/yard", "")
        home.shows(dict.fromkeys(totals, "unknown"))
        say_totals(midnight)
        home.shows(totals)

    blind = {name: zone | {"unknown": "tampered"} for name, zone in free["zones"].items()}
    say("occupancy/yard", free | {"zones": blind})
    say("cameras/yard", {"state": "streaming", "tamper": "covered"})
    of_zone = ("yard: items occupancy", "yard: items count", "yard: items person count")
    entities = home.shows(dict.fromkeys(of_zone, "unknown") | {"yard: Tamper": "on"})
    assert entities["yard: Tamper"]["kind"] == "covered"
    assert entities["yard: items occupancy"]["reason"] == "tampered"
    say("cameras/yard", {"state": "down", "tamper": None})
    home.shows(totals | {"yard: Tamper": "unknown"})

    alert = {"type": "alert", "rule": "crowd", "zone": "items", "count": 5}
    heard.client.publish(f"{ROOT}/events/yard", json.dumps(alert), 1).wait_for_publish()
    eventually(lambda: home.survey()["entities"]["yard: crowd rule"].get("count") == 5)
    assert home.log.read_text() == ""
