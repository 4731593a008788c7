"""Whether a device's answers agree with a reference."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from falconet.analytics.geometry import overlaps
from falconet.families.base import Outputs
from falconet.families.inputs import ModelInput, Roi
from falconet.preprocess import Frame, Preprocessor
from falconet.tools.doctor.hardware_test.report import CheckResult, Outcome
from falconet.tools.doctor.hardware_test.runs import Answers
from falconet.tools.tune.agreement import (
    SCORE_MARGIN,
    Fields,
    are_same,
    compare_classes,
    compare_detections,
)

CHECK = "answers"
MIN_CASES = 8
MIN_LOOSE_OVERLAP = 0.5
# For a test of the colour order, as shares of the distance between the device and the reference.
# Behind an on-chip NMS, YOLOX-nano gives 0.72 with the wrong order, and 1.69 with the right one.
MAX_SWAPPED_DISTANCE = 0.85
MIN_COLOUR_EFFECT = 0.5  # in a grey scene, only chance decides which order is closer
_LISTED_KINDS = ("detections", "classes")


@dataclass(frozen=True)
class Tolerance:
    min_agreement: float
    """The share of objects or classes."""
    max_error: float
    """Of the outputs; see `_relative_error`."""
    compares_scores: bool


SAME_FILE = Tolerance(0.9, 0.1, True)  # the device may compute in float16
# A compiled file is usually quantised to 8 bits, and may get its picture resized in another way.
OTHER_FILE = Tolerance(0.6, 0.3, False)


def compare(
    ours: Answers,
    reference: Answers,
    inputs: Sequence[ModelInput],
    tolerance: Tolerance,
    source: str,
) -> CheckResult:
    """`source` says where the reference comes from."""
    error, kind = _relative_error(ours, reference), ours.family.kind
    is_close = error is not None and error <= tolerance.max_error
    if kind in _LISTED_KINDS and kind == reference.family.kind:
        pairs = zip(_results(ours, inputs), _results(reference, inputs), strict=True)
        threshold = max(ours.family.threshold, reference.family.threshold)
        strict = compare_detections if kind == "detections" else compare_classes
        match = strict if tolerance.compares_scores else _compare_loosely
        cases = [case for a, b in pairs for case in match(a, b, threshold)]
        if len(cases) >= MIN_CASES:
            share, least = sum(cases) / len(cases), tolerance.min_agreement
            text = f"{sum(cases)} of {len(cases)} {kind} agree with {source}; {least:.0%} must"
            return CheckResult(CHECK, _outcome(share >= least), text, {"agreement": share})
        if not is_close:  # that proves no fault: weak candidates come in any order
            text = (
                f"the pictures give {len(cases)} {kind} to compare, but {MIN_CASES} are needed; "
                "give --pictures in which the model finds more"
            )
            return CheckResult(CHECK, "unproven", text)
    if error is None:
        text = f"the outputs have other shapes than on {source}, so they cannot be compared"
        return CheckResult(CHECK, "unproven", text)
    if not np.isfinite(error):
        return CheckResult(CHECK, "failed", "the outputs have NaN or infinity")
    text = (
        f"the outputs differ by {error:.2%} from {source}; the limit is {tolerance.max_error:.0%}"
    )
    return CheckResult(CHECK, _outcome(is_close), text, {"error": error})


def is_repeated(
    first: Answers, inputs: Sequence[ModelInput], position: int, outputs: Outputs
) -> bool:
    """Whether the worker gave its first answer again. A GPU may round differently each time."""
    before, now = (Answers(first.family, [one]) for one in (first.outputs[position], outputs))
    if are_same(before.outputs, now.outputs):
        return True
    error = _relative_error(now, before)
    if error is not None and error <= SAME_FILE.max_error:
        return True
    # In a list of boxes, weak candidates come in any order.
    given = inputs[position : position + 1]
    if first.family.kind != "detections":
        return False
    (a,), (b,) = _results(now, given), _results(before, given)
    return all(compare_detections(a, b, first.family.threshold))


def with_swapped_colours(picture: Roi) -> Roi:
    frame = picture.frame
    as_rgb = Preprocessor(frame.width, frame.height, layout="nhwc", dtype="uint8")(frame)[0]
    return replace(picture, frame=Frame.bgr(as_rgb).with_pixel_aspect(frame.pixel_aspect))


def has_swapped_colours(
    ours: Answers, reference: Answers, swapped: Answers, inputs: Sequence[ModelInput]
) -> bool:
    """`swapped` is the reference for pictures with red and blue swapped.

    A detector finds most objects in either order, so the limits alone do not show this mistake.
    """
    has_lists = ours.family.kind in _LISTED_KINDS and ours.family.kind == reference.family.kind

    def distance(a: Answers, b: Answers) -> float:
        if has_lists:
            return _score_distance(_results(a, inputs), _results(b, inputs))
        return _relative_error(a, b) or 0.0

    usual = distance(ours, reference)
    is_closer = distance(ours, swapped) < MAX_SWAPPED_DISTANCE * usual
    return is_closer and distance(swapped, reference) > MIN_COLOUR_EFFECT * usual


def describe(answers: Answers, inputs: Sequence[ModelInput]) -> str:
    """What the model found, for the owner to judge where there is no reference."""
    if answers.family.kind not in _LISTED_KINDS:
        return f"it answered for {len(inputs)} inputs"
    most = 1 if answers.family.kind == "classes" else None
    labels = Counter(
        one["label"]
        for found in _results(answers, inputs)
        for one in found[:most]
        if one["score"] > answers.family.threshold
    )
    listed = ", ".join(f"{count} {label}" for label, count in labels.most_common(5))
    return f"in {len(inputs)} inputs it found {listed or 'nothing'}"


def _compare_loosely(
    ours: Sequence[Fields], theirs: Sequence[Fields], threshold: float
) -> list[bool]:
    """For each object or winning class over the threshold, whether the other has it at all."""
    return [
        bool(_partners(one, others))
        for found, others in ((ours, theirs), (theirs, ours))
        for rank, one in enumerate(found)
        if one["score"] > threshold and ("box" in one or rank == 0)
    ]


def _partners(one: Fields, others: Sequence[Fields]) -> list[Fields]:
    """Those of its class, and in its place if it has a box."""
    alike = [other for other in others if other["class_id"] == one["class_id"]]
    if not alike or "box" not in one:
        return alike
    (shared,) = overlaps([one["box"]], [other["box"] for other in alike])
    return list(compress(alike, shared >= MIN_LOOSE_OVERLAP))


def _score_distance(ours: Sequence[Sequence[Fields]], theirs: Sequence[Sequence[Fields]]) -> float:
    """The sum of the score differences. An object without a partner counts with its whole score."""
    total = 0.0
    for pair in zip(ours, theirs, strict=True):
        for found, others in (pair, pair[::-1]):
            for one in found:
                gaps = [abs(one["score"] - other["score"]) for other in _partners(one, others)]
                total += min(gaps, default=one["score"])
    return total


def _outcome(is_good: bool) -> Outcome:
    return "passed" if is_good else "failed"


def _results(answers: Answers, inputs: Sequence[ModelInput]) -> list[list[Fields]]:
    """With a lower threshold, or a score close to the threshold would count as a lost object."""
    family = answers.family
    settings = replace(family.settings, threshold=max(0.0, family.threshold - SCORE_MARGIN))
    lenient = type(family)(family.probe, settings)
    with np.errstate(all="ignore"):
        return [
            lenient.postprocess(outputs, lenient.preprocess(given))[family.kind]
            for given, outputs in zip(inputs, answers.outputs, strict=True)
        ]


def _relative_error(ours: Answers, reference: Answers) -> float | None:
    """That of the worst output. None if the shapes differ.

    It is relative to how much the output changes between the inputs. So a device that ignores its
    input has an error of 100% or more, however large the constant part of the output is.
    """
    theirs_by_output, errors = _by_output(reference), []
    ours_by_output = _by_output(ours)
    if [[a.shape for a in each] for each in ours_by_output] != [
        [a.shape for a in each] for each in theirs_by_output
    ]:
        return None
    for found, expected in zip(ours_by_output, theirs_by_output, strict=True):
        a, b = (np.concatenate([one.ravel() for one in each]) for each in (found, expected))
        has_one_shape = len({one.shape for one in expected}) == 1
        change = np.linalg.norm(expected - np.mean(expected, axis=0)) if has_one_shape else 0
        errors.append(np.linalg.norm(a - b) / (change or np.linalg.norm(b) or 1))
    return float(np.max(errors))


def _by_output(answers: Answers) -> list[list[NDArray[np.float64]]]:
    """For each output, its real values for each input. The names may differ between files."""
    scales = answers.family.probe.quantization
    return [
        [
            (scales[name].dequantize(one[name]) if name in scales else one[name]).astype(float)
            for one in answers.outputs
        ]
        for name in answers.outputs[0]
    ]
