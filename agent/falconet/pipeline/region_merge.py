"""Merges the detections of one frame's regions.

Unlike tiles, regions do not cover the frame, so the rest of an object that a border cuts may be in
none of them. Such a piece is never reported. The next frame's regions hold all of its object.
"""

from collections import defaultdict
from collections.abc import Sequence

from falconet import _core
from falconet.families.inputs import Box
from falconet.pipeline.region_choice import clipped, overlap
from falconet.pipeline.tile_merge import INSIDE, SAME_IOU, Detection, is_cut

MOSTLY_INSIDE = 0.85  # a region that holds this part of an object can detect it whole
SMALL_SHARE = 0.1  # of a region's area; a larger object may be too near to be detected there
# Low, because the whole frame gives a small object a rough box. Neighbours in a crowd stay apart
# all the same: each box pairs with one box of another region.
SAME_OBJECT_IOU = 0.3


def merge_regions(
    regions: Sequence[Box],
    found: Sequence[Sequence[Detection]],
    whole: Box,
    still: Sequence[Detection],
) -> tuple[list[Detection], list[Detection]]:
    """One detection of each object, and the pieces of objects that none has found.

    `found` holds each region's detections. `still` are objects that are known from earlier frames.
    """
    uncut: list[list[Detection]] = [[] for _ in regions]
    pieces: list[Detection] = []
    for region, detections, kept in zip(regions, found, uncut, strict=True):
        for item in detections:
            (pieces if is_cut(item["box"], region, whole) else kept).append(item)
    objects = [*(item for kept in uncut for item in kept), *still]
    unknown = [p for p in pieces if not any(_share(p["box"], o["box"]) > INSIDE for o in objects)]
    if len(regions) == 1:  # this keeps lines of text in reading order
        return _without_parts(uncut[0], regions[0], still), unknown
    if whole in regions:
        close = [region for region in regions if region != whole]
        rough = uncut[regions.index(whole)]
        rough[:] = [d for d in rough if not any(_shows_better(r, d["box"], whole) for r in close)]
    by_label: dict[str, list[Detection]] = defaultdict(list)
    for region, kept in zip(regions, uncut, strict=True):
        _add(_without_parts(kept, region, objects), by_label)
    return best_first([item for items in by_label.values() for item in items]), unknown


def best_first(detections: Sequence[Detection]) -> list[Detection]:
    return sorted(detections, key=lambda item: -item["score"])


def _shows_better(region: Box, box: Box, whole: Box) -> bool:
    """The whole frame may give two distant people one box, which would mislead their tracks."""
    return _area(box) < SMALL_SHARE * _area(region) and not is_cut(box, region, whole)


def _without_parts(
    detections: list[Detection], region: Box, objects: Sequence[Detection]
) -> list[Detection]:
    """A detector may end the box of a piece well before the border."""
    for item in objects:
        if overlap(item["box"], region) and _share(item["box"], region) < MOSTLY_INSIDE:
            visible = clipped(item["box"], region)
            detections = [d for d in detections if not _is_part(d, item["label"], visible)]
    return detections


def _add(detections: Sequence[Detection], by_label: dict[str, list[Detection]]) -> None:
    """Adds one region's detections. Of two that show one object, the better one stays."""
    for label in dict.fromkeys(item["label"] for item in detections):
        new, merged = [item for item in detections if item["label"] == label], by_label[label]
        boxes = [item["box"] for item in new], [item["box"] for item in merged]
        for item, place in zip(new, _core.pair_boxes(*boxes, SAME_OBJECT_IOU), strict=True):
            if place < 0:
                merged.append(item)
            elif item["score"] > merged[place]["score"]:
                merged[place] = item


def _is_part(item: Detection, label: str, visible: Box) -> bool:
    box = item["box"]
    return (
        item["label"] == label and _share(box, visible) > INSIDE and _share(visible, box) > SAME_IOU
    )


def _share(box: Box, other: Box) -> float:
    """The part of a box that lies in the other."""
    return _area(clipped(box, other)) / max(_area(box), 1e-9)


def _area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)
