"""What must be hidden in a camera's pictures, at each moment. If that is not known, none is made.

Each frame gets a redaction before any model has seen it, and the redaction may be used hours later.
So it holds the lists of results for the seconds around its frame, which fill as results come. The
camera forgets those lists after a few minutes, and they then live only as long as the redaction.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import structlog
from numpy.typing import NDArray

from falconet.config.area import Fractions
from falconet.config.model import ModelConfig
from falconet.config.privacy import PrivacyConfig, detected_labels
from falconet.config.schema import Config
from falconet.errors import PrivacyError
from falconet.inference.client import ModelClient
from falconet.payloads import Payload
from falconet.pipeline import blur_boxes
from falconet.pipeline.blur_boxes import HOLD_SECONDS, WHOLE_FRAME, BlurResult, Boxes
from falconet.video.metadata import FrameMeta, Redaction, SubstreamHealth, SubstreamState

KEEP_SECONDS = 240  # of scene time; a clip asks for its frames well within this
STALL_SECONDS = 5.0  # with frames to analyse and no result
STALL_SECONDS_ONCE = 30.0  # `--once` waits for a model that is loading
POLL_SECONDS = 0.1  # a model that goes down wakes nobody
MAX_STILL_RESULTS = 10
# How far in time a main stream's picture may be from the substream's, in seconds.
TIME_ERRORS = {SubstreamState.MATCHED: 0.1, SubstreamState.MATCHING: 1.0}

_Window = list[list[BlurResult]]


class _ModelResults:
    """The latest results of one first model, for one deployment, source and set of labels."""

    def __init__(self, name: str, config: ModelConfig, client: ModelClient, key: object) -> None:
        self.name = name
        self.client = client
        self.key = key
        self.created = time.monotonic()
        self.newest = -math.inf
        self.owed_since: float | None = None
        """Since when the model has had a frame to analyse, and has given no result."""
        self.max_results = math.inf
        self._config = config
        self._labels: Sequence[str] | None = None
        self._by_second: dict[int, list[BlurResult]] = {}
        self._recent: deque[Boxes] = deque(maxlen=MAX_STILL_RESULTS)
        self._idle_seconds = 0.0

    def labels(self) -> Sequence[str] | None:
        """Those that it can detect, also while it is down. None until it has loaded."""
        if self._labels is None and (serving := self.client.serving.copy()):
            replica = serving[0]
            self.max_results = replica.family.max_results
            self._labels = detected_labels(self._config, replica.identity.kind, replica.labels)
        return self._labels

    def add(self, meta: FrameMeta, boxes: Boxes, time_error: float) -> None:
        self._recent.append(boxes)
        if meta.idle_seconds > self._idle_seconds:
            # Nothing has moved, so whoever this result misses is still where the last ones say.
            boxes = np.vstack(self._recent)
        self._idle_seconds, self.newest = meta.idle_seconds, meta.scene_time
        aspect = meta.width * meta.pixel_aspect / meta.height
        reach = 0 if meta.file else blur_boxes.MAX_DISTANCE  # a folder's pictures are unrelated
        result = BlurResult(meta.scene_time, boxes, aspect, time_error, reach)
        self._by_second.setdefault(math.floor(meta.scene_time), []).append(result)

    def window(self, scene_time: float) -> _Window:
        first, last = math.floor(scene_time - HOLD_SECONDS), math.floor(scene_time + HOLD_SECONDS)
        if len(self._by_second) > 2 * KEEP_SECONDS:
            kept = self._by_second.items()
            self._by_second = {at: results for at, results in kept if at > first - KEEP_SECONDS}
        return [self._by_second.setdefault(second, []) for second in range(first, last + 1)]


@dataclass(frozen=True)
class _Settings:
    """One revision's. A redaction keeps those of its frame."""

    privacy: PrivacyConfig = field(default_factory=PrivacyConfig)
    labels: frozenset[str] = frozenset()
    crop: Fractions | None = None
    models: Mapping[str, _ModelResults] = field(default_factory=dict)
    """Empty if nothing is blurred."""

    def finders(self) -> list[_ModelResults]:
        """The models that have a label to blur, or may turn out to have one."""
        return [
            model
            for model in self.models.values()
            if (labels := model.labels()) is None
            or not self.labels.isdisjoint(map(str.casefold, labels))
        ]

    def label_problem(self) -> str | None:
        known = [model.labels() for model in self.models.values()]
        if not self.labels or None in known:
            return None
        return self.privacy.label_problem([label for each in known for label in each or ()])


