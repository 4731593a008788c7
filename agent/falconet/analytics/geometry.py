"""Bounding boxes. The geometry of zones, lines and masks is in the core."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from falconet.families.inputs import Box


def overlaps(some: Sequence[Box], others: Sequence[Box]) -> NDArray[np.float64]:
    """The intersection over union (IoU) of every pair."""
    a, b = np.array(some).T[:, :, None], np.array(others).T
    wide = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    shared = wide * np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    result: NDArray[np.float64] = shared / (areas - shared)
    return result
