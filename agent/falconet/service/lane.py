"""One camera's frames through one model: several at a time, leaving in order."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

from falconet.cameras.camera import Stamp
from falconet.errors import InferenceError, WorkerError
from falconet.inference.loaded import Answer
from falconet.inference.replica import Replica
from falconet.inference.runner import Runner
from falconet.inference.scheduler import Share, Turn
from falconet.preprocess import Frame
from falconet.service.mailbox import Mailbox

LATENCY_SAMPLES = 2000
# How far a pool's fast devices may run ahead of its slow ones. Answers that wait hold no pixels.
WINDOW = 64

Emit = Callable[[Stamp, Answer, float], Awaitable[None]]
_Pending = tuple[Stamp, "asyncio.Task[Answer | None]"]


class Lane:
    def __init__(self, runner: Runner, share: Share, lossless: bool, emit: Emit) -> None:
        self.mailbox = Mailbox(lossless)
        self.results = 0
        self.lost = 0
        self.latencies: deque[float] = deque(maxlen=LATENCY_SAMPLES)
        self._runner = runner
        self._share = share
        self._lossless = lossless
        self._emit = emit
        self._in_order: asyncio.Queue[_Pending | None] = asyncio.Queue(WINDOW)

    async def run(self) -> None:
        """Runs until the mailbox is closed and empty."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send_out())
            while await self.mailbox.wait():
                await self._in_order.put(await self._send_in(tasks))
            await self._in_order.put(None)

    async def _send_in(self, tasks: asyncio.TaskGroup) -> _Pending:
        turn = await self._runner.turn(self._share)
        shot = self.mailbox.take()
        assert shot
        return shot.stamp, tasks.create_task(self._answer(turn, shot.frame))

    async def _answer(self, turn: Turn[Replica], frame: Frame) -> Answer | None:
        if self._lossless:
            return await self._runner.insist(turn, frame, self._share)
        try:
            return await self._runner.predict(turn, frame)
        except (WorkerError, InferenceError):
            self.lost += 1
            return None

    async def _send_out(self) -> None:
        while pending := await self._in_order.get():
            stamp, task = pending
            if answer := await task:
                latency = time.monotonic() - stamp.arrived
                self.results += 1
                self.latencies.append(latency)
                await self._emit(stamp, answer, latency)
