"""Privacy in the running service, as a subscriber and a viewer see it."""

import json
import re
import signal
import threading
import time
from datetime import datetime
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from falconet.history.reader import EventQuery, HistoryReader
from falconet.sinks.retained_pictures import PictureComment, read_comment, seconds_left
from rig import eventually, graphs, media
from rig.agents import falconet, write_config
from rig.servers import WebServer, free_port
from rig.subscriber import ROOT_TOPIC, Subscriber
from rig.web_clients import HttpClient, PageClient

EVERYWHERE = {"all": {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}}
CORNER = {"corner": {"points": [[0, 0], [0.25, 0], [0.25, 0.25], [0, 0.25]]}}
PRIVACY = {"blur": "box", "areas": CORNER}
GREY = 90


@pytest.fixture
def blobs(tmp_path):
    source = graphs.blob_model(tmp_path / "blobs.onnx")
    return {"source": source, "family": "end2end", "labels": ["box"], "backend": "onnxruntime"}


@pytest.fixture
def camera(tmp_path):
    """A striped square stands on a grey ground."""
    picture = media.flat((GREY,) * 3, 128, 128)
    picture[60:84, 80:104] = 255
    picture[64:82:8, 80:104] = picture[65:82:8, 80:104] = 0
    clip = media.write_video(tmp_path / "striped.mp4", [picture] * 20, rate=10)
    return {"url": clip, "zones": EVERYWHERE, "snapshots": {"on_request": True}}


