"""A result drawn on its frame, as a JPEG. OpenCV is large, so it is imported at the first call."""

from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from falconet.families import masks
from falconet.preprocess import Frame
from falconet.video.metadata import Redaction

if TYPE_CHECKING:
    from falconet.drawing.canvas import Canvas, Caption, Colour, Marks

Fields = Mapping[str, Any]
Shapes = Mapping[str, ArrayLike]

MAX_SIDE = 4096
MIN_KEYPOINT_SCORE = 0.5
BOX_FIELDS = ("box", "label", "class_id", "score", "track_id", "from_frame")
# Blue, green, red. All are light enough for black text.
WHITE = (255, 255, 255)
PALETTE = (
    *((80, 220, 80), (255, 180, 70), (60, 170, 255), (230, 130, 255), (70, 235, 245)),
    *((220, 230, 60), (125, 125, 255), (255, 150, 170), (150, 255, 195), (170, 195, 225)),
)
# COCO's 17 keypoints, joined: the face, from wrist to wrist, and from each shoulder to its ankle.
COCO_KEYPOINTS = 17
LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (5, 11, 13, 15), (6, 12, 14, 16), (11, 12))


def draw(
    frame: Frame,
    *results: Fields,
    longest: int | None = None,
    zones: Shapes | None = None,
    lines: Shapes | None = None,
    quality: int = 85,
    redaction: Redaction | None = None,
) -> bytes:
    """`zones` and `lines` are points by name, in fractions of the frame.

    The picture has its true shape, and is scaled down to `longest` pixels. Fields that it does not
    know are left out. It blocks, so call it off the event loop.
    """
    from falconet.drawing.canvas import Canvas

    if longest is not None and longest < 1:
        raise ValueError(f"longest: found {longest}, expected 1 or more")
    canvas = Canvas(frame, min(longest or MAX_SIDE, MAX_SIDE), redaction)
    for shapes, closed in (zones, True), (lines, False):
        for name, fractions in (shapes or {}).items():
            points = np.multiply(fractions, (frame.width, frame.height))
            canvas.outline(points, WHITE, closed)
            canvas.caption([(name, WHITE)], points[0])
    _annotate(canvas, results)
    return canvas.jpeg(quality)


def trace(
    frame: Frame,
    result: Fields,
    trails: Mapping[int, ArrayLike],
    longest: int,
    quality: int,
    redaction: Redaction | None = None,
) -> tuple[bytes, "Marks"]:
    """As `draw`, but shapes and captions are returned as data. `trails` are points by track."""
    from falconet.drawing.canvas import OverlayCanvas

    canvas = OverlayCanvas(frame, longest, redaction)
    for track, points in trails.items():
        shown = np.reshape(points, (-1, 2))[~canvas.is_black(points)]
        canvas.outline(shown, _colour({"track_id": track}), closed=False)
    _annotate(canvas, [result])
    return canvas.jpeg(quality), canvas.marks


def _annotate(canvas: "Canvas", results: Sequence[Fields]) -> None:
    if canvas.hides_anything:
        results = [_without_hidden(canvas, result) for result in results]
    for result in results:
        _shapes(canvas, result)
    canvas.caption([caption for result in results for caption in _captions(result)], (0, 0))


def _without_hidden(canvas: "Canvas", fields: Fields) -> Fields:
    """Keypoints, outlines and what a later model has read would show what the picture hides."""
    if "detections" not in fields:  # a text of the whole frame may come from any part of it
        return {key: value for key, value in fields.items() if key != "text"}
    shown = []
    for detection in fields["detections"]:
        box = detection["box"]
        if not canvas.hides_part_of(box):
            shown.append(detection)
        elif not canvas.is_black(np.reshape(box, (2, 2)).mean(axis=0))[0]:
            shown.append({key: detection[key] for key in BOX_FIELDS if key in detection})
    return {**fields, "detections": shown}


def _shapes(canvas: "Canvas", fields: Fields) -> None:
    for segment in fields.get("segments", ()):
        if segment["label"].casefold() != "background":
            canvas.tint(masks.decode(segment["mask"]), segment["mask"]["box"], _colour(segment))
    if matte := fields.get("matte"):
        canvas.fade_around(b64decode(matte["alpha"]), matte["mask"]["box"])
    for detection in fields.get("detections", ()):
        _detection(canvas, detection)
    for answer in fields.get("answers", {}).values():
        _shapes(canvas, answer)


def _detection(canvas: "Canvas", detection: Fields) -> None:
    colour = _colour(detection)
    if mask := detection.get("mask"):
        canvas.tint(masks.decode(mask), mask["box"], colour)
    x1, y1, x2, y2 = detection["box"]
    corners = detection.get("quad") or [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
    canvas.outline(corners, colour, closed=True)
    canvas.dots(detection.get("landmarks", ()), colour)
    keypoints = detection.get("keypoints", ())
    seen = {n: (x, y) for n, (x, y, score) in enumerate(keypoints) if score >= MIN_KEYPOINT_SCORE}
    if len(keypoints) == COCO_KEYPOINTS:
        for start, end in chain.from_iterable(map(pairwise, LIMBS)):
            if start in seen and end in seen:
                canvas.outline([seen[start], seen[end]], colour, closed=False)
    canvas.dots(list(seen.values()), WHITE)
    _shapes(canvas, {"answers": detection.get("answers", {})})
    track = detection.get("track_id")
    prefix = "" if track is None else f"#{track % 100_000} "  # a whole ID has 9 digits or more
    if "quad" in detection and (text := _text(detection)):
        # Lines lie close together, so each caption has only one row.
        canvas.caption([(prefix + text, colour)], (x1, y1))
    else:
        suffix = " (still)" if "from_frame" in detection else ""
        canvas.caption(
            [(prefix + _scored(detection) + suffix, colour), *_answers(detection)], (x1, y1)
        )


def _text(fields: Fields) -> str | None:
    later = (_text(answer) for answer in fields.get("answers", {}).values())
    return fields.get("text") or next(filter(None, later), None)


def _captions(fields: Fields, max_classes: int = 5) -> Iterator["Caption"]:
    """The captions of a result that do not belong to a box."""
    for found in fields.get("classes", ())[:max_classes]:
        yield _scored(found), WHITE
    for segment in fields.get("segments", ()):
        if segment["label"].casefold() != "background":
            yield f"{segment['label']} {segment['area']:.0%}", _colour(segment)
    if fields.get("angle"):
        yield f"turned {fields['angle']}", WHITE
    if fields.get("text"):
        yield fields["text"], WHITE
    yield from _answers(fields)


def _answers(fields: Fields) -> Iterator["Caption"]:
    for answer in fields.get("answers", {}).values():
        yield from _captions(answer, max_classes=1)


def _scored(found: Fields) -> str:
    score = found.get("score")
    return str(found["label"]) if score is None else f"{found['label']} {score:.2f}"


def _colour(found: Fields) -> "Colour":
    """The colour follows the track, or the class if there is no track."""
    number = found.get("track_id")
    if number is None:
        number = found.get("class_id", 0)
    return PALETTE[int(number) % len(PALETTE)]
