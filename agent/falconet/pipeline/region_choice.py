"""Chooses the regions of one frame: as few as will show each object large enough to be detected.

A region has the shape of the model's input. Its *reduction* is how much it is shrunk to fit: at 2,
it is twice as wide as the input. An object's *size* is the square root of its box's area.

One region for each object would give the most detail, but detail beyond a certain size finds no
more objects. So regions are joined for as long as the smallest object in them stays large enough.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from falconet import _core
from falconet.families.base import ImageFamily
from falconet.families.inputs import Box, Roi
from falconet.inference.client import SlotLease
from falconet.pipeline.tile_merge import EDGE

# Sizes in pixels of the model's input.
MIN_SIZE = 18.0  # a further inference is worth its cost to keep an object above this size
GOOD_SIZE = 48.0  # above this size, a closer look gains nothing, and may cut the object

FREE_REDUCTION = 1.8  # regions are joined up to this reduction, however small their objects are
MIN_GAIN = 1.5  # a region must magnify this much more than the whole frame does
MARGIN = 0.4  # around an object, in its sizes: for its next step, and for the model's context


class Target(NamedTuple):
    """Something that a region must hold."""

    box: Box
    size: float
    """Of the object that is expected there, which may be larger than a box of motion."""


@dataclass(frozen=True)
class RegionGeometry:
    """How one model's input relates to one camera's frames."""

    whole: Box
    """The frame, or its `crop`."""
    input_width: float
    input_height: float
    """In pixels of the frame, which may not be square."""
    pixel_size: float
    """The size of one pixel of the frame, in pixels of the input, at a reduction of 1."""

    @classmethod
    def of(cls, lease: SlotLease, whole: Roi) -> Self:
        """A model that takes any size gets regions of the size that it gives to the whole frame."""
        assert whole.box
        width, height = lease.family.probe.size
        if isinstance(lease.family, ImageFamily):
            preprocessor = lease.family.preprocessor(whole)
            width, height = preprocessor.width, preprocessor.height
        across, down = Roi(whole.frame, (0, 0, 1, 1)).size
        return cls(whole.box, width / across, height / down, math.sqrt(across * down))

    def reduction(self, region: Box) -> float:
        x1, y1, x2, y2 = region
        return max((x2 - x1) / self.input_width, (y2 - y1) / self.input_height)

    def target(self, box: Box) -> Target:
        x1, y1, x2, y2 = box
        return Target(box, math.sqrt(max(x2 - x1, 1) * max(y2 - y1, 1)) * self.pixel_size)

    def choose(self, targets: Sequence[Target], budget: int, with_whole: bool) -> list[Box]:
        """At most `budget` regions that hold all the targets. The whole frame, if any, is first."""
        whole = self.reduction(self.whole)
        small = []
        if whole > MIN_GAIN * FREE_REDUCTION:
            small = [target for target in targets if MIN_GAIN * target.size < MIN_SIZE * whole]
        if targets and not with_whole and (small or self._gains_from_one_region(targets)):
            regions = self._cover(targets, budget if small else 1)
            if self.whole not in regions:
                return regions
        if not small or budget == 1:
            return [self.whole]
        return list(dict.fromkeys([self.whole, *self._cover(small, budget - 1)]))

    def _gains_from_one_region(self, targets: Sequence[Target]) -> bool:
        """Near objects are best seen whole, also when their shadows give small areas of motion."""
        boxes, sizes = zip(*targets, strict=True)
        x1, y1, x2, y2 = zip(*boxes, strict=True)
        bounds = clipped((min(x1), min(y1), max(x2), max(y2)), self.whole)
        needed = max(MIN_GAIN * self.reduction(bounds), float(max(sizes)) / GOOD_SIZE)
        return needed <= self.reduction(self.whole)

    def _cover(self, targets: Sequence[Target], budget: int) -> list[Box]:
        boxes = [self._with_margin(target) for target in targets]
        groups = _core.group_boxes(
            boxes, [_max_reduction(target.size) for target in targets], budget
        )
        return [self._region(box, min(targets[n].size for n in members)) for box, members in groups]

    def _with_margin(self, target: Target) -> Box:
        """In inputs, so that a region is a square whose side is its reduction."""
        (x1, y1, x2, y2), (left, top, right, bottom) = target.box, self.whole
        margin = MARGIN * target.size / self.pixel_size
        return (
            max(x1 - margin, left) / self.input_width,
            max(y1 - margin, top) / self.input_height,
            min(x2 + margin, right) / self.input_width,
            min(y2 + margin, bottom) / self.input_height,
        )

    def _region(self, box: Box, smallest: float) -> Box:
        x1, y1, x2, y2 = box
        side = max(x2 - x1, y2 - y1) / (1 - 2 * EDGE)  # a box within EDGE would count as cut
        reduction = max(side, smallest / GOOD_SIZE, 1)
        if MIN_GAIN * reduction > self.reduction(self.whole):
            return self.whole
        width, height = self.input_width, self.input_height
        left, right = _span((x1 + x2) / 2 * width, reduction * width, *self.whole[::2])
        top, bottom = _span((y1 + y2) / 2 * height, reduction * height, *self.whole[1::2])
        return left, top, right, bottom


def _max_reduction(size: float) -> float:
    return max(size / MIN_SIZE, FREE_REDUCTION)


def _span(centre: float, length: float, first: float, last: float) -> tuple[float, float]:
    """In whole pixels, and moved or shortened to lie between `first` and `last`."""
    length = min(math.ceil(length), last - first)
    start = max(first, min(round(centre - length / 2), last - length))
    return start, start + length


def contains(outer: Box, inner: Box) -> bool:
    return (
        outer[0] <= inner[0]
        and outer[1] <= inner[1]
        and inner[2] <= outer[2]
        and inner[3] <= outer[3]
    )


def overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def clipped(a: Box, b: Box) -> Box:
    return max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])
