"""Decides whether a camera is covered, black, frozen or turned away.

A picture is fine if a part of it matches the view that was learnt. If no part does, it is black or
covered when it has no detail, and turned when it steadily shows something else. Where the pictures
prove nothing, as in a crowd or after nightfall, the state stays as it is.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from falconet.analytics.tamper_picture import Edges, Match, TamperPicture, match
from falconet.config.scene import DAY
from falconet.video.metadata import TamperKind

MIN_PICTURES = 3  # for any decision; at a low `fps`, two may both show a passing bus
MAX_RECOVERY_SECONDS = 10.0
# benchmarks/tamper.py measures the effect of the next five.
MIN_MATCH = 5.5
SHIFTED = 2.0  # a match that is this many times better elsewhere shows that the view has moved
MIN_DETAIL = 2.0
FAINT_DETAIL = 3.0
MIN_REPEATED_TILES = 0.4
RECENT_SECONDS = 60.0
FADE_SECONDS = 3.0  # a cover or a switch takes the view away more quickly
SLOW_FADE_SECONDS = 30.0
PASSING_LIGHT_SECONDS = 30.0  # headlights do not end the night
MOVEMENT = 16  # levels of brightness in one cell; compression changes a cell by less
MIN_TEXTURED_TILES = 8
KEPT_PICTURES = 64  # they must reach back past the last keyframe
MAX_GOPS_WITHOUT_REPEAT = 3


@dataclass
class Reference:
    """The view that the camera should have."""

    edges: Edges
    """Their mean over up to a day. It has the edges of day and night, and none of passers-by."""
    detail: float
    brightness: float
    """Both are means of the whole picture, over the same time."""
    seconds: float = 0.0
    """For how long it has been learnt."""
    has_faded: bool = False
    """The view has become faint slowly, so that its loss is nightfall or fog."""


class TamperDetector:
    """Give it about one picture a second. Its times are scene times."""

    def __init__(self, reference: Reference | None = None) -> None:
        self.kind: TamperKind | None = None
        self.reference = reference
        self._recent: Edges | None = None
        """The view of the last minute, which follows the light."""
        self._freeze = FreezeDetector()
        self._last = -math.inf
        self._run: _Run | None = None
        self._faint_seconds = self._clear_seconds = self._unseen_seconds = 0.0

    @property
    def is_deciding(self) -> bool:
        """Whether the next pictures may change `kind`."""
        return self._run is not None and self._run.kind is not self.kind

    def interrupt(self) -> None:
        """The stream has dropped. The time without pictures proves nothing."""
        self._last, self._run, self._faint_seconds = -math.inf, None, 0.0

    def update(self, picture: TamperPicture, now: float, keyframes: int, after: float) -> None:
        """`keyframes` counts those of the stream. `after` is the config's key."""
        elapsed, self._last = now - self._last if self._last > -math.inf else 0.0, now
        is_frozen = self._freeze.update(picture, keyframes)
        if found := self._find_view(picture):
            self._learn(picture, found.unshifted < found.in_place, elapsed)
            kind = TamperKind.FROZEN if is_frozen else None
        else:
            self._unseen_seconds += elapsed
            self._clear_seconds = 0.0
            kind = TamperKind.TURNED
            if self._is_blank(picture):
                kind = TamperKind.BLACK if picture.is_dark else TamperKind.COVERED
            if self._is_night and picture.detail < FAINT_DETAIL:
                self._run = None
                return
        if not (self._run and self._run.continues(kind, picture)):
            self._run = _Run(kind, picture.edges, now)
        run = self._run
        run.kind, run.pictures = kind, run.pictures + 1
        if run.pictures < MIN_PICTURES:
            return
        if kind is TamperKind.TURNED and not self.reference:
            self.reference = Reference(picture.edges, picture.detail, picture.brightness)
            self._run = None
        elif now - run.since >= (after if kind else min(after, MAX_RECOVERY_SECONDS)):
            self.kind = kind

    @property
    def _is_night(self) -> bool:
        return bool(self.reference and self.reference.has_faded and self._unseen_seconds < DAY)

    def _is_blank(self, picture: TamperPicture) -> bool:
        if picture.detail >= MIN_DETAIL:
            return False
        # Bare asphalt has no more detail than a cover, but it has a few sharp marks.
        return bool(self.reference or picture.is_dark or not picture.is_sharp.any())

    def _find_view(self, picture: TamperPicture) -> Match | None:
        if not (reference := self.reference):
            return None
        edges = picture.edges
        has_lost_detail = picture.detail < min(MIN_DETAIL, reference.detail / 4)
        if has_lost_detail and not (picture.is_dark or reference.has_faded):
            edges = picture.plain_edges  # a strip beside a cover is not the view
        found = match(edges, reference.edges)
        if found.anywhere >= max(MIN_MATCH, SHIFTED * found.in_place):
            return None
        # The recent view comes last, as it also follows a slow turn or a slow cover.
        if found.in_place < MIN_MATCH and self._recent is not None and not has_lost_detail:
            found = match(edges, self._recent)
        return found if found.in_place >= MIN_MATCH else None

    def _learn(self, picture: TamperPicture, is_shifted: bool, elapsed: float) -> None:
        reference = self.reference
        assert reference
        reference.seconds += elapsed
        share = elapsed / min(reference.seconds + 1, DAY)
        if not is_shifted:  # or a new reference would follow a slow turn
            reference.edges = reference.edges + share * (picture.edges - reference.edges)
        reference.detail += share * (picture.detail - reference.detail)
        reference.brightness += share * (picture.brightness - reference.brightness)
        recent = picture.edges if self._recent is None else self._recent
        self._recent = recent + min(elapsed / RECENT_SECONDS, 1) * (picture.edges - recent)
        self._unseen_seconds = 0.0
        self._note_fading(picture, reference, elapsed)

    def _note_fading(self, picture: TamperPicture, reference: Reference, elapsed: float) -> None:
        is_dim = picture.is_dark or picture.brightness < 0.75 * reference.brightness
        if picture.detail < FAINT_DETAIL and (is_dim or picture.detail < reference.detail / 2):
            self._faint_seconds, self._clear_seconds = self._faint_seconds + elapsed, 0.0
            # Such a part is a lamp at dusk, or what a slow cover has not reached yet.
            has_clear_part = (picture.cells[picture.is_sharp] > reference.brightness / 2).any()
            needed = SLOW_FADE_SECONDS if has_clear_part else FADE_SECONDS
            reference.has_faded |= self._faint_seconds >= needed
        else:
            self._faint_seconds, self._clear_seconds = 0.0, self._clear_seconds + elapsed
            reference.has_faded &= self._clear_seconds < PASSING_LIGHT_SECONDS


