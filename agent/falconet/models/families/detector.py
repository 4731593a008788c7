"""What the detection families share: filtering, suppression and the form of a result."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from falconet.models.families.base import Fit, Floats, Outputs, PictureFamily, Probe
from falconet.models.families.coco import COCO_LABELS
from falconet.models.subject import View
from falconet.preprocess import nms


class Candidates(NamedTuple):
    boxes: Floats
    """x1, y1, x2, y2 in pixels of the model's input."""
    scores: Floats
    classes: NDArray[np.intp]


class Detector(PictureFamily):
    kind = "detections"
    overlap: ClassVar[float]
    """Of two boxes of one class that overlap more than this, the weaker goes."""

    @classmethod
    def fit(cls, probe: Probe) -> Fit:
        return Fit.SHAPES if cls.count_classes(probe) else Fit.NO

    @abstractmethod
    def candidates(self, outputs: Outputs, width: int, height: int) -> Candidates:
        """Everything over the threshold."""

    def read(self, outputs: Outputs, view: View) -> dict[str, Any]:
        found = self.candidates(outputs, view.width, view.height)
        keep = self.wanted[found.classes] & np.isfinite(found.scores + found.boxes.sum(axis=1))
        boxes, scores, classes = (part[keep] for part in found)
        scores = scores.astype(np.float32)
        boxes = boxes.astype(np.float32)
        best = nms(boxes, scores, self.overlap, classes, self.max_results)
        placed = view.boxes_in_frame(boxes[best])
        rows = zip(
            classes[best].tolist(),
            scores[best].astype(float).round(4).tolist(),
            placed.astype(float).round(1).tolist(),
            strict=True,
        )
        return {
            "detections": [
                {"label": self.labels[index], "class_id": index, "score": score, "box": box}
                for index, score, box in rows
            ]
        }

    def _default_labels(self, classes: int) -> Sequence[str]:
        return COCO_LABELS if classes == len(COCO_LABELS) else super()._default_labels(classes)


def corners(centres: Floats, sizes: Floats, width: int, height: int) -> Floats:
    """From centres and sizes in fractions of the input to corners in its pixels."""
    scale = np.array([width, height, width, height], np.float32)
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1) * scale
