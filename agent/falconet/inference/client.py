"""Inference for the threads of one process. Start reading this folder here.

    with client.model(deployment_id).acquire(requester) as lease:
        results = lease.run([Roi(frame)])

The client talks to the workers directly. The control plane (serving/) loads the models, and sends
updates that say which replicas serve. The client reports back its counters and what has failed.
"""

import os
import socket
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TypeVar

from falconet.errors import InferenceError, InvalidInputError, UnusableModelError, WorkerError
from falconet.inference.lease import SlotLease
from falconet.inference.messages import (
    ClientCount,
    ClientReport,
    ClientUpdate,
    DeploymentState,
    ReplicaLoaded,
    ReplicaReport,
    ReplicaRetired,
)
from falconet.inference.replica_client import ReplicaClient
from falconet.inference.result import ModelIdentity
from falconet.inference.scheduler import (
    Cancel,
    DeviceShares,
    Peers,
    Requester,
    Scheduler,
    Ticket,
    WorkerSlots,
)
from falconet_drivers.activity import Activity

__all__ = ["REPORT_SECONDS", "InferenceClient", "ModelClient", "SlotLease", "infer_with_retry"]

REPORT_SECONDS = 0.25

_T = TypeVar("_T")


class ModelClient:
    """One deployment of a model. Any thread may use it."""

    def __init__(self, scheduler: Scheduler[ReplicaClient]) -> None:
        self.state = "loading"
        self.serving: list[ReplicaClient] = []
        """It is changed in place, under the scheduler's lock."""
        self.identity: ModelIdentity | None = None
        self.labels: Sequence[str] | None = None
        """None while no replica serves, as is `identity`."""
        self.capacity = 0
        """How many frames its devices work on at once."""
        self.slots = 0
        """The same, with those that are preprocessed ahead."""
        self._scheduler = scheduler

    @property
    def batch(self) -> int:
        """The most inputs for one lease. Spread any others over the pool."""
        return max((replica.batch for replica in self.serving.copy()), default=1)

    @property
    def unavailable_reason(self) -> str | None:
        """Why a result may take long, for callers that would skip the inference instead."""
        serving = self.serving.copy()
        if not any(replica.is_open and not replica.is_paused for replica in serving):
            return f"the model is {'down' if self.state in ('ready', 'failed') else self.state}"
        return "the model does not answer" if any(r.is_stuck() for r in serving) else None

    def acquire(
        self,
        requester: Requester,
        frame_time: Callable[[], float] | None = None,
        cancel: Cancel | None = None,
    ) -> SlotLease | None:
        """Waits for a device with room. None if `cancel` is set first.

        For a live camera, `frame_time` tells when its newest frame came. It must take no lock.
        """
        ticket = Ticket(requester, self.serving, frame_time)
        replica = self._scheduler.acquire(ticket, cancel)
        return SlotLease(self._scheduler, ticket, replica) if replica else None

    def acquire_idle(self, requester: Requester, inputs: int) -> SlotLease | None:
        """For a shadow. It never waits. None if no device is free for this many inputs."""
        ticket = Ticket(requester, self.serving)
        with self._scheduler.lock:
            replica = self._scheduler.grant_idle(ticket, inputs)
        return SlotLease(self._scheduler, ticket, replica) if replica else None

    def serve(self, replicas: list[ReplicaClient]) -> None:
        """For InferenceClient, which holds the lock."""
        level = min((r.worked for r in replicas if r in self.serving), default=0.0)
        for replica in replicas:
            if replica not in self.serving:
                replica.worked = level  # or it would get every frame until it has caught up
        self.serving[:] = replicas
        self.identity = replicas[0].identity if replicas else None
        self.labels = replicas[0].labels if replicas else None
        self.capacity = sum(replica.capacity for replica in replicas)
        self.slots = sum(replica.slots.limit for replica in replicas)


def infer_with_retry(
    model: ModelClient,
    requester: Requester,
    job: Callable[[SlotLease], _T],
    cancel: Cancel | None = None,
) -> _T | None:
    """Repeats a job that fails, on whichever device is next. None if `cancel` is set first.

    If it fails everywhere, a deployment that runs `once` raises, and its owner cancels this.
    """
    while lease := model.acquire(requester, cancel=cancel):
        try:
            with lease:
                return job(lease)
        except InvalidInputError:
            raise
        except (WorkerError, InferenceError):
            continue
    return None


