"""Seeded random frames and options, through the Python interface, against numpy in float64."""

from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from falconet.preprocess import Frame, Preprocessor

Array = NDArray[Any]

SUBSAMPLING = {"i420": (2, 2), "nv12": (2, 2), "i422": (1, 2), "yuyv": (1, 2), "i444": (1, 1)}
RED_AND_BLUE_SHARES = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
}


def pick(rng: np.random.Generator, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def strided(rng: np.random.Generator, plane: Array) -> Array:
    """The same values, read-only, with gaps between rows that may run backwards."""
    height, width = plane.shape[:2]
    gap = rng.integers(9)
    view = np.full((height, gap + width, *plane.shape[2:]), 99, plane.dtype)
    view = view[:: pick(rng, 1, -1), gap:]
    view[:] = plane
    view.flags.writeable = False
    return view


def random_frame(rng: np.random.Generator, form: str) -> tuple[Frame, list[Array], dict[str, Any]]:
    height, width = rng.integers(1, pick(rng, 5, 40, 200), 2)
    width += width % 2 * (form == "yuyv")
    keywords: dict[str, Any] = {"rotation": pick(rng, 0, 90, 180, 270)}
    if form not in ("rgb", "bgr"):
        keywords["full_range"] = pick(rng, False, True)
    if form in SUBSAMPLING:
        keywords["matrix"] = pick(rng, *RED_AND_BLUE_SHARES)
    if form in ("i420", "i422", "i444"):
        keywords["bit_depth"] = pick(rng, 8, 8, 10, 16)
    peak = 2 ** keywords.get("bit_depth", 8) - 1
    down, across = SUBSAMPLING.get(form, (1, 1))
    chroma = (-(-height // down), -(-width // across))
    y, u, v = (
        rng.integers(0, peak, shape, np.min_scalar_type(peak), endpoint=True)
        for shape in ((height, width), chroma, chroma)
    )
    if form == "nv12":
        planes = [y, np.dstack([u, v]).reshape(len(u), *pick(rng, [-1], [-1, 2]))]
    elif form == "yuyv":
        packed = np.dstack([y[:, ::2], u, y[:, 1::2], v])
        planes = [packed.reshape(height, *pick(rng, [-1], [-1, 2]))]
    elif form in ("rgb", "bgr"):
        planes = [np.dstack([y, u, v] if form == "rgb" else [v, u, y])]
    else:
        planes = [y] if form == "gray" else [y, u, v]
    frame = getattr(Frame, form)(*(strided(rng, plane) for plane in planes), **keywords)
    return frame, [y] if form == "gray" else [y, u, v], keywords


def resize_matrix(samples: int, pixels_each: int, pixels: int, steps: int) -> Array:
    """Row i holds the share of each sample in output i."""
    centres = (np.arange(steps) + 0.5) * pixels / steps / pixels_each - 0.5
    distances = np.clip(centres, 0, samples - 1)[:, None] - np.arange(samples)
    return np.asarray(1 - np.abs(distances)).clip(0)


def reference(
    form: str, channels: list[Array], keywords: dict[str, Any], height: int, width: int
) -> Array:
    """Stretched RGB, from 0 to 255. Resizes as stored and turns last."""
    turns = keywords["rotation"] // 90
    rows, columns = (width, height) if turns % 2 else (height, width)
    resized = []
    for index, plane in enumerate(channels):
        down, across = SUBSAMPLING.get(form, (1, 1)) if index else (1, 1)
        left = resize_matrix(plane.shape[0], down, channels[0].shape[0], rows)
        right = resize_matrix(plane.shape[1], across, channels[0].shape[1], columns)
        resized.append(np.rot90(left @ plane @ right.T, turns))
    stored = np.dstack(resized)
    if form in ("rgb", "bgr"):
        return stored
    codes = 2 ** keywords.get("bit_depth", 8)
    if keywords["full_range"]:
        unit = (stored - [0, codes / 2, codes / 2][: len(channels)]) / (codes - 1)
    else:
        unit = stored * 256 / codes - [16, 128, 128][: len(channels)]
        unit /= [219, 224, 224][: len(channels)]
    if form == "gray":
        return np.repeat(unit * 255, 3, axis=2).clip(0, 255)
    red, blue = RED_AND_BLUE_SHARES[keywords["matrix"]]
    luma = np.array([red, 1 - red - blue, blue])
    encode = [luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)]
    return np.asarray(unit @ np.linalg.inv(encode).T * 255).clip(0, 255)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("form", [*SUBSAMPLING, "rgb", "bgr", "gray"])
def test_random_frames_match_the_reference(form: str) -> None:
    errors = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        frame, channels, keywords = random_frame(rng, form)
        height, width = rng.integers(1, pick(rng, 5, 40, 90), 2)
        order, layout = pick(rng, "rgb", "bgr"), pick(rng, "nchw", "nhwc")
        dtype, rounding = pick(rng, ("float32", 0), ("float16", 255 / 2048), ("uint8", 0.5))
        mean, std = rng.uniform(0, 255, 3), rng.uniform(0.5, 255, 3)
        if dtype == "uint8":
            mean, std = np.zeros(3), np.ones(3)
        prepare = Preprocessor(
            width, height, order=order, layout=layout, dtype=dtype, mean=mean, std=std
        )

        found = prepare(frame)[0]

        pixels = (found.transpose(1, 2, 0) if layout == "nchw" else found) * std + mean
        expected = reference(form, channels, keywords, height, width)
        error = np.abs(pixels - (expected if order == "rgb" else expected[..., ::-1]))
        assert error.max() <= 0.06 + rounding, f"seed {seed}"
        errors.append(error.ravel())
    assert np.concatenate(errors).mean() <= 0.25


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("std", [1, 3, 255, 1e6])
def test_float16_rounds_as_numpy_does(std: float) -> None:
    frame = Frame.gray(np.arange(256, dtype=np.uint8)[None])
    single, half = (
        Preprocessor(4096, 1, order="gray", dtype=dtype, mean=100, std=std)(frame)
        for dtype in ("float32", "float16")
    )
    np.testing.assert_array_equal(half, single.astype(np.float16))


@pytest.mark.usefixtures("target")
def test_uint8_saturates() -> None:
    frame = Frame.gray(np.array([[0, 100, 150, 255]], np.uint8))
    prepare = Preprocessor(4, 1, order="gray", dtype="uint8", mean=100, std=0.5)
    assert prepare(frame).ravel().tolist() == [0, 0, 100, 255]
