"""The editor in real Chromium: two people at once, edits of the file, and a finger."""

import re
import signal

import pytest
import yaml
from playwright.sync_api import expect

from rig import eventually
from rig.agents import json_lines
from rig.browser import PHONE, fits, press
from rig.web_clients import HttpClient
from web.pointing import click, drag, near, tap

pytestmark = pytest.mark.extended

LAPTOP = {"viewport": {"width": 1280, "height": 720}}
TOP = [[0.1, 0.1], [0.4, 0.1], [0.4, 0.3]]
BOTTOM = [[0.1, 0.7], [0.4, 0.7], [0.4, 0.9]]
TILL = {"points": [[0.6, 0.1], [0.9, 0.1], [0.9, 0.4], [0.6, 0.4]], "labels": ["box"], "grace": 7}
DELAY_DRAW = """() => {
    const { send } = WebSocket.prototype;
    WebSocket.prototype.send = function (text) {
        if (JSON.parse(text).type === "draw") window.sendDraw = () => send.call(this, text);
        else send.call(this, text);
    };
}"""
LOSE_ANSWER = """() => {
    const { send } = WebSocket.prototype;
    WebSocket.prototype.send = function (text) {
        send.call(this, text);
        if (JSON.parse(text).type !== "draw") return;
        WebSocket.prototype.send = send;
        this.onmessage = ({ data }) => String(data).includes('"answer":{') && this.close();
    };
}"""


class Site:
    """An agent with one camera, and pages with its editor open."""

    def __init__(self, agent, operator, browse):
        self.agent, self.operator, self.browse = agent, operator, browse
        self.questions, self.agrees = [], True

    def editor(self, device):
        page = self.browse(HttpClient.of(self.agent).url, **device)
        page.on("dialog", self._answer)
        expect(page.locator(".overlay")).to_be_hidden()
        press(page, "Draw zones")
        return page

    def _answer(self, dialog):
        self.questions.append(dialog.message or dialog.type)
        return dialog.accept() if self.agrees else dialog.dismiss()

    def camera(self, revision):
        eventually(lambda: self.operator.state["revision"] == revision)
        return self.operator.state["config"]["cameras"]["cam"]

    def apply(self, page):
        press(page, "Apply")
        answer = page.locator(".answer")
        expect(answer).to_have_class(re.compile("good|bad"))
        expect(answer).to_be_in_viewport(ratio=1)
        return self.camera(
            int(re.fullmatch(r"Applied: revision (\d+) runs.", answer.inner_text())[1])
        )

    def edit_file(self, change):
        self.agent.edit(lambda config: change(config["cameras"]))
        self.agent.process.send_signal(signal.SIGHUP)


@pytest.fixture
def site(start, operator, browse, blobs, walk):
    camera = walk | {"zones": {"till": TILL}, "rules": {"stay": {"zone": "till", "for": 60}}}
    agent = start(cameras={"cam": camera}, models={"m": blobs}, remote=True, http={"listen": 0})
    return Site(agent, operator, browse)


def chips(page):
    return page.locator(".editor .choices button")


def add(page, noun, points):
    press(page, f"Add {noun}")
    click(page, *points, points[0])


