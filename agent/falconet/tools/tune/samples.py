"""The real inputs of one model: its cameras' frames, their tiles, or a stage's crops."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import numpy as np

from falconet.config.schema import Config
from falconet.config.stages import chain
from falconet.errors import FalconetError, InvalidInputError, causes
from falconet.families.inputs import ModelInput, Roi
from falconet.inference.client import ModelClient
from falconet.inference.scheduler import Requester
from falconet.model_store.ports import WORDS, Takes
from falconet.pipeline.cascade import Cascade
from falconet.pipeline.tiling import Tiling
from falconet.preprocess import Frame
from falconet.serving.context import InferenceContext
from falconet.serving.deployment import Deployment
from falconet.serving.local import local_client, serving
from falconet.tasks import in_thread
from falconet.tools.tune.frames import spread, watch
from falconet.video.address import Address

MAX_CAMERAS = 8  # all are decoded at once
MIN_PICTURES = 8  # in each half

_REQUESTER = Requester("samples")
_TEXTS = (
    "The gate in Rotterdam opened at nine.",
    "Nobody from the night shift had seen the van, although it stood in the yard for an hour.",
)

_TiledFrame = tuple[Frame, Tiling]


@dataclass(frozen=True)
class Samples:
    calibrating: Sequence[Roi] = ()
    """From the first half of each camera's frames."""
    checking: Sequence[Roi] = ()
    """From the second. Alternate frames would be too much alike to check each other."""
    notes: Sequence[str] = ()

    def inputs(self, takes: Takes) -> Sequence[ModelInput]:
        """Synthetic ones if there are no others. They are enough to time and to compare outputs."""
        if takes == "text":
            return _TEXTS
        if takes != "picture":
            raise InvalidInputError(f"the model takes {WORDS[takes]}, which no camera gives")
        noise = np.random.default_rng(0).integers(0, 256, (360, 640, 3), np.uint8)
        return self.checking or self.calibrating or [Roi(Frame.bgr(noise))]


def cameras_of(config: Config, model: str) -> list[str]:
    first = config.models[model].shadow_of or chain(model, config.models)[-1]
    return [n for n, one in config.cameras.items() if one.enabled and first in config.models_of(n)]


async def take_samples(
    config: Config,
    model: str,
    context: InferenceContext,
    most: int,
    seconds: float,
    instead: Address | None,
) -> Samples:
    cameras = {name: config.cameras[name] for name in cameras_of(config, model)}
    names = spread(list(cameras), min(MAX_CAMERAS, most // 2))
    sources = {f"camera {n}": (cameras[n].address, Tiling.of(cameras[n])) for n in names}
    if instead:
        sources = {"--pictures": (instead, next((t for _, t in sources.values()), Tiling()))}
    each = 2 * math.ceil(most / 2 / max(1, len(sources)))  # even, so that no half falls short
    watched = await asyncio.gather(
        *(in_thread("reader", partial(watch, at, each, seconds)) for at, _ in sources.values())
    )
    halves: tuple[list[_TiledFrame], list[_TiledFrame]] = [], []
    notes = []
    for (name, (_, tiling)), (frames, trouble) in zip(sources.items(), watched, strict=True):
        notes += [f"{name}: {trouble}"] if trouble else []
        for number, frame in enumerate(frames):
            halves[2 * number >= len(frames)].append((frame, tiling))
    try:
        first, second = await _rois(config, model, context, halves)
    except* FalconetError as errors:
        first = second = []
        notes.append(f"the stages before it gave no crops: {next(causes(errors))}")
    return Samples(spread(first, most // 2), spread(second, most // 2), notes)


class _CropRecorder:
    """Takes the place of a later stage's ModelClient and its leases, and only keeps the crops."""

    trouble = labels = None
    batch, capacity = 1, 0  # one thread, so that the crops stay in order

    def __init__(self) -> None:
        self.crops: list[Roi] = []

    def acquire(self, *_: object, **__: object) -> Self:
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def run(self, inputs: Sequence[Roi]) -> None:
        self.crops += inputs
        raise InvalidInputError("the crop is only recorded")


async def _rois(
    config: Config, model: str, context: InferenceContext, halves: Sequence[Sequence[_TiledFrame]]
) -> list[list[Roi]]:
    names = chain(model, config.models)
    if len(names) == 1 or not any(halves):
        return [
            [Roi(f, view) for f, tiling in half for view in tiling.boxes(f.width, f.height)]
            for half in halves
        ]
    stages = config.model_copy(update={"models": {name: config.models[name] for name in names}})
    recorder, state_dir = _CropRecorder(), config.agent.state_dir
    async with local_client(context) as client, AsyncExitStack() as stack:
        earlier = {
            name: await stack.enter_async_context(
                serving(Deployment(name, config.models[name], state_dir, context), client)
            )
            for name in names[1:]
        }
        clients = {name: local.client for name, local in earlier.items()}
        clients[model] = cast(ModelClient, recorder)
        cascade = Cascade(stages, names[-1], clients, _REQUESTER, once=True)

        def crops_of(half: Sequence[_TiledFrame]) -> list[Roi]:
            recorder.crops = []
            for frame, tiling in half:
                result = earlier[names[-1]].infer(_REQUESTER, partial(tiling.infer, frame=frame))
                cascade.run(frame, result.fields, 0, 0)
            return recorder.crops

        return [await in_thread("stages", partial(crops_of, half)) for half in halves]
