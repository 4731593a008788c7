"""What the detection families share: filtering, suppression and the form of a result."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from falconet.models.card import Triple
from falconet.models.families.base import Fit, Floats, Outputs, PictureFamily, Probe
from falconet.models.families.coco import COCO_LABELS
from falconet.models.labels import MAX_LABELS
from falconet.models.subject import View
from falconet.preprocess import nms

Indices = NDArray[np.intp]

AS_THEY_ARE: tuple[Triple, Triple] = (0, 0, 0), (1, 1, 1)
ZERO_TO_ONE: tuple[Triple, Triple] = (0, 0, 0), (255, 255, 255)
NO_SUPPRESSION = 1.0
NUMBERED_CLASSES = 1000  # that `only` can name, where neither outputs nor labels tell how many


class Candidates(NamedTuple):
    boxes: Floats
    """x1, y1, x2, y2 in pixels of the model's input."""
    scores: Floats
    classes: Indices
    extras: Floats | None = None
    """A row of further values for each, which `details` reads."""

    def take(self, which: NDArray[Any]) -> "Candidates":
        extras = None if self.extras is None else self.extras[which]
        return Candidates(self.boxes[which], self.scores[which], self.classes[which], extras)


class Detector(PictureFamily):
    kind = "detections"
    overlap: float
    """Of two boxes of one class that overlap more than this, the weaker goes."""
    usual_labels: ClassVar[Sequence[str]] = COCO_LABELS
    """For a model that has as many classes, and names none."""

    @classmethod
    def fit(cls, probe: Probe) -> Fit:
        return Fit.SHAPES if cls.count_classes(probe) else Fit.NO

    @abstractmethod
    def candidates(self, outputs: Outputs, width: int, height: int) -> Candidates:
        """Everything over the threshold."""

    def details(self, found: Candidates, outputs: Outputs, view: View) -> Iterator[dict[str, Any]]:
        """Further fields for each detection. Only those that are reported get here."""
        return ({} for _ in found.scores)

    def read(self, outputs: Outputs, view: View) -> dict[str, Any]:
        found = self.candidates(outputs, view.width, view.height)
        found = found.take(self._is_wanted(found.classes) & _is_finite(found))
        overlap = self.overlap if self.settings.iou is None else self.settings.iou
        found = found.take(nms(found.boxes, found.scores, overlap, found.classes, self.max_results))
        placed = view.boxes_in_frame(found.boxes)
        # A box that lies wholly in the border has nothing left after clipping.
        visible = np.flatnonzero((placed[:, 2:] > placed[:, :2]).all(axis=1))
        found = found.take(visible)
        rows = zip(
            found.classes.tolist(),
            rounded(found.scores, 4),
            rounded(placed[visible], 1),
            self.details(found, outputs, view),
            strict=True,
        )
        return {
            "detections": [
                {"label": self._label(index), "class_id": index, "score": score, "box": box, **more}
                for index, score, box, more in rows
            ]
        }

    def _is_wanted(self, classes: Indices) -> NDArray[np.bool_]:
        """A model that lists its detections may give a class for which there is no label."""
        wanted = np.full(len(classes), self.settings.only is None)
        labelled = classes < len(self.labels)
        wanted[labelled] = self.wanted[classes[labelled]]
        return wanted

    def _label(self, index: int) -> str:
        return self.labels[index] if index < len(self.labels) else str(index)

    def _default_labels(self, classes: int) -> Sequence[str]:
        if classes == len(self.usual_labels):
            return self.usual_labels
        return super()._default_labels(classes or NUMBERED_CLASSES)


def _is_finite(found: Candidates) -> NDArray[np.bool_]:
    total = found.scores + found.boxes.sum(axis=1)
    finite: NDArray[np.bool_] = np.isfinite(
        total if found.extras is None else total + found.extras.sum(axis=1)
    )
    return finite


def listed(
    boxes: Floats,
    scores: Floats,
    classes: NDArray[Any],
    threshold: float,
    extras: Floats | None = None,
) -> Candidates:
    """From a model that has picked its own detections, and pads them with class -1 or score 0."""
    keep = (scores > threshold) & (classes >= 0) & (classes < MAX_LABELS)
    found = Candidates(boxes, scores, classes, extras).take(keep)
    return found._replace(classes=np.rint(found.classes).astype(np.intp))


def from_centres(centres: Floats, sizes: Floats) -> Floats:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)


def in_pixels(boxes: Floats, width: int, height: int) -> Floats:
    """From fractions of the input."""
    return boxes * np.array([width, height, width, height], np.float32)


def corners(centres: Floats, sizes: Floats, width: int, height: int) -> Floats:
    """From centres and sizes in fractions of the input to corners in its pixels."""
    return in_pixels(from_centres(centres, sizes), width, height)


def rounded(values: NDArray[Any], decimals: int) -> list[Any]:
    """By way of float64, in which a rounded number prints as one."""
    plain: list[Any] = values.astype(float).round(decimals).tolist()
    return plain
