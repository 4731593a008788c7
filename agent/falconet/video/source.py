"""One camera as a generator of frames: demux, decode, select, and reconnect after a failure."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress

import structlog

from falconet.retry import Retry, reason_of
from falconet.video.address import Address
from falconet.video.decoded import Damage, DecodedFrame, SkippedFrame
from falconet.video.file_pair import FilePair
from falconet.video.frame_selector import FrameSelector, Gate
from falconet.video.held_video import HeldVideo
from falconet.video.live_pair import LivePair
from falconet.video.metadata import (
    CameraHealth,
    CameraState,
    CapturedFrame,
    FrameMeta,
    SourceCounters,
    SubstreamHealth,
)
from falconet.video.reading import read_selectively
from falconet.video.timing import Pacer

DAMAGE_LOG_SECONDS = 60.0
DAMAGE_LOG_BURST = 10
CATCH_UP_PACE = 0.5  # deferred frames get half their usual time each, so that the lag soon ends
WAKE_SECONDS = 3.0  # enough for the tracker and the zones to register what is in view
STUCK_SECONDS = 120.0  # enough for a DNS lookup and for the wait for a keyframe

_Format = tuple[int, int, str, SubstreamHealth | None]
"""The fields of CameraHealth from `width` on."""


class VideoSource:
    """One thread, the camera's, iterates `frames`. Any thread may call the other methods."""

    def __init__(
        self,
        name: str,
        address: Address,
        on_health: Callable[[CameraHealth], None],
        once: bool,
        first_frame: int = 0,
    ) -> None:
        """`on_health` is called on the camera's thread for each change, but not after `stop`."""
        self.name = name
        self.address = address
        self._on_health = on_health
        self._once = once
        self._log = structlog.get_logger().bind(camera=name, source=str(address))
        self._retry = Retry(self._log, "camera is down")
        self._selector = FrameSelector(address.is_live, first_frame)
        kind = LivePair if address.is_live else FilePair
        self._pair = kind(address, self._selector, name) if address.substream else None
        self.held = HeldVideo(address, self._pair, once)
        self._pacer = None if once or address.is_live else Pacer()
        self._health: CameraHealth | None = None
        self._format: _Format | None = None  # only while streaming
        self._damaged = self._failures = self._keyframes = 0
        self._damage_window = (0.0, 0)
        self._last_activity = time.monotonic()
        # Other threads write only these.
        self._settings: tuple[float | None, Gate | None] = (None, None)
        self._awake_until = 0.0
        self._is_reconfigured = False
        self._is_stopped = False
        # Released by `stop`, to end a sleep. An Event would cost far more for each frame of a file.
        self._interrupt = threading.Lock()
        self._interrupt.acquire()

    def frames(self) -> Generator[CapturedFrame, None, None]:
        """The frames to analyse, until `stop`. A file plays at its own speed, and loops.

        With `once` there is a single pass, as fast as the caller takes the frames, and a failure
        raises CameraError.
        """
        self._set_health(CameraHealth(CameraState.CONNECTING))
        while not self._is_stopped:
            try:
                yield from self._one_pass()
            except Exception as error:
                # The state stays "down" during the retries, so that its topic does not flicker.
                self._set_health(CameraHealth(CameraState.DOWN, reason_of(error)))
                if self._once:
                    raise
                self._failures += 1
                self._sleep(self._retry.failed(error))
            if self._once:
                self._set_health(CameraHealth(CameraState.DOWN, "read to its end"))
                return

    def configure(self, fps: float | None, gate: Gate | None) -> None:
        """The camera's thread applies this between two frames. The same gate keeps its state."""
        self._settings = fps, gate
        self._is_reconfigured = True

    def keep_awake(self, seconds: float = WAKE_SECONDS) -> None:
        """Analyse frames for this long, even if nothing moves."""
        self._awake_until = max(self._awake_until, time.monotonic() + seconds)
        self._is_reconfigured = True

    def stop(self) -> None:
        """`frames` ends when its current read returns. This call does not wait for that."""
        self._is_stopped = True
        with suppress(RuntimeError):  # it was stopped before
            self._interrupt.release()

    def is_stuck(self, now: float) -> bool:
        """Whether the camera's thread has been inactive for longer than any timeout allows."""
        return now - self._last_activity > STUCK_SECONDS + 8 * self.address.timeout

    def counters(self) -> SourceCounters:
        selector, pair, (_, gate) = self._selector, self._pair, self._settings
        return SourceCounters(
            frames=selector.frames,
            skipped=selector.skipped,
            undecoded=selector.undecoded,
            gated=selector.gated,
            dropped=selector.dropped,
            damaged=self._damaged,
            failures=self._failures,
            still=gate.is_still if gate else None,
            held_bytes=pair.held_bytes if pair else self.held.bytes,
            main_decoded=pair.counters.decoded if pair else 0,
            main_missed=pair.counters.missed if pair else 0,
        )

    def _one_pass(self) -> Generator[CapturedFrame, None, None]:
        """One connection to a live camera, or one play of a file."""
        self._apply_settings()
        if self._pair:
            items = self._pair.read()
        else:
            items = read_selectively(self.address, self._selector, self.name, self.held.tap)
        with closing(items), self.held.one_pass():
            for item in items:
                if self._is_stopped:
                    return
                self._last_activity = time.monotonic()
                if isinstance(item, DecodedFrame):
                    self.held.advance(item)
                    if captured := self._select(item):
                        yield captured
                elif isinstance(item, SkippedFrame):
                    self.held.advance(item)
                    self._selector.skip(item)
                elif isinstance(item, Damage):
                    self._note_damage(item)
                if self._is_reconfigured:
                    self._apply_settings()

    def _apply_settings(self) -> None:
        self._is_reconfigured = False  # first, so that a change during this call is not lost
        self._selector.configure(*self._settings, self._awake_until)

    def _select(self, decoded: DecodedFrame) -> CapturedFrame | None:
        selector, pair, frame, main = self._selector, self._pair, decoded.frame, None
        width, height = pair.size if pair else (frame.width, frame.height)
        current = width, height, decoded.decoder, pair.health if pair else None
        if current != self._format:
            self._note_streaming(current)
        if decoded.dropped and not selector.dropped:
            self._log.warning(
                "decoding cannot keep up, so frames are dropped; try a smaller stream"
            )
        self._keyframes += decoded.timing.is_keyframe
        scene_time = selector.advance(decoded)
        if self._pacer:
            self._sleep(self._pacer.wait(scene_time, time.monotonic()))
        if (number := selector.select(decoded, scene_time)) is None:
            return None
        if pair:
            frame, main = pair.capture(decoded)
        now = time.monotonic()
        arrived = decoded.arrived or now
        meta = FrameMeta(
            number,
            decoded.timing.pts,
            decoded.file,
            width,
            height,
            time.time() - (now - arrived),
            arrived,
            scene_time,
            decoded.seconds,
            selector.idle_seconds,
            frame.pixel_aspect,
            self._keyframes,
        )
        self.held.add_frame(decoded, meta, main)
        max_wait = selector.interval(decoded.timing) * CATCH_UP_PACE if decoded.late else 0
        return CapturedFrame(frame, meta, max_wait, main)

    def _sleep(self, seconds: float) -> None:
        self._last_activity = time.monotonic() + seconds
        if seconds > 0 and not self._is_stopped:
            self._interrupt.acquire(timeout=seconds)

    def _set_health(self, health: CameraHealth) -> None:
        self._format = None
        if health != self._health and not self._is_stopped:
            self._health = health
            self._on_health(health)

    def _note_streaming(self, current: _Format) -> None:
        """For the first frame of a connection, and for a change of size, decoder or stream."""
        self._retry.succeeded()
        if self._health and self._health.state is CameraState.DOWN:
            self.keep_awake()
            self._apply_settings()
        log = self._log.debug if self._format else self._log.info
        log("camera is streaming", width=current[0], height=current[1])
        self._set_health(CameraHealth(CameraState.STREAMING, None, *current))
        self._format = current

    def _note_damage(self, damage: Damage) -> None:
        self._damaged += 1
        since, count = self._damage_window
        if time.monotonic() - since > DAMAGE_LOG_SECONDS:
            since, count = time.monotonic(), 0
        self._damage_window = (since, count + 1)
        log = self._log.warning if count < DAMAGE_LOG_BURST else self._log.debug
        log("skipped data that cannot be read", reason=damage.reason)
