"""All viewers of the page. The pipelines make pictures only of the views that somebody watches."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from falconet.errors import PipelineError
from falconet.pipeline.messages import (
    PreviewEncoded,
    PreviewPicture,
    TakePreview,
    View,
)
from falconet.supervisor.agent import Agent
from falconet.supervisor.updates.reconciler import Reconciler
from falconet.web.overview import Overview
from falconet.web.recent_events import RecentEvents

RETRY_SECONDS = 0.1


class PreviewHub:
    def __init__(self, agent: Agent, reconciler: Reconciler) -> None:
        self.viewers = 0
        self.pictures = 0
        self.cpu_seconds = 0.0
        self.recent = RecentEvents()
        self.overview = Overview(agent, reconciler)
        self._pipelines = agent.runtime.pipelines
        self._views: Counter[View] = Counter()
        observers = self._pipelines.observers
        observers.on_event, observers.on_stats = self.recent.add_event, self.recent.add_stats
        observers.on_evidence, observers.on_preview = self.recent.add_picture, self._count_picture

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

    def _update(self) -> None:
        self._pipelines.set_previews(frozenset(self._views) if self.viewers else None)

    def _count_picture(self, message: PreviewEncoded) -> None:
        self.pictures += 1
        self.cpu_seconds += message.cpu_seconds