class InferenceClient:
    def __init__(self, index: int, urgent: Callable[[], None]) -> None:
        """`urgent` asks for a call of `report` soon. Any thread may call it."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when the replicas that serve a model have changed."""
        self._urgent = urgent
        self._peers = Peers(index, index + 1)
        self._scheduler: Scheduler[ReplicaClient] = Scheduler(self._peers)
        self._lock = self._scheduler.lock
        self._models: weakref.WeakValueDictionary[int, ModelClient] = weakref.WeakValueDictionary()
        self._running: dict[int, ModelClient] = {}
        """Keeps the models of running deployments alive."""
        self._replicas: dict[int, ReplicaClient] = {}
        self._refused: ClientReport = []

    def model(self, deployment_id: int) -> ModelClient:
        """Valid before the deployment's first update, and after its end."""
        with self._lock:
            return self._models.setdefault(deployment_id, ModelClient(self._scheduler))

    def forget(self, camera: str) -> None:
        with self._lock:
            self._scheduler.forget(camera)

    def apply(self, update: ClientUpdate, descriptors: Sequence[int]) -> None:
        """From one thread, in order. It closes the descriptors."""
        match update:
            case ReplicaLoaded():
                try:
                    self._add(update, *descriptors)
                finally:
                    for descriptor in descriptors:
                        os.close(descriptor)
            case DeploymentState():
                self._set_state(update)
            case ReplicaRetired():
                with self._lock:
                    if replica := self._replicas.get(update.replica):
                        replica.retire(update.failure)
                        self._scheduler.dispatch()
                self._urgent()
            case ClientCount():
                with self._lock:
                    self._peers.count = update.count
                    self._scheduler.dispatch()

    def report(self) -> ClientReport | None:
        """What has happened since the last call. It also finds hangs: call it regularly."""
        with self._lock:
            now = time.monotonic()
            reports, self._refused = self._refused, []
            for replica in list(self._replicas.values()):
                if report := replica.take_report(now):
                    reports.append(report)
                    if report.drained:
                        self._replicas.pop(replica.id).close()
        return reports or None

    def close(self) -> None:
        """For a client that ends before its process. Requests in flight raise."""
        with self._lock:
            for replica in self._replicas.values():
                replica.retire(WorkerError("the model is closed"))
        self.report()

    def _add(self, loaded: ReplicaLoaded, accept: int, activity: int, shares: int) -> None:
        try:
            family = loaded.model.make_family()
        except Exception as error:  # its files may have changed since the load
            device, name = loaded.model.identity.device, loaded.model.identity.family
            report = ReplicaReport(loaded.replica, loaded.deployment, device, loaded.model.streams)
            report.failure, report.drained = UnusableModelError(f"{name}: {error}"), True
            with self._lock:
                self._refused.append(report)
            self._urgent()
            return
        connection = socket.socket(fileno=os.dup(accept))
        connection.settimeout(None)  # whatever default the program has set
        table = DeviceShares(shares, self._peers)
        with self._lock:
            slots = next(
                (r.slots for r in self._replicas.values() if r.worker == loaded.worker), None
            ) or WorkerSlots(Activity(activity), self._peers)
            slots.limit = max(slots.limit, loaded.model.slots)
            replica = ReplicaClient(loaded, family, connection, slots, table, self._urgent)
            self._replicas[replica.id] = replica
            if loaded.is_shadow and not loaded.on_cpu:
                self._scheduler.watch_demand(replica.device)

    def _set_state(self, update: DeploymentState) -> None:
        model = self.model(update.deployment)
        with self._lock:
            if update.ended:
                self._running.pop(update.deployment, None)
            else:
                self._running[update.deployment] = model
            serving = [self._replicas[n] for n in update.serving if n in self._replicas]
            for replica in serving:
                replica.is_paused = replica.id in update.paused
            changed = serving != model.serving
            model.state = update.state
            model.serve(serving)
            self._scheduler.dispatch()
        if changed:
            self.on_change()
