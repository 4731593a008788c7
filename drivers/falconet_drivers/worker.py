"""The worker process: `-m falconet_drivers.worker BACKEND SOCKET_FD SLOT_FD…`.

It has one thread of its own, and does one thing at a time. Requests overlap all the same: while one
runs, the agent fills another slot and its request waits in the socket.
"""

from __future__ import annotations

import faulthandler
import socket
import sys
import time

from . import options, protocol
from .backends import BACKENDS
from .backends.base import Backend
from .protocol import Message, ProtocolError
from .slots import Slot, place

MAX_ERROR_CHARACTERS = 4000


class Host:
    """Answers requests with one backend."""

    def __init__(self, backend: type[Backend], slots: list[Slot]) -> None:
        self._backend = backend
        self._slots = slots
        self._model: Backend | None = None

    def answer(self, request: Message) -> Message:
        try:
            return {"load": self._load, "infer": self._infer}[request["op"]](request)
        except Exception as error:  # SDKs raise whatever they like
            return {"error": (str(error) or repr(error))[-MAX_ERROR_CHARACTERS:]}

    def _load(self, request: Message) -> Message:
        values = options.read(request["options"], self._backend.options)
        self._model = self._backend(request["path"], request["device"], values)
        return {"inputs": self._model.inputs, "version": self._model.version}

    def _infer(self, request: Message) -> Message:
        if self._model is None:
            raise ProtocolError("no model is loaded")
        slot = self._slots[request["slot"]]
        inputs = {tensor["name"]: slot.view(tensor) for tensor in request["inputs"]}
        started = time.perf_counter()
        outputs = self._model.infer(inputs)
        seconds = time.perf_counter() - started
        placed: list[Message] = []
        for name, array in outputs.items():
            tensor = place(name, array.dtype, array.shape or (1,), placed[-1:] or request["inputs"])
            slot.view(tensor)[...] = array
            placed.append(tensor)
        return {"outputs": placed, "seconds": seconds}


def serve(connection: socket.socket, host: Host) -> None:
    with connection.makefile("rb") as incoming:
        while header := incoming.read(protocol.HEADER.size):
            request = protocol.decode(incoming.read(protocol.body_length(header)))
            connection.sendall(protocol.encode(host.answer(request)))


def main() -> None:
    faulthandler.enable(all_threads=False)  # a crash then says where, in the agent's report of it
    backend, connection, *slots = sys.argv[1:]
    host = Host(BACKENDS[backend], [Slot(int(descriptor)) for descriptor in slots])
    serve(socket.socket(fileno=int(connection)), host)


if __name__ == "__main__":
    main()
