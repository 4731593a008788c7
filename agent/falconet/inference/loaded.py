"""A model in a worker, proven by one inference, and the way of one frame through it."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from falconet import devices
from falconet.config.schema import ModelConfig
from falconet.errors import InferenceError, UnusableModelError
from falconet.inference.worker import Worker, start_worker
from falconet.models.card import Card, read_card
from falconet.models.families import FAMILIES, identify
from falconet.models.families.base import Family, Settings
from falconet.models.ports import PictureInput, describe, picture_input
from falconet.models.store import Progress, obtain
from falconet.preprocess import Frame, Preprocessor
from falconet_drivers.cores import usable_cores
from falconet_drivers.protocol import Message
from falconet_drivers.slots import Slot, place

LOAD_SECONDS = 600.0
# An inference hangs when it takes this many times the first, allowing for the picture's size.
# The first is the slowest, and the margin covers a box that gets busy later.
HANG_FACTOR = 20
LEAST_HANG_SECONDS = 5.0
PROBE_SIZE = (224, 224)

# Not the loop's default pool, where a slow name look-up or disk could hold every thread.
_PIXEL_WORK = ThreadPoolExecutor(usable_cores(), "pixels")


@dataclass(frozen=True)
class Identity:
    """Where a model really runs, and what it is."""

    device: str
    backend: str
    backend_version: str
    family: str
    sha256: str


@dataclass(frozen=True, slots=True)
class Answer:
    fields: dict[str, Any]
    identity: Identity
    seconds: float
    """The device's own time."""
    finite: bool
    """False if the model put out NaN or infinity. Such candidates are left out of `fields`."""


@dataclass(frozen=True)
class LoadedModel:
    identity: Identity
    worker: Worker
    family: Family
    slots: Sequence[Slot]
    seconds_per_value: float

    async def predict(self, slot: int, frame: Frame) -> Answer:
        loop = asyncio.get_running_loop()
        prepare = self.family.preprocessor(frame)
        tensor = place(self.family.port.name, prepare.dtype, prepare.shape)
        await loop.run_in_executor(
            _PIXEL_WORK, lambda: prepare(frame, out=self.slots[slot].view(tensor))
        )
        limit = HANG_FACTOR * self.seconds_per_value * math.prod(prepare.shape)
        request = {"op": "infer", "slot": slot, "inputs": [tensor]}
        reply = await self.worker.request(request, max(LEAST_HANG_SECONDS, limit))
        return await loop.run_in_executor(_PIXEL_WORK, self._read, slot, reply, frame, prepare)

    def _read(self, slot: int, reply: Message, frame: Frame, prepare: Preprocessor) -> Answer:
        outputs = {
            tensor["name"]: self.slots[slot].view(tensor).astype(np.float32, copy=False)
            for tensor in reply["outputs"]
        }
        shapes = {name: array.shape for name, array in outputs.items()}
        size = prepare.width, prepare.height
        if self.family.count_classes(shapes, size) != len(self.family.labels):
            raise InferenceError(f"the model's outputs have changed to {describe(shapes)}")
        finite = all(np.isfinite(array).all() for array in outputs.values())
        with np.errstate(all="ignore"):
            fields = self.family.read(outputs, frame, prepare)
        return Answer(fields, self.identity, reply["seconds"], finite)


@asynccontextmanager
async def load_model(
    config: ModelConfig, state_dir: Path, slots: Sequence[Slot], report: Callable[[Progress], None]
) -> AsyncIterator[LoadedModel]:
    """The last of `slots` is used for the proof."""
    wanted = [*config.devices, *config.fallback]
    device, backend = devices.pick(devices.discover(), wanted, config.backend)
    file = await obtain(config.source, config.sha256, state_dir, report)
    card = await asyncio.to_thread(read_card, file.folder, config.labels)
    async with start_worker(backend, slots) as worker:
        request = {"op": "load", "path": str(file.path), "device": device.id}
        try:
            loaded = await worker.request(request | {"options": config.options}, LOAD_SECONDS)
            port = picture_input(loaded["inputs"])
            size = _probe_size(config, card, port)
            tensor = place(port.name, port.dtype, port.shape(*size))
            slots[-1].view(tensor)[...] = 0
            proof = {"op": "infer", "slot": len(slots) - 1, "inputs": [tensor]}
            probe = await worker.request(proof, LOAD_SECONDS)
        except InferenceError as error:
            raise UnusableModelError(f"{backend} cannot run {config.source}: {error}") from None
        # Declared shapes may be free or wrong; those of a real answer are neither.
        shapes = {output["name"]: tuple(output["shape"]) for output in probe["outputs"]}
        name, classes = identify(config.family, shapes, size)
        settings = Settings(config.threshold, config.only, config.max_results, config.size)
        yield LoadedModel(
            Identity(device.id, backend, loaded["version"], name, file.sha256),
            worker,
            FAMILIES[name](port, classes, card, settings),
            slots,
            probe["seconds"] / math.prod(tensor["shape"]),
        )


def _probe_size(config: ModelConfig, card: Card, port: PictureInput) -> tuple[int, int]:
    size = port.sized(*(config.size or card.size or PROBE_SIZE))
    if config.size not in (None, size):
        raise UnusableModelError(f"size: this model takes only {size[0]}x{size[1]}")
    return size
