"""No request to a running agent ends it, goes unanswered, or brings a traceback or a secret."""

import copy
import json
import os
import re
import shutil
import socket
from contextlib import closing, suppress

import pytest
from websockets.exceptions import ConnectionClosed

from falconet.config.camera import CameraConfig
from falconet.config.model import ModelConfig
from falconet.config.scene import LineConfig, MotionConfig, ZoneConfig
from falconet.errors import ConfigError
from falconet.supervisor.updates.desired import LocalConfig, changeable_part
from rig import eventually, graphs, media
from rig.fuzzing import ROUNDS, corrupted, mutated, seeded
from rig.servers import HOST, free_port
from rig.subscriber import ROOT_TOPIC
from rig.web_clients import HttpClient, PageClient

SECRET, TOKEN = "Hunter2", "a-token-of-sixteen"
SQUARE = [[0.1, 0.1], [0.9, 0.1], [0.9, 0.9], [0.1, 0.9]]
SECTIONS = (ModelConfig, CameraConfig, ZoneConfig, LineConfig, MotionConfig)
KEYS = (*(key for section in SECTIONS for key in section.model_fields), "m", "cam", "🚗", "a b")
ODD_FILES = ("", ".", "loop", "pipe", "empty.onnx", "empty.mp4", "x" * 300, "empty.mp4/x", "none")
VALUES = (
    *(f"open/{name}" for name in ODD_FILES),
    *("open/blobs.onnx", "open/walk.mp4", "m", "cpu", "detr", "1x1", "8x8", "4096", "90", "1:8"),
    *(1e-300, 0.01, 1, 60, 1000, True, [0, 0, 0.01, 0.01], SQUARE, SQUARE[:2], {"points": SQUARE}),
    *("{{ 1 }}", "\uffff", "\x85", {"source": "open/blobs.onnx", "after": "m"}),
)


@pytest.fixture
def box(start, heard, tmp_path):
    """Its only server is a closed port on loopback, and no value above names another."""
    (folder := tmp_path / "open").mkdir()
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe")
    for name in ("empty.onnx", "empty.mp4"):
        (folder / name).touch()
    source = shutil.copy(graphs.blob_model(folder / "blobs.onnx"), tmp_path / "own.onnx")
    model = {"source": source, "family": "end2end", "labels": ["box"], "backend": "onnxruntime"}
    camera = {
        "url": media.square_clip(folder / "walk.mp4", range(0, 104, 8)),
        "fps": 5,
        "zones": {"z": {"points": SQUARE, "labels": ["box"], "enter_after": 0}},
        "lines": {"l": {"points": [[0.5, 1], [0.5, 0]]}},
        "motion": {"threshold": 20},
        "snapshots": {"on_request": True, "size": 64},
    }
    away = {"url": f"rtsp://admin:{SECRET}@{HOST}:{free_port()}/live", "enabled": False}
    folders = {"model_dirs": ["open"], "media_dirs": ["open"]}
    agent = start(
        models={"m": model},
        cameras={"cam": camera, "away": away},
        remote={"enabled": True, "snapshots": True, "prepare_seconds": 10, **folders},
        on_demand={"rate": 1000},
        http={"listen": 0, "token": TOKEN},
        homeassistant=True,
    )
    heard.wait("results/cam/m")
    return agent


def test_requests_of_every_kind(box, heard, operator):
    """One agent takes them all, as a start costs more than the requests."""
    web = HttpClient.of(box)
    send_changes(operator, web, LocalConfig.read(box.config))
    send_questions(heard)
    send_http(web)
    send_page_messages(web)

    assert operator.ask("rollback", revision="file")["status"] == "applied"
    assert heard.more("results/cam/m")
    box.process.terminate()
    assert box.process.wait(30) == 0
    published = b"".join(message.payload for message in heard.messages).decode(errors="replace")
    assert not re.search(r"unexpected \w+; the log", box.log + published)
    for text in (SECRET, TOKEN):
        assert text not in box.log + published


def changed(rng, original):
    config = copy.deepcopy(original)
    model, camera = config["models"]["m"], config["cameras"]["cam"]
    sections = model, camera, camera["zones"]["z"], camera["lines"]["l"], camera["motion"]
    section, kind = rng.choice([*zip(sections, SECTIONS, strict=True), (camera, CameraConfig)])
    if rng.random() < 0.3:
        return mutated(rng, config, VALUES, KEYS)
    section[rng.choice(list(kind.model_fields))] = rng.choice(VALUES)
    return config


