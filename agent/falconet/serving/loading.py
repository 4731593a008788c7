"""Loads a model into a worker, warms it up with a blank input, and finds its family."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from falconet.config.model import MAX_BATCH, ModelConfig
from falconet.errors import InferenceError, UnusableModelError
from falconet.families.base import Family, ImageFamily, Outputs, Probe, Settings
from falconet.families.inputs import Arrays
from falconet.families.registry import FAMILIES, candidates, family_class, identify
from falconet.inference.channel import as_float32, count_values
from falconet.inference.class_map import ClassMap
from falconet.inference.messages import LoadedModel
from falconet.inference.result import ModelIdentity
from falconet.model_store.card import Card
from falconet.model_store.entry import COMPILED, ModelFile
from falconet.model_store.ports import Inputs, Port
from falconet.serving.instance_config import InstanceConfig
from falconet.serving.normalization import normalization_warning
from falconet.spelling import suggest, unknown
from falconet.workers.process import Worker
from falconet_drivers.protocol import Message
from falconet_drivers.quantization import Quantization
from falconet_drivers.slots import Slot, place_all

LOAD_SECONDS = 120.0  # without using the CPU; a compile may go on for as long as it computes
PROBE_TOKENS = 13  # unlike any usual number of classes, so that the two can be told apart


@dataclass(frozen=True)
class ModelSpec:
    """Everything that is needed to load one file of a model on any device."""

    config: ModelConfig
    file: ModelFile
    card: Card
    state_dir: Path
    source: int = 0
    """The file's position in the model's `source`. `config` has only this file."""
    common_labels: tuple[str, ...] | None = None
    """The model's labels, if the card has other ones for this file."""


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
        "cache": str(state_dir / COMPILED),
    }


async def load_model(
    spec: ModelSpec, instance: InstanceConfig, worker: Worker, device: str, number: int
) -> tuple[LoadedModel, InstanceConfig]:
    """Raises UnusableModelError if this device and driver will not run it."""
    model = await _load(spec, instance, worker, device, number)
    instance = replace(instance, streams=model.streams)
    if (better := instance.for_speed(model.warmup_seconds)) != instance:
        await worker.request({"op": "unload", "model": number}, LOAD_SECONDS)
        model = await _load(spec, better, worker, device, number)
        instance = replace(better, streams=model.streams)
    if (spec.config.streams or 0) > model.streams:
        where = f"{worker.driver.name} on {device}"
        raise UnusableModelError(f"streams: {where} runs one inference at a time")
    if instance.batch > 1 and not await _runs_batches(worker, model):
        raise UnusableModelError(f"batch: {spec.config.source} takes one input at a time")
    return model, instance


async def _load(
    spec: ModelSpec,
    instance: InstanceConfig,
    worker: Worker,
    device: str,
    number: int,
    chosen_size: tuple[int, int] | None = None,
) -> LoadedModel:
    config = spec.config
    named = await asyncio.to_thread(family_class, config.family) if config.family else None
    final_size = config.size or chosen_size
    size = final_size or spec.card.size or (named.default_size if named else None)
    request = load_request(number, spec.file, device, config.options, size, spec.state_dir)
    request |= {"streams": instance.streams, "threads": instance.threads, "batch": instance.batch}
    request["size_is_final"] = final_size is not None
    # Users' own code reads these outputs, and may apply the scale itself.
    request["keep_integers"] = config.family == "raw" or config.family not in (None, *FAMILIES)
    try:
        loaded = await worker.request(request, LOAD_SECONDS, while_busy=True)
        inputs = Inputs.of(loaded["inputs"])
        name, probe, seconds, values = await _warm_up(spec, worker, number, inputs)
    except InferenceError as error:
        who = worker.driver.name
        raise UnusableModelError(f"{who} cannot run {config.source} on {device}: {error}") from None
    settings = Settings(**{key.name: getattr(config, key.name) for key in fields(Settings)})
    if common := spec.common_labels:
        for label in unknown(config.only or (), common):
            reason = f"only: the model has no label {label!r}; {suggest(label, common)}"
            raise UnusableModelError(reason)
        # The file's other classes must not count towards `max_results`.
        settings = replace(settings, only=config.only or common)
    # Each client builds its own. This one checks the settings, and may read files.
    family = await asyncio.to_thread(family_class(name), probe, settings)
    if loaded.get("needs_size") and not final_size and isinstance(family, ImageFamily):
        usual = family.make_preprocessor()
        await worker.request({"op": "unload", "model": number}, LOAD_SECONDS)
        return await _load(spec, instance, worker, device, number, (usual.width, usual.height))
    backend = worker.driver.backend
    single = all(shape[0] == 1 for shape in probe.shapes.values())
    return LoadedModel(
        identity=ModelIdentity(device, backend, loaded["version"], name, family.kind, inputs.takes),
        driver=worker.driver.name,
        number=number,
        probe=probe,
        settings=settings,
        labels=common or tuple(family.labels),
        streams=loaded["streams"],
        worker_batch=instance.batch,
        request_batch=MAX_BATCH if family.batches and inputs.batch_is_free and single else 1,
        warmup_seconds=seconds,
        warmup_values=values,
        assumption=None if config.family else family.assumption,
        normalization_warning=normalization_warning(family),
        class_map=ClassMap(family.labels, common) if common else None,
    )


