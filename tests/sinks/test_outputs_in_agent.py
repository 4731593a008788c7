"""A real agent with a webhook and a file, through outages, SIGKILL and a failing disk."""

import base64
import sys

import pytest

from rig import ROOT, eventually, graphs, media
from rig.agents import falconet, json_lines, write_config
from rig.disks import SmallDisk
from rig.pages import blocks
from rig.servers import Program, free_port
from sinks.receiver import Receiver

SECRET = "whsec_" + base64.b64encode(b"Hunter2, but 24 bytes...").decode()


@pytest.fixture
def car_park(tmp_path):
    """The models and cameras of a scene in which a box enters and leaves a zone all the time."""
    model = {"source": graphs.blob_model(tmp_path / "m.onnx"), "family": "end2end"}
    zone = {"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]], "enter_after": 0, "leave_after": 0}
    lefts = [40, 44, 48, 54, 58, 62, 58, 54, 48, 44] * 3
    camera = {"url": media.square_clip(tmp_path / "clip.mp4", lefts), "zones": {"bay": zone}}
    models = {"m": model | {"labels": ["box"], "backend": "onnxruntime"}}
    return {"models": models, "cameras": {"cam": camera}}


def events_in(file):
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return json_lines("\n".join(line for line in lines if line.startswith("{")))


def test_the_manual_s_receiver_gets_all_after_a_wrong_secret_and_sigkill(
    start, heard, own, car_park, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    (source,), port = blocks(ROOT / "docs/webhooks.md", "python"), free_port()
    receiver = own(Program([sys.executable, "-c", source, str(port)], tmp_path / "receiver.log"))
    url, file = f"http://me:Hunter2@127.0.0.1:{port}/Hunter2?Hunter2", tmp_path / "events.jsonl"
    outputs = {
        "office": {"webhook": url, "secret": "${HOOK_SECRET}"},
        "log": {"file": file},
        "lost": {"file": tmp_path / "no/events.jsonl"},
    }
    first = start(**car_park, outputs=outputs, env={"HOOK_SECRET": "Hunter2"})
    before = heard.wait("events/cam", 3)[:3]

    def refuses_a_later_one():
        return [
            counters
            for counters in (stats["outputs"] for stats in heard.all("stats"))
            if counters["office"]["waiting"] > 3 and "401" in str(counters["office"]["problem"])
        ]

    assert "No such file or directory" in eventually(refuses_a_later_one)[0]["lost"]["problem"]
    first.process.kill()
    first.process.wait()
    assert not events_in(receiver.log)

    del outputs["lost"]
    second = start("--once", **car_park, outputs=outputs)
    assert second.process.wait(60) == 0
    received, written = events_in(receiver.log), events_in(file)
    assert [event | {"seq": 0} for event in received[:3]] == [e | {"seq": 0} for e in before]
    # SIGKILL may fall between the two outputs' writes of an event.
    both = {event["id"] for event in received} & {event["id"] for event in written}
    assert [e for e in received if e["id"] in both] == [e for e in written if e["id"] in both]
    assert len(both) >= max(len(received), len(written), 9) - 1
    said = first.log + second.log + str([message.payload for message in heard.messages])
    assert "Hunter2" not in said
    assert SECRET not in said


def test_check_names_the_outputs_and_a_path_that_cannot_be_written(tmp_path):
    outputs = {
        "office": {"webhook": "https://me:Hunter2@localhost/Hunter2", "send": ["alerts"]},
        "log": {"file": "events.jsonl"},
        "lost": {"file": "no/events.jsonl"},
    }
    done = falconet("check", "-c", write_config(tmp_path, {}, {}, outputs=outputs))
    assert done.stdout.splitlines()[1:] == [
        f"  output log: events -> {tmp_path}/events.jsonl",
        f"    note: under the systemd unit, this needs ReadWritePaths={tmp_path}",
        f"  output lost: events -> {tmp_path}/no/events.jsonl",
        f"    warning: the folder {tmp_path}/no does not exist",
        "  output office: alerts -> https://localhost",
    ]


@pytest.mark.long
def test_a_visit_that_a_crash_ends_gets_its_left(start, heard, own, car_park, tmp_path):
    receiver, file = own(Receiver()), tmp_path / "events.jsonl"
    car_park["cameras"]["cam"]["url"] = media.square_clip(tmp_path / "parked.mp4", [80] * 600)
    agent = start(**car_park, outputs={"hook": {"webhook": receiver.url}, "log": {"file": file}})
    (entered,) = heard.wait("events/cam")
    eventually(lambda: receiver.accepted and events_in(file))
    heard.more("stats", 2)
    agent.process.kill()
    own(agent.again())

    def has_left(events):
        return ("left", entered["visit"]) in [(event["type"], event["visit"]) for event in events]

    eventually(lambda: has_left(receiver.accepted) and has_left(events_in(file)))


@pytest.mark.long
@pytest.mark.parametrize("trouble", ["full", "read-only"])
def test_no_event_is_lost_on_a_failing_disk(start, heard, own, car_park, tmp_path, trouble):
    disk, receiver = own(SmallDisk(tmp_path / "disk", 2)), own(Receiver())
    receiver.answer = lambda _: 503
    disk.fill() if trouble == "full" else disk.remount("ro")
    outputs = {"hook": {"webhook": receiver.url}, "log": {"file": disk.path / "events.jsonl"}}
    agent = start(**car_park, outputs=outputs, agent={"state_dir": disk.path}, prefix=disk.prefix)

    def problems():
        return str([stats["outputs"] for stats in heard.all("stats")[-1:]])

    eventually(lambda: "only in memory" in problems() and "log is down" in problems())
    if trouble == "read-only":
        done = falconet("doctor", "-c", agent.config, prefix=disk.prefix)
        assert f"the folder {disk.path} cannot be written" in done.stdout
    expected = [event["id"] for event in heard.wait("events/cam", 4)]
    disk.free() if trouble == "full" else disk.remount("rw")
    eventually(lambda: "only in memory" not in problems() and "log is down" not in problems())
    agent.process.kill()
    receiver.answer = lambda _: 200
    own(agent.again())
    eventually(lambda: len(receiver.accepted) >= len(expected))
    for events in (receiver.accepted, events_in(disk.seen / "events.jsonl")):
        assert [event["id"] for event in events[: len(expected)]] == expected
