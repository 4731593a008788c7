"""A user's sink, as the supervisor sees it: a bounded queue in front of a child process.

The user's code may block, hang or crash, so it never runs in the supervisor. A message leaves the
queue only when the sink's method has returned. The queue is in memory.
"""

import asyncio
import json
import pickle
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from falconet.children import Child, child_process
from falconet.config.outputs import MessageKind, OutputConfig, installed_sinks
from falconet.encoding import encode
from falconet.errors import OutputError
from falconet.sinks.base import FINISH_SECONDS, ResultMessage
from falconet.sinks.output import OutputSink
from falconet.sinks.plugin_process import SinkFailure, mask_options
from falconet.spelling import replace_unprintable
from falconet.tasks import background, wait_at_most

MAX_MESSAGES = {"events": 10_000, "results": 1000}
MAX_BYTES = 16 << 20  # of each kind
MAX_CRASHES = 3  # for one message
CALL_SECONDS = 30.0
IDLE_CHECK_SECONDS = 1.0


@dataclass(slots=True)
class _QueuedCall:
    kind: MessageKind
    data: bytes
    """The pickled name of the method, and its arguments."""
    topic: str = ""
    crashes: int = 0


class _CallQueue:
    """Events leave first, then state, then results. Of a state topic only the latest is kept."""

    def __init__(self) -> None:
        self._calls: dict[MessageKind, deque[_QueuedCall]] = {"events": deque(), "results": deque()}
        self._bytes = Counter[MessageKind]()
        self.states: dict[str, _QueuedCall] = {}

    def __len__(self) -> int:
        return len(self.states) + sum(map(len, self._calls.values()))

    def add(self, call: _QueuedCall) -> None:
        self._calls[call.kind].append(call)
        self._bytes[call.kind] += len(call.data)

    def trim(self, kind: MessageKind) -> int:
        """Drops the oldest that are over the limits, and returns how many."""
        calls, dropped = self._calls[kind], 0
        while len(calls) > MAX_MESSAGES[kind] or self._bytes[kind] > MAX_BYTES:
            self._pop(kind)
            dropped += 1
        return dropped

    def take(self) -> _QueuedCall | None:
        if self._calls["events"]:
            return self._pop("events")
        if self.states:
            return self.states.pop(next(iter(self.states)))
        return self._pop("results") if self._calls["results"] else None

    def _pop(self, kind: MessageKind) -> _QueuedCall:
        call = self._calls[kind].popleft()
        self._bytes[kind] -= len(call.data)
        return call


