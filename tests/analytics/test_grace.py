"""What an edit leaves alone, and how a visit with `grace` outlasts an interruption."""

import pytest

from falconet.analytics.visits import view_of
from falconet.supervisor.occupancy import mark_unknown
from falconet.video.metadata import CameraHealth, CameraState, TamperKind
from rig.scenes import MIDDLE, UPWARDS, SceneSimulator, camera_with, detection_at
from rig.visits import RestartableScene


def car_at(x=500, label="car", **more):
    return detection_at(x, label=label, size=(80, 60), **more)


def bay(**keys):
    return {"zones": {"bay": {"points": MIDDLE, "dwell_after": 1, "grace": 60} | keys}}


def parked(seconds=2, models=None, **keys):
    camera = RestartableScene(5, models, **bay(**keys))
    camera.play(seconds, lambda _: [car_at()])
    assert camera.story == ["entered", "dwelling"]
    return camera


def total(camera):
    return camera.scene.occupancy["zones"]["bay"]["total"]


def drop(camera, seconds):
    camera.close("camera_lost")
    camera.wait(seconds)


def stop(camera, seconds):
    camera.close("stopped")
    camera.restart(seconds, "stopped")


INTERRUPTIONS = {
    "camera_lost": drop,
    "stalled": RestartableScene.wait,
    "stopped": stop,
    "restart": RestartableScene.restart,
}


@pytest.mark.parametrize(
    "edit",
    [
        bay(grace=0, dwell_after=1.5, enter_after=5, leave_after=9),
        bay(grace=9, labels="CAR", models="m", min_score=0.8, min_area=0.001, max_area=0.5),
        bay(grace=0) | {"track": {"lost_after": 5}},
        {"zones": bay(grace=0)["zones"] | {"new": {"points": MIDDLE, "labels": "dog"}}},
    ],
)
def test_an_edit_that_leaves_the_shape_alone_ends_nothing(edit):
    camera = parked(grace=0)
    camera.configure(**edit)
    camera.play(3, lambda _: [car_at()])
    assert (camera.story, len(camera.ids), total(camera)) == (["entered", "dwelling"], 1, 1)


def test_edited_times_apply_to_an_open_visit():
    camera = RestartableScene(**bay(dwell_after=100))
    camera.play(2, lambda _: [car_at()])
    camera.configure(**bay(dwell_after=1), track={"lost_after": 9})
    camera.show(car_at())
    camera.play(8)
    assert camera.story == ["entered", "dwelling"]


@pytest.mark.parametrize(
    "edit", [{"labels": "car"}, {"min_score": 0.8}, {"min_area": 0.009}, {"models": "m"}]
)
def test_a_stricter_filter_ends_only_the_visits_that_no_longer_match(edit):
    camera = RestartableScene(**bay(dwell_after=0))
    for _ in range(5):
        camera.show(car_at(450))
        camera.show(detection_at(570, score=0.7), model="other")
    (left,) = camera.configure(**bay(dwell_after=0, **edit)).events
    assert (left["label"], left["reason"], total(camera)) == ("person", "changed", 1)


@pytest.mark.parametrize(
    ("edit", "crossings"), [({"cross_after": 0.5}, ["in"]), ({"anchor": "centre"}, [])]
)
def test_a_half_done_crossing_outlasts_an_edit_of_the_line_s_times(edit, crossings):
    camera = SceneSimulator(lines={"gate": {"points": UPWARDS}})
    camera.walk((400, 400), (505, 400))
    camera.configure(lines={"gate": {"points": UPWARDS} | edit})
    camera.walk((505, 400), (600, 400))
    assert camera.event_types == crossings


def test_a_model_with_another_name_continues_the_visits_even_without_grace():
    camera = parked(models=["m"], grace=0)
    camera.models = ["other"]
    camera.configure(**camera.keys)
    for _ in range(20):
        camera.show(car_at(503), model="other")
    assert camera.scene.detectors == {"other": True}
    assert (camera.story, total(camera)) == (["entered", "dwelling"], 1)


