"""Adds up the messages of one shadow, in limited memory.

As in `falconet tune`, each object that either model finds is one case, and the agreement is the
share of the cases that both find. But two different models have different scores and class numbers,
so only labels and boxes are compared.
"""

import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from falconet.tools.compare.messages import Detection, Findings, ShadowMessage
from falconet.tools.tune.agreement import compare_detections

MIN_FRAMES = 100
MIN_FRAMES_WITH_FINDINGS = 30
COMPARABLE_KINDS = ("detections", "classes", "text", "angle")
PERIOD_SECONDS = 5.0  # at most one frame of each is listed, or all would show the same moment
MAX_LABELS = 1000
MAX_NAMED_LABELS = 5
MAX_NAMES = 256  # of cameras, devices and revisions
MAX_TIMES = 100_000
OTHER_LABELS = "(other)"

Report = dict[str, Any]


@dataclass
class Cases:
    both: int = 0
    only_real: int = 0
    only_shadow: int = 0
    frames: int = 0
    """The frames in which either model found any."""

    @property
    def differences(self) -> int:
        return self.only_real + self.only_shadow

    @property
    def total(self) -> int:
        return self.both + self.differences

    def add_frame(self, parts: Iterable["Cases"]) -> None:
        before = self.total
        for part in parts:
            self.both += part.both
            self.only_real += part.only_real
            self.only_shadow += part.only_shadow
        self.frames += self.total > before

    def report(self) -> Report:
        return {
            "agreement": round(self.both / self.total, 4) if self.total else None,
            "both": self.both,
            "only_real": self.only_real,
            "only_shadow": self.only_shadow,
            "frames_with_findings": self.frames,
            "enough_evidence": self.frames >= MIN_FRAMES_WITH_FINDINGS,
        }


def cases_by_label(real: Findings, shadow: Findings, min_iou: float) -> dict[str, Cases]:
    """For one frame. Labels are compared in any letter case."""
    if real.detections is None or shadow.detections is None:
        ours, theirs = (side.answer and side.answer.casefold() for side in (real, shadow))
        if ours == theirs:
            return {ours: Cases(both=1)} if ours else {}
        answers = {ours: Cases(only_real=1), theirs: Cases(only_shadow=1)}
        return {label: cases for label, cases in answers.items() if label}
    reals, shadows, found = _by_label(real.detections), _by_label(shadow.detections), {}
    for label in reals.keys() | shadows.keys():
        both = sum(compare_detections(reals[label], shadows[label], 0.0, min_iou))
        found[label] = Cases(both, len(reals[label]) - both, len(shadows[label]) - both)
    return found


def _by_label(detections: Sequence[Detection]) -> dict[str, list[dict[str, Any]]]:
    """The best first, and then with all scores and classes made equal."""
    found = defaultdict(list)
    for one in sorted(detections, key=lambda one: -one.score):
        found[one.label.casefold()].append({"box": one.box, "class_id": 0, "score": 1.0})
    return found


class _Speed:
    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=MAX_TIMES)
        self._devices: set[str] = set()

    def add(self, findings: Findings) -> None:
        self._times.append(findings.inference_ms)
        if len(self._devices) < MAX_NAMES:
            self._devices.add(findings.device)

    def report(self) -> Report:
        times = sorted(self._times)
        return {
            "devices": sorted(self._devices),
            "p50_ms": round(statistics.median(times), 2) if times else None,
            "p90_ms": times[int(0.9 * len(times))] if times else None,
        }


