"""Zones: the `entered`, `dwelling` (loitering) and `left` events, and the count in each zone.

The core decides which tracks enter and leave: see csrc/include/falconet/analytics/zone.hpp. A visit
that has lost its track to an interruption waits here for a new one: see analytics/visits.py.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from falconet import _core
from falconet.analytics.events import Event, Occupancy
from falconet.analytics.geometry import overlaps
from falconet.analytics.rules.base import (
    ModelState,
    RuleInput,
    SceneRule,
    SceneView,
    TrackView,
    Visit,
    tally,
)
from falconet.analytics.visits import SavedVisit, covers, shape_of
from falconet.config.scene import FilterConfig, TrackConfig, ZoneConfig
from falconet.families.inputs import Box

# Intersections over union. A saved place is renewed well before it could no longer resume a visit.
UNMOVED_IOU = 0.8
RESUME_IOU = 0.6
DISPLACED_IOU = 0.3
STILL_TIME_SHARE = 0.2  # as in the tracker
MODEL_SWAP_SECONDS = 10.0
"""How long a visit waits for the model that has replaced its own, also without `grace`."""
_NO_LIMITS = FilterConfig()


@dataclass
class _OpenVisit:
    id: str
    label: str
    """A track's label may change. A visit's does not, so that a subscriber's counts add up."""
    started: float
    still_since: float
    saved_place: Box
    checked_place: Box
    has_dwelt: bool = False


@dataclass
class _WaitingVisit:
    saved: SavedVisit
    last_view: Visit | None = None
    """For other rules. None if the visit comes from an earlier process."""
    misses: int = 0
    """Results without its object, since the zone was last blind."""
    missed_seconds: float = 0.0

    def is_overdue(self, grace: float, now: float) -> bool:
        if self.saved.left["reason"] == "changed":
            grace = max(grace, MODEL_SWAP_SECONDS)
        return now - (self.saved.waits_since or 0) >= grace

    def is_lost(self, grace: float, now: float, tracking: TrackConfig) -> bool:
        """As for a track: the longer an object has stood, the longer it may be hidden."""
        allowed = STILL_TIME_SHARE * (self.saved.last_seen - self.saved.still_since)
        allowed = 0 if self.is_overdue(grace, now) else min(allowed, tracking.still_lost_after)
        return self.misses >= 2 and self.missed_seconds > max(allowed, tracking.lost_after)


