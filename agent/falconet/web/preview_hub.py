"""All viewers of the page. The pipelines make pictures only of the views that somebody watches."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import orjson

from falconet.errors import PipelineError
from falconet.payloads import Payload, encode
from falconet.pipeline.event_pictures import keeps_event_pictures
from falconet.pipeline.messages import (
    PreviewEncoded,
    PreviewPicture,
    TakePreview,
    View,
)
from falconet.supervisor.agent import Agent
from falconet.supervisor.updates.reconciler import Reconciler
from falconet.web.latency import PooledLatency
from falconet.web.overview import Overview
from falconet.web.recent_events import RecentEvents

RETRY_SECONDS = 0.1
DAY = 86_400
NO_VIEWER = "no page was open. With history, or the camera's snapshots, every event gets a picture"


class PreviewHub:
    def __init__(self, agent: Agent, reconciler: Reconciler) -> None:
        self.viewers = 0
        self.pictures = 0
        self.cpu_seconds = 0.0
        self.recent = RecentEvents()
        self.overview = Overview(agent, reconciler)
        self._runtime = agent.runtime
        self._pipelines = agent.runtime.pipelines
        self._latency = PooledLatency()
        self._views: Counter[View] = Counter()
        observers = self._pipelines.observers
        observers.on_event, observers.on_stats = self._add_event, self._add_stats
        observers.on_evidence, observers.on_preview = self.recent.add_evidence, self._count_picture

    @contextmanager
    def viewer(self) -> Iterator[None]:
        self.viewers += 1
        self._update()
        try:
            yield
        finally:
            self.viewers -= 1
            self._update()

    @contextmanager
    def watching(self, view: View) -> Iterator[None]:
        self._views += Counter([view])
        self._update()
        try:
            yield
        finally:
            self._views -= Counter([view])
            self._update()

    async def next_picture(self, view: View, size: int, after: float | None) -> PreviewPicture:
        """Of the newest frame, as soon as that is not the one which arrived at `after`."""
        while True:
            with suppress(PipelineError):
                process = self._pipelines.process_of(view[0])
                if picture := await process.call(TakePreview(view, size, after)):
                    return picture
            await asyncio.sleep(RETRY_SECONDS)

    def picture_of(self, event_id: str) -> bytes | None:
        self.recent.drop_revealing_pictures(self._runtime.desired.config.cameras)
        return self.recent.picture_of(event_id)

    def _update(self) -> None:
        self._pipelines.set_previews(frozenset(self._views) if self.viewers else None)

    def _add_event(self, event: Payload) -> None:
        config = self._runtime.desired.config
        camera = config.cameras.get(event["camera"])
        gets_picture = self.viewers or not camera or keeps_event_pictures(config, camera)
        self.recent.add_event(event, time.monotonic(), None if gets_picture else NO_VIEWER)

    def _add_stats(self, stats: bytes) -> None:
        cameras = {name: camera.branches for name, camera in self._pipelines.cameras.items()}
        latency = self._latency.take(cameras)
        self.recent.add_stats(encode({"message": orjson.Fragment(stats), "latency_ms": latency}))
        # On a quiet camera, newer events would not replace a picture for weeks.
        days = min(1, self._runtime.desired.config.history.days)
        self.recent.expire_pictures(time.monotonic() - days * DAY)
        self.recent.drop_revealing_pictures(self._runtime.desired.config.cameras)

    def _count_picture(self, message: PreviewEncoded) -> None:
        self.pictures += 1
        self.cpu_seconds += message.cpu_seconds