class Tally:
    def __init__(self, shadow: str, real: str | None, min_iou: float, top: int) -> None:
        self.shadow, self.real = shadow, real
        self._min_iou, self._top = min_iou, top
        self._kind: str | None = None
        self._frames = self._same_frames = self._skipped = 0
        self._cameras: Counter[str] = Counter()
        self._revisions: set[int] = set()
        self._all = Cases()
        self._labels: dict[str, Cases] = defaultdict(Cases)
        self._speeds = {"real": _Speed(), "shadow": _Speed()}
        self._worst: dict[object, tuple[int, ShadowMessage]] = {}

    def add(self, message: ShadowMessage) -> None:
        self.real, self._kind = message.real.model, message.kind
        self._frames += 1
        self._skipped += message.skipped
        if message.camera in self._cameras or len(self._cameras) < MAX_NAMES:
            self._cameras[message.camera] += 1
        if len(self._revisions) < MAX_NAMES:
            self._revisions.add(message.revision)
        self._speeds["real"].add(message.real)
        self._speeds["shadow"].add(message.shadow)
        found = cases_by_label(message.real, message.shadow, self._min_iou)
        self._all.add_frame(found.values())
        for label, cases in found.items():
            has_room = label in self._labels or len(self._labels) < MAX_LABELS
            self._labels[label[:256] if has_room else OTHER_LABELS].add_frame([cases])
        if differences := sum(cases.differences for cases in found.values()):
            self._rank(differences, message)
        else:
            self._same_frames += 1

    def _rank(self, differences: int, message: ShadowMessage) -> None:
        period = message.frame if message.pts is None else message.pts // PERIOD_SECONDS
        key = message.camera, message.file or period
        if key not in self._worst or differences > self._worst[key][0]:
            self._worst[key] = differences, message
            if len(self._worst) > self._top:
                del self._worst[max(self._worst, key=lambda key: _order(*self._worst[key]))]

    def report(self, problem: str | None = None) -> Report:
        """`problem` is what is known to be wrong with the shadow."""
        is_comparable = self._kind in COMPARABLE_KINDS
        labels = sorted(self._labels.items(), key=lambda item: (-item[1].total, item[0]))
        lack = self._lack_of_evidence()
        return {
            "shadow": self.shadow,
            "real": self.real,
            "kind": self._kind,
            "frames": self._frames,
            "same_frames": self._same_frames if is_comparable else None,
            "skipped": self._skipped,
            "cameras": dict(sorted(self._cameras.items())),
            "revisions": sorted(self._revisions),
            **self._all.report(),
            "enough_evidence": lack is None,
            "warnings": list(filter(None, [problem, lack, *self._warnings()])),
            "labels": {label: cases.report() for label, cases in labels},
            "speed": {side: speed.report() for side, speed in self._speeds.items()},
            "most_different": [
                _frame_report(*entry)
                for entry in sorted(self._worst.values(), key=lambda entry: _order(*entry))
            ],
        }

    def _lack_of_evidence(self) -> str | None:
        if not self._frames:
            return "No evidence: no frame was compared."
        if self._kind not in COMPARABLE_KINDS:
            return f"No evidence: for {self._kind}, only the speed is compared."
        if not self._all.frames:
            return "No evidence: neither model found anything."
        if self._frames < MIN_FRAMES or self._all.frames < MIN_FRAMES_WITH_FINDINGS:
            return (
                f"Too little evidence: {self._frames} frames, of which {self._all.frames} show "
                f"anything. At least {MIN_FRAMES} and {MIN_FRAMES_WITH_FINDINGS} are needed."
            )
        return None

    def _warnings(self) -> Iterable[str]:
        cases = self._all
        one_sided = [
            (label, one)
            for label, one in self._labels.items()
            if one.total in (one.only_real, one.only_shadow)
        ]
        if cases.total and cases.total == cases.only_real:
            yield f"{self.shadow} found nothing at all. Check its threshold, family and labels."
        elif cases.total and cases.total == cases.only_shadow:
            yield f"{self.real} found nothing at all."
        elif cases.total and len(one_sided) == len(self._labels):
            yield "The two models have no label in common. Check their `labels`."
        elif frequent := [n for n, one in one_sided if one.frames >= MIN_FRAMES_WITH_FINDINGS]:
            yield (
                f"Only one model ever finds {', '.join(sorted(frequent)[:MAX_NAMED_LABELS])}, "
                "which lowers the agreement. Check that both have the same `only` and `labels`."
            )
        if len(self._revisions) > 1:
            yield "The config has changed meanwhile, so the figures may mix different models."


def _order(differences: int, message: ShadowMessage) -> tuple[int, str, int]:
    """It does not depend on which camera's message came first."""
    return -differences, message.camera, message.frame


def _frame_report(differences: int, message: ShadowMessage) -> Report:
    seen = {"detections", "classes", "text", "angle"}
    return {
        **message.model_dump(include={"camera", "frame", "time", "pts", "file"}),
        "differences": differences,
        "real": message.real.model_dump(include=seen, exclude_none=True),
        "shadow": message.shadow.model_dump(include=seen, exclude_none=True),
    }
