"""PopART: ONNX on a Graphcore IPU."""

from __future__ import annotations

from typing import ClassVar, Mapping

from ...options import Reader, boolean, one_of, whole_number
from ..base import Backend


class PopArt(Backend):
    sdk = "popart"
    kinds = ("ipu",)
    formats = ("onnx",)
    options: ClassVar[Mapping[str, Reader]] = {
        "precision": one_of("FP32", "FP16"),
        "half_partials": boolean,
        "batches_per_step": whole_number(1, 1024),
    }