def is_valid(local, config):
    with suppress(ConfigError):
        return local.resolve(changeable_part(config))
    return False


def send_changes(operator, web, local):
    """Odd values that pass the schema: test_patches.py has those that do not."""
    original, statuses = operator.state["config"], set()
    for seed, rng in seeded(30):
        while not is_valid(local, config := changed(rng, original)):
            pass
        answer = operator.ask("set", config)
        statuses.add(answer["status"])
        if ROUNDS > 1:  # so that frames pass through the new config
            operator.heard.more("stats")
        if seed % 5 == 0:
            operator.ask("rollback", revision=rng.randrange(answer["revision"] + 2))
        assert web.get("/metrics", TOKEN).status == 200, seed
    assert statuses == {"applied", "rejected"}

    # Too deep for Python to print, but not for the parser.
    for field in ("signed", "signature"):
        deep = f'"{field}": {"[" * 1020}{"]" * 1020}'
        operator.publish("patch", f'{{"id": "{field}", "signed": "", {deep}}}')
        assert operator.final(field)["status"] == "rejected"
    assert operator.ask("rollback", revision="file")["status"] == "applied"


def send_questions(heard):
    picture = heard.wait("snapshots/cam")[0]
    for _, rng in seeded(40):
        form = {"id": 1, rng.choice(["text", "image"]): "AAAA"}
        forms = [json.dumps(mutated(rng, form)).encode(), json.dumps(form).encode()]
        payload = rng.choice([forms[0], corrupted(rng, forms[1]), corrupted(rng, picture)])
        asked = rng.choice(["infer/m", "infer/m", "infer/🚗", "infer/", "snapshots/cam/get"])
        answers = f"{asked.removesuffix('/get')}/result"
        seen = len(heard.all(answers))
        heard.client.publish(f"{ROOT_TOPIC}/{asked}", payload, 1)
        heard.wait(answers, seen + 1)


def send_http(web):
    statuses = set()
    for seed, rng in seeded(300):
        path = rng.choice(["/", "/metrics", "/healthz?strict", "/live", "/page.js", "/%ff/.."])
        headers = {
            "Host": f"{HOST}:{web.port}",
            "Origin": f"http://{HOST}:{web.port}",
            "Authorization": f"Bearer {TOKEN}",
            "Accept": "application/openmetrics-text; version=1.0.0; escaping=underscores",
            "Upgrade": "websocket",
            "Connection": "Upgrade",
            "Sec-WebSocket-Key": "A" * 22 + "==",
            "Sec-WebSocket-Version": "13",
        }
        if seed % 2:
            name = rng.choice(list(headers))
            headers[name] = corrupted(rng, headers[name].encode()).decode("latin-1")
        lines = [f"GET {path} HTTP/1.1", *(f"{name}: {text}" for name, text in headers.items())]
        request = "\r\n".join([*lines, "", ""]).encode("latin-1")
        with socket.create_connection((HOST, web.port), 30) as line, suppress(ConnectionError):
            line.sendall(request if seed % 2 else corrupted(rng, request[:-4]) + b"\r\n\r\n")
            status = line.recv(64)[9:12]
            assert status != b"500", (seed, request)
            statuses.add(status)
    assert statuses >= {b"101", b"200", b"400", b"403"}


def send_page_messages(web):
    codes = set()
    for seed, rng in seeded(40):
        edits = [{"kind": "masks", "name": "a", "keys": {"points": SQUARE[:3]}}]
        messages = [
            {"type": "watch", "views": {"cam": {"model": "m", "size": 640}, "away": {}}},
            {"type": "draw", "camera": "cam", "edits": edits},
            {"type": "yaml", "id": 1, "camera": "cam", "edits": edits},
            {"type": "shown", "camera": "cam"},
        ]  # fmt: skip
        text = json.dumps(mutated(rng, rng.choice(messages), VALUES, KEYS)).encode()
        visitor = PageClient(web, TOKEN)
        with closing(visitor.socket):
            with suppress(ConnectionClosed):
                visitor.socket.send(text if seed % 3 else corrupted(rng, text))
                visitor.socket.send("the end")
            codes.add(visitor.close_code())
        eventually(lambda: not web.metric("page_viewers", TOKEN))
    assert codes == {4400}
