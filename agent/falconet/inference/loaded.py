"""A model in a worker, proven by one inference, and the way of one frame through it."""

import asyncio
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from falconet.config.schema import ModelConfig
from falconet.errors import InferenceError, UnusableModelError
from falconet.inference.hosts import PROOF_SLOT, Host
from falconet.models.card import Card
from falconet.models.entry import ModelFile
from falconet.models.families import FAMILIES, identify
from falconet.models.families.base import Family, Settings
from falconet.models.ports import PictureInput, describe, picture_input
from falconet.preprocess import Frame, Preprocessor
from falconet_drivers.cores import usable_cores
from falconet_drivers.protocol import Message
from falconet_drivers.slots import place

LOAD_SECONDS = 120.0  # without using the CPU; a compile may go on for as long as it computes
# An inference hangs when it takes this many times the usual, allowing for the picture's size.
# The margin covers a box that gets busy later.
HANG_FACTOR = 20
LEAST_HANG_SECONDS = 5.0
PROBE_SIZE = (224, 224)
CACHE = Path("compiled", "v1")

# Not the loop's default pool, where a slow name look-up or disk could hold every thread.
_PIXEL_WORK = ThreadPoolExecutor(usable_cores(), "pixels")


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to load one model anywhere."""

    config: ModelConfig
    file: ModelFile
    card: Card
    state_dir: Path


@dataclass(frozen=True)
class Identity:
    """Where a model really runs, and what it is."""

    device: str
    backend: str
    backend_version: str
    family: str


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
    host: Host
    number: int
    family: Family
    proof_seconds: float
    proof_values: int

    async def predict(self, slot: int, frame: Frame) -> Answer:
        loop = asyncio.get_running_loop()
        prepare = self.family.preprocessor(frame)
        tensor = place(self.family.port.name, prepare.dtype, prepare.shape)
        await loop.run_in_executor(
            _PIXEL_WORK, lambda: prepare(frame, out=self.host.slots[slot].view(tensor))
        )
        values = math.prod(prepare.shape)
        limit = HANG_FACTOR * self.proof_seconds * values / self.proof_values
        request = {"op": "infer", "model": self.number, "slot": slot, "inputs": [tensor]}
        reply = await self.host.worker.request(request, max(LEAST_HANG_SECONDS, limit))
        self.host.note_inference(values)
        return await loop.run_in_executor(_PIXEL_WORK, self._read, slot, reply, frame, prepare)

    def _read(self, slot: int, reply: Message, frame: Frame, prepare: Preprocessor) -> Answer:
        outputs = {
            tensor["name"]: self.host.slots[slot].view(tensor).astype(np.float32, copy=False)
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


def load_request(
    number: int,
    file: ModelFile,
    device: str,
    options: Mapping[str, str],
    size: tuple[int, int] | None,
    state_dir: Path,
) -> Message:
    return {
        "op": "load",
        "model": number,
        "path": str(file.path.parent if file.format == "savedmodel" else file.path),
        "format": file.format,
        "device": device,
        "options": dict(options),
        "size": size,
        "hash": file.fingerprint,
        "cache": str(state_dir / CACHE),
    }


async def load_model(plan: Blueprint, host: Host, number: int) -> LoadedModel:
    """Raises UnusableModelError if this device and driver will not run it."""
    config, card, device = plan.config, plan.card, host.device.id
    usual = FAMILIES[config.family].default_size if config.family else None
    fixed = config.size or card.size or usual
    request = load_request(number, plan.file, device, config.options, fixed, plan.state_dir)
    try:
        loaded = await host.worker.request(request, LOAD_SECONDS, while_busy=True)
        port = picture_input(loaded["inputs"])
        size = _probe_size(config, card, port)
        tensor = place(port.name, port.dtype, port.shape(*size))
        host.slots[PROOF_SLOT].view(tensor)[...] = 0
        request = {"op": "infer", "model": number, "slot": PROOF_SLOT, "inputs": [tensor]}
        # Twice: some runtimes compile in the first, which would make a poor measure of a hang.
        for _ in range(2):
            proof = await host.worker.request(request, LOAD_SECONDS, while_busy=True)
    except InferenceError as error:
        who = host.driver.name
        raise UnusableModelError(f"{who} cannot run {config.source} on {device}: {error}") from None
    # Declared shapes may be free or wrong; those of a real answer are neither.
    shapes = {output["name"]: tuple(output["shape"]) for output in proof["outputs"]}
    name, classes = identify(config.family, shapes, size)
    settings = Settings(config.threshold, config.only, config.max_results, config.size)
    return LoadedModel(
        Identity(device, host.driver.backend, loaded["version"], name),
        host,
        number,
        FAMILIES[name](port, classes, card, settings),
        proof["seconds"],
        math.prod(tensor["shape"]),
    )


def _probe_size(config: ModelConfig, card: Card, port: PictureInput) -> tuple[int, int]:
    size = port.sized(*(config.size or card.size or PROBE_SIZE))
    if config.size not in (None, size):
        raise UnusableModelError(f"size: this model takes only {size[0]}x{size[1]}")
    return size
