"""What is hidden in a picture, and when there is no picture at all."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from falconet.config.load import from_data
from falconet.config.schema import Config
from falconet.drawing import draw, trace
from falconet.errors import PrivacyError
from falconet.families import masks
from falconet.pipeline import privacy as privacy_module
from falconet.pipeline.privacy import CameraPrivacy
from falconet.pipeline.snapshots import Snapshots
from falconet.preprocess import Frame
from falconet.supervisor.updates.documents import as_text
from falconet.video.metadata import CapturedFrame, FrameMeta, SubstreamHealth, SubstreamState

WIDTH, HEIGHT = 640, 480
PERSON = {"label": "Person", "score": 0.9, "box": [300, 200, 340, 300]}
OFFICE = {"office": {"points": [[0, 0], [0.25, 0], [0.25, 0.5], [0, 0.5]]}}
BLUR = {"blur": ["person"]}


class Model:
    def __init__(self, labels=("Person", "car"), kind="detections", max_results=100):
        family, identity = SimpleNamespace(max_results=max_results), SimpleNamespace(kind=kind)
        self.serving = [SimpleNamespace(labels=labels, family=family, identity=identity)]
        self.unavailable_reason = None


class Camera:
    def __init__(self, folder):
        self.folder, self.privacy, self.models = folder, CameraPrivacy("c", False), {"m": Model()}

    def configure(self, privacy, only=None, **keys):
        data = {
            "models": {name: {"source": "m.onnx", "only": only} for name in self.models},
            "cameras": {"c": {"url": "a.mp4", "privacy": privacy, **keys}},
        }
        self.config = from_data(as_text(data), self.folder, Config())
        self.privacy.configure(self.config, self.models)
        return self

    def frame(self, at, **more):
        meta = FrameMeta(round(at * 10), at, None, WIDTH, HEIGHT, 0.0, time.monotonic(), at)
        meta = replace(meta, **more)
        return meta, self.privacy.add_frame(meta)

    def see(self, at, *detections, **more):
        meta, redaction = self.frame(at, **more)
        self.privacy.add_result("m", meta, {"detections": list(detections)})
        return redaction


@pytest.fixture
def camera(tmp_path):
    return Camera(tmp_path)


def noise(width=WIDTH, height=HEIGHT):
    return np.random.default_rng(1).integers(0, 256, (height, width, 3), np.uint8)


def changed(redaction):
    redaction(picture := noise())
    return (picture != noise()).any(axis=2)


def hides(redaction, box):
    x1, y1, x2, y2 = box
    return changed(redaction)[y1:y2, x1:x2].all()


@pytest.mark.parametrize("size", [(160, 120), (640, 480), (1920, 1440)])
@pytest.mark.parametrize("box", [[300, 200, 316, 240], [200, 100, 300, 200], [0, 0, 640, 480]])
def test_a_box_has_only_a_few_colours_at_every_size(camera, size, box):
    camera.configure(BLUR).see(0, PERSON | {"box": box})(picture := noise(*size))
    x1, y1, x2, y2 = (round(edge * size[0] / WIDTH) for edge in box)
    colours = np.unique(picture[y1:y2, x1:x2].astype(int) @ (1, 256, 65536))
    assert len(colours) <= 36


def test_only_the_labels_and_a_margin_are_blurred(camera):
    car = {"label": "car", "box": [20, 20, 120, 80]}
    redaction = camera.configure(BLUR).see(0, PERSON, car)
    assert hides(redaction, [290, 190, 350, 310])
    assert not changed(redaction)[:100].any()


def test_overlapping_areas_are_black_and_reach_no_cell(camera):
    areas = OFFICE | {"desk": {"points": [[0.1, 0.1], [0.2, 0.1], [0.2, 0.2]]}}
    redaction = camera.configure(BLUR | {"areas": areas}).see(0, PERSON | {"box": [0, 0, 300, 300]})
    first, second = noise(), noise()
    second[:240, :160] = 255
    redaction(first), redaction(second)
    assert not first[:240, :160].any()
    assert (first == second).all()


def test_a_person_whom_the_detector_misses_for_a_moment_stays_hidden(camera):
    before = camera.configure(BLUR).see(1.6)
    camera.see(2, PERSON)
    assert hides(before, [280, 200, 320, 300])
    assert hides(camera.see(2.4), [320, 200, 360, 300])
    assert not changed(camera.see(4)).any()


def test_in_a_still_scene_the_last_looks_count(camera):
    camera.configure(BLUR).see(0, PERSON)
    assert hides(camera.see(10, idle_seconds=9.9), PERSON["box"])


def test_what_no_model_has_seen_is_blurred(camera):
    camera.configure(BLUR, crop=[0.5, 0, 1, 1])
    outside = changed(camera.see(0))
    assert (outside[:, :320].all(), outside[:, 321:].any()) == (True, False)
    camera.configure(BLUR).see(10)
    camera.see(15)
    assert changed(camera.privacy.redaction_at(12)).all()
    assert not changed(camera.privacy.redaction_at(10.3)).any()


def test_a_result_that_is_cut_short_blurs_everything(camera):
    camera.models = {"m": Model(max_results=1)}
    assert changed(camera.configure(BLUR).see(0, {"label": "car", "box": [0, 0, 9, 9]})).all()


def test_a_substream_that_is_not_matched_widens_the_boxes(camera):
    exact = changed(camera.configure(BLUR).see(0, PERSON)).sum()
    camera.privacy.set_substream(SubstreamHealth(SubstreamState.MATCHING))
    assert changed(camera.see(5, PERSON)).sum() > 2 * exact


def test_a_redaction_works_hours_later_and_obeys_new_privacy(camera):
    old = camera.configure(BLUR).see(0, PERSON)
    for second in range(1, 7200, 10):
        camera.see(second + 5)
    camera.models["m"].unavailable_reason = "the model is down"
    assert hides(old, PERSON["box"])
    camera.configure({"areas": OFFICE})
    assert hides(old, PERSON["box"])
    old(picture := noise())
    assert not picture[:240, :160].any()
    camera.configure({"blur": ["person", "car"]})
    with pytest.raises(PrivacyError, match="added after"):
        old(noise())


def test_a_frame_from_before_blurring_was_on_is_withheld(camera):
    old = camera.configure({}).see(0, PERSON)
    assert old(noise()) is None
    camera.configure(BLUR)
    with pytest.raises(PrivacyError):
        old(noise())


def test_a_picture_waits_for_every_model_that_has_the_label(camera):
    camera.models |= {"slow": Model(), "other": Model(["cat"]), "colour": Model(kind="classes")}
    meta, redaction = camera.configure(BLUR).frame(0)
    camera.privacy.add_result("m", meta, {"detections": []})
    with ThreadPoolExecutor(1) as thread:
        drawn = thread.submit(hides, redaction, PERSON["box"])
        with pytest.raises(TimeoutError):
            drawn.result(0.05)
        camera.privacy.add_result("slow", meta, {"detections": []}, [PERSON])
        assert drawn.result(30)


@pytest.mark.parametrize("reason", ["the model is down", "the model is loading"])
def test_there_is_no_picture_without_the_model(camera, reason):
    camera.models["m"].unavailable_reason, camera.models["m"].serving = reason, []
    with pytest.raises(PrivacyError, match=reason):
        camera.configure(BLUR).frame(0)[1](noise())
    assert reason in camera.privacy.problem


def test_a_model_that_gives_no_results_ends_the_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(privacy_module, "STALL_SECONDS", 0.05)
    camera = Camera(tmp_path).configure(BLUR)
    with pytest.raises(PrivacyError):
        camera.frame(0)[1](noise())
    assert "gives no results" in camera.privacy.problem
    camera.see(1)
    assert camera.privacy.problem is None


@pytest.mark.parametrize(
    ("models", "only"),
    [
        ({}, None),
        ({"m": Model(["car"])}, None),
        ({"m": Model(kind="classes")}, None),
        (None, "car"),
    ],
)
def test_there_is_no_picture_if_no_model_has_the_label(camera, models, only):
    camera.models = camera.models if models is None else models
    with pytest.raises(PrivacyError, match="no first model of the camera detects 'person'"):
        camera.configure(BLUR, only).frame(0)[1](noise())


def test_nothing_is_drawn_that_shows_what_is_hidden(camera):
    redaction = camera.configure(BLUR | {"areas": OFFICE}).see(0, PERSON)
    frame = Frame.bgr(noise())
    mask = masks.encode(np.eye(10, dtype=bool), PERSON["box"])
    secret = {"keypoints": [[320, 220, 1]], "mask": mask, "answers": {"ocr": {"text": "B 123"}}}
    in_office = {"label": "car", "score": 0.9, "box": [20, 20, 100, 100]}
    segments = [{"label": "person", "area": 0.1, "mask": mask}]

    def page(fields, trails=None):
        return trace(frame, fields, trails or {}, WIDTH, 80, redaction)

    plain = page({"detections": [PERSON]})
    assert page({"detections": [PERSON | secret, in_office]}, {1: [(30, 30), (40, 40)]}) == plain
    assert page({"segments": segments})[0] == page({"text": "B 123"})[0] == plain[0]
    assert page({"text": "B 123"})[1] == []
    assert draw(frame, {"detections": [PERSON | secret]}) != draw(frame, {"detections": [PERSON]})


def test_an_event_promises_a_picture_only_if_one_comes(camera):
    sent = []
    context = SimpleNamespace(link=SimpleNamespace(send=sent.append), topic_root="box")
    snapshots = Snapshots("c", context, camera.privacy, once=True)
    snapshots.configure(camera.configure(BLUR, snapshots=True).config.cameras["c"])
    meta, redaction = camera.frame(0)
    snapshots.add_result("other", CapturedFrame(Frame.bgr(noise()), meta, redaction=redaction), {})
    early, late = ({"id": n, "type": "entered", "model": "other", "frame": 0} for n in "ab")
    planned = snapshots.plan([early], lambda _: None)
    camera.models["m"].unavailable_reason = "the model is down"
    planned += snapshots.plan([late], lambda _: None)
    assert ("snapshot" in early, "snapshot" in late) == (True, False)
    snapshots.publish(planned)
    snapshots.finish()
    (message,) = sent
    assert (
        b'"withheld":"privacy.blur needs m, and the model is down","events":["a"]' in message.jpeg
    )
    assert not cv2.imdecode(np.frombuffer(message.jpeg, np.uint8), cv2.IMREAD_COLOR).any()
