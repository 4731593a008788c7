"""Who has the main stream decoded, and when. The substream is red and the main stream green, so an
answer or a picture tells where it came from."""

import asyncio
import json
import threading
from types import SimpleNamespace

import cv2
import jsonschema
import numpy as np
import pytest
from structlog.testing import capture_logs

from falconet.config.camera import CameraConfig
from falconet.config.load import from_flags
from falconet.families.inputs import Roi
from falconet.pipeline.detail import FirstStageDetail, model_enlargement, picture_enlargement
from falconet.pipeline.messages import TakePreview
from falconet.pipeline.preview import Preview
from falconet.pipeline.privacy import CameraPrivacy
from falconet.pipeline.snapshots import Snapshots
from falconet.pipeline.tiling import Tiling
from falconet.preprocess import Frame
from falconet.tasks import in_thread
from falconet.video.metadata import CapturedFrame, FrameMeta
from pipeline.test_cascade import SCHEMA, mean_colour
from rig import graphs, media
from rig.stages import running

SUB = Frame.rgb(media.flat(media.RED, 640, 360)).with_size(1920, 1080)
MAIN = Frame.rgb(media.flat(media.GREEN, 1920, 1080))
SMALL, LARGE = [0, 0, 24, 24], [0, 0, 60, 60]  # the model takes 16x16


class Main:
    def __init__(self, cost=25, picture=MAIN):
        self.cost, self.picture, self.is_decoded = cost, picture, False

    def decode(self):
        self.cost, self.is_decoded = 0, True
        return self.picture


def captured_with(main, number=0):
    meta = FrameMeta.__new__(FrameMeta)
    meta.number, meta.time, meta.arrived, meta.scene_time = number, 0.0, number, number
    meta.pts = None
    return CapturedFrame(SUB, meta, main=main)


def colour_of(jpeg):
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    return graphs.COLOURS[picture.mean(axis=(0, 1)).argmax()], picture.shape[1]


def test_models_get_the_main_stream_only_when_they_need_it(tmp_path):
    colour = mean_colour(tmp_path / "m.onnx")
    blobs = {"source": graphs.blob_model(tmp_path / "b.onnx"), "family": "end2end", "labels": ["a"]}
    models = {
        "cars": {"source": "unused.onnx"},
        "colour": colour | {"after": {"model": "cars", "labels": "car"}},
        "inner": blobs | {"after": {"model": "cars", "labels": "bus"}},
        "nested": colour | {"after": "inner"},
        "beside": colour | {"after": "nested"},
        "absent": colour | {"after": {"model": "cars", "labels": "van"}},
        "blobs": blobs,
    }

    def cascades(live):
        cascade = live.cascade("cars")

        def look(now, *detections, stage="colour", frame=SUB, **main):
            """Whether it decodes, and each answer's colour, time and `low_detail`."""
            found = [{"label": "car", "score": 0.9, "box": SMALL} | d for d in detections]
            main = Main(**main)
            fields = cascade.run(frame, {"detections": found}, round(10 * now), now, main)
            for detection in fields["detections"]:
                jsonschema.validate(detection["answers"], SCHEMA)
            return main.is_decoded, *(
                a.get("skipped") or (a["classes"][0]["label"], a["frame"] / 10, "low_detail" in a)
                for a in (d["answers"][stage] for d in fields["detections"])
            )

        one, two, unconfirmed = {"track_id": 1}, {"track_id": 2}, {"track_id": None}
        assert look(0) == (False,)
        assert look(0, {"track_id": 9, "box": LARGE}) == (False, ("red", 0, False))
        assert look(0, unconfirmed, cost=1) == (False, ("red", 0, True))
        assert look(0, one, unconfirmed) == (True, ("green", 0, False), ("green", 0, False))
        assert look(1, one, cost=1) == (False, ("green", 0, False))
        # A grown box and a refresh wait for a keyframe, for a new track, or for 2.5 s.
        grown = one | {"box": [0, 0, 32, 32]}
        assert look(2, grown) == (False, ("green", 0, False))
        assert look(3, grown, cost=3) == (True, ("green", 3, False))
        assert look(13, one) == (False, ("green", 3, False))
        assert look(14, one, two) == (True, ("green", 14, False), ("green", 14, False))
        assert look(24, one) == look(26, one) == (False, ("green", 14, False))
        assert look(27, one) == (True, ("green", 27, False))
        # An answer without detail says so, is replaced soon, and replaces none that has detail.
        three = {"track_id": 3}
        assert look(28, three, picture=None) == (True, ("red", 28, True))
        assert look(29, three, cost=1) == (True, ("green", 29, False))
        assert look(30, grown | three, cost=1, picture=None) == (True, ("green", 29, False))

        # A repeat that was no longer needed does not use up the wait of the next one.
        six = {"track_id": 6}
        assert look(30, six)[0]
        assert not any(look(*each)[0] for each in [(31, grown | six), (32, six), (40, six)])

        bus = {"detections": [{"label": "bus", "score": 0.9, "box": LARGE, "track_id": 7}]}
        inner = cascade.run(SUB, bus, 0, 31, Main(picture=None))["detections"][0]["answers"][
            "inner"
        ]
        later = inner["detections"][0]["answers"]
        assert [a.get("low_detail") for a in (inner, later["nested"], later["beside"])] == [
            True
        ] * 3

        van = {"track_id": 4, "label": "van"}
        assert look(31, van, stage="absent") == (False, "the model is loading")
        assert look(31, {"track_id": 5}, frame=MAIN) == (False, ("green", 31, False))
        with capture_logs() as logs:
            assert look(32, {}) == look(32, {}) == (True, ("green", 32, False))
        assert [log["reason"] for log in logs] == ["track is off"]

    def first_stages(client):
        def needs_main(frame, **keys):
            tiling = Tiling.of(from_flags(CameraConfig, {"url": "a.mp4"} | keys))
            detail = FirstStageDetail("cam", "blobs", client, tiling)
            with capture_logs() as logs:
                (needed,) = {detail.needs_main(frame), detail.needs_main(frame)}
            return needed, len(logs)

        tiny = Frame.rgb(media.flat(media.RED, 32, 18)).with_size(1920, 1080)
        assert needs_main(SUB) == needs_main(SUB, tiles="3x2") == (False, 0)
        assert needs_main(SUB, crop=[0, 0, 0.05, 0.05]) == (True, 1)
        assert needs_main(tiny, tiles="3x2") == (True, 1)
        assert needs_main(tiny) == (False, 1)

    async def scenario():
        async with running(tmp_path, models, idle=["cars", "absent"]) as live:
            await live.ready("colour", "blobs", "inner", "nested", "beside")
            turned = (24, 0), (24, 24), (0, 24), (0, 0)
            for roi in Roi(SUB, SMALL), Roi(SUB, SMALL, turned):
                assert model_enlargement(live.clients["colour"], roi) == pytest.approx(2, abs=0.3)
            await in_thread("camera", lambda: cascades(live))
            first_stages(live.clients["blobs"])

    asyncio.run(scenario())


