"""Clips as a user gets them: from the agent's history, and in a browser."""

import base64
import shutil
from itertools import islice

import av
import cv2
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from falconet.history.reader import EventQuery, HistoryReader
from rig import eventually, graphs, need
from rig.agents import falconet, write_config
from rig.clips import ClipCamera, PlayedClip, number_in, numbered_video

long = pytest.mark.long
LINE = {"middle": {"points": [[0.5, 1], [0.5, 0]]}}
SEEK = """async ([file, offset]) => {
    const video = document.createElement("video");
    const done = name => new Promise((resolve, reject) => {
        video.addEventListener(name, resolve, {once: true});
        video.onerror = () => reject(video.error.message);
    });
    video.muted = true;
    video.src = "data:video/mp4;base64," + file;
    await done("loadeddata");
    video.playbackRate = 16;
    await video.play();
    await done("ended");
    const shown = new Promise(resolve => {
        const check = (_, frame) =>
            frame.mediaTime <= offset ? resolve() : video.requestVideoFrameCallback(check);
        video.requestVideoFrameCallback(check);
    });
    video.currentTime = offset;
    await shown;
    const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
    canvas.getContext("2d").drawImage(video, 0, 0);
    return [...new Uint8Array(await (await canvas.convertToBlob()).arrayBuffer())];
}"""


@pytest.fixture(scope="module")
def picture_at():
    """Plays a clip to its end in Chromium, goes back to the offset, and gives what is shown."""
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    need(program, "needs Chromium: apt install chromium-headless-shell")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()

        def picture_at(content, offset):
            png = page.evaluate(SEEK, [base64.b64encode(content).decode(), offset])
            return cv2.imdecode(np.uint8(png), cv2.IMREAD_COLOR)

        yield picture_at


@pytest.fixture
def blobs(tmp_path):
    source = graphs.blob_model(tmp_path / "blobs.onnx")
    return {
        "m": {"source": source, "family": "end2end", "labels": ["box"], "backend": "onnxruntime"}
    }


def stored(state_dir):
    """Each event, oldest first, with its clip's file."""
    readers = [HistoryReader(folder) for folder in state_dir.rglob("history") if folder.is_dir()]
    return [
        (event, reader.file(event["id"], "clip"))
        for reader in readers
        for event in reversed(reader.events(EventQuery())["events"])
    ]


@pytest.mark.parametrize(
    ("written", "keys", "shape"),
    [
        ({"b_frames": 3, "rate": 30}, {}, (96, 192)),
        pytest.param(
            {"b_frames": 3, "options": {"x264-params": "open-gop=1"}}, {}, (96, 192), marks=long
        ),
        ({}, {"rotate": 90, "aspect": "1:3"}, (288, 96)),
        pytest.param({"codec": "mpeg4", "options": {"preset": ""}}, {}, (96, 192), marks=long),
    ],
)
def test_a_browser_plays_a_clip_and_seeks_to_the_event(tmp_path, picture_at, written, keys, shape):
    camera = ClipCamera(numbered_video(tmp_path / "a.mp4", range(110), **written), **keys)
    camera.wanted = lambda _: len(camera.seen) == 72
    camera.read()
    camera.recorder.finish()
    ((offset,),) = (one.events.values() for one in camera.evidence)
    picture = picture_at(camera.evidence[0].content, offset)
    assert picture.shape[:2] == shape
    assert number_in(np.rot90(picture, keys.get("rotate", 0) // 90)) == 71


@long
def test_a_clip_of_a_stream_that_lost_parts_of_frames_still_plays(tmp_path, data, picture_at):
    with (
        av.open(str(data / "clips/car-detection.mp4")) as whole,
        av.open(str(lossy := tmp_path / "lossy.ts"), "w") as copy,
    ):
        stream = copy.add_stream_from_template(whole.streams.video[0])
        for packet in islice(whole.demux(video=0), 150):
            packet.stream = stream
            copy.mux(packet)
    sent = lossy.read_bytes()
    units = [sent[at : at + 188] for at in range(0, len(sent), 188)]
    lossy.write_bytes(b"".join(unit for n, unit in enumerate(units) if n < 1000 or n % 200))
    camera = ClipCamera(lossy, clips={"before": 4, "after": 2})
    camera.wanted = lambda _: len(camera.seen) == 100
    camera.read()
    camera.recorder.finish()
    ((offset,),) = (one.events.values() for one in camera.evidence)
    assert picture_at(camera.evidence[0].content, offset).std() > 10


@pytest.mark.parametrize("privacy", [pytest.param({}, marks=long), {"blur": ["box"]}])
def test_once_keeps_a_clip_of_every_event(tmp_path, blobs, state_dir, privacy):
    video = numbered_video(
        tmp_path / "a.mp4", [*range(40), *[39] * 150, *range(200, 225)], b_frames=2
    )
    camera = {"url": video, "lines": LINE, "clips": {"before": 1, "after": 1}, "privacy": privacy}
    config = write_config(tmp_path, blobs, {"cam": camera | {"fps": 12.5}}, history=True)
    assert falconet("run", "--once", "-c", config).returncode == 0
    events = stored(state_dir)
    assert len({file for _, file in events}) == 2
    for event, file in events:
        clip, frame = PlayedClip(file.read_bytes()), event["frame"]
        offset = event["evidence"]["clip"]["offset"]
        assert clip.number_at(offset) == (frame if frame < 40 else frame + 10)
        assert {"id": event["id"], "pts": event["pts"], "offset": offset} in clip.events


@long
def test_a_stop_keeps_the_open_clip_of_a_live_camera(
    tmp_path, blobs, state_dir, rtsp, own, start, picture_at
):
    own(rtsp.publish(numbered_video(tmp_path / "a.mp4", range(800), b_frames=2)))
    camera = {"url": rtsp.url(), "lines": LINE, "clips": {"after": 30}}
    agent = start(cameras={"cam": camera}, models=blobs, history=True)
    eventually(lambda: len(stored(state_dir)) >= 2)
    agent.process.terminate()
    assert agent.process.wait(30) == 0
    events = stored(state_dir)
    (file,) = {file for _, file in events}
    places = set()
    for event, _ in events:
        number = number_in(picture_at(file.read_bytes(), event["evidence"]["clip"]["offset"]))
        places.add(number - round(event["pts"] * 25))
        assert abs(event["box"][0] - 192 * (number % 40) // 48) < 4
    assert len(places) == 1
