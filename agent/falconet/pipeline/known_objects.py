"""What a detector has found in earlier frames, so that regions need not cover what stands still.

An object is still when it was detected several times at one place, and the brightness cells under
its box have stayed the same. A frame that does not look at it then repeats its last detection, with
`from_frame`. That ends at once when the cells change. This needs no tracker.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from falconet import _core
from falconet.analytics.motion_map import COLUMNS, ROWS, Luma, cells_under
from falconet.families.inputs import Box
from falconet.pipeline.region_choice import contains
from falconet.pipeline.region_merge import SAME_OBJECT_IOU
from falconet.pipeline.tile_merge import Detection
from falconet.video.metadata import FrameMeta

MAX_OBJECTS = 256
STILL_RADIUS = 0.25  # of the box's width and height
STILL_SECONDS = 0.5
STILL_DETECTIONS = 3
CHANGED_SHARE = 0.1  # of the squares of cells under a box
SEARCH_SECONDS = 1.0  # how long regions still cover the place of an object that was missed
MAX_MISSES = 3  # in a row; then a still object is no longer repeated
# A still object is checked again after as long as it has stood, within these limits.
MIN_CHECK_SECONDS, MAX_CHECK_SECONDS = 2.0, 30.0
SAME_DETAIL = 1.2  # a region with up to this much more reduction should find an object again

_ALL_CELLS = np.ones(ROWS * COLUMNS, np.uint8)


class AnalysedRegion(NamedTuple):
    box: Box
    reduction: float
    """If the pixels come from a substream, it is at least that stream's own reduction."""


@dataclass(eq=False)
class KnownObject:
    detection: Detection
    """The latest one, as are `frame`, `seen` and `reduction`."""
    frame: int
    seen: float
    reduction: float
    since: float
    """When it was first detected at this place. `place`, `cells` and `luma` are from then."""
    place: Box
    cells: tuple[slice, slice]
    luma: Luma
    detections: int = 1
    misses: int = 0

    @property
    def box(self) -> Box:
        x1, y1, x2, y2 = self.detection["box"]
        return x1, y1, x2, y2

    @property
    def is_still(self) -> bool:
        return self.detections >= STILL_DETECTIONS and self.seen - self.since >= STILL_SECONDS

    @property
    def next_check(self) -> float:
        if self.misses:
            return self.seen
        return self.seen + min(max(self.seen - self.since, MIN_CHECK_SECONDS), MAX_CHECK_SECONDS)

    def is_at_place(self, box: Box) -> bool:
        x1, y1, x2, y2 = self.place
        across, down = box[0] + box[2] - x1 - x2, box[1] + box[3] - y1 - y2
        radius = 2 * STILL_RADIUS
        return abs(across) <= radius * (x2 - x1) and abs(down) <= radius * (y2 - y1)

    def should_be_found(self, regions: Sequence[AnalysedRegion]) -> bool:
        """The whole frame may be too coarse to show an object that a close region has found."""
        box, limit = self.box, SAME_DETAIL * self.reduction
        return any(region.reduction <= limit and contains(region.box, box) for region in regions)


class KnownObjects:
    def __init__(self, area: Box, threshold: int) -> None:
        """`area` is what the brightness cells cover, and `threshold` is that of motion."""
        self._area = area
        # Lower than for motion: an error here costs one look, but keeps no box that is wrong.
        self._threshold = threshold * 2 // 3
        self._objects: list[KnownObject] = []

    def split(self, luma: Luma) -> tuple[list[KnownObject], list[KnownObject]]:
        """Those that are still in this frame, and the others, which a region must cover."""
        still: list[KnownObject] = []
        others: list[KnownObject] = []
        for known in self._objects:
            (still if known.is_still and self._is_unchanged(known, luma) else others).append(known)
        return still, others

    def update(
        self,
        found: Sequence[Detection],
        regions: Sequence[AnalysedRegion],
        checked: Sequence[KnownObject],
        luma: Luma,
        meta: FrameMeta,
    ) -> list[Detection]:
        """Takes a frame's detections, in frame order. Returns the earlier ones to repeat.

        `checked` are the still objects that got a region of their own.
        """
        before, now = self._objects, meta.scene_time
        found = found[:MAX_OBJECTS]
        boxes = [detection["box"] for detection in found], [known.box for known in before]
        places = _core.pair_boxes(*boxes, SAME_OBJECT_IOU)
        unmatched = dict(enumerate(before))
        objects, repeated = [], []
        for detection, place in zip(found, places, strict=True):
            box = detection["box"]
            reduction = min(
                (region.reduction for region in regions if contains(region.box, box)),
                default=regions[0].reduction,
            )
            known = unmatched.pop(place, None)
            if known and known.is_at_place(box) and self._is_unchanged(known, luma):
                known.detection, known.frame, known.seen = detection, meta.number, now
                known.reduction, known.detections, known.misses = reduction, known.detections + 1, 0
            else:
                cells = cells_under(box, self._area)
                patch = luma[cells].copy()
                known = KnownObject(detection, meta.number, now, reduction, now, box, cells, patch)
            objects.append(known)
        for known in unmatched.values():
            is_unchanged = self._is_unchanged(known, luma)
            if known.is_still and is_unchanged:
                known.misses += known in checked or known.should_be_found(regions)
                if known.misses <= MAX_MISSES:
                    repeated.append(known.detection | {"from_frame": known.frame})
                    objects.append(known)
            elif known.is_still:
                # It may be hidden, or the light may have changed. No motion would lead back to it.
                known.detections, known.misses, known.seen = 0, 1, now
                objects.append(known)
            elif is_unchanged or not known.detections:
                known.misses += 1
                if known.misses <= MAX_MISSES or 0 <= now - known.seen < SEARCH_SECONDS:
                    objects.append(known)
        self._objects = objects[:MAX_OBJECTS]
        return repeated

    def _is_unchanged(self, known: KnownObject, luma: Luma) -> bool:
        # The core takes packed arrays much sooner than views.
        now, before = luma[known.cells].copy(), known.luma
        watched = _ALL_CELLS[: before.size].reshape(before.shape)
        changed = _core.changed_squares(now, before, watched, self._threshold)
        return changed <= CHANGED_SHARE * before.size
