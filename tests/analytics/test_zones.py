import random

import cv2
import numpy as np
import pytest

from falconet._core import distance_outside
from falconet.analytics.events import left_for
from rig.scenes import MIDDLE, SceneSimulator, detection_at, jittered

RATES = [1, 5, 30]


def watch(fps=10, track=False, **keys):
    return SceneSimulator(fps, track=track, zones={"door": {"points": MIDDLE, **keys}})


@pytest.mark.parametrize("fps", RATES)
def test_a_walk_through(fps):
    simulator = watch(fps)
    simulator.walk((250, 400), (900, 400))
    entered, left = simulator.events
    assert (entered["type"], entered["zone"], entered["label"]) == ("entered", "door", "person")
    assert (left["type"], left["reason"], left["visit"]) == ("left", "moved", entered["visit"])
    assert 400 < entered["box"][0] + 20 < 600 < left["box"][0]
    assert left["duration"] == pytest.approx(200 / 80, abs=0.3 + 1 / fps)


def test_counts_are_given_only_when_they_change():
    simulator = watch(labels=["Person", "dog"])
    updates = simulator.play(
        5, lambda t: [detection_at(500)] * (t < 2) + [detection_at(450, label="cat")]
    )
    assert [o.occupancy["zones"]["door"] for o in updates if o.occupancy] == [
        {"total": 1, "labels": {"Person": 1, "dog": 0}},
        {"total": 0, "labels": {"Person": 0, "dog": 0}},
    ]


@pytest.mark.parametrize("fps", RATES)
def test_standing_on_the_edge_is_one_visit(fps):
    simulator, rng = watch(fps, dwell_after=5), random.Random(fps)
    simulator.play(200 / fps, lambda _: [jittered(detection_at(402), rng, 4)])
    assert simulator.event_types == ["entered", "dwelling"]


@pytest.mark.parametrize("fps", RATES)
def test_a_flickering_box_is_one_visit(fps):
    simulator, rng = watch(fps, dwell_after=0), random.Random(fps)
    simulator.play(150 / fps, lambda _: [detection_at(500)] * (rng.random() < 0.6))
    assert simulator.event_types == ["entered"]


@pytest.mark.parametrize("fps", RATES)
def test_one_stray_box_is_no_visit(fps):
    simulator = watch(fps)
    simulator.show()
    simulator.show(detection_at(500))
    simulator.play(4)
    assert simulator.event_types == []


def test_a_parked_car_that_is_seldom_seen_soon_stops_coming_and_going():
    simulator, rng = watch(2, dwell_after=0), random.Random(0)
    for _ in range(30):
        simulator.play(1.5, lambda _: [detection_at(500, label="car", size=(120, 60))])
        simulator.play(rng.uniform(3, 20))
    assert simulator.event_types.count("entered") <= 3
    assert simulator.event_types[-1] == "entered"
    simulator.play(62)
    assert (simulator.event_types[-1], simulator.events[-1]["reason"]) == ("left", "lost")


@pytest.mark.parametrize(
    ("track", "event_types"),
    [(True, ["entered"]), ({"still_lost_after": 0}, ["entered", "left", "entered"])],
)
def test_a_parked_car_keeps_its_visit_while_a_lorry_hides_it(track, event_types):
    simulator = watch(2, track, dwell_after=0)
    simulator.play(150, lambda t: [] if 120 < t < 140 else [detection_at(500, label="car")])
    assert simulator.event_types == event_types


def test_dwelling_comes_once_a_visit():
    simulator = watch(dwell_after=2)
    for _ in range(2):
        simulator.walk((700, 400), (500, 400))
        simulator.play(5, lambda _: [detection_at(500)])
        simulator.walk((500, 400), (800, 400))
        simulator.walk((800, 400), (700, 400))
    assert simulator.event_types == ["entered", "dwelling", "left"] * 2
    assert simulator.events[1]["duration"] == pytest.approx(2, abs=0.11)
    assert simulator.events[0]["visit"] != simulator.events[3]["visit"]


@pytest.mark.parametrize(
    ("keys", "found", "enters"),
    [
        ({}, detection_at(500, 500), True),  # cut off by the frame, on the polygon's edge
        ({}, detection_at(500, 120), True),
        ({"anchor": "center"}, detection_at(500, 120), False),
        ({"labels": "PERSON"}, detection_at(500), True),
        ({"labels": "car"}, detection_at(500), False),
        ({"models": "other"}, detection_at(500), False),
        ({"min_score": 0.95}, detection_at(500), False),
        ({"min_area": 0.007, "max_area": 0.009}, detection_at(500), True),
        ({"min_area": 0.009}, detection_at(500), False),
        ({"max_area": 0.007}, detection_at(500), False),
        ({"enter_after": 2}, detection_at(500), False),
    ],
)
def test_who_enters(keys, found, enters):
    simulator = watch(**keys)
    simulator.play(1, lambda _: [found])
    assert simulator.event_types == ["entered"] * enters


def test_a_falling_score_ends_no_visit():
    simulator = watch(min_score=0.8)
    simulator.play(6, lambda t: [detection_at(500, score=0.9 if t < 1 else 0.5)])
    assert simulator.event_types == ["entered"]


def test_when_results_stop_only_that_model_s_visits_end():
    simulator = watch()
    for model in ["m", "other"] * 5:
        simulator.show(detection_at(500), model=model)
    assert simulator.scene.tick(simulator.now + 5).events == []
    simulator.now += 5
    simulator.show(detection_at(500), model="other")
    update = simulator.scene.tick(simulator.now + 6)
    assert [(e["type"], e["model"], e["reason"]) for e in update.events] == [
        ("left", "m", "stalled")
    ]
    assert update.occupancy["zones"]["door"]["total"] == 1