def test_a_picture_is_enlarged_no_further_than_the_main_stream():
    assert [picture_enlargement(SUB, n) for n in (320, 1280, 4000)] == pytest.approx([0.5, 2, 3])
    assert picture_enlargement(MAIN, 4000) == 1


@pytest.mark.parametrize(
    ("size", "picture", "expected"),
    [
        ("1280x720", MAIN, (True, ("green", 1280), False)),
        ("1280x720", None, (True, ("red", 1280), True)),
        ("640x480", MAIN, (False, ("red", 640), False)),
    ],
)
def test_a_snapshot_has_detail_or_says_that_it_has_none(size, picture, expected):
    sent = []
    context = SimpleNamespace(link=SimpleNamespace(send=sent.append), topic_root="box")
    snapshots = Snapshots("cam", context, CameraPrivacy("cam", False), once=True)
    keys = {"url": "a.mp4", "snapshots": {"size": size, "on_request": True}}
    snapshots.configure(from_flags(CameraConfig, keys))
    snapshots.add_frame(captured_with(main := Main(picture=picture)))
    assert snapshots.plan([{"type": "left"}], lambda _: None) == []
    assert not main.is_decoded
    snapshots.publish(snapshots.plan([{"id": "a", "type": "alert"}], lambda _: None))
    snapshots.finish()
    fields, jpeg = snapshots.take()
    (published,) = (message.jpeg for message in sent)
    assert published.partition(b"}")[2] == jpeg.partition(b"}")[2]  # after the comment
    assert (b'"low_detail":true' in published) == expected[2]
    assert (main.is_decoded, colour_of(jpeg), b'"low_detail":true' in jpeg) == expected
    assert ("low_detail" in fields) == expected[2]


def test_only_the_largest_view_has_detail_and_delays_no_other():
    preview = Preview(SimpleNamespace(send=lambda _: None))
    preview.show(frozenset({("a", "m"), ("b", "m")}))
    config = from_flags(CameraConfig, {"url": "a.mp4"})

    def ask(camera, size, main):
        preview.add_result((camera, "m"), captured_with(main), config, None, {})
        return preview.take(TakePreview((camera, "m"), size, None))

    def shown(reply):
        picture = reply.result(30)
        return *colour_of(picture.jpeg), json.loads(picture.header)["low_detail"]

    assert shown(ask("a", 640, Main())) == ("red", 640, False)
    assert shown(ask("a", 960, Main())) == ("red", 640, True)
    arrived, late = threading.Event(), Main()
    late.decode = lambda: arrived.wait(30) and MAIN
    waiting, other = ask("a", 1280, late), ask("b", 1280, Main())
    assert shown(other) == ("red", 640, True)
    assert not waiting.done()
    arrived.set()
    assert shown(waiting) == ("green", 1280, False)
    replies = ask("b", 1920, Main()), ask("a", 1280, Main())
    assert list(map(shown, replies)) == [("green", 1920, False), ("red", 640, True)]
