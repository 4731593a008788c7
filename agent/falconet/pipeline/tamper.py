"""Raises an alert when a camera is covered, black, frozen or turned away."""

import math
import threading
from dataclasses import replace

import structlog

from falconet.analytics.tamper import Reference, TamperDetector
from falconet.analytics.tamper_picture import TamperPicture, watched_area
from falconet.config.camera import CameraConfig
from falconet.config.schema import Config
from falconet.payloads import pts_of, timestamp
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.events import EventPublisher
from falconet.pipeline.messages import HealthChanged
from falconet.pipeline.tamper_reference import ReferenceFile, folder_of, reference_key
from falconet.video.metadata import CameraHealth, CameraState, CapturedFrame, FrameMeta, TamperKind

CHECK_SECONDS = 0.95  # just under a second, so that a camera with `fps: 1` loses no frame
SAVE_SECONDS = 3600.0
MIN_SAVE_SECONDS = 60.0

MESSAGES = {
    TamperKind.COVERED: "The camera is covered: its picture has no detail.",
    TamperKind.BLACK: "The camera's picture is black.",
    TamperKind.FROZEN: "The camera's picture is frozen.",
    TamperKind.TURNED: "The camera is turned away: it shows another view.",
}


class TamperMonitor:
    """It also sends the camera's health, which has one part from the source and one from here."""

    def __init__(self, camera: str, context: PipelineContext, events: EventPublisher) -> None:
        self._camera = camera
        self._context = context
        self._events = events
        self._log = structlog.get_logger().bind(camera=camera)
        self._lock = threading.Lock()
        self._health = CameraHealth(CameraState.CONNECTING)
        self._config: CameraConfig | None = None
        """None while the check is off."""
        self._file: ReferenceFile | None = None
        self._detector: TamperDetector | None = None
        self._checked = self._saved = -math.inf
        self._saved_as_faded = False

    @property
    def is_tampered(self) -> bool:
        return self._health.tamper is not None

    def configure(self, config: Config) -> None:
        """At every revision."""
        camera = config.cameras[self._camera]
        with self._lock:
            before, self._config = self._config, camera if camera.tamper else None
            if before and self._config and reference_key(before) == reference_key(camera):
                if before.privacy.areas != camera.privacy.areas:
                    self._saved = -math.inf
                return
            self._detector, self._saved, self._file = None, -math.inf, None
            if self._config and not self._context.once:  # one run must not depend on another
                self._file = ReferenceFile(folder_of(config), self._camera)
            if self._health.tamper:
                self._send(replace(self._health, tamper=None))

    def set_health(self, health: CameraHealth) -> None:
        """The source's part. Tampering stays in it while the stream is down."""
        with self._lock:
            if health.state is not CameraState.STREAMING:
                self._checked = -math.inf  # a new source may have another clock
                if self._detector:
                    self._detector.interrupt()
            self._send(replace(health, tamper=self._health.tamper))

    def add_frame(self, captured: CapturedFrame) -> bool:
        """Each selected frame, on the decoding thread. True if motion must not gate the next."""
        meta = captured.meta
        if not self._config or abs(meta.scene_time - self._checked) < CHECK_SECONDS:
            return False
        with self._lock:
            if not ((camera := self._config) and camera.tamper):
                return False
            self._checked, file = meta.scene_time, self._file
            if not (detector := self._detector):
                detector = self._detector = TamperDetector(file.load(camera) if file else None)
            picture = TamperPicture(captured.frame, watched_area(camera.rotate))
            detector.update(picture, meta.scene_time, meta.keyframes, camera.tamper.after)
            if detector.kind is not self._health.tamper:
                self._report(detector.kind, meta)
            reference = detector.reference
            is_due = reference and self._take_turn_to_save(reference, meta.arrived)
        if file and reference and is_due:  # outside the lock, as a disk may be slow
            file.save(camera, reference)
        return detector.is_deciding

    def _take_turn_to_save(self, reference: Reference, now: float) -> bool:
        wait = min(reference.seconds / 2, SAVE_SECONDS)  # a new one may have a passer-by's outline
        if reference.has_faded != self._saved_as_faded:
            wait = 0  # or a restart at night would report a black picture
        if now - self._saved < max(wait, MIN_SAVE_SECONDS):
            return False
        self._saved, self._saved_as_faded = now, reference.has_faded
        return True

    def _report(self, kind: TamperKind | None, meta: FrameMeta) -> None:
        """An episode has one alert, even if its kind changes."""
        was_fine = self._health.tamper is None
        self._send(replace(self._health, tamper=kind))
        if kind is None:
            self._log.info("the camera's view is back")
        elif was_fine:
            self._log.warning("the camera may have been tampered with", tamper=kind.value)
            alert = {
                "type": "alert",
                "rule": "tamper",
                "tamper": kind.value,
                "message": MESSAGES[kind],
                "time": timestamp(meta.time),
                "frame": meta.number,
                "pts": pts_of(meta),
            }
            self._events.publish([alert], meta)

    def _send(self, health: CameraHealth) -> None:
        self._health = health
        self._context.link.send(HealthChanged(self._camera, health))
