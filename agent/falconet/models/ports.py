"""A model's picture input, as its backend describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from falconet.errors import UnusableModelError
from falconet.models.card import MAX_SIDE

_DTYPES = ("float32", "float16", "uint8")
_CHANNELS = (3, 1)


@dataclass(frozen=True)
class PictureInput:
    name: str
    dtype: Literal["float32", "float16", "uint8"]
    layout: Literal["nchw", "nhwc"]
    channels: int
    width: int | None
    height: int | None
    """None where the model takes any size."""

    def sized(self, width: int, height: int) -> tuple[int, int]:
        """The size asked for, as far as the model leaves a choice."""
        return self.width or width, self.height or height

    def shape(self, width: int, height: int) -> tuple[int, ...]:
        width, height = self.sized(width, height)
        first = self.layout == "nchw"
        return (1, self.channels, height, width) if first else (1, height, width, self.channels)


def describe(shapes: Mapping[str, Sequence[int | None]]) -> str:
    return "; ".join(
        f"{name} [{','.join('?' if n is None else str(n) for n in shape)}]"
        for name, shape in shapes.items()
    )


def picture_input(specs: Sequence[Mapping[str, Any]]) -> PictureInput:
    if len(specs) == 1 and len(specs[0]["shape"]) == 4 and specs[0]["dtype"] in _DTYPES:
        name, dtype = specs[0]["name"], specs[0]["dtype"]
        batch, *rest = specs[0]["shape"]
        # An export with every dimension free, as transformers makes them, is NCHW in colour.
        last = rest[0] not in _CHANNELS and rest[2] in _CHANNELS
        channels, height, width = (rest[2], *rest[:2]) if last else rest
        sides_fit = all(side is None or 0 < side <= MAX_SIDE for side in (width, height))
        if batch in (1, None) and channels in (*_CHANNELS, None) and sides_fit:
            return PictureInput(
                name, dtype, "nhwc" if last else "nchw", channels or 3, width, height
            )
    found = describe({f"{spec['name']} {spec['dtype']}": spec["shape"] for spec in specs})
    raise UnusableModelError(
        f"the model's inputs are {found or 'none'}; expected one picture, [1,3,H,W] or [1,H,W,3], "
        f"of {' or '.join(_DTYPES)}, at most {MAX_SIDE} a side"
    )
