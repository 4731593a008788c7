"""Finds the main stream's frame for a frame of the substream, and checks that it is the right one.

The offset between the two streams' clocks starts as an estimate: from the RTCP sender reports, or
else from the packets' arrival. Either can be wrong by seconds. A relay stamps its reports with its
own clock, and one encoder may be slower than the other. So no frame is given out unless its picture
agrees with the substream's. If it does not, the frames around it are searched, and the one that
agrees best corrects the offset. An offset that nothing moving has tested is of no harm either way.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from falconet.errors import CameraError
from falconet.preprocess import Frame
from falconet.video.live_stream import LiveStream
from falconet.video.main_stream import MAX_DELAY_SECONDS, MainConnection, MainStream
from falconet.video.on_demand_decoder import DetailCounters, OnDemandDecoder, TimedFrame
from falconet.video.packet_buffer import HELD_SECONDS
from falconet.video.thumbnail import Cells, Thumbnail, count_joined, widened

MAX_DIFFERENT_CELLS = 3
SEARCH_SECONDS = 0.15, 1.2, MAX_DELAY_SECONDS  # to each side; the narrowest is tried first
# The distance between two thumbnails varies by less than this while nothing moves.
CLEAR_DISTANCE, CLEAR_SHARE = 300, 0.05
# A search that finds nothing may cost a second, so the pause before the next one doubles.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 60.0
VIEW_CHECK_SECONDS = 300.0
OVERLAY_SAMPLES, OVERLAY_SECONDS = 3, 1.0
MAX_DRIFT_SECONDS = 0.1  # the offset by arrival varies by less while both clocks keep time
MISSES_TO_SEARCH, MISSES_TO_REPORT = 2, 5


class PictureFormat(NamedTuple):
    width: int
    height: int
    pixel_aspect: float

    @classmethod
    def of(cls, frame: Frame) -> "PictureFormat":
        return cls(frame.width, frame.height, frame.pixel_aspect)


class _Candidate(NamedTuple):
    distance: int
    found: TimedFrame
    thumbnail: Thumbnail


class _FoundOffset(NamedTuple):
    seconds: float
    source: str
    is_confirmed: bool
    by_arrival: float
    """The offset by arrival at that time."""


class _Backoff:
    """On the substream's clock, so that a file gives the same results at any speed."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._last, self._pause = -math.inf, FIRST_PAUSE_SECONDS / 2

    def allows(self, moment: float) -> bool:
        """If so, the attempt counts as failed until `reset`."""
        if abs(moment - self._last) < self._pause:
            return False
        self._last, self._pause = moment, min(2 * self._pause, LONGEST_PAUSE_SECONDS)
        return True


class MatchedFrame:
    """A MainStreamFrame."""

    __slots__ = ("_answer", "_frame", "_matcher", "_moment", "is_decoding")

    def __init__(self, matcher: "StreamMatcher", frame: Frame, moment: float) -> None:
        self._matcher, self._frame, self._moment = matcher, frame, moment
        self._answer: tuple[Frame | None] | None = None
        self.is_decoding = False

    @property
    def cost(self) -> int:
        return 0 if self._answer else self._matcher.cost(self._moment)

    def decode(self) -> Frame | None:
        if not self._answer:
            self.is_decoding = True
            with self._matcher.lock:
                self._answer = self._answer or (self._matcher.find(self._frame, self._moment),)
            self.is_decoding = False
        return self._answer[0]

    def confirm(self) -> bool:
        """Corrects the offset by this picture. False if no frame of the main stream agrees."""
        return self._matcher.confirm(self._frame, self._moment)


