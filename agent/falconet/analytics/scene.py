"""One camera's analytics: filter, track, then apply the rules.

The caller must not let calls overlap, except `prepare`. For each result it calls `track`, runs the
later models, and calls `apply_rules`. Any other call may come between those two.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from functools import partial
from typing import NamedTuple

from falconet import _core
from falconet.analytics.events import Detection, Event, Occupancy, SceneInput
from falconet.analytics.rules.alert import LineAlertRule, ZoneAlertRule
from falconet.analytics.rules.base import RuleInput, SceneRule, SceneView
from falconet.analytics.rules.line import LineRule
from falconet.analytics.rules.user import UserRule
from falconet.analytics.rules.zone import ZoneRule
from falconet.analytics.visits import SavedVisit, view_of
from falconet.config.camera import CameraConfig
from falconet.config.rules import RuleConfig
from falconet.config.scene import TrackConfig
from falconet.errors import InferenceError
from falconet.families.inputs import Box

# A model has stalled after this long without a result, or a few of its own intervals if it is slow.
STALL_SECONDS = 10.0
STALL_INTERVALS = 3
MAX_INTERVAL = 120.0

_ZONES = "zones"
_INTERRUPTIONS = ("camera_lost", "stalled", "stopped")
"""The reasons that end a track, but not its visit in a zone with `grace`."""


@dataclass(frozen=True)
class SceneSetup:
    """All that a config needs, ready to be swapped in."""

    tracking: TrackConfig | None
    filter: _core.DetectionFilter | None
    rules: Mapping[str, SceneRule]
    """By config key, in the order in which they run."""
    max_idle_seconds: float
    """How long the motion gate may hold results back."""
    models: Collection[str] | None = None
    """The models that get the camera's frames, if that is known."""

    def runs(self, model: str) -> bool:
        return self.models is None or model in self.models


@dataclass(frozen=True)
class SceneUpdate:
    events: list[Event]
    occupancy: Occupancy | None
    """None if it has not changed."""


class PredictedTrack(NamedTuple):
    box: Box
    """In pixels of the frame of the model's latest result. It may reach outside the frame."""
    is_still: bool
    """Also true for a new track that has not moved yet."""
    last_seen: float
    is_confirmed: bool


@dataclass
class _ModelTracks:
    """The tracks of one model, and its latest result."""

    tracker: _core.Tracker
    latest: SceneInput
    received: float = 0.0
    """When the latest result came, on the scene's `clock`."""
    is_live: bool = False
    interval: float = 0.0
    idle_seconds: float = 0.0
    pending: list[_core.TrackState] | None = None
    """The tracks that the latest result ended. None after the rules have seen that result."""

    def allowed_silence(self, max_idle_seconds: float) -> float:
        return max_idle_seconds + max(STALL_SECONDS, STALL_INTERVALS * self.interval)

    def has_stalled(self, now: float, max_idle_seconds: float) -> bool:
        return now - self.latest.scene_time > self.allowed_silence(max_idle_seconds)


