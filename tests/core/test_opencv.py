"""Models are trained on what OpenCV makes, so the core must make the same."""

from typing import Any

import cv2
import numpy as np
import pytest
from numpy.typing import NDArray

from falconet.preprocess import Frame, Preprocessor

pytestmark = pytest.mark.usefixtures("target")


def noise(*shape: int) -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def packed(width: int, height: int, **options: Any) -> Preprocessor:
    return Preprocessor(width, height, order="bgr", layout="nhwc", **options)


@pytest.mark.parametrize("size", [(352, 352), (33, 17), (1001, 700), (641, 359)])
def test_resize_is_inter_linear(size: tuple[int, int]) -> None:
    picture = noise(359, 641, 3)
    expected = cv2.resize(picture.astype(np.float32), size)
    np.testing.assert_allclose(packed(*size)(Frame.bgr(picture))[0], expected, atol=0.05)


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_whole_pixel_crop_is_a_slice_of_the_upright_picture(rotation: int) -> None:
    picture = noise(70, 90, 3)
    part = np.rot90(picture, rotation // 90)[5:40, 11:60]
    found = packed(64, 48)(Frame.bgr(picture, rotation=rotation), crop=(11, 5, 60, 40))
    np.testing.assert_allclose(found[0], cv2.resize(part.astype(np.float32), (64, 48)), atol=0.05)


def test_crop_fraction_is_resize_then_centre_crop() -> None:
    picture = noise(384, 576, 3)
    expected = cv2.resize(picture.astype(np.float32), (384, 256))[16:240, 80:304]
    found = packed(224, 224, fit="crop", crop_fraction=0.875)(Frame.bgr(picture))
    np.testing.assert_allclose(found[0], expected, atol=0.05)


def test_gray_is_opencvs_gray() -> None:
    picture = noise(30, 50, 3)
    found = Preprocessor(50, 30, order="gray")(Frame.bgr(picture))
    np.testing.assert_allclose(found[0, 0], cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), atol=0.51)


def test_1080p_i420_letterboxed_is_the_usual_chain() -> None:
    # Smooth colour, since cvtColor repeats chroma samples where the core interpolates them.
    picture = cv2.resize(noise(9, 16, 3) // 2, (1920, 1080)) + noise(1080, 1920, 1) // 2
    i420 = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420)
    small = cv2.resize(cv2.cvtColor(i420, cv2.COLOR_YUV2BGR_I420), (640, 360))
    expected = cv2.copyMakeBorder(small, 140, 140, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)

    frame = Frame.i420(i420[:1080], *i420[1080:].reshape(2, 540, 960))
    error = np.abs(packed(640, 640, fit="letterbox")(frame)[0] - expected)

    assert error.mean() <= 0.5
    assert error.max() <= 3
