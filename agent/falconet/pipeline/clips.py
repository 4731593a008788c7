"""The clips of a camera's events."""

from collections.abc import Sequence

from falconet.analytics.events import Event
from falconet.config.schema import Config
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.privacy import CameraPrivacy
from falconet.video.metadata import FrameMeta
from falconet.video.source import VideoSource


class ClipRecorder:
    def __init__(
        self, camera: str, context: PipelineContext, privacy: CameraPrivacy, once: bool
    ) -> None: ...

    def configure(self, config: Config, source: VideoSource) -> None:
        """At every revision. A new source has not started to read yet."""

    def add_events(self, events: Sequence[Event], latest: FrameMeta | None) -> None:
        """From any thread, under the scene's lock."""

    def tick(self) -> None:
        """About once a second."""

    def finish(self) -> None:
        """The camera is stopped or removed, or its file has ended. Its last events have come."""
