"""The fields that are read from agents' messages. Those may be from any release, or forged."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from falconet.supervisor.updates.request import MAX_COUNTER, RequestId

_Count = Annotated[int, Field(ge=0, le=MAX_COUNTER)]
_Amount = Annotated[float, Field(ge=0, le=1e9)]


class _Report(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class InfoReport(_Report):
    boot_id: str
    groups: tuple[str, ...] = ()
    versions: dict[str, str] = {}


class DeviceReport(_Report):
    id: str
    state: str


class StatusReport(_Report):
    """The status of a camera or a model."""

    state: str
    reason: str | None = None

    def __str__(self) -> str:
        return self.state + (f": {self.reason}" if self.reason else "")


class PlacementReport(_Report):
    sha256: str | None = None


class ModelStatusReport(StatusReport):
    sha256: str | None = None
    placements: tuple[PlacementReport, ...] = ()

    @property
    def hashes(self) -> list[str]:
        """A model with a file for each kind of device has several."""
        hashes = [self.sha256, *(placement.sha256 for placement in self.placements)]
        return list(dict.fromkeys(filter(None, hashes)))


class Difference(_Report):
    key: str
    old: Any = None
    new: Any = None


class AnswerReport(_Report):
    id: RequestId | None = None
    status: str
    revision: _Count = 0
    error: str | None = None
    reason: str | None = None
    diff: tuple[Difference, ...] = ()


class LineageReport(_Report):
    revision: _Count
    request: RequestId | None = None


class ConfigStateReport(_Report):
    revision: _Count
    config: dict[str, Any]
    sha256: str | None = None
    remote: Literal["off", "on", "signed"] = "off"
    trial: bool = False
    counter: _Count = 0
    revisions: tuple[int, ...] = ()
    lineage: tuple[LineageReport, ...] | None = None
    """None for an earlier release, which also has no diagnostics and no retained rollback."""
    last: AnswerReport | None = None
    retained: RequestId | None = None


class LatencyReport(_Report):
    p50: float | None = None


class UsualLabelReport(_Report):
    mean: _Amount
    lull: _Amount


class PastReport(_Report):
    seconds: _Amount
    busy: _Amount
    labels: dict[str, UsualLabelReport] = {}


class DetectionsReport(_Report):
    seconds: _Amount
    in_view: dict[str, _Amount] = {}
    past: PastReport | None = None


class CameraModelReport(_Report):
    detections: DetectionsReport | None = None
    results: _Count = 0
    dropped: _Count = 0
    latency_ms: LatencyReport = LatencyReport()


class CameraReport(_Report):
    frames: _Count = 0
    models: dict[str, CameraModelReport] = {}


class ModelReport(_Report):
    inferences: _Count = 0
    errors: _Count = 0
    not_finite: _Count = 0
    restarts: _Count = 0


class MqttReport(_Report):
    problem: str | None = None


class StatsReport(_Report):
    uptime: float
    revision: _Count | None = None
    cameras: dict[str, CameraReport] = {}
    models: dict[str, ModelReport] = {}
    mqtt: MqttReport = MqttReport()

    @property
    def detections(self) -> dict[tuple[str, str], DetectionsReport | None]:
        """By camera and model."""
        return {
            (name, model): report.detections
            for name, camera in self.cameras.items()
            for model, report in camera.models.items()
        }


class FindingReport(_Report):
    status: str
    subject: str
    text: str
    mend: str | None = None


class LogLineReport(_Report):
    model_config = ConfigDict(extra="allow")

    timestamp: str
    level: str
    event: Any


class DiagnosticsReport(_Report):
    id: RequestId | None = None
    findings: tuple[FindingReport, ...] = ()
    lines: tuple[LogLineReport, ...] = ()
    omitted: _Count = 0
    error: str | None = None
