"""What surrounds the PETS picture in a scene. Each gives the same frames every time."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from .video import Picture, Size, read_video

INDOOR = "clips/one-by-one-person-detection.mp4"
INDOOR_BUSY_FROM = 570
GREY = 114


def grey(data: Path, size: Size) -> Iterator[Picture]:
    return itertools.repeat(np.full((size[1], size[0], 3), GREY, np.uint8))


def texture(data: Path, size: Size) -> Iterator[Picture]:
    still = _foliage(size)
    while True:
        yield still.copy()


def wind(data: Path, size: Size) -> Iterator[Picture]:
    """Two large patches sway by a few pixels, as trees do."""
    still, (width, height) = _foliage(size), size
    patches = [np.s_[: height // 2, : width // 4], np.s_[height // 2 :, -width // 5 :]]
    for number in itertools.count():
        frame = still.copy()
        for phase, patch in enumerate(patches):
            shift = round(8 * np.sin(0.7 * number + phase)), round(3 * np.sin(0.4 * number))
            frame[patch] = np.roll(still[patch], shift, axis=(1, 0))
        yield frame


def room(data: Path, size: Size) -> Iterator[Picture]:
    """The indoor clip, in which one large person after another stands at the right."""
    for picture in itertools.islice(read_video(data / INDOOR), INDOOR_BUSY_FROM, None):
        yield cv2.resize(picture, size)


def _foliage(size: Size) -> Picture:
    random = np.random.default_rng(1)
    layers = [
        cv2.resize(random.normal(0, 22, (size[1] // cell, size[0] // cell)), size)
        for cell in (5, 15, 60)
    ]
    return (sum(layers)[..., None] + (70, 115, 90)).clip(0, 255).astype(np.uint8)


BACKGROUNDS: dict[str, Callable[[Path, Size], Iterator[Picture]]] = {
    background.__name__: background for background in (grey, texture, wind, room)
}
