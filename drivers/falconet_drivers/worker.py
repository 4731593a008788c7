"""The worker process: `falconet_drivers.worker BACKEND CONTROL [ACCEPT ACTIVITY SLOT…]`.

The arguments after the first are descriptors; see protocol.py and activity.py. The main thread does
everything, because some SDKs are tied to one thread. Only a model that is loaded with streams or
batches gets threads of its own.
"""

from __future__ import annotations

import gc

if __name__ == "__main__":
    gc.disable()  # until the first answer, because it slows the import of numpy and the SDK

import array
import hashlib
import json
import math
import os
import resource
import select
import socket
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, Sequence

import numpy as np

from . import options, protocol
from .activity import Activity
from .backends import backend_class
from .backends.base import Backend, DeviceFaultError, DeviceLostError, LoadRequest
from .cache_use import InUse
from .memfd import memfd_create
from .probe import answer_probe
from .protocol import Message
from .quantization import Quantization, describe
from .slots import Slot
from .streams import DeviceLock, SlotTensors, Streams, WorkerChannel

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_ERROR_CHARACTERS = 4000
MAX_DESCRIPTORS = 1 << 16  # each channel takes three or four, and the usual limit is 1024
NO_MODEL = -1


class _BackendModel:
    """A loaded model that takes and gives real numbers, however its ports are quantised.

    With `keep_integers`, its outputs stay as the backend gives them.
    """

    def __init__(self, backend: Backend, request: LoadRequest, keep_integers: bool) -> None:
        self.backend = backend
        self._keep_integers = keep_integers
        try:
            self._ports = backend.quantized_ports(request)
            self.inputs = describe(self._ports.inputs, backend.inputs)
        except Exception:
            backend.close()
            raise
        self._quantized = {spec["name"]: Quantization.of(spec) for spec in self.inputs}

    def run(self, batch: Sequence[SlotTensors]) -> float:
        """Runs requests of one layout as one inference. Returns the seconds for each."""
        inputs = dict(batch[0].inputs)
        if len(batch) > 1:
            inputs = {name: np.concatenate([one.inputs[name] for one in batch]) for name in inputs}
        started = time.perf_counter()
        outputs = self._infer(inputs)
        seconds = time.perf_counter() - started
        if len(batch) == 1:
            batch[0].write(outputs)
            return seconds
        rows = len(next(iter(inputs.values())))
        if any(len(values) != rows for values in outputs.values()):
            raise ValueError("the outputs do not have the batch size of the inputs")
        parts = {name: np.split(values, len(batch)) for name, values in outputs.items()}
        for n, one in enumerate(batch):
            one.write({name: arrays[n] for name, arrays in parts.items()})
        return seconds / len(batch)

    def _infer(self, inputs: dict[str, NDArray[Any]]) -> Mapping[str, NDArray[Any]]:
        for name, values in inputs.items():
            if how := self._quantized.get(name):
                inputs[name] = how.quantize(values)
        outputs = dict(self.backend.infer(inputs))
        return outputs if self._keep_integers else self._ports.dequantize(outputs)

    def describe(self, outputs: list[Message]) -> list[Message]:
        """With `quantization` for those that are still quantised."""
        return describe(self._ports.outputs, outputs) if self._keep_integers else outputs


