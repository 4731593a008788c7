"""The worker process: `falconet_drivers.worker BACKEND SOCKET_FD SLOT_FD…`.

It has one thread of its own, and does one thing at a time. Requests overlap all the same: while one
runs, the agent fills another slot and its request waits in the socket.
"""

from __future__ import annotations

import hashlib
import json
import os
import socket
import sys
import time
from dataclasses import asdict
from pathlib import Path

from . import options, protocol
from .backends import backend_class
from .backends.base import Backend, DeviceFaultError, DeviceLostError, Job
from .protocol import Message
from .slots import Slot, place

MAX_ERROR_CHARACTERS = 4000


class Host:
    """Answers requests with one backend."""

    def __init__(self, backend: str, slots: list[Slot]) -> None:
        self._name = backend
        self._slots = slots
        self._models: dict[int, Backend] = {}

    def answer(self, request: Message) -> Message:
        steps = {"probe": self._probe, "load": self._load, "infer": self._infer}
        try:
            return {**steps, "unload": self._unload}[request["op"]](request)
        except DeviceLostError as error:
            return {"error": _text(error), "device": "lost"}
        except DeviceFaultError as error:
            return {"error": _text(error), "device": "fault"}
        except Exception as error:  # SDKs raise whatever they like
            return {"error": _text(error)}

    def _probe(self, _: Message) -> Message:
        backend = backend_class(self._name)
        return {
            "version": backend.version(),
            "formats": list(backend.formats),
            "devices": [asdict(device) for device in backend.devices()],
        }

    def _load(self, request: Message) -> Message:
        backend = backend_class(self._name)
        values = options.read(request["options"], backend.options)
        version = backend.version()
        size = request.get("size")
        identity = [request.get("hash"), request["device"], request["options"], size]
        cache = _cache_dir(request.get("cache"), [*identity, self._name, version])
        job = Job(
            request["path"],
            request["format"],
            request["device"],
            values,
            cache,
            size and tuple(size),
        )
        model = self._models[request["model"]] = backend(job)
        return {"inputs": model.inputs, "version": version}

    def _unload(self, request: Message) -> Message:
        if model := self._models.pop(request["model"], None):
            model.close()
        return {}

    def _infer(self, request: Message) -> Message:
        slot = self._slots[request["slot"]]
        inputs = {tensor["name"]: slot.view(tensor) for tensor in request["inputs"]}
        started = time.perf_counter()
        outputs = self._models[request["model"]].infer(inputs)
        seconds = time.perf_counter() - started
        placed: list[Message] = []
        for name, array in outputs.items():
            tensor = place(name, array.dtype, array.shape or (1,), placed[-1:] or request["inputs"])
            slot.view(tensor)[...] = array
            placed.append(tensor)
        return {"outputs": placed, "seconds": seconds}


def _text(error: Exception) -> str:
    return (str(error) or repr(error))[-MAX_ERROR_CHARACTERS:]


def _cache_dir(root: str | None, identity: list[object]) -> str | None:
    """None on a read-only disk, where the model is compiled each time instead."""
    if root is None:
        return None
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]
    folder = Path(root, key)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return str(folder) if os.access(folder, os.W_OK) else None


def serve(connection: socket.socket, host: Host) -> None:
    with connection.makefile("rb") as incoming:
        while request := protocol.receive(incoming):
            connection.sendall(protocol.encode(host.answer(request)))


def main() -> None:
    backend, connection, *slots = sys.argv[1:]
    host = Host(backend, [Slot(int(descriptor)) for descriptor in slots])
    serve(socket.socket(fileno=int(connection)), host)


if __name__ == "__main__":
    main()
