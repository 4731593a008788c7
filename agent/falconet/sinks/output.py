"""What every entry under `outputs` has: counters, problems, and waiting under `--once`."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, get_args

import structlog

from falconet.config.outputs import MessageKind, OutputConfig
from falconet.errors import OutputError
from falconet.retry import Retry
from falconet.sinks.base import BuiltinSink

MAX_UNDELIVERED = 100  # under --once
DELIVERY_SECONDS = 60.0  # how long --once waits for an output that delivers nothing
LOG_SECONDS = 60.0  # between two warnings about dropped messages
PROBLEM_SECONDS = 600.0  # how long a drop shows in the agent's health


class OutputSink(BuiltinSink):
    def __init__(self, name: str, config: OutputConfig, once: bool) -> None:
        self.name = name
        self._config = config
        self._once = once
        self._log = structlog.get_logger().bind(output=name)
        self._retry = Retry(self._log, "output is down")
        self._delivered = 0
        self._restarts = 0
        self._dropped = dict.fromkeys(get_args(MessageKind), 0)
        self._drop_reason = ""
        self._dropped_at: float | None = None
        self._next_log = 0.0
        self._failure: str | None = None
        self._fatal: str | None = None
        """Why a run with `--once` cannot succeed."""
        self._work = asyncio.Event()
        self._progress = asyncio.Event()

    @property
    def _waiting(self) -> int:
        raise NotImplementedError

    @property
    def problems(self) -> list[str]:
        if self._failure:
            return [f"output {self.name} is down: {self._failure}"]
        return self._recent_drop

    @property
    def _recent_drop(self) -> list[str]:
        if self._dropped_at is not None and time.monotonic() < self._dropped_at + PROBLEM_SECONDS:
            return [f"output {self.name} has dropped messages: {self._drop_reason}"]
        return []

    def counters(self) -> dict[str, Any]:
        return {
            "delivered": self._delivered,
            "waiting": self._waiting,
            "dropped": dict(self._dropped),
            "restarts": self._restarts,
            "problem": "; ".join(self.problems) or None,
        }

    @property
    def is_full(self) -> bool:
        return self._waiting >= MAX_UNDELIVERED or self._fatal is not None

    async def drain(self) -> None:
        await self._wait_until(lambda: not self.is_full)

    async def _wait_until(self, is_done: Callable[[], bool]) -> None:
        while not (self._fatal or is_done()):
            self._progress.clear()
            try:
                async with asyncio.timeout(DELIVERY_SECONDS):
                    await self._progress.wait()
            except TimeoutError:
                self._fatal = self._failure or "the sink does not answer"
        if self._fatal:
            raise OutputError(f"cannot deliver to output {self.name}: {self._fatal}")

    def _count_drop(self, kind: MessageKind, reason: str, count: int, **details: str) -> None:
        self._dropped[kind] += count
        self._drop_reason, self._dropped_at = reason, time.monotonic()
        self._fail_the_run(reason)
        if self._dropped_at >= self._next_log:
            self._next_log = self._dropped_at + LOG_SECONDS
            total = sum(self._dropped.values())
            self._log.warning("output drops messages", reason=reason, dropped=total, **details)

    def _fail_the_run(self, reason: str) -> None:
        if self._once:
            self._fatal = self._fatal or reason
            self._progress.set()