def test_two_people_and_edits_of_the_file(site, heard, own):
    ann, bob = site.editor(LAPTOP), site.editor(LAPTOP)

    # Both add zone-1, and move different corners of one zone. Bob also renames it.
    add(ann, "zone", TOP)
    ann.get_by_label("Labels").press_sequentially("boxes, Box")
    expect(ann.locator(".fields")).to_contain_text("detects “boxes”. Labels that it has: box.")
    ann.get_by_label("Labels").fill("Box")
    expect(ann.locator(".fields .warn")).to_be_hidden()
    ann.get_by_label("Dwell after").fill("soon")
    press(ann, "Apply")
    expect(ann.locator(".answer")).to_contain_text("Not applied. Zone “zone-1”: dwell_after must")
    expect(ann.locator(".answer")).to_be_in_viewport(ratio=1)
    expect(ann.locator("canvas")).to_be_in_viewport(ratio=1)
    ann.get_by_label("Dwell after").fill("2,5")
    drag(ann, (0.6, 0.1), (0.55, 0.05))
    ann.get_by_label("Grace").fill("")
    add(bob, "zone", BOTTOM)
    drag(bob, (0.9, 0.4), (0.95, 0.5))
    bob.get_by_label("Name").fill("desk")
    zones = site.apply(ann)["zones"]
    assert zones["zone-1"] == {"points": near(TOP), "labels": ["Box"], "dwell_after": 2.5}
    expect(bob.locator(".answer")).to_contain_text("so yours is now “zone-2”")
    expect(bob.locator(".clashes")).to_contain_text("Somebody else has changed the zone “till”")
    expect(bob.get_by_role("button", name="Apply")).to_be_disabled()
    press(bob, "Keep mine")
    camera = site.apply(bob)
    moved = [[0.6, 0.1], [0.9, 0.1], [0.95, 0.5], [0.6, 0.4]]
    assert camera["zones"] == {
        "zone-1": zones["zone-1"],
        "zone-2": {"points": near(BOTTOM)},
        "desk": {"points": near(moved), "labels": ["box"]},
    }
    assert camera["rules"]["stay"]["zone"] == "desk"
    expect(chips(ann)).to_have_text(["zone-1", "middle", "desk", "zone-2"])
    latest = ann.locator("#revisions li").first
    expect(latest).to_contain_text(re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d · drawn on this"))
    expect(latest).to_contain_text("renamed cameras.cam.zones.desk till → desk")
    expect(latest).to_contain_text("added cameras.cam.zones.zone-2")

    # A name that is drawn again has the defaults, and the other person can give way.
    for page in ann, bob:
        press(page, "zone-1")
        press(page, "Delete")
    bob.evaluate(DELAY_DRAW)  # so the agent finds this clash, and not the page
    press(bob, "Apply")
    add(ann, "zone", TOP[::-1])
    ann.get_by_label("Name").fill("zone-1")
    ann.evaluate(LOSE_ANSWER)
    press(ann, "Apply")
    expect(ann.locator(".answer")).to_contain_text("The connection was lost")
    camera = site.camera(3)
    assert camera["zones"]["zone-1"] == {"points": near(TOP[::-1])}
    expect(ann.locator(".choices .changed")).to_have_count(0)
    bob.evaluate("sendDraw()")
    expect(bob.locator(".answer")).to_contain_text("Not applied. Somebody else has changed")
    press(bob, "Keep theirs")
    expect(bob.locator(".choices .changed")).to_have_count(0)
    bob.close()

    # An edit of the file keeps the drawing, and says what else it has undone.
    site.operator.apply({"cameras": {"cam": {"fps": 4}}})
    site.edit_file(lambda cameras: cameras["cam"].update(priority=2))
    assert site.camera(5) == camera | {"priority": 2}
    expect(ann.locator("#revisions")).to_contain_text("has since undone:cameras.cam.fps")
    site.agent.logged("has undone changes")
    (logged,) = [line for line in json_lines(site.agent.log) if "undone" in line]
    assert logged["undone"] == {"cameras.cam.fps": 4}
    assert logged["restore"] == "run: falconet config rollback 4 --only-undone --agent box"
    (answer,) = eventually(lambda: [a for a in heard.all("config/result") if "undone" in a])
    assert answer["undone"] == [{"key": "cameras.cam.fps", "old": 4, "new": None}]

    # Unapplied work is not dropped without a question, not even with its camera.
    press(ann, "zone-2")
    press(ann, "Delete")
    site.agrees = False
    press(ann, "Close")
    ann.evaluate("location.reload()")
    eventually(lambda: ann.title() and len(site.questions) == 2)
    assert site.questions == ["Discard your changes to cam? They are not applied.", "beforeunload"]
    site.edit_file(lambda cameras: cameras.update(other=cameras.pop("cam") | {"url": "a.mp4"}))
    expect(ann.locator(".editing .overlay")).to_contain_text("no longer in the config")
    url = camera["url"]
    site.edit_file(lambda cameras: cameras.update(cam=cameras.pop("other") | {"url": url}))
    assert site.camera(7)["zones"] == camera["zones"]

    # The YAML gives the same shapes, and the editor sees that its work has arrived.
    ann.get_by_text("Shapes as YAML").click()
    offered = yaml.safe_load(ann.locator(".for-file").inner_text())["cameras"]["cam"]
    site.edit_file(lambda cameras: cameras["cam"].update(offered))
    zones = {name: zone for name, zone in site.camera(8)["zones"].items() if zone}
    assert zones == {name: camera["zones"][name] for name in ("desk", "zone-1")}
    expect(ann.locator(".choices .changed")).to_have_count(0)
    press(ann, "Close")
    assert len(site.questions) == 2
    ann.close()

    # A start reports what it undoes, as a reload does.
    site.operator.apply({"cameras": {"cam": {"fps": 3}}})
    site.agent.process.terminate()
    site.agent.edit(lambda config: config["cameras"]["cam"].update(priority=3))
    own(site.agent.again()).logged("rollback 9 --only-undone")
    answer = site.operator.final("file-revision-10")
    assert answer["undone"] == [{"key": "cameras.cam.fps", "old": 3, "new": None}]


def test_a_finger_draws_every_kind_of_shape(site, heard):
    phone = site.editor(PHONE)
    pixel = 1 / phone.locator("canvas").bounding_box()["width"]

    # Taps that slide, and corners that are 15 pixels apart.
    press(phone, "Add line")
    ends = [[0.2, 0.5], [0.4, 0.6]]
    tap(phone, *ends, slide=7)
    press(phone, "Add zone")
    square = [
        [0.2 + 15 * pixel * x, 0.2 + 15 * pixel * y] for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))
    ]
    tap(phone, *square, square[0], slide=7)
    expect(phone.get_by_role("button", name="Finish")).to_be_hidden()
    tap(phone, square[1], slide=40)
    square[1][0] += 40 * pixel
    press(phone, "Add motion mask")
    expect(phone.locator(".answer")).to_contain_text("needs “motion”, which is off")
    camera = site.apply(phone)
    assert camera["lines"]["line-1"]["points"] == near(ends)
    assert camera["zones"]["zone-1"]["points"] == near(square)

    # A swapped line counts afresh.
    def crossings():
        lines = [message["lines"]["middle"] for message in heard.all("occupancy/cam")]
        return [line["in"]["total"] + line["out"]["total"] for line in lines]

    eventually(lambda: any(crossings()), 60)
    seen = len(crossings())
    press(phone, "middle")
    press(phone, "Swap in and out")
    expect(phone.locator(".hint")).to_contain_text("Its live counts start again at 0.")
    site.apply(phone)
    eventually(lambda: 0 in crossings()[seen:])

    site.edit_file(lambda cameras: cameras["cam"].update(motion=True))
    expect(phone.locator("#revisions")).to_contain_text("added cameras.cam.motion")
    press(phone, "Add motion mask")
    expect(phone.locator(".hint")).to_contain_text("A mask hides nothing")
    tap(phone, *BOTTOM)
    press(phone, "Add privacy area")
    corner = [[0.6, 0.6], [0.9, 0.6], [0.9, 0.9], [0.6, 0.9]]
    tap(phone, *corner)
    camera = site.apply(phone)
    assert "Only the config file on the box can move or remove it" in site.questions[0]
    assert camera["motion"]["masks"]["motion-mask-1"]["points"] == near(BOTTOM)
    assert camera["privacy"]["areas"]["privacy-area-1"]["points"] == near(corner)

    # Only the file can take the area back.
    press(phone, "privacy-area-1")
    press(phone, "Delete")
    expect(phone.locator(".error")).to_contain_text("Only the config file can move or delete")
    expect(phone.get_by_role("button", name="Apply")).to_be_disabled()
    phone.get_by_text("Shapes as YAML").click()
    offered = yaml.safe_load(phone.locator(".for-file").inner_text())["cameras"]["cam"]
    assert fits(phone)
    site.edit_file(lambda cameras: cameras["cam"].update(offered))
    assert site.camera(5)["privacy"]["areas"] == {"privacy-area-1": False}
    expect(phone.locator(".error")).to_be_hidden()
