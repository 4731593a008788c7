"""docs/tutorial.md, followed step by step. Only the ports and the length of the clip differ."""

import itertools
import json
import re
import shlex

import av
import pytest
import yaml

from falconet.cli import demo_samples
from rig import ROOT, eventually
from rig.agents import COMMAND, RunningAgent, falconet
from rig.pages import blocks
from rig.servers import Program, free_port
from rig.subscriber import Subscriber
from rig.web_clients import HttpClient

PAGE = ROOT / "docs/tutorial.md"
CHECK, WATCH_RESULTS, WATCH_EVENTS, HISTORY = (
    text.splitlines() for text in blocks(PAGE, "console")
)


@pytest.fixture
def folder(tmp_path, data):
    """The demo's two files. The clip is cut to its first visit."""
    (tmp_path / demo_samples.FASTESTDET.name).symlink_to(data / "models/FastestDet.onnx")
    name = demo_samples.ROOM.name
    with av.open(data / "clips" / name) as source, av.open(tmp_path / name, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in itertools.islice(source.demux(video=0), 50, 235):
            packet.stream = stream
            target.mux(packet)
    return tmp_path


def arguments(command):
    return shlex.split(command.removeprefix("$ falconet "))


def pattern(line):
    """A line of the page, with any numbers and any backend."""
    return re.sub(r"\d+", r"\\d+", re.escape(line)).replace("openvino", r"\w+")


def test_the_first_config_is_valid(folder):
    (folder / "room.yaml").write_text(blocks(PAGE, "yaml")[0])
    command, shown = CHECK
    assert falconet(*arguments(command), cwd=folder).stdout.splitlines()[0] == shown


def test_the_zone_gives_the_events_that_are_shown(folder, own):
    config = yaml.safe_load(blocks(PAGE, "yaml")[0] + blocks(PAGE, "")[0])
    port = free_port()
    config |= {"mqtt": {"embedded_port": port}, "http": {"listen": f"127.0.0.1:{free_port()}"}}
    (folder / "room.yaml").write_text(yaml.safe_dump(config))
    agent = own(RunningAgent(folder / "room.yaml"))
    agent.logged("embedded broker is listening")
    subscriber = own(Subscriber(port, root="falconet/tutorial"))
    watchers = []
    for number, (command, *shown) in enumerate([WATCH_RESULTS, WATCH_EVENTS]):
        words = arguments(command.replace("mqtt://127.0.0.1", f"mqtt://127.0.0.1:{port}"))
        watchers.append((own(Program([*COMMAND, *words], folder / f"watch{number}.log")), shown))
    agent.logged("model is ready")
    assert HttpClient.of(agent).get("/").status == 200

    def missing():
        return [
            line
            for watcher, shown in watchers
            for line in shown
            if not re.search(pattern(line), watcher.log.read_text())
        ]

    eventually(lambda: not missing(), 120)
    event = json.loads(*blocks(PAGE, "json"))
    real = next(e for e in subscriber.all("events/room") if e["type"] == "entered")
    assert event.keys() <= real.keys()
    assert [real[key] for key in ("zone", "label")] == [event["zone"], event["label"]]


@pytest.mark.extended
def test_the_rule_gives_an_alert_with_a_clip(folder):
    config = yaml.safe_load(blocks(PAGE, "yaml")[0] + "".join(blocks(PAGE, "")))
    config |= {
        "mqtt": {"embedded_port": free_port()},
        "http": {"listen": f"127.0.0.1:{free_port()}"},
    }
    (folder / "room.yaml").write_text(yaml.safe_dump(config))
    assert falconet("run", "-c", "room.yaml", "--once", cwd=folder).returncode == 0
    list_alerts, shown, save_clip = HISTORY
    (alert,) = falconet(*arguments(list_alerts), cwd=folder).stdout.splitlines()
    assert re.search(pattern(shown.split("  ", 2)[2]), alert)
    falconet(*arguments(save_clip.replace(shown.split()[2], alert.split()[2])), cwd=folder)
    with av.open(folder / "alert.mp4") as clip:
        assert sum(1 for _ in clip.decode(video=0)) >= 40  # 4 s
