"""Zones: the `entered`, `dwelling` (loitering) and `left` events, and the count in each zone.

The core decides which tracks enter and leave: see csrc/include/falconet/analytics/zone.hpp.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from falconet import _core
from falconet.analytics.events import Event, Occupancy
from falconet.analytics.rules.base import ModelState, RuleInput, SceneRule, TrackView, Visit, tally
from falconet.config.scene import ZoneConfig


class ZoneRule(SceneRule):
    """All zones of one camera. They are one rule, which gives the other rules their visits."""

    config: Mapping[str, ZoneConfig]

    def __init__(self, config: Mapping[str, ZoneConfig]) -> None:
        self.config = config
        self._zones = {name: _NamedZone(name, zone) for name, zone in config.items()}
        self.visits: Mapping[str, Sequence[Visit]] = _VisitsByZone(self._zones)

    def update(self, given: RuleInput) -> list[Event]:
        return [event for zone in self._zones.values() for event in zone.update(given)]

    def track_ended(self, track: _core.TrackState, given: RuleInput, reason: str) -> list[Event]:
        return [e for zone in self._zones.values() for e in zone.leave(track, given, reason)]

    def retire(self, successor: Self | None, models: Sequence[ModelState]) -> list[Event]:
        """A zone whose own config is unchanged keeps its visits."""
        events: list[Event] = []
        for name, zone in self._zones.items():
            if successor and successor.config.get(name) == zone.config:
                successor._zones[name] = zone
                continue
            for given, tracks in models:
                for track in tracks:
                    events += zone.leave(track, given, "changed")
        return events

    def open_visits(self, zone: str) -> dict[str, Visit]:
        return self._zones[zone].visits_by_id()

    def add_counts(self, occupancy: Occupancy) -> None:
        for name, zone in self._zones.items():
            occupancy["zones"][name] = zone.count()


class _OpenVisit(NamedTuple):
    id: str
    label: str
    """A track's label may change. A visit's does not, so that a subscriber's counts add up."""


class _NamedZone:
    def __init__(self, name: str, config: ZoneConfig) -> None:
        self.config = config
        self._name = name
        self._zone = _core.Zone(config)
        self._open: dict[int, _OpenVisit] = {}
        """By `TrackView.key`, in the order of their `entered` events."""
        self._tally: dict[str, Any] | None = None
        """None after the visits have changed."""
        self._visits: list[Visit] | None = None
        """Kept until the next change, because a user's rule may ask once for each track."""

    def update(self, given: RuleInput) -> Iterator[Event]:
        self._visits = None
        for kind, state, duration in self._zone.update(given.result):
            track = given.view_of(state)
            if kind == "entered":
                yield self._entered(track, given)
            elif kind == "dwelling":
                yield self._event(kind, track, given, duration=duration)
            else:
                yield self._left(track, given, "moved", duration)

    def leave(self, track: _core.TrackState, given: RuleInput, reason: str) -> list[Event]:
        duration = self._zone.leave(track.key)
        if duration is None:
            return []
        return [self._left(given.view_of(track), given, reason, duration)]

    def visits(self) -> list[Visit]:
        if self._visits is None:
            by_key = self._zone.visits()
            in_order = (by_key[key] for key in self._open)
            visits = [Visit(TrackView(*fields), since) for fields, since in in_order]
            self._visits = sorted(visits, key=lambda visit: visit.since)
        return [*self._visits]

    def visits_by_id(self) -> dict[str, Visit]:
        return {self._open[visit.track.key].id: visit for visit in self.visits()}

    def count(self) -> dict[str, Any]:
        if self._tally is None:
            labels = Counter(visit.label for visit in self._open.values())
            self._tally = tally(labels, self.config.labels)
        return self._tally

    def _entered(self, track: TrackView, given: RuleInput) -> Event:
        name = f"{given.scene.camera}/{self._name}/{track.id}/{given.scene.frame}"
        self._open[track.key], self._tally = _OpenVisit(name, track.label), None
        return self._event("entered", track, given)

    def _left(self, track: TrackView, given: RuleInput, reason: str, duration: float) -> Event:
        event = self._event("left", track, given, reason=reason, duration=duration)
        del self._open[track.key]
        self._tally = self._visits = None
        return event

    def _event(self, kind: str, track: TrackView, given: RuleInput, **fields: object) -> Event:
        visit = self._open[track.key]
        event = given.scene.event(kind, track, zone=self._name, visit=visit.id, **fields)
        return event | {"label": visit.label}


class _VisitsByZone(Mapping[str, Sequence[Visit]]):
    """A read-only view. It copies a zone's visits only when a rule asks for them."""

    def __init__(self, zones: Mapping[str, _NamedZone]) -> None:
        self._zones = zones

    def __getitem__(self, name: str) -> Sequence[Visit]:
        return self._zones[name].visits()

    def __iter__(self) -> Iterator[str]:
        return iter(self._zones)

    def __len__(self) -> int:
        return len(self._zones)

    def __reduce__(self) -> tuple[Any, ...]:
        """A rule may copy or pickle its scene. It then gets the visits as they are now."""
        return dict, (dict(self),)
