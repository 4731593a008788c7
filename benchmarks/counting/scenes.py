"""The scenes: PETS placed in a larger frame, each with its video, its lines and its truth."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from . import pets
from .backgrounds import BACKGROUNDS
from .score import TOLERANCE_FRAMES, Crossing, Score, score
from .video import CACHE, Picture, Size, read_video, write_video

LEAD_FRAMES = 30  # before the scored ones, so that people who are in view already have tracks
NOISE = 6  # the standard deviation of a dim scene's sensor noise, of 255


@dataclass(frozen=True)
class Inset:
    """One copy of the PETS picture in a scene's frame."""

    left: int = 0
    top: int = 0
    scale: float = 1.0
    mirrored: bool = False

    @property
    def size(self) -> Size:
        return round(pets.WIDTH * self.scale), round(pets.HEIGHT * self.scale)

    def place(self, x: float, y: float) -> tuple[float, float]:
        across = pets.WIDTH - x if self.mirrored else x
        return self.left + across * self.scale, self.top + y * self.scale

    def draw(self, picture: Picture, frame: Picture) -> None:
        width, height = self.size
        picture = cv2.resize(picture, self.size, interpolation=cv2.INTER_AREA)
        area = frame[self.top : self.top + height, self.left : self.left + width]
        area[:] = cv2.flip(picture, 1) if self.mirrored else picture


@dataclass(frozen=True)
class CountingScene:
    insets: tuple[Inset, ...]
    size: Size = (1920, 1080)
    scored: range = pets.LABELLED
    """The frames of PETS that count. The video goes on a little, so that late events can match."""
    background: str = "grey"
    noisy: bool = False
    flickering: bool = False
    """The whole frame's brightness wavers, and drops by 30% for two seconds in every six."""

    @property
    def shown(self) -> range:
        """The frames of PETS that are in the video."""
        return range(max(self.scored.start - LEAD_FRAMES, 0), self.scored.stop + TOLERANCE_FRAMES)

    def tuning_part(self) -> Self:
        return replace(self, scored=pets.TUNING)

    def camera(self, data: Path) -> dict[str, Any]:
        """A camera's section of the config."""
        return {"url": self.video(data), "lines": self.lines()}

    def score(self, data: Path, events: Iterable[Crossing], part: range | None = None) -> Score:
        """`events` have the video's frame numbers. `part` and the score have those of PETS."""
        shifted = [event._replace(frame=event.frame + self.shown.start) for event in events]
        return score(self.truth(data), shifted, part or self.scored)

    def lines(self) -> dict[str, Any]:
        """A camera's `lines` key."""
        lines = {}
        for number, inset in enumerate(self.insets):
            for name, ends in pets.LINES.items():
                points = [self._fractions(*inset.place(*end)) for end in ends]
                if inset.mirrored:  # this keeps the meaning of `in` and `out`
                    points.reverse()
                lines[f"{name}-{number}"] = {"points": points, "labels": ["person"]}
        return lines

    def crop(self) -> list[float]:
        """A camera's `crop` key, around all the insets."""
        corners = [
            self._fractions(*inset.place(*corner))
            for inset in self.insets
            for corner in ((0, 0), (pets.WIDTH, pets.HEIGHT))
        ]
        return [*np.min(corners, axis=0).tolist(), *np.max(corners, axis=0).tolist()]

    def truth(self, data: Path) -> list[Crossing]:
        crossings = pets.crossings(data, self.scored)
        return [
            crossing._replace(line=f"{crossing.line}-{number}")
            for number in range(len(self.insets))
            for crossing in crossings
        ]

    def video(self, data: Path, size: Size | None = None) -> Path:
        """H.264, made once. A smaller `size` gives the scene's substream."""
        size = size or self.size
        name = hashlib.sha256(repr((self, size)).encode()).hexdigest()[:12]
        file = CACHE / f"counting-{name}.mp4"
        if not file.exists():
            write_video(self._pictures(data), size, pets.RATE, file)
        return file

    def _pictures(self, data: Path) -> Iterator[Picture]:
        pictures = itertools.islice(read_video(data / pets.VIDEO), self.shown.start, None)
        frames = BACKGROUNDS[self.background](data, self.size)
        random, (width, height) = np.random.default_rng(2), self.size
        grain = (128 + NOISE * random.standard_normal((2 * height, width, 1))).astype(np.uint8)
        grain = grain.repeat(3, axis=2)
        for number, picture, frame in zip(self.shown, pictures, frames, strict=False):
            for inset in self.insets:
                inset.draw(picture, frame)
            if self.flickering:
                gain = (0.7 if number % 60 < 20 else 1) + 0.05 * np.sin(2 * number)
                frame = cv2.convertScaleAbs(frame, alpha=gain)
            if self.noisy:
                top = random.integers(height)
                frame = cv2.addWeighted(frame, 1, grain[top : top + height], 1, -128)
            yield frame

    def _fractions(self, x: float, y: float) -> list[float]:
        return [x / self.size[0], y / self.size[1]]


WIDE = CountingScene((Inset(576, 252),))
"""PETS at its own size, in the middle of a grey 1080p frame."""
PETS = CountingScene((Inset(),), (pets.WIDTH, pets.HEIGHT))

PLACEMENTS = [
    CountingScene((Inset(left, top, mirrored=mirrored),))
    for left, top, mirrored in [
        (101, 55, True),
        (1003, 411, False),
        (333, 490, True),
        (720, 13, False),
    ]
]
"""The wide scene again, in other places. One run's score depends much on chance."""

_MIDDLE = replace(WIDE, scored=pets.HELD_OUT)
HELD_OUT = {
    "later": replace(WIDE, scored=pets.MODEL_LABELLED),
    "corner": replace(_MIDDLE, insets=(Inset(1152, 504, mirrored=True),)),
    "smaller": replace(_MIDDLE, insets=(Inset(130, 90, 0.6),)),
    "larger": replace(_MIDDLE, insets=(Inset(400, 100, 1.6, mirrored=True),)),
    "two": replace(_MIDDLE, insets=(Inset(), Inset(1152, 504, mirrored=True))),
    "noise": replace(_MIDDLE, insets=(Inset(900, 60),), background="texture", noisy=True),
    "flicker": replace(_MIDDLE, insets=(Inset(250, 420),), background="texture", flickering=True),
    "wind": replace(_MIDDLE, background="wind"),
    "near": replace(_MIDDLE, insets=(Inset(0, 252),), background="room"),
}
"""Nothing is tuned on these, and they score no frame of the tuning part."""
