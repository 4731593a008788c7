"""Hiding parts of a picture: a mosaic over boxes, and black over areas.

A Gaussian blur can be partly undone, and so can a fine mosaic. Here a box is at most `CELLS` cells
long, whatever its size, and each cell is one mean colour. The cells are fixed to the frame, not to
the box, so the same frame at another size, or with other boxes, gives no new information.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from falconet.config.shapes import Point

CLEAR, BLURRED, BLACK = range(3)
CELLS = 6  # along a box's longer side, with its margin; a face then has fewer than 5 by 5
FINEST_GRID = 96  # cells along the picture's longer side


def redact(
    picture: NDArray[np.uint8],
    boxes: NDArray[np.float32],
    sizes: NDArray[np.float32],
    areas: Sequence[Sequence[Point]],
) -> NDArray[np.uint8]:
    """In place. Returns CLEAR, BLURRED or BLACK for each pixel.

    All is in fractions of the frame. `sizes` has the width and height of the object in each box.
    """
    height, width = picture.shape[:2]
    hidden = np.zeros((height, width), np.uint8)
    black = _inside(areas, width, height) if areas else None
    if black is not None:
        picture[black] = 0  # first, or the cells would spread an area's colours
    if len(boxes):
        _mosaic(picture, hidden, boxes, sizes)
    if black is not None:
        picture[black], hidden[black] = 0, BLACK
    return hidden


def _inside(areas: Sequence[Sequence[Point]], width: int, height: int) -> NDArray[np.bool_]:
    inside = np.zeros((height, width), np.uint8)
    for area in areas:  # one at a time, or their overlap would count as outside
        corners = [np.rint(np.multiply(area, (width, height))).astype(np.int32)]
        cv2.fillPoly(inside, corners, [1])
        cv2.polylines(inside, corners, True, [1], 2)  # scaling mixes the pixels at the edge
    return inside.view(np.bool_)


def _mosaic(
    picture: NDArray[np.uint8],
    hidden: NDArray[np.uint8],
    boxes: NDArray[np.float32],
    sizes: NDArray[np.float32],
) -> None:
    height, width = hidden.shape
    shape = np.array([width, height]) / max(width, height)
    longest = np.clip((sizes * shape).max(axis=1), CELLS / FINEST_GRID, 1)
    # Each grid has half as many cells across as the one before, so a few grids serve all boxes.
    grids = FINEST_GRID >> np.ceil(np.log2(longest * FINEST_GRID / CELLS)).astype(int)
    scaled = boxes.clip(0, 1) * (width, height, width, height)
    edges = np.hstack([np.floor(scaled[:, :2]), np.ceil(scaled[:, 2:])]).astype(int)
    clear = picture.copy()
    for grid in sorted(set(grids.tolist()), reverse=True):  # the coarsest is on top
        cells = np.clip(np.rint(shape * grid), 1, (width, height)).astype(int).tolist()
        means = cv2.resize(clear, cells, interpolation=cv2.INTER_AREA)
        mosaic = cv2.resize(means, (width, height), interpolation=cv2.INTER_NEAREST)
        for x1, y1, x2, y2 in edges[grids == grid].tolist():
            picture[y1:y2, x1:x2] = mosaic[y1:y2, x1:x2]
            hidden[y1:y2, x1:x2] = BLURRED
