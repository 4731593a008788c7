"""The live view in real Chromium, when things go wrong or are unusual."""

import re
import signal
from itertools import combinations

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from rig import eventually, media
from rig.agents import RunningAgent, write_config
from rig.browser import PHONE, download, fits, follow, held_blobs, press
from rig.servers import HOST, free_port
from rig.web_clients import HttpClient

pytestmark = pytest.mark.long

DESKTOP = {"viewport": {"width": 1400, "height": 900}}
DEAD = "crowd " + "x" * 58  # it begins with the name of another camera
WHOLE = [[0, 0], [1, 0], [1, 1], [0, 1]]
NEXT_LABELS = """canvas => new Promise((resolve) => {
    const context = canvas.getContext('2d');
    const labels = [];
    context.roundRect = (...box) => labels.push({ box: box.slice(0, 4) });
    context.fillText = (text) => {
        labels.at(-1).text = text;
        queueMicrotask(() => delete context.roundRect && delete context.fillText && resolve(labels));
    };
})"""


@pytest.fixture(scope="module")
def box(tmp_path_factory, blobs, walk):
    folder = tmp_path_factory.mktemp("live")
    tall = media.write_video(folder / "tall.mp4", [media.quadrants(90, 160)] * 4, rate=2)
    wide = media.write_video(folder / "wide.mp4", [media.quadrants(160, 90)] * 4, rate=2)
    black = media.write_video(folder / "black.mp4", [media.flat((0, 0, 0), 160, 90)] * 4, rate=2)
    crowded = {f"bay-{n}": {"points": [[0.3, 0.3 + n / 100], [1, 1], [0, 1]]} for n in range(12)}
    zone = {"bay": {"points": WHOLE}}
    cameras = {
        "crowd": {"url": wide, "models": ["blobs"], "zones": crowded},
        "a-tall": {"url": tall, "models": []},
        "black": {"url": black, "models": ["blobs"], "tamper": {"after": 1}, "zones": zone},
        "blurred": {"url": wide, "models": ["absent"], "privacy": {"blur": ["box"]}, "zones": zone},
        DEAD: {"url": f"rtsp://{HOST}:{free_port()}/live", "models": ["blobs"]},
    }
    models = {"blobs": blobs, "absent": blobs | {"source": folder / "absent.onnx"}}
    http = {"listen": 0, "max_viewers": 1}
    agent = RunningAgent(
        write_config(folder, models, cameras, agent={"state_dir": folder}, http=http)
    )
    try:
        yield HttpClient.of(agent)
    finally:
        agent.stop()


def tile(page, name):
    return page.locator(".camera").filter(has=page.get_by_title(name, exact=True))


def labels_on(page, name):
    tile(page, name).scroll_into_view_if_needed()
    return tile(page, name).locator("canvas").evaluate(NEXT_LABELS)


def test_a_problem_gives_its_reason_and_leads_to_its_camera(box, browse):
    page = browse(f"{box.url}#history", **PHONE)
    expect(page.locator("#no-history")).to_contain_text("history: true", use_inner_text=True)
    page.get_by_role("link", name=re.compile(f"{DEAD} is down: .*refused")).click()
    expect(tile(page, DEAD)).to_be_in_viewport(ratio=1)
    expect(page.locator("#health")).to_be_in_viewport()
    assert fits(page)
    lines = """heading => {
        const range = new Range();
        range.selectNode(heading.firstChild);
        return range.getClientRects().length;
    }"""
    assert page.locator("#performance h2").evaluate(lines) == 1


def test_rows_are_even_and_labels_keep_apart(box, browse):
    page = browse(box.url, **DESKTOP)
    for name in ("a-tall", "crowd"):
        expect(tile(page, name).locator(".overlay")).to_be_hidden()
    for name, shape in (("a-tall", 9 / 16), ("crowd", 16 / 9)):
        stage, picture = (tile(page, name).locator(s).bounding_box() for s in (".stage", "canvas"))
        assert stage["width"] / stage["height"] == pytest.approx(16 / 9, rel=0.02)
        assert picture["width"] / picture["height"] == pytest.approx(shape, rel=0.02)

    *labels, last = labels_on(page, "crowd")
    bays = [label for label in labels if label["text"].startswith("bay-")]
    assert len(bays) >= 3
    assert len(bays) + int(re.fullmatch(r"\+(\d+) without a label", last["text"])[1]) >= 12
    for (x1, y1, w1, h1), (x2, y2, w2, h2) in combinations([one["box"] for one in labels], 2):
        assert min(x1 + w1, x2 + w2) <= max(x1, x2) or min(y1 + h1, y2 + h2) <= max(y1, y2)


def test_tampering_blind_zones_and_a_withheld_picture(box, browse):
    page = browse(box.url, **DESKTOP)
    expect(tile(page, "black").locator("header")).to_contain_text("tamper: black")
    expect(page.locator("#events")).to_contain_text("Alert tamper: The camera's picture is black.")
    for name in ("black", "blurred"):
        expect(tile(page, name).locator(".notes")).to_have_text("The count is unknown in bay.")
        assert "bay · unknown" in [label["text"] for label in labels_on(page, name)]
    expect(tile(page, "blurred").locator(".overlay")).to_contain_text(
        re.compile("withheld.*absent")
    )
    expect(tile(page, "crowd").locator(".notes")).to_be_hidden()


