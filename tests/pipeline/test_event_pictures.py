"""The picture of an event shows its subject at the best sighting."""

import json
import random
import re
from types import SimpleNamespace
from unittest.mock import Mock, patch

import cv2
import numpy as np
import pytest

from falconet.errors import PrivacyError
from falconet.pipeline.event_pictures import RATE, EventPictures
from falconet.pipeline.events import EventPublisher
from falconet.pipeline.sightings import BestSightings
from falconet.preprocess import Frame
from falconet.video.metadata import CapturedFrame, FrameMeta
from rig.scenes import MIDDLE, detection_at, home_assistant_config


def frame(number, size=(1000, 500), pixels=None):
    meta = FrameMeta(number, number / 10, None, *size, 1.8e9, 0.0, number / 10)
    return CapturedFrame(pixels, meta)


def grey_frame(number):
    return frame(number, pixels=Frame.bgr(np.full((500, 1000, 3), 50 * number, np.uint8)))


def seen(track, x=500, **looks):
    return detection_at(x, **looks) | {"track_id": track}


def test_the_best_sighting_is_large_sure_and_whole():
    sightings = BestSightings()
    for number, found in enumerate(
        [
            seen(1),
            seen(1, size=(80, 200)),
            seen(1, size=(82, 204)),
            seen(1, size=(100, 250), score=0.4),
            seen(1, x=75, size=(150, 380)),
        ]
    ):
        sightings.add(frame(number), [found, seen(None, size=(300, 300))])
    assert {n: best.captured.meta.number for n, best in sightings.by_track.items()} == {1: 1}


def test_a_car_park_holds_few_frames_and_each_car_is_in_one():
    rng, sightings = random.Random(0), BestSightings()
    for number in range(200):
        cars = [seen(n, score=rng.uniform(0.3, 1)) | {"frame": number} for n in range(number + 1)]
        sightings.add(frame(number, (1920, 1080)), cars)
        held = sightings.by_track.values()
        assert len({best.captured.meta.number for best in held}) <= 6
        assert [best.detection["frame"] for best in held] == [b.captured.meta.number for b in held]
        assert len(held) == number + 1


def test_a_hidden_track_keeps_its_frame_while_others_can_move():
    sightings = BestSightings()
    sightings.add(frame(0), [seen(0)])
    for number in range(1, 50):
        sightings.add(frame(number), [seen(n) for n in range(1, number + 1)])
    assert sightings.by_track[0].captured.meta.number == 0


@pytest.fixture
def camera():
    sent = []
    context = SimpleNamespace(
        link=SimpleNamespace(send=sent.append), preview=SimpleNamespace(is_open=True)
    )
    pictures = EventPictures("cam", context, once=False)
    pictures.configure(home_assistant_config({"cam": {"zones": {"z": {"points": MIDDLE}}}}))

    def evidence(*events):
        pictures.add_events([{"model": "m", "visit": "v", "pts": 7.0} | e for e in events])
        pictures._encoder.submit(int).result()
        return [sent.pop(0) for _ in range(len(sent))]

    return pictures, evidence


def test_a_left_shows_the_subject_and_not_the_empty_room(camera):
    pictures, evidence = camera
    pictures.add_result("m", grey_frame(1), {"detections": [seen(9)]})
    evidence({"id": "a", "type": "entered", "track_id": 9})
    for track in 9, 1:  # `grace` resumes the visit with another track
        pictures.keep_sightings([SimpleNamespace(id="v", left={"track_id": track})])
    pictures.add_result("m", grey_frame(2), {"detections": [seen(1, size=(80, 200))]})
    pictures.add_result("m", grey_frame(3), {"detections": []})
    pictures.forget_ended_tracks("m", [])
    left, alert = evidence({"id": "b", "type": "left", "track_id": 1}, {"id": "c", "type": "alert"})
    shown = [cv2.imdecode(np.frombuffer(e.content, np.uint8), 0)[240, 900] for e in (left, alert)]
    assert shown == pytest.approx([100, 150], abs=2)
    comment = json.loads(re.search(rb'\{"events".*?Z"\}', left.content)[0])
    assert (comment["events"], comment["pts"]) == ([{"id": "b", "pts": 7.0}], 0.2)
    pictures.forget_ended_tracks("m", [])
    (late,) = evidence({"id": "d", "type": "alert", "track_id": 1})
    assert (late.content, late.problem) == (None, "no frame with its subject was held")