def test_a_slow_model_has_not_stalled():
    simulator = watch(0.05)
    simulator.play(100, lambda _: [detection_at(500)])
    assert simulator.scene.tick(simulator.now + 5).events == []
    assert simulator.scene.occupancy["zones"]["door"]["total"] == 1


def test_closing_and_restarting_give_the_same_left():
    simulator = watch()
    simulator.play(1, lambda _: [detection_at(500)])
    (entered,), (left,) = simulator.events, simulator.scene.close("camera").events
    stored = left_for(entered | {"seq": 5})
    assert (left["reason"], stored["reason"], stored["duration"]) == ("camera", "restart", None)
    assert stored.keys() == left.keys()
    assert all(stored[key] == left[key] for key in ("type", "zone", "visit", "track_id", "label"))
    assert simulator.scene.close("again").events == []


def test_filters_and_masks_drop_detections_without_tracking():
    simulator = SceneSimulator(
        filters=[{"labels": "person", "min_score": 0.7}, {"labels": "car"}],
        masks={"poster": {"points": MIDDLE, "labels": "person"}},
    )
    kept = [detection_at(100), detection_at(500, label="car", score=0.3)]
    assert (
        simulator.show(
            detection_at(200, score=0.6), detection_at(500), *kept, detection_at(300, label="dog")
        ).detections
        == kept
    )


def test_distances_agree_with_opencv_on_concave_polygons():
    rng = np.random.default_rng(0)
    for _ in range(30):
        spokes = np.exp(1j * np.sort(rng.uniform(0, 2 * np.pi, 9))) * rng.uniform(0.1, 0.5, 9)
        polygon = np.c_[spokes.real, spokes.imag] + 0.5
        points = rng.uniform(0, (2, 1), (40, 2))
        points[:9, 1] = polygon[:, 1]  # level with a corner
        contour = (polygon * (2, 1)).astype(np.float32)
        expected = [
            max(0, -cv2.pointPolygonTest(contour, point, True)) for point in points.tolist()
        ]
        found = [distance_outside(polygon.tolist(), x, y, 2) for x, y in points]
        assert found == pytest.approx(expected, abs=1e-5)


def test_what_stands_still_behind_a_motion_gate_keeps_its_visit_through_missed_detections():
    simulator = SceneSimulator(
        zones={"z": {"points": MIDDLE, "dwell_after": 50}}, motion={"look_every": 30}
    )
    simulator.play(3, lambda _: [detection_at(500)])
    for seen in (False, False, False, True, False, False, True):
        simulator.idle(30)
        simulator.show(*[detection_at(500)] * seen)
    assert (simulator.event_types, len(simulator.ids)) == (["entered", "dwelling"], 1)
    simulator.idle(45)  # the model gave no result
    assert simulator.events[-1]["reason"] == "stalled"


def test_what_has_gone_before_the_scene_fell_still_is_not_kept_by_it():
    simulator = SceneSimulator(zones={"z": {"points": MIDDLE}}, motion=True)
    simulator.play(25, lambda _: [detection_at(500)])
    simulator.play(2.3)
    assert simulator.event_types == ["entered"]  # the track is kept, as it was stationary for long
    simulator.idle(10)
    simulator.show()
    assert simulator.event_types == ["entered", "left"]


def test_idle_time_is_no_evidence_for_what_happens_after_it():
    simulator = SceneSimulator(zones={"z": {"points": MIDDLE, "enter_after": 8}}, motion=True)
    simulator.play(1)
    simulator.idle(9)
    simulator.play(7, lambda _: [detection_at(500)])
    assert simulator.event_types == []
    simulator.idle(9)  # but it has stood there through this one
    simulator.show(detection_at(500))
    assert simulator.event_types == ["entered"]


def test_a_track_inside_is_never_ruled_out_as_far_from_a_zone():
    rng, zones = random.Random(0), {}
    for number in range(20):
        x, y = rng.uniform(0, 0.8), rng.choice([0.7, rng.uniform(0, 0.7)])
        points = [[x, y], [x + 0.2, y + rng.uniform(0, 0.3)], [x + 0.1, y + 0.3]]
        zones[f"z{number}"] = {"points": points, "enter_after": 0}
    simulator = SceneSimulator(zones=zones)
    spots = [(rng.uniform(1, 999), rng.uniform(1, 499)) for _ in range(250)]
    update = simulator.show(*(detection_at(*spot, size=(1, 1)) for spot in spots))
    expected = {
        (name, found["track_id"])
        for name, zone in zones.items()
        for (x, y), found in zip(spots, update.detections, strict=True)
        if not distance_outside(zone["points"], x / 500, y / 500, 2)
    }
    assert len(expected) > 50
    assert {(event["zone"], event["track_id"]) for event in update.events} == expected


@pytest.mark.parametrize("seconds", [0.0625, 0.1875, 0.0005, 0.9995, 1.0005, 1.0015, 1.2345])
def test_a_duration_is_rounded_as_python_does_it(seconds):
    simulator = SceneSimulator(zones={"z": {"points": MIDDLE, "enter_after": 0}})
    for simulator.now in (0, seconds):
        simulator.show(detection_at(500))
    assert simulator.scene.close("stopped").events[0]["duration"] == round(seconds, 3)
