"""A picture that somebody has sent as bytes.

A few kilobytes can unpack to gigabytes, and OpenCV has only one limit for the whole process. So
FFmpeg, whose limit is set for each decoder, reads the size first. OpenCV still does the decoding,
so that the same picture gives the same answer from a file.
"""

import re

import av

from falconet.cameras.stills import decode
from falconet.errors import SubjectError
from falconet.preprocess import Frame

MAX_BYTES = 16 << 20
MAX_PIXELS = 1 << 25  # 8K video, and 100 MB once it is decoded

_DECODERS = {
    rb"\xff\xd8\xff": "mjpeg",
    rb"\x89PNG\r\n\x1a\n": "png",
    rb"RIFF....WEBP": "webp",
    rb"BM": "bmp",
}


def decode_picture(data: bytes, max_bytes: int = MAX_BYTES, max_pixels: int = MAX_PIXELS) -> Frame:
    """Upright. It blocks, so call it off the loop. Raises SubjectError."""
    if len(data) > max_bytes:
        raise SubjectError(f"the picture has {len(data)} bytes; the limit is {max_bytes}")
    name = next((n for start, n in _DECODERS.items() if re.match(start, data, re.DOTALL)), None)
    if name is None:
        raise SubjectError("this is not a JPEG, PNG, WebP or BMP picture")
    if not 0 < _pixels(name, data, max_pixels) <= max_pixels:
        raise SubjectError(f"the picture is damaged or over the limit of {max_pixels} pixels")
    try:
        return decode(data)
    except ValueError as error:
        raise SubjectError(f"cannot read the picture: {error}") from None


def _pixels(decoder: str, data: bytes, limit: int) -> int:
    context = av.CodecContext.create(decoder, "r")
    assert isinstance(context, av.VideoCodecContext)
    context.thread_count = 1
    # FFmpeg counts the padding of rows too. JPEG and PNG stop after the header when told to skip.
    context.options = {"max_pixels": str(2 * limit + 4096)}
    if decoder in ("mjpeg", "png"):
        context.skip_frame = "ALL"
    try:
        context.decode(av.Packet(data))
    except av.FFmpegError:
        return 0
    return context.width * context.height