class ZoneRule(SceneRule):
    """All zones of one camera. They are one rule, which gives the other rules their visits."""

    def __init__(
        self, config: Mapping[str, ZoneConfig], view: str, clock: Callable[[], float]
    ) -> None:
        self.config = config, view
        self._view = view
        self._clock = clock
        self._zones = {name: _NamedZone(name, zone, view, clock) for name, zone in config.items()}
        self.visits: Mapping[str, Sequence[Visit]] = _VisitsByZone(self._zones)

    def update(self, given: RuleInput) -> list[Event]:
        return [event for zone in self._zones.values() for event in zone.update(given)]

    def track_ended(self, track: _core.TrackState, given: RuleInput, reason: str) -> list[Event]:
        return [e for zone in self._zones.values() for e in zone.leave(track, given, reason)]

    def retire(self, successor: Self | None, models: Sequence[ModelState]) -> list[Event]:
        """A zone that keeps its shape keeps the visits that still match its filter."""
        events: list[Event] = []
        inputs = {given.scene.model: given for given, _ in models}
        for name, zone in self._zones.items():
            new = successor._zones.get(name) if successor else None
            if successor and new and new.shape == zone.shape:
                events += zone.configure(new.config, inputs)
                successor._zones[name] = zone
            else:
                events += zone.end_all(inputs)
        return events

    def open_visits(self, zone: str) -> dict[str, Visit]:
        return self._zones[zone].visits_by_id()

    def add_counts(self, occupancy: Occupancy) -> None:
        for name, zone in self._zones.items():
            occupancy["zones"][name] = zone.count()

    @property
    def uncounted(self) -> list[str]:
        return [name for name, zone in self._zones.items() if zone.entering or not zone.models_seen]

    # Interruptions.

    def forget_model(self, model: str) -> None:
        """Its tracks have ended, so its next result is a first one."""
        for zone in self._zones.values():
            zone.models_seen.discard(model)

    def adopt(self, visits: Sequence[SavedVisit]) -> list[Event]:
        """Takes the waiting visits of an earlier process. Ends those that cannot be resumed."""
        events = []
        for visit in visits:
            zone = self._zones.get(visit.left["zone"])
            if zone and visit.fits(zone.config, self._view):
                zone.wait(_WaitingVisit(visit))
            else:
                events.append(visit.left | {"reason": "changed"})
        return events + self.expire()

    def interrupt(self, keys: Collection[int], scene: SceneView, reason: str, since: float) -> None:
        """Call it before these tracks end. Their visits wait, where the zone has `grace`."""
        for zone in self._zones.values():
            if zone.config.grace or reason == "changed":
                zone.interrupt(keys, scene, reason, since)

    def expire(self) -> list[Event]:
        """Ends the visits whose zone is still blind after its `grace`."""
        now = self._clock()
        return [
            zone.end_waiting(waiting)
            for zone, waiting in self._waiting()
            if not waiting.misses and waiting.is_overdue(zone.config.grace, now)
        ]

    def end_waiting(self, reason: str) -> list[Event]:
        return [zone.end_waiting(waiting, reason) for zone, waiting in self._waiting()]

    def pause_search(self, is_affected: Callable[[str], bool]) -> None:
        """The zones are blind again, for the visits of some models."""
        for _, waiting in self._waiting():
            if is_affected(waiting.saved.left["model"]):
                waiting.misses = 0

    def resume(self, given: RuleInput, continues: Callable[[str], bool]) -> dict[int, float]:
        """Gives waiting visits to the tracks that stand in their places. Call it before `update`.

        `continues` says whether this result's model may continue the visits of a model. Returns
        the scene time since which each of those tracks, by its key, has been stationary.
        """
        candidates = self._candidates(given, continues)
        tracks = given.scene_with_tracks().tracks if candidates else ()
        if not tracks:
            return {}
        places = [waiting.saved.place for _, waiting in candidates]
        ious = overlaps(places, [track.scaled_box for track in tracks])
        pairs = sorted(np.argwhere(ious >= RESUME_IOU).tolist(), key=lambda p: -ious[p[0], p[1]])
        still_since = {}
        for row, column in pairs:
            (zone, waiting), track = candidates[row], tracks[column]
            if zone.resume(waiting.saved, track, given):
                stood = waiting.saved.last_seen - waiting.saved.still_since
                still_since[track.key] = given.scene.now - max(0.0, stood)
        return still_since

    def miss(
        self, given: RuleInput, continues: Callable[[str], bool], tracking: TrackConfig
    ) -> list[Event]:
        """Counts a result against the visits that still wait, and ends those that are lost."""
        events, now = [], self._clock()
        for zone, waiting in self._candidates(given, continues):
            if waiting.misses:  # the first interval may include the blind time
                waiting.missed_seconds += given.scene.interval + given.scene.idle_seconds
            waiting.misses += 1
            if waiting.is_lost(zone.config.grace, now, tracking):
                events.append(zone.end_waiting(waiting, "lost"))
        return events

    @property
    def has_waiting(self) -> bool:
        return any(zone.waiting for zone in self._zones.values())

    def note_moves(self) -> None:
        """Call it every few seconds. An object that has stopped in a new place is saved again."""
        for zone in self._zones.values():
            if zone.config.grace:
                zone.note_moves()

    def take_unsaved(self, scene_of: Callable[[str], SceneView]) -> list[SavedVisit]:
        return [v for z in self._zones.values() if z.unsaved for v in z.take_unsaved(scene_of)]

    def _waiting(self) -> list[tuple["_NamedZone", _WaitingVisit]]:
        return [(zone, w) for zone in self._zones.values() for w in zone.waiting.values()]

    def _candidates(
        self, given: RuleInput, continues: Callable[[str], bool]
    ) -> list[tuple["_NamedZone", _WaitingVisit]]:
        return [
            (zone, waiting)
            for zone, waiting in self._waiting()
            if continues(waiting.saved.left["model"])
            and covers(zone.config, given.scene.model, waiting.saved.left["label"])
        ]