@pytest.mark.parametrize("reason", INTERRUPTIONS)
def test_the_same_object_in_the_same_place_continues_its_visit(reason):
    camera = parked()
    INTERRUPTIONS[reason](camera, 50)
    assert total(camera) == 1
    camera.play(30, lambda _: [car_at(504)])
    camera.play(10)
    entered, _, left = camera.published
    assert (left["visit"], left["reason"], total(camera)) == (entered["visit"], "lost", 0)
    assert left["duration"] == pytest.approx(82, abs=0.5)
    assert (entered["track_id"], left["track_id"]) == (1, 2)


@pytest.mark.parametrize("reason", INTERRUPTIONS)
@pytest.mark.parametrize("grace", [0, 30])
def test_a_visit_ends_with_the_interruption_s_reason_when_its_grace_has_passed(reason, grace):
    camera = parked(grace=grace)
    INTERRUPTIONS[reason](camera, 50)
    assert (camera.story[2:], total(camera)) == ([reason], 0)
    is_unknown = reason == "restart" and not grace
    assert camera.published[2]["duration"] == (None if is_unknown else pytest.approx(1.8))
    camera.play(1, lambda _: [car_at()])
    assert camera.story[3:] == ["entered"]


@pytest.mark.parametrize("reason", INTERRUPTIONS)
@pytest.mark.parametrize(
    ("found", "story"),
    [
        ([], ["lost"]),
        ([car_at(label="bus")], ["lost", "entered"]),
        ([car_at(530)], ["lost", "entered"]),
    ],
)
def test_a_visit_ends_when_the_camera_is_back_and_the_object_is_not(reason, found, story):
    camera = parked()
    camera.configure(**bay(dwell_after=0))
    INTERRUPTIONS[reason](camera, 20)
    camera.play(3, lambda _: found)
    assert camera.story[2:] == story
    assert camera.published[2]["duration"] == pytest.approx(1.8)


@pytest.mark.parametrize(
    "edit",
    [
        bay(points=MIDDLE[:3]),
        bay(labels="bus"),
        bay() | {"url": "other.mp4"},
        bay() | {"rotate": 180},
        {"track": True},
    ],
)
def test_an_edit_while_the_agent_is_down_ends_the_visit(edit):
    camera = parked()
    camera.restart(5, **edit)
    assert camera.story[2:] == ["changed"]


def test_a_car_is_looked_for_where_it_has_parked_and_is_saved_only_when_it_stops():
    camera = RestartableScene(**bay(dwell_after=0))
    places = []
    for step in range(8):
        camera.play(1, lambda t, step=step: [car_at(min(420 + 30 * (step + t), 570))])
        camera.wait(0)
        places += [visit.left["box"][0] + 40 for visit in camera.visits.saved.values()]
    assert sorted(set(places)) == [pytest.approx(430, abs=10), 570]
    camera.restart(5)
    camera.play(5, lambda _: [car_at(570)])
    assert camera.story == ["entered"]


def test_a_car_that_has_stood_for_long_may_be_hidden_before_and_after_it_is_found_again():
    camera = parked(100)
    camera.restart(5)
    camera.play(40, lambda t: [car_at()] * (15 < t < 16 or t > 30))
    assert (camera.story[2:], total(camera)) == ([], 1)


def test_a_camera_that_keeps_failing_does_not_prolong_the_grace():
    camera = parked()
    for _ in range(7):
        drop(camera, 10)
        camera.show()
    assert camera.story[2:] == ["camera_lost"]


@pytest.mark.parametrize(("seconds", "story"), [(40, []), (70, ["tampered", "entered"])])
def test_a_covered_camera_keeps_its_visits(seconds, story):
    camera = parked()
    camera.scene.is_tampered = True
    camera.play(seconds)
    camera.scene.is_tampered = False
    camera.play(0.8, lambda _: [car_at()])
    assert camera.story[2:] == story


