"""Which events share a clip, and which packets it has. These are plain functions of plain data."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from falconet.video.held_video import REORDER_FRAMES, FramePosition
from falconet.video.packet_buffer import TimedPacket

MAX_EVENT_SPAN = 60.0
"""Seconds from a clip's first event to its last. falconet is not a video recorder."""
_NO_PTS_BELOW = -(1 << 39)  # OnDemandDecoder numbers the packets that have no timestamp


@dataclass(frozen=True, slots=True)
class ClipEvent:
    id: str
    pts: float | None
    frame: FramePosition
    shows_end: bool = False
    """The camera was lost. Its clip goes on to the last packet."""


class Window(NamedTuple):
    """On the clock of the held stream."""

    start: float
    end: float
    events: list[ClipEvent]


@dataclass(frozen=True)
class Cut:
    packets: list[TimedPacket]
    """In decoding order, from a keyframe, and all of one format."""
    times: list[float]
    """When each packet is shown, in seconds from the start of the clip."""
    events: list[tuple[ClipEvent, int]]
    """Each with the index of its packet."""
    start: float
    """`before` the first event, on the clock of `times`. It is negative if no video is that old."""

    @property
    def bytes(self) -> int:
        return sum(one.size for one in self.packets)

    @property
    def has_timestamps(self) -> bool:
        """If not, the order of B-frames is unknown. RTSP's first packet never has a timestamp."""
        return all(_pts_of(one) is not None for one in self.packets[1:])


def windows(events: Sequence[ClipEvent], before: float, after: float) -> list[Window]:
    """Oldest first. Events whose seconds overlap share a window, up to MAX_EVENT_SPAN."""
    found: list[Window] = []
    for time, event in sorted(((e.frame.time, e) for e in events), key=lambda pair: pair[0]):
        start, end = time - before, math.inf if event.shows_end else time + after
        if found and start <= (last := found[-1]).end and start - last.start <= MAX_EVENT_SPAN:
            last.events.append(event)
            found[-1] = last._replace(end=max(last.end, end))
        else:
            found.append(Window(start, end, [event]))
    return found


def cut(
    packets: Sequence[TimedPacket], events: Sequence[ClipEvent], before: float, after: float
) -> tuple[list[Cut], list[ClipEvent]]:
    """One clip for each format that has events, and the events whose frames are in no packet.

    `packets` start with a keyframe.
    """
    finder = _PacketFinder(packets)
    located = [(event, finder.packet_of(event)) for event in events]
    cuts = []
    for run in _runs_of_one_format(packets):
        numbers = range(run[0].number, run[-1].number + 1)
        if inside := [(event, one) for event, one in located if one and one.number in numbers]:
            cuts.append(_cut_run(run, inside, before, after))
    return cuts, [event for event, one in located if not one]


def scene_times(clip: Cut, frames: Sequence[FramePosition]) -> list[float]:
    """For each packet: an analysed frame's own scene time, and in proportion between those."""
    finder, known = _PacketFinder(clip.packets), {}
    # Not the packets' own times: that of the first may have been corrected.
    origin = clip.packets[-1].time - clip.times[-1]
    times = [origin + time for time in clip.times]
    last = max(times)
    for frame in frames:
        time = frame.time
        if origin <= time <= last:
            time = finder.exact_time(frame, time)
        known[origin if time == clip.packets[0].time else time] = frame.scene_time
    analysed = sorted(known)
    # Outside the analysed frames, both clocks are taken to run at the same speed.
    outside = np.subtract(times, np.clip(times, analysed[0], analysed[-1]))
    found: list[float] = (
        np.interp(times, analysed, [known[t] for t in analysed]) + outside
    ).tolist()
    return found


class _PacketFinder:
    def __init__(self, packets: Sequence[TimedPacket]) -> None:
        self._shown = sorted(packets, key=lambda one: one.time)
        self._times = [one.time for one in self._shown]
        self._by_pts: dict[float, list[float]] = {}
        self._all_have_pts = True
        for one in packets:
            if (pts := _pts_of(one)) is None:
                self._all_have_pts = False
            else:
                self._by_pts.setdefault(round(pts, 6), []).append(one.time)

    def exact_time(self, frame: FramePosition, time: float) -> float:
        same = [] if frame.pts is None else self._by_pts.get(round(frame.pts, 6), [])
        return min(same, key=lambda other: abs(other - time), default=time)

    def packet_of(self, event: ClipEvent) -> TimedPacket | None:
        if not (times := self._times):
            return None
        time = self.exact_time(event.frame, event.frame.time)
        reach = (times[-1] - times[0]) / max(1, len(times) - 1) + 1e-6
        pts = event.frame.pts  # a B-frame may be missing between the last packets
        is_missing = pts is not None and self._all_have_pts and round(pts, 6) not in self._by_pts
        if is_missing or not times[0] - reach <= time <= times[-1] + reach:
            return self._shown[-1] if event.shows_end else None
        after = bisect_left(times, time)
        return min(self._shown[max(0, after - 1) : after + 1], key=lambda one: abs(one.time - time))


def _pts_of(one: TimedPacket) -> float | None:
    pts, base = one.packet.pts, one.packet.time_base
    if pts is None or pts < _NO_PTS_BELOW or not base:
        return None
    return pts * base.numerator / base.denominator


def _runs_of_one_format(packets: Sequence[TimedPacket]) -> Iterator[list[TimedPacket]]:
    run: list[TimedPacket] = []
    for one in packets:
        sets, current = one.parameter_sets, run[0].parameter_sets if run else None
        if sets and current and sets.sps != current.sps:
            yield run
            run = []
        run.append(one)
    if run:
        yield run


def _place_among(following: list[float], guess: float) -> float:
    """The time of RTSP's first keyframe, which has no timestamp. B-frames make the guess wrong."""
    shown = sorted(following)
    if shown == following:
        return guess
    step = min(later - earlier for earlier, later in pairwise(shown))
    early = pairwise(shown[: len(shown) // 2])
    # An open GOP shows some frames before its keyframe, so the keyframe's place is a gap.
    return next((a + step for a, b in early if b - a > 1.5 * step), shown[0] - step)


def _cut_run(
    run: list[TimedPacket], events: list[tuple[ClipEvent, TimedPacket]], before: float, after: float
) -> Cut:
    start = min(one.time for _, one in events) - before
    end = max(math.inf if event.shows_end else one.time + after for event, one in events)
    keyframes = (n for n, one in enumerate(run) if one.is_keyframe and one.time <= start + 1e-6)
    first, *rest = run[max(keyframes, default=0) :]
    first_time = first.time
    if _pts_of(first) is None and rest and _pts_of(rest[0]) is not None:
        first_time = _place_among([one.time for one in rest[: 2 * REORDER_FRAMES]], first_time)
    packets, times, newest = [first], [0.0], first_time
    for one in rest:
        if one.time > newest >= end - 1e-6:  # not before, as B-frames may still be missing
            break
        # In an open GOP, the frames that are shown before the keyframe need the GOP before it.
        if one.time > first_time:
            packets.append(one)
            times.append(one.time - first_time)
            newest = max(newest, one.time)
    index = {one.number: n for n, one in enumerate(packets)}
    located = [(event, index.get(one.number, 0)) for event, one in events]
    return Cut(packets, times, located, start - first_time)
