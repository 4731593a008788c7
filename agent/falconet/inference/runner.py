"""A model as its callers see it. It gives turns, and outlives any change to its config."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from falconet.config.schema import Config
from falconet.devices.inventory import Inventory
from falconet.errors import InferenceError, WorkerError
from falconet.inference.deployment import Deployment
from falconet.inference.hosts import Hosts
from falconet.inference.loaded import Answer
from falconet.inference.pool import Box
from falconet.inference.replica import Replica
from falconet.inference.scheduler import Scheduler, Share, Turn
from falconet.inference.status import Status
from falconet.preprocess import Frame


@dataclass(eq=False)
class Work:
    inferences: int = 0
    busy_seconds: float = 0.0


def open_box(config: Config) -> Box:
    """Its inventory must be run."""
    inventory = Inventory(config.all_drivers())
    return Box(inventory, Hosts(inventory, config.agent.leak_limit_mb), Scheduler())


class Runner:
    def __init__(self, deployment: Deployment, box: Box) -> None:
        self.name = deployment.name
        self.deployment = deployment
        self.work: dict[str, Work] = defaultdict(Work)
        """By device."""
        self.errors = 0
        self.not_finite = 0
        self._past_restarts = 0
        self._box = box
        self._log = structlog.get_logger().bind(model=self.name)

    @property
    def status(self) -> Status:
        return self.deployment.status

    @property
    def restarts(self) -> int:
        return self._past_restarts + self.deployment.restarts

    @property
    def serving(self) -> Sequence[Replica]:
        return self.deployment.serving

    def switch_to(self, deployment: Deployment) -> None:
        """Those who wait for a turn get it there."""
        self._past_restarts, self.deployment = self.restarts, deployment
        self._box.scheduler.dispatch()

    async def turn(self, share: Share) -> Turn[Replica]:
        """Waits for a device with room. The turn ends with `predict` or `insist`."""
        while True:
            turn = await self._box.scheduler.acquire(share, lambda: self.serving)
            # One granted just before a switch would be put down to the new revision.
            if turn.member in self.deployment.replicas:
                return turn
            self._box.scheduler.release(turn)

    async def predict(self, turn: Turn[Replica], frame: Frame) -> Answer:
        """Raises WorkerError or InferenceError. Cancel it only together with the deployment."""
        try:
            answer = await turn.member.predict(turn.slot, frame)
        except InferenceError as error:
            log = self._log.debug if self.errors else self._log.warning
            log("inference failed", device=turn.member.device.id, reason=str(error))
            self.errors += 1
            raise
        finally:
            self._box.scheduler.release(turn)
        work = self.work[answer.identity.device]
        work.inferences += 1
        work.busy_seconds += answer.seconds
        if not answer.finite:
            if not self.not_finite:
                self._log.error("model puts out NaN or infinity; such answers are left out")
            self.not_finite += 1
        return answer

    async def insist(self, turn: Turn[Replica], frame: Frame, share: Share) -> Answer:
        """As `predict`, but a frame that fails is tried again, on whichever device is next.

        One that fails everywhere ends by wearing out the patience of `run`.
        """
        while True:
            try:
                return await self.predict(turn, frame)
            except (WorkerError, InferenceError):
                turn = await self.turn(share)
