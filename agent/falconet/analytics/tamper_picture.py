"""What the tamper check needs of one frame: its edges, its brightness and its exact pixels.

Views are compared by the directions of their edges, with no sign and no strength. Those stay the
same under other light, also where infrared makes dark foliage bright.
"""

import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from falconet.config.area import Fractions
from falconet.preprocess import Frame, Preprocessor
from falconet.video.thumbnail import widened

COLUMNS, ROWS = 64, 28
SAMPLES = 8  # for each side of a cell; their mean removes most sensor noise
TILE = 4  # cells for each side of a tile
TEXT_MARGIN = 0.14  # of the height; the camera's clock and name stay there, whatever it shows
# These four are levels of brightness, out of 255.
WEAK_EDGE = 1.5  # weaker edges count less, as they may be noise
SHARP_EDGE = 6
FLAT_TILE = 4  # a tile with no larger difference repeats in a live picture too
BLACK = 32
# A scene rarely has edges everywhere, and the glare of one lamp is no scene.
DETAIL_PERCENTILE = 80
MAX_SHAKE = 0.035  # of the width

Edges = NDArray[np.complex64]
"""For each cell: twice the angle of its edge, and a length from 0 (no edge) to 1."""
_Levels = NDArray[np.float32]

_SHRINK = Preprocessor(COLUMNS * SAMPLES, ROWS * SAMPLES, order="gray", dtype="uint8")
_REACH = round(MAX_SHAKE * COLUMNS)
_NEAR = np.ix_(range(-_REACH, _REACH + 1), range(-_REACH, _REACH + 1))


class Match(NamedTuple):
    """How well two views agree, in standard deviations of what chance gives."""

    unshifted: float
    in_place: float
    """With no more shift than a shaking pole causes."""
    anywhere: float


class TamperPicture:
    def __init__(self, frame: Frame, area: Fractions) -> None:
        crop = np.multiply(area, (frame.width, frame.height) * 2)
        pixels = _SHRINK(frame, crop=crop).reshape(ROWS * SAMPLES, -1)
        fine = _means(pixels, SAMPLES // 2)
        self.cells = _means(fine, 2)
        texture = _without_shading(fine)
        self.edges = _edges(texture)
        self.is_sharp = _means(np.abs(texture), 2) > SHARP_EDGE
        """For each cell. Noise is not sharp, and nothing is that lies on the lens."""
        self.detail = _percentile(np.abs(_without_shading(self.cells)), DETAIL_PERCENTILE)
        """In levels of brightness."""
        self.brightness = _percentile(self.cells, DETAIL_PERCENTILE)
        self.is_dark = self.brightness < BLACK
        self.checksums = np.array([zlib.crc32(tile) for tile in _tiles(pixels, TILE * SAMPLES)])
        self.is_textured = np.ptp(_tiles(self.cells, TILE), axis=1) > FLAT_TILE
        """This and `checksums` are for each tile."""

    @property
    def plain_edges(self) -> Edges:
        """Only those that are not in or beside a sharp cell."""
        return self.edges * ~widened(self.is_sharp)


def watched_area(rotate: int) -> Fractions:
    """Without the camera's text, which `rotate` turns to the sides."""
    if rotate in (90, 270):
        return TEXT_MARGIN, 0.0, 1 - TEXT_MARGIN, 1.0
    return 0.0, TEXT_MARGIN, 1.0, 1 - TEXT_MARGIN


def match(edges: Edges, reference: Edges) -> Match:
    """Phase correlation. A small part of the view is enough for a clear peak."""
    spectrum = np.fft.fft2(edges) * np.fft.fft2(reference).conj()
    spectrum[0] = spectrum[:, 0] = 0  # a horizon is still a horizon after a turn
    correlation = np.fft.ifft2(spectrum / (np.abs(spectrum) ** 0.75 + 1e-6)).real
    scores = correlation / (correlation.std() + 1e-9)
    return Match(float(scores[0, 0]), float(scores[_NEAR].max()), float(scores.max()))


def _edges(texture: _Levels) -> Edges:
    padded = np.pad(texture, 1, mode="edge")
    across, down = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    strength = _means(across**2 + down**2, 2) + WEAK_EDGE**2
    edges = _means(across**2 - down**2, 2) + 2j * _means(across * down, 2)
    return np.asarray(edges / strength, np.complex64)


def _without_shading(levels: _Levels) -> _Levels:
    """Less the mean of each 5x5 neighbourhood. A hot spot or a blurred hand has only shading."""
    mean = np.pad(levels, 2, mode="edge")
    for _ in range(2):
        mean = (mean[:-4] + mean[1:-3] + mean[2:-2] + mean[3:-1] + mean[4:]).T / 5
    return levels - mean


def _means(levels: NDArray[np.uint8] | _Levels, side: int) -> _Levels:
    rows = levels.reshape(-1, side, levels.shape[1]).sum(1, np.float32)
    sums: _Levels = np.add.reduce([rows[:, n::side] for n in range(side)])
    return sums / np.float32(side**2)


def _tiles(levels: NDArray[np.uint8] | _Levels, side: int) -> NDArray[np.uint8] | _Levels:
    """One row for each tile."""
    return levels.reshape(ROWS // TILE, side, -1, side).swapaxes(1, 2).reshape(-1, side**2)


def _percentile(levels: _Levels, percent: int) -> float:
    index = levels.size * percent // 100
    return float(np.partition(levels.ravel(), index)[index])
