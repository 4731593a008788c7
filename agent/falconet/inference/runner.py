"""A model as its callers see it: it is fetched, placed on its devices, and gives turns."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import structlog

from falconet.config.schema import Config, ModelConfig
from falconet.devices.inventory import Inventory
from falconet.errors import (
    InferenceError,
    ModelError,
    SubjectError,
    UnusableModelError,
    WorkerError,
)
from falconet.inference.hosts import Hosts
from falconet.inference.loaded import Answer
from falconet.inference.loading import Blueprint
from falconet.inference.pool import Box, Pool
from falconet.inference.progress import ProgressView
from falconet.inference.replica import Replica
from falconet.inference.scheduler import Scheduler, Share, Turn
from falconet.inference.status import State, Status
from falconet.models.card import Card, read_card
from falconet.models.entry import ModelFile
from falconet.models.store import Progress, obtain
from falconet.models.subject import Region, Subject
from falconet.preprocess import Frame
from falconet.retry import Retry, reason_of
from falconet.tasks import background

REREAD_SECONDS = 10.0


@dataclass(eq=False)
class Work:
    inferences: int = 0
    busy_seconds: float = 0.0


def open_box(config: Config) -> Box:
    """Its inventory must be run."""
    inventory = Inventory(config.all_drivers())
    return Box(inventory, Hosts(inventory, config.agent.leak_limit_mb), Scheduler())


class Runner:
    def __init__(
        self,
        name: str,
        config: ModelConfig,
        state_dir: Path,
        box: Box,
        report: Callable[[Status], None],
    ) -> None:
        self.name = name
        self.status = Status(State.LOADING)
        self.work: dict[str, Work] = defaultdict(Work)
        """By device."""
        self.errors = 0
        self.not_finite = 0
        self._past_restarts = 0
        self._config = config
        self._state_dir = state_dir
        self._box = box
        self._report = report
        self._log = structlog.get_logger().bind(model=name)
        self._progress = ProgressView(name, self._log)
        self._pool: Pool | None = None
        self._unawaited: set[asyncio.Task[list[Answer]]] = set()

    @property
    def restarts(self) -> int:
        return self._past_restarts + (self._pool.restarts if self._pool else 0)

    @property
    def serving(self) -> Sequence[Replica]:
        return self._pool.serving if self._pool else ()

    @property
    def batch(self) -> int:
        """How many subjects are worth one turn. The rest are better spread over the pool."""
        return max((replica.model.batch for replica in self.serving if replica.model), default=1)

    @property
    def trouble(self) -> str | None:
        """Why an answer may be long in coming, for callers who would rather go without."""
        now = time.monotonic()
        if not any(replica.is_ready and not replica.is_paused for replica in self.serving):
            state = self.status.state
            return f"the model is {'down' if state is State.READY else state}"
        stuck = any(replica.is_stuck(now) for replica in self.serving)
        return "the model does not answer" if stuck else None

    async def run(self, patient: bool) -> None:
        """Runs until cancelled. Unless `patient`, raises what trying again would not mend."""
        retry = Retry(self._log, "model is down")
        self._report(self.status)
        while True:
            try:
                plan = await self._blueprint()
            except Exception as error:
                self._become(Status(State.FAILED, reason_of(error)))
                if not patient:
                    raise
                await asyncio.sleep(retry.failed(error))
                continue
            await self._box.inventory.first_answers(plan.file.format)
            self._past_restarts = self.restarts
            self._pool = Pool(plan, partial(self._reread, plan), self._box, self._log, self._become)
            async with background(self._close_when_mended(self._pool, plan)):
                await self._pool.run(patient)

    async def _close_when_mended(self, pool: Pool, plan: Blueprint) -> None:
        """Somebody may put a refused model's files right."""
        while True:
            await asyncio.sleep(REREAD_SECONDS)
            with suppress(ModelError):
                if self.status.state is State.FAILED and await self._reread(plan) != plan:
                    pool.close()

    async def _reread(self, plan: Blueprint) -> Blueprint | None:
        """As it is on the disk now, or None if it has left the store."""
        try:
            # What is in the store does not change, and must not be downloaded again and again.
            if isinstance(self._config.source, Path):
                return await self._blueprint()
            if not await asyncio.to_thread(plan.file.path.exists):
                return None
            return replace(plan, card=await self._card(plan.file))
        except UnusableModelError as error:  # which would pass for a device's refusal
            raise ModelError(*error.args) from None

    async def _blueprint(self) -> Blueprint:
        config = self._config
        try:
            file = await obtain(config.source, config.sha256, self._state_dir, self._show)
        finally:
            self._progress.close()
        return Blueprint(config, file, await self._card(file), self._state_dir)

    async def _card(self, file: ModelFile) -> Card:
        return await asyncio.to_thread(read_card, file.folder, self._config.labels, file.path)

    def _show(self, progress: Progress) -> None:
        self._become(Status(State.LOADING, self._progress.show(progress)))

    def _become(self, status: Status) -> None:
        if status != self.status:
            if status.state is State.WAITING and status.reason != self.status.reason:
                self._log.warning("model is waiting for a device", reason=status.reason)
            self.status = status
            self._report(status)

    async def turn(self, share: Share) -> Turn[Replica]:
        """Waits for a device with room. The turn ends with `predict` or `insist`."""
        return await self._box.scheduler.acquire(share, lambda: self.serving)

    async def predict(self, turn: Turn[Replica], subject: Frame | Subject) -> Answer:
        """Raises WorkerError or InferenceError. Cancel it only together with `run`."""
        one = Region(subject) if isinstance(subject, Frame) else subject
        return (await self.predict_many(turn, [one]))[0]

    async def predict_many(self, turn: Turn[Replica], subjects: Sequence[Subject]) -> list[Answer]:
        """As `predict`, in one turn, and in batches if the model takes them."""
        if len(subjects) > 1:
            self._box.scheduler.charge(turn, len(subjects) - 1)
        try:
            answers = await turn.member.predict(turn.slot, subjects)
        except InferenceError as error:
            log = self._log.debug if self.errors else self._log.warning
            log("inference failed", device=turn.member.device.id, reason=str(error))
            self.errors += 1
            raise
        finally:
            self._box.scheduler.release(turn)
        for answer in answers:
            work = self.work[answer.identity.device]
            work.inferences += 1
            work.busy_seconds += answer.seconds
            if not answer.finite:
                if not self.not_finite:
                    self._log.error("model puts out NaN or infinity; such answers are left out")
                self.not_finite += 1
        return answers

    async def insist(self, turn: Turn[Replica], subject: Frame | Subject, share: Share) -> Answer:
        """As `predict`, but a frame that fails is tried again, on whichever device is next.

        One that fails everywhere ends by wearing out the patience of `run`.
        """
        while True:
            try:
                return await self.predict(turn, subject)
            except SubjectError:
                raise
            except (WorkerError, InferenceError):
                turn = await self.turn(share)

    async def ask(self, subjects: Sequence[Subject], share: Share) -> list[Answer]:
        """A turn and `predict_many` in one. It may be cancelled at any time."""
        # The worker may still be writing to the slot, which must not be given out until it is done.
        job = asyncio.create_task(self.predict_many(await self.turn(share), subjects))
        self._unawaited.add(job)
        job.add_done_callback(self._forget)
        await asyncio.wait([job])
        return job.result()

    def _forget(self, job: "asyncio.Task[list[Answer]]") -> None:
        self._unawaited.remove(job)
        if not job.cancelled():
            job.exception()  # or asyncio would log that nobody had looked at it