class PluginSink(OutputSink):
    def __init__(self, name: str, config: OutputConfig, once: bool) -> None:
        super().__init__(name, config, once)
        self._queue = _CallQueue()
        self._current: _QueuedCall | None = None
        self._states: dict[str, _QueuedCall] = {}
        """The latest of each topic, for a new process."""
        self._is_open = False
        self._is_flushed = False
        self._is_closing = False
        self._is_closed = False

    def result(self, message: ResultMessage) -> None:
        if "results" in self._config.send:
            self._add(_QueuedCall("results", pickle.dumps(("result", message))))

    def event(self, event: dict[str, Any]) -> None:
        if self._config.takes(event):
            self._add(_QueuedCall("events", pickle.dumps(("event", encode(event)))))

    def state(self, topic: str, payload: Any) -> None:
        if "state" not in self._config.send:
            return
        call = _QueuedCall("state", pickle.dumps(("state", topic, encode(payload))), topic)
        before = self._states.pop(topic, None)
        if payload is not None:
            self._states[topic] = call
        has_changed = before.data != call.data if before else payload is not None
        if has_changed:
            self._queue.states[topic] = call
            self._work.set()

    def _add(self, call: _QueuedCall) -> None:
        self._queue.add(call)
        self._work.set()
        if not self._once and (count := self._queue.trim(call.kind)):
            self._count_drop(call.kind, "its queue is full", count)

    @property
    def _waiting(self) -> int:
        return len(self._queue) + (self._current is not None)

    async def flush(self) -> None:
        await self._wait_until(lambda: self._is_open and not self._waiting)
        self._is_flushed = True

    async def finish(self) -> None:
        self._is_closing = True
        self._work.set()
        if self._is_flushed:  # the sink may still have to write what it has collected
            await self._wait_until(lambda: self._is_closed)
            return
        with suppress(TimeoutError, OutputError):
            async with asyncio.timeout(FINISH_SECONDS):
                await self._wait_until(lambda: self._is_closed)
        dropped = sum(self._dropped.values()) + self._waiting
        if dropped:
            self._log.warning("output has not delivered all messages", dropped=dropped)
        elif not self._is_closed:
            self._log.warning("output is stopped before its sink has closed")

    def running(self) -> AbstractAsyncContextManager[None]:
        return background(self._run())

    async def _run(self) -> None:
        while True:
            try:
                async with self._process() as child:
                    await self._deliver_all(child)
                    await self._close(child)
                    return
            except (OutputError, OSError) as error:  # OSError: no process can be started
                self._failure = str(error)
            delay = self._retry.failed(OutputError(self._failure))
            if call := self._current:
                call.crashes += self._is_open
                if call.crashes >= MAX_CRASHES:
                    self._drop_current(call, self._failure)
            self._is_open = False
            await asyncio.sleep(delay)
            self._restarts += 1

    @asynccontextmanager
    async def _process(self) -> AsyncIterator[Child]:
        """Raises OutputError if the sink cannot be started."""
        assert self._config.sink
        entry_point = installed_sinks()[self._config.sink]
        async with child_process("falconet.sinks.plugin_process", piped=True) as child:
            opening = pickle.dumps(("open", entry_point, self._config.send, self._config.options))
            if failure := await self._call(child, opening):
                reason = f"the sink cannot start: {failure.reason}"
                if not failure.is_temporary:
                    self._log.debug(reason, exception=failure.traceback)
                    self._fail_the_run(reason)
                raise OutputError(reason)
            self._is_open, self._failure = True, None
            self._queue.states = self._states | self._queue.states
            yield child

    async def _deliver_all(self, child: Child) -> None:
        """Returns when the output is closing and its queue is empty."""
        while True:
            self._current = call = self._current or self._queue.take()
            if call is None:
                self._progress.set()
                if self._is_closing:
                    return
                self._work.clear()
                await self._wait_for_work(child)
                continue
            failure = await self._call(child, call.data)
            if failure is None:
                self._current = self._failure = None
                self._delivered += 1
                self._retry.succeeded()
                self._progress.set()
            elif failure.is_temporary:
                self._failure = failure.reason
                await asyncio.sleep(self._retry.failed(OutputError(failure.reason)))
            else:
                self._failure = None
                self._drop_current(call, failure.reason, exception=failure.traceback)

    async def _wait_for_work(self, child: Child) -> None:
        while not self._work.is_set():
            await wait_at_most(self._work, IDLE_CHECK_SECONDS)
            if child.process.returncode is not None:
                raise await self._crash_error(child)

    async def _close(self, child: Child) -> None:
        """It is not tried again: a new process would not have what this one has collected."""
        try:
            failure = await self._call(child, pickle.dumps(("close",)))
            reason = failure.reason if failure else None
        except OutputError as error:
            reason = str(error)
        if reason:
            self._log.error("output cannot be closed", reason=reason)
            self._fail_the_run(reason)
        else:  # so that Python flushes the files that the sink has left open
            with suppress(TimeoutError):
                async with asyncio.timeout(FINISH_SECONDS / 2):
                    await child.wait()
        self._is_closed = True
        self._progress.set()

    async def _call(self, child: Child, data: bytes) -> SinkFailure | None:
        """Raises OutputError if the process crashes or hangs."""
        assert child.process.stdin
        assert child.process.stdout
        try:
            async with asyncio.timeout(CALL_SECONDS):
                child.process.stdin.write(data)
                reply = json.loads(await child.process.stdout.readline())
            if reply is None:
                return None
            failure = SinkFailure(*reply)
            return failure._replace(reason=replace_unprintable(failure.reason))
        except TimeoutError:
            raise OutputError(f"the sink did not return within {CALL_SECONDS:g} s") from None
        except (ValueError, TypeError):  # the reply is empty when the process has ended
            raise await self._crash_error(child) from None

    async def _crash_error(self, child: Child) -> OutputError:
        with suppress(TimeoutError):
            async with asyncio.timeout(FINISH_SECONDS):
                await child.wait()
        await child.kill()
        description = replace_unprintable(
            mask_options(child.exit_description, self._config.options)
        )
        return OutputError(f"the sink's process {description}")

    def _drop_current(self, call: _QueuedCall, reason: str, **details: str) -> None:
        self._current = None
        if (latest := self._states.get(call.topic)) and latest.data == call.data:
            del self._states[call.topic]  # or each new process would get it again
            self._queue.states.pop(call.topic, None)
        self._count_drop(call.kind, reason, 1, **details)
