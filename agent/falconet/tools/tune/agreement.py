"""Whether two ways to run a model give the same results."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from falconet.analytics.geometry import overlaps
from falconet.families.base import Family, Outputs
from falconet.families.inputs import ModelInput

ROUNDING = 1e-3  # absolute and relative; the backends differ by about 1e-6
MAX_ROW_LENGTH = 7  # of a list of boxes, with score, class and picture
SCORE_MARGIN = 0.1
MIN_OVERLAP = 0.7
MIN_COSINE = 0.995
MIN_CASES = 16

Fields = dict[str, Any]


def are_same(ours: Sequence[Outputs], theirs: Sequence[Outputs]) -> bool:
    """Compares raw outputs, which an empty scene has too. `theirs` may repeat the inputs."""
    return all(
        a.keys() == b.keys() and all(_is_close(a[name], b[name]) for name in a)
        for a, b in zip(itertools.cycle(ours), theirs)
    )


def _is_close(ours: Any, theirs: Any) -> bool:
    if ours.shape != theirs.shape:
        return False
    ours, theirs = ours.astype(float), theirs.astype(float)
    pairs = [(ours, theirs)]
    if ours.ndim > 1 and ours.shape[-1] <= MAX_ROW_LENGTH:  # two boxes that tie may change places
        pairs.append((np.sort(ours, axis=-2), np.sort(theirs, axis=-2)))
    return any(np.allclose(*pair, ROUNDING, ROUNDING, equal_nan=True) for pair in pairs)


def agreement(
    family: Family[Any, Any],
    inputs: Sequence[ModelInput],
    ours: Sequence[Outputs],
    theirs: Sequence[Outputs],
) -> list[bool]:
    """For each thing that either would publish, whether the other finds it too."""
    # Use a lower threshold, or a score close to the threshold would count as a lost object.
    lower = replace(family.settings, threshold=max(0.0, family.threshold - SCORE_MARGIN))
    lenient = type(family)(family.probe, lower)
    cases: list[bool] = []
    for given, *outputs in zip(inputs, ours, theirs, strict=False):
        with np.errstate(all="ignore"):
            a, b = (lenient.postprocess(one, lenient.preprocess(given)) for one in outputs)
            if family.kind == "detections":
                cases += compare_detections(a["detections"], b["detections"], family.threshold)
            elif family.kind == "classes":
                cases += compare_classes(a["classes"], b["classes"], family.threshold)
            elif family.kind in ("text", "angle"):
                values = {a[family.kind], b[family.kind]}
                cases += [] if values == {""} else [len(values) == 1]
            else:
                cases.append(_have_same_direction(*outputs))
    return cases


def _are_alike(a: Fields, b: Fields) -> bool:
    return bool(a["class_id"] == b["class_id"] and abs(a["score"] - b["score"]) <= SCORE_MARGIN)


def compare_detections(
    ours: Sequence[Fields],
    theirs: Sequence[Fields],
    threshold: float,
    min_overlap: float = MIN_OVERLAP,
) -> list[bool]:
    """One case for each object that either side has over the threshold."""
    cases, unpaired = [], dict(enumerate(theirs))
    for one in ours:
        alike = [n for n, other in unpaired.items() if _are_alike(one, other)]
        shared = overlaps([one["box"]], [theirs[n]["box"] for n in alike])[0] if alike else [0]
        partner = unpaired.pop(alike[np.argmax(shared)]) if max(shared) >= min_overlap else None
        if max(one["score"], partner["score"] if partner else 0) > threshold:
            cases.append(partner is not None)
    return cases + [False for other in unpaired.values() if other["score"] > threshold]


def compare_classes(
    ours: Sequence[Fields], theirs: Sequence[Fields], threshold: float
) -> list[bool]:
    """One case, if either has a winner over the threshold."""
    winners = [found[0] for found in (ours, theirs) if found]
    if not any(winner["score"] > threshold for winner in winners):
        return []
    return [len(winners) == 2 and _are_alike(*winners)]


def _have_same_direction(ours: Outputs, theirs: Outputs) -> bool:
    for name, array in ours.items():
        a, b = array.astype(float).ravel(), theirs[name].astype(float).ravel()
        if a.shape != b.shape or not a @ b >= MIN_COSINE * np.linalg.norm(a) * np.linalg.norm(b):
            return False
    return True
