"""The agent's end of a worker process.

Vendor code holds the GIL for minutes while it compiles, so a heartbeat would take a busy worker for
a dead one. Each request has a time limit instead. It starts when the request before it is answered,
so that waiting in line does not count.
"""

import asyncio
import socket
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from falconet.children import Child, child_process
from falconet.errors import InferenceError, WorkerError
from falconet_drivers import protocol
from falconet_drivers.protocol import Message, ProtocolError
from falconet_drivers.slots import Slot

EXIT_SECONDS = 1.0  # from the closing of its socket to its exit status


class Worker:
    def __init__(self, name: str, child: Child, writer: asyncio.StreamWriter) -> None:
        self.pid = child.process.pid
        self.failure: str | None = None
        self._name = name
        self._child = child
        self._writer = writer
        self._pending: deque[tuple[asyncio.Future[Message | None], float]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._failed = asyncio.Event()

    async def request(self, message: Message, seconds: float) -> Message:
        """Raises InferenceError if the backend refuses, and WorkerError if the worker is lost."""
        reply = None
        if self.failure is None:
            future: asyncio.Future[Message | None] = asyncio.get_running_loop().create_future()
            self._pending.append((future, seconds))
            self._writer.write(protocol.encode(message))
            if len(self._pending) == 1:
                self._time_the_first()
            reply = await future
        if reply is None:
            raise WorkerError(self.failure)
        if "error" in reply:
            raise InferenceError(" ".join(str(reply["error"]).split()))
        return reply

    async def watch(self) -> None:
        """Raises WorkerError when the worker is lost."""
        await self._failed.wait()
        raise WorkerError(self.failure)

    def give_up(self, how: str) -> None:
        if self.failure is None:
            self.failure = f"the {self._name} worker {how}"
            self._failed.set()
        while self._pending:
            self._settle(None)

    async def listen(self, reader: asyncio.StreamReader) -> None:
        try:
            while True:
                length = protocol.body_length(await reader.readexactly(protocol.HEADER.size))
                reply = protocol.decode(await reader.readexactly(length))
                if not self._pending:
                    raise ProtocolError("it answered a request that nobody made")
                self._settle(reply)
        except ProtocolError as error:
            self.give_up(f"broke the protocol: {error}")
        except (asyncio.IncompleteReadError, ConnectionError):
            with suppress(TimeoutError):
                async with asyncio.timeout(EXIT_SECONDS):
                    await self._child.ended()
            await self._child.end()
            self.give_up(self._child.fate)

    def _settle(self, reply: Message | None) -> None:
        future, _ = self._pending.popleft()
        if not future.done():
            future.set_result(reply)
        self._time_the_first()

    def _time_the_first(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._pending:
            seconds = self._pending[0][1]
            how = f"hung: no answer within {seconds:.0f} s"
            self._timer = asyncio.get_running_loop().call_later(seconds, self.give_up, how)


@asynccontextmanager
async def start_worker(backend: str, slots: Sequence[Slot]) -> AsyncIterator[Worker]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        shared = [theirs.fileno(), *(slot.descriptor for slot in slots)]
        arguments = [backend, *map(str, shared)]
        async with child_process(
            "falconet_drivers.worker", *arguments, descriptors=shared
        ) as child:
            theirs.close()
            reader, writer = await asyncio.open_connection(sock=ours)
            worker = Worker(backend, child, writer)
            listener = asyncio.create_task(worker.listen(reader))
            try:
                yield worker
            finally:
                listener.cancel()
                worker.give_up("was stopped")
                writer.transport.abort()
                await asyncio.wait([listener])
