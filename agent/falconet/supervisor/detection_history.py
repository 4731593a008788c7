"""What each model has detected in the last half hour, as a few numbers for `stats`.

A rollout must know what is usual for a camera without first watching it for that long. Detections
come in bursts, so a mean is not enough: it also needs the longest time in which a label was rare.
"""

import bisect
import itertools
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from falconet.payloads import Payload
from falconet.pipeline.detection_counter import OTHER_LABELS, DetectionTotals

PAST_SECONDS = 1800.0
BUCKET_SECONDS = 10.0
MIN_BUCKETS = 30  # a short past has shorter buckets
LOW_SHARE = 0.2  # of its mean: below this, a label is in a lull
MIN_MEAN = 0.05  # objects in view; a rarer label says nothing within minutes
BUSY_QUANTILE = 0.9  # the peak would let one crowd hide a model that sees too much
MAX_LABELS = 16  # in one part of a message

_NOTHING = DetectionTotals(0.0, {}, False)


@dataclass
class _Bucket:
    revision: int
    began: float
    seconds: float = 0.0
    labels: Counter[str] = field(default_factory=Counter)


class DetectionHistory:
    """Of one model on one camera."""

    def __init__(self) -> None:
        self.updated = 0.0
        self._totals = _NOTHING
        self._buckets: deque[_Bucket] = deque()
        self._open: _Bucket | None = None
        self._past: Payload = {"seconds": 0, "busy": 0, "labels": {}}
        self._quiet: dict[str, float] = {}
        """How long each label of `_past` has been in its present lull."""

    def update(self, now: float, revision: int, totals: DetectionTotals | None) -> Payload:
        """Takes the pipeline's totals, and returns the `detections` of one `stats` message."""
        before, self._totals, self.updated = self._totals, totals or _NOTHING, now
        if self._totals.seconds < before.seconds:  # a new pipeline process counts from 0
            before = _NOTHING
        seconds = self._totals.seconds - before.seconds
        labels = {
            label: growth
            for label, total in self._totals.labels.items()
            if seconds and (growth := total - before.labels.get(label, 0.0)) > 0
        }
        labels = _most_common(labels)
        if self._totals.is_detector:
            self._remember(now, revision, seconds, labels)
        for label, usual in self._past["labels"].items():
            if labels.get(label, 0.0) > LOW_SHARE * usual["mean"] * seconds:
                self._quiet[label] = 0.0
            else:
                self._quiet[label] = self._quiet.get(label, 0.0) + seconds
        return {
            "seconds": round(seconds, 2),
            "in_view": {label: round(total / seconds, 2) for label, total in labels.items()},
            "past": self._usual() if self._totals.is_detector else None,
        }

    def _usual(self) -> Payload:
        """Without the labels that have already gone, such as a parked car that has left."""
        # `lull` was rounded up by one bucket, and most of that is taken back here.
        margin = 0.6 * self._past["seconds"] / max(1, len(self._buckets))
        labels = {
            label: usual
            for label, usual in self._past["labels"].items()
            if self._quiet[label] <= usual["lull"] - margin
        }
        return self._past | {"labels": labels}

    def _remember(
        self, now: float, revision: int, seconds: float, labels: Mapping[str, float]
    ) -> None:
        buckets, bucket = self._buckets, self._open
        is_new_revision = bucket is None or bucket.revision != revision
        if bucket is None or is_new_revision:
            # After a rollback, what the failed revision saw must not become the usual.
            while buckets and buckets[-1].revision > revision:
                buckets.pop()
                self._quiet.clear()
            self._open = _Bucket(revision, now)  # this interval is partly the other revision's
        else:
            bucket.seconds += seconds
            bucket.labels.update(labels)
            length = min(BUCKET_SECONDS, self._past["seconds"] / MIN_BUCKETS)
            if bucket.seconds <= 0.9 * length:  # intervals are a little longer or shorter
                return
            buckets.append(bucket)
            self._open = _Bucket(revision, now)
        while buckets and buckets[0].began < now - PAST_SECONDS:
            buckets.popleft()
        self._past = _summary(buckets)
        self._quiet = {label: self._quiet.get(label, 0.0) for label in self._past["labels"]}


def _most_common(labels: Mapping[str, float]) -> dict[str, float]:
    ranked = sorted(labels, key=labels.__getitem__, reverse=True)
    kept = {label: labels[label] for label in ranked[:MAX_LABELS]}
    if rest := sum(labels[label] for label in ranked[MAX_LABELS:]):
        kept[OTHER_LABELS] = kept.get(OTHER_LABELS, 0.0) + rest
    return kept


def _summary(buckets: Sequence[_Bucket]) -> Payload:
    lengths, totals = [bucket.seconds for bucket in buckets], Counter[str]()
    for bucket in buckets:
        totals.update(bucket.labels)
    seconds, labels = sum(lengths), {}
    for label, total in totals.most_common(MAX_LABELS):
        if (mean := total / seconds) >= MIN_MEAN and label != OTHER_LABELS:
            excess = [b.labels.get(label, 0) - LOW_SHARE * mean * b.seconds for b in buckets]
            while excess[-1] < 0:  # only a lull that has ended shows that the label returns
                excess.pop()
            # A lull also reaches into the buckets beside it.
            lull = longest_lull(lengths, excess) + seconds / len(lengths)
            labels[label] = {"mean": round(mean, 2), "lull": round(lull, 1)}
    levels = sorted(bucket.labels.total() / bucket.seconds for bucket in buckets) or [0.0]
    busy = levels[int(BUSY_QUANTILE * len(levels))]
    return {"seconds": round(seconds, 1), "busy": round(busy, 2), "labels": labels}


def longest_lull(lengths: Sequence[float], excess: Sequence[float]) -> float:
    """The length of the longest run of buckets whose `excess` has a sum below zero."""
    times = list(itertools.accumulate(lengths, initial=0.0))
    sums = list(itertools.accumulate(excess, initial=0.0))
    highest = list(itertools.accumulate(sums, max))
    starts = (bisect.bisect_right(highest, total, hi=end) for end, total in enumerate(sums))
    return max(times[end] - times[start] for end, start in enumerate(starts))


class DetectionHistories:
    """The history of a removed model is kept for a while, as a rollback may bring it back."""

    def __init__(self) -> None:
        self._histories: dict[tuple[str, str], DetectionHistory] = {}

    def update(
        self, now: float, revision: int, totals: Mapping[tuple[str, str], DetectionTotals | None]
    ) -> dict[tuple[str, str], Payload]:
        """By camera and model."""
        kept = {k: h for k, h in self._histories.items() if h.updated > now - PAST_SECONDS}
        self._histories = kept | {key: DetectionHistory() for key in totals.keys() - kept.keys()}
        return {key: self._histories[key].update(now, revision, totals[key]) for key in totals}
