"""One camera's frames through one model: several at a time, leaving in order."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from falconet.cameras.camera import Stamp
from falconet.errors import InferenceError, WorkerError
from falconet.inference.loaded import Answer
from falconet.inference.replica import Replica
from falconet.inference.runner import Runner
from falconet.inference.scheduler import Share, Turn
from falconet.preprocess import Frame
from falconet.service.mailbox import Mailbox
from falconet.tasks import Interruptible

LATENCY_SAMPLES = 2000
# How far a pool's fast devices may run ahead of its slow ones. Answers that wait hold no pixels.
WINDOW = 64

Emit = Callable[[Stamp, Answer, float], Awaitable[None]]


@dataclass(frozen=True)
class Terms:
    """What a revision says about a lane. A frame is finished on the terms that it began on."""

    share: Share
    emit: Emit


_Pending = tuple[Stamp, Terms, "asyncio.Task[Answer | None]"]


class Lane:
    def __init__(self, runner: Runner, terms: Terms, lossless: bool) -> None:
        self.runner = runner
        self.terms = terms
        self.mailbox = Mailbox(lossless)
        self.results = 0
        self.lost = 0
        self.latencies: deque[float] = deque(maxlen=LATENCY_SAMPLES)
        self._lossless = lossless
        self._in_order: asyncio.Queue[_Pending | None] = asyncio.Queue(WINDOW)
        self._until_stopped = Interruptible()

    def stop(self) -> None:
        """`run` returns when the frames in flight are done."""
        self._until_stopped.interrupt()

    async def run(self) -> None:
        """Runs until stopped, or until the mailbox is closed and empty."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send_out())
            async with self._until_stopped.block():
                while await self.mailbox.wait():
                    await self._in_order.put(await self._send_in(tasks))
            await self._in_order.put(None)

    async def _send_in(self, tasks: asyncio.TaskGroup) -> _Pending:
        turn = await self.runner.turn(self.terms.share)
        shot = self.mailbox.take()
        assert shot
        return shot.stamp, self.terms, tasks.create_task(self._answer(turn, shot.frame))

    async def _answer(self, turn: Turn[Replica], frame: Frame) -> Answer | None:
        if self._lossless:
            return await self.runner.insist(turn, frame, turn.share)
        try:
            return await self.runner.predict(turn, frame)
        except (WorkerError, InferenceError):
            self.lost += 1
            return None

    async def _send_out(self) -> None:
        while pending := await self._in_order.get():
            stamp, terms, task = pending
            if answer := await task:
                latency = time.monotonic() - stamp.arrived
                self.results += 1
                self.latencies.append(latency)
                await terms.emit(stamp, answer, latency)
