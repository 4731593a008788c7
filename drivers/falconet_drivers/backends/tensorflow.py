"""TensorFlow SavedModels, on the CPU or an IPU."""

from __future__ import annotations

from typing import ClassVar, Mapping

from ..options import Reader, boolean, whole_number
from .base import Backend


class TensorFlow(Backend):
    sdk = "tensorflow"
    kinds = ("cpu", "ipu")
    formats = ("savedmodel",)
    options: ClassVar[Mapping[str, Reader]] = {
        "num_of_threads": whole_number(1, 1024),
        "half_partials": boolean,
    }