@dataclass
class _Run:
    """Pictures in a row that are all fine, or all wrong."""

    kind: TamperKind | None
    first_edges: Edges
    since: float
    pictures: int = 0

    def continues(self, kind: TamperKind | None, picture: TamperPicture) -> bool:
        if kind is TamperKind.TURNED:  # a crowd or a passing bus does not stand still
            is_steady = match(picture.edges, self.first_edges).in_place >= MIN_MATCH
            return is_steady and self.kind not in (None, TamperKind.FROZEN)
        if kind in (None, TamperKind.FROZEN):
            return kind is self.kind
        return self.kind not in (None, TamperKind.FROZEN)


class FreezeDetector:
    """Looks for exactly the same pixels on both sides of a keyframe.

    In a still scene, an encoder repeats its last keyframe exactly, so equal frames prove nothing.
    But each keyframe is made anew from the sensor, and its noise changes nearly every tile. Tiles
    are compared, because a recorder's clock changes how the blocks near it are encoded.
    """

    def __init__(self) -> None:
        self._seen: deque[tuple[int, NDArray[np.int64]]] = deque(maxlen=KEPT_PICTURES)
        self._cells: NDArray[np.float32] | None = None
        self._keyframes = self._gop = 0
        self._repeated_in: list[int] = []
        """The last two GOPs that had a repeat."""

    def update(self, picture: TamperPicture, keyframes: int) -> bool:
        self._gop += keyframes != self._keyframes
        has_moved = self._cells is not None and np.abs(picture.cells - self._cells).max() > MOVEMENT
        self._cells, self._keyframes = picture.cells, keyframes
        if has_moved:
            self._seen.clear()
            self._repeated_in = []
        elif self._repeated_in and self._gop - self._repeated_in[-1] > MAX_GOPS_WITHOUT_REPEAT:
            self._repeated_in = []
        if self._gop not in self._repeated_in and self._repeats(picture):
            self._repeated_in = [*self._repeated_in[-1:], self._gop]
        self._seen.append((self._gop, picture.checksums))
        return len(self._repeated_in) == 2

    def _repeats(self, picture: TamperPicture) -> bool:
        earlier = [checksums for gop, checksums in self._seen if gop != self._gop]
        if not earlier or picture.is_textured.sum() < MIN_TEXTURED_TILES:
            return False
        equal = (np.array(earlier) == picture.checksums)[:, picture.is_textured]
        return bool(equal.mean(1).max() >= MIN_REPEATED_TILES)
