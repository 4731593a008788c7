"""Boxes found in a model's input lead back to the same things in the frame."""

from typing import Any

import numpy as np
import pytest

from falconet.preprocess import Frame, Preprocessor

WIDE = Frame.gray(np.full((100, 200), 255, np.uint8))


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("crop", [None, (20.5, 10.25, 150, 110.5), (-30, -30, 140, 999)])
@pytest.mark.parametrize(
    "options",
    [
        {"fit": "stretch"},
        {"fit": "letterbox"},
        {"fit": "letterbox", "align": "top-left"},
        {"fit": "crop", "crop_fraction": 0.875},
    ],
)
def test_a_bright_patch_maps_back(options: dict[str, Any], crop: Any, rotation: int) -> None:
    upright = np.zeros((120, 170), np.uint8)
    upright[45:70, 60:95] = 255
    frame = Frame.gray(np.rot90(upright, -rotation // 90).copy(), rotation=rotation)
    prepare = Preprocessor(300, 320, order="gray", pad=0, **options)

    rows, columns = np.nonzero(prepare(frame, crop=crop)[0, 0] > 127)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]

    assert (frame.width, frame.height) == (170, 120)
    found = prepare.placement(frame, crop).to_source([box])
    np.testing.assert_allclose(found, [[60, 45, 95, 70]], atol=0.4)


@pytest.mark.parametrize(("align", "top"), [("center", 2), ("top-left", 0)])
def test_padding_is_a_pixel_in_the_outputs_order(align: Any, top: int) -> None:
    prepare = Preprocessor(
        8, 9, fit="letterbox", align=align, order="bgr", pad=(10, 20, 30), mean=5, std=5
    )
    expected = np.tile(np.array([1.0, 3, 5])[:, None, None], (1, 1, 9, 8))
    expected[:, :, top : top + 4] = 50
    np.testing.assert_allclose(prepare(WIDE), expected, rtol=1e-6)


def test_boxes_are_clipped_to_the_frame() -> None:
    placement = Preprocessor(50, 50, fit="letterbox").placement(WIDE)
    found = placement.to_source(np.array([[-5, 0, np.inf, 50], [np.nan, 12, 25, 22]]))
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, [[0, 0, 200, 100], [np.nan, 0, 100, 40]])


def test_no_boxes_give_no_boxes() -> None:
    assert Preprocessor(8, 8).placement(WIDE).to_source(np.empty((0, 4))).shape == (0, 4)
