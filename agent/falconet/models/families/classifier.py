"""Whole-picture classifiers: one score for each class."""

import math
from typing import Any

import numpy as np

from falconet.models.families.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Family,
    Outputs,
    Shapes,
    softmax,
)
from falconet.preprocess import Frame, Preprocessor

CROP_FRACTION = 0.875  # ImageNet's custom: resize to 256, take the middle 224


class Classifier(Family):
    expects = "one output [1,classes]"
    default_threshold = 0.0
    default_max_results = 5
    default_size = (224, 224)

    @staticmethod
    def count_classes(outputs: Shapes, size: tuple[int, int]) -> int | None:
        match list(outputs.values()):
            case [(1, classes, *ones)] if classes > 1 and math.prod(ones) == 1:
                return classes
        return None

    def _recipe(self) -> Preprocessor:
        card = self.card
        edge = card.shortest_edge
        size = self.settings.size or card.size or ((edge, edge) if edge else self.default_size)
        mean, std = card.mean or IMAGENET_MEAN, card.std or IMAGENET_STD
        if card.stretch:
            return self._make(size, "rgb", mean, std, fit="stretch")
        fraction = card.crop_fraction or CROP_FRACTION
        return self._make(size, "rgb", mean, std, fit="crop", crop_fraction=fraction)

    def read(self, outputs: Outputs, frame: Frame, prepared: Preprocessor) -> dict[str, Any]:
        (values,) = (output.ravel() for output in outputs.values())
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
