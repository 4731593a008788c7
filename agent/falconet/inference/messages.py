"""What the control plane (serving/) and its clients tell each other. All of it can be pickled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from falconet.errors import UnusableModelError, WorkerError
from falconet.families.base import Family, Probe, Settings
from falconet.families.registry import family_class
from falconet.inference.class_map import ClassMap
from falconet.inference.result import ModelIdentity


@dataclass(frozen=True)
class LoadedModel:
    """What is known about a model after its load and warm-up in a worker."""

    identity: ModelIdentity
    driver: str
    number: int
    """Its number in the worker."""
    probe: Probe
    settings: Settings
    labels: Sequence[str]
    streams: int
    worker_batch: int
    """The most requests that the worker joins into one inference."""
    request_batch: int
    """The most inputs in one request."""
    warmup_seconds: float
    warmup_values: int
    """How many input values took `warmup_seconds`."""
    assumption: str | None
    normalization_warning: str | None
    class_map: ClassMap | None = None
    """If the family gives the file's own classes, which differ from `labels`."""

    @property
    def capacity(self) -> int:
        """How many frames it works on at once."""
        return self.streams * self.worker_batch

    @property
    def slots(self) -> int:
        """While the device works, the next batch is prepared. More would add only latency."""
        return self.capacity + self.worker_batch

    def make_family(self) -> Family[Any, Any]:
        """It may read the model's files."""
        family = family_class(self.identity.family)(self.probe, self.settings)
        family.probe = replace(family.probe, outputs=None)  # they may take many megabytes
        return family


@dataclass(frozen=True)
class ReplicaLoaded:
    """Comes with three descriptors: the accept socket, the activity, and the device's shares."""

    replica: int
    deployment: int
    model: LoadedModel
    worker: int
    grace: float
    """Seconds to add to every time limit."""
    on_cpu: bool
    report_timings: bool
    is_shadow: bool = False


@dataclass(frozen=True)
class ReplicaRetired:
    """The client starts no more work on it, and reports it as drained when the last is done."""

    replica: int
    failure: WorkerError | None
    """If its worker is lost. The requests in flight then raise this."""


@dataclass(frozen=True)
class DeploymentState:
    deployment: int
    state: str
    serving: tuple[int, ...] = ()
    paused: tuple[int, ...] = ()
    """The replicas whose worker is loading another model."""
    ended: bool = False


@dataclass(frozen=True)
class ClientCount:
    """One more than the highest index of a connected client."""

    count: int


ClientUpdate: TypeAlias = ReplicaLoaded | ReplicaRetired | DeploymentState | ClientCount


@dataclass(frozen=True)
class WorkerLoss:
    """What a client has seen of a worker that must be killed."""

    kind: str
    """`hung`, `closed`, `protocol`, or the worker's report about its device: `lost`, `fault`."""
    detail: str = ""


@dataclass
class ReplicaReport:
    """What one client has seen of one replica since its last report."""

    replica: int
    deployment: int
    device: str
    streams: int
    inferences: int = 0
    seconds: float = 0.0
    not_finite: int = 0
    """Results from outputs with NaN or infinity."""
    errors: int = 0
    not_finite_errors: int = 0
    last_error: str | None = None
    peak_values: int = 0
    """The most input values that were in flight, on which the worker's memory depends."""
    timings: list[tuple[float, float, float]] = field(default_factory=list)
    """Seconds of preprocessing, inference and postprocessing."""
    failure: WorkerError | UnusableModelError | None = None
    """Why the replica must be loaded again, although its worker is alive."""
    loss: WorkerLoss | None = None
    drained: bool = False


ClientReport: TypeAlias = list[ReplicaReport]
