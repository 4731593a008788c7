"""Ports whose integers stand for real numbers: real = (integer - zero point) * scale."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .protocol import Message


@dataclass(frozen=True)
class Quantization:
    dtype: str
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    """Both hold one value, or one for each index of `axis`."""
    axis: int = 0

    def __post_init__(self) -> None:
        paired = self.scales and len(self.scales) == len(self.zero_points)
        if not (paired and all(math.isfinite(scale) and scale > 0 for scale in self.scales)):
            raise ValueError("a quantised port needs a scale above 0 for each of its zero points")

    @classmethod
    def of(cls, spec: Message) -> Quantization | None:
        """Of a port, as `describe` gives it."""
        given = spec.get("quantization")
        if not given:
            return None
        scales, zero_points = tuple(given["scales"]), tuple(given["zero_points"])
        return cls(given["dtype"], scales, zero_points, given["axis"])

    def quantize(self, given: NDArray[Any]) -> NDArray[Any]:
        """Floats are real numbers. For an int8 port, uint8 counts up from -128.

        The second form lets the core, which writes no int8, do all of the arithmetic in its pass.
        """
        if (given.dtype.name, self.dtype) == ("uint8", "int8"):
            signed: NDArray[Any] = (given ^ np.uint8(0x80)).view(np.int8)
            return signed
        if given.dtype.kind != "f":
            return given
        limits = np.iinfo(self.dtype)
        steps = np.rint(given / self._along(self.scales, given))
        steps = steps.astype(np.float64) if limits.bits > 16 else steps  # float32 has no 2**31 - 1
        steps += self._along(self.zero_points, given)
        whole: NDArray[Any] = steps.clip(limits.min, limits.max).astype(self.dtype)
        return whole

    def dequantize(self, integers: NDArray[Any]) -> NDArray[np.float32]:
        real = integers.astype(np.float32)
        real -= self._along(self.zero_points, real)
        real *= self._along(self.scales, real)
        return real

    def _along(self, values: Sequence[float], array: NDArray[Any]) -> NDArray[np.float32]:
        shape = [1] * array.ndim
        if len(values) > 1:
            shape[self.axis] = len(values)
        return np.array(values, np.float32).reshape(shape)


@dataclass(frozen=True)
class QuantizedPorts:
    """Every port by its name in the model's file, and in that order. None for plain values."""

    inputs: dict[str, Quantization | None]
    outputs: dict[str, Quantization | None]

    def dequantize(self, outputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        if not any(self.outputs.values()):
            return outputs
        found = _match(self.outputs, {name: array.dtype.name for name, array in outputs.items()})
        return {**outputs, **{name: how.dequantize(outputs[name]) for name, how in found.items()}}


def describe(declared: dict[str, Quantization | None], specs: Sequence[Message]) -> list[Message]:
    """A backend's inputs or outputs, with `quantization` where they have one."""
    found = _match(declared, {spec["name"]: spec["dtype"] for spec in specs})
    return [
        {**spec, "quantization": asdict(found[spec["name"]])} if spec["name"] in found else spec
        for spec in specs
    ]


def _match(
    declared: dict[str, Quantization | None], dtypes: dict[str, str]
) -> dict[str, Quantization]:
    """By the backend's names. A port that the backend has turned into floats is left out."""
    if not any(declared.values()):
        return {}
    if not set(dtypes) <= set(declared):  # an SDK may rename ports, but it keeps their order
        if len(dtypes) != len(declared):
            raise ValueError(
                f"the file's quantised ports are among {', '.join(declared)}, but the backend "
                f"has {', '.join(dtypes)}, so their scales cannot be applied"
            )
        declared = dict(zip(dtypes, declared.values()))
    found = {}
    for name, dtype in dtypes.items():
        how = declared[name]
        if how and not dtype.startswith("float"):
            if dtype != how.dtype:
                raise ValueError(f"the backend has {name} as {dtype}, but the file as {how.dtype}")
            found[name] = how
    return found
