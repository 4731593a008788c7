"""One camera's scene: results in; tracked detections, events and counts out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from falconet.config.scene import TrackConfig
from falconet.config.schema import CameraConfig
from falconet.scene.events import Detection, Event, Result
from falconet.scene.lines import Line
from falconet.scene.sieve import Sieve, box_of
from falconet.scene.track import Sighting, Track
from falconet.scene.tracker import MAX_SIGHTINGS, Tracker
from falconet.scene.zones import Zone

# A model has stalled after this long without a result, or a few of its own steps if it is slow.
STALL_SECONDS = 10.0
STALL_STEPS = 3
LONGEST_STEP = 120.0

Occupancy = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    detections: list[Detection]
    events: list[Event]
    occupancy: Occupancy | None
    """None if it has not changed."""


@dataclass
class _Feed:
    """What one model has given."""

    tracker: Tracker
    last: Result
    step: float = 0.0

    def has_stalled(self, now: float) -> bool:
        return now - self.last.moment > max(STALL_SECONDS, STALL_STEPS * self.step)


class Scene:
    """Every `entered` is followed by one `left` with the same `visit`, at the latest by `close`."""

    def __init__(
        self,
        camera: str,
        config: CameraConfig,
        ids: Iterator[int],
        earlier: Occupancy | None = None,
    ) -> None:
        """`ids` gives the track IDs. Lines count on from an `earlier` occupancy, by name."""
        implied = TrackConfig() if config.zones or config.lines else None
        self._tracking = config.track or implied
        self._ids = ids
        self._sieve = Sieve(config)
        self._zones = [Zone(camera, name, zone) for name, zone in config.zones.items()]
        self._lines = [Line(name, line) for name, line in config.lines.items()]
        self._feeds: dict[str, _Feed] = {}
        for line in self._lines:
            for way, tally in (earlier or {}).get("lines", {}).get(line.name, {}).items():
                line.counts[way].update(tally["labels"])
        self.occupancy = self._count()

    def update(self, result: Result) -> Outcome:
        """Each model's results come in frame order, the empty ones too. They are not changed."""
        kept = self._sieve.sift(result)
        if not self._tracking:
            return Outcome(kept, [], None)
        if result.model not in self._feeds:
            self._feeds[result.model] = _Feed(Tracker(self._tracking, self._ids), result)
        feed = self._feeds[result.model]
        events = self._drop(feed, "stalled") if feed.has_stalled(result.moment) else []
        result = replace(result, moment=max(result.moment, feed.last.moment), detections=())
        step = result.moment - feed.last.moment
        feed.last, feed.step = result, min(step, LONGEST_STEP)

        best = sorted(range(len(kept)), key=lambda n: -kept[n]["score"])[:MAX_SIGHTINGS]
        sightings = [_sighting(kept[n], result) for n in best]
        owners, ended = feed.tracker.update(sightings, result.moment)
        events += self._end(ended, result, "lost")
        seen = [track for track in owners if track]
        places: list[Zone | Line] = [*self._lines, *self._zones] if seen else []
        for place in places:
            events += place.see(seen, result, feed.step)

        ids = {n: track.id for n, track in zip(best, owners, strict=True) if track}
        return self._outcome([{**d, "track_id": ids.get(n)} for n, d in enumerate(kept)], events)

    def tick(self, now: float) -> Outcome:
        """Ends the tracks of models whose results have stopped. `now` is on their clock."""
        stalled = [feed for feed in self._feeds.values() if feed.has_stalled(now)]
        return self._outcome([], [e for feed in stalled for e in self._drop(feed, "stalled")])

    def close(self, reason: str) -> Outcome:
        """Ends every track. The scene can be used again afterwards, and its lines count on."""
        events = [event for feed in self._feeds.values() for event in self._drop(feed, reason)]
        self._feeds.clear()
        return self._outcome([], events)

    def _drop(self, feed: _Feed, reason: str) -> list[Event]:
        return self._end(feed.tracker.clear(), feed.last, reason)

    def _end(self, tracks: Iterable[Track], result: Result, reason: str) -> list[Event]:
        events: list[Event] = []
        for track in tracks:
            for line in self._lines:
                events += line.end(track, result)
            for zone in self._zones:
                events += zone.end(track, result, reason)
        return events

    def _outcome(self, detections: list[Detection], events: list[Event]) -> Outcome:
        if not events or (counted := self._count()) == self.occupancy:
            return Outcome(detections, events, None)
        self.occupancy = counted
        return Outcome(detections, events, counted)

    def _count(self) -> Occupancy:
        return {
            "zones": {zone.name: _tally(zone.count(), zone.config.labels) for zone in self._zones},
            "lines": {
                line.name: {way: _tally(n, line.config.labels) for way, n in line.counts.items()}
                for line in self._lines
            },
        }


def _sighting(detection: Detection, result: Result) -> Sighting:
    box = box_of(detection, result)
    return Sighting(detection["label"], detection["score"], box, tuple(detection["box"]))


def _tally(counts: Mapping[str, int], listed: Sequence[str] | None) -> dict[str, Any]:
    """Labels that the config lists are always there, and are spelled as it spells them."""
    spelling = {label.casefold(): label for label in listed or ()}
    labels = Counter(dict.fromkeys(spelling.values(), 0))
    for label, count in counts.items():
        labels[spelling.get(label.casefold(), label)] += count
    return {"total": labels.total(), "labels": dict(labels)}
