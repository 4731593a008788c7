"""A stream's recent packets, held so that any of its recent frames can be decoded later,
or cut into a clip.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import av

from falconet.video.nal import ParameterSets

HELD_SECONDS = 12.0  # the last analysed frame of a still scene is 10 s old by default
MAX_HELD_BYTES = 32 << 20
MAX_HELD_PACKETS = 2048  # for a stream that sends no more keyframes
# The limits while a clip is open. It is closed early when 7/8 of either is reached.
MAX_CLIP_BYTES = 64 << 20
MAX_CLIP_PACKETS = 8192


@dataclass(slots=True)
class TimedPacket:
    packet: "av.Packet[Any]"
    time: float
    """When its frame is shown, on its stream's StreamClock."""
    arrived: float
    """On the monotonic clock. 0 for a file."""
    size: int
    is_keyframe: bool
    number: int = -1
    """Its place in decoding order, which a PacketBuffer gives it."""
    parameter_sets: ParameterSets | None = None
    """For a keyframe of H.264 or H.265: those that apply to it, wherever they were sent."""


class PacketBuffer:
    """It holds the packets since the last keyframe that is `seconds` old, or fewer if those are
    more than `max_bytes` or MAX_HELD_PACKETS. Any thread may call it, and no call waits for long.
    """

    def __init__(self, seconds: float = HELD_SECONDS, max_bytes: int = MAX_HELD_BYTES) -> None:
        self.bytes = 0
        self.newest = -math.inf
        """The latest time of any packet so far."""
        self.end = 0
        """The number of the next packet."""
        self.seconds = seconds
        self.clip_start = math.inf
        """While a clip is open, the packets from this time on stay too, within a clip's limits."""
        self._max_bytes = max_bytes
        self._packets: deque[TimedPacket] = deque()
        self._keyframes: deque[TimedPacket] = deque()
        self._lock = threading.Lock()

    @property
    def is_nearly_full(self) -> bool:
        """Whether an open clip is about to lose its start."""
        return max(self.bytes / MAX_CLIP_BYTES, len(self._packets) / MAX_CLIP_PACKETS) > 7 / 8

    def extend(self, packets: Iterable[TimedPacket]) -> None:
        with self._lock:
            for packet in packets:
                packet.number = self.end
                self._packets.append(packet)
                if packet.is_keyframe:
                    self._keyframes.append(packet)
                self.end += 1
                self.bytes += packet.size
                self.newest = max(self.newest, packet.time)
            self._trim()

    def clear(self) -> None:
        with self._lock:
            self._packets.clear()
            self._keyframes.clear()
            self.bytes, self.newest = 0, -math.inf

    def get(self, number: int) -> TimedPacket | None:
        with self._lock:
            index = number - (self.end - len(self._packets))
            return self._packets[index] if 0 <= index < len(self._packets) else None

    def newest_where(self, matches: Callable[[TimedPacket], bool]) -> TimedPacket | None:
        with self._lock:
            return next(filter(matches, reversed(self._packets)), None)

    def keyframe_before(self, time: float) -> TimedPacket | None:
        """Where decoding must start for the frame at this time."""
        with self._lock:
            return next((key for key in reversed(self._keyframes) if key.time <= time), None)

    def from_keyframe(self, start: float) -> list[TimedPacket]:
        """All packets from the keyframe before this time, or else from the oldest keyframe."""
        with self._lock:
            oldest = self._keyframes[0] if self._keyframes else None
        first = self.keyframe_before(start) or oldest
        return self.since(first) if first else []

    def keyframe_near(self, time: float) -> TimedPacket | None:
        with self._lock:
            return min(self._keyframes, key=lambda key: abs(key.time - time), default=None)

    def since(self, first: TimedPacket) -> list[TimedPacket]:
        """This packet and all later ones, in decoding order. Empty if it is no longer held."""
        with self._lock:
            index = first.number - (self.end - len(self._packets))
            return list(islice(self._packets, index, None)) if index >= 0 else []

    def _trim(self) -> None:
        packets, keyframes = self._packets, self._keyframes
        oldest_time = min(self.newest - self.seconds, self.clip_start)
        max_bytes, max_packets = self._max_bytes, MAX_HELD_PACKETS
        if self.clip_start < math.inf:
            max_bytes, max_packets = MAX_CLIP_BYTES, MAX_CLIP_PACKETS
        while len(keyframes) > 1 and keyframes[1].time <= oldest_time:
            keyframes.popleft()
        # If even one GOP is too large, its newest packets stay, for a decoder that is keeping up.
        while packets and (
            self.bytes > max_bytes
            or len(packets) > max_packets
            or (keyframes and packets[0] is not keyframes[0])
        ):
            oldest = packets.popleft()
            self.bytes -= oldest.size
            if keyframes and keyframes[0] is oldest:
                keyframes.popleft()
