"""A camera with 256 zones, from the file to the broker, the metrics and the page."""

import json
import math

import numpy as np
import pytest

from rig import eventually, graphs, media
from rig.web_clients import HttpClient

SIDE, CARS = 16, 200
FULL = SIDE**2, {f"bay-{n}" for n in range(CARS)}


def bay(number, corners=4):
    row, column = divmod(number, SIDE)
    turns = [2 * math.pi * (n + 0.5) / corners for n in range(corners)]
    spots = [(column + 0.5 + 0.5 * math.cos(t), row + 0.5 + 0.5 * math.sin(t)) for t in turns]
    return [[round(x / SIDE, 4), round(y / SIDE, 4)] for x, y in spots]


def bays(corners=4):
    return {f"bay-{n}": {"points": bay(n, corners), "anchor": "centre"} for n in range(SIDE**2)}


def parked_model(path):
    """An end-to-end detector that always sees a car in each of the first bays."""
    corners = [(4 * (n % SIDE) + 1, 4 * (n // SIDE) + 1) for n in range(CARS)]
    rows = np.array([[[x, y, x + 2, y + 2, 0.9, 0] for x, y in corners]], np.float32)
    nodes = [
        graphs.node("ReduceMax", ["picture"], ["most"], keepdims=0),
        graphs.node("Sub", ["most", "most"], ["zero"]),
        graphs.node("Add", ["rows", "zero"], ["boxes"]),
    ]
    shapes = {"picture": (np.float32, [1, 3, 64, 64])}, {"boxes": (np.float32, [1, CARS, 6])}
    return graphs.save(path, nodes, *shapes, {"rows": rows})


@pytest.fixture
def park(start, tmp_path):
    model = {"source": parked_model(tmp_path / "cars.onnx"), "family": "end2end", "labels": ["car"]}
    clip = media.write_video(
        tmp_path / "park.mp4", [media.flat((90, 90, 90), 640, 640)] * 4, rate=2
    )
    return start(
        models={"m": model | {"backend": "onnxruntime", "max_results": 256}},
        cameras={"park": {"url": clip, "zones": bays()}},
        remote=True,
        homeassistant=True,
        http={"listen": 0},
    )


def occupied(heard):
    zones = heard.wait("occupancy/park")[-1]["zones"]
    return len(zones), {name for name, zone in zones.items() if zone["total"] == 1}


def test_a_zone_for_each_bay(park, heard, operator, browse):
    eventually(lambda: occupied(heard) == FULL, 60)
    entered = heard.wait("events/park", CARS)
    assert {event["zone"] for event in entered} == FULL[1]
    web = HttpClient.of(park)
    counts = [s.value for s in web.samples() if s.name == "falconet_zone_occupancy"]
    assert (len(counts), sum(counts)) == (SIDE**2, CARS)

    announced = []
    heard.client.message_callback_add("homeassistant/#", lambda *got: announced.append(got[2]))
    heard.client.subscribe("homeassistant/+/+/camera-park/config")
    components = json.loads(eventually(lambda: announced)[0].payload)["components"]
    assert sum(c.get("device_class") == "occupancy" for c in components.values()) == SIDE**2

    page = browse(web.url, viewport={"width": 1000, "height": 1000})
    page.get_by_role("button", name="Draw zones").click()
    assert page.locator(".editor .choices button").count() == SIDE**2
    assert page.locator(".editor .choices").bounding_box()["height"] < 150
    page.get_by_role("button", name="Add zone").click()
    canvas = page.locator("canvas").first
    for x, y in ((100, 100), (200, 100), (200, 200)):
        canvas.click(position={"x": x, "y": y})
    page.get_by_role("button", name="Apply").click()
    page.get_by_text("zones: must have at most 256 entries, not 257").wait_for()
    page.get_by_role("button", name="bay-255").click()
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Apply").click()
    page.get_by_text("Applied: revision 1 runs.").wait_for()
    page.close()

    assert operator.apply({"cameras": {"park": {"zones": bays() | {"zone-1": None}}}})["diff"]


@pytest.mark.long
def test_each_with_the_most_corners(park, heard, operator, visit):
    heard.wait("config/state")
    largest = bays(corners=64)
    assert operator.apply({"cameras": {"park": {"zones": largest}}})["revision"] == 1
    backwards = {name: zone["points"][::-1] for name, zone in largest.items()}
    answer = visit(HttpClient.of(park), max_size=None).draw("park", zones=backwards)
    assert answer["status"] == "applied"
    eventually(lambda: operator.state["revision"] == 2)
    zones = operator.state["config"]["cameras"]["park"]["zones"]
    assert {name: zone["points"] for name, zone in zones.items()} == backwards
    eventually(lambda: occupied(heard) == FULL, 60)
