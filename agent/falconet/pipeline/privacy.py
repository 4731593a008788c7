"""What must be hidden in a camera's pictures, at each moment."""

from collections.abc import Mapping

from falconet.config.schema import Config
from falconet.inference.client import ModelClient
from falconet.payloads import Payload
from falconet.video.metadata import FrameMeta, Redaction


class CameraPrivacy:
    def __init__(self, camera: str, once: bool) -> None: ...

    def configure(self, config: Config, clients: Mapping[str, ModelClient]) -> None:
        """At every revision, before the camera's other parts."""

    def add_result(self, model: str, meta: FrameMeta, fields: Payload) -> None:
        """Each result of a first model, in frame order, before filters and masks."""

    def redaction_at(self, scene_time: float) -> Redaction:
        """Called for every frame, so it must be cheap. The moment need not be an analysed frame."""
        return lambda picture: None
