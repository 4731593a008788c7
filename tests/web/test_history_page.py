"""The history and the counts in real Chromium. The browser is in New York, and the box in Berlin."""

import csv
import io
import re
import uuid
from collections import deque
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import cv2
import pytest
from playwright.sync_api import expect

from falconet.history.evidence import Evidence
from falconet.history.limits import Limits
from falconet.history.store import HistoryStore
from falconet.history.tables import NewEvent
from falconet.payloads import timestamp
from rig import eventually, media
from rig.agents import RunningAgent, write_config
from rig.browser import PHONE, download, fits, follow, held_blobs, is_dark, press
from rig.web_clients import HttpClient

TOKEN = "a-token-of-sixteen"
MARKUP = "<b>a&b=c</b>"
BERLIN = ZoneInfo("Europe/Berlin")
CLOCKS_GO_BACK = datetime(2025, 10, 26, 1, tzinfo=UTC)  # in Berlin, 03:00 becomes 02:00
VISITS = 100
VIDEO = "video => [video.played.length && video.played.start(0), video.videoWidth]"


def event(time, camera, kind, **fields):
    heading = {"id": uuid.uuid4().hex, "time": timestamp(time.timestamp()), "camera": camera}
    return heading | {"type": kind} | fields


def crossing(time, direction, line):
    return event(time, "door", "crossed", line=line, direction=direction, label="person")


def alert(minute, rule, **fields):
    return event(datetime(2025, 7, 1, 22, minute, tzinfo=UTC), "yard", "alert", rule=rule, **fields)


ALERTS = {
    "h264": alert(1, "crowd", zone="till", count=5, duration=600, track_id=268_412_345),
    "unplayable": alert(2, MARKUP, message=MARKUP),
    "withheld": alert(3, "tamper", tamper="covered", message="The camera is covered."),
}


def stored_items(folder):
    jpeg = cv2.imencode(".jpg", media.quadrants())[1].tobytes()
    visits = [
        event(datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=n), "yard", "entered")
        | {"zone": "till", "label": "car" if n % 10 else MARKUP, "track_id": n}
        for n in range(VISITS)
    ]
    moves = [(-30, "in"), (-20, "in"), (30, "out"), (90, "in")]
    night = [crossing(CLOCKS_GO_BACK + timedelta(minutes=n), way, "gate") for n, way in moves]
    # Tomorrow has the same, in case midnight passes during the test.
    noon = datetime.now(BERLIN).replace(hour=12, minute=0)
    days = [noon, noon + timedelta(days=1)]
    today = [crossing(day, way, "exit") for day in days for way in ("in", "in", "in", "out")]
    events = [*visits, *ALERTS.values(), *night, *today]
    yield from map(NewEvent.of, events)
    pictured = [one["id"] for one in events if one is not ALERTS["withheld"]]
    yield Evidence("yard", "snapshot", dict.fromkeys(pictured), jpeg)
    for kind in ("snapshot", "clip"):
        yield Evidence("yard", kind, {ALERTS["withheld"]["id"]: None}, None, "the model is down")
    # No browser plays MPEG-4 part 2, whereas H.265 depends on the machine.
    for name, codec in (("h264", "libx264"), ("unplayable", "mpeg4")):
        clip = media.colour_clip(folder / f"{name}.mp4", 80, codec=codec, rate=10)
        yield Evidence("yard", "clip", {ALERTS[name]["id"]: 5.0}, clip.read_bytes())


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """An agent that has a history from an earlier run, and no camera now."""
    folder = tmp_path_factory.mktemp("history")
    store = HistoryStore(folder / "agents/box/history", Limits(14, 100 << 20), 0)
    store.write(deque(stored_items(folder)))
    store.close()
    settings = {"state_dir": folder, "timezone": str(BERLIN)}
    http = {"listen": 0, "token": TOKEN}
    agent = RunningAgent(write_config(folder, {}, {}, agent=settings, http=http, history=True))
    try:
        yield HttpClient.of(agent)
    finally:
        agent.stop()


@pytest.fixture
def open_view(box, browse):
    def open_view(route, **device):
        page = browse(f"{box.url}#{route}", timezone_id="America/New_York", **device)
        page.on("request", lambda request: addresses.append(request.url))
        page.get_by_label("http.token").fill(TOKEN)
        press(page, "Open")
        return page

    addresses = []
    yield open_view
    assert [url for url in addresses if "/api/" in url]
    assert not [url for url in addresses if TOKEN in url]


