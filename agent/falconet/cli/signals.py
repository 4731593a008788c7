"""Runs a command until it finishes, or until SIGTERM or SIGINT."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import Any

import structlog

STOP_SECONDS = 4.0  # tasks that are still running then end with the process

_loops: list[asyncio.AbstractEventLoop] = []


def new_loop() -> asyncio.AbstractEventLoop:
    """A loop that lives as long as the process. The garbage collector might close its sockets
    first, and the loop would then print a traceback."""
    _loops.append(loop := asyncio.new_event_loop())
    return loop


def run_until_signalled(
    job: Coroutine[Any, Any, int],
    stop_is_success: bool,
    on_stop: Callable[[], None] = lambda: None,
    loop: asyncio.AbstractEventLoop | None = None,
) -> int:
    """The exit status. An interrupted batch job must not exit with 0."""
    # Not asyncio.run, which waits for the threads of the default executor.
    loop = loop or new_loop()
    return loop.run_until_complete(_supervise(job, stop_is_success, on_stop))


async def _supervise(
    job: Coroutine[Any, Any, int], stop_is_success: bool, on_stop: Callable[[], None]
) -> int:
    received: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, received.put_nowait, number)
    work, stop = asyncio.create_task(job), asyncio.create_task(received.get())
    await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
    if work.done():
        stop.cancel()
        return work.result()
    structlog.get_logger().info("stopping", signal=signal.Signals(stop.result()).name)
    on_stop()
    work.cancel()
    await asyncio.wait([work], timeout=STOP_SECONDS)
    return 0 if stop_is_success else 128 + stop.result()
