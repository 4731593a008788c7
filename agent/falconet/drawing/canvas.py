"""A picture of a frame to draw on, at any scale, in the frame's own coordinates."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from falconet.drawing.redaction import BLACK, CLEAR
from falconet.families.masks import spread
from falconet.preprocess import Frame, Preprocessor, crop_size
from falconet.spelling import replace_unprintable
from falconet.video.metadata import Redaction

Colour = tuple[int, int, int]
"""Blue, green, red."""
Caption = tuple[str, Colour]
Marks = list[dict[str, Any]]
"""Shapes and captions. Each has a `kind`, and `points` in fractions of the upright frame."""

MAX_CAPTION_LINES = 12
MAX_CAPTION_LENGTH = 80
TINT = 0.45
FADE = 0.8
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MAX_COORDINATE = 1 << 15  # OpenCV's fixed-point drawing overflows beyond this


class Canvas:
    def __init__(self, frame: Frame, longest: int, redaction: Redaction | None = None) -> None:
        whole = np.array([frame.width, frame.height])
        shape = np.array(crop_size(frame))  # in square pixels
        size = np.maximum(1, np.rint(shape * min(1, longest / shape.max()))).astype(int)
        # The core does not filter as it shrinks, so the last halving is done by averaging.
        first = np.clip(frame.resolution, size, 2 * size).tolist()
        if list(frame.resolution) == (2 * size).tolist():
            first = size.tolist()  # at exactly half, the core's bilinear step is that average
        picture = Preprocessor(*first, order="bgr", layout="nhwc", dtype="uint8")(frame)[0]
        self._picture: NDArray[Any] = picture
        if first != size.tolist():
            self._picture = cv2.resize(picture, size.tolist(), interpolation=cv2.INTER_AREA)
        self._hidden = redaction(self._picture) if redaction else None
        self._width, self._height = size.tolist()
        self._scale = size / whole
        self._thickness = max(1, round(int(size.max()) / 500))
        self._font_scale = max(0.4, int(size.max()) / 2000)
        self._captions: list[tuple[list[Caption], NDArray[np.int32]]] = []

    @property
    def hides_anything(self) -> bool:
        return self._hidden is not None and bool(self._hidden.any())

    def hides_part_of(self, box: ArrayLike) -> bool:
        if self._hidden is None:
            return False
        (x1, y1), (x2, y2) = self._pixels_inside(box).tolist()
        return bool(self._hidden[y1 : y2 + 1, x1 : x2 + 1].any())

    def is_black(self, points: ArrayLike) -> NDArray[np.bool_]:
        """For each point, whether it is in one of `privacy.areas`."""
        x, y = self._pixels_inside(points).T
        return np.zeros(len(x), bool) if self._hidden is None else self._hidden[y, x] == BLACK

    def outline(self, points: ArrayLike, colour: Colour, closed: bool) -> None:
        cv2.polylines(
            self._picture, [self._pixels(points)], closed, colour, self._thickness, cv2.LINE_AA
        )

    def dots(self, points: ArrayLike, colour: Colour) -> None:
        for point in self._pixels(points).tolist():
            cv2.circle(self._picture, point, self._thickness + 1, colour, cv2.FILLED, cv2.LINE_AA)

    def tint(self, grid: NDArray[np.bool_], box: ArrayLike, colour: Colour) -> None:
        part, covered = self._covered_by(grid.view(np.uint8), box)
        if part.size:
            mix = np.column_stack([np.eye(3) * (1 - TINT), np.multiply(colour, TINT)])
            part[:] = cv2.copyTo(cv2.transform(part, mix), covered, part.copy())

    def fade_around(self, png: bytes, box: ArrayLike) -> None:
        """Darkens the background of a matte."""
        alpha = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE)
        if alpha is None:
            raise ValueError("alpha: expected a PNG")
        part, levels = self._covered_by(alpha, box)
        part[:] = part * (np.float32(1 - FADE) + levels[..., None] * np.float32(FADE / 255))

    def caption(self, lines: Sequence[Caption], point: ArrayLike) -> None:
        """The caption goes above the point if there is room. It is drawn over all shapes."""
        self._captions.append((list(lines[:MAX_CAPTION_LINES]), self._pixels(point)[0]))

    def jpeg(self, quality: int) -> bytes:
        for lines, point in self._captions:
            self._write(lines, *point.tolist())
        return cv2.imencode(".jpg", self._picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()

    def _write(self, lines: list[Caption], x: int, y: int) -> None:
        style, weight = (_FONT, self._font_scale), max(1, self._thickness // 2)
        (_, ascent), descent = cv2.getTextSize("Hg", *style, weight)
        pitch = ascent + descent + self._thickness
        top = max(0, min(y, self._height) - pitch * len(lines))
        for words, colour in lines:
            text = replace_unprintable(words[:MAX_CAPTION_LENGTH])
            width = cv2.getTextSize(text, *style, weight)[0][0] + 2 * self._thickness
            left = max(0, min(x, self._width - width))
            cv2.rectangle(self._picture, (left, top, width, pitch), colour, cv2.FILLED)
            start = left + self._thickness, top + ascent + self._thickness
            cv2.putText(self._picture, text, start, *style, (0, 0, 0), weight, cv2.LINE_AA)
            top += pitch

    def _pixels(self, points: ArrayLike) -> NDArray[np.int32]:
        scaled = np.reshape(points, (-1, 2)) * self._scale
        pixels: NDArray[np.int32] = (
            np.nan_to_num(scaled).clip(-_MAX_COORDINATE, _MAX_COORDINATE).astype(np.int32)
        )
        return pixels

    def _pixels_inside(self, points: ArrayLike) -> NDArray[np.int32]:
        return self._pixels(points).clip(0, np.array([self._width, self._height], np.int32) - 1)

    def _covered_by(self, grid: NDArray[Any], box: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
        """The part of the picture that a grid covers, and the grid at that part's size.

        The grid is 0 over hidden pixels, because a mask or matte would show their outline.
        """
        edges = (np.reshape(box, (2, 2)) * self._scale).ravel().tolist()
        where, values = spread(grid, edges, self._width, self._height)
        if self._hidden is not None:
            values = values * (self._hidden[where] == CLEAR)
        return self._picture[where], values


class OverlayCanvas(Canvas):
    """Lists its shapes and captions, so that a browser can draw them sharply at any size.

    Masks and mattes are still drawn into the picture.
    """

    def __init__(self, frame: Frame, longest: int, redaction: Redaction | None = None) -> None:
        super().__init__(frame, longest, redaction)
        self.marks: Marks = []
        self._frame_size = frame.width, frame.height

    def outline(self, points: ArrayLike, colour: Colour, closed: bool) -> None:
        self._mark("outline" if closed else "path", points, colour=_css(colour))

    def dots(self, points: ArrayLike, colour: Colour) -> None:
        self._mark("dots", points, colour=_css(colour))

    def caption(self, lines: Sequence[Caption], point: ArrayLike) -> None:
        shown = [(words[:MAX_CAPTION_LENGTH], _css(c)) for words, c in lines[:MAX_CAPTION_LINES]]
        if shown:
            self._mark("caption", point, lines=shown)

    def _mark(self, kind: str, points: ArrayLike, **more: object) -> None:
        if fractions := (np.reshape(points, (-1, 2)) / self._frame_size).round(4).tolist():
            self.marks.append({"kind": kind, "points": fractions, **more})


def _css(colour: Colour) -> str:
    return f"#{bytes(colour[::-1]).hex()}"