def test_filters_paging_and_a_link_to_one_event(open_view):
    page = open_view("history?camera=yard")
    rows, status = page.locator("#stored-events li"), page.locator("#history-status")
    for count in (48, 96):
        expect(rows).to_have_count(count)
        press(page, "Older events")
    expect(status).to_have_text("There are no older events.")
    tracks = [re.search(r"#(\d+)", text)[1] for text in rows.all_inner_texts()[len(ALERTS) :]]
    assert tracks == [str(n) for n in reversed(range(VISITS))]

    # Only the rows near the screen hold a picture.
    for shown, distant in ((rows.last, rows.nth(1)), (rows.nth(1), rows.last)):
        shown.scroll_into_view_if_needed()
        expect(shown.locator("img")).to_have_js_property("naturalWidth", 160)
        expect(distant.locator("img")).to_be_hidden()
    assert held_blobs(page) == page.locator("img[src^=blob]").count() < 30
    expect(rows.first).to_contain_text("No picture: the model is down")

    page.get_by_label("Label").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(rows).to_have_count(VISITS // 10)
    page.get_by_label("From", exact=True).fill("2025-01-01T01:10")
    page.get_by_label("To", exact=True).fill("2025-01-01T01:30")
    expect(rows.locator("time")).to_have_text(["2025-01-01 01:20:00", "2025-01-01 01:10:00"])

    rows.first.get_by_role("link").click()
    for _ in range(2):
        caption = page.locator("#event-caption")
        expect(caption).to_contain_text(f"{MARKUP} entered till")
        expect(caption).to_contain_text("2025-01-01 01:20:00 Europe/Berlin (UTC+01:00)")
        expect(page.locator("#event img")).to_have_js_property("naturalWidth", 160)
        page.reload()
    press(page, "Close")
    expect(rows).to_have_count(2)
    expect(page.get_by_label("Label")).to_have_value(MARKUP)
    assert "event=" not in page.url

    press(page, "Sign out")
    assert (held_blobs(page), rows.count(), page.evaluate("sessionStorage.length")) == (0, 0, 0)


@pytest.mark.long
def test_alerts_and_their_clips_on_a_phone(open_view, box):
    page = open_view("history", color_scheme="dark", **PHONE)
    page.get_by_text("Filters", exact=True).click()
    page.locator("[name=type]").select_option("alert")
    rows, dialog = page.locator("#stored-events li"), page.locator("#event")
    expect(rows.locator("div")).to_have_text(
        [
            "Alert tamper: The camera is covered.yard · covered",
            f"Alert {MARKUP}: {MARKUP}yard",
            "Alert crowdyard · till · #12345 · count 5 · 10 min",
        ]
    )
    assert fits(page)
    assert is_dark(page)

    rows.nth(0).click()
    expect(dialog).to_contain_text("No picture: the model is down")
    expect(dialog).to_contain_text("No clip: the model is down")
    page.go_back()
    expect(dialog).to_be_hidden()

    rows.nth(1).click()
    press(page, "Play clip")
    expect(dialog).to_contain_text("This browser cannot play the clip")
    assert download(page, "Download clip")[1][4:8] == b"ftyp"
    press(page, "Close")

    rows.nth(2).click()
    press(page, "Copy link")
    expect(dialog.locator("code")).to_have_text(f"{box.url}#history?event={ALERTS['h264']['id']}")
    press(page, "Play clip")
    eventually(lambda: page.locator("video").evaluate(VIDEO) == [pytest.approx(3, abs=0.1), 64])
    assert download(page, "Download clip")[0] == "yard-2025-07-02T000100-alert.mp4"
    press(page, "Close")

    for key, value, count in (("rule", "crowd", 1), ("zone", "till", 1), ("line", "gate", 0)):
        page.locator(f"[name={key}]").select_option(value)
        expect(rows).to_have_count(count)
    expect(page.locator("#history-status")).to_have_text("No event matches these filters.")
    eventually(lambda: held_blobs(page) == 0)


@pytest.mark.long
def test_the_counts_of_today_and_of_the_night_when_the_clocks_go_back(open_view):
    page = open_view("counts", **PHONE)
    expect(page.locator("#today tbody tr > *")).to_have_text(
        ["exit door", "3", "1", "2", "\N{EN DASH}"]
    )
    expect(page.locator(".readout")).to_contain_text("12:00: in 3, out 1")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("From", exact=True).fill("2025-10-26T00:00")
    page.get_by_label("To", exact=True).fill("2025-10-27T00:00")
    expect(page.locator(".column")).to_have_count(25)
    assert fits(page)

    chart = page.get_by_role("slider")
    for key, text in (
        ("ArrowLeft", "02:00 (UTC+01:00): in 0, out 1"),
        ("ArrowLeft", "02:00 (UTC+02:00): in 2, out 0"),
        ("End", "23:00: in 0, out 0"),
    ):
        chart.press(key)
        expect(chart).to_have_attribute("aria-valuetext", f"2025-10-26 {text}")
    heights = page.locator(".track span").evaluate_all("all => all.map(bar => bar.offsetHeight)")
    assert [round(2 * height / max(heights)) for height in heights if height] == [2, 1, 1]

    table = csv.DictReader(io.StringIO(download(page, "Download CSV")[1].decode("utf-8-sig")))
    assert [(row["in"], row["out"]) for row in table] == [("2", "0"), ("0", "1"), ("1", "0")]

    page.get_by_label("From", exact=True).fill("2025-01-01T00:00")
    expect(page.locator("#counts-status")).to_contain_text("at most 32 days")
    page.locator("[name=by]").select_option("day")
    expect(page.locator(".readout")).to_have_text(
        ["2025-10-26: in 3, out 1", f"2025-01-01: visits {VISITS}"]
    )
    expect(page.locator(".column")).to_have_count(2 * 299)
    assert fits(page)


@pytest.mark.long
def test_every_hour_has_one_bar_in_zones_with_unusual_clocks(open_view):
    page = open_view("counts")
    expect(page.locator(".readout")).to_be_visible()
    starts = """async ([timezone, by, since, until]) => {
        const [{ setClock }, { periodsOf }] = [await import("./time.js"), await import("./periods.js")];
        setClock({ timezone, utc_offset: "+0545" }, "2025-01-01");
        return periodsOf([], by, since, until).map(({ start }) => start.slice(11, 16) + start.slice(-6));
    }"""
    for zone, day, hours in (
        ("Europe/Berlin", "2025-03-30", ["00:00+01:00", "01:00+01:00", "03:00+02:00"]),
        ("America/Santiago", "2025-09-07", ["01:00-03:00", "02:00-03:00", "03:00-03:00"]),
        ("Australia/Lord_Howe", "2025-10-05", ["00:00+10:30", "01:00+10:30", "02:30+11:00"]),
        ("Asia/Kathmandu", "2025-01-01", ["00:00+05:45", "01:00+05:45", "02:00+05:45"]),
        ("unknown to the browser", "2025-01-01", ["00:00+05:45", "01:00+05:45", "02:00+05:45"]),
    ):
        assert page.evaluate(starts, [zone, "hour", f"{day}T00:10", f"{day}T05:00"])[:3] == hours
        assert len(page.evaluate(starts, [zone, "day", f"{day}T12:00", f"{day}T12:01"])) == 1


@pytest.mark.long
def test_loading_and_errors(open_view, browse, box):
    browse.expected += ["status of 400", "status of 404", "ERR_FAILED"]
    page = open_view(f"history?event={'0' * 32}&since=2025-02-01T00:00&until=2025-01-01T00:00")
    expect(page.locator("#event")).to_contain_text("the history has no event with this ID")
    page.keyboard.press("Escape")
    status, held = page.locator("#history-status"), []
    expect(status).to_contain_text("must not be later than until")

    page.route("**/api/events?*", lambda route: held.append(route))
    follow(page, "Clear filters")
    expect(status).to_have_text("Loading…")
    eventually(lambda: page.title() and held)[0].abort()
    expect(status).to_contain_text("the box does not answer")
    page.unroute("**/api/events?*")
    press(page, "Try again")
    expect(page.locator("#stored-events li")).to_have_count(48)

    page.get_by_label("From", exact=True).press_sequentially("01012025")
    page.keyboard.press("Tab")
    hint = "label => getComputedStyle(label, '::after').content"
    assert "both the date and the time" in page.locator("label.time").first.evaluate(hint)
