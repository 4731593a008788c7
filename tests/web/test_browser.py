"""The page in real Chromium, with a mouse and with a finger."""

import re
import signal
from urllib.parse import quote

import yaml
from playwright.sync_api import expect

from rig import eventually
from rig.browser import PHONE, fits, is_dark, press
from rig.web_clients import HttpClient
from web.pointing import click, drag, near, tap

TOKEN = "a+token&of%sixteen"
HOSTILE = "<img src=x onerror=alert(1)>"
MIDDLE_ROW = """canvas => [...canvas.getContext('2d')
    .getImageData(0, Math.round(canvas.height * 72 / 128), canvas.width, 1).data]"""


def test_signing_in_watching_and_drawing(start, operator, browse, blobs, walk):
    hostile = walk | {"zones": {HOSTILE: walk["zones"]["right"]}, "lines": {}}
    cameras, models = {HOSTILE: hostile}, {HOSTILE: blobs | {"labels": [HOSTILE]}}
    agent = start(cameras=cameras, models=models, remote=True, http={"listen": 0, "token": TOKEN})
    web = HttpClient.of(agent)

    def applied(page, revision):
        press(page, "Apply")
        expect(page.locator(".answer")).to_have_text(f"Applied: revision {revision} runs.")
        eventually(lambda: operator.state["revision"] == revision)
        return operator.state["config"]["cameras"][HOSTILE]

    page = browse(web.url, viewport={"width": 1000, "height": 760})
    for token, place, words in (("wrong", "#refusal", "is not"), (TOKEN, "#health", "ok")):
        expect(page.locator("main")).to_be_hidden()
        page.get_by_label("http.token").fill(token)
        press(page, "Open")
        expect(page.locator(place)).to_contain_text(words)

    # Everything is there, and names are only text.
    expect(page.locator(".overlay")).to_be_hidden()
    row = page.locator("canvas").evaluate(MIDDLE_ROW)
    assert any(red > 150 > green for red, green in zip(row[::4], row[1::4], strict=True))
    expect(page.locator("#events li").first).to_contain_text(HOSTILE)
    expect(page.locator("#devices")).to_contain_text(HOSTILE)
    expect(page.locator("#devices")).to_contain_text("% busy")
    expect(page.locator("#charts path.series-1").first).to_have_attribute("d", re.compile("L"))
    page.locator("#events a:has(img[src])").first.click()
    assert eventually(lambda: page.locator("#event img").evaluate("img => img.naturalWidth")) == 128
    page.keyboard.press("Escape")
    expect(page.locator("#events-not-kept")).to_contain_text("history: true", use_inner_text=True)
    assert not page.locator("img[src=x]").count()
    assert not is_dark(page)
    press(page, "Switch between light and dark")
    assert is_dark(page)

    # A zone whose edges cross is refused, and is still there to be corrected.
    press(page, "Draw zones")
    press(page, "Add zone")
    click(page, (0.1, 0.1), (0.4, 0.1), (0.1, 0.4), (0.4, 0.3), (0.1, 0.1))
    page.get_by_label("Name").fill("door")
    press(page, "Add line")
    drag(page, (0.2, 0.8), (0.8, 0.8))
    press(page, "Swap in and out")
    press(page, "Apply")
    expect(page.locator(".answer")).to_contain_text("cross")
    drag(page, (0.1, 0.4), (0.45, 0.2))
    camera = applied(page, 1)
    assert camera["zones"]["door"]["points"] == near(
        [[0.1, 0.1], [0.4, 0.1], [0.45, 0.2], [0.4, 0.3]]
    )
    assert camera["lines"]["line-1"]["points"] == near([[0.8, 0.8], [0.2, 0.8]])

    # Somebody else is quicker. They change another shape, so both changes stay.
    press(page, "door")
    press(page, "Delete")
    operator.apply({"cameras": {HOSTILE: {"lines": {"line-1": None}}}})
    camera = applied(page, 3)
    assert (list(camera["zones"]), camera["lines"]) == ([HOSTILE], {})
    expect(page.locator("#revisions li").first).to_contain_text("drawn on this page")

    # A page that is out of sight is no viewer.
    page.evaluate(
        "Object.defineProperty(document, 'hidden', {value: true}); document.dispatchEvent(new Event('visibilitychange'))"
    )
    eventually(lambda: web.metric("page_viewers", TOKEN) == 0)
    page.close()

    phone = browse(f"{web.url}#token={quote(TOKEN)}", color_scheme="dark", **PHONE)
    expect(phone.locator(".overlay")).to_be_hidden()
    assert (phone.url, is_dark(phone)) == (web.url, True)
    press(phone, "Draw zones")
    press(phone, "Add mask")
    expect(phone.locator(".editor")).to_contain_text("A mask hides nothing")
    corners = [[0.1, 0.1], [0.4, 0.1], [0.1, 0.4]]
    tap(phone, *corners)
    assert applied(phone, 4)["masks"]["mask-1"]["points"] == near(corners)
    expect(phone.locator(".notes")).to_contain_text("It hides nothing")
    assert fits(phone)

    # Where it may not apply, it gives text that `config patch` takes.
    agent.edit(lambda config: config["http"].update(edit=False))
    agent.process.send_signal(signal.SIGHUP)
    expect(phone.get_by_role("button", name="Apply")).to_be_hidden()
    press(phone, "Add line")
    tap(phone, (0.3, 0.7), (0.7, 0.7))
    phone.get_by_text("Shapes as YAML").click()
    expect(phone.locator(".refusal")).to_contain_text("http.edit is off")
    (change,) = operator.apply(yaml.safe_load(phone.locator(".for-patch").inner_text()))["diff"]
    assert change["new"]["points"] == near([[0.3, 0.7], [0.7, 0.7]])

    agent.process.terminate()
    expect(phone.locator("#health")).to_have_text("offline")


RULE = f"""
from falconet.rules import Alert, Rule

class Once(Rule):
    def update(self, scene):
        if scene.tracks and not hasattr(self, "done"):
            self.done = True
            yield Alert({HOSTILE!r}, data={{"count": 3}})
            yield Alert(track=scene.tracks[0])
            raise ValueError("x" * 200)
"""


def test_alerts_and_rule_failures_are_listed(start, browse, blobs, walk, tmp_path):
    (file := tmp_path / "once.py").write_text(RULE)
    camera = {"url": walk["url"], "rules": {"once": {"python": file}}}
    agent = start(cameras={"cam": camera}, models={"blobs": blobs}, http={"listen": 0})
    page = browse(HttpClient.of(agent).url, **PHONE)
    expect(page.locator("#events li div")).to_have_text(
        [
            re.compile(r"^Rule once failedcam · .*once\.py, line 10: ValueError: x+$"),
            re.compile(r"^Alert oncecam · box · #\d+$"),
            f'Alert once: {HOSTILE}cam · {{"count":3}}',
        ]
    )
    assert fits(page)
