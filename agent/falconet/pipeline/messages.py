"""What the supervisor and a pipeline process say to each other. It is private to one release.

No message holds a frame. Results and events travel as the JSON that is published, so nothing that a
plugin has made is unpickled in the supervisor.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from falconet.config.schema import Config
from falconet.inference.messages import ClientReport, ClientUpdate
from falconet.pipeline.detection_counter import DetectionTotals
from falconet.video.address import Address
from falconet.video.metadata import CameraHealth, SourceCounters

_Reply = TypeVar("_Reply")

View = tuple[str, str | None]
"""A camera and one of its models, or None for the camera's plain picture."""


@dataclass(frozen=True)
class CameraSpec:
    address: Address
    first_frame: int = 0
    occupancy: dict[str, Any] | None = None
    """With `first_frame`: where the camera goes on, if an earlier process has run it."""
    visits: bytes = b"[]"
    """The visits that an earlier process has left waiting, as in `VisitsSaved`."""


@dataclass(frozen=True)
class PipelineSpec:
    """All that one pipeline process is to run."""

    revision: int
    config: Config
    deployments: Mapping[str, int]
    """The ID of each model's deployment."""
    cameras: Mapping[str, CameraSpec]

    def is_like(self, other: "PipelineSpec") -> bool:
        """Whether what was built for one serves the other."""
        return self.cameras.keys() == other.cameras.keys() and (
            (self.revision, self.deployments, self.config)
            == (other.revision, other.deployments, other.config)
        )


# From the supervisor.


@dataclass(frozen=True)
class Start:
    """The first message."""

    agent: str
    topic_root: str
    client_index: int
    once: bool
    log_level: str


@dataclass(frozen=True)
class UpdateClient:
    update: ClientUpdate


@dataclass(frozen=True)
class TrackIdBlock:
    ids: list[int]


@dataclass(frozen=True)
class SetPreview:
    views: frozenset[View] | None
    """None while nobody has the web page open."""


class Command(Generic[_Reply]):
    """A message that gets a `CommandReply`."""


@dataclass(frozen=True)
class Prepare(Command[None]):
    """Builds all that the next `Apply` needs, and changes nothing. It may fail with ConfigError."""

    spec: PipelineSpec


@dataclass(frozen=True)
class Apply(Command[None]):
    spec: PipelineSpec


@dataclass(frozen=True)
class StopCameras(Command[None]):
    pass


class CameraCounters(NamedTuple):
    source: SourceCounters
    branches: Mapping[str, tuple[int, int]]
    """By model: the frames that were dropped, and those that failed."""
    detections: Mapping[str, DetectionTotals] = {}
    """By model."""


@dataclass(frozen=True)
class ReadCounters(Command[Mapping[str, CameraCounters]]):
    pass


@dataclass(frozen=True)
class Infer(Command[bytes]):
    """The reply is the result's JSON."""

    model: str
    given: str | bytes
    """A text, or an encoded picture."""
    priority: float
    timeout: float


class Snapshot(NamedTuple):
    fields: dict[str, Any]
    """What the JPEG's comment holds."""
    jpeg: bytes


@dataclass(frozen=True)
class TakeSnapshot(Command[Snapshot]):
    camera: str


class PreviewPicture(NamedTuple):
    arrived: float
    header: bytes
    jpeg: bytes


@dataclass(frozen=True)
class TakePreview(Command[PreviewPicture | None]):
    """The reply is None if no newer frame has come for about a second."""

    view: View
    size: int
    after: float | None
    """`arrived` of the picture that the viewer has."""


class NumberedCommand(NamedTuple):
    number: int
    command: Command[Any]


# From the pipeline.

EncodedResult = tuple[str, str, bytes, int, float, float]
"""Camera, model, JSON, frame number, latency and decoding time. A plain tuple is the quickest."""


@dataclass(frozen=True)
class CommandReply:
    number: int
    value: object
    error: Exception | None = None


@dataclass(frozen=True)
class Heartbeat:
    report: ClientReport | None


@dataclass(frozen=True)
class SceneChanged:
    camera: str
    events: list[bytes]
    occupancy: bytes | None
    """None if it is as before. JSON's `null` if the camera has no zones or lines."""


@dataclass(frozen=True)
class VisitsSaved:
    """It comes before the `entered` of a new visit."""

    camera: str
    visits: bytes
    """The new or changed `SavedVisit` objects, as a JSON list."""


@dataclass(frozen=True)
class DetectorsChanged:
    camera: str
    detectors: Mapping[str, bool]
    """For each model that has given detections: whether its results are coming now."""


@dataclass(frozen=True)
class HealthChanged:
    camera: str
    health: CameraHealth


@dataclass(frozen=True)
class PicturesWithheld:
    camera: str
    reason: str | None
    """None if they no longer are."""


@dataclass(frozen=True)
class FileFinished:
    camera: str
    failure: str | None


@dataclass(frozen=True)
class ShadowResult:
    camera: str
    model: str
    payload: bytes
    """As on the topic `shadows/<camera>/<model>`."""


@dataclass(frozen=True)
class EventSnapshot:
    camera: str
    jpeg: bytes


@dataclass(frozen=True)
class PreviewEncoded:
    cpu_seconds: float


@dataclass(frozen=True)
class NeedTrackIds:
    pass


@dataclass(frozen=True)
class ThreadAssigned:
    """Which camera a thread works for from now on. A crash dump gives only its identifier."""

    thread: int
    camera: str | None


@dataclass(frozen=True)
class ThreadHung:
    thread: int
    work: str


@dataclass(frozen=True)
class StreamStuck:
    camera: str


@dataclass(frozen=True)
class LogRecord:
    event: dict[str, Any]
