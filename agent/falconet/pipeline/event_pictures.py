"""The picture of each event, for the history and the page."""

from collections.abc import Sequence

from falconet.analytics.events import Event
from falconet.config.schema import Config
from falconet.payloads import Payload
from falconet.pipeline.context import PipelineContext
from falconet.video.metadata import CapturedFrame


class EventPictures:
    def __init__(self, camera: str, context: PipelineContext, once: bool) -> None: ...

    def configure(self, config: Config) -> None: ...

    def add_frame(self, captured: CapturedFrame) -> None:
        """The newest frame is the picture of an event that has no model, such as tampering."""

    def add_result(self, model: str, captured: CapturedFrame, fields: Payload) -> None: ...

    def add_events(self, events: Sequence[Event]) -> None: ...

    def finish(self) -> None: ...
