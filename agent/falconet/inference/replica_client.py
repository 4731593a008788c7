"""A client's connection to one replica: its channels, its health, and its counters."""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from falconet.errors import (
    InferenceError,
    InvalidInputError,
    OutputsError,
    UnusableModelError,
    WorkerError,
)
from falconet.families.base import Family
from falconet.inference.channel import ClientChannel, hang_limit
from falconet.inference.messages import ReplicaLoaded, ReplicaReport, WorkerLoss
from falconet.inference.result import InferenceResult
from falconet.inference.scheduler import OVERDUE_FACTOR, DeviceShares, PoolMember, WorkerSlots

MAX_ERRORS_IN_A_ROW = 10
# With the wrong family, only frames with an object may give invalid outputs. So these errors
# count even if they are not in a row. A single rare one costs only its frame.
MAX_BROKEN_OUTPUTS, FORGOTTEN_AFTER_INFERENCES = 3, 1000
SMOOTHING = 0.2
STUCK_MARGIN = 1.0
CONFIRM_SECONDS = 0.2
SHADOW_GRACE_SECONDS = 60.0  # on a busy CPU, a shadow's worker waits for all other processes
REASON_SECONDS = 5.0  # for the control plane to say why a worker is lost; it usually takes a few ms


class ReplicaClient(PoolMember):
    """Unless a method says otherwise, its caller holds the scheduler's lock."""

    def __init__(
        self,
        loaded: ReplicaLoaded,
        family: Family[Any, Any],
        accept: socket.socket,
        slots: WorkerSlots,
        shares: DeviceShares,
        urgent: Callable[[], None],
    ) -> None:
        model = loaded.model
        super().__init__(
            model.identity.device,
            *(slots, shares, model.warmup_seconds, model.worker_batch, model.capacity),
            on_cpu=loaded.on_cpu,
        )
        self.id, self.deployment, self.worker = loaded.replica, loaded.deployment, loaded.worker
        self.family = family
        self.labels = model.labels
        self.class_map = model.class_map
        self.identity = model.identity
        self.batch = model.request_batch
        self.checked_shapes = family.probe.size, family.probe.shapes
        """The last input size and output shapes that were found to fit the family."""
        self.urgent = urgent
        self.is_retired = False
        self._driver = model.driver
        self._number = model.number
        self._streams = model.streams
        self._report_timings = loaded.report_timings
        per_value = model.warmup_seconds * model.worker_batch / model.warmup_values
        grace = loaded.grace + SHADOW_GRACE_SECONDS * (loaded.is_shadow and loaded.on_cpu)
        self._limit_for: Callable[[int], float] = lambda n: hang_limit(per_value * n) + grace
        self._accept = accept
        self._channels: set[ClientChannel] = set()
        self._idle: list[ClientChannel] = []
        self._report: ReplicaReport | None = None
        self._runs = 0
        self._errors_in_a_row = 0
        self._broken_at: list[int] = []
        """The value of `_runs` at each recent time that the outputs broke a rule."""
        self._suspect: tuple[float, float] | None = None
        """Since when the worker seems to have stopped, and when that was first seen."""
        self._failure: WorkerError | None = None
        self._failure_is_known = threading.Event()

    def take_channel(self) -> ClientChannel:
        """Without the lock. The most recently used comes first: its memory is still cached."""
        try:
            return self._idle.pop()
        except IndexError:
            channel = ClientChannel(self._accept, self._number, self._limit_for)
        self._channels.add(channel)
        if self._failure:
            channel.interrupt()
        return channel

    def return_channel(self, channel: ClientChannel) -> None:
        if channel.sent_at is None:
            self._idle.append(channel)
        else:  # after Ctrl-C, its reply is still to come
            self._channels.remove(channel)
            channel.close()

    def retire(self, failure: WorkerError | None) -> None:
        self.is_open, self.is_retired = False, True
        if failure and not self._failure:
            self._failure = failure
            self._failure_is_known.set()
            for channel in self._channels.copy():
                channel.interrupt()

    def close(self) -> None:
        for channel in self._channels:
            channel.close()
        self._accept.close()

    def wait_for_failure(self) -> WorkerError:
        """Without the lock. Only the control plane knows the worker's exit status and stderr."""
        self._failure_is_known.wait(REASON_SECONDS)
        if self._failure is None:
            return WorkerError(f"the {self._driver} worker is lost")
        # A new one for each caller: an exception that is raised again keeps every traceback.
        return type(self._failure)(*self._failure.args)

    @property
    def report(self) -> ReplicaReport:
        """The one that is being filled."""
        if self._report is None:
            self._report = ReplicaReport(self.id, self.deployment, self.device, self._streams)
        return self._report

    def take_report(self, now: float) -> ReplicaReport | None:
        if self.leases and not self._failure and self._is_hung(now):
            self.note_loss(WorkerLoss("hung", f"{self.busy_seconds(now):.0f} s"))
        if self.is_retired and not self.leases:
            self.report.drained = True
        report, self._report = self._report, None
        return report

    def note_results(self, results: Sequence[InferenceResult], values: int) -> None:
        report, seconds = self.report, 0.0
        for result in results:
            seconds += result.seconds
            report.not_finite += not result.finite
            if self._report_timings:
                stages = result.stages
                report.timings.append((stages.preprocess, result.seconds, stages.postprocess))
        report.inferences += len(results)
        report.seconds += seconds
        report.peak_values = max(report.peak_values, values * self.slots.held)
        self.seconds += SMOOTHING * (seconds / len(results) - self.seconds)
        self._errors_in_a_row = 0
        self._runs += 1

    def note_error(self, error: InferenceError) -> None:
        report = self.report
        report.errors += 1
        report.not_finite_errors += isinstance(error, OutputsError) and error.not_finite
        report.last_error = str(error)
        if isinstance(error, InvalidInputError):  # the device is not the cause
            return
        if isinstance(error, OutputsError):
            oldest = self._runs - FORGOTTEN_AFTER_INFERENCES
            self._broken_at = [at for at in self._broken_at if at > oldest] + [self._runs]
            if len(self._broken_at) >= MAX_BROKEN_OUTPUTS:
                report.failure, self.is_open = UnusableModelError(str(error)), False
        else:
            self._errors_in_a_row += 1
            if self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
                report.failure = WorkerError(f"{self._driver} fails every request: {error}")
                self.is_open = False

    def note_loss(self, loss: WorkerLoss) -> None:
        self.is_open = False
        self.report.loss = self.report.loss or loss

    def busy_seconds(self, now: float) -> float:
        """Also counts the time that an idle worker has left a request unread."""
        activity = self.slots.activity
        if since := activity.running_since:
            return now - since
        sent = [at for channel in self._channels.copy() if (at := channel.sent_at)]
        return now - max(min(sent), activity.last_finished) if sent else 0.0

    def is_stuck(self) -> bool:
        """Later than a full batch could explain, though not yet hung. Needs no lock."""
        limit = OVERDUE_FACTOR * self.seconds * self.batch + STUCK_MARGIN
        return self.busy_seconds(time.monotonic()) > limit

    def _is_hung(self, now: float) -> bool:
        """A request runs past its limit, or the worker takes none, as a stopped process does."""
        activity = self.slots.activity
        if activity.running_since:
            return activity.is_past_deadline(now)
        sent = [(at, c.limit) for c in self._channels.copy() if (at := c.sent_at)]
        if not sent:
            return False
        since = max(min(sent)[0], activity.last_finished)
        if now - since <= min(sent)[1]:
            return False
        # If this process was the one that was paused, the reply is there and will soon be read.
        if self._suspect is None or self._suspect[0] != since:
            self._suspect = since, now
        return now - self._suspect[1] >= CONFIRM_SECONDS
