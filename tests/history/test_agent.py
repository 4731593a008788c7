"""The history of a real agent, read by the command and over MQTT."""

import asyncio
import base64
import json
import random
import shutil
import signal
import time

import pytest

from falconet.config.schema import Config
from falconet.errors import InvalidInputError, OutputError, StorageError
from falconet.history.limits import MIB, Limits
from falconet.history.reader import EventQuery, HistoryReader
from falconet.history.store import HistoryStore
from falconet.sinks import history as sink_module
from falconet.sinks.history import HistorySink
from falconet.supervisor.requests import HistoryRequest, read_history_request
from rig import eventually, graphs, media
from rig.agents import RunningAgent, falconet, json_lines, write_config
from rig.disks import SmallDisk
from rig.histories import disk_bytes, event, evidence, put, rows_and_files
from rig.servers import Mosquitto, free_port
from rig.subscriber import ROOT_TOPIC, Subscriber

ID = "5f0c2d1e9a7b4c3d8e6f0a1b2c3d4e5f"


@pytest.fixture
def models(tmp_path):
    source = graphs.blob_model(tmp_path / "blobs.onnx")
    return {
        "m": {"source": source, "family": "end2end", "labels": ["box"], "backend": "onnxruntime"}
    }


@pytest.fixture
def camera(tmp_path):
    way = range(0, 100, 4)
    clip = media.square_clip(tmp_path / "walk.mp4", [*way, *[100] * 5, *reversed(way)] * 3)
    return {"url": clip, "lines": {"middle": {"points": [[0.5, 1], [0.5, 0]]}}}


@pytest.fixture
def folder(state_dir):
    return state_dir / "agents/box/history"


def ask(heard, what, request):
    seen = len(heard.all(f"history/{what}/result"))
    payload = request if isinstance(request, str) else json.dumps(request)
    heard.client.publish(f"{ROOT_TOPIC}/history/{what}/get", payload, qos=1)
    return heard.wait(f"history/{what}/result", seen + 1)[seen]


def test_events_are_read_over_mqtt_and_by_the_command(tmp_path, own, models, camera, folder):
    put(store := HistoryStore(folder, Limits(14, 9 * MIB), 0), earlier := event(camera="open"))
    store.close()
    broker = own(Mosquitto(tmp_path, "max_packet_size 3000"))
    heard = own(Subscriber(broker.port))
    cameras = {"open": camera | {"snapshots": {"events": [], "on_request": True}}, "shut": camera}
    config = write_config(tmp_path, models, cameras, broker, history="true")
    agent = own(RunningAgent(config))
    shown, hidden = heard.wait("events/open")[0], heard.wait("events/shut")[0]
    del shown["seq"]
    assert ask(heard, "event", shown["id"])["event"].items() > shown.items()

    parts, offset = [], 0
    while offset is not None:
        answer = ask(heard, "snapshot", {"id": 7, "event": shown["id"], "offset": offset})
        parts.append(base64.b64decode(answer["data"]))
        offset = answer["next"]
    assert (len(parts) > 1, answer["id"], parts[0][:2]) == (True, 7, b"\xff\xd8")
    assert "needs snapshots.on_request" in ask(heard, "snapshot", hidden["id"])["error"]
    assert "when this event happened" in ask(heard, "clip", earlier["id"])["error"]
    assert "the event has no clip" in ask(heard, "clip", shown["id"])["error"]
    assert "no event with this ID" in ask(heard, "event", ID)["error"]
    stats = heard.more("stats")[0]["history"]
    assert (stats["events"] > 2, stats["problem"]) == (True, None)

    listed = falconet("events", "-c", config, "--since", "1h", "--camera", "SHUT", "--json").stdout
    assert json_lines(listed)[-1]["id"] == hidden["id"]
    agent.stop()
    falconet("events", "-c", config, "--snapshot", shown["id"], "-o", tmp_path / "saved.jpg")
    assert (tmp_path / "saved.jpg").read_bytes() == b"".join(parts)


@pytest.mark.parametrize(
    ("payload", "read"),
    [
        (f" {ID}\n", HistoryRequest(None, ID)),
        (f'{{"id": "{ID}"}}', HistoryRequest(ID, ID)),
        (f'{{"id": 1, "event": "{ID}", "offset": 5, "length": 2}}', HistoryRequest(1, ID, 5, 2)),
        ("../history.sqlite", "32 hexadecimal digits"),
        ("{}", "32 hexadecimal digits"),
        (f'{{"event": "{ID}", "offset": -1}}', "offset"),
        (f'{{"events": "{ID}"}}', "event"),
        ("{" * 5000, "over 4096 bytes"),
    ],
    ids=range(8),
)
def test_a_request_is_read_or_refused(payload, read):
    if isinstance(read, str):
        with pytest.raises(InvalidInputError, match=read):
            read_history_request(payload.encode())
    else:
        assert read_history_request(payload.encode()) == read


@pytest.mark.parametrize("once", [False, True])
def test_what_a_failing_disk_holds_up_is_limited_and_is_stored_later(folder, monkeypatch, once):
    for name, value in {"MAX_WAITING": 4, "MAX_WAITING_BYTES": 5000, "ONCE_SECONDS": 0.1}.items():
        monkeypatch.setattr(sink_module, name, value)
    folder.parent.mkdir(parents=True)
    folder.touch()
    events = [event() for _ in range(6)]

    async def run():
        config = Config.model_validate({"agent": {"id": "box"}, "history": "true"})
        async with (sink := HistorySink(config, once)).running():
            sink.event(events[0])
            sink.evidence(evidence("clip", 6000, events[0]))
            for one in [*events[1:], event(time="soon")]:
                sink.event(one)
            while not any("not written: cannot write" in problem for problem in sink.problems):
                await sink.catch_up(0.05)
            with pytest.raises(OutputError, match="cannot write"):
                await sink.drain()
            folder.unlink()
            assert await sink.catch_up(30)
            return sink.counters(), sink.reader.event(events[0]["id"])["evidence"]["clip"]

    stats, clip = asyncio.run(run())
    assert (stats["events"], stats["waiting"]) == (6 if once else 3, 0)
    assert stats["dropped"] == {"events": 1 if once else 4, "snapshots": 0, "clips": int(not once)}
    assert ("bytes" if once else "problem") in clip


