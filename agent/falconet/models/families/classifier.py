"""Whole-picture classifiers: one score for each class."""

import math
from typing import Any

import numpy as np

from falconet.models.families.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Fit,
    Outputs,
    PictureFamily,
    Probe,
    softmax,
)
from falconet.models.subject import View
from falconet.preprocess import Preprocessor

CROP_FRACTION = 0.875  # ImageNet's custom: resize to 256, take the middle 224


class WholePicture(PictureFamily):
    """Prepares a picture as ImageNet models are used to."""

    def recipe(self) -> Preprocessor:
        card = self.card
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
        return Fit.SHAPES if cls.count_classes(probe) else Fit.NO

    @classmethod
    def count_classes(cls, probe: Probe) -> int | None:
        match list(probe.shapes.values()):
            case [(1, classes, *ones)] if classes > 1 and math.prod(ones) == 1:
                return classes
        return None

    def read(self, outputs: Outputs, view: View) -> dict[str, Any]:
        (values,) = (output.ravel().astype(np.float32, copy=False) for output in outputs.values())
        # Some exports end in a softmax and some stop short of it.
        ready = values.min() >= 0 and abs(values.sum() - 1) < 0.01
        scores = values if ready else softmax(values)
        passed = np.flatnonzero(self.wanted & (scores > self.threshold))
        best = passed[np.argsort(-scores[passed], kind="stable")[: self.max_results]].tolist()
        return {
            "classes": [
                {"label": self.labels[i], "class_id": i, "score": round(float(scores[i]), 4)}
                for i in best
            ]
        }
