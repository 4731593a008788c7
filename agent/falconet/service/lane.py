"""One camera's frames through one model: several at a time, leaving in order."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

from falconet.cameras.camera import Shot
from falconet.errors import InferenceError, WorkerError
from falconet.inference.loaded import Answer
from falconet.inference.runner import SLOTS, Runner
from falconet.service.mailbox import Mailbox

LATENCY_SAMPLES = 2000

Emit = Callable[[Shot, Answer, float], Awaitable[None]]


class Lane:
    def __init__(self, runner: Runner, lossless: bool, emit: Emit) -> None:
        self.mailbox = Mailbox(lossless)
        self.results = 0
        self.lost = 0
        self.latencies: deque[float] = deque(maxlen=LATENCY_SAMPLES)
        self._runner = runner
        self._lossless = lossless
        self._emit = emit
        self._last_out = asyncio.Event()
        self._last_out.set()

    async def run(self) -> None:
        """Runs until the mailbox is closed and empty."""
        async with asyncio.TaskGroup() as tasks:
            for _ in range(SLOTS):
                tasks.create_task(self._carry())

    async def _carry(self) -> None:
        while await self.mailbox.wait():
            async with self._runner.turn() as slot:
                shot = self.mailbox.take()
                if shot is None:
                    continue
                before, out = self._last_out, asyncio.Event()
                self._last_out = out
                answer = await self._answer(slot, shot)
            await before.wait()
            if answer:
                latency = time.monotonic() - shot.arrived
                self.results += 1
                self.latencies.append(latency)
                await self._emit(shot, answer, latency)
            out.set()
            del shot  # or a frame for each of these tasks would stay in memory while they wait

    async def _answer(self, slot: int, shot: Shot) -> Answer | None:
        if self._lossless:
            return await self._runner.insist(slot, shot.picture.frame)
        try:
            return await self._runner.predict(slot, shot.picture.frame)
        except (WorkerError, InferenceError):
            self.lost += 1
            return None
