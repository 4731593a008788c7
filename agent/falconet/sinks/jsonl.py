"""The sink for `--jsonl`: every result as one line of a file."""

import asyncio
import sys
import time
from pathlib import Path

import structlog

from falconet.config.schema import Config
from falconet.errors import OutputError
from falconet.line_writer import LineWriter, open_for_lines, write_line
from falconet.sinks.base import FINISH_SECONDS, BuiltinSink, ResultMessage
from falconet.sinks.outbox.outbox import Outbox
from falconet.tasks import in_thread

MAX_WAITING_LINES = 1000
MAX_WAITING_BYTES = 16 << 20
LOG_SECONDS = 600.0  # between two errors in the log


class JsonlSink(BuiltinSink):
    """It appends, so that a restart loses nothing. `-` is standard output.

    A full disk or a stalled reader must not stop the service, which drops lines instead. Under
    `--once`, a slow reader slows the run down, and a failed write ends it.
    """

    def __init__(self, path: Path, outbox: Outbox, once: bool) -> None:
        self._path = path
        self._outbox = outbox
        self._once = once
        self._durable_cameras: set[str] = set()
        self._failure: str | None = None
        self._next_log = 0.0
        try:
            if str(path) == "-":
                self._file = sys.stdout.fileno()
            else:
                self._file = open_for_lines(path)
        except OSError as error:
            raise OutputError(self._describe(error.strerror)) from None
        self._writer = LineWriter("jsonl", self._write)

    def configure(self, config: Config) -> None:
        self._durable_cameras = {name for name, camera in config.cameras.items() if camera.durable}

    def result(self, message: ResultMessage) -> None:
        line = message.payload + b"\n"
        if self._once:
            self._writer.add(line)
        elif message.camera in self._durable_cameras:
            # Then every result in the file will also reach the broker, even after a crash.
            self._outbox.call_when_stored(lambda: self._add_or_drop(line))
        else:
            self._add_or_drop(line)

    @property
    def problems(self) -> list[str]:
        return [self._failure] if self._failure else []

    @property
    def is_full(self) -> bool:
        return self._is_behind or self._failure is not None

    async def drain(self) -> None:
        await self.flush()

    async def flush(self) -> None:
        await in_thread("jsonl flush", self._writer.wait)
        if self._failure:
            raise OutputError(self._failure)

    async def finish(self) -> None:
        try:
            async with asyncio.timeout(FINISH_SECONDS):
                await in_thread("jsonl flush", self._writer.wait)
        except TimeoutError:
            structlog.get_logger().warning(
                self._describe("the reader or the disk is too slow"), lost=self._writer.waiting
            )

    @property
    def _is_behind(self) -> bool:
        writer = self._writer
        return writer.waiting >= MAX_WAITING_LINES or writer.waiting_bytes >= MAX_WAITING_BYTES

    def _add_or_drop(self, line: bytes) -> None:
        if self._is_behind:
            self._fail("the reader or the disk is too slow, so lines are dropped")
        else:
            self._writer.add(line)

    def _write(self, line: bytes) -> None:
        try:
            write_line(self._file, line)
        except OSError as error:
            self._fail(error.strerror)
        else:
            if not self._once and self._writer.waiting == 1:
                self._failure = None

    def _fail(self, cause: str | None) -> None:
        self._failure = failure = self._describe(cause)
        if not self._once and time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + LOG_SECONDS
            structlog.get_logger().error(failure)

    def _describe(self, cause: str | None) -> str:
        return f"cannot write results to {self._path}: {cause}"