def test_an_alert_rule_sees_one_visit_from_its_true_start():
    rules = {"soon": {"zone": "bay", "for": 1}, "late": {"zone": "bay", "for": 30}}
    camera = RestartableScene(**bay(), rules=rules)
    camera.play(2, lambda _: [car_at()])
    drop(camera, 40)
    camera.show()
    camera.play(1, lambda _: [car_at()])
    alerts = [(e["rule"], round(e["duration"])) for e in camera.published if "rule" in e]
    assert alerts == [("soon", 1), ("late", 42)]


@pytest.mark.parametrize("reason", INTERRUPTIONS)
def test_a_resumed_visit_does_not_repeat_its_alert(reason):
    rules = {"soon": {"zone": "bay", "for": 1}}
    camera = RestartableScene(**bay(grace=0), rules=rules)
    camera.play(2, lambda _: [car_at()])
    camera.configure(**bay(), rules=rules)
    for _ in range(2):
        INTERRUPTIONS[reason](camera, 20)
        camera.show()
        camera.play(2, lambda _: [car_at()])
    assert camera.story == ["entered", "dwelling", "alert"]


@pytest.mark.parametrize("reason", INTERRUPTIONS)
def test_a_zone_is_not_free_while_the_car_that_it_first_sees_is_entering(reason):
    camera = RestartableScene(**bay(grace=0, enter_after=2, dwell_after=0))
    for _ in range(2):
        for step in range(30):
            assert total(camera) != len(camera.scene.uncounted_zones)
            camera.show(*[car_at()] * (step != 5))
        assert total(camera) == 1
        INTERRUPTIONS[reason](camera, 20)


@pytest.mark.parametrize("found", [[], [car_at(100)], [car_at(label="dog")], [car_at(score=0.6)]])
def test_a_zone_is_free_at_its_first_result_if_nothing_will_enter(found):
    camera = RestartableScene(**bay(enter_after=60, labels="car", min_score=0.7))
    camera.show(*found)
    camera.show(car_at(570))
    assert camera.scene.uncounted_zones == []


def test_a_login_is_no_part_of_the_view():
    def view(url):
        return view_of(camera_with(url=url))

    assert view("rtsp://a:one@h/cam?ch=1") == view("rtsp://b:two@h/cam?ch=1")
    assert view("http://h/flv?password=one&ch=1") == view("http://h/flv?password=two&ch=1")
    assert view("rtsp://h/password=x_channel=1") != view("rtsp://h/password=x_channel=2")
    assert view("rtsp://h/cam?ch=1") != view("rtsp://h/cam?ch=2")


STREAMING = CameraHealth(CameraState.STREAMING)
BOTH = {"m": True, "other": True}


@pytest.mark.parametrize(
    ("health", "detectors", "down", "unknown"),
    [
        (STREAMING, BOTH, [], [None, None]),
        (STREAMING, {}, [], ["no_results"] * 2),
        (STREAMING, BOTH | {"other": False}, [], ["no_results", None]),
        (STREAMING, {"m": True}, ["other"], ["model_down", None]),
        (CameraHealth(CameraState.DOWN), BOTH, ["m"], ["down"] * 2),
        (CameraHealth(CameraState.STREAMING, tamper=TamperKind.BLACK), BOTH, [], ["tampered"] * 2),
    ],
)
def test_a_zone_is_unknown_while_a_model_that_it_needs_sees_nothing(
    health, detectors, down, unknown
):
    zones = {"any": {"points": MIDDLE}, "one": {"points": MIDDLE, "models": "m"}}
    counts = SceneSimulator(zones=zones).scene.occupancy
    marked = mark_unknown(counts, camera_with(zones=zones).zones, health, detectors, down)
    assert [zone.get("unknown") for zone in marked["zones"].values()] == unknown