class _NamedZone:
    def __init__(
        self, name: str, config: ZoneConfig, view: str, clock: Callable[[], float]
    ) -> None:
        self.config = config
        self.shape = shape_of(config, view)
        self.waiting: dict[str, _WaitingVisit] = {}
        self.unsaved: set[str] = set()
        """The visits that the supervisor must hear of again."""
        self.models_seen: set[str] = set()
        self.entering: set[int] = set()
        """The tracks that were inside at their model's first result, and are not counted yet."""
        self._name = name
        self._clock = clock
        self._zone = _core.Zone(config)
        self._open: dict[int, _OpenVisit] = {}
        """By `TrackView.key`, in the order of their `entered` events."""
        self._tally: dict[str, Any] | None = None
        """None after the visits have changed."""
        self._visits: dict[str, Visit] | None = None
        """Kept until the next change, because a user's rule may ask once for each track."""

    def update(self, given: RuleInput) -> Iterator[Event]:
        self._visits = None
        for kind, state, duration in self._zone.update(given.result):
            track = given.view_of(state)
            if kind == "entered":
                yield from self._end_displaced(track)
                yield self._entered(track, given.scene, duration)
            elif kind == "dwelling":
                self._open[track.key].has_dwelt = True
                yield self._event(kind, track, given.scene, duration=duration)
            else:
                yield self._left(track, given.scene, "moved", duration)
        if given.scene.model not in self.models_seen:
            self.models_seen.add(given.scene.model)
            self.entering |= {track.key for track in given.tracks}
        if self.entering:
            first = (track for track in given.tracks if track.key in self.entering)
            self.entering -= {track.key for track in first if not self._is_entering(track)}

    def leave(self, track: _core.TrackState, given: RuleInput, reason: str) -> list[Event]:
        self.entering.discard(track.key)
        duration = self._zone.leave(track.key)
        if duration is None:
            return []
        return [self._left(given.view_of(track), given.scene, reason, duration)]

    def configure(self, config: ZoneConfig, inputs: Mapping[str, RuleInput]) -> Iterator[Event]:
        before, self.config, self._tally = self.config, config, None
        if config == before:
            return
        self._zone.configure(config)
        for track in self._tracks():
            label = self._open[track.key].label
            if not covers(config, track.model, label) or _fails_new_limit(track, before, config):
                yield self._end_for_edit(track, inputs)
        for waiting in list(self.waiting.values()):
            if not covers(config, waiting.saved.left["model"], waiting.saved.left["label"]):
                yield self.end_waiting(waiting, "changed")
        if config.grace and not before.grace:
            self.unsaved |= {visit.id for visit in self._open.values()}

    def end_all(self, inputs: Mapping[str, RuleInput]) -> Iterator[Event]:
        for track in self._tracks():
            yield self._end_for_edit(track, inputs)
        for waiting in list(self.waiting.values()):
            yield self.end_waiting(waiting, "changed")

    def visits_by_id(self) -> dict[str, Visit]:
        if self._visits is None:
            by_key = self._zone.visits()
            visits = {name: w.last_view for name, w in self.waiting.items() if w.last_view}
            for key, visit in self._open.items():
                fields, since, _ = by_key[key]
                visits[visit.id] = Visit(TrackView(*fields), since)
            self._visits = dict(sorted(visits.items(), key=lambda item: item[1].since))
        return self._visits

    def count(self) -> dict[str, Any]:
        if self._tally is None:
            labels = Counter(visit.label for visit in self._open.values())
            labels.update(waiting.saved.left["label"] for waiting in self.waiting.values())
            self._tally = tally(labels, self.config.labels)
        return self._tally

    def interrupt(self, keys: Collection[int], scene: SceneView, reason: str, since: float) -> None:
        for key, (fields, began, last_inside) in self._zone.visits().items():
            if key in keys:
                track = TrackView(*fields)
                saved = self._saved(track, scene, reason, last_inside - began)
                self._zone.leave(key)
                del self._open[key]
                self.wait(_WaitingVisit(replace(saved, waits_since=since), Visit(track, began)))
                self.unsaved.add(saved.id)

    def wait(self, waiting: _WaitingVisit) -> None:
        self.waiting[waiting.saved.id] = waiting
        self._tally = self._visits = None

    def resume(self, saved: SavedVisit, track: TrackView, given: RuleInput) -> bool:
        label = saved.left["label"]
        has_label = track.label.casefold() in (label.casefold(), saved.track_label.casefold())
        since = given.scene.now - max(self._clock() - saved.started, saved.left["duration"])
        if not (has_label and saved.id in self.waiting):
            return False
        if not self._zone.resume(given.result, track.key, since, saved.has_dwelt):
            return False
        del self.waiting[saved.id]
        place = track.scaled_box
        self._open[track.key] = _OpenVisit(
            saved.id, label, saved.started, saved.still_since, place, place, saved.has_dwelt
        )
        self._needs_saving(track.key)
        self._visits = None
        return True

    def end_waiting(self, waiting: _WaitingVisit, reason: str | None = None) -> Event:
        left = self.waiting.pop(waiting.saved.id).saved.left
        self._tally = self._visits = None
        return left | {"reason": reason or left["reason"]}

    def note_moves(self) -> None:
        for key, (fields, _, _) in self._zone.visits().items():
            visit, place = self._open[key], TrackView(*fields).scaled_box
            has_moved = _core.iou(place, visit.saved_place) < UNMOVED_IOU
            if has_moved and _core.iou(place, visit.checked_place) >= UNMOVED_IOU:
                self._needs_saving(key)
            visit.checked_place = place

    def take_unsaved(self, scene_of: Callable[[str], SceneView]) -> Iterator[SavedVisit]:
        unsaved, self.unsaved = self.unsaved, set()
        yield from (waiting.saved for name, waiting in self.waiting.items() if name in unsaved)
        for key, (fields, since, last_inside) in self._zone.visits().items():
            if self._open[key].id in unsaved:
                track = TrackView(*fields)
                yield self._saved(track, scene_of(track.model), "restart", last_inside - since)

    def _is_entering(self, track: TrackView) -> bool:
        config = self.config
        x, y = _core.anchor_of(track.scaled_box, config.anchor, track._aspect)
        return (
            track.key not in self._open
            and _core.distance_outside(config.points, x, y, track._aspect) == 0
            and covers(config, track.model, track.label)
            and not _fails_new_limit(track, _NO_LIMITS, config)
        )

    def _needs_saving(self, key: int) -> None:
        if self.config.grace:
            self.unsaved.add(self._open[key].id)

    def _saved(self, track: TrackView, scene: SceneView, reason: str, seconds: float) -> SavedVisit:
        visit, place = self._open[track.key], track.scaled_box
        if _core.iou(place, visit.saved_place) < UNMOVED_IOU:
            visit.still_since = visit.started + seconds
        visit.saved_place = place
        left = self._event("left", track, scene, reason=reason, duration=round(seconds, 3))
        return SavedVisit(
            left, self.shape, place, track.label, visit.started, visit.still_since, visit.has_dwelt
        )

    def _tracks(self) -> list[TrackView]:
        return [TrackView(*fields) for fields, _, _ in self._zone.visits().values()]

    def _end_for_edit(self, track: TrackView, inputs: Mapping[str, RuleInput]) -> Event:
        duration = self._zone.leave(track.key) or 0.0
        return self._left(track, inputs[track.model].scene, "changed", duration)

    def _end_displaced(self, track: TrackView) -> Iterator[Event]:
        """Another object stands in a waiting visit's place, and the bay must not count two."""
        for waiting in list(self.waiting.values()):
            is_there = _core.iou(track.scaled_box, waiting.saved.place) >= DISPLACED_IOU
            if is_there and waiting.misses and waiting.saved.left["model"] == track.model:
                yield self.end_waiting(waiting, "lost")

    def _entered(self, track: TrackView, scene: SceneView, duration: float) -> Event:
        name = f"{scene.camera}/{self._name}/{track.id}/{scene.frame}"
        started, place = self._clock() - duration, track.scaled_box
        self._open[track.key] = _OpenVisit(name, track.label, started, started, place, place)
        self._needs_saving(track.key)
        self._tally = None
        return self._event("entered", track, scene)

    def _left(self, track: TrackView, scene: SceneView, reason: str, duration: float) -> Event:
        event = self._event("left", track, scene, reason=reason, duration=duration)
        del self._open[track.key]
        self._tally = self._visits = None
        return event

    def _event(self, kind: str, track: TrackView, scene: SceneView, **fields: object) -> Event:
        visit = self._open[track.key]
        event = scene.event(kind, track, zone=self._name, visit=visit.id, **fields)
        return event | {"label": visit.label}


def _fails_new_limit(track: TrackView, before: FilterConfig, config: ZoneConfig) -> bool:
    """Only a limit that the edit has made stricter: a visit outlasts a score that has fallen."""
    x1, y1, x2, y2 = track.scaled_box
    area = (x2 - x1) * (y2 - y1) / track._aspect
    return (
        config.min_score > max(before.min_score, track.score)
        or config.min_area > max(before.min_area, area)
        or config.max_area < min(before.max_area, area)
    )


class _VisitsByZone(Mapping[str, Sequence[Visit]]):
    """A read-only view. It copies a zone's visits only when a rule asks for them."""

    def __init__(self, zones: Mapping[str, _NamedZone]) -> None:
        self._zones = zones

    def __getitem__(self, name: str) -> Sequence[Visit]:
        return [*self._zones[name].visits_by_id().values()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._zones)

    def __len__(self) -> int:
        return len(self._zones)

    def __reduce__(self) -> tuple[Any, ...]:
        """A rule may copy or pickle its scene. It then gets the visits as they are now."""
        return dict, (dict(self),)
