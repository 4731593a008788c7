"""Finds zones and lines that two models feed with one label. Each object then counts twice."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from falconet.config.camera import CameraConfig
from falconet.config.scene import FilterConfig

MAX_NAMED = 3


def double_counting(
    camera: CameraConfig, detected: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, str]]:
    """Each problem, and its fix. `detected` has the labels that each model can give a box."""
    finders: dict[str, dict[str, None]] = defaultdict(dict)
    for model, labels in detected.items():
        for label in map(str.casefold, labels):
            if not camera.filters or any(_takes(f, model, label) for f in camera.filters):
                finders[label][model] = None
    shared = {label: models for label, models in finders.items() if len(models) > 1}
    cases: dict[tuple[str, str], tuple[dict[str, None], dict[str, None]]] = {}
    for key, shape in camera.detection_filters():
        if key[0] not in ("zones", "lines"):
            continue
        for label, models in shared.items():
            if len(feeding := [model for model in models if _takes(shape, model, label)]) > 1:
                shapes, names = cases.setdefault((feeding[0], feeding[1]), ({}, {}))
                shapes[".".join(key)] = names[repr(label)] = None
    for (first, second), (shapes, names) in cases.items():
        yield (
            f"{_some(list(shapes))}: both {first} and {second} detect {_some(list(names))}, "
            "so each such object is counted twice",
            f"set `models: [{first}]` on each such zone or line; "
            f"or, to try {second} out, give it `shadow_of: {first}`",
        )


def _takes(rule: FilterConfig, model: str, label: str) -> bool:
    has_label = not rule.labels or label in map(str.casefold, rule.labels)
    return has_label and (not rule.models or model in rule.models)


def _some(names: Sequence[str]) -> str:
    more = len(names) - MAX_NAMED
    return ", ".join(names[:MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