class CameraPrivacy:
    """Any thread may use it."""

    def __init__(self, camera: str, once: bool) -> None:
        self._camera = camera
        self._once = once
        self._stall_seconds = STALL_SECONDS_ONCE if once else STALL_SECONDS
        self._settings = _Settings()
        self._changed = threading.Condition()
        self._newest_frame = -math.inf
        self._newest_frame_at = -math.inf
        """When that frame was given to the models, on the monotonic clock."""
        self._time_error = 0.0
        self.reported_problem: str | None = None

    def configure(self, config: Config, clients: Mapping[str, ModelClient]) -> None:
        """At every revision, before the camera's other parts."""
        camera, before = config.cameras[self._camera], self._settings.models
        labels, models = camera.privacy.labels, {}
        for name in config.models_of(self._camera) if labels else ():
            key = clients[name], labels, camera.address, camera.crop
            if name in before and before[name].key == key:
                models[name] = before[name]
            else:
                models[name] = _ModelResults(name, config.models[name], clients[name], key)
        self._settings = _Settings(camera.privacy, labels, camera.crop, models)

    def set_substream(self, health: SubstreamHealth | None) -> None:
        self._time_error = TIME_ERRORS.get(health.state, 0.0) if health else 0.0

    @property
    def blurs(self) -> bool:
        """If not, a redaction never waits."""
        return bool(self._settings.labels)

    @property
    def problem(self) -> str | None:
        """Why pictures are withheld at the moment. It never waits."""
        settings = self._settings
        problems = [settings.label_problem(), *map(self._failure, settings.finders())]
        return next(filter(None, problems), None)

    def has_new_problem(self) -> bool:
        """Whether `problem` has changed since the last call. It logs the change."""
        if (problem := self.problem) == self.reported_problem:
            return False
        self.reported_problem, log = problem, structlog.get_logger().bind(camera=self._camera)
        if problem is None:
            log.info("pictures are no longer withheld")
        elif self._settings.label_problem():
            log.error("pictures are withheld", reason=problem)
        else:  # the model's own status and log give the cause
            log.info("pictures are withheld", reason=problem)
        return True

    def add_frame(self, meta: FrameMeta) -> Redaction:
        """For each frame that the models get. Its redaction needs a result of about that moment."""
        if models := self._settings.models:
            with self._changed:
                self._newest_frame, self._newest_frame_at = meta.scene_time, time.monotonic()
                for model in models.values():
                    model.owed_since = model.owed_since or self._newest_frame_at
        return self._redaction(meta.scene_time, needs_result=True)

    def add_result(
        self, model: str, meta: FrameMeta, fields: Payload, unfiltered: Sequence[Payload] = ()
    ) -> None:
        """Each result of a first model, in frame order, before filters and masks.

        With `regions` those have been applied already, and `unfiltered` has what they dropped.
        """
        settings = self._settings
        results = settings.models.get(model)
        if not (results and results.labels() and meta.arrived >= results.created):
            return
        found = fields["detections"]
        if max(len(found), len(unfiltered)) >= results.max_results:
            boxes = WHOLE_FRAME  # the list is cut, so anybody may be missing from it
        else:
            wanted = [d for d in (*found, *unfiltered) if d["label"].casefold() in settings.labels]
            size = np.array([meta.width, meta.height] * 2, np.float32)
            boxes = blur_boxes.as_boxes([detection["box"] for detection in wanted]) / size
        with self._changed:
            results.add(meta, boxes, self._time_error)
            results.owed_since = time.monotonic() if meta.scene_time < self._newest_frame else None
            self._changed.notify_all()

    def redaction_at(self, scene_time: float) -> Redaction:
        """For a frame of a clip. If no frame near it was analysed, all of it is blurred."""
        return self._redaction(scene_time, needs_result=False)

    def _redaction(self, scene_time: float, needs_result: bool) -> Redaction:
        settings, windows = self._settings, {}
        if settings.models:
            with self._changed:
                windows = {model: model.window(scene_time) for model in settings.models.values()}
        return partial(self._redact, settings, scene_time, windows, needs_result)

    def _redact(
        self,
        then: _Settings,
        scene_time: float,
        windows: Mapping[_ModelResults, _Window],
        needs_result: bool,
        picture: NDArray[np.uint8],
    ) -> NDArray[np.uint8] | None:
        results, unseen = [], blur_boxes.outside(then.crop if then.labels else None)
        if then.labels:
            self._wait_for_results(then, scene_time)
        for model in then.finders():
            own = [result for second in windows[model] for result in second]
            results += own
            if not blur_boxes.is_covered(own, scene_time):
                if needs_result:
                    raise PrivacyError(f"privacy.blur: {model.name} has not analysed this moment")
                unseen = WHOLE_FRAME
        now = self._settings
        if not now.labels <= then.labels:
            raise PrivacyError("privacy.blur: a label was added after this picture was taken")
        areas = then.privacy.polygons | now.privacy.polygons
        if not (areas or then.labels):
            return None
        from falconet.drawing.redaction import redact  # it loads OpenCV

        boxes, sizes = blur_boxes.boxes_at(results, scene_time)
        sizes = np.vstack([sizes, np.ones_like(unseen[:, :2])])
        return redact(picture, np.vstack([boxes, unseen]), sizes, list(areas))

    def _wait_for_results(self, settings: _Settings, scene_time: float) -> None:
        """Until each model has reached this moment, or will not. Raises PrivacyError.

        A model's own thread adds its result before it draws, so two models never wait for each
        other. Every wait also has a time limit.
        """
        next_frame_by = self._newest_frame_at + 2 * blur_boxes.MAX_DISTANCE
        deadline = time.monotonic() + 2 * self._stall_seconds
        with self._changed:
            while time.monotonic() < deadline:
                late = [model for model in settings.finders() if model.newest < scene_time]
                for problem in filter(None, [settings.label_problem(), *map(self._failure, late)]):
                    raise PrivacyError(problem)
                running = [m for m in late if self._settings.models.get(m.name) is m]
                may_get_frame = time.monotonic() < next_frame_by
                if not any(model.owed_since or may_get_frame for model in running):
                    return
                self._changed.wait(POLL_SECONDS)

    def _failure(self, model: _ModelResults) -> str | None:
        reason = None if self._once else model.client.unavailable_reason
        owed_since = model.owed_since
        if not reason and owed_since and time.monotonic() - owed_since > self._stall_seconds:
            reason = "the model gives no results"
        return reason and f"privacy.blur needs {model.name}, and {reason}"
