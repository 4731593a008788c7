"""Keeps one model loaded, and gives callers turns at it.

A model has two slots. While the device works on one, the other's last answer is read and its next
picture prepared, so the device finds work waiting. A third would add only latency. Turns go first
come, first served, and a caller picks its frame only once its turn has come: that way cameras share
a slow device evenly, and each gets its newest frame through.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import structlog

from falconet.config.schema import ModelConfig
from falconet.errors import DeviceError, InferenceError, WorkerError
from falconet.inference.loaded import Answer, Identity, LoadedModel, load_model
from falconet.inference.progress import ProgressView
from falconet.models.store import Progress
from falconet.preprocess import Frame
from falconet.retry import Retry, reason_of
from falconet_drivers.slots import Slot

SLOTS = 2
MAX_ERRORS_IN_A_ROW = 10  # after these the worker is replaced, and the model no longer "ready"
MAX_CRASHES_IN_A_ROW = 3  # for a run that must end: a frame that kills every worker would loop


class State(StrEnum):
    LOADING = "loading"
    READY = "ready"
    WAITING = "waiting"
    FAILED = "failed"


@dataclass(frozen=True)
class Status:
    state: State
    reason: str | None = None
    identity: Identity | None = None


class Runner:
    def __init__(
        self, name: str, config: ModelConfig, state_dir: Path, report: Callable[[Status], None]
    ) -> None:
        self.name = name
        self.status = Status(State.LOADING)
        self.inferences = 0
        self.busy_seconds = 0.0
        self.errors = 0
        self.not_finite = 0
        self.restarts = 0
        self._config = config
        self._state_dir = state_dir
        self._report = report
        self._log = structlog.get_logger().bind(model=name)
        self._retry = Retry(self._log, "model is down")
        self._progress = ProgressView(name, self._log)
        self._model: LoadedModel | None = None
        self._changed = asyncio.Event()
        self._turns = asyncio.Semaphore(SLOTS)
        self._free = list(range(SLOTS))
        self._errors_in_a_row = 0
        self._crashes_in_a_row = 0

    async def run(self, patient: bool) -> None:
        """Runs until cancelled. Unless `patient`, raises what a new worker would not mend."""
        # One more, for the proof of a new worker: callers may still hold the others.
        slots = [Slot() for _ in range(SLOTS + 1)]
        self._report(self.status)
        try:
            while True:
                try:
                    await self._serve(slots)
                except Exception as error:
                    state = State.WAITING if isinstance(error, DeviceError) else State.FAILED
                    self._become(Status(state, reason_of(error)))
                    crashed = isinstance(error, WorkerError)
                    self.restarts += crashed
                    self._crashes_in_a_row += crashed
                    if not patient and (
                        not crashed or self._crashes_in_a_row >= MAX_CRASHES_IN_A_ROW
                    ):
                        raise
                    await asyncio.sleep(self._retry.failed(error))
        finally:
            for slot in slots:
                slot.close()

    async def _serve(self, slots: list[Slot]) -> None:
        try:
            async with load_model(self._config, self._state_dir, slots, self._show) as model:
                self._model, self._errors_in_a_row = model, 0
                self._retry.succeeded()
                self._become(Status(State.READY, None, model.identity))
                where = model.identity
                self._log.info(
                    "model is ready",
                    device=where.device,
                    backend=where.backend,
                    family=where.family,
                )
                await model.worker.watch()
        finally:
            self._progress.close()

    def _show(self, progress: Progress) -> None:
        self._become(Status(State.LOADING, self._progress.show(progress)))

    def _become(self, status: Status) -> None:
        if status != self.status:
            self.status = status
            self._report(status)
            self._changed.set()
            self._changed = asyncio.Event()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[int]:
        """Waits for a working model and a free slot, whose number `predict` takes."""
        async with self._turns:
            await self._until_ready()
            slot = self._free.pop()
            try:
                yield slot
            finally:
                self._free.append(slot)

    async def _until_ready(self) -> None:
        while self._model is None or self._model.worker.failure:
            await self._changed.wait()

    async def predict(self, slot: int, frame: Frame) -> Answer:
        """Raises WorkerError or InferenceError. Cancel it only together with `run`."""
        model = self._model
        assert model
        try:
            answer = await model.predict(slot, frame)
        except InferenceError as error:
            self._note_error(model, error)
            raise
        self._errors_in_a_row = self._crashes_in_a_row = 0
        self.inferences += 1
        self.busy_seconds += answer.seconds
        if not answer.finite:
            if not self.not_finite:
                self._log.warning("model puts out NaN or infinity; such answers are left out")
            self.not_finite += 1
        return answer

    async def insist(self, slot: int, frame: Frame) -> Answer:
        """As `predict`, but a frame that is lost with its worker goes to the next."""
        while True:
            try:
                return await self.predict(slot, frame)
            except WorkerError:
                await self._until_ready()

    def _note_error(self, model: LoadedModel, error: InferenceError) -> None:
        log = self._log.debug if self.errors else self._log.warning
        log("inference failed", reason=str(error))
        self.errors += 1
        self._errors_in_a_row += 1
        if self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
            model.worker.give_up(f"fails every request: {error}")
