"""Log lines: readable on a terminal, with fields in the journal, and JSON otherwise.

A log that cannot be written is no reason to stop.
"""

import json
import logging
import sys
from contextlib import suppress
from typing import NoReturn

import structlog
from structlog.typing import EventDict, Processor

from falconet.systemd.journal import Journal, stderr_is_journal


def configure(level: str, readable: bool = False) -> None:
    """`readable` asks for lines for people even where stderr is not a terminal."""
    steps = [structlog.processors.add_log_level, *_output(readable)]
    structlog.configure(
        processors=steps, wrapper_class=structlog.make_filtering_bound_logger(level)
    )
    logging.basicConfig(handlers=[_Libraries(steps)], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


def _output(readable: bool) -> list[Processor]:
    """Steps of which the last writes the line and drops the event."""
    # Plain tracebacks only: the rich kind prints local variables, passwords among them.
    if stderr_is_journal():
        return [structlog.processors.format_exc_info, _to_journal(Journal())]
    if readable or sys.stderr.isatty():
        console = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
        return [structlog.processors.TimeStamper("%H:%M:%S", utc=False), _to_stderr(console)]
    return [
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
        _to_stderr(structlog.processors.JSONRenderer()),
    ]


def _to_stderr(render: Processor) -> Processor:
    def write(logger: object, method: str, event: EventDict) -> NoReturn:
        with suppress(OSError):  # a full disk, or a reader that has gone
            sys.stderr.write(f"{render(logger, method, event)!s}\n")
            sys.stderr.flush()
        raise structlog.DropEvent

    return write


def _to_journal(journal: Journal) -> Processor:
    def write(_logger: object, _method: str, event: EventDict) -> NoReturn:
        level, text = event.pop("level"), str(event.pop("event", ""))
        traceback = event.pop("exception", None)
        fields = {key: value for key, value in event.items() if value is not None}
        # journalctl shows only the message, so the fields are in there too.
        line = " ".join([text, *(f"{key}={_word(value)}" for key, value in fields.items())])
        journal.write(level, f"{line}\n{traceback}" if traceback else line, fields)
        raise structlog.DropEvent

    return write


def _word(value: object) -> str:
    text = str(value)
    plain = text and text.isprintable() and " " not in text
    return text if plain else json.dumps(text, ensure_ascii=False)


class _Libraries(logging.Handler):
    """Sends what libraries log through the same steps."""

    def __init__(self, steps: list[Processor]) -> None:
        super().__init__()
        self._log = structlog.BoundLogger(None, steps, {})

    def emit(self, record: logging.LogRecord) -> None:
        try:
            details = {"exc_info": record.exc_info} if record.exc_info else {}
            getattr(self._log, record.levelname.lower())(record.getMessage(), **details)
        except Exception:
            self.handleError(record)
