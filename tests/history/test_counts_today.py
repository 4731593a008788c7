"""Today's totals on `counts/<camera>`."""

import json
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from jsonschema import Draft202012Validator

from falconet.config.load import load
from falconet.history.reader import folder_of
from falconet.sinks.counts import totals_of_day
from rig import ROOT, eventually, graphs, media
from rig.agents import falconet, json_lines
from rig.clocks import FakeClock
from rig.scenes import MIDDLE, UPWARDS, home_assistant_config
from rig.web_clients import HttpClient

SCHEMA = Draft202012Validator(json.loads((ROOT / "config/schemas/counts.json").read_text()))


def test_totals_follow_the_config():
    yard = {"zones": {"gate": {"points": MIDDLE}}, "lines": {"gate": {"points": UPWARDS, "labels": ["Car", "bus"]}}}  # fmt: skip
    row = {"camera": "yard", "kind": "line", "name": "gate", "label": "car", "in": 1, "out": 3, "visits": 0}  # fmt: skip
    start = datetime(2026, 3, 29, tzinfo=ZoneInfo("Europe/Berlin"))
    config = home_assistant_config({"yard": yard, "plain": {}})
    payloads = totals_of_day(config, start, [row, row | {"name": "removed"}])
    assert payloads == {"counts/yard": {
        "date": "2026-03-29", "start": "2026-03-29T00:00:00+01:00", "timezone": "Europe/Berlin",
        "zones": {"gate": {"visits": {"total": 0, "labels": {}}}},
        "lines": {"gate": {way: {"total": n, "labels": {"Car": n, "bus": 0}} for way, n in (("in", 1), ("out", 3), ("net", -2))}},
    }}  # fmt: skip
    SCHEMA.validate(payloads["counts/yard"])


@pytest.fixture
def site(tmp_path):
    """A square that goes to and fro over a line."""
    clip = media.square_clip(tmp_path / "walk.mp4", [*range(0, 104, 8), *range(104, 0, -8)])
    model = {"source": graphs.blob_model(tmp_path / "blobs.onnx"), "family": "end2end"}
    camera = {"url": clip, "lines": {"middle": {"points": [[0.5, 1], [0.5, 0]]}}}
    return {
        "models": {"m": model | {"labels": ["box"], "backend": "onnxruntime"}},
        "cameras": {"cam": camera, "spare": camera | {"enabled": False}},
        "history": True,
    }


def today(heard):
    """The date and the crossings of the latest message."""
    if latest := (heard.all("counts/cam") or [None])[-1]:
        SCHEMA.validate(latest)
        return latest["date"], sum(latest["lines"]["middle"][way]["total"] for way in ("in", "out"))
    return None, 0


def stored(agent, zone):
    """The crossings of each day, counted from the events."""
    events = json_lines(
        falconet("events", "-c", agent.config, "--type", "crossed", "--json").stdout
    )
    return Counter(str(datetime.fromisoformat(e["time"]).astimezone(ZoneInfo(zone)).date()) for e in events)  # fmt: skip


def test_totals_outlast_a_kill_and_go_with_their_camera(start, heard, site):
    zone = "Etc/GMT" + f"{time.gmtime().tm_hour - 12:+d}"  # where it is noon now
    agent = start(agent={"timezone": zone}, **site)
    before = eventually(lambda: today(heard)[1] >= 2 and today(heard), 60)
    heard.wait("counts/spare")
    agent.process.kill()
    agent.process.wait()
    del site["cameras"]["spare"]
    agent = start(agent={"timezone": zone}, **site)
    eventually(lambda: heard.all("counts/spare")[-1] == "")
    eventually(lambda: today(heard)[1] >= before[1] + 3, 60)
    agent.process.terminate()
    agent.process.wait(30)
    expected = stored(agent, zone).popitem()
    eventually(lambda: today(heard) == expected)
    ins = [message["lines"]["middle"]["in"]["total"] for message in heard.all("counts/cam")]
    assert ins == sorted(ins)


@pytest.mark.long
def test_totals_follow_a_clock_that_jumps(tmp_path, start, heard, site):
    zone, clock = "Asia/Kathmandu", FakeClock(tmp_path)

    def set_clock(text):
        clock.set(round(datetime.fromisoformat(f"{text}+05:45").timestamp() - time.time()))

    def counts_on(date, least):
        return eventually(
            lambda: (now := today(heard))[0] == date and now[1] >= least and now[1], 60
        )

    def change(edit):
        agent.edit(edit)
        agent.process.send_signal(signal.SIGHUP)

    set_clock("1970-01-01T06:00")
    agent = start(agent={"timezone": zone}, env=clock.env, **site)
    counts_on("1970-01-01", 2)
    set_clock("2027-03-01T12:00")
    before = counts_on("2027-03-01", 3)
    set_clock("2037-03-01T12:00")
    counts_on("2037-03-01", 1)
    set_clock("2027-03-01T11:00")
    counts_on("2027-03-01", before + 2)
    assert all(m["lines"]["middle"]["in"]["total"] for m in heard.all("counts/cam")[-2:])

    change(lambda config: config["cameras"]["cam"].update(enabled=False))
    heard.state("cameras/cam", "disabled")
    set_clock("2027-03-01T23:59:55")
    eventually(lambda: today(heard) == ("2027-03-02", 0))
    last = [m for m in heard.all("counts/cam") if m["date"] == "2027-03-01"][-1]["lines"]["middle"]
    change(lambda config: config["cameras"].pop("cam"))
    eventually(lambda: heard.all("counts/cam")[-1] == "")

    # The history may have let the events of 1970 expire, so those from the broker are counted.
    crossings = {e["id"]: datetime.fromisoformat(e["time"]) for e in heard.all("events/cam")}
    expected = Counter(str(when.astimezone(ZoneInfo(zone)).date()) for when in crossings.values())
    rows = json_lines(falconet("counts", "-c", agent.config, "--by", "day", "--json").stdout)
    assert {row["start"][:10]: row["in"] + row["out"] for row in rows} == expected
    assert last["in"]["total"] + last["out"]["total"] == expected["2027-03-01"]

    agent.process.terminate()
    agent.process.wait(30)
    start(**site | {"history": False})
    eventually(lambda: heard.all("counts/spare")[-1] == "")


@pytest.mark.long
def test_once_leaves_its_totals_and_an_unreadable_history_clears_them(start, heard, site):
    agent = start("--once", **site)
    assert agent.process.wait(90) == 0
    crossings = len(heard.wait("events/cam"))
    eventually(lambda: today(heard)[1] == crossings)

    with closing(sqlite3.connect(folder_of(load(agent.config)) / "history.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    agent = start(http="127.0.0.1:0", **site)
    eventually(lambda: heard.all("counts/cam")[-1] == "")
    web = HttpClient.of(agent)
    assert "today's counts are unknown" in web.get("/healthz").text
    answer = web.get("/api/counts")
    assert (answer.status, "a later release" in answer.text) == (503, True)