class StreamMatcher:
    """For one connection to each stream, or for two files. Times are the substream's."""

    def __init__(
        self, main: MainStream, substream: LiveStream | None, counters: DetailCounters
    ) -> None:
        self.main = main
        self.substream = substream
        self.lock = threading.Lock()
        """Held while the main stream is decoded."""
        self.format: PictureFormat | None = None
        """Of the main stream, once one of its frames has been decoded."""
        self.has_same_view: bool | None = None
        self.has_same_edges = False
        """The last comparison has proved the same view, and not only failed to disprove it."""
        self.failure: CameraError | None = None
        """Why the main stream cannot be decoded."""
        self._counters = counters
        self._decoder = OnDemandDecoder(main, counters)
        self._found: _FoundOffset | None = None
        self._misses = 0  # in a row
        self._searches, self._confirmations = _Backoff(), _Backoff()
        self._view_checked, self._view_pause = -math.inf, 0.0
        self._checked_formats: object = None
        self._doubted: tuple[Thumbnail, float] | None = None
        self._differences: deque[Cells] = deque(maxlen=OVERLAY_SAMPLES)
        self._compared: Cells | bool = True
        """All cells but those that always differ, such as a clock that only one stream shows."""

    @property
    def offset(self) -> tuple[float, str]:
        """The main stream's time minus the substream's, and what it is known from."""
        if found := self._found:
            return found.seconds + self._drift(found), found.source
        by_arrival = self._offset_by_arrival()
        if not self.substream:
            return by_arrival, "timestamps"
        ours, theirs = self.substream.clock.sender_origin, self.main.clock.sender_origin
        if ours and theirs and abs(ours - theirs - by_arrival) <= MAX_DELAY_SECONDS:
            return ours - theirs, "rtcp"
        return by_arrival, "arrival"

    @property
    def is_confirmed(self) -> bool:
        found = self._found
        return bool(found and found.is_confirmed and not self._drift(found))

    @property
    def keeps_missing(self) -> bool:
        return self._misses >= MISSES_TO_REPORT

    @property
    def doubts_view(self) -> bool:
        """The first comparison has failed, and the search is waiting for further frames."""
        return self._doubted is not None and not self.has_same_view

    def cost(self, moment: float) -> int:
        main, expected = self.main, moment + self.offset[0]
        # A file is read only on demand, and its keyframes are not known before that.
        if not self.substream and self.lock.acquire(blocking=False):
            try:
                with suppress(CameraError):
                    main.fill(expected, lambda: main.buffer.newest >= expected)
            finally:
                self.lock.release()
        return self._decoder.cost(expected)

    def find(self, frame: Frame, moment: float) -> Frame | None:
        """The caller holds `lock`."""
        try:
            found = self._find(Thumbnail(frame), moment)
        except CameraError as error:
            self.failure, found = error, None
        if found and (found.width, found.height) != (frame.width, frame.height):
            self.format, found = PictureFormat.of(found), None
        if found:
            self.failure = None
        else:
            self._counters.missed += 1
        return found

    def confirm(self, frame: Frame, moment: float) -> bool:
        """Searches at once, even if earlier searches found nothing."""
        with self.lock, suppress(CameraError):
            self._searches.reset()
            self._confirmations.reset()
            return self._find(Thumbnail(frame), moment) is not None
        return False

    def locate(self, frame: Frame, moment: float) -> float:
        """The frame's time in the main stream, by its picture if that is possible."""
        with self.lock, suppress(CameraError):
            self._searches.reset()
            if self.has_same_view is not False:
                self._find(Thumbnail(frame), moment)
        return moment + self.offset[0]

    def watch(self, frame: Frame, moment: float) -> None:
        """For each decoded frame of the substream. Now and then, it compares the two views."""
        is_due = abs(moment - self._view_checked) >= self._view_pause
        if (formats := self._formats(frame, moment)) != self._checked_formats:
            self._checked_formats, self._view_pause, is_due = formats, 0.0, True
        # A live camera does not wait while another thread decodes.
        if not self.lock.acquire(blocking=is_due and not self.substream):
            return
        try:
            if is_due:
                self._check_view(frame, moment)
        except CameraError as error:
            self.failure = error
            self._view_checked, self._view_pause = moment, VIEW_CHECK_SECONDS
        finally:
            self._decoder.free_if_idle(time.monotonic())
            self.lock.release()

    def _offset_by_arrival(self) -> float:
        if self.substream and isinstance(self.main, MainConnection):
            return self.substream.capture_origin - self.main.stream.capture_origin
        return 0.0

    def _drift(self, found: _FoundOffset) -> float:
        """How far one stream's clock has moved against the other's, slowly or in a step."""
        if not self.substream:
            return 0.0
        drift = self._offset_by_arrival() - found.by_arrival
        # A change of the frame rate changes the arrival of each frame by up to one interval.
        intervals = self.substream.clock.interval + self.main.clock.interval
        return drift if abs(drift) > max(MAX_DRIFT_SECONDS, intervals) else 0.0

    def _formats(self, frame: Frame, moment: float) -> object:
        """A change in the main stream counts once the substream has reached that moment."""
        changed = self.main.format_changed
        return frame.resolution, changed, changed > -math.inf and changed <= moment + self.offset[0]

    # The same moment.

    def _find(self, wanted: Thumbnail, moment: float) -> Frame | None:
        offset = self.offset[0]
        if not self.is_confirmed and self._confirmations.allows(moment):
            best = self._search(wanted, moment, offset, SEARCH_SECONDS[0])
        elif best := self._decoder.frame_at(moment + offset):
            best = best if self._agrees(wanted, Thumbnail(best.frame)) else None
        elif self.is_confirmed:  # the frame is no longer held, or did not come
            self._misses += moment + offset > self.main.buffer.newest - HELD_SECONDS
            return None
        if not best and self._searches.allows(moment):
            # A main stream of a lower rate lacks some moments. One miss is no sign of an error.
            is_trusted = self.is_confirmed and self._misses < MISSES_TO_SEARCH
            for seconds in SEARCH_SECONDS[: 1 if is_trusted else None]:
                centre = offset if seconds == SEARCH_SECONDS[0] else self._offset_by_arrival()
                if best := self._search(wanted, moment, centre, seconds):
                    self._searches.reset()
                    break
        self._misses = 0 if best else self._misses + 1
        return best.frame if best else None

    def _search(
        self, wanted: Thumbnail, moment: float, centre: float, seconds: float
    ) -> TimedFrame | None:
        """The frame that agrees best. It sets the offset."""
        (offset, source), interval = self.offset, self.main.clock.interval
        expected = moment + offset
        best = nearest = None
        first = last = 0
        for found in self._frames_around(moment + centre, max(seconds, 1.5 * interval)):
            thumbnail = Thumbnail(found.frame)
            candidate = _Candidate(last := wanted.distance(thumbnail), found, thumbnail)
            first = first if best else last
            if not nearest or abs(found.time - expected) < abs(nearest.found.time - expected):
                nearest = candidate
            if not best or last < best.distance:
                best = candidate
            elif _is_clearly_less(best.distance, min(first, last)) and self._agrees(
                wanted, best.thumbnail
            ):
                break
        if not (best and nearest and self._agrees(wanted, best.thumbnail)):
            return None
        is_clear = _is_clearly_less(best.distance, min(first, last))
        is_as_good = best is nearest or not (
            is_clear or _is_clearly_less(best.distance, nearest.distance)
        )
        if is_as_good and abs(nearest.found.time - expected) <= interval:
            best = nearest if self._agrees(wanted, nearest.thumbnail) else best
        by_arrival = self._offset_by_arrival()
        if best is not nearest or abs(best.found.time - expected) > interval:
            self._found = _FoundOffset(best.found.time - moment, "content", is_clear, by_arrival)
            self._confirmations.reset()
        elif is_clear:
            self._found = _FoundOffset(offset, source, True, by_arrival)
        return best.found

    def _frames_around(self, centre: float, seconds: float) -> Iterator[TimedFrame]:
        """On the main stream's clock, in order."""
        moment, last = max(centre - seconds, self.main.clock.exact_from), -math.inf
        while moment <= centre + seconds:
            found = self._decoder.frame_at(moment)
            if found and found.time > last:
                yield found
                last = found.time
            elif not found and moment > self.main.buffer.newest:
                return
            moment = max(moment, last) + self.main.clock.interval

    def _agrees(self, wanted: Thumbnail, other: Thumbnail) -> bool:
        different = wanted.differences(other) & self._compared
        return count_joined(different) <= MAX_DIFFERENT_CELLS

    # The same view.

    def _check_view(self, frame: Frame, moment: float) -> None:
        """A keyframe is the cheapest frame to decode. Only a moving camera needs a search."""
        main, expected = self.main, moment + self.offset[0]
        if not self.substream:
            main.fill(expected, lambda: main.buffer.newest >= expected)
        if not (keyframe := main.buffer.keyframe_near(expected)):
            return
        self._view_checked, self._view_pause = moment, OVERLAY_SECONDS
        if not (found := self._decoder.decode(keyframe)):
            self._view_pause = LONGEST_PAUSE_SECONDS if self.failure else OVERLAY_SECONDS
            self.failure = CameraError(f"a keyframe of {main.address} cannot be decoded")
            return
        self.format, self.failure = PictureFormat.of(found.frame), None
        ours, theirs = Thumbnail(frame), Thumbnail(found.frame)
        self.has_same_edges = ours.has_edges_of(theirs)
        if self.has_same_edges or ours.has_view_of(theirs):
            self.has_same_view, self._doubted = True, None
            if self._learn_overlays(ours.differences(theirs)):
                self._view_pause = VIEW_CHECK_SECONDS
            return
        self._search_view(ours, moment)

    def _search_view(self, ours: Thumbnail, moment: float) -> None:
        """The keyframe differs, but that may be because much has moved since."""
        offset = self.offset[0]

        def compare(thumbnail: Thumbnail, at: float, seconds: float) -> Iterator[bool]:
            for other in self._frames_around(at + offset, seconds):
                yield thumbnail.has_view_of(Thumbnail(other.frame))

        doubted, since = self._doubted or (ours, moment)
        self._doubted = None
        is_near = not self.substream or moment + offset < self.main.buffer.newest + OVERLAY_SECONDS
        if is_near and any(compare(ours, moment, 0)):
            self.has_same_view, self._view_pause = True, VIEW_CHECK_SECONDS
            return
        if self.substream and moment - since < MAX_DELAY_SECONDS:  # until all frames have come
            self._doubted, self._view_pause = (doubted, since), MAX_DELAY_SECONDS - (moment - since)
            return
        if not self.main.buffer.keyframe_before(since + offset):  # it is too old by now
            doubted, since = ours, moment
        for is_same in compare(doubted, since, MAX_DELAY_SECONDS):
            self.has_same_view, self._view_pause = is_same, VIEW_CHECK_SECONDS
            if is_same:
                return

    def _learn_overlays(self, differences: Cells) -> bool:
        """An object that moves differs in other cells each time. True if no sample is missing."""
        self._differences.append(widened(differences))
        always = np.logical_and.reduce(self._differences)
        if always.any() and len(self._differences) < OVERLAY_SAMPLES:
            return False
        self._compared = ~always
        self._searches.reset()
        return True


def _is_clearly_less(distance: int, other: int) -> bool:
    return other > distance * (1 + CLEAR_SHARE) + CLEAR_DISTANCE