def test_the_median_of_all_cameras_is_not_the_worst_one(box, browse):
    page = browse(box.url, **DESKTOP)
    median = """async () => {
        const camera = (p50) => ({ fps: 1, dropped: 0, models: { m: { fps: 1, latency_ms: { p50 } } } });
        const message = { time: 0, cameras: { quick: camera(10), slow: camera(900) } };
        const charts = new (await import("./charts.js")).Charts();
        charts.update({ cameras: [] }, [{ message, latency_ms: { all: { p50: 11, p99: 950 } } }]);
        return document.querySelector("#charts figure:last-child .legend").textContent;
    }"""
    expect(page.locator("#charts figure").last).to_contain_text(re.compile(r"\d median"))
    assert page.evaluate(median) == "11 median950 p99"


def test_a_page_too_many_waits_for_its_turn(box, browse):
    first = browse(box.url)
    expect(first.locator("#health")).to_have_text("degraded")
    second = browse(box.url)
    expect(second.locator("#notice")).to_contain_text("Too many pages are open")
    expect(second.locator("#health")).to_have_class("pill warn")
    first.close()
    expect(second.locator("#health")).to_have_text("degraded")
    expect(second.locator("#notice")).to_be_hidden()


def test_pictures_wait_for_a_page_and_go_with_the_token(start, browse, heard, blobs, walk):
    old, new = "the-first-token-01", "the-second-token-02"
    cameras, http = {"cam": walk | {"snapshots": True}}, {"listen": 0, "token": old}
    agent = start(cameras=cameras, models={"m": blobs}, http=http)
    before_any_page = heard.wait("events/cam", 3)[-1]["id"]
    page = browse(f"{HttpClient.of(agent).url}#live?event={before_any_page}")
    for token, message in (("  ", "Enter the token."), (old, "")):
        page.get_by_label("http.token").fill(token)
        press(page, "Open")
        expect(page.locator("#refusal")).to_have_text(message)
    expect(page.locator("#event img")).to_have_js_property("naturalWidth", 128)

    agent.edit(lambda config: config["http"].update(token=new))
    agent.process.send_signal(signal.SIGHUP)
    expect(page.locator("#refusal")).to_contain_text("token has changed")
    expect(page.locator("#event")).to_be_hidden()
    assert (held_blobs(page), page.locator("canvas, img[src^=blob]").count()) == (0, 0)
    assert "middle" not in page.locator("body").text_content()

    page.get_by_label("http.token").fill(new)
    press(page, "Open")
    press(page, "Close")
    expect(page.locator(".overlay")).to_be_hidden()
    press(page, "Sign out")
    page.reload()
    expect(page.locator("#login")).to_be_visible()


def test_a_person_s_visit_is_still_there_after_a_restart(start, browse, heard, own, data):
    model = {"source": data / "models/FastestDet.onnx", "only": ["person"]}
    camera = {"url": data / "clips/one-by-one-person-detection.mp4", "fps": 3, "clips": True}
    camera["zones"] = {"room": {"points": WHOLE}}
    http = {"listen": free_port()}
    agent = start(cameras={"hall": camera}, models={"m": model}, http=http, history=True)

    def lefts():
        return [event for event in heard.wait("events/hall") if event["type"] == "left"]

    left = eventually(lefts, 120)[0]
    page = browse(HttpClient.of(agent).url, **PHONE)
    row = page.locator(f"#events [data-id='{left['id']}']")
    row.click()
    expect(page.get_by_role("button", name="Play clip")).to_be_visible()
    press(page, "Close")

    browse.expected += ["ERR_CONNECTION_RESET", "ERR_EMPTY_RESPONSE", "WebSocket connection"]
    agent.process.terminate()
    expect(page.locator("#notice")).to_be_in_viewport()
    expect(page.locator(".camera header .pill")).to_have_text("unknown")
    own(agent.again())
    expect(page.locator(".camera header .pill")).to_have_text("streaming")
    row.click()
    expect(page.locator("#event-caption")).to_contain_text("person left room")
    expect(page.locator("#event img")).to_have_js_property("naturalWidth", 768)

    # The room is empty at the time of the `left`. The picture has the person, in dark clothes.
    picture = np.frombuffer(page.locator("#event img").screenshot(), np.uint8)
    grey = cv2.resize(cv2.imdecode(picture, cv2.IMREAD_GRAYSCALE), (100, 100))
    assert (grey[10:45, 20:] < 110).sum() > 100

    press(page, "Play clip")
    eventually(lambda: page.locator("video").evaluate("video => video.played.length"))
    assert download(page, "Download clip")[1][4:8] == b"ftyp"
    press(page, "Close")
    follow(page, "Counts")
    expect(page.locator("#today")).to_contain_text("room hall")
