"""What a family is: how to prepare a model's input, and how to read its output."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from falconet.errors import UnusableModelError
from falconet.models.card import Card, Triple
from falconet.models.ports import PictureInput
from falconet.preprocess import Frame, Preprocessor
from falconet.spelling import suggest

Floats = NDArray[np.float32]
Outputs = Mapping[str, Floats]
Shapes = Mapping[str, tuple[int, ...]]

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


@dataclass(frozen=True)
class Settings:
    """The user's choices; None leaves each to the family."""

    threshold: float | None = None
    only: Sequence[str] | None = None
    max_results: int | None = None
    size: tuple[int, int] | None = None


class Family(ABC):
    expects: ClassVar[str]
    """The outputs that fit, in words, for the message that refuses a model."""
    default_threshold: ClassVar[float]
    default_max_results: ClassVar[int]
    default_size: ClassVar[tuple[int, int]]
    """For a model that takes any size."""

    @staticmethod
    @abstractmethod
    def count_classes(outputs: Shapes, size: tuple[int, int]) -> int | None:
        """None if these outputs, of an input of this size, are not this family's."""

    @abstractmethod
    def read(self, outputs: Outputs, frame: Frame, prepared: Preprocessor) -> dict[str, Any]:
        """The family's part of a result, in plain Python values."""

    @abstractmethod
    def _recipe(self) -> Preprocessor: ...

    def __init__(self, port: PictureInput, classes: int, card: Card, settings: Settings) -> None:
        self.port = port
        self.card = card
        self.settings = settings
        self.labels = card.labels or self._default_labels(classes)
        if len(self.labels) != classes:
            raise UnusableModelError(
                f"the model has {classes} classes, but {len(self.labels)} labels are given for it"
            )
        given = settings.threshold
        self.threshold = self.default_threshold if given is None else given
        self.max_results = settings.max_results or self.default_max_results
        self.wanted = _mask(self.labels, settings.only)
        self._preprocessor = self._recipe()

    def preprocessor(self, frame: Frame) -> Preprocessor:
        return self._preprocessor

    def _default_labels(self, classes: int) -> Sequence[str]:
        return [str(index) for index in range(classes)]

    def _size(self) -> tuple[int, int]:
        return self.settings.size or self.card.size or self.default_size

    def _make(
        self,
        size: tuple[int, int],
        order: Literal["rgb", "bgr"],
        mean: Triple,
        std: Triple,
        **fitting: Any,
    ) -> Preprocessor:
        """Size, layout and type are the model's. One that takes bytes normalises for itself."""
        port = self.port
        if port.dtype == "uint8":
            mean, std = (0, 0, 0), (1, 1, 1)
        if port.channels == 1:
            mean, std = (sum(mean) / 3,) * 3, (sum(std) / 3,) * 3
        width, height = port.sized(*size)
        return Preprocessor(
            width=width,
            height=height,
            order="gray" if port.channels == 1 else order,
            layout=port.layout,
            dtype=port.dtype,
            mean=mean,
            std=std,
            **fitting,
        )


def _mask(labels: Sequence[str], only: Sequence[str] | None) -> NDArray[np.bool_]:
    if only is None:
        return np.ones(len(labels), bool)
    folded = [label.casefold() for label in labels]
    for name in only:
        if name.casefold() not in folded:
            raise UnusableModelError(
                f"only: the model has no label {name!r}; {suggest(name, labels)}"
            )
    wanted = {name.casefold() for name in only}
    return np.array([label in wanted for label in folded])


def softmax(values: Floats) -> Floats:
    powers = np.exp(values - values.max(axis=-1, keepdims=True))
    shares: Floats = powers / powers.sum(axis=-1, keepdims=True)
    return shares
