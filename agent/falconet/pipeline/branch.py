"""One camera's frames for one model: the newest waits, several are in flight, all leave in order.

At most one thread at a time is the taker, which waits for a device and then takes the frame. While
the model keeps up, one thread does everything, and is woken once for each frame.

With `--once`, several frames wait. A keyframe takes several times as long to decode as the others,
and the devices would run out of work meanwhile.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import structlog

from falconet.errors import InferenceError, InvalidInputError, WorkerError
from falconet.inference.client import ModelClient, SlotLease
from falconet.inference.result import InferenceResult
from falconet.inference.scheduler import Cancel, Requester
from falconet.pipeline.cascade import Cascade
from falconet.pipeline.detection_counter import DetectionCounter
from falconet.pipeline.regions import RegionFinder
from falconet.pipeline.shadow import Shadow
from falconet.pipeline.tiling import Tiling
from falconet.spelling import replace_unprintable
from falconet.video.metadata import CapturedFrame

# How many frames a pool's fast devices may run ahead of its slow ones, while no pixels are kept.
MAX_IN_FLIGHT = 64
MAX_PREVIEW_FRAMES = 8  # of those, how many may keep their pixels for the web page
# How far detection on a substream goes on, while an earlier result waits for the main stream.
MAX_FRAMES_AFTER_DETAIL, MAX_SECONDS_AFTER_DETAIL = 32, 2.0
# How far a file is decoded ahead under `--once`. One frame may wait, whatever its size.
MAX_WAITING_FRAMES = 16
MAX_WAITING_PIXELS = 8 * 1920 * 1080


@dataclass(frozen=True)
class BranchConfig:
    """What one revision says about a branch. A frame ends under the config that it began with."""

    revision: int
    client: ModelClient
    requester: Requester
    tiling: Tiling
    cascade: Cascade
    keeps_frames: bool
    """Whether a cascade or a snapshot needs the pixels after the inference."""
    regions: RegionFinder | None = None
    shadows: Sequence[Shadow] = ()
    replaced: Cancel = field(default_factory=Cancel)


class FrameJob:
    """One frame in flight."""

    def __init__(
        self, captured: CapturedFrame, config: BranchConfig, lease: SlotLease, once: bool
    ) -> None:
        self.meta = captured.meta
        self.config = config
        self.result: InferenceResult | None = None
        self.error: Exception | None = None
        self.is_done = False
        self._shadowed = [(s, captured) for s in config.shadows if s.wants(self.meta.number)]
        """The shadows that get this frame after its result. They keep its pixels until then."""
        self._captured: CapturedFrame | None = captured
        self._first_lease: SlotLease | None = lease
        self._once = once

    @property
    def has_frame(self) -> bool:
        return self._captured is not None

    @property
    def captured(self) -> CapturedFrame:
        assert self._captured is not None
        return self._captured

    def release_frame(self) -> None:
        self._captured = None

    def offer_to_shadows(self, result: InferenceResult) -> None:
        """Live, it never waits."""
        while self._shadowed:
            shadow, captured = self._shadowed.pop(0)
            shadow.offer(captured, result)

    def next_attempt(self) -> SlotLease | None:
        """With `--once`, a frame that a device has failed on goes to whichever device is next.

        If all devices fail, the model's deployment ends the run.
        """
        lease, self._first_lease = self._first_lease, None
        if lease or not self._once or isinstance(self.error, InvalidInputError):
            return lease
        if isinstance(self.error, WorkerError | InferenceError):
            return self.config.client.acquire(self.config.requester)
        return None

    def succeed(self, result: InferenceResult) -> None:
        self.result, self.error = result, None

    def fail(self, error: Exception) -> None:
        self.error = error.with_traceback(None)  # or it would hold this job and its frame


def _frames_ahead(captured: CapturedFrame) -> int:
    if captured.main:  # its main stream's decoder would have to go back for the earlier frames
        return 1
    fitting = MAX_WAITING_PIXELS // (captured.meta.width * captured.meta.height)
    return max(1, min(fitting, MAX_WAITING_FRAMES))


class InferenceBranch:
    """Live, a new frame replaces one that still waits. With `once`, the camera waits instead."""

    def __init__(self, model: str, config: BranchConfig, once: bool) -> None:
        self.model = model
        self.config = config
        self.detections = DetectionCounter()
        self.dropped = 0
        """Frames that a newer one replaced."""
        self.failed = 0
        self.is_previewed = False
        self._once = once
        self._lock = threading.Lock()
        self._is_empty = threading.Condition(self._lock)
        self._has_room = threading.Condition(self._lock)
        self._waiting: deque[CapturedFrame] = deque()
        self._max_waiting = 1
        self._newest_since = 0.0
        self._has_taker = False
        self._threads = 0
        self._idle_threads: list[threading.Lock] = []
        """Each sleeps on its own lock, so that the one with the warmest caches can be woken."""
        self._in_flight: deque[FrameJob] = deque()
        self._is_emitting = False
        self._is_stopped = False
        self._logged: set[type] = set()

    def reconfigure(self, config: BranchConfig) -> None:
        before, self.config = self.config, config
        before.replaced.set()

    def stop(self) -> None:
        """The frames in flight are still finished."""
        with self._lock:
            self._is_stopped = True
            self._waiting.clear()
            self._has_room.notify_all()
            self._is_empty.notify_all()
            while self._idle_threads:
                self._idle_threads.pop().release()
        self.config.replaced.set()

    def wait_until_empty(self) -> None:
        with self._lock:
            self._is_empty.wait_for(lambda: not (self._waiting or self._in_flight))
        for shadow in self.config.shadows:
            shadow.wait_until_idle()

    def put(self, captured: CapturedFrame) -> bool:
        """For the decoding thread. True if it must start another thread for this branch."""
        with self._lock:
            waiting = self._waiting
            if self._once:
                # Only this call starts threads, so a short file must not pass before it has.
                fills_devices = 0 < self.config.client.slots <= self._threads
                self._max_waiting = _frames_ahead(captured) if fills_devices else 1
            if len(waiting) >= self._max_waiting and (self._once or captured.max_wait):
                timeout = None if self._once else captured.max_wait
                self._has_room.wait_for(self._is_half_empty, timeout)
            if self._is_stopped:
                return False
            if waiting and not self._once:
                waiting.clear()
                self.dropped += 1
            waiting.append(captured)
            self._newest_since = time.monotonic()
            self._wake_taker()
            if not self._needs_taker() or self._has_enough_threads():
                return False
            self._has_taker = True
            self._threads += 1
            return True

    def wait_for_frame(self) -> bool:
        """True when the calling thread has become the taker; False when the branch has stopped."""
        with self._lock:
            if self._is_stopped:
                return False
            if self._needs_taker():
                self._has_taker = True
                return True
            wake_up = threading.Lock()
            wake_up.acquire()
            self._idle_threads.append(wake_up)
        wake_up.acquire()
        return not self._is_stopped

    def take_newest_frame(self) -> FrameJob | None:
        """For the taker. It waits for a slot on a device. None if there is nothing to do."""
        config = self.config
        frame_time = None if self._once else self._frame_time
        lease = config.client.acquire(config.requester, frame_time, config.replaced)
        with self._lock:
            self._has_taker = False
            if lease is None:
                return None
            captured = self._waiting.popleft() if self._waiting else None
            if self._is_half_empty():
                self._has_room.notify()
            # A camera that lists no models has them all, and only a loaded one tells its input.
            if captured and lease.identity.takes != "text":
                self._in_flight.append(job := FrameJob(captured, config, lease, self._once))
                self._wake_taker()
                return job
            self._is_empty.notify_all()
        with lease:
            return None

    def in_frame_order(self, job: FrameJob) -> Iterator[tuple[FrameJob, InferenceResult]]:
        """The results that are due now that this job is done. One thread at a time gets any."""
        is_previewed = self.is_previewed and len(self._in_flight) <= MAX_PREVIEW_FRAMES
        if not (job.config.keeps_frames or is_previewed):
            job.release_frame()
        with self._lock:
            job.is_done = True
            if self._is_emitting or self._in_flight[0] is not job:
                return
            self._is_emitting = True
        while True:
            if job.result:
                yield job, job.result
            elif isinstance(job.error, WorkerError | InferenceError):
                self.failed += 1  # the model's own status and log give the cause
            elif job.error:
                self.count_failure(job.error)
            with self._lock:
                self._in_flight.popleft()
                if not (self._in_flight and self._in_flight[0].is_done):
                    self._is_emitting = False
                    if not (self._in_flight or self._waiting):
                        self._is_empty.notify_all()
                    return
                job = self._in_flight[0]
                self._wake_taker()

    def count_failure(self, error: Exception) -> None:
        """A plugin's fields may hold anything. One result that cannot be used must not end all."""
        self.failed += 1
        if type(error) not in self._logged:
            self._logged.add(type(error))
            reason = replace_unprintable(f"{type(error).__name__}: {error}"[:300])
            log = structlog.get_logger().bind(camera=self.config.requester.camera, model=self.model)
            log.error("a result cannot be used, and is dropped", reason=reason)

    def _is_half_empty(self) -> bool:
        """The decoding thread then adds several frames for each time that it is woken."""
        return len(self._waiting) <= self._max_waiting // 2

    def _has_enough_threads(self) -> bool:
        """A file's next frame is taken by the thread that has just finished, with no wake-up."""
        if not self._once:
            return False
        config = self.config
        if config.regions:  # they depend on the previous result, and must not depend on timing
            return self._threads >= 1
        return not config.keeps_frames and self._threads >= (config.client.slots or 1)

    def _wake_taker(self) -> None:
        if self._idle_threads and self._needs_taker():
            self._has_taker = True
            self._idle_threads.pop().release()

    def _needs_taker(self) -> bool:
        if self._has_taker or not self._waiting:
            return False
        # A slow later stage must lower the frame rate, and not make the frames older.
        config = self.config
        most = config.client.capacity if config.keeps_frames else MAX_IN_FLIGHT
        return len(self._in_flight) <= most or self._can_pass_detail()

    def _can_pass_detail(self) -> bool:
        """Decoding the main stream is a short delay, for which the tracker must not lose frames.

        `regions` cannot go on, because it needs the tracks of the previous frame.
        """
        oldest = self._in_flight[0]
        if self._once or self.config.regions or not (self._is_emitting and oldest.has_frame):
            return False
        main = oldest.captured.main
        return (
            bool(main and main.is_decoding)
            and len(self._in_flight) < MAX_FRAMES_AFTER_DETAIL
            and self._newest_since - oldest.meta.arrived < MAX_SECONDS_AFTER_DETAIL
        )

    def _frame_time(self) -> float:
        return self._newest_since
