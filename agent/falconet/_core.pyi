from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Boxes in pixels of the model's input, scores and classes; None if nothing is over the threshold.
_Found: TypeAlias = tuple[NDArray[Any], NDArray[np.float32], NDArray[np.int64]] | None

class Frame:
    def __init__(
        self,
        format: str,
        planes: dict[str, NDArray[Any]],
        matrix: str,
        full_range: bool,
        bit_depth: int,
        rotation: int,
        /,
    ) -> None: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def pixel_aspect(self) -> float: ...
    def rotated(self, degrees: int, /) -> Frame: ...
    def with_pixel_aspect(self, pixel_aspect: float, /) -> Frame: ...

class Placement:
    def to_source(self, boxes: ArrayLike) -> NDArray[np.float32]: ...
    def points_to_source(self, points: ArrayLike) -> NDArray[np.float32]: ...
    @property
    def window(self) -> tuple[int, int, int, int]: ...

class Preprocessor:
    def __init__(
        self,
        *,
        width: int,
        height: int,
        fit: str,
        pad: ArrayLike,
        order: str,
        layout: str,
        dtype: str,
        mean: ArrayLike,
        std: ArrayLike,
        align: str,
        crop_fraction: float,
    ) -> None: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def shape(self) -> tuple[int, int, int, int]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def run(self, frame: Frame, out: NDArray[Any], crop: ArrayLike | None, /) -> None: ...
    def placement(self, frame: Frame, crop: ArrayLike | None, /) -> Placement: ...

def best_classes(
    scores: ArrayLike, width: int, height: int, layout: str, /
) -> NDArray[np.int32]: ...
def crop_size(frame: Frame, crop: ArrayLike | None, /) -> tuple[float, float]: ...
def nms(
    boxes: ArrayLike, scores: ArrayLike, iou: float, classes: ArrayLike | None, limit: int | None, /
) -> NDArray[np.int64]: ...
def decode_cells(grid: ArrayLike, width: int, height: int, threshold: float, /) -> _Found: ...
def decode_sides(
    levels: Sequence[tuple[int, ArrayLike, ArrayLike]], width: int, height: int, threshold: float, /
) -> _Found:
    """Each level is its stride, its scores and its sides."""

def select(
    boxes: ArrayLike,
    scores: ArrayLike,
    classes: ArrayLike,
    placement: Placement,
    iou: float,
    limit: int,
    only: Sequence[int] | None,
    /,
) -> list[tuple[int, int, float, list[float]]]:
    """Each one's row, class, score to four decimals, and box in the frame to one; best first."""

def all_finite(arrays: Iterable[ArrayLike], /) -> bool:
    """They are read as float32."""

def changed_squares(
    now: ArrayLike, before: ArrayLike, watched: ArrayLike, threshold: int, /
) -> int: ...
def simd_target() -> str: ...
def simd_targets() -> list[str]: ...
def force_simd_target(name: str, /) -> None: ...
