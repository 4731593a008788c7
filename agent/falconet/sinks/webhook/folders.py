"""Where each webhook has its outbox, and the outboxes of webhooks that have left the config."""

import asyncio
import hashlib
import re
import sqlite3
import sys
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, closing, suppress
from functools import partial
from pathlib import Path

import structlog

from falconet.config.schema import Config
from falconet.sinks.base import BuiltinSink
from falconet.sinks.outbox.spool import FILE_NAME
from falconet.sinks.outbox.table import OutboxTable
from falconet.tasks import background, in_thread

FOLDER = "webhooks"
CHECK_SECONDS = 60.0


def outbox_folder(config: Config, name: str) -> Path:
    """An output's name may be `..`, or too long for a file name."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain != name:
        plain += f".{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    return config.agent.own_folder / FOLDER / plain


class AbandonedOutboxes(BuiltinSink):
    """Reports the events that wait for a renamed or removed webhook.

    They are not sent to another output, which may belong to somebody else, and are not deleted.
    """

    def __init__(self, config: Config) -> None:
        self._parent = config.agent.own_folder / FOLDER
        self._used = {outbox_folder(config, n) for n, out in config.outputs.items() if out.webhook}
        self._problems: list[str] = []

    @property
    def problems(self) -> list[str]:
        return self._problems

    def running(self) -> AbstractAsyncContextManager[None]:
        return background(self._run())

    async def _run(self) -> None:
        while True:
            found = await in_thread("old outboxes", partial(_check, self._parent, self._used))
            for problem in found:
                if problem not in self._problems:
                    structlog.get_logger().warning(problem)
            self._problems = found
            if not found:
                return
            await asyncio.sleep(CHECK_SECONDS)


def _check(parent: Path, used: Collection[Path]) -> list[str]:
    """Deletes the empty outboxes, and describes the others."""
    problems = []
    with suppress(OSError):  # a state folder that cannot be read is reported by its users
        for file in sorted(parent.glob(f"*/{FILE_NAME}")):
            if file.parent not in used and (content := _content(file)):
                problems.append(
                    f"output {file.parent.name} is no longer a webhook in the config, but its "
                    f"outbox {content}; add the output again, or delete {file.parent}"
                )
    return problems


def _content(file: Path) -> str | None:
    try:
        with closing(OutboxTable(str(file), sys.maxsize)) as table:
            if table.count:
                return f"has undelivered events ({table.count})"
    except sqlite3.Error as error:
        return f"cannot be read ({error})"
    with suppress(OSError):
        file.unlink()
        file.parent.rmdir()
    return None
