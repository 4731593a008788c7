"""A running agent's revisions and answers. Each is stored first, and only then published."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import structlog

from falconet.errors import StorageError
from falconet.payloads import Payload, encode
from falconet.sinks.mqtt_service import MqttService
from falconet.sinks.outbox.table import Priority
from falconet.supervisor.updates.request import ConfigAnswer, RequestId
from falconet.supervisor.updates.revisions import MAX_CRASHES, RequestLog, RevisionHistory
from falconet.supervisor.updates.storage import HistoryFile, StoredState
from falconet.tasks import in_thread

MAX_ERROR_CHARACTERS = 2000
DISK_SECONDS = 30.0
FILE_CHECK_SECONDS = 2.0
LOST = "the stored config was deleted, so a restart will lose remote changes"


class RevisionStore:
    def __init__(self, folder: Path, mqtt: MqttService, describe: Callable[[], Payload]) -> None:
        self._file = HistoryFile(folder)
        self.state = self._on_disk = self._to_write = self._file.read()
        self.listeners: list[Callable[[ConfigAnswer], None]] = []
        """Called with every answer."""
        self.problem: str | None = None
        """Why a restart would lose changes."""
        self._write_lock = threading.Lock()
        self._seems_lost = False
        self._mqtt = mqtt
        self._describe = describe

    @property
    def history(self) -> RevisionHistory:
        return self.state.history

    @property
    def requests(self) -> RequestLog:
        return self.state.requests

    def answer(
        self, request: RequestId | None, status: str, error: object = None, **more: Any
    ) -> ConfigAnswer:
        """Only builds the answer."""
        text = None if error is None else str(error)[:MAX_ERROR_CHARACTERS]
        answer = {"id": request, "status": status, "revision": self.history.current, "error": text}
        return answer | more

    def send(self, answer: ConfigAnswer) -> "asyncio.Future[None]":
        for listener in self.listeners:
            listener(answer)
        return self._mqtt.outbox.put(Priority.ANSWERS, "config/result", encode(answer))

    def refuse(self, request: RequestId | None, reason: str) -> None:
        self.send(self.answer(request, "rejected", reason))

    async def save(self, state: StoredState) -> None:
        """Raises StorageError, and then `self.state` is unchanged."""
        if state != self._on_disk:
            await self._write(state)
        self.state = self._on_disk = state

    async def save_or_log(self, state: StoredState) -> None:
        """For a state that must take effect even if it cannot be stored."""
        try:
            await self.save(state)
        except StorageError as error:
            structlog.get_logger().error(f"{error}; a restart will use what was stored before")
            self.state = state

    async def _write(self, state: StoredState) -> None:
        self._to_write = state
        try:
            async with asyncio.timeout(DISK_SECONDS):
                await in_thread("revisions", self._write_latest)
        except TimeoutError:
            raise StorageError("cannot store the config: the disk does not answer") from None
        self._on_disk, self.problem = state, None

    def _write_latest(self) -> None:
        """A write that has timed out may still run. It must not store a rejected revision last."""
        with self._write_lock:
            self._file.write(self._to_write)

    async def watch_file(self, wake: asyncio.Event) -> None:
        """Runs until cancelled. It checks on a thread, so that a hung disk blocks nothing else."""
        while True:
            await asyncio.sleep(FILE_CHECK_SECONDS)
            if await in_thread("revisions", self._is_lost):
                self._seems_lost = True
                wake.set()

    async def restore_file(self) -> None:
        """Writes the file again if somebody has deleted it, or the whole state folder."""
        seems_lost, self._seems_lost = self._seems_lost, False
        if not (seems_lost and self._is_lost()):  # it is also missing for a moment in a write
            return
        log, before = structlog.get_logger().bind(file=str(self._file.path)), self.problem
        try:
            await self._write(self.state)
            log.warning("the stored config was deleted, and is written again")
        except StorageError as error:
            if not before:
                log.error(LOST, reason=str(error))
            self.problem = f"{LOST}: {error}"
        if self.problem != before:
            self._publish_state()

    def _is_lost(self) -> bool:
        return self._on_disk != StoredState() and self._file.is_missing()

    async def publish(self) -> None:
        """Publishes `config/state`, and the last answer if it has not been sent."""
        self._publish_state()
        if answer := self.requests.unsent:
            await self.send(answer)
            self.state = replace(self.state, requests=self.requests.after_sending())
            with suppress(StorageError):
                await self.save(self.state)

    async def answer_interrupted(self) -> None:
        """Answers the request that the last run of the agent was preparing when it stopped."""
        requests = self.requests
        if requests.preparing is None:
            return
        reason = "the agent stopped while it prepared this change"
        answer = self.answer(requests.preparing, "rejected", reason)
        if requests.attempts >= MAX_CRASHES:  # the request is the likely cause: never try it again
            await self.save_or_log(StoredState(self.history, requests.with_answer(answer, True)))
            await self.publish()
        elif requests.preparing != requests.retained:  # a retained set is delivered again
            await self.send(answer)
            requests = requests.after_reporting_interruption()
            await self.save_or_log(StoredState(self.history, requests))

    def _publish_state(self) -> None:
        history, requests = self.history, self.requests
        is_answered = requests.retained is not None and requests.answer_to(requests.retained)
        state = {
            "revision": history.current,
            **self._describe(),
            "last": requests.last,
            "trial": not history.revision.proven,
            "revisions": sorted(history.revisions),
            "lineage": [
                {"revision": number, "request": history.revisions[number].request}
                for number in history.lineage_numbers()
            ],
            "counter": requests.counter,
            "retained": requests.retained if is_answered else None,
            "problem": self.problem,
        }
        self._mqtt.retain("config/state", state)

    def record_clean_stop(self) -> None:
        """Makes sure that the next start finds the file, and does not count a crash."""
        stopped = StoredState(self.history.after_clean_stop(), self.requests.after_clean_stop())
        is_busy = stopped.history != self.history or self.requests.preparing is not None
        if is_busy or self._is_lost():
            self.state = self._to_write = stopped
            with suppress(StorageError):
                self._write_latest()
