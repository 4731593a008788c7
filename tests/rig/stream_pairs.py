"""One scene as a camera's two streams. A square's place in a picture tells the picture's moment."""

import threading
from fractions import Fraction
from functools import cache

import cv2
import numpy as np

from falconet.preprocess import Preprocessor
from falconet.video.source import VideoSource
from rig import eventually, media
from rig.scenes import camera_with

WIDTH, HEIGHT, SIDE = 480, 270, 30
SECONDS = 8
SAME_FRAME = 0.07  # of the square's width; it moves by 0.1 to 0.2 from one frame to the next
YELLOW = (255, 255, 0)

_SHRINK = Preprocessor(WIDTH, HEIGHT, layout="nhwc", dtype="uint8")


@cache
def _background(seed):
    patches = np.random.default_rng(seed).integers(20, 130, (18, 32, 1), np.uint8).repeat(3, 2)
    return cv2.resize(patches, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)


def scene(seconds, seed=0):
    """The square goes round once in SECONDS, at up to five of its widths a second."""
    picture, angle = _background(seed).copy(), 2 * np.pi * seconds / SECONDS
    left, top = round(225 + 200 * np.cos(angle)), round(120 + 100 * np.sin(angle))
    picture[top : top + SIDE, left : left + SIDE] = YELLOW
    return picture


def write_stream(path, size=(WIDTH, HEIGHT), rate=25, gop=25, b_frames=0, **more):
    """`view(seconds)` gives the pictures. The rest is for `media.write_video`."""
    view, seconds = more.pop("view", scene), more.pop("seconds", SECONDS)
    pictures = [
        cv2.resize(view(n / rate), size, interpolation=cv2.INTER_AREA)
        for n in range(round(seconds * rate))
    ]
    options = {"g": str(gop), "bf": str(b_frames), "preset": "ultrafast", "sc_threshold": "0"}
    if more.get("codec") == "mjpeg":
        options = {"qmax": "4"}
    return media.write_video(path, pictures, rate=Fraction(rate), options=options, **more)


def write_substream(path, **keys):
    return write_stream(path, **{"size": (240, 136)} | keys)


def square_in(frame):
    """Its centre, by colour, which the matching does not use. In pixels of the scene."""
    red, green, blue = _SHRINK(frame)[0].astype(int).transpose(2, 0, 1)
    rows, columns = np.nonzero(red + green - 2 * blue > 250)
    return np.array([columns.mean(), rows.mean()])


def error_of(captured):
    """How far the square of the main stream's frame is from the substream's, in its own widths."""
    if not (detail := captured.main and captured.main.decode()):
        return None
    assert detail.resolution == (captured.frame.width, captured.frame.height)
    return float(np.abs(square_in(detail) - square_in(captured.frame)).max() / SIDE)


class PairSource:
    """A VideoSource. After `start` a thread reads it, and keeps the frames."""

    def __init__(self, url, substream, once=False, fps=None, gate=None, **keys):
        self.healths, self.frames = [], []
        address = camera_with(url=str(url), substream=str(substream), **keys).address
        self.source = VideoSource("yard", address, self.healths.append, once)
        self.source.configure(fps, gate)
        self.stop = self.source.stop

    def start(self):
        threading.Thread(target=self._read, daemon=True).start()
        return self

    def _read(self):
        for captured in self.source.frames():
            self.frames.append(captured)

    def next_frame(self):
        count = len(self.frames)
        eventually(lambda: len(self.frames) > count)
        return self.frames[-1]

    @property
    def substream_healths(self):
        return [health.substream for health in self.healths if health.substream]

    def wait_for(self, *states):
        def found():
            health = self.healths and self.healths[-1].substream
            return health if health and health.state in states else None

        return eventually(found)
