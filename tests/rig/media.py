"""Small videos with known content."""

from fractions import Fraction

import av
import numpy as np

from falconet.preprocess import Preprocessor

RED, GREEN, BLUE, SAND = (200, 40, 40), (40, 190, 60), (30, 60, 210), (220, 200, 120)


def quadrants(width=160, height=120):
    """Four flat colours, so that any wrong turn, stride, range or matrix shows."""
    picture = np.empty((height, width, 3), np.uint8)
    top, left = height // 2, width // 2
    picture[:top, :left], picture[:top, left:] = RED, GREEN
    picture[top:, :left], picture[top:, left:] = BLUE, SAND
    return picture


def flat(colour, width=64, height=48):
    return np.full((height, width, 3), colour, np.uint8)


def write_video(
    path,
    pictures,
    codec="libx264",
    pixels="yuv420p",
    rate=25,
    matrix="ITU601",
    full_range=False,
    display=None,
    options=None,
    container_options=None,
    keys=(),
    pixel_aspect=None,
):
    quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
    with av.open(f"file:{path}", "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate, options=quiet | (options or {}))
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.pix_fmt = pixels
        stream.codec_context.color_range = 2 if full_range else 1
        if "yuv" in pixels:
            stream.codec_context.colorspace = {"ITU601": 5, "ITU709": 1}[matrix]
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        if display:
            stream.set_display_rotation(**display)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(
                format=pixels, dst_colorspace=matrix, dst_color_range=2 if full_range else 1
            )
            frame.pts, frame.time_base = index, Fraction(1, rate)
            if index in keys:
                frame.pict_type = av.video.frame.PictureType.I
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def colour_clip(path, frames=30, **settings):
    """Frame n is red, green or blue by n modulo 3, so that a result tells its frame's content."""
    return write_video(path, [flat((RED, GREEN, BLUE)[n % 3]) for n in range(frames)], **settings)


def to_rgb(frame):
    """What a model would be shown of a frame, at its own size."""
    whole = Preprocessor(width=frame.width, height=frame.height, layout="nhwc", dtype="uint8")
    return whole(frame)[0]


def square_clip(path, lefts, colour=RED, **settings):
    """128x128 at 10 frames a second: a square of 24 with its left edge at each of `lefts`, or none."""
    pictures = [flat((0, 0, 0), 128, 128) for _ in lefts]
    for picture, left in zip(pictures, lefts, strict=True):
        if left is not None:
            picture[60:84, left : left + 24] = colour
    return write_video(path, pictures, rate=10, **settings)
