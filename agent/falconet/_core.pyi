from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
def simd_target() -> str: ...
def simd_targets() -> list[str]: ...
def force_simd_target(name: str, /) -> None: ...
