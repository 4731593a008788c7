import subprocess
import sys

import cv2
import numpy as np
import pytest

from falconet.drawing import draw, trace
from falconet.families import masks
from falconet.preprocess import Frame
from rig import media
from rig.families import postprocess

GREY = Frame.gray(np.full((400, 600), 100, np.uint8))
CAR = {"label": "car", "class_id": 2, "score": 0.9, "box": [100, 150, 400, 350]}
BLOCK = masks.encode(np.array([[False, True]]), (200, 200, 300, 300))


def shown(*results, frame=GREY, **options):
    jpeg = draw(frame, *results, quality=100, **options)
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)


def changed(after, before):
    """x1, y1, x2, y2 around all that differs."""
    rows, columns = np.nonzero(np.abs(after - before).mean(axis=2) > 20)
    return [columns.min(), rows.min(), columns.max(), rows.max()]


def one(**more):
    return {"detections": [CAR | more]}


@pytest.mark.parametrize(
    ("longest", "shape"), [(None, (160, 120)), (40, (40, 30)), (999, (160, 120))]
)
def test_the_picture_is_upright_and_only_ever_shrinks(longest, shape):
    picture = shown(frame=Frame.rgb(media.quadrants(), rotation=90), longest=longest)
    assert picture.shape[:2] == shape
    np.testing.assert_allclose([picture[2, 2], picture[-2, -2]], [media.GREEN, media.BLUE], atol=4)


@pytest.mark.parametrize("rotation", [0, 90])
def test_a_picture_of_half_the_size_averages_the_pixels(rotation):
    noise = np.random.default_rng(1).integers(0, 256, (60, 80), np.uint8)
    upright = np.rot90(noise, rotation // 90)
    means = upright.reshape(len(upright) // 2, 2, -1, 2).mean(axis=(1, 3))
    picture = shown(frame=Frame.gray(noise, rotation=rotation), longest=40)
    np.testing.assert_allclose(picture[..., 1], means, atol=3)


def test_an_overlay_has_only_masks_in_its_pixels_and_the_rest_in_fractions():
    found = one(mask=BLOCK, track_id=7, landmarks=[[300, 100]])
    jpeg, marks = trace(GREY, found, {7: [(0, 400), (250, 350)]}, 600, 100)
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)
    assert changed(picture, shown()) == pytest.approx([250, 200, 300, 300], abs=2)
    trail, box, dots, caption = marks
    assert (trail["kind"], trail["points"][0], trail["colour"]) == ("path", [0, 1], box["colour"])
    assert (box["points"][0], dots["points"]) == ([0.1667, 0.375], [[0.5, 0.25]])
    assert caption["lines"] == [("#7 car 0.90", box["colour"])]


@pytest.mark.parametrize("scale", [1, 0.5])
@pytest.mark.parametrize(
    ("more", "where"),
    [
        ({"mask": BLOCK}, [250, 200, 300, 300]),
        ({"landmarks": [[200, 200], [260, 240]]}, [200, 200, 260, 240]),
        ({"keypoints": [[200, 200, 0.9], [260, 240, 0.9], [500, 20, 0.1]]}, [200, 200, 260, 240]),
        (
            {"answers": {"m": {"segments": [{"label": "x", "area": 0.5, "mask": BLOCK}]}}},
            [100, None, 300, 300],
        ),
        (
            {"answers": {"m": {"detections": [CAR | {"box": [420, 200, 580, 390]}]}}},
            [420, None, 580, 390],
        ),
    ],
)
def test_each_part_is_drawn_where_it_lies(more, where, scale):
    size = {"longest": int(600 * scale)}
    found = changed(shown(one(**more), **size), shown(one(), **size))
    for edge, expected in zip(found, where, strict=True):
        assert expected is None or abs(edge - expected * scale) <= 3


def test_a_quadrilateral_replaces_its_box_and_a_skeleton_joins_its_points():
    keypoints = [[0, 0, 0]] * 5 + [[450, 50, 1], [550, 50, 1]] + [[0, 0, 0]] * 10
    picture = shown(one(quad=[[100, 250], [300, 150], [400, 250], [200, 350]], keypoints=keypoints))
    marked = np.abs(picture - 100).max(axis=2) > 25
    assert (marked[300, 150], marked[350, 380], marked[50, 500]) == (True, False, True)


@pytest.mark.parametrize(
    "more",
    [
        {"track_id": 12},
        {"answers": {"m": {"text": "AB 123 é漢\n\ud800"}}},
        {"answers": {"m": {"classes": [{"label": "red", "score": 0.8}]}}},
        {"answers": {"turn": {"angle": 0, "answers": {"read": {"text": "AB"}}}}},
    ],
)
def test_a_caption_is_above_its_box(more):
    left, top, _, _ = changed(shown(one(**more)), shown(one()))
    assert left >= 97
    assert 100 < top < 148


def test_a_line_that_was_read_shows_only_its_text():
    quad = [[100, 150], [400, 150], [400, 350], [100, 350]]
    answers = {"turn": {"angle": 180, "answers": {"read": {"text": "AB"}}}}
    expected = shown(one(label="AB", score=None))
    assert np.array_equal(shown(one(quad=quad, answers=answers)), expected)


def test_a_matte_darkens_the_background():
    half = np.float32(np.arange(64) >= 32) * np.ones((1, 1, 64, 1), np.float32)
    picture = shown(postprocess({"y": half}, GREY, "matting"))
    np.testing.assert_allclose(picture[200, [100, 500], 0], [20, 100], atol=2)


def test_zones_are_closed_and_lines_are_not():
    corner = {"a": [(0.25, 0.25), (0.75, 0.25), (0.75, 0.75)]}
    zone, line = shown(zones=corner), shown(lines=corner)
    assert min(zone[200, 450, 0], line[200, 450, 0], zone[200, 300, 0]) > 150
    assert abs(line[200, 300, 0] - 100) < 3


def test_what_cannot_be_drawn_leaves_the_picture_alone():
    results = {"embedding": [1.0]}, {"detections": []}, {"answers": {"m": {"skipped": "busy"}}}
    assert np.array_equal(shown(*results), shown())
    far = one(landmarks=[[1e30, -1e30]], mask=BLOCK | {"box": [900, 0, 950, 50]}, track_id=None)
    assert np.array_equal(shown(far), shown(one()))
    assert shown(far, longest=1).shape == (1, 1, 3)


def test_opencv_is_not_imported_before_it_is_needed():
    code = (
        "import sys, falconet.drawing, falconet.families.registry as r; "
        "[*map(r.family_class, r.FAMILIES)]; sys.exit('cv2' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