class Scene:
    """Every `entered` is followed by one `left` with the same `visit`.

    A visit that still waits when the scene's process ends is in `take_unsaved`, for the next one.
    """

    def __init__(
        self,
        camera: str,
        ids: Iterator[int],
        occupancy: Occupancy | None = None,
        clock: Callable[[], float] = time.monotonic,
        allows_grace: bool = True,
    ) -> None:
        """`ids` gives the track IDs. Line counts continue from `occupancy`, the last published."""
        self.is_tampered = False
        """While it is true, an object that is not detected may still be there."""
        self._clock = clock
        self._allows_grace = allows_grace
        self._detectors: set[str] = set()
        self._no_zones = self._zones = ZoneRule({}, "", clock)
        self.occupancy = occupancy
        """None if the camera has no zones or lines."""
        self._camera = camera
        self._ids = ids
        self._setup = SceneSetup(None, None, {}, 0.0)
        self._models: dict[str, _ModelTracks] = {}
        self._events: list[Event] = []
        """Waiting for the next SceneUpdate."""

    @property
    def is_active(self) -> bool:
        return bool(self._setup.tracking or self._setup.filter)

    @property
    def detectors(self) -> dict[str, bool]:
        """For each model that has given detections: whether its results are coming now."""
        live = {name for name, model in self._models.items() if model.is_live}
        return {name: name in live for name in self._detectors}

    @property
    def uncounted_zones(self) -> list[str]:
        """Zones that have had no result, or whose first result's objects are still entering."""
        return self._zones.uncounted

    def prepare(
        self, config: CameraConfig, time_zone: tzinfo = UTC, models: Collection[str] | None = None
    ) -> SceneSetup:
        """Changes nothing, and needs no lock. Raises ConfigError.

        It imports the file of each user's rule that is new or has a changed config.
        """
        rules: dict[str, SceneRule] = {}
        for name, line in config.lines.items():
            rules[f"lines.{name}"] = LineRule(name, line, self.occupancy)
        if zones := config.zones:
            if not self._allows_grace:
                zones = {name: zone.model_copy(update={"grace": 0}) for name, zone in zones.items()}
            rules[_ZONES] = ZoneRule(zones, view_of(config), self._clock)
        for name, entry in config.rules.items():
            key = f"rules.{name}"
            rules[key] = self._running(key, entry) or self._new_rule(name, entry, time_zone)
        filters, masks = config.filters, config.masks.values()
        return SceneSetup(
            config.tracking,
            _core.DetectionFilter(filters, masks) if filters or masks else None,
            rules,
            config.motion.look_every if config.motion else 0.0,
            models,
        )

    def configure(self, setup: SceneSetup, waiting: Sequence[SavedVisit] = ()) -> SceneUpdate:
        """Cannot fail. Tracks continue, and so does all that the new config leaves alone.

        `waiting` has the visits of an earlier process.
        """
        if tracking := setup.tracking:
            for name, model in list(self._models.items()):
                self._run_rules(model)
                model.tracker.set_limits(tracking.lost_after, tracking.still_lost_after)
                if not setup.runs(name):  # the model that replaces it may continue its visits
                    self._end_tracks(model, "changed", keeps_visits=True)
                    del self._models[name]
        else:
            self._end_all("changed")
        self._detectors = set(filter(setup.runs, self._detectors))
        rules = {key: self._running(key, new.config) or new for key, new in setup.rules.items()}
        models = [
            (self._rule_input(model), model.tracker.states()) for model in self._models.values()
        ]
        for key, old in self._setup.rules.items():
            if rules.get(key) is not old:
                self._events += old.retire(rules.get(key), models)
        # Never shorter, or turning the motion gate off while it is idle would end every track.
        idle = max(setup.max_idle_seconds, self._setup.max_idle_seconds)
        self._setup = replace(setup, rules=rules, max_idle_seconds=idle)
        zones = rules.get(_ZONES)
        self._zones = zones if isinstance(zones, ZoneRule) else self._no_zones
        self._events += self._zones.adopt(waiting)
        for rule in rules.values():
            if isinstance(rule, ZoneAlertRule):
                rule.adopt(waiting)
        return self._take_update(recount=True)

    def filter(self, result: SceneInput) -> list[Detection]:
        """The detections that pass the filters and masks. Raises InferenceError."""
        return self._kept_boxes(result).detections if self.is_active else list(result.detections)

    def track(self, result: SceneInput) -> list[Detection]:
        """Filters, and returns copies with a `track_id`. Raises InferenceError.

        Each model's results must come in frame order, the empty ones too.
        """
        if not ((tracking := self._setup.tracking) and self._setup.runs(result.model)):
            return self.filter(result)
        kept = self._kept_boxes(result)
        if result.model not in self._models:
            tracker = _core.Tracker(tracking.lost_after, tracking.still_lost_after)
            self._models[result.model] = _ModelTracks(tracker, result)
            self._detectors.add(result.model)
        model = self._models[result.model]
        self._run_rules(model)  # if the previous result never reached `apply_rules`
        self._end_if_stalled(model, result.scene_time)

        model.received, model.is_live = self._clock(), True
        before = model.latest
        now = max(result.scene_time, before.scene_time)
        elapsed = now - before.scene_time
        model.latest = replace(result, scene_time=now, detections=())
        model.idle_seconds = min(elapsed, max(0, result.idle_seconds - before.idle_seconds))
        model.interval = min(elapsed - model.idle_seconds, MAX_INTERVAL)
        model.tracker.skip_idle_time(before.scene_time, model.idle_seconds)

        ids, model.pending = model.tracker.update(kept, now, self._ids)
        return [{**found, "track_id": n} for found, n in zip(kept.detections, ids, strict=True)]

    def apply_rules(self, model: str, detections: Sequence[Detection]) -> SceneUpdate:
        """`detections` are those that `track` last returned for this model, now with `answers`."""
        if tracked := self._models.get(model):
            answers = {found.get("track_id"): found.get("answers") for found in detections}
            tracked.tracker.set_answers(answers)
            self._run_rules(tracked)
        return self._take_update()

    def predict(self, model: str, now: float) -> list[PredictedTrack]:
        """Where the model's tracks should be at a scene time. Changes nothing.

        It includes the unconfirmed tracks, and those that the latest results have missed.
        """
        if not (tracked := self._models.get(model)):
            return []
        down = tracked.latest.height
        across = down / tracked.latest.pixel_aspect
        predicted = []
        for (x1, y1, x2, y2), is_still, last_seen, track_id in tracked.tracker.predict(now):
            box = x1 * across, y1 * down, x2 * across, y2 * down
            predicted.append(PredictedTrack(box, is_still, last_seen, track_id is not None))
        return predicted

    def track_ids(self, model: str) -> list[int | None]:
        """Of the model's tracks that have not ended."""
        if not (tracked := self._models.get(model)):
            return []
        return [track[-1] for track in tracked.tracker.predict(tracked.latest.scene_time)]

    def tick(self, now: float) -> SceneUpdate:
        """Ends the tracks of models whose results have stopped, and the visits past their `grace`.

        `now` is in scene time.
        """
        for model in self._models.values():
            self._end_if_stalled(model, now)
        self._events += self._zones.expire()
        return self._take_update()

    def note_moves(self) -> None:
        """Call it every few seconds, so that `take_unsaved` has the place where a car stopped."""
        self._zones.note_moves()

    def take_unsaved(self) -> list[SavedVisit]:
        """The visits with `grace` that have begun, moved, been interrupted or been resumed."""
        return self._zones.take_unsaved(lambda model: self._scene_view(self._models[model]))

    def close(self, reason: str) -> SceneUpdate:
        """Ends every track. The scene can be used again, and its line counts continue."""
        self._end_all(reason)
        is_over = reason not in _INTERRUPTIONS
        self._events += self._zones.end_waiting(reason) if is_over else self._zones.expire()
        return self._take_update()

    def _new_rule(self, name: str, config: RuleConfig, time_zone: tzinfo) -> SceneRule:
        if config.runs_code:
            return UserRule(self._camera, name, config)
        return (ZoneAlertRule if config.zone else LineAlertRule)(name, config, time_zone)

    def _running(self, key: str, config: object) -> SceneRule | None:
        rule = self._setup.rules.get(key)
        return rule if rule and rule.config == config else None

    def _kept_boxes(self, result: SceneInput) -> _core.DetectedBoxes:
        try:
            boxes = _core.DetectedBoxes(result.detections, result.height, result.pixel_aspect)
        except (LookupError, OverflowError, TypeError, ValueError):
            raise InferenceError(
                "a detection needs a text label, and a finite score and box"
            ) from None
        if self._setup.filter:
            return self._setup.filter.apply(boxes, result.model, result.aspect)
        return boxes

    def _run_rules(self, model: _ModelTracks) -> None:
        ended, model.pending = model.pending, None
        if ended is not None and self._setup.rules:
            given = self._rule_input(model)
            if ended and self.is_tampered:
                keys = {track.key for track in ended}
                self._zones.interrupt(keys, given.scene, "tampered", self._clock())
            self._report_ended(ended, given, "lost")
            if self._zones.has_waiting:
                self._search_for_waiting(model, given)
            for rule in self._setup.rules.values():
                self._events += rule.update(given)

    def _search_for_waiting(self, model: _ModelTracks, given: RuleInput) -> None:
        assert self._setup.tracking
        continues = partial(self._continues, model)
        if self.is_tampered:
            self._zones.pause_search(continues)
        self._events += self._zones.expire()
        model.tracker.set_still_since(self._zones.resume(given, continues))
        if not self.is_tampered:
            self._events += self._zones.miss(given, continues, self._setup.tracking)

    def _continues(self, model: _ModelTracks, earlier: str) -> bool:
        """Whether a model may take over the visits that a model has begun."""
        return earlier == model.latest.model or not self._setup.runs(earlier)

    def _end_all(self, reason: str) -> None:
        for model in self._models.values():
            self._end_tracks(model, reason, keeps_visits=reason in _INTERRUPTIONS)
        self._models.clear()

    def _end_if_stalled(self, model: _ModelTracks, now: float) -> None:
        if model.is_live and model.has_stalled(now, self._setup.max_idle_seconds):
            self._end_tracks(model, "stalled", keeps_visits=True)

    def _end_tracks(self, model: _ModelTracks, reason: str, keeps_visits: bool) -> None:
        self._run_rules(model)
        ended, model.is_live = model.tracker.clear(), False
        given = self._rule_input(model)
        if keeps_visits:
            # A process that was frozen finds a stall late. The `grace` has run since it began.
            stalled_at = model.received + model.allowed_silence(self._setup.max_idle_seconds)
            since = min(self._clock(), stalled_at)
            self._zones.interrupt({track.key for track in ended}, given.scene, reason, since)
            self._zones.pause_search(partial(self._continues, model))
        self._report_ended(ended, given, reason)
        self._zones.forget_model(given.scene.model)

    def _report_ended(
        self, tracks: Iterable[_core.TrackState], given: RuleInput, reason: str
    ) -> None:
        for track in tracks:
            for rule in self._setup.rules.values():
                self._events += rule.track_ended(track, given, reason)

    def _scene_view(self, model: _ModelTracks) -> SceneView:
        result = model.latest
        return SceneView(
            camera=self._camera,
            model=result.model,
            frame=result.frame,
            width=result.width,
            height=result.height,
            aspect=result.aspect,
            now=result.scene_time,
            timestamp=result.time,
            interval=model.interval,
            idle_seconds=model.idle_seconds,
            tracks=(),
            zones=self._zones.visits,
            pts=result.pts,
        )

    def _rule_input(self, model: _ModelTracks) -> RuleInput:
        scene = self._scene_view(model)
        tracked = _core.TrackedResult(
            model.tracker, scene.model, scene.aspect, scene.now, scene.interval, scene.idle_seconds
        )
        return RuleInput(scene, tracked, self._zones.open_visits)

    def _take_update(self, recount: bool = False) -> SceneUpdate:
        events, self._events = self._events, []
        before = self.occupancy
        if events or recount:
            counts: Occupancy = {"zones": {}, "lines": {}}
            for rule in self._setup.rules.values():
                rule.add_counts(counts)
            self.occupancy = counts if any(counts.values()) else None
            if self.occupancy != before:
                return SceneUpdate(events, self.occupancy)
        return SceneUpdate(events, None)
