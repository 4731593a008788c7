"""Whole-picture classifiers: one score for each class."""

import math
from typing import Any

import numpy as np

from falconet.models.families import ultralytics
from falconet.models.families.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Fit,
    Floats,
    Outputs,
    PictureFamily,
    Probe,
    softmax,
)
from falconet.models.families.detector import ZERO_TO_ONE
from falconet.models.families.listings import Row
from falconet.models.subject import View
from falconet.preprocess import Preprocessor

CROP_FRACTION = 0.875  # ImageNet's custom: resize to 256, take the middle 224
MANY_CLASSES = 16  # so many logits are never all from 0 to 1
QUANTIZATION_STEP = 1 / 256


def _are_probabilities(values: Floats) -> bool:
    """Some exports end in a softmax or in sigmoids, and some stop short of that.

    A quantised softmax does not add up to 1, as each class is rounded.
    """
    if values.min() < 0 or values.max() > 1 + QUANTIZATION_STEP:
        return False
    margin = max(0.01, len(values) * QUANTIZATION_STEP)
    return len(values) >= MANY_CLASSES or bool(abs(values.sum() - 1) < margin)


def _is_something_else(probe: Probe) -> bool:
    """A vector of length 1, or a list that happens to hold one detection."""
    if probe.outputs is None:
        return False
    (values,) = probe.outputs.values()
    is_vector = values.size >= MANY_CLASSES and values.min() < 0
    if is_vector and abs(np.linalg.norm(values) - 1) < 1e-3:
        return True
    return any(row.is_shown_by(probe) for row in Row)


class WholePicture(PictureFamily):
    """Prepares a picture as ImageNet models are used to."""

    refuses_nan = True

    def recipe(self) -> Preprocessor:
        card = self.card
        if ultralytics.task(card):  # the largest middle part, and no mean
            size = self.settings.size or ultralytics.size(card) or self.default_size
            return self.preparing(size, "rgb", *ZERO_TO_ONE, fit="crop", crop_fraction=1.0)
        edge = card.shortest_edge
        size = self.settings.size or card.size or ((edge, edge) if edge else self.default_size)
        mean, std = card.mean or IMAGENET_MEAN, card.std or IMAGENET_STD
        if card.stretch:
            return self.preparing(size, "rgb", mean, std, fit="stretch")
        fraction = card.crop_fraction or CROP_FRACTION
        return self.preparing(size, "rgb", mean, std, fit="crop", crop_fraction=fraction)


class Classifier(WholePicture):
    kind = "classes"
    expects = "one output [1,classes]"
    default_max_results = 5

    @classmethod
    def fit(cls, probe: Probe) -> Fit:
        task = ultralytics.task(probe.card)
        if not cls.count_classes(probe) or task not in (None, "classify"):
            return Fit.NO
        if task:
            return Fit.DECLARED
        return Fit.IF_NAMED if _is_something_else(probe) else Fit.SHAPES

    @classmethod
    def count_classes(cls, probe: Probe) -> int | None:
        match list(probe.shapes.values()):
            case [(1, classes, *ones)] if classes > 1 and math.prod(ones) == 1:
                return classes
        return None

    def read(self, outputs: Outputs, view: View) -> dict[str, Any]:
        (values,) = (output.ravel().astype(np.float32, copy=False) for output in outputs.values())
        scores = values.clip(max=1) if _are_probabilities(values) else softmax(values)
        passed = np.flatnonzero(self.wanted & (scores > self.threshold))
        best = passed[np.argsort(-scores[passed], kind="stable")[: self.max_results]].tolist()
        return {
            "classes": [
                {"label": self.labels[i], "class_id": i, "score": round(float(scores[i]), 4)}
                for i in best
            ]
        }