@pytest.mark.parametrize(
    ("then", "frame_shown"), [("whole", 3), ("late", 1), ("left", 1), ("stopped", 1)]
)
def test_an_entered_waits_for_its_subject_to_come_wholly_into_view(camera, then, frame_shown):
    (pictures, evidence), at_the_edge = camera, {"detections": [seen(1, x=20)]}
    pictures.add_result("m", grey_frame(1), at_the_edge)
    assert evidence({"id": "a", "type": "entered", "track_id": 1}) == []
    pictures.add_result("m", grey_frame(2), at_the_edge)
    assert evidence() == []
    if then == "whole":
        pictures.add_result("m", grey_frame(3), {"detections": [seen(1, x=60)]})
    elif then == "late":
        pictures.add_result("m", frame(25), at_the_edge)
    elif then == "stopped":
        pictures.finish()
    (sent,) = evidence(*[{"id": "b", "type": "left", "track_id": 1}][: then == "left"])
    assert "a" in sent.events
    assert b'"frame":%d,' % frame_shown in sent.content


def test_events_of_one_frame_share_a_picture_and_a_flood_spares_alerts(camera, monkeypatch):
    pictures, evidence = camera
    monkeypatch.setattr("falconet.pipeline.event_pictures.time", SimpleNamespace(monotonic=int))
    pictures.add_result("m", grey_frame(1), {"detections": [seen(n) for n in range(200)]})
    crossings = [{"id": str(n), "type": "crossed", "track_id": n} for n in range(200)]
    (shared,) = evidence(*crossings)
    assert len(shared.events) == 200
    problems = [evidence(crossings[0])[0].problem for _ in range(RATE[1])]
    assert problems == [None] * (RATE[1] - 1) + ["the camera had too many events at that time"]
    assert evidence({"id": "a", "type": "alert"})[0].content


def test_a_picture_is_drawn_again_only_if_it_would_differ(camera):
    (pictures, evidence), captured = camera, grey_frame(1)
    captured.redaction = drawn = Mock(return_value=None)
    pictures.add_result("m", captured, {"detections": [seen(1), seen(2, x=300)]})

    def is_drawn(**fields):
        drawn.reset_mock()
        (sent,) = evidence({"id": "a", "type": "left", "zone": "z", "track_id": 1} | fields)
        assert b'"id":"%s"' % next(iter(sent.events)).encode() in sent.content
        return drawn.called

    found = [is_drawn(), is_drawn(id="b"), is_drawn(track_id=2), is_drawn(zone="other")]
    assert found == [True, False, True, True]
    private = {"zones": {"z": {"points": MIDDLE}}, "privacy": {"areas": {"a": {"points": MIDDLE}}}}
    pictures.configure(home_assistant_config({"cam": private}))
    assert (is_drawn(), is_drawn()) == (True, True)


def test_a_withheld_picture_gives_its_reason(camera):
    def withhold(_):
        raise PrivacyError("the model is down")

    (pictures, evidence), captured = camera, grey_frame(1)
    captured.redaction = withhold
    pictures.add_result("m", captured, {"detections": []})
    (withheld,) = evidence({"id": "a", "type": "alert"})
    assert (withheld.content, withheld.problem) == (None, "the model is down")


def test_the_left_of_an_earlier_run_gets_no_clip_of_this_run():
    clips = Mock()
    publisher = EventPublisher("cam", Mock(agent="box"), Mock(), Mock(), clips)
    publisher.publish([{"type": "entered", "visit": "new"}], None)
    with patch("falconet.pipeline.events.pack_visits"):
        publisher.save_visits([SimpleNamespace(id="resumed")])
    lefts = [{"type": "left", "visit": visit, "frame": 5} for visit in ("new", "resumed", "old")]
    publisher.publish(lefts, None)
    assert (clips.add_events.call_args[0][0], clips.refuse.call_args[0][0]) == (
        lefts[:2],
        lefts[2:],
    )
