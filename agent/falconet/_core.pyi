from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Boxes in pixels of the model's input, scores and classes; None if nothing is over the threshold.
_Found: TypeAlias = tuple[NDArray[Any], NDArray[np.float32], NDArray[np.int64]] | None
_Box: TypeAlias = tuple[float, float, float, float]
# The arguments of a TrackView, in order.
_TrackFields: TypeAlias = tuple[
    int | None, str, str, float, _Box, float, float, int, _Box, float, float, Any
]

MAX_DETECTIONS: int
MAX_TRACKS: int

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
    @property
    def resolution(self) -> tuple[int, int]: ...
    def with_size(self, width: int, height: int, /) -> Frame: ...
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

class DetectedBoxes:
    def __init__(
        self, detections: Iterable[Mapping[str, Any]], frame_height: int, pixel_aspect: float, /
    ) -> None:
        """Each needs a text `label`, and a `score` and a `box` of numbers within 1e9 of zero."""
    @property
    def detections(self) -> list[Mapping[str, Any]]: ...

class DetectionFilter:
    def __init__(self, filters: Iterable[object], masks: Iterable[object], /) -> None:
        """Takes FilterConfig and MaskConfig objects."""
    def apply(self, boxes: DetectedBoxes, model: str, aspect: float, /) -> DetectedBoxes: ...

class TrackState:
    @property
    def key(self) -> int: ...
    def fields(self, model: str, aspect: float, /) -> _TrackFields: ...

class Tracker:
    def __init__(self, lost_after: float, still_lost_after: float, /) -> None: ...
    def set_limits(self, lost_after: float, still_lost_after: float, /) -> None: ...
    def update(
        self, boxes: DetectedBoxes, now: float, ids: Iterator[int], /
    ) -> tuple[list[int | None], list[TrackState]]:
        """The track ID of each detection, and the tracks that have ended."""
    def set_answers(self, by_id: dict[Any, Any], /) -> None: ...
    def set_still_since(self, by_key: dict[int, float], /) -> None: ...
    def skip_idle_time(self, since: float, seconds: float, /) -> None: ...
    def clear(self) -> list[TrackState]: ...
    def states(self) -> list[TrackState]: ...
    def predict(self, now: float, /) -> list[tuple[_Box, bool, float, int | None]]:
        """Each track's box in frame heights, whether it is still, its `last_seen` and its ID."""

class TrackedResult:
    def __init__(
        self,
        tracker: Tracker,
        model: str,
        aspect: float,
        now: float,
        interval: float,
        idle_seconds: float,
        /,
    ) -> None:
        """Copies the tracks that the tracker's latest result detected."""
    def fields(self) -> list[_TrackFields]: ...

class Zone:
    def __init__(self, config: object, /) -> None:
        """Takes a ZoneConfig."""
    def configure(self, config: object, /) -> None: ...
    def resume(self, result: TrackedResult, key: int, since: float, is_dwelling: bool, /) -> bool:
        """Gives a track of the result a visit that began earlier, unless it has one."""
    def update(self, result: TrackedResult, /) -> list[tuple[str, TrackState, float]]:
        """Each event's type, its track, and the duration of the visit."""
    def leave(self, key: int, /) -> float | None: ...
    def visits(self) -> dict[int, tuple[_TrackFields, float, float]]:
        """Each visit's track, start and last time inside, by the track's key."""

class LineCrossing:
    @property
    def track(self) -> TrackState: ...
    @property
    def is_inwards(self) -> bool: ...

class Line:
    def __init__(self, config: object, /) -> None:
        """Takes a LineConfig."""
    def configure(self, config: object, /) -> None: ...
    def update(self, result: TrackedResult, /) -> list[LineCrossing]: ...
    def track_ended(self, track: TrackState, model: str, /) -> LineCrossing | None: ...

def anchor_of(box: _Box, anchor: str, aspect: float, /) -> tuple[float, float]: ...
def iou(a: _Box, b: _Box, /) -> float: ...
def distance_outside(
    polygon: Sequence[Sequence[float]], x: float, y: float, aspect: float, /
) -> float: ...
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
def moving_boxes(
    now: ArrayLike,
    before: ArrayLike,
    watched: ArrayLike,
    threshold: int,
    min_squares: int,
    fade: int,
    /,
) -> tuple[list[tuple[int, int, int, int]], NDArray[np.uint8]]:
    """The boxes in cells, and the next call's `before`."""

def group_boxes(
    boxes: Sequence[Sequence[float]], max_sides: Sequence[float], budget: int, /
) -> list[tuple[tuple[float, float, float, float], list[int]]]:
    """Each group's bounding box and members."""

def pair_boxes(
    some: Sequence[Sequence[float]], others: Sequence[Sequence[float]], min_iou: float, /
) -> list[int]:
    """For each of `some`, the index of its pair among `others`, or -1."""

def simd_target() -> str: ...
def simd_targets() -> list[str]: ...
def force_simd_target(name: str, /) -> None: ...