def test_a_picture_is_awaited_and_one_that_never_comes_has_a_reason(folder):
    soon, never = event(), event()

    async def run():
        config = Config.model_validate({"agent": {"id": "box"}, "history": "true"})
        async with (sink := HistorySink(config, False)).running():
            sink.event(soon)
            sink.event(never)
            asyncio.get_running_loop().call_soon(sink.evidence, evidence("snapshot", 9, soon))
            await sink.wait_for_picture(soon["id"].upper())
            await sink.catch_up(30)
            assert sink.reader.file(soon["id"], "snapshot")
            await sink.finish()
            await sink.catch_up(30)
            assert "no frame" in sink.reader.event(never["id"])["evidence"]["snapshot"]["problem"]

    asyncio.run(run())


def test_damage_that_only_a_reader_meets_is_reported(folder):
    put(store := HistoryStore(folder, Limits(14, MIB), 0), event(message="intact"))
    store.close()
    file = folder / "history.sqlite"
    file.write_bytes(file.read_bytes().replace(b'"intact"', b"\0" * 8))
    sink = HistorySink(Config.model_validate({"agent": {"id": "box"}, "history": "true"}), False)
    with pytest.raises(StorageError, match="cannot read"):
        sink.reader.events(EventQuery())
    assert sink.problems == ["a part of the history is damaged, and cannot be read"]


@pytest.mark.long
def test_once_keeps_every_event_without_a_broker(tmp_path, broker, heard, models, camera):
    config = write_config(tmp_path, models, {"cam": camera}, broker, history="true")
    missing = falconet("events", "-c", config)
    assert (missing.returncode, "service exec events" in missing.stderr) == (2, True)
    assert falconet("run", "--once", "-c", config).returncode == 0
    published = [one["id"] for one in heard.wait("events/cam", 6)]
    lines = falconet("events", "-c", config).stdout.splitlines()
    assert [line.split()[2] for line in reversed(lines)] == published
    assert all(line.endswith("[snapshot]") for line in lines)

    away = {"url": f"mqtt://127.0.0.1:{free_port()}"}
    config = write_config(tmp_path, models, {"cam": camera}, history="true", mqtt=away)
    done = falconet("run", "--once", "-c", config)
    assert (done.returncode, "cannot deliver" in done.stderr) == (2, True)
    assert len(falconet("events", "-c", config).stdout.splitlines()) == 2 * len(published)


@pytest.mark.long
def test_what_is_stored_expires_when_history_is_off(start, folder):
    store = HistoryStore(folder, Limits(3 / 86_400, MIB), 0)
    put(store, one := event(), evidence("snapshot", 99, one))
    store.close()
    start().logged("history is off")
    eventually(lambda: rows_and_files(folder) == ([], []))
    assert HistoryReader(folder).event(one["id"]) is None


@pytest.mark.long
@pytest.mark.parametrize("is_full_at_start", [False, True])
def test_it_yields_to_the_outbox(tmp_path, own, start, heard, models, camera, is_full_at_start):
    disk = own(SmallDisk(tmp_path / "disk", 16))
    folder = disk.seen / "agents/box/history"
    store = HistoryStore(made := tmp_path / "made", Limits(14, 99 * MIB), 0)
    for one in [event() for _ in range(50)]:
        put(store, one, evidence("clip", 200_000, one))
    store.close()
    shutil.copytree(made, folder)
    if is_full_at_start:
        disk.fill()
    agent = {"state_dir": disk.path}
    start(models=models, cameras={"cam": camera}, agent=agent, history="true", prefix=disk.prefix)
    heard.wait("events/cam")
    if not is_full_at_start:
        assert heard.more("stats")[0]["history"]["clips"] == 50
        disk.fill()
    eventually(lambda: shutil.disk_usage(disk.seen).free > 3.5 * MIB)
    assert 3 * MIB < disk_bytes(folder) < 8 * MIB
    eventually(lambda: heard.more("stats")[0]["outbox"]["problem"] is None)
    newest = heard.more("events/cam")[0]
    assert ask(heard, "event", newest["id"])["event"]["id"] == newest["id"]
    stats = heard.more("stats")[0]["history"]
    assert "the disk is nearly full" in stats["problem"]
    assert (stats["evicted"]["clips"] > 10, stats["evicted"]["events"]) == (True, 0)


@pytest.mark.long
def test_the_agent_is_killed_at_random_moments(own, start, heard, models, camera, folder):
    rng, cameras = random.Random(2), {"cam": camera | {"clips": {"before": 1, "after": 0.2}}}
    agent = start(models=models, cameras=cameras, history={"max_mb": 1})
    for _ in range(6):
        heard.more("events/cam", 2)
        time.sleep(rng.uniform(0, 2))
        agent.process.kill()
        agent = own(agent.again())
    heard.more("events/cam")
    agent.process.send_signal(signal.SIGTERM)
    agent.process.wait(30)
    rows, files = rows_and_files(folder)
    assert rows == files != []
    events = HistoryReader(folder).events(EventQuery(limit=1000))["events"]
    assert heard.all("events/cam")[-1]["id"] in [one["id"] for one in events]