async def _warm_up(
    spec: ModelSpec, worker: Worker, number: int, inputs: Inputs
) -> tuple[str, Probe, float, int]:
    """The family's name, the probe, and the seconds that it took for so many input values."""
    refusals: list[Exception] = []
    for size in await asyncio.to_thread(_probe_sizes, spec, inputs):  # imports families
        request = await asyncio.to_thread(_blank_request, worker.slots[0], number, inputs, size)
        try:
            # Twice: some runtimes compile in the first, which would make the hang limit too long.
            for _ in range(2):
                reply = await worker.request(request, LOAD_SECONDS, while_busy=True)
            shapes = {output["name"]: tuple(output["shape"]) for output in reply["outputs"]}
            dtypes = {output["name"]: output["dtype"] for output in reply["outputs"]}
            outputs, finite = await asyncio.to_thread(_copy_outputs, worker.slots[0], reply)
            scales = {o["name"]: how for o in reply["outputs"] if (how := Quantization.of(o))}
            probe = Probe(inputs, size, shapes, dtypes, spec.card, outputs, finite, scales)
            name = await asyncio.to_thread(identify, spec.config.family, probe)
        except (InferenceError, UnusableModelError) as error:
            if spec.config.size and isinstance(error, InferenceError):
                hint = "check that the model accepts this `size`; many need multiples of 32"
                raise InferenceError(f"{error}; {hint}") from None
            refusals.append(error)
        else:
            return name, probe, reply["seconds"], count_values(request["inputs"])
    raise next((error for error in refusals if isinstance(error, UnusableModelError)), refusals[0])


async def _runs_batches(worker: Worker, model: LoadedModel) -> bool:
    """Many exports declare a free batch, and then reshape to a batch of one."""
    if model.request_batch == 1:
        return False
    slot, probe = worker.slots[0], model.probe
    pair = await asyncio.to_thread(_blank_request, slot, model.number, probe.inputs, probe.size, 2)
    try:
        reply = await worker.request(pair, LOAD_SECONDS, while_busy=True)
    except InferenceError:
        return False
    return all(output["shape"][0] == 2 for output in reply["outputs"])


def _copy_outputs(slot: Slot, reply: Message) -> tuple[Outputs, bool]:
    """Also whether they were finite. A correct model may divide by zero on a blank input."""
    outputs = as_float32(slot.views(reply["outputs"]))
    finite = all(np.isfinite(array).all() for array in outputs.values())
    return {name: np.nan_to_num(a, posinf=0, neginf=0) for name, a in outputs.items()}, finite


def _probe_sizes(spec: ModelSpec, inputs: Inputs) -> list[tuple[int, int]]:
    """Several, if the family is not named: not every size suits a model that declares none."""
    config, families = spec.config, candidates(inputs, spec.config.family)
    if inputs.takes == "text":
        return [(inputs.ports[0].shape[1] or PROBE_TOKENS, 1)]
    if inputs.picture is None:
        return [(1, 1)]
    usual = [Family.probe_size, *(family.probe_size for family in families.values())]
    if config.family:
        usual = [families[config.family].probe_size]
    sizes = [inputs.picture.sized(*(config.size or spec.card.size or size)) for size in usual]
    if config.size not in (None, sizes[0]):
        raise UnusableModelError(f"size: this model takes only {sizes[0][0]}x{sizes[0][1]}")
    return list(dict.fromkeys(sizes))


def _blank_request(
    slot: Slot, number: int, inputs: Inputs, size: tuple[int, int], count: int = 1
) -> Message:
    """Writes a batch of `count` blank inputs into the slot."""
    arrays = blank_inputs(inputs, size)
    tensors = place_all(
        (name, array.dtype, (count, *array.shape[1:]) if count > 1 else array.shape)
        for name, array in arrays.items()
    )
    for name, view in slot.views(tensors).items():
        view[...] = arrays[name]
    return {"op": "infer", "model": number, "slot": 0, "inputs": tensors}


def blank_inputs(inputs: Inputs, size: tuple[int, int]) -> Arrays:
    if inputs.takes == "text":
        return {port.name: port.filled("mask" in port.name, size[0]) for port in inputs.ports}
    if (picture := inputs.picture) is None:
        return {port.name: port.filled(0) for port in inputs.ports}
    black = Port(picture.name, picture.dtype, picture.shape(*size)).filled(0)
    if inputs.takes == "picture":
        return {picture.name: black, **inputs.companions(*size)}
    return {picture.name: black, **{port.name: port.filled(0) for port in inputs.others}}