class WorkerServer:
    """Answers requests with one backend. Only one model's inferences ever overlap."""

    def __init__(self, backend: str, slots: Sequence[Slot], activity: Activity) -> None:
        self._name = backend
        self._slots = slots
        self._activity = activity
        self._models: dict[int, _BackendModel] = {}
        self._caches: dict[int, InUse | None] = {}
        self._streams: dict[int, Streams] = {}
        self._channels: dict[int, WorkerChannel] = {}
        self._poller = select.epoll()
        self._device = DeviceLock()

    def run(self, control: socket.socket, accept: socket.socket | None) -> None:
        """Returns when the control socket is closed."""
        for connection in filter(None, [control, accept]):
            self._poller.register(connection, select.EPOLLIN)
        while True:
            for descriptor, _ in self._poller.poll(-1, 1):
                if descriptor in self._channels:
                    self._serve(0, [descriptor])
                elif accept and descriptor == accept.fileno():
                    self._accept(accept)
                elif (request := _receive(control)) is not None:
                    control.sendall(protocol.encode(self.answer(request)))
                    gc.enable()
                else:
                    return

    def answer(self, request: Message) -> Message:
        """For the control socket. Its owner keeps the time limits."""
        steps = {
            "probe": self._probe,
            "load": self._load,
            "infer": self._infer,
            "unload": self._unload,
        }
        try:
            step, number = steps[request["op"]], request.get("model", NO_MODEL)
            if step == self._unload:
                self._disconnect(number)  # first, because its streams may wait for the device
            self._device.acquire(self)
            try:
                self._activity.begin(0, number, math.inf)
                return step(request)
            finally:
                self._activity.end(0)
                self._device.release()
        except Exception as error:  # an SDK may raise any exception
            return _refusal(error)

    def _probe(self, request: Message) -> Message:
        return answer_probe(self._name, request)

    def _load(self, request: Message) -> Message:
        backend = backend_class(self._name)
        values = options.read(request["options"], backend.options)
        version = backend.version()
        size = request.get("size")
        identity = [request.get("hash"), request["device"], request["options"], size]
        cache, in_use = _cache_dir(request.get("cache"), [*identity, self._name], version)
        job = LoadRequest(
            request["path"],
            request["format"],
            request["device"],
            values,
            cache,
            size and tuple(size),
            request.get("streams", 1),
            request.get("threads"),
            request.get("batch", 1),
            request.get("size_is_final", True),
        )
        model = _BackendModel(backend(job), job, request.get("keep_integers", False))
        streams, batch = job.streams if model.backend.concurrent else 1, job.batch
        self._models[request["model"]] = model
        self._caches[request["model"]] = in_use
        if streams > 1 or batch > 1:
            self._streams[request["model"]] = Streams(streams, batch, self._serve)
        version = model.backend.runtime or version
        loaded = {"inputs": model.inputs, "version": version, "streams": streams}
        return {**loaded, "needs_size": True} if model.backend.needs_size else loaded

    def _infer(self, request: Message) -> Message:
        model = self._models[request["model"]]
        tensors = SlotTensors(self._slots[request["slot"]], request["inputs"])
        seconds = model.run([tensors])
        return {"outputs": model.describe(tensors.outputs), "seconds": seconds}

    def _unload(self, request: Message) -> Message:
        if model := self._models.pop(request["model"], None):
            model.backend.close()
        self._caches.pop(request["model"], None)
        return {}

    def _disconnect(self, number: int) -> None:
        if streams := self._streams.pop(number, None):
            streams.stop()
        for channel in list(self._channels.values()):
            if channel.model == number:
                self._close(channel)
        if streams:
            streams.poller.close()

    def _accept(self, accept: socket.socket) -> None:
        """Closes a channel that it cannot serve, so that the client does not wait."""
        descriptors = array.array("i")
        room = socket.CMSG_SPACE(2 * descriptors.itemsize)
        size = protocol.MODEL_NUMBER.size
        data, attached, _, _ = accept.recvmsg(size, room, socket.MSG_CMSG_CLOEXEC)
        for _, _, packed in attached:
            descriptors.frombytes(packed)
        if not data:
            self._poller.unregister(accept)
        number = protocol.MODEL_NUMBER.unpack(data)[0] if len(data) == size else NO_MODEL
        if number not in self._models or len(descriptors) != 2:
            for descriptor in descriptors:
                os.close(descriptor)
            return
        poller = self._streams[number].poller if number in self._streams else self._poller
        channel = WorkerChannel(number, descriptors[0], descriptors[1], poller)
        self._channels[channel.fileno()] = channel
        channel.listen()

    def _close(self, channel: WorkerChannel) -> None:
        del self._channels[channel.fileno()]
        channel.close()

    def _serve(self, stream: int, ready: Sequence[int]) -> None:
        """The channels are of one model. Requests of one layout become one batch."""
        batches: dict[bytes, list[WorkerChannel]] = {}
        for descriptor in ready:
            channel = self._channels[descriptor]
            if not channel.receive():
                self._close(channel)
                continue
            try:
                channel.tensors()
            except Exception as error:
                channel.reply(_refusal_packet(error))
            else:
                batches.setdefault(channel.request, []).append(channel)
        for batch in batches.values():
            self._device.acquire(batch[0].model)
            self._activity.begin(stream, batch[0].model, batch[0].limit)
            for channel, reply in zip(batch, self._replies(batch)):
                channel.reply(reply)
            self._activity.end(stream)
            self._device.release()

    def _replies(self, batch: Sequence[WorkerChannel]) -> list[bytes]:
        try:
            seconds = self._models[batch[0].model].run([channel.tensors() for channel in batch])
            return [channel.result(seconds) for channel in batch]
        except Exception as error:
            if len(batch) == 1 or isinstance(error, (DeviceLostError, DeviceFaultError)):
                return [_refusal_packet(error)] * len(batch)
        # One by one, so that only the request that caused the error gets it.
        return [self._replies([channel])[0] for channel in batch]


def _receive(control: socket.socket) -> Message | None:
    """It reads no further than one message, because epoll does not see what a buffer holds."""

    def read(size: int) -> bytes:
        data = b""
        while len(data) < size and (more := control.recv(size - len(data))):
            data += more
        return data

    return protocol.receive(read)


def _refusal_packet(error: Exception) -> bytes:
    return protocol.SECONDS.pack(0) + protocol.encode_packet(_refusal(error))


def _refusal(error: Exception) -> Message:
    refusal = {"error": (str(error) or repr(error))[-MAX_ERROR_CHARACTERS:]}
    if isinstance(error, (DeviceLostError, DeviceFaultError)):
        refusal["device"] = "lost" if isinstance(error, DeviceLostError) else "fault"
    return refusal


def _cache_dir(
    root: str | None, identity: list[object], version: str
) -> tuple[str | None, InUse | None]:
    """None on a read-only disk, where the model is compiled each time instead."""
    if root is None:
        return None, None
    folder = Path(root, _digest([*identity, version]))
    # The note tells the agent's pruning which model needs this folder.
    note = {"model": identity[0], "settings": _digest(identity)}
    in_use = InUse(folder, json.dumps(note).encode())
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None, None
    return (str(folder), in_use) if os.access(folder, os.W_OK) else (None, None)


def _digest(identity: list[object]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


def main() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MAX_DESCRIPTORS)), hard))
    control, *others = map(int, sys.argv[2:])
    accept = socket.socket(fileno=others[0]) if others else None
    activity = Activity(others[1] if others else memfd_create("falconet-activity"))
    server = WorkerServer(sys.argv[1], [Slot(slot) for slot in others[2:]], activity)
    server.run(socket.socket(fileno=control), accept)


if __name__ == "__main__":
    main()
