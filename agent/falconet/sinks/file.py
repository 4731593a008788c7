"""The `file` output: each event as one line of JSON.

The file is opened again for each batch of lines. So logrotate may move or truncate it, a user may
delete it, and a disk may be mounted later, with no signal to the agent.
"""

import asyncio
import os
import stat
from collections import deque
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Any

from falconet.config.outputs import OutputConfig
from falconet.encoding import encode
from falconet.errors import OutputError
from falconet.line_writer import open_for_lines, write_line
from falconet.sinks.base import FINISH_SECONDS
from falconet.sinks.outbox.store import STUCK_SECONDS
from falconet.sinks.output import OutputSink
from falconet.tasks import background, in_thread

MAX_WAITING_LINES = 10_000
MAX_WAITING_BYTES = 16 << 20
OLD_SUFFIX = ".old"  # not `.1`, which belongs to logrotate


def why_unwritable(path: Path) -> str | None:
    """For `check` and `doctor`, which must not create the file: the service could not write it."""
    real = Path(os.path.realpath(path))
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        if not os.access(real.parent, os.F_OK):
            return f"the folder {real.parent} does not exist"
        mode = stat.S_IFREG
    except OSError as error:
        return f"{path} cannot be reached: {error.strerror}"
    else:
        if stat.S_ISDIR(mode):
            return f"{path} is a folder"
        if not os.access(path, os.W_OK):
            return f"{path} cannot be written"
    if stat.S_ISREG(mode) and not os.access(real.parent, os.W_OK | os.X_OK):
        return f"the folder {real.parent} cannot be written"
    return None


class FileSink(OutputSink):
    def __init__(self, name: str, config: OutputConfig, once: bool) -> None:
        super().__init__(name, config, once)
        assert config.file
        self._path = config.file
        self._lines: deque[bytes] = deque()
        # The event loop changes only the first, and the writing thread only the second.
        self._added_bytes = 0
        self._written_bytes = 0
        self._has_rotated = False
        self._has_opened = False

    def event(self, event: dict[str, Any]) -> None:
        if not self._config.takes(event):
            return
        is_behind = (
            self._waiting >= MAX_WAITING_LINES
            or self._added_bytes - self._written_bytes >= MAX_WAITING_BYTES
        )
        if is_behind and not self._once:
            self._count_drop("events", "its queue is full", 1)
            return
        line = encode(event) + b"\n"
        self._added_bytes += len(line)
        self._lines.append(line)
        self._work.set()

    @property
    def _waiting(self) -> int:
        return len(self._lines)

    async def flush(self) -> None:
        await self._wait_until(lambda: self._has_opened and not self._lines)

    async def finish(self) -> None:
        with suppress(TimeoutError, OutputError):
            async with asyncio.timeout(FINISH_SECONDS):
                await self._wait_until(lambda: not self._lines)
        if dropped := sum(self._dropped.values()) + self._waiting:
            self._log.warning("output has not delivered all messages", dropped=dropped)

    def running(self) -> AbstractAsyncContextManager[None]:
        return background(self._run())

    async def _run(self) -> None:
        """It starts with no line, so that a wrong path is reported before the first event."""
        while True:
            self._work.clear()
            stuck = asyncio.get_running_loop().call_later(STUCK_SECONDS, self._report_stuck)
            try:
                await in_thread("file output", self._write_all)
            except OSError as error:
                self._failure = f"cannot write {self._path}: {error.strerror or error}"
            else:
                self._failure, self._has_opened = None, True
            stuck.cancel()
            self._progress.set()
            if self._failure:
                self._fail_the_run(self._failure)
                await asyncio.sleep(self._retry.failed(OutputError(self._failure)))
            else:
                self._retry.succeeded()
                await self._work.wait()

    def _report_stuck(self) -> None:
        self._failure = f"cannot write {self._path}: the reader or the disk is too slow"
        self._retry.failed(OutputError(self._failure))

    def _write_all(self) -> None:
        while not self._write_what_fits():
            self._rotate()

    def _write_what_fits(self) -> bool:
        """Returns False if the file is full. The other half of the limit is for the older part."""
        descriptor = open_for_lines(self._path, os.O_NONBLOCK)  # a pipe may have no reader
        try:
            for _ in range(len(self._lines)):
                line, file = self._lines[0], os.fstat(descriptor)
                size = file.st_size if stat.S_ISREG(file.st_mode) else 0
                if size and size + len(line) > self._config.max_bytes // 2:
                    return False
                write_line(descriptor, line)
                self._written_bytes += len(line)
                self._delivered += 1
                self._lines.popleft()
        finally:
            os.close(descriptor)
        return True

    def _rotate(self) -> None:
        if self._once and self._has_rotated:  # the older part has lines of this run
            raise OSError("the events of this run do not fit; increase max_mb")
        real = os.path.realpath(self._path)  # a link stays a link
        with suppress(FileNotFoundError):  # logrotate has just moved it
            Path(real).replace(real + OLD_SUFFIX)
        self._has_rotated = True
        self._log.info("the output's file is full, and replaces its older part", file=real)
