"""A live stream's packets, read on a separate thread so that their age is known.

A decoder that is too slow for its camera would leave packets waiting in the socket. Results would
fall further and further behind, while their latency looked fine. Timestamps cannot tell this from
a camera whose clock drifts. This queue measures the lag, and drops the backlog at a keyframe.

The decoding thread finds the CPU's caches cold each time that it wakes. So it is not woken for
packets that can wait, and later decodes them together with the next frame that is analysed.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Generic, NamedTuple, Protocol, TypeVar

MAX_LAG_SECONDS = 0.5
MAX_WAITING_BYTES = 32 << 20
MAX_WAIT_SECONDS = 0.25


class Packet(Protocol):
    @property
    def size(self) -> int: ...
    @property
    def is_keyframe(self) -> bool: ...


_P = TypeVar("_P", bound=Packet)


class QueuedPacket(NamedTuple, Generic[_P]):
    packet: _P
    time: float | None = None
    dropped: int = 0
    """How many packets before it were thrown away."""


class PacketQueue(Generic[_P]):
    def __init__(self, packets: Generator[_P, None, None], thread_name: str) -> None:
        self.extra_lag = 0.0
        """Seconds that the reader may be behind on purpose."""
        self.can_wait: Callable[[float], bool] = lambda _: False
        """Whether a packet that arrives at this time can wait. The demux thread calls it."""
        self._is_asleep = False
        self._woken = 0.0
        self.max_silence: float | None = None
        """Seconds without a packet after which iterating raises TimeoutError."""
        self._waiting: deque[tuple[float, _P]] = deque()
        self._bytes = 0
        self._dropped = 0
        self._end: Exception | None = None
        self._closed = False
        self._lock = threading.Condition()
        threading.Thread(target=self._read, args=[packets], name=thread_name, daemon=True).start()

    def _read(self, packets: Generator[_P, None, None]) -> None:
        end: Exception = EOFError()
        try:
            with closing(packets):
                for packet in packets:
                    if self._closed:
                        return
                    self._add(packet, time.monotonic())
        except Exception as error:
            end = error
        with self._lock:
            self._end = end
            self._lock.notify()

    def _add(self, packet: _P, now: float) -> None:
        with self._lock:
            oldest = self._waiting[0][0] if self._waiting else now
            lag = 0 if self._is_asleep else now - max(oldest, self._woken)
            behind = lag > MAX_LAG_SECONDS + self.extra_lag
            if (behind and packet.is_keyframe) or self._bytes > MAX_WAITING_BYTES:
                self._dropped += len(self._waiting)
                self._waiting.clear()
                self._bytes = 0
            self._waiting.append((now, packet))
            self._bytes += packet.size
            if self._is_asleep and (
                packet.is_keyframe or now - oldest >= MAX_WAIT_SECONDS or not self.can_wait(now)
            ):
                self._is_asleep, self._woken = False, now
                self._lock.notify()

    def __iter__(self) -> Iterator[QueuedPacket[_P]]:
        """Ends by raising the error that ended the demux thread."""
        while True:
            with self._lock:
                while not (self._waiting or self._end):
                    self._is_asleep = True
                    if not (self._lock.wait(self.max_silence) or self._waiting or self._end):
                        raise TimeoutError
                if self._end and not self._waiting:
                    raise self._end
                arrived, packet = self._waiting.popleft()
                self._bytes -= packet.size
                dropped, self._dropped = self._dropped, 0
            yield QueuedPacket(packet, arrived, dropped)

    def close(self) -> None:
        """The demux thread ends when it gets its next packet."""
        self._closed = True
