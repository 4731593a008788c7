"""Paddle Inference, on the CPU or an IPU."""

from __future__ import annotations

from typing import ClassVar, Mapping

from ..options import Reader, boolean, one_of, whole_number
from .base import Backend


class Paddle(Backend):
    sdk = "paddle"
    kinds = ("cpu", "ipu")
    formats = ("paddle",)
    options: ClassVar[Mapping[str, Reader]] = {
        "num_of_threads": whole_number(1, 1024),
        "precision": one_of("FP32", "FP16"),
        "half_partials": boolean,
    }
