"""The backends by name, the best first."""

from __future__ import annotations

from .base import Backend
from .onnxruntime import OnnxRuntime
from .openvino import OpenVino

BACKENDS: dict[str, type[Backend]] = {"openvino": OpenVino, "onnxruntime": OnnxRuntime}
