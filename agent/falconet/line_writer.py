"""Writing lines on a thread, so that a reader that has stopped reading blocks nobody else.

O_NONBLOCK would be simpler, but it does nothing for a file on a disk that hangs. The flag is also
shared with every other program that has the same pipe or terminal, and breaks their writes.
"""

import os
import select
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path


class LineWriter:
    """A queue of lines for any thread. Its owner decides how large the queue may grow."""

    def __init__(self, name: str, write: Callable[[bytes], None]) -> None:
        """`write` is called for each line, in order. It may block, and must not raise."""
        self.waiting_bytes = 0
        self._write = write
        self._lines: deque[bytes] = deque()
        self._changed = threading.Condition()
        self._written = 0
        self._is_closed = False
        threading.Thread(target=self._run, name=name, daemon=True).start()

    @property
    def waiting(self) -> int:
        """The number of unwritten lines, including the one that is being written."""
        return len(self._lines)

    def add(self, line: bytes) -> None:
        with self._changed:
            self._lines.append(line)
            self.waiting_bytes += len(line)
            self._changed.notify_all()

    def wait(self, timeout: float | None = None) -> None:
        """Blocks until the lines so far are written, or one has taken `timeout` seconds."""
        with self._changed:
            last = self._written + len(self._lines)
            while self._written < last:
                if not self._changed.wait_for(partial(self._is_past, self._written), timeout):
                    return

    def close(self) -> None:
        """The thread ends when it has written all lines."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _is_past(self, count: int) -> bool:
        return self._written > count

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines or self._is_closed)
                if not self._lines:
                    return
            self._write(self._lines[0])
            with self._changed:
                self.waiting_bytes -= len(self._lines.popleft())
                self._written += 1
                self._changed.notify_all()


def open_for_lines(path: Path, flags: int = 0) -> int:
    """A descriptor for appending. Raises OSError.

    A power cut may have left half a line. That line is ended, so that it cannot spoil the next.
    """
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | flags, 0o666)
    try:
        if _ends_in_half_a_line(path):
            write_line(descriptor, b"\n")
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _ends_in_half_a_line(path: Path) -> bool:
    with suppress(OSError):  # it is empty, or may only be written
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                file.seek(-1, os.SEEK_END)
                return file.read(1) not in (b"\n", b"")
    return False


def write_line(descriptor: int, line: bytes) -> None:
    """Writes the whole line, or raises OSError. A file is never left with half a line."""
    written = 0
    while written < len(line):
        try:
            written += os.write(descriptor, line[written:])
        except BlockingIOError:  # the program that started us has set O_NONBLOCK
            poll = select.poll()
            poll.register(descriptor, select.POLLOUT)
            poll.poll()
        except OSError:
            if written and os.path.isfile(descriptor):  # noqa: PTH113 - Path takes no descriptor
                os.ftruncate(descriptor, os.lseek(descriptor, -written, os.SEEK_CUR))
            raise
