"""Which of a camera's frames are analysed: those that pass the `fps` limit and the motion gate."""

import math
import time
from collections.abc import Sequence
from typing import Protocol

from falconet.preprocess import Frame
from falconet.video.decoded import DecodedFrame, FrameTiming, SkippedFrame
from falconet.video.timing import Sampler, Timeline

# In intervals of `fps`: how long a live camera waits for a frame that it must decode anyway.
MAX_OVERDUE = 0.5
# How far the real rate may differ from `fps`, so that every keyframe is among the analysed frames.
KEYFRAME_SYNC_TOLERANCE = 0.03
# Frames up to this size may be decoded in a row. That delays the last one by a few milliseconds.
SMALL_FRAME_PIXELS = 800 * 600


class Gate(Protocol):
    """A motion gate. Its times are scene times."""

    is_moving: bool
    """The last frame showed motion."""
    is_still: bool
    """No frame has shown motion for a while."""
    allows_keyframe_only: bool

    def detects_motion(self, frame: Frame) -> bool:
        """Whether the frame would count as motion. This does not change the gate."""

    def is_due(self, scene_time: float) -> bool:
        """Whether a frame must be analysed by this time, even without motion."""

    def accepts(self, frame: Frame, scene_time: float, next_time: float) -> bool:
        """Update the gate, and say whether to analyse the frame.

        `next_time` is the earliest time of the next frame that the gate will get.
        """


class FrameSelector:
    """Only its owner, the VideoSource, changes it, and only on the camera's thread.

    Readers use the queries to avoid decoding, and yield a SkippedFrame for what they leave out.
    Readers are generators, so the owner has recorded each yielded frame before the next query.
    """

    def __init__(self, is_live: bool, first_frame: int = 0) -> None:
        self.fps: float | None = None
        self.gate: Gate | None = None
        # SourceCounters and FrameMeta explain these.
        self.frames = first_frame
        self.skipped = self.undecoded = self.gated = self.dropped = 0
        self.idle_seconds = 0.0
        self._is_live = is_live
        self._awake_until = 0.0
        self._timeline, self._sampler = Timeline(), Sampler(None)
        self._last_selected = 0.0
        self._is_small = False
        self._is_idle = False  # kept here, because the gate may be replaced in a still scene

    # Queries, for readers. They change nothing.

    @property
    def is_keyframe_only(self) -> bool:
        """Whether the scene is still, so that decoding the keyframes is enough."""
        gate = self.gate  # read once, because a demux thread asks too
        return gate is not None and gate.is_still and gate.allows_keyframe_only

    def needed_at(self) -> float:
        """Live only: packets that arrive before this time may wait. Any thread may ask."""
        if self.is_keyframe_only and not self._is_kept_awake:
            return math.inf
        return self._sampler.next_due

    def is_due(self, timing: FrameTiming) -> bool:
        """Whether this frame must be analysed even without motion."""
        if self.gate is None or self._is_kept_awake:
            return True
        return self.gate.is_due(_scene_time(timing, self._timeline.copy()))

    def wants(self, upcoming: Sequence[FrameTiming], exact: bool) -> bool:
        """Whether `fps` selects the last of these frames. Unless `exact`, a later frame may do.

        A file always gives the same frames as full decoding would. A live camera may wait a little.
        """
        if self.fps is None:
            return True
        timeline, sampler = self._timeline.copy(), self._sampler
        if len(upcoming) > 1:
            sampler = sampler.copy()
            for timing in upcoming[:-1]:
                self._sample(sampler, timing, _scene_time(timing, timeline))
        overdue = MAX_OVERDUE if self._is_live and not exact else 0
        return sampler.is_due(_scene_time(upcoming[-1], timeline), overdue)

    def can_wait(self, arrival_time: float) -> bool:
        """Whether a live frame may be decoded later, as `fps` will not select it."""
        return self._is_small and not self._sampler.is_due(arrival_time)

    def interval(self, timing: FrameTiming) -> float:
        """The usual seconds between two analysed frames."""
        return 1 / self.fps if self.fps else timing.interval

    # Updates, for the owner. Frames are recorded in presentation order.

    def configure(
        self, fps: float | None, gate: Gate | None = None, awake_until: float = 0
    ) -> None:
        """Until `awake_until`, on the monotonic clock, frames are analysed even without motion."""
        self.gate, self._awake_until = gate, awake_until
        if fps != self.fps:
            self.fps, self._sampler = fps, Sampler(fps)

    def skip(self, skipped: SkippedFrame) -> None:
        _scene_time(skipped.timing, self._timeline)
        self.frames += 1
        self.undecoded += not skipped.was_decoded
        self._count_skipped()

    def advance(self, decoded: DecodedFrame) -> float:
        """Move the clock to this frame, and return its scene time. Call `select` next."""
        if decoded.file:  # stills have no speed of their own, so `fps` sets it
            return self._timeline.advance(None, self.interval(decoded.timing))
        return _scene_time(decoded.timing, self._timeline)

    def select(self, decoded: DecodedFrame, scene_time: float) -> int | None:
        """Count the frame. Return its number if it is to be analysed."""
        timing, gate = decoded.timing, self.gate
        self._is_small = decoded.frame.width * decoded.frame.height <= SMALL_FRAME_PIXELS
        self.dropped += decoded.dropped
        self.frames += decoded.dropped + 1
        selected = True
        if self.fps and not decoded.file:
            selected = self._sample(self._sampler, timing, scene_time)
        if selected and gate:
            gap = timing.gop.seconds if timing.gop and self.is_keyframe_only else 0
            selected = gate.accepts(decoded.frame, scene_time, scene_time + gap)
            selected = selected or self._is_kept_awake
        if not selected:
            self._count_skipped()
            return None
        if self._is_idle:
            self.idle_seconds += max(0, scene_time - self._last_selected - self.interval(timing))
        self._last_selected, self._is_idle = scene_time, gate is not None and gate.is_still
        return self.frames - 1

    @property
    def _is_kept_awake(self) -> bool:
        return time.monotonic() < self._awake_until

    def _count_skipped(self) -> None:
        self.skipped += 1
        self.gated += self.gate is not None and self.gate.is_still

    def _sample(self, sampler: Sampler, timing: FrameTiming, scene_time: float) -> bool:
        """Restarting at each keyframe leaves the most frames undecoded at the end of a GOP."""
        if self._is_live and self.fps and timing.gop:
            per_gop = timing.gop.seconds * self.fps
            is_in_sync = abs(per_gop - round(per_gop)) <= KEYFRAME_SYNC_TOLERANCE * per_gop
            if is_in_sync and 2 * per_gop <= timing.gop.frames:
                sampler.restart(scene_time, head_start=per_gop / timing.gop.frames / 2)
                return True
        return sampler.takes(scene_time)


def _scene_time(timing: FrameTiming, timeline: Timeline) -> float:
    """A live camera's own timestamps may be missing, invented (MJPEG) or drifting."""
    if timing.arrival_time is None:
        return timeline.advance(timing.pts, timing.interval)
    return timing.arrival_time
