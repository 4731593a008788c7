"""Log lines: readable on a terminal, with fields in the journal, and JSON otherwise.

A log that cannot be written must not stop the agent. So a thread writes the lines, and those that
do not fit in its queue are dropped and counted.
"""

import atexit
import json
import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

import structlog
from structlog.typing import EventDict, Processor

from falconet.line_writer import LineWriter, write_line
from falconet.systemd.journal import Journal, encode_entry, stderr_is_journal

MAX_WAITING_BYTES = 4 << 20
# The caller waits this long for its line, unless the reader is behind. So normally a line keeps its
# place among what a command prints, and is not lost in a crash just after it.
WRITE_SECONDS = 0.01
REPORT_SECONDS = 1.0  # between two counts of lost lines
FLUSH_SECONDS = 10.0
MAX_RECENT_LINES = 1000
MAX_RECENT_BYTES = 1 << 20
MAX_RECENT_LINE_BYTES = 32 << 10

_Render = Callable[[EventDict], bytes]


class _LogQueue:
    def __init__(self, render: _Render, send: Callable[[bytes], None]) -> None:
        """`send` may block, and may raise OSError."""
        self.writer = LineWriter("log", self._write)
        self._render = render
        self._send = send
        self._lock = threading.RLock()
        self._lost = 0
        self._next_report = 0.0

    def add(self, event: EventDict) -> None:
        _recent.add(event)
        if self.writer.waiting_bytes >= MAX_WAITING_BYTES:
            self._count_lost(1)
            return
        is_behind = self.writer.waiting
        self.writer.add(self._render(event))
        if not is_behind:
            self.writer.wait(WRITE_SECONDS)

    def _write(self, line: bytes) -> None:
        try:
            lost = self._lost
            if lost and (self.writer.waiting == 1 or time.monotonic() >= self._next_report):
                text = f"{lost} log lines were lost, because the log was too slow or not writable"
                self._send(self._render({"event": text, "level": "warning", "lost": lost}))
                self._count_lost(-lost)
                self._next_report = time.monotonic() + REPORT_SECONDS
            self._send(line)
        except OSError:  # a full disk, or a reader that has gone
            self._count_lost(1)

    def _count_lost(self, count: int) -> None:
        with self._lock:
            self._lost += count


class _RecentLines:
    """The end of the log, in memory: the agent may not be allowed to read the journal."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque()
        self._size = 0
        self._lock = threading.RLock()

    def add(self, event: EventDict) -> None:
        heading = {"timestamp": time.time(), "level": event.get("level")}
        line = json.dumps({key: _plain(value) for key, value in event.items()} | heading)
        if len(line) > MAX_RECENT_LINE_BYTES:  # half of a secret could not be found and masked
            line = json.dumps(heading | {"event": f"a line of {len(line)} bytes was not kept"})
        with self._lock:
            self._lines.append(line)
            self._size += len(line)
            while len(self._lines) > MAX_RECENT_LINES or self._size > MAX_RECENT_BYTES:
                self._size -= len(self._lines.popleft())

    def read(self) -> list[dict[str, Any]]:
        with self._lock:
            lines = list(self._lines)
        return [json.loads(line) for line in lines]


_recent = _RecentLines()
_level = "info"
_queue: _LogQueue | None = None


def configure(level: str, readable: bool = False) -> None:
    """`readable` asks for lines for people even where stderr is not a terminal."""
    global _queue
    if _queue:
        _queue.writer.close()
    if stderr_is_journal():
        _queue = _LogQueue(_render_for_journal, Journal().send)
    else:
        _queue = _LogQueue(_renderer_for_stderr(readable), _send_to_stderr)
    _route(level, _queue.add)
    atexit.register(flush)


def forward(level: str, send: Callable[[dict[str, Any]], None]) -> None:
    """For a child process: `send` gets each event as plain values, for the parent's `write`.

    It is called on whichever thread logs.
    """
    _route(level, lambda event: send({key: _plain(value) for key, value in event.items()}))


def write(event: dict[str, Any]) -> None:
    """Logs an event that a child process has forwarded."""
    fields = dict(event)
    method, text = fields.pop("level"), fields.pop("event", "")
    log = structlog.get_logger().bind(**fields)
    getattr(log, method, log.warning)(text)  # a library may have levels of its own


def recent() -> list[dict[str, Any]]:
    """The latest events, the oldest first. `timestamp` is in seconds since 1970."""
    return _recent.read()


def level() -> str:
    """The lowest level that is logged."""
    return _level


def print_error(text: str) -> None:
    """Prints to stderr after the log lines so far. Only `flush` waits for it."""
    writer = _queue.writer if _queue and not stderr_is_journal() else _error_writer()
    writer.add(_encode(text))


def flush(timeout: float = FLUSH_SECONDS) -> None:
    """Waits for the lines so far, unless the reader takes none for `timeout` seconds."""
    if _queue:
        _queue.writer.wait(timeout)
    _error_writer().wait(timeout)


@cache
def _error_writer() -> LineWriter:
    def send(line: bytes) -> None:
        with suppress(OSError):
            _send_to_stderr(line)

    return LineWriter("errors", send)


def _route(level: str, output: Callable[[EventDict], None]) -> None:
    global _level

    def last_step(_logger: object, _method: str, event: EventDict) -> NoReturn:
        output(event)
        raise structlog.DropEvent

    # Plain tracebacks only: the rich kind prints local variables, which may hold passwords.
    steps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.format_exc_info,
        last_step,
    ]
    _level = level
    structlog.configure(
        processors=steps, wrapper_class=structlog.make_filtering_bound_logger(level)
    )
    logging.basicConfig(handlers=[_LibraryHandler(steps)], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


def _plain(value: object) -> object:
    """A value that the parent can unpickle without importing anything."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return float(value) if isinstance(value, float) else str(value)


def _renderer_for_stderr(readable: bool) -> _Render:
    renderer: Processor
    if readable or sys.stderr.isatty():
        add_time = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
        renderer = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
    else:
        add_time = structlog.processors.TimeStamper("iso")
        renderer = structlog.processors.JSONRenderer()
    return lambda event: _encode(renderer(None, "", add_time(None, "", event)))


def _encode(line: object) -> bytes:
    return f"{line}\n".encode(errors="backslashreplace")


def _send_to_stderr(line: bytes) -> None:
    write_line(sys.stderr.fileno(), line)


def _render_for_journal(event: EventDict) -> bytes:
    level, text = event.pop("level"), str(event.pop("event", ""))
    traceback = event.pop("exception", None)
    fields = {key: value for key, value in event.items() if value is not None}
    # journalctl shows only the message, so the message repeats the fields.
    line = " ".join([text, *(f"{key}={_quote(value)}" for key, value in fields.items())])
    return encode_entry(level, f"{line}\n{traceback}" if traceback else line, fields)


def _quote(value: object) -> str:
    text = str(value)
    plain = text and text.isprintable() and " " not in text
    return text if plain else json.dumps(text, ensure_ascii=False)


class _LibraryHandler(logging.Handler):
    """Sends what libraries log through the same steps."""

    def __init__(self, steps: list[Processor]) -> None:
        super().__init__()
        self._log = structlog.BoundLogger(None, steps, {})

    def emit(self, record: logging.LogRecord) -> None:
        details = {"exc_info": record.exc_info} if record.exc_info else {}
        try:
            text = record.getMessage()
        except Exception:  # logging's own handling of this would write to stderr, and may block
            text = str(record.msg)
        getattr(self._log, record.levelname.lower())(text, **details)
