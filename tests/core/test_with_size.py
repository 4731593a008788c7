"""A frame that stands for a picture of another size gives what that picture gives."""

import numpy as np
import pytest

from core.test_pixel_aspect import FITS, in_pixels, ramps, random_crop
from falconet.preprocess import Frame, Preprocessor, crop_size


@pytest.mark.usefixtures("target")
def test_it_matches_the_picture_that_it_stands_for():
    for seed in range(120):
        rng = np.random.default_rng(seed)
        own, size = rng.integers(130, 260, (2, 2)).tolist()
        before, after = rng.integers(4, size=2).tolist()
        aspect = rng.choice([1, 0.5, 1.5])
        stored = Frame.rgb(np.rot90(ramps(*own), -before).copy(), rotation=90 * before)
        ours = stored.with_pixel_aspect(3).with_size(*size)
        assert (ours.pixel_aspect, ours.resolution) == (1, tuple(own))
        ours = ours.with_pixel_aspect(aspect).rotated(90 * after)
        real = Frame.rgb(ramps(*size)).with_pixel_aspect(aspect).rotated(90 * after)
        prepare = Preprocessor(*rng.integers(8, 90, 2), fit=FITS[seed % 4], layout="nhwc")
        crop = in_pixels(random_crop(rng), real)

        assert (ours.width, ours.height) == (real.width, real.height), seed
        assert crop_size(ours, crop) == crop_size(real, crop), seed
        assert np.abs(prepare(ours, crop=crop) - prepare(real, crop=crop)).max() < 3, seed
        boxes = rng.uniform(-10, 100, (5, 4))
        found, expected = (prepare.placement(f, crop).to_source(boxes) for f in (ours, real))
        np.testing.assert_array_equal(found, expected, str(seed))


@pytest.mark.usefixtures("target")
def test_it_reads_the_same_samples_as_the_plain_frame():
    for seed in range(120):
        rng = np.random.default_rng(seed)
        width, height = rng.integers(1, 40, 2) * 2
        y = rng.integers(256, size=(height, width), dtype=np.uint8)
        u, v = rng.integers(256, size=(2, height // 2, width // 2), dtype=np.uint8)
        plain = Frame.i420(y, u, v, rotation=90 * (seed % 4))
        factor = 2 ** int(rng.integers(4))  # exact in floating point
        larger = plain.with_size(plain.width * factor, plain.height * factor)
        prepare = Preprocessor(*rng.integers(1, 60, 2), fit=FITS[seed // 4 % 4])
        crop = random_crop(rng)
        found, expected = (prepare(f, crop=in_pixels(crop, f)) for f in (larger, plain))
        np.testing.assert_array_equal(found, expected, str(seed))


@pytest.mark.usefixtures("target")
def test_nothing_outside_the_planes_is_read_at_any_scale():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        memory = np.full(rng.integers(3, 50, 2), 255, np.uint8)
        memory[1:-1, 1:-1] = 0
        width, height = np.exp(rng.uniform(0, np.log(32768), 2)).astype(int).tolist()
        frame = Frame.gray(memory[1:-1, 1:-1], rotation=90 * (seed % 4)).with_size(width, height)
        prepare = Preprocessor(*rng.integers(1, 70, 2), order="gray", dtype="uint8")
        thin = 2e-6
        for crop in None, (0, 0, thin, thin), (width - thin, height - thin, width, height):
            assert not prepare(frame, crop=crop).any(), seed


@pytest.mark.parametrize("size", [(0, 5), (5, -1), (32769, 5)])
def test_an_impossible_size_is_refused(size):
    with pytest.raises(ValueError, match="frame size: found"):
        Frame.rgb(ramps(2, 2)).with_size(*size)
