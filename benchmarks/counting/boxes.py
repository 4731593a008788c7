"""Compares the boxes of two runs, for footage that has no truth."""

from typing import Any, NamedTuple

SAME_IOU = 0.5
INSIDE = 0.7

Box = tuple[float, float, float, float]
Results = list[dict[str, Any]]


class BoxAgreement(NamedTuple):
    reference: int
    kept: int
    """The reference's boxes that the run has too."""
    pieces: int
    """Further boxes inside one of the reference's: its object was cut or doubled."""

    def __str__(self) -> str:
        return f"{self.kept}/{self.reference} boxes kept, {self.pieces} pieces"


def compare_boxes(reference: Results, results: Results, least_height: float = 0) -> BoxAgreement:
    """Only the reference's boxes of at least `least_height` pixels are compared."""
    found = {result["frame"]: result["detections"] for result in results}
    total = kept = pieces = 0
    for result in reference:
        free = [detection["box"] for detection in found.get(result["frame"], [])]
        large = []
        for box in (detection["box"] for detection in result["detections"]):
            same = [other for other in free if iou(box, other) >= SAME_IOU]
            if same:
                free.remove(max(same, key=lambda other: iou(box, other)))
            if box[3] - box[1] >= least_height:
                large.append(box)
                kept += bool(same)
        total += len(large)
        pieces += sum(any(shared_area(b, box) > INSIDE * area_of(b) for box in large) for b in free)
    return BoxAgreement(total, kept, pieces)


def area_of(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def shared_area(a: Box, b: Box) -> float:
    return area_of((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a: Box, b: Box) -> float:
    return shared_area(a, b) / (area_of(a) + area_of(b) - shared_area(a, b))
