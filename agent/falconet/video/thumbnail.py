"""Compares the pictures of two streams, which differ in size, sharpness and compression."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from falconet.preprocess import Frame, Preprocessor

COLUMNS, ROWS = 160, 90
SAMPLES = 4  # for each side of a cell; with one, fine texture would differ between the streams
# These three are levels of brightness, out of 255.
NOISE = 8  # what compression changes in a cell
CONTRAST = 24  # an object differs from its background by more
MIN_TEXTURE = 1.0  # the root mean square of a tile's edges, below which the tile is flat
TILES_ACROSS, TILES_DOWN = 6, 4
MIN_TEXTURED_TILES = 3
# Measured on four scenes: a view that is 2% narrower (704 of 720 columns) has a similarity of 0.8
# or more, and one that is 5% narrower has 0.55 or less. Where there is too little texture for that,
# the first differs in 0.2% of the cells, and the second in 1.6%.
MIN_SIMILARITY = 0.65
MAX_DIFFERENT_SHARE = 0.004
TEXT_ROWS = 14  # cameras write the time and their name at the top and the bottom, in each stream

Cells = NDArray[np.bool_]
_Levels = NDArray[np.int16]

_SHRINK = Preprocessor(COLUMNS * SAMPLES, ROWS * SAMPLES, order="gray", dtype="uint8")


class Thumbnail:
    """A frame's brightness, stretched to a fixed grid of cells."""

    def __init__(self, frame: Frame) -> None:
        rows = _SHRINK(frame).reshape(ROWS, SAMPLES, -1).sum(1, np.int16)
        cells = np.add.reduce([rows[:, n::SAMPLES] for n in range(SAMPLES)], dtype=np.int16)
        self._luma: _Levels = cells // SAMPLES**2

    def distance(self, other: "Thumbnail") -> int:
        """It grows with the smallest movement. Only distances to one picture can be compared."""
        difference = np.abs(self._luma - other._luma - self._brighter_than(other))
        return int(np.maximum(difference - NOISE, 0).sum())

    def differences(self, other: "Thumbnail") -> Cells:
        """Where one picture shows something that the other does not show within one cell."""
        shift = self._brighter_than(other)
        return other._lacks(self._luma - shift) | self._lacks(other._luma + shift)

    def has_view_of(self, other: "Thumbnail") -> bool:
        """Whether both show the same things in the same places, apart from objects and text."""
        if self.has_edges_of(other):
            return True
        return bool(self.differences(other)[TEXT_ROWS:-TEXT_ROWS].mean() <= MAX_DIFFERENT_SHARE)

    def has_edges_of(self, other: "Thumbnail") -> bool:
        """This proves the same view. Dark or flat pictures cannot prove it."""
        return self._similarity(other) >= MIN_SIMILARITY

    def _similarity(self, other: "Thumbnail") -> float:
        """The median of the correlations of the edges in each tile. 0 for flat pictures."""
        ours, theirs = self._edges, other._edges
        our_power, their_power = (ours * ours).mean(1), (theirs * theirs).mean(1)
        textured = np.maximum(our_power, their_power) > MIN_TEXTURE**2
        if textured.sum() < MIN_TEXTURED_TILES:
            return 0.0
        correlations = (ours * theirs).mean(1) / np.sqrt(our_power * their_power + 1e-6)
        return float(np.median(correlations[textured]))

    def _brighter_than(self, other: "Thumbnail") -> int:
        sample = np.sort((self._luma[::4, ::4] - other._luma[::4, ::4]).ravel())
        return int(sample[sample.size // 2])

    def _lacks(self, luma: _Levels) -> Cells:
        lowest, highest = _spread(self._luma, np.minimum), _spread(self._luma, np.maximum)
        return (luma < lowest - CONTRAST) | (luma > highest + CONTRAST)

    @cached_property
    def _edges(self) -> NDArray[np.float32]:
        """One row for each tile. Half the resolution allows for streams that differ by 2%."""
        half = self._luma.reshape(ROWS // 2, 2, COLUMNS // 2, 2).mean((1, 3), np.float32)
        height, width = (ROWS // 2 - 1) // TILES_DOWN, (COLUMNS // 2 - 1) // TILES_ACROSS
        both = np.stack([np.diff(half, axis=0)[:, 1:], np.diff(half, axis=1)[1:]])
        both = both[:, : height * TILES_DOWN, : width * TILES_ACROSS]
        tiles = both.reshape(2, TILES_DOWN, height, TILES_ACROSS, width).transpose(1, 3, 0, 2, 4)
        return tiles.reshape(TILES_DOWN * TILES_ACROSS, -1)


def count_joined(cells: Cells) -> int:
    """Those beside, above or below another. Strong compression changes single cells."""
    joined = np.zeros_like(cells)
    for ours, marked in (cells, joined), (cells.T, joined.T):
        pairs = ours[1:] & ours[:-1]
        marked[1:] |= pairs
        marked[:-1] |= pairs
    return int(np.count_nonzero(joined))


def widened(cells: Cells) -> Cells:
    """With all that lie within two cells."""
    return _spread(_spread(cells.astype(np.int16), np.maximum), np.maximum) > 0


def _spread(levels: _Levels, pick: np.ufunc) -> _Levels:
    """The minimum or maximum of each cell's 3x3 neighbourhood."""
    for _ in range(2):
        picked = levels.copy()
        pick(picked[1:], levels[:-1], out=picked[1:])
        pick(picked[:-1], levels[1:], out=picked[:-1])
        levels = picked.T
    return levels
