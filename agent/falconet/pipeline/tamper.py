"""Raises an alert when a camera is covered, black, frozen or turned away."""

from falconet.config.schema import Config
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.events import EventPublisher
from falconet.video.metadata import CapturedFrame


class TamperMonitor:
    def __init__(self, camera: str, context: PipelineContext, events: EventPublisher) -> None: ...

    def configure(self, config: Config) -> None:
        """At every revision."""

    def add_frame(self, captured: CapturedFrame) -> None:
        """Each selected frame, on the decoding thread."""
