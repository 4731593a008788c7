"""A scene's calls in every order that a camera's loop can make them."""

import weakref
from types import MappingProxyType

import numpy as np
import pytest

from falconet.analytics.events import SceneInput
from falconet.errors import InferenceError
from rig.scenes import HEIGHT, MIDDLE, UPWARDS, WIDTH, SceneSimulator, camera_with, detection_at

ZONES = {"door": {"points": MIDDLE}}


def result_at(camera, *detections):
    return SceneInput("m", camera.now, "", camera.frame, WIDTH, HEIGHT, detections)


@pytest.mark.parametrize(
    "interruption",
    [
        lambda camera: camera.scene.close("stopped").events,
        lambda camera: camera.scene.tick(camera.now + 1).events,
        lambda camera: camera.scene.tick(camera.now + 100).events,
        lambda camera: camera.configure(zones=ZONES).events,
        lambda camera: camera.configure(track=True).events,
        lambda camera: camera.configure().events,
        lambda camera: camera.show().events,
    ],
)
def test_a_track_that_ends_just_before_another_call_still_gets_its_left(interruption):
    camera = SceneSimulator(zones=ZONES)
    camera.play(1, lambda _: [detection_at(500)])
    camera.show()
    camera.now += 5
    tracked = camera.scene.track(result_at(camera))
    events = interruption(camera) + camera.scene.apply_rules("m", tracked).events
    assert [(event["type"], event["reason"]) for event in events] == [("left", "lost")]


def test_a_result_that_close_overtakes_opens_no_lasting_visit():
    camera = SceneSimulator(zones={"door": {"points": MIDDLE, "enter_after": 0}})
    tracked = camera.scene.track(result_at(camera, detection_at(500)))
    assert [event["type"] for event in camera.scene.close("stopped").events] == ["entered", "left"]
    assert camera.scene.apply_rules("m", tracked).events == []


def test_only_a_redrawn_zone_ends_its_visits_and_only_at_the_swap():
    camera = SceneSimulator(zones={"a": {"points": MIDDLE}, "b": {"points": MIDDLE}})
    camera.play(1, lambda _: [detection_at(500)])
    zones = {"a": {"points": MIDDLE}, "b": {"points": MIDDLE[:3]}}
    setup = camera.scene.prepare(camera_with(zones=zones))
    assert camera.show(detection_at(500)).events == []
    update = camera.scene.configure(setup)
    assert [(event["zone"], event["reason"]) for event in update.events] == [("b", "changed")]
    assert [zone["total"] for zone in update.occupancy["zones"].values()] == [1, 0]
    assert [event["zone"] for event in camera.scene.close("stopped").events] == ["a"]


def test_line_counts_continue_from_the_last_published_occupancy():
    keys = {"zones": ZONES, "lines": {"gate": {"points": UPWARDS, "labels": "Person"}}}
    before = SceneSimulator(**keys)
    before.walk((400, 400), (580, 400))
    assert before.scene.occupancy["zones"]["door"]["total"] == 1
    after = SceneSimulator(occupancy=before.scene.occupancy, **keys)
    assert after.scene.occupancy["zones"]["door"]["total"] == 0
    after.walk((400, 400), (580, 400))
    assert after.scene.occupancy["lines"]["gate"]["in"] == {"total": 2, "labels": {"Person": 2}}


def test_a_scene_is_active_and_counts_only_if_the_config_asks():
    camera = SceneSimulator(zones=ZONES)
    for keys, active in (
        ({"track": True}, True),
        ({"filters": {"labels": "x"}}, True),
        ({}, False),
    ):
        camera.configure(**keys)
        assert (camera.scene.is_active, camera.scene.occupancy) == (active, None)


@pytest.mark.parametrize(
    "wrong",
    [
        *({"label": label} for label in (1, None, b"cat")),
        *({"score": score} for score in (float("nan"), "1", None, 10**400)),
        *({"box": box} for box in ([1, 2, 3], [1] * 5, None, "1234", [0, 0, 1e9, 1], [[1]] * 4)),
    ],
)
def test_a_malformed_detection_spoils_only_its_own_result(wrong):
    camera = SceneSimulator(track=True)
    with pytest.raises(InferenceError):
        camera.show(detection_at(100) | wrong)
    assert camera.show(detection_at(100)).detections[0]["track_id"] == 1


def test_a_detection_can_be_any_mapping_with_any_kind_of_number():
    camera = SceneSimulator(zones={"z": {"points": MIDDLE, "enter_after": 0, "labels": "STRASSE"}})
    found = {"label": "Straße", "score": np.float32(0.5), "box": np.array([480, 300, 520, 400])}
    (event,) = camera.show(MappingProxyType(found)).events
    assert (event["label"], event["score"], event["box"]) == ("Straße", 0.5, [480, 300, 520, 400])


def test_a_negative_score_is_a_weak_one():
    updates = SceneSimulator(track=True).play(1.1, lambda _: [detection_at(500, score=-2)])
    assert [updates[n].detections[0]["track_id"] for n in (0, -1)] == [None, 1]


def test_a_scene_keeps_no_answers_of_tracks_that_have_ended():
    class Answers(dict):
        pass

    camera = SceneSimulator(zones={"z": {"points": MIDDLE, "enter_after": 0}})
    answers = Answers(colour="red")
    reference = weakref.ref(answers)
    assert camera.show(detection_at(500) | {"answers": answers}).events[0]["answers"] is answers
    del answers, camera.events[:]
    assert reference()
    camera.scene.close("stopped")
    assert reference() is None


def test_tracks_are_predicted_in_pixels_also_while_they_are_missed_or_unconfirmed():
    camera = SceneSimulator(track=True)
    assert camera.scene.predict("m", 0) == []
    camera.play(2, lambda t: [detection_at(100 + 100 * t), detection_at(800)])
    camera.show(detection_at(500, 150, score=0.2))
    walker, parked, new = camera.scene.predict("m", 3)
    assert walker.box == pytest.approx(detection_at(400)["box"], abs=3)
    assert parked.box == pytest.approx(detection_at(800)["box"])
    assert new.box == pytest.approx(detection_at(500, 150)["box"])
    assert walker[1:] == (False, pytest.approx(1.9), True)
    assert parked[1:] == (True, pytest.approx(1.9), True)
    assert new[1:] == (True, pytest.approx(2), False)
    assert camera.scene.predict("m", 3) == [walker, parked, new]
    assert camera.scene.predict("other", 3) == []
