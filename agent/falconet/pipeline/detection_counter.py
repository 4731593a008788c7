"""Counts what one model detects on one camera, for `stats`.

A result counts until the next one, so the totals do not depend on `fps` or `motion`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from falconet.spelling import repair_unicode

MAX_HOLD_SECONDS = 30.0  # after a longer pause, the camera or the model was probably down
MAX_LABELS = 256
MAX_LABEL_CHARACTERS = 64
OTHER_LABELS = "(other)"


class DetectionTotals(NamedTuple):
    seconds: float
    """The time that the results cover."""
    labels: Mapping[str, float]
    """Object-seconds: two people for three seconds are six."""
    is_detector: bool


class DetectionCounter:
    """One thread at a time may call `add`. Any thread may call `totals`."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._labels: dict[str, float] = {}
        self._is_detector = False
        self._held: Sequence[Any] = ()
        self._held_since = 0.0
        self._revision: int | None = None

    def add(self, now: float, revision: int, detections: Sequence[Any] | None) -> None:
        # What the old config saw must not count for the new one.
        if revision == self._revision and now > self._held_since:
            seconds, labels = min(now - self._held_since, MAX_HOLD_SECONDS), self._labels
            self._seconds += seconds
            for detection in self._held:
                label = str(detection.get("label"))[:MAX_LABEL_CHARACTERS]
                if label not in labels:
                    label = repair_unicode(label)[0]  # as the results on the broker have it
                if label not in labels and len(labels) >= MAX_LABELS:
                    label = OTHER_LABELS
                labels[label] = labels.get(label, 0.0) + seconds
        self._is_detector |= detections is not None
        self._held, self._held_since, self._revision = detections or (), now, revision

    def totals(self) -> DetectionTotals:
        return DetectionTotals(self._seconds, self._labels.copy(), self._is_detector)
