"""The backends by name, the best first."""

from __future__ import annotations

import importlib
import sys
from importlib import metadata

from .base import Backend

ENTRY_POINT_GROUP = "falconet.backends"

BUILT_IN = {
    "openvino": "falconet_drivers.backends.openvino:OpenVino",
    "onnxruntime": "falconet_drivers.backends.onnxruntime:OnnxRuntime",
    "popart": "falconet_drivers.backends.popart:PopArt",
    "paddle": "falconet_drivers.backends.paddle:Paddle",
    "tensorflow": "falconet_drivers.backends.tensorflow:TensorFlow",
}


def _added() -> dict[str, str]:
    if sys.version_info >= (3, 10):
        points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    else:
        points = metadata.entry_points().get(ENTRY_POINT_GROUP, ())
    return {point.name: point.value for point in points}


def backend_names() -> list[str]:
    return list({**BUILT_IN, **_added()})


def backend_class(name: str) -> type[Backend]:
    target = BUILT_IN.get(name) or _added().get(name)
    if target is None:
        raise LookupError(f"no backend named {name} is installed for {sys.executable}")
    module, _, attribute = target.partition(":")
    found: type[Backend] = getattr(importlib.import_module(module), attribute)
    return found
