"""Reads and writes the scenes' videos."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".tools/clips"

Picture = NDArray[np.uint8]
"""BGR."""
Size = tuple[int, int]


def read_video(file: Path) -> Iterator[Picture]:
    with av.open(file) as source:
        for frame in source.decode(video=0):
            yield frame.to_ndarray(format="bgr24")


def write_video(pictures: Iterable[Picture], size: Size, rate: int, file: Path) -> None:
    """H.264 as a camera makes it: no B-frames, at most 4 Mbit/s, a key frame every two seconds."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.getpid()}.mp4")
    options = {"preset": "superfast", "crf": "20", "maxrate": "4M", "bufsize": "8M"}
    options |= {"bf": "0", "g": str(2 * rate), "sc_threshold": "0"}
    with av.open(draft, "w") as target:
        stream = target.add_stream("libx264", rate, options)
        stream.width, stream.height = size
        stream.codec_context.colorspace = 6  # BT.601, which OpenCV converts to
        stream.codec_context.thread_count = 1  # the same bytes on any number of cores
        for picture in pictures:
            scaled = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
            planes = cv2.cvtColor(scaled, cv2.COLOR_BGR2YUV_I420)
            target.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        target.mux(stream.encode())
    draft.rename(file)
