"""The `--jsonl` file."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import structlog

from falconet.errors import OutputError


class ResultFile:
    """Appends, so that a restart loses nothing. `-` is standard output."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._failing = False
        self._writer = ThreadPoolExecutor(1, "jsonl")
        try:
            target = os.dup(sys.stdout.fileno()) if str(path) == "-" else path
            self._file = open(target, "ab", buffering=0)  # noqa: SIM115, PTH123 - see close()
        except OSError as error:
            raise self._error(error) from None

    async def write(self, payload: bytes, required: bool) -> None:
        """Unless the line is `required`, a full disk is logged and the service goes on."""
        try:
            await asyncio.get_running_loop().run_in_executor(self._writer, self._append, payload)
        except OSError as error:
            if required:
                raise self._error(error) from None
            if not self._failing:
                structlog.get_logger().error(str(self._error(error)))
            self._failing = True
        else:
            self._failing = False

    def _append(self, payload: bytes) -> None:
        line, written = payload + b"\n", 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            if written and self._file.seekable():  # half a line would spoil the next as well
                self._file.truncate(self._file.tell() - written)
            raise

    def _error(self, error: OSError) -> OutputError:
        return OutputError(f"cannot write results to {self._path}: {error.strerror}")

    def close(self) -> None:
        self._writer.submit(self._file.close)
        self._writer.shutdown(wait=False)
