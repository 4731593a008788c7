"""Sends a camera's events to the supervisor, each with an ID, and starts their evidence."""

from collections.abc import Sequence

from falconet.analytics.events import Event, new_event_id
from falconet.analytics.visits import SavedVisit, pack_visits
from falconet.payloads import SCHEMA, encode
from falconet.pipeline.clips import ClipRecorder
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.event_pictures import EventPictures
from falconet.pipeline.messages import SceneChanged, VisitsSaved
from falconet.pipeline.snapshots import Snapshots
from falconet.video.metadata import FrameMeta


class EventPublisher:
    def __init__(
        self,
        camera: str,
        context: PipelineContext,
        snapshots: Snapshots,
        pictures: EventPictures,
        clips: ClipRecorder,
    ) -> None:
        self._camera = camera
        self._link = context.link
        self._heading = {"schema": SCHEMA, "agent": context.agent, "camera": camera}
        self._snapshots = snapshots
        self._pictures = pictures
        self._clips = clips
        self._seen_visits: set[str] = set()
        """The open visits that have had a track in this process."""

    def save_visits(self, visits: Sequence[SavedVisit]) -> None:
        self._link.send(VisitsSaved(self._camera, pack_visits(visits)))
        self._pictures.keep_sightings(visits)
        self._seen_visits |= {visit.id for visit in visits}

    def publish(
        self,
        events: Sequence[Event],
        latest: FrameMeta | None,
        occupancy: bytes | None = None,
        with_snapshots: bool = True,
    ) -> None:
        """From any thread. `latest` is the last frame that was analysed, if that is known."""
        for event in events:
            event.setdefault("id", new_event_id())
        planned = self._snapshots.plan(events, self._pictures.sighting_of) if with_snapshots else []
        encoded = [encode(self._heading | event) for event in events]
        self._link.send(SceneChanged(self._camera, encoded, occupancy))
        self._snapshots.publish(planned)
        if shown := [event for event in events if event["type"] != "rule_error"]:
            self._pictures.add_events(shown)
            self._add_to_clips(shown, latest)

    def _add_to_clips(self, events: Sequence[Event], latest: FrameMeta | None) -> None:
        """The `frame` of an earlier run's `left` would be taken for another frame of this run."""
        own, inherited = list[Event](), list[Event]()
        for event in events:
            is_inherited = event["type"] == "left" and event["visit"] not in self._seen_visits
            (inherited if is_inherited else own).append(event)
            if event["type"] == "entered":
                self._seen_visits.add(event["visit"])
            elif event["type"] == "left":
                self._seen_visits.discard(event["visit"])
        self._clips.add_events(own, latest)
        self._clips.refuse(inherited, "its subject was last seen before a restart")
