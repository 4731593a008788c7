"""The `Rule` interface: tracks in, events out.

A rule gets read-only copies, never the tracker's own objects, so it cannot disturb another rule.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, Self

from falconet import _core
from falconet.analytics.events import Event, Occupancy
from falconet.families.inputs import Box


@dataclass(frozen=True, slots=True)
class TrackView:
    """A track as it was at its last detection. The copy does not change later."""

    id: int | None
    """None while the track is unconfirmed. A user's rule never gets such a track."""
    model: str
    label: str
    score: float
    box: Box
    """Left, top, right and bottom, in pixels."""
    first_seen: float
    last_seen: float
    """Both are in scene time."""
    # The rest is for falconet's own rules.
    key: int = field(repr=False)
    """Identifies the track, also before it has an ID."""
    scaled_box: Box = field(repr=False)
    """In frame heights."""
    size: float = field(repr=False)
    """The square root of the smoothed box's area, in frame heights."""
    _aspect: float = field(repr=False)
    _answers: Mapping[str, Any] | None = field(repr=False, compare=False)

    @property
    def position(self) -> tuple[float, float]:
        """The middle of the box's bottom edge, in fractions of the frame like a zone's points."""
        x, y = _core.anchor_of(self.scaled_box, "bottom", self._aspect)
        return x / self._aspect, y

    @property
    def answers(self) -> dict[str, Any]:
        """The latest answers of later models for this track, by model name."""
        return deepcopy(dict(self._answers or {}))

    def event_fields(self) -> Event:
        fields = {"track_id": self.id, "label": self.label, "score": self.score, "box": [*self.box]}
        return fields | {"answers": self._answers} if self._answers else fields


class Visit(NamedTuple):
    """A track that is in a zone."""

    track: TrackView
    since: float
    """The scene time of its first detection inside."""


@dataclass(frozen=True, slots=True)
class SceneView:
    """A camera at one result of one model."""

    camera: str
    model: str
    frame: int
    width: int
    height: int
    aspect: float
    """The true width of the picture, divided by its height."""
    now: float
    """Scene time, in seconds. Only differences have a meaning."""
    timestamp: str
    """The frame's wall time, as it is published."""
    interval: float
    """Seconds since this model's previous result, without `idle_seconds`."""
    idle_seconds: float
    """Seconds since then that the motion gate skipped because nothing moved."""
    tracks: Sequence[TrackView]
    """The tracks that were detected in this result."""
    zones: Mapping[str, Sequence[Visit]]
    """The open visits of each zone, from all models, oldest first."""
    pts: float | None = None
    """The frame's timestamp in its stream, in seconds."""

    @property
    def time(self) -> datetime:
        """The frame's wall time, in UTC."""
        return datetime.fromisoformat(self.timestamp)

    def event(self, kind: str, track: TrackView | None, **fields: object) -> Event:
        return {
            "type": kind,
            **fields,
            "model": self.model,
            **(track.event_fields() if track else {}),
            "time": self.timestamp,
            "frame": self.frame,
            "pts": self.pts,
        }


@dataclass(frozen=True)
class Alert:
    """What a user's rule yields. It becomes an event of `type: alert`."""

    message: str | None = None
    _: KW_ONLY
    track: TrackView | None = None
    zone: str | None = None
    data: Mapping[str, Any] | None = None


class Rule:
    """One instance serves one camera, and keeps its state in attributes. Calls never overlap.

    The `options` in the config are the keyword arguments of `__init__`. A user's rule yields
    `Alert` objects.
    """

    def update(self, scene: SceneView) -> Iterable[Any] | None:
        """Called for each result of each detector, also for an empty result."""
        return ()

    def track_ended(self, track: TrackView, scene: SceneView, reason: str) -> Iterable[Any] | None:
        """Called once when a track ends. `reason` is as in a `left` event."""
        return ()


@dataclass
class RuleInput:
    """One result, as the scene gives it to its rules.

    A `TrackView` costs more than all other work on a track, so it is made only when it is needed.
    """

    scene: SceneView
    """Without its tracks."""
    result: _core.TrackedResult
    open_visits: Callable[[str], Mapping[str, Visit]]
    """Gives a zone's visits, by the `visit` of their events."""
    crossings: dict[str, list[Event]] = field(default_factory=dict)
    """By line: the events of the line's latest call, for the rules that run after it."""

    def view_of(self, track: _core.TrackState) -> TrackView:
        return TrackView(*track.fields(self.scene.model, self.scene.aspect))

    def scene_with_tracks(self) -> SceneView:
        """With the confirmed tracks, in a list of its own."""
        return replace(self.scene, tracks=[t for t in self.tracks if t.id is not None])

    @cached_property
    def tracks(self) -> list[TrackView]:
        """Those that were detected in this result, the unconfirmed ones too."""
        return [TrackView(*fields) for fields in self.result.fields()]


ModelState = tuple[RuleInput, Sequence[_core.TrackState]]
"""A model's latest result, and all of that model's tracks."""


class SceneRule:
    """A rule that the scene calls directly. It is trusted, and gives complete events."""

    config: object
    """While this stays equal, the rule and its state are kept."""

    def update(self, given: RuleInput) -> Iterable[Event]:
        return ()

    def track_ended(
        self, track: _core.TrackState, given: RuleInput, reason: str
    ) -> Iterable[Event]:
        return ()

    def retire(self, successor: Self | None, models: Sequence[ModelState]) -> list[Event]:
        """The config has changed or removed this rule. It may pass state to its successor."""
        return []

    def add_counts(self, occupancy: Occupancy) -> None:
        """Writes what this rule counts, if anything, into the camera's occupancy."""


def tally(counts: Mapping[str, int], listed: Sequence[str] | None) -> dict[str, Any]:
    """Labels that the config lists are always present, in the config's spelling."""
    spelling = {label.casefold(): label for label in listed or ()}
    labels = dict.fromkeys(spelling.values(), 0)
    for label, count in counts.items():
        name = spelling.setdefault(label.casefold(), label)
        labels[name] = labels.get(name, 0) + count
    return {"total": sum(labels.values()), "labels": labels}
