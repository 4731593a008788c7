import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from rig import eventually, graphs, media, need
from rig.agents import RunningAgent, write_config
from rig.web_clients import HttpClient, PageClient

RIGHT_HALF = {"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]], "enter_after": 0, "leave_after": 0}
COUNT_BLOB_URLS = """{
    const { createObjectURL, revokeObjectURL } = URL;
    window.blobUrls = new Set();
    URL.createObjectURL = (blob) => [...blobUrls.add(createObjectURL(blob))].at(-1);
    URL.revokeObjectURL = (url) => blobUrls.delete(url) && revokeObjectURL(url);
}"""


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    source = graphs.blob_model(tmp_path_factory.mktemp("blobs") / "blobs.onnx")
    return {"source": source, "family": "end2end", "labels": ["box"], "backend": "onnxruntime"}


@pytest.fixture(scope="session")
def walk(tmp_path_factory):
    """A camera on a square that goes to and fro, through a zone and over a line."""
    lefts = [*range(0, 104, 8), *range(104, 0, -8)]
    clip = media.square_clip(tmp_path_factory.mktemp("walk") / "walk.mp4", lefts)
    line = {"points": [[0.5, 1], [0.5, 0]]}
    return {"url": clip, "zones": {"right": RIGHT_HALF}, "lines": {"middle": line}}


@pytest.fixture(scope="module")
def web(tmp_path_factory, blobs, walk, colours, clip):
    """One agent for the tests that change nothing. Its model `absent` never loads."""
    folder = tmp_path_factory.mktemp("web")
    turned = media.write_video(
        folder / "turned.mp4", [media.quadrants()] * 5, rate=5, display={"degrees": 90}
    )
    models = {"blobs": blobs, "colours": colours, "absent": {"source": folder / "absent.onnx"}}
    cameras = {
        "walk": walk | {"models": ["blobs", "colours"]},
        "flicker": {"url": clip, "models": ["colours", "absent"]},
        "turned": {"url": turned, "models": []},
        "parked": {"url": turned, "models": ["colours"], "motion": True},
        "off": {"url": "rtsp://admin:Hunter2@127.0.0.1:1/live", "enabled": False},
    }
    http = {"listen": "127.0.0.1:0", "max_viewers": 2, "fps": 60}
    agent = RunningAgent(
        write_config(folder, models, cameras, agent={"state_dir": folder}, http=http)
    )
    try:
        web = HttpClient.of(agent)
        eventually(lambda: web.metric("model_state", state="ready") == 2, 60)
        eventually(lambda: web.metric("broker_connected"))
        yield web
    finally:
        agent.stop()


@pytest.fixture
def visit(own):
    return lambda *arguments, **more: own(PageClient(*arguments, **more))


@pytest.fixture
def browse():
    """`browse(url)` gives a page. An error or warning, such as a breach of its CSP, fails the test,
    unless it has a text of `browse.expected`. The page's `blobUrls` are those not yet released."""
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    need(program, "needs Chromium: apt install chromium-headless-shell")
    expect.set_options(timeout=60_000)
    complaints = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def note(message):
            if message.type in ("error", "warning", "assert"):
                complaints.append(message.text)

        def browse(url, **device):
            page = browser.new_page(**device)
            page.on("console", note)
            page.on("pageerror", lambda error: complaints.append(error.stack))
            page.set_default_timeout(60_000)
            page.add_init_script(COUNT_BLOB_URLS)
            page.goto(url)
            return page

        browse.expected = ["ERR_CONNECTION_REFUSED"]
        yield browse
        browser.close()
    assert not [text for text in complaints if not any(part in text for part in browse.expected)]
