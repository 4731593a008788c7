"""Owning tasks and threads."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

_T = TypeVar("_T")


@asynccontextmanager
async def background(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run jobs for as long as the block. One that fails ends the block."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
        yield
        for task in tasks:
            task.cancel()


class Interruptible:
    """Ends a block early without cancelling the task that runs it."""

    def __init__(self) -> None:
        self.interrupted = False
        self._scope: asyncio.Timeout | None = None

    def interrupt(self) -> None:
        if self._scope and not self.interrupted:
            self._scope.reschedule(0)
        self.interrupted = True

    @asynccontextmanager
    async def block(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(0 if self.interrupted else None) as self._scope:
                yield
        except TimeoutError:
            if not (self._scope and self._scope.expired()):
                raise
        finally:
            self._scope = None


async def wait_at_most(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def in_thread(name: str, job: Callable[[], _T]) -> _T:
    """Run a job on a thread of its own, which is left behind if the caller is cancelled."""
    outcome: Future[_T] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(job())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name=name, daemon=True).start()
    return await asyncio.wrap_future(outcome)
