"""How a worker's threads take requests from the clients' channels.

A small model gains little from many threads, which mostly wait for one another. One thread for each
of several requests (a stream) gets more out of the same cores.

There is no queue. Each stream waits on the epoll that holds its model's channels, and takes up to
`batch` of those that are ready, oldest first. A request is never delayed to fill a batch.
"""

from __future__ import annotations

import os
import select
import socket
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, Mapping, Sequence

from .protocol import MAX_PACKET_BYTES, SECONDS, Message, decode, encode_packet
from .slots import Slot, place_all

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The kernel reports a channel to one thread, and not again until that thread has replied.
_ONE_REQUEST = select.EPOLLIN | select.EPOLLONESHOT


class SlotTensors:
    """The arrays of one request. They are used again for as long as the layout repeats."""

    def __init__(self, slot: Slot, inputs: Sequence[Message]) -> None:
        self.inputs = slot.views(inputs)
        self.outputs: list[Message] = []
        """Where the last outputs are. It is a new list whenever their layout has changed."""
        self._slot = slot
        self._placed_inputs = inputs
        self._layout: object = None
        self._views: dict[str, NDArray[Any]] = {}

    def write(self, outputs: Mapping[str, NDArray[Any]]) -> None:
        layout = [(name, array.dtype, array.shape or (1,)) for name, array in outputs.items()]
        if layout != self._layout:
            placed = place_all(layout, self._placed_inputs)
            self._views, self.outputs, self._layout = self._slot.views(placed), placed, layout
        for name, array in outputs.items():
            self._views[name][...] = array


class WorkerChannel:
    """The worker's end of a channel."""

    def __init__(self, model: int, connection: int, slot: int, poller: select.epoll) -> None:
        self.model = model
        self.request = b""
        self.limit = 0.0
        """The seconds after which the request counts as hung."""
        self._slot = Slot(slot)
        self._parsed: tuple[bytes, SlotTensors] | None = None
        self._encoded: tuple[list[Message], bytes] | None = None
        self._poller = poller
        self._socket = socket.socket(fileno=connection)
        self._socket.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def listen(self) -> None:
        self._poller.register(self, _ONE_REQUEST)

    def receive(self) -> bool:
        """False if the client has closed its end, or has died."""
        try:
            self.request = self._socket.recv(MAX_PACKET_BYTES)
        except OSError:
            return False
        return bool(self.request)

    def tensors(self) -> SlotTensors:
        """Of the request that was received last. Raises if it is not valid."""
        if self._parsed is None or self._parsed[0] != self.request:
            request = decode(self.request)
            tensors = SlotTensors(self._slot, request["inputs"])
            self.limit, self._parsed = float(request["limit"]), (self.request, tensors)
        return self._parsed[1]

    def result(self, seconds: float) -> bytes:
        """The reply for the outputs that are now in the slot."""
        outputs = self.tensors().outputs
        if self._encoded is None or self._encoded[0] is not outputs:
            self._encoded = outputs, encode_packet({"outputs": outputs})
        return SECONDS.pack(seconds) + self._encoded[1]

    def reply(self, packet: bytes) -> None:
        with suppress(OSError):  # the client has gone, which the next `receive` finds
            self._socket.send(packet, socket.MSG_NOSIGNAL)
        self._poller.modify(self, _ONE_REQUEST)

    def close(self) -> None:
        self._poller.unregister(self)
        self._socket.close()
        self._slot.close()


class Streams:
    """The threads of one model. `serve` gets a stream's number and the ready descriptors."""

    def __init__(self, count: int, batch: int, serve: Callable[[int, Sequence[int]], None]) -> None:
        self.poller = select.epoll()
        self._batch = batch
        self._serve = serve
        self._stopped, self._stop = os.pipe()
        self.poller.register(self._stopped, select.EPOLLIN)
        self._threads = [
            threading.Thread(target=self._run, args=[n], name="stream", daemon=True)
            for n in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Returns when the running requests are done."""
        os.close(self._stop)
        for thread in self._threads:
            thread.join()
        os.close(self._stopped)

    def _run(self, stream: int) -> None:
        while True:
            ready = [descriptor for descriptor, _ in self.poller.poll(-1, self._batch)]
            if self._stopped in ready:
                return
            self._serve(stream, ready)


class DeviceLock:
    """Owners take turns, in order of arrival. All waiting threads of an owner share its turn.

    If each thread had its own place in the queue, two busy models would alternate frame by frame,
    and their streams would almost never overlap.
    """

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._waiting: dict[object, list[threading.Event]] = {}
        self._owner: object = None
        self._holders = 0

    def acquire(self, owner: object) -> None:
        with self._mutex:
            if not self._holders or (self._owner == owner and not self._waiting):
                self._owner = owner
                self._holders += 1
                return
            admitted = threading.Event()
            self._waiting.setdefault(owner, []).append(admitted)
        admitted.wait()

    def release(self) -> None:
        with self._mutex:
            self._holders -= 1
            if self._waiting and not self._holders:
                self._owner = next(iter(self._waiting))
                for admitted in self._waiting.pop(self._owner):
                    self._holders += 1
                    admitted.set()
