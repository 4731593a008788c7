import itertools
import random

import pytest

from falconet._core import MAX_DETECTIONS, MAX_TRACKS
from rig.scenes import MIDDLE, SceneSimulator, detection_at, jittered


def ids(update):
    return [found["track_id"] for found in update.detections]


@pytest.mark.parametrize("fps", [1, 2, 5, 30])
def test_two_who_pass_each_other_keep_their_ids_at_any_rate(fps):
    simulator, rng = SceneSimulator(fps, track=True), random.Random(fps)
    both = simulator.play(
        9, lambda t: [jittered(detection_at(x), rng, 2) for x in (110 + 80 * t, 850 - 80 * t)]
    )
    assert ids(both[0]) == ids(both[-1]) == [1, 2]
    assert simulator.ids == {1, 2}


def test_dropped_frames_are_time_that_has_passed():
    simulator, rng = SceneSimulator(30, track=True), random.Random(0)
    while simulator.now < 8:
        assert ids(
            simulator.show(*(detection_at(x + 80 * simulator.now) for x in (100, 170, 240)))
        ) == [
            1,
            2,
            3,
        ]
        simulator.now += rng.choice([0, 0, 0.1, 0.9]) if simulator.now > 0.3 else 0


@pytest.mark.parametrize("fps", [2, 30])
@pytest.mark.parametrize(("hidden", "expected"), [(1, {1}), (3, {1, 2})])
def test_a_hidden_track_is_kept_for_seconds_not_frames(fps, hidden, expected):
    simulator = SceneSimulator(fps, track=True)
    simulator.play(7, lambda t: [] if 2 < t < 2 + hidden else [detection_at(100 + 80 * t)])
    assert simulator.ids == expected


@pytest.mark.parametrize("fps", [0.02, 0.2])
def test_a_very_slow_camera_still_tracks_what_stays(fps):
    simulator = SceneSimulator(fps, track=True)
    updates = [simulator.show(detection_at(500)) for _ in range(6)]
    assert ids(updates[1]) == ids(updates[-1])


def test_a_dog_does_not_take_over_from_a_person():
    simulator = SceneSimulator(track=True)
    simulator.play(1, lambda _: [detection_at(500)])
    assert ids(simulator.show(detection_at(515, label="dog"))) == [2]


def test_a_car_that_is_sometimes_a_truck_is_one_car():
    simulator = SceneSimulator(zones={"drive": {"points": MIDDLE}})
    car, truck = (detection_at(500, label=label, size=(120, 60)) for label in ("car", "truck"))
    for found in [[car], [car], [truck], [car], [truck, car], [truck]] * 5:
        update = simulator.show(*found)
        assert [d["label"] for d in update.detections] == [d["label"] for d in found]
    assert simulator.ids == {1}
    assert simulator.scene.occupancy["zones"]["drive"] == {"total": 1, "labels": {"car": 1}}


@pytest.mark.parametrize("scale", [1, 0.3])
def test_a_box_that_is_weak_for_its_model_must_last_to_get_an_id(scale):
    simulator = SceneSimulator(track=True)
    found = [detection_at(200, score=0.9 * scale), detection_at(700, score=0.5 * scale)]
    updates = simulator.play(1, lambda _: found)
    assert (ids(updates[0]), ids(updates[-1])) == ([1, None], [1, 2])


def test_a_parked_car_that_is_hidden_does_not_leave_with_one_that_passes():
    simulator = SceneSimulator(track=True)
    parked = detection_at(500, label="car", size=(120, 60))
    simulator.play(60, lambda _: [parked])
    simulator.play(3)
    simulator.walk((420, 430), (900, 430), speed=300, label="car", size=(120, 60))
    assert ids(simulator.show(parked)) == [1]
    assert simulator.ids == {1, 2}


def test_models_share_the_source_of_ids_and_nothing_else():
    simulator = SceneSimulator(ids=itertools.count(7000), track=True)
    updates = [simulator.show(detection_at(500), model=model) for model in ("m", "other") * 2]
    assert [ids(update) for update in updates] == [[7000], [7001]] * 2


def test_a_change_of_resolution_changes_no_track():
    simulator = SceneSimulator(track=True)
    simulator.show(detection_at(500))
    assert ids(simulator.show(detection_at(1000, 800, size=(80, 200)), size=(2000, 1000))) == [1]


def test_detections_keep_their_order_and_fields_and_are_not_written_to():
    found = [detection_at(100, score=0.89) | {"text": "A"}, detection_at(500, size=(0, 0))]
    update = SceneSimulator(track=True).show(*found)
    assert update.detections == [found[0] | {"track_id": 2}, found[1] | {"track_id": 1}]
    assert "track_id" not in found[0]
    assert SceneSimulator().show(*found).detections == found


def test_a_flood_of_boxes_is_bounded():
    simulator = SceneSimulator(
        30, zones={"all": {"points": [[0, 0], [1, 0], [1, 1], [0, 1]], "enter_after": 0}}
    )
    for flood in range(4):
        crowd = [
            detection_at(n % 40 * 25, 20 + n // 40 * 50, f"kind {flood}", size=(9, 9 + 20 * flood))
            for n in range(300)
        ]
        tracked = ids(simulator.show(*crowd))
        assert (len(tracked), tracked.count(None)) == (300, 300 - MAX_DETECTIONS)
    assert simulator.scene.occupancy["zones"]["all"]["total"] == MAX_TRACKS
    assert simulator.event_types.count("left") == 4 * MAX_DETECTIONS - MAX_TRACKS
