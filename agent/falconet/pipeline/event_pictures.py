"""The picture of each event, for the history and the page. It is made off the camera's loop."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo

import structlog

from falconet.analytics.events import Detection, Event
from falconet.analytics.visits import SavedVisit
from falconet.config.camera import CameraConfig
from falconet.config.schema import Config
from falconet.drawing import draw
from falconet.errors import PrivacyError
from falconet.history.evidence import NO_FRAME, Evidence
from falconet.payloads import Payload, encode, pts_of, timestamp
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.detail import is_reduced
from falconet.pipeline.sightings import BestSightings, Sighting
from falconet.pipeline.snapshots import with_comment
from falconet.token_bucket import TokenBucket
from falconet.video.metadata import CapturedFrame

LONGEST_SIDE = 960  # half of 1080p, which takes half the time of any size near it
QUALITY = 80
RATE = (5, 20)  # pictures a second, and in a burst. An alert does not count
MAX_WAITING = 16
MAX_REUSABLE = 16
MAX_EVENTS = 512  # of one picture: their IDs must fit in a JPEG comment
FINISH_SECONDS = 0.3
ENTERING_SECONDS = 2.0  # how long an `entered` waits for its subject to come wholly into view


@dataclass
class _Picture:
    captured: CapturedFrame
    events: list[Event] = field(default_factory=list)
    subjects: list[Detection] = field(default_factory=list)

    @property
    def has_alert(self) -> bool:
        return any(event["type"] == "alert" for event in self.events)


def keeps_event_pictures(config: Config, camera: CameraConfig) -> bool:
    """Whether pictures are made while nobody has the page open."""
    has_page = bool(config.http.listen and config.http.max_viewers)
    has_events = bool(camera.tracking or camera.tamper)
    return has_events and (config.history.enabled or (has_page and bool(camera.snapshots)))


class EventPictures:
    def __init__(self, camera: str, context: PipelineContext, once: bool) -> None:
        self._camera = camera
        self._context = context
        self._once = once
        self._config: CameraConfig | None = None
        self._time_zone: tzinfo | None = None
        self._is_always_wanted = False
        self._has_late_snapshots = False
        """Whether an event with a snapshot may come after its subject has gone."""
        self._reusable: dict[Hashable, bytes] = {}
        """The last JPEGs. A `left` often has the same best sighting as its `entered`."""
        self._changed = threading.Condition()
        """Guards all that follows."""
        self._usable_from = 0.0
        self._newest_frame: CapturedFrame | None = None
        self._newest_results: dict[str, tuple[CapturedFrame, list[Detection]]] = {}
        self._sightings: defaultdict[str, BestSightings] = defaultdict(BestSightings)
        self._visitors: dict[str, int] = {}
        """The track of each saved visit. Its `left` may come after the track's end."""
        self._entering: dict[str, tuple[Event, float]] = {}
        """By visit: each `entered` whose picture waits, with the scene time at which that began."""
        self._rate = TokenBucket(*RATE)
        self._waiting = 0
        self._encoder = ThreadPoolExecutor(1, f"camera {camera}: event pictures")

    @property
    def is_wanted(self) -> bool:
        return self._is_always_wanted or self._context.preview.is_open

    @property
    def needs_sightings(self) -> bool:
        return self._has_late_snapshots or self.is_wanted

    def configure(self, config: Config) -> None:
        before, camera = self._config, config.cameras[self._camera]
        self._config = camera
        on_broker = camera.snapshots.events if camera.snapshots else ()
        self._has_late_snapshots = "left" in on_broker or bool(on_broker and camera.lines)
        self._time_zone = config.agent.time_zone() if config.agent.timezone else None
        self._is_always_wanted = keeps_event_pictures(config, self._config)
        self._reusable = {}
        with self._changed:
            if before and not camera.privacy.labels <= before.privacy.labels:
                # Earlier frames are withheld now, and one may stay the best for as long as a track.
                self._sightings.clear()
                self._newest_results.clear()
                self._usable_from = time.monotonic()
            for model in self._sightings.keys() - config.models_of(self._camera):
                del self._sightings[model], self._newest_results[model]

    def add_frame(self, captured: CapturedFrame) -> None:
        """The newest frame is the picture of an event that has no model, such as tampering."""
        with self._changed:
            has_tamper = bool(self._config and self._config.tamper)
            self._newest_frame = captured if has_tamper and self.is_wanted else None
            if not self.needs_sightings:
                self._sightings.clear()
                self._newest_results.clear()
            elif self._once:
                self._changed.wait_for(lambda: self._waiting < MAX_WAITING)

    def add_result(self, model: str, captured: CapturedFrame, fields: Payload) -> None:
        is_tracked = self._config and self._config.tracking and "detections" in fields
        if is_tracked and self.needs_sightings and captured.meta.arrived >= self._usable_from:
            with self._changed:
                self._newest_results[model] = captured, fields["detections"]
                self._sightings[model].add(captured, fields["detections"])
                self._start_pictures(self._due_entries(model, captured.meta.scene_time))

    def keep_sightings(self, visits: Iterable[SavedVisit]) -> None:
        """A visit is saved again when it is interrupted, and when another track resumes it."""
        with self._changed:
            self._visitors |= {visit.id: visit.left["track_id"] for visit in visits}

    def forget_ended_tracks(self, model: str, living: Collection[int | None]) -> None:
        with self._changed:
            if sightings := self._sightings.get(model):
                sightings.keep_only({*living, *self._visitors.values()})

    def add_events(self, events: Sequence[Event]) -> None:
        """Events whose subjects are in the same frame share one picture."""
        with self._changed:
            due = []
            for event in events:
                if event["type"] == "left":
                    self._visitors.pop(event["visit"], None)
                    if waiting := self._entering.pop(event["visit"], None):
                        due.append(waiting[0])
                sighting = self.sighting_of(event) if event["type"] == "entered" else None
                if sighting and sighting.is_cut_off:
                    now = self._newest_results[event["model"]][0].meta.scene_time
                    self._entering[event["visit"]] = event, now
                else:
                    due.append(event)
            self._start_pictures(due)

    def sighting_of(self, event: Event) -> Sighting | None:
        with self._changed:
            sightings, track = self._sightings.get(event.get("model", "")), event.get("track_id")
            return sightings.by_track.get(track) if sightings and track is not None else None

    def finish(self) -> None:
        with self._changed:
            entering, self._entering = self._entering, {}
            self._start_pictures([event for event, _ in entering.values()])
            self._changed.wait_for(
                lambda: not self._waiting, None if self._once else FINISH_SECONDS
            )

    def _due_entries(self, model: str, now: float) -> list[Event]:
        due = []
        for visit, (event, since) in list(self._entering.items()):
            sighting = self.sighting_of(event)
            waits = sighting and sighting.is_cut_off and 0 <= now - since < ENTERING_SECONDS
            if event["model"] == model and not waits:
                due.append(self._entering.pop(visit)[0])
        return due

    def _start_pictures(self, events: Sequence[Event]) -> None:
        if self.is_wanted:
            for start in range(0, len(events), MAX_EVENTS):
                for picture in self._choose_pictures(events[start : start + MAX_EVENTS]):
                    self._submit(picture)

    def _choose_pictures(self, events: Sequence[Event]) -> list[_Picture]:
        pictures: dict[int, _Picture] = {}
        unseen = []
        for event in events:
            captured, subjects = self._best_frame(event)
            if captured is None:
                unseen.append(event)
                continue
            picture = pictures.setdefault(id(captured), _Picture(captured))
            picture.events.append(event)
            picture.subjects += [found for found in subjects if found not in picture.subjects]
        if unseen:
            self._send(unseen, None, NO_FRAME)
        return list(pictures.values())

    def _best_frame(self, event: Event) -> tuple[CapturedFrame | None, list[Detection]]:
        if "model" not in event:
            return self._newest_frame, []
        if event.get("track_id") is None:
            return self._newest_results.get(event["model"], (None, []))
        if sighting := self.sighting_of(event):
            return sighting.captured, [sighting.detection]
        return None, []

    def _submit(self, picture: _Picture) -> None:
        has_room = self._waiting < (2 * MAX_WAITING if picture.has_alert else MAX_WAITING)
        if self._once or (has_room and (picture.has_alert or self._rate.take(time.monotonic()))):
            self._waiting += 1
            self._encoder.submit(self._make, picture)
        else:
            self._send(picture.events, None, "the camera had too many events at that time")

    def _make(self, picture: _Picture) -> None:
        try:
            self._send(picture.events, self._jpeg(picture))
        except PrivacyError as error:
            self._send(picture.events, None, str(error))
        except Exception as error:  # a plugin's fields may have a known name and another form
            structlog.get_logger().debug("a picture failed", camera=self._camera, exc_info=error)
            self._send(picture.events, None, f"drawing failed with {type(error).__name__}")
        finally:
            with self._changed:
                self._waiting -= 1
                self._changed.notify_all()

    def _jpeg(self, picture: _Picture) -> bytes:
        reusable = self._reusable  # read first, so that it is never newer than the config
        config = self._config
        assert config
        captured, meta = picture.captured, picture.captured.meta
        # Decoding a main stream costs as much as ten pictures, so only an alert may cause it.
        is_free = captured.main is not None and captured.main.cost == 0
        frame = captured.detailed() if picture.has_alert or is_free else captured.frame
        zones = frozenset(event.get("zone") for event in picture.events)
        lines = frozenset(event.get("line") for event in picture.events)
        tracks = frozenset(found.get("track_id") for found in picture.subjects)
        key = meta.number, frame.resolution, tracks, zones, lines
        seen = datetime.fromtimestamp(meta.time, UTC).astimezone(self._time_zone)
        jpeg = reusable.get(key) or draw(
            frame,
            {"detections": picture.subjects, "text": f"{seen:%Y-%m-%d %H:%M:%S %Z}"},
            longest=min(LONGEST_SIDE, max(frame.resolution)) if is_reduced(frame) else LONGEST_SIDE,
            zones={name: zone.points for name, zone in config.zones.items() if name in zones},
            lines={name: line.points for name, line in config.lines.items() if name in lines},
            quality=QUALITY,
            redaction=captured.redaction,
        )
        # `privacy` decides anew for each picture, and an alert's subjects may have no tracks.
        if not (config.privacy.is_on or picture.has_alert):
            reusable[key] = jpeg
            if len(reusable) > MAX_REUSABLE:
                del reusable[next(iter(reusable))]
        comment = {
            "events": [{"id": event["id"], "pts": event.get("pts")} for event in picture.events],
            "frame": meta.number,
            "pts": pts_of(meta),
            "time": timestamp(meta.time),
        }
        if config.privacy.is_on:
            comment["privacy"] = config.privacy.digest
        return with_comment(jpeg, encode(comment))

    def _send(self, events: list[Event], jpeg: bytes | None, problem: str | None = None) -> None:
        ids = dict.fromkeys(event["id"] for event in events)
        self._context.link.send(Evidence(self._camera, "snapshot", ids, jpeg, problem))