def pixels(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def hidden(picture):
    """Whether the stripes are gone, and whether the corner is black."""
    column = picture[68:80, 90:94].mean(axis=(1, 2))
    return np.abs(np.diff(column)).sum() < 300, picture[22:28, 26:30].mean() < 20


def request_picture(heard):
    heard.client.publish(f"{ROOT_TOPIC}/snapshots/cam/get", "", 1)


def retained(broker):
    late = Subscriber(broker.port)
    try:
        late.wait("status")
        late.client.publish("done", "x", 1)
        eventually(lambda: any(message.topic == "done" for message in late.messages))
        return late.all("snapshots/cam")
    finally:
        late.stop()


def test_a_picture_s_age_and_privacy_decide():
    assert seconds_left(PictureComment(100, None), None, 60, 130) == 30
    assert seconds_left(PictureComment(100, "a"), None, 60, 160) == 0
    assert seconds_left(PictureComment(900, None), None, 60, 100) == 0
    assert [seconds_left(PictureComment(0, p), "a", 60, 0) for p in (None, "b", "a")] == [0, 0, 60]
    for text in b"", b"\xff\xd8", b"\0" * 8 + b"[1]", bytes(range(256)):
        assert read_comment(text, 5) == PictureComment(5, None)


def test_a_file_under_once_is_blurred_for_a_second_model(tmp_path, blobs, camera, broker, heard):
    models = {"cars": blobs | {"labels": ["car"]}, "blobs": blobs}
    # The mask drops every detection of the model that finds what to blur.
    masks = {"all": EVERYWHERE["all"] | {"models": "blobs"}}
    cameras = {"cam": camera | {"privacy": PRIVACY, "masks": masks}}
    done = falconet("run", "--once", "-c", write_config(tmp_path, models, cameras, broker))
    assert done.returncode == 0, done.stderr
    entered, (jpeg,) = heard.wait("events/cam")[0], heard.wait("snapshots/cam")
    assert hidden(pixels(jpeg)) == (True, True)
    comment = json.loads(re.search(rb'\{"frame".*?\}', jpeg)[0])
    assert (entered["model"], comment["pts"]) == ("cars", entered["pts"])
    assert comment["events"] == [entered["id"]]


def test_a_left_shows_its_subject_on_the_broker(tmp_path, blobs, broker, heard):
    empty = media.flat((0,) * 3, 128, 128)
    (seen := empty.copy())[60:84, 80:104] = 255
    clip = media.write_video(tmp_path / "gone.mp4", [seen] * 15 + [empty] * 60, rate=10)
    cameras = {"cam": {"url": clip, "zones": EVERYWHERE, "snapshots": {"events": "left"}}}
    done = falconet("run", "--once", "-c", write_config(tmp_path, {"m": blobs}, cameras, broker))
    assert done.returncode == 0, done.stderr
    left, (jpeg,) = heard.wait("events/cam", 2)[1], heard.wait("snapshots/cam")
    comment = json.loads(re.search(rb'\{"frame".*?\}', jpeg)[0])
    assert comment["events"] == [left["id"]]
    assert comment["frame"] < 15 < left["frame"]
    assert pixels(jpeg)[70:76, 88:96].mean() > 200
    assert read_comment(jpeg, 0).taken == datetime.fromisoformat(comment["published"]).timestamp()


@pytest.mark.long
def test_the_page_forgets_its_clear_pictures(start, heard, operator, blobs, camera, own):
    agent = start(models={"m": blobs}, cameras={"cam": camera}, remote=True, http="127.0.0.1:0")
    page = own(PageClient(HttpClient.of(agent)))

    def picture_of(zone):
        def drawn():
            page.receive()
            events = page.received["event"]
            return [e for e in events if e["zone"] == zone and e["evidence"].get("snapshot")]

        page.send("snapshot", id=eventually(drawn)[0]["id"])
        return page.next("snapshot")[0]["picture"]

    assert hidden(picture_of("all")) == (False, False)
    operator.apply({"cameras": {"cam": {"privacy": PRIVACY}}})
    assert picture_of("all") is None
    heard.more("results/cam/m", 3)  # its track goes on, and needs a sighting that may be shown
    operator.apply({"cameras": {"cam": {"zones": {"new": EVERYWHERE["all"]}}}})
    assert picture_of("new") is not None


def test_check_names_a_label_that_no_model_has(tmp_path, blobs, camera):
    cameras = {"cam": camera | {"privacy": {"blur": "boxes"}}}
    done = falconet("check", "-c", write_config(tmp_path, {"m": blobs}, cameras))
    assert done.returncode == 2
    assert "no first model of the camera detects 'boxes'; did you mean 'box'?" in done.stderr


@pytest.mark.long
def test_no_picture_while_the_model_hangs(start, heard, blobs, camera, own):
    cameras = {"cam": camera | {"privacy": PRIVACY}}
    agent = start(models={"m": blobs}, cameras=cameras, http="127.0.0.1:0")
    assert hidden(pixels(heard.wait("snapshots/cam")[0])) == (True, True)
    page = own(PageClient(web := HttpClient.of(agent)))
    for model in "m", None:
        page.watch("cam", model)
        (frame,) = page.next("frame", that=lambda f, m=model: f["model"] == m and not f["withheld"])
        assert hidden(frame["picture"]) == (True, True)

    agent.worker().suspend()
    (frame,) = page.next("frame", that=lambda frame: frame["withheld"])
    assert (frame["picture"], frame["marks"]) == (None, [])
    eventually(lambda: any(state["privacy"] for state in heard.all("cameras/cam")[-1:]))
    request_picture(heard)
    assert "privacy.blur needs m" in heard.wait("snapshots/cam/result")[0]["error"]
    assert "shows no pictures" in web.get("/healthz").text
    (frame,) = page.next("frame", that=lambda frame: not frame["withheld"])
    assert hidden(frame["picture"]) == (True, True)
    eventually(lambda: not heard.all("cameras/cam")[-1]["privacy"])


@pytest.mark.long
def test_a_file_s_privacy_neither_waits_nor_fails_with_the_rest(
    start, heard, operator, blobs, camera, broker, own
):
    agent = start(models={"m": blobs}, cameras={"cam": camera}, remote=True)
    assert hidden(pixels(heard.wait("snapshots/cam")[0])) == (False, False)
    assert "'boxes'" in operator.refusal({"cameras": {"cam": {"privacy": {"blur": "boxes"}}}})
    operator.apply({"cameras": {"cam": {"fps": 5}}})
    asked, done = threading.Event(), threading.Event()
    server = own(WebServer(lambda _: (asked.set(), done.wait(60))))
    slow = {"source": f"{server.url}/slow.onnx", "sha256": "0" * 64}
    request = operator.send("patch", {"models": {"slow": slow}})
    assert asked.wait(60)

    def edit(config):
        config["cameras"]["cam"]["privacy"] = PRIVACY
        config["models"]["broken"] = {"source": config["cameras"]["cam"]["url"]}

    agent.edit(edit)
    agent.process.send_signal(signal.SIGHUP)
    assert "has added privacy" in operator.final(request)["error"]
    done.set()
    eventually(lambda: [a["status"] for a in heard.all("config/result")].count("rejected") == 3)
    assert retained(broker) == []
    request_picture(heard)
    assert hidden(pixels(heard.wait("snapshots/cam", 3)[2])) == (True, True)
    assert "local config file" in operator.refusal(None, "rollback", revision="file")


@pytest.mark.long
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_retained_picture_expires(start, heard, blobs, camera, broker, own, protocol):
    mqtt = {"url": broker.url, "protocol": protocol, "snapshot_expiry": 6}
    agent = start(models={"m": blobs}, cameras={"cam": camera}, mqtt=mqtt)
    assert heard.wait("snapshots/cam", 2)[1] == b""
    request_picture(heard)
    heard.wait("snapshots/cam", 3)
    agent.process.kill()
    if protocol == "3.1.1":
        time.sleep(6)
        assert retained(broker)
        agent.edit(lambda config: config["cameras"]["cam"].pop("zones"))
        own(agent.again())
    eventually(lambda: not retained(broker))


@pytest.mark.long
def test_a_picture_expires_on_the_embedded_broker(start, blobs, camera, own):
    broker = SimpleNamespace(port=free_port())
    mqtt = {"embedded_port": broker.port, "snapshot_expiry": 10}
    agent = start(models={"m": blobs}, cameras={"cam": camera}, mqtt=mqtt)
    agent.logged("connected to the broker")
    eventually(lambda: retained(broker))
    eventually(lambda: not retained(broker))
    assert agent.log.count("connected to the broker") == 1


@pytest.mark.long
@pytest.mark.parametrize("where", ["broker", "outbox"])
def test_a_clear_picture_goes_when_a_stopped_agent_gets_privacy(
    start, heard, blobs, camera, broker, own, where
):
    if where == "outbox":
        broker.stop()
    agent = start(models={"m": blobs}, cameras={"cam": camera}, http="127.0.0.1:0")
    web = HttpClient.of(agent)
    if where == "outbox":
        eventually(lambda: web.metric("outbox_messages") >= 2)
    else:
        heard.wait("snapshots/cam")
    agent.process.terminate()
    agent.edit(lambda config: config["cameras"]["cam"].update(privacy=PRIVACY, zones={}))
    agent.process.wait(30)
    if where == "outbox":
        broker.start()
        heard = own(Subscriber(broker.port))
    own(agent.again())
    heard.wait("events/cam", 2)
    eventually(lambda: not retained(broker))
    assert any(heard.all("snapshots/cam")) == (where == "broker")


@pytest.mark.long
def test_a_picture_expires_in_the_outbox(start, blobs, camera, broker):
    broker.stop()
    mqtt = {"url": broker.url, "snapshot_expiry": 5}
    agent = start(models={"m": blobs}, cameras={"cam": camera}, mqtt=mqtt, http="127.0.0.1:0")
    web = HttpClient.of(agent)
    full = eventually(lambda: (size := web.metric("outbox_bytes")) > 2000 and size)
    eventually(lambda: web.metric("outbox_bytes") < full - 1500)
    assert web.metric("outbox_messages") >= 1


def edges_in_a_column(picture):
    """The most strong edges that a column has, in the rows where the square moves."""
    rows = cv2.resize(picture, (256, 256)).mean(axis=2)[124:164]
    return int((np.abs(rows[2:] - rows[:-2]) > 150).sum(axis=0).max())


@pytest.mark.long
def test_a_live_camera_with_a_substream_stores_nothing_clear(
    start, heard, rtsp, own, blobs, tmp_path, state_dir
):
    frames = []
    for left in [*range(10, 190, 4), *range(190, 10, -4)]:
        frames.append(picture := media.flat((GREY,) * 3, 256, 256))
        picture[120:168, left : left + 48] = 255
        for top in 128, 140, 152:
            picture[top : top + 4, left : left + 48] = 0
    small = [cv2.resize(picture, (128, 128), interpolation=cv2.INTER_AREA) for picture in frames]
    begin, options = time.time() + 3, {"g": "15", "bf": "0"}
    for path, pictures in ("cam", frames), ("cam_sub", small):
        clip = media.write_video(tmp_path / f"{path}.mp4", pictures, options=options)
        own(rtsp.publish(clip, path, begin))
    clear = {
        "url": rtsp.url(),
        "substream": rtsp.url("cam_sub"),
        "fps": 5,
        "lines": {"middle": {"points": [[0.5, 1], [0.5, 0]]}},
        "clips": {"before": 1, "after": 0.3},
    }
    cameras = {"clear": clear, "private": clear | {"privacy": {"blur": "box"}}}
    start(models={"m": blobs}, cameras=cameras, history=True)
    heard.wait("events/private")
    history, edges = HistoryReader(state_dir / "agents/box/history"), {}

    def with_clips(camera):
        events = history.events(EventQuery(camera=camera))["events"]
        found = [event for event in events if "bytes" in event["evidence"].get("clip", {})]
        return found if len(found) >= 2 else None

    for camera in cameras:
        for event in eventually(lambda camera=camera: with_clips(camera), 90):
            for kind in "snapshot", "clip":
                saved = history.file(event["id"], kind)
                with av.open(saved) as file:
                    shown = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
                edges.setdefault((camera, kind), []).extend(map(edges_in_a_column, shown))
    for kind in "snapshot", "clip":
        assert min(edges["clear", kind]) >= 6
        assert max(edges["private", kind]) < 6
