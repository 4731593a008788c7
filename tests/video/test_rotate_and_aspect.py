"""A picture that is on its side or squeezed reaches models and people in its true shape."""

import itertools
import signal

import av
import cv2
import numpy as np
import pytest
from pydantic import ValidationError
from structlog.testing import capture_logs

from detectors.answers import CELLS, card_with, found, table
from falconet import _core
from falconet.analytics.events import SceneInput
from falconet.drawing import draw, trace
from falconet.families import masks
from falconet.families.inputs import Roi
from falconet.preprocess import Frame
from falconet.video.reading import read
from rig import eventually, ocr
from rig.agents import falconet, json_lines, write_config
from rig.media import GREEN, RED, flat, quadrants, to_rgb, write_video
from rig.scenes import camera_with


def frames(path, **keys):
    return [item.frame for item in read(camera_with(url=str(path), **keys).address)]


def decoded(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)


@pytest.mark.parametrize("rotate", [0, 90, 180, 270])
@pytest.mark.parametrize("flag", [{}, {"degrees": 90}, {"degrees": 0, "hflip": True}], ids=str)
def test_rotate_is_clockwise_and_comes_after_the_flags(tmp_path, flag, rotate):
    path = write_video(tmp_path / "v.mp4", [quadrants()], display=flag, pixel_aspect=2)
    (flagged,), (turned,) = frames(path), frames(path, rotate=rotate)
    np.testing.assert_allclose(to_rgb(turned), np.rot90(to_rgb(flagged), -rotate // 90), atol=1)
    assert turned.pixel_aspect == (2 if turned.width == 160 else 0.5)


def test_aspect_is_the_shape_after_turning_and_replaces_the_flag(tmp_path):
    cv2.imwrite(tmp_path / "p.png", quadrants())
    video = write_video(tmp_path / "v.mp4", [quadrants()], pixel_aspect=2)
    for path in (video, tmp_path / "p.png", tmp_path):
        (frame,) = frames(path, rotate=90, aspect="3:8")
        assert (frame.width, frame.height, frame.pixel_aspect) == (120, 160, 0.5)


@pytest.mark.parametrize("in_video", [None, 1, 1.5])
def test_a_container_s_flag_overrides_the_one_in_the_video(tmp_path, in_video):
    inner = write_video(tmp_path / "v.ts", [quadrants()], pixel_aspect=in_video)
    path = write_video(tmp_path / "v.mp4", [quadrants()], pixel_aspect=in_video or 1)
    content = bytearray(path.read_bytes())
    at = content.rindex(b"pasp") + 4
    content[at : at + 8] = (2).to_bytes(4) + (1).to_bytes(4)
    path.write_bytes(content)
    assert [frames(file)[0].pixel_aspect for file in (inner, path)] == [in_video or 1, 2]


def test_the_flag_is_followed_through_a_stream_unless_it_is_absurd(tmp_path):
    parts = [
        write_video(tmp_path / f"{width}.ts", [quadrants(width)] * 5, pixel_aspect=flag)
        for width, flag in ((80, 2), (160, None), (96, 200))
    ]
    (tmp_path / "all.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert [frame.pixel_aspect for frame in frames(tmp_path / "all.ts")] == [2] * 5 + [1] * 10


@pytest.mark.parametrize(
    ("size", "flag", "taken", "warnings"),
    [
        ((160, 90), "853/854", 1, 0),
        ((176, 144), "12/11", 12 / 11, 0),
        ((160, 90), "16/9", 1, 1),  # the picture's shape in place of the pixel's
        ((90, 160), "1/2", 1, 1),
        ((640, 60), "1/2", 0.5, 0),
    ],
)
def test_a_flag_is_ignored_if_it_is_tiny_or_unlikely(tmp_path, size, flag, taken, warnings):
    path = write_video(tmp_path / "v.mp4", [quadrants(*size)] * 3, pixel_aspect=flag)
    with capture_logs() as logs:
        assert [frame.pixel_aspect for frame in frames(path)] == [taken] * 3
        frames(path, aspect="4:3")
    assert sum("unlikely shape" in entry["event"] for entry in logs) == warnings


@pytest.mark.parametrize("written", ["16:9", " 16 / 9 ", "1920x1080", "1.7778", 16 / 9, "1.7778:1"])
def test_an_aspect_as_people_write_it(written):
    assert camera_with(aspect=written).aspect == pytest.approx(16 / 9, abs=1e-4)


@pytest.mark.parametrize(
    "keys",
    [{"aspect": bad} for bad in ("wide", "16:0", "0:0", "-4:3", 969, "nan", [16, 9], True)]
    + [{"rotate": bad} for bad in (45, -90, 360, "left", True)],
    ids=str,
)
def test_a_wrong_value_is_refused(keys):
    with pytest.raises(ValidationError, match="must be"):
        camera_with(**keys)


def test_a_drawing_has_the_true_shape_with_masks_and_marks_in_place():
    frame = Frame.rgb(flat((0, 0, 0), 100, 120)).with_pixel_aspect(2)
    mask = masks.encode(np.array([[True]]), (50, 60, 75, 90))
    fields = {"detections": [{"label": "a", "score": 1, "box": [50, 60, 75, 90], "mask": mask}]}
    jpeg, marks = trace(frame, fields, {}, 999, 100)
    rows, columns = np.nonzero(decoded(jpeg).max(axis=2) > 50)
    assert decoded(jpeg).shape == (120, 200, 3)
    assert [columns.min(), rows.min(), columns.max(), rows.max()] == [100, 60, 149, 89]
    assert marks[0]["points"][0] == [0.5, 0.5]
    assert decoded(draw(frame.rotated(90), longest=50)).shape == (50, 30, 3)


def test_tracks_and_zones_measure_in_the_true_shape():
    square = SceneInput("m", 0, "", 0, 400, 200, ())
    squeezed = SceneInput("m", 0, "", 0, 200, 200, (), pixel_aspect=2)
    assert squeezed.aspect == square.aspect

    def tracked_box(box, result):
        found, tracker = [{"label": "a", "score": 1, "box": box}], _core.Tracker(1, 1)
        tracker.update(_core.DetectedBoxes(found, result.height, result.pixel_aspect), 0, iter([1]))
        return tracker.predict(0)[0][0]

    assert tracked_box([10, 5, 30, 45], squeezed) == tracked_box([20, 5, 60, 45], square)


def test_keypoints_and_masks_are_in_stored_pixels():
    square = Frame.rgb(flat(RED, 640, 320))
    squeezed = Frame.rgb(flat(RED, 320, 320)).rotated(90).with_pixel_aspect(2)
    rows = table(CELLS, 8, {5: [32, 28, 16, 8, 0.9, 30, 20, 0.75]}).transpose(0, 2, 1)
    prototypes = np.random.default_rng(0).normal(size=(1, 3, 16, 16)).astype(np.float32)

    def answers(frame):
        card, region = card_with(task="pose", kpt_shape="[1, 3]"), Roi(frame)
        ((*_, box, keypoints),) = found({"y": rows}, region=region, card=card)
        ((*_, mask),) = found(
            {"y": rows * np.float32([[1]] * 5 + [[0.05]] * 3), "p": prototypes}, region=region
        )
        return box, keypoints, mask

    box, keypoints, mask = answers(squeezed)
    assert (box, keypoints) == ([120, 80, 200, 160], [[150, 40, 0.75]])
    assert mask == answers(square)[2] | {"box": box}
    assert 0 < masks.decode(mask).mean() < 1


def test_a_message_and_a_reload_change_both_keys(start, heard, operator, tmp_path):
    clip = write_video(tmp_path / "v.mp4", [quadrants(80, 120)] * 5)
    camera = {"url": clip, "snapshots": {"on_request": True, "size": "100x100"}}
    agent = start(cameras={"cam": camera}, remote={"enabled": True})

    def snapshot(width):
        eventually(lambda: heard.wait("results/cam/m")[-1]["width"] == width)
        before = len(heard.all("snapshots/cam"))
        heard.client.publish("falconet/box/snapshots/cam/get", "{}")
        return decoded(heard.wait("snapshots/cam", before + 1)[-1])

    assert snapshot(80).shape[:2] == (100, 67)
    operator.apply({"cameras": {"cam": {"rotate": 90, "aspect": "1:2"}}})
    turned = snapshot(120)
    assert turned.shape[:2] == (100, 50)
    assert turned[-3, -3] == pytest.approx(GREEN, abs=25)
    agent.edit(lambda config: config["cameras"]["cam"].update(rotate=180, aspect="2:1"))
    agent.process.send_signal(signal.SIGHUP)
    turned = snapshot(80)
    assert turned.shape[:2] == (50, 100)
    assert turned[-3, -3] == pytest.approx(RED, abs=25)


def test_a_real_detector_finds_the_person_in_every_frame(data, tmp_path):
    with av.open(data / "clips/one-by-one-person-detection.mp4") as source:
        chosen = itertools.islice(source.decode(video=0), 80, 90)
        wide = [cv2.resize(frame.to_ndarray(format="rgb24"), (384, 216)) for frame in chosen]
    half = [cv2.resize(picture, (192, 216), interpolation=cv2.INTER_AREA) for picture in wide]
    sideways = [np.rot90(picture, -1).copy() for picture in half]

    def people(clips, *flags):
        model = data / "models/yolox_nano.onnx"
        done = falconet("infer", model, *clips, "--json", "--draw", tmp_path / "drawn", *flags)
        found = [result["detections"] for result in json_lines(done.stdout)]
        return [next((d["box"] for d in each if d["class_id"] == 0), None) for each in found]

    options = {"crf": "10"}
    clips = [
        write_video(tmp_path / "wide.mp4", wide, options=options),
        write_video(tmp_path / "flag.mp4", half, options=options, pixel_aspect=2),
        write_video(tmp_path / "bare.mp4", half, options=options),
        write_video(tmp_path / "side.mp4", sideways, options=options),
    ]
    found = people(clips)
    expected = np.divide(found[:10], (2, 1, 2, 1))
    np.testing.assert_allclose(found[10:20], expected, atol=8)
    assert found[20:].count(None) > 15
    corrected = people(clips[3:], "--rotate", "270", "--aspect", "16:9")
    np.testing.assert_allclose(corrected, expected, atol=8)
    assert decoded((tmp_path / "drawn/side-000000.jpg").read_bytes()).shape == (216, 384, 3)


def results_for_two_shapes(folder, pictures, models, **keys):
    """Those of the pictures as they are, and those of a half-width copy that lies on its side."""
    height, width = pictures[0].shape[:2]
    half = [cv2.resize(p, (width // 2, height), interpolation=cv2.INTER_AREA) for p in pictures]
    options = {"crf": "8", "preset": "ultrafast"}
    wide = write_video(folder / "wide.mp4", pictures, rate=5, options=options)
    side = write_video(folder / "side.mp4", [np.rot90(p).copy() for p in half], rate=5, options=options)  # fmt: skip
    cameras = {
        "wide": keys | {"url": wide},
        "side": keys | {"url": side, "rotate": 90, "aspect": f"{width}:{height}"},
    }
    models = {name: model | {"backend": "onnxruntime"} for name, model in models.items()}
    done = falconet("run", "-c", write_config(folder, models, cameras), "--once", "--jsonl", "-")
    results = [result for result in json_lines(done.stdout) if "detections" in result]
    return [[result for result in results if result["camera"] == name] for name in cameras]


@pytest.mark.long
def test_crop_tiles_and_motion_give_the_same_boxes_in_either_shape(data, tmp_path):
    with av.open(data / "clips/one-by-one-person-detection.mp4") as source:
        chosen = itertools.islice(source.decode(video=0), 78, 90, 3)
        moving = [frame.to_ndarray(format="rgb24") for frame in chosen]
    models = {"m": {"source": data / "models/yolox_nano.onnx", "threshold": 0.6}}
    keys = {"crop": [0.2, 0, 0.9, 1], "tiles": "2x1", "motion": True}
    pictures = moving + moving[-1:] * 30
    wide, side = results_for_two_shapes(tmp_path, pictures, models, **keys)
    assert len(moving) <= len(wide) == len(side) < len(pictures)
    boxes = [
        [next(d["box"] for d in result["detections"] if d["class_id"] == 0) for result in results]
        for results in (wide, side)
    ]
    np.testing.assert_allclose(np.multiply(boxes[1], (2, 1, 2, 1)), boxes[0], atol=12)


@pytest.mark.parity
def test_a_cascade_reads_slanted_text_in_either_shape(tmp_path):
    picture = flat((245, 245, 245), 640, 360)
    lines = {"Slant forty": ((150, 120), 38), "Upside down": ((200, 310), 180), "Steep sixty": ((480, 180), -60)}  # fmt: skip
    for text, (centre, degrees) in lines.items():
        ocr.write(picture, text, centre, degrees, 1.3)
    files = {family: {"source": f, "family": family} for family, f in ocr.trained_models().items()}
    models = {
        "lines": files["ocr_detection"],
        "turn": files["ocr_direction"] | {"after": "lines"},
        "read": files["ocr_recognition"] | {"after": "turn"},
    }
    for (result,) in results_for_two_shapes(tmp_path, [picture], models):
        quads = {d["answers"]["read"]["text"]: d["quad"] for d in result["detections"]}
        assert quads.keys() == lines.keys()
        for text, (centre, _) in lines.items():
            middle = np.mean(quads[text], axis=0) * (640 / result["width"], 1)
            assert middle == pytest.approx(centre, abs=15)
