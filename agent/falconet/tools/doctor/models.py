"""Fetches and loads each model as the service would, and checks the labels that the config names.

Models load one at a time, since the service may hold a copy of each in a small machine's memory.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import structlog

from falconet.analytics.double_counting import double_counting
from falconet.analytics.labels import unknown_labels
from falconet.config.privacy import detected_labels
from falconet.config.schema import Config
from falconet.config.stages import kind_problem
from falconet.devices.survey import Survey
from falconet.errors import FalconetError, UnusableModelError
from falconet.inference.messages import LoadedModel
from falconet.serving import placement
from falconet.serving.auto import AutoMeasurements
from falconet.serving.context import InferenceContext
from falconet.serving.failure_history import join_refusals
from falconet.serving.instance_config import InstanceConfig
from falconet.serving.loading import ModelSpec, load_model
from falconet.serving.placement import PlacementRole, Target
from falconet.serving.sources import ModelSources
from falconet.spelling import suggest, unknown
from falconet.tools.doctor import servers
from falconet_drivers.checks import Finding, FixCommands, Status
from falconet_drivers.inventory import IN_USE, READY, Device
from falconet_drivers.servers import REMOTE


@dataclass
class ModelCheck:
    findings: list[Finding] = field(default_factory=list)
    labels: Sequence[str] | None = None
    """None if the model was not loaded."""
    kind: str | None = None


async def check_model(
    name: str, config: Config, state_dir: Path, survey: Survey, fixes: FixCommands
) -> ModelCheck:
    model, context = config.models[name], InferenceContext(config)
    subject, fix = f"model {name}", fixes.edit(f"correct models.{name}")
    sources = ModelSources(name, model, state_dir)
    try:
        await sources.prepare()
    except FalconetError as error:
        if not isinstance(model.source, Path | tuple) and not isinstance(error, UnusableModelError):
            fix += ", or connect this machine to the network"
        return ModelCheck([Finding("fault", subject, str(error), fix)])
    compared = await _check_servers(name, sources, survey, fixes)
    refused_by_a_server = any(finding.status == "fault" for finding in compared)

    context.inventory.survey = survey
    auto = AutoMeasurements(sources, context, structlog.get_logger())
    await auto.read()
    checked, refusals = ModelCheck(), list(sources.unusable)
    everything = [device.id for device in survey.devices]
    targets = placement.targets(model.devices, model.fallback, survey, everything, auto.seconds)
    for target in targets:
        device = target.device
        if not device or device.state != READY or (refused_by_a_server and device.kind == REMOTE):
            continue  # other findings say why
        try:
            spec, loaded = await _load_first_file(sources, target, device, context, refusals)
        except FalconetError as error:
            refusals.append(str(error))
            continue
        if checked.labels is None or model.lists_sources:
            checked.findings += _check_guesses(spec, subject, loaded, fixes)
        checked.labels, checked.kind = loaded.labels, loaded.identity.kind
        file = f"source.{spec.source} ({spec.file.format}) " if model.lists_sources else ""
        seconds = auto.seconds.get(device.id)
        speed = f"; auto measured {1000 * seconds:.3g} ms" if seconds else ""
        checked.findings.append(Finding("ok", subject, f"loads {file}{_described(loaded)}{speed}"))
        # Several files are all loaded, to compare their labels.
        if target.role is PlacementRole.AUTO and not model.lists_sources:
            break

    # A device in use is most likely held by the service, and is not touched.
    busy = [target.name for target in targets if target.device and target.device.state == IN_USE]
    # With `auto`, it may be the only device for this format, so the others' refusals prove nothing.
    is_auto = any(target.role is PlacementRole.AUTO for target in targets)
    if busy and checked.labels is None and (is_auto or refusals == sources.unusable):
        refusals = list(sources.unusable)
        checked = await _check_on_cpu(name, sources, survey, context, busy, fixes)
    status: Status = "fault" if checked.labels is None and not checked.findings else "warning"
    for text in dict.fromkeys(refusals):
        checked.findings.append(Finding(status, subject, text, fix))
    checked.findings += compared
    return checked


async def _check_servers(
    name: str, sources: ModelSources, survey: Survey, fixes: FixCommands
) -> list[Finding]:
    model = sources.config
    if not model.lists_sources:
        return await servers.check_model(name, sources.spec(0), survey, fixes)
    for target in placement.targets(model.devices, model.fallback, survey, ()):
        if target.device and target.device.kind == REMOTE:
            with suppress(FalconetError):  # the load reports it
                spec = await anext(sources.specs_for(target.device, survey))
                return await servers.check_model(name, spec, survey, fixes)
    return []


async def _load_first_file(
    sources: ModelSources,
    target: Target,
    device: Device,
    context: InferenceContext,
    refusals: list[str],
) -> tuple[ModelSpec, LoadedModel]:
    """Adds to `refusals` why the files before it were not taken."""
    survey, errors = context.inventory.survey, []
    async for spec in sources.specs_for(device, survey, refusals):
        try:
            loaded = await _load(spec, target, survey, context)
            sources.check_loaded(spec, loaded)
        except FalconetError as error:
            errors.append(str(sources.refusal_of(spec.source, error)))
        else:
            refusals += errors
            return spec, loaded
    raise FalconetError("; ".join(errors))


async def _check_on_cpu(
    name: str,
    sources: ModelSources,
    survey: Survey,
    context: InferenceContext,
    busy: list[str],
    fixes: FixCommands,
) -> ModelCheck:
    """The family and labels are the same on any device."""
    subject, in_use = f"model {name}", f"{', '.join(busy)} is in use"
    fix = fixes.edit(f"correct models.{name}")
    # Without `only`, so that a wrong label is distinguished from a model that no CPU runs.
    plain: dict[str, object] = dict.fromkeys(["backend", "streams", "batch", "only"])
    (cpu,) = placement.targets(["cpu"], (), survey, ())
    if cpu.device and not _has_file_for(sources, cpu.device, survey):
        text = f"{in_use}, so it was not tested; it has no file that the cpu could test instead"
        return ModelCheck([Finding("ok", subject, text)])
    try:
        if sources.config.lists_sources and cpu.device:
            spec = await anext(sources.specs_for(cpu.device, survey))
        else:
            spec = await sources.fetch(0)
        config = spec.config.model_copy(update=plain | {"options": {}})
        loaded = await _load(replace(spec, config=config), cpu, survey, context)
    except FalconetError as error:
        text = f"{in_use}, so the model is not checked; on the cpu: {error}"
        return ModelCheck([Finding("warning", subject, text, fix)])
    labels = loaded.labels
    findings = [
        Finding("fault", subject, f"only: the model has no label {x!r}; {suggest(x, labels)}", fix)
        for x in unknown(spec.config.only or (), labels)
    ]
    text = f"{in_use}, so it was not tested; the model loads {_described(loaded)}"
    findings = findings or [Finding("ok", subject, text)]
    findings += _check_guesses(spec, subject, loaded, fixes)
    return ModelCheck(findings, labels, loaded.identity.kind)


def _has_file_for(sources: ModelSources, cpu: Device, survey: Survey) -> bool:
    if sources.config.lists_sources:
        return bool(sources.choices(cpu, survey))
    return bool(survey.drivers_for(cpu, None, sources.spec(0).file.format))


def _check_guesses(
    spec: ModelSpec, subject: str, model: LoadedModel, fixes: FixCommands
) -> Iterator[Finding]:
    if assumption := model.assumption:
        yield Finding("warning", subject, assumption, fixes.edit("set the model's `family`"))
    if warning := model.normalization_warning:
        fix = fixes.edit("add preprocessor_config.json to the model's files")
        if isinstance(spec.config.source, Path):
            file = spec.file.folder / "preprocessor_config.json"
            fix = FixCommands(str(file)).edit("give image_mean and image_std")
        yield Finding("warning", subject, warning, fix)


async def _load(
    spec: ModelSpec, target: Target, survey: Survey, context: InferenceContext
) -> LoadedModel:
    """By the first driver that takes it. The worker has ended when this returns."""
    device, causes = target.device, []
    if device is None:
        raise FalconetError(survey.absent(target.name))
    instance = InstanceConfig(spec.config.streams or 1, None, spec.config.batch or 1)
    for driver in placement.able_drivers(spec, device, survey):
        try:
            async with context.workers.use(device, driver) as worker:
                placed = placement.spec_for(spec, target, driver)
                return (await load_model(placed, instance, worker, device.id, 0))[0]
        except FalconetError as error:
            causes.append(str(error))
    no_driver = survey.no_driver(device, spec.config.backend, spec.file.format)
    raise FalconetError(join_refusals(causes) or no_driver)


def _described(model: LoadedModel) -> str:
    where, names = model.identity, list(model.labels)
    labels = f", with {len(names)} label{'s' * (len(names) > 1)}" if names else ""
    if names and names == [str(number) for number in range(len(names))]:
        labels = f", with {len(names)} classes that have only numbers; `labels` can name them"
    return f"on {where.device} by {model.driver} as {where.family}{labels}"


def check_pairs(
    config: Config, checks: Mapping[str, ModelCheck], fixes: FixCommands
) -> Iterator[Finding]:
    """A shadow and its model, and two models that feed one zone or line."""
    kinds = {name: check.kind for name, check in checks.items() if check.kind}
    for name, kind in kinds.items():
        real = config.models[name].shadow_of
        if real in kinds and (problem := kind_problem(name, kind, real, kinds[real])):
            fix = fixes.edit(f"correct models.{name}.shadow_of")
            yield Finding("fault", f"model {name}", problem, fix)
    for name, camera in config.cameras.items():
        detected = {
            model: detected_labels(config.models[model], kinds[model], checks[model].labels or ())
            for model in config.models_of(name)
            if camera.enabled and model in kinds
        }
        for problem, fix in double_counting(camera, detected):
            yield Finding("warning", f"camera {name}", problem, fixes.edit(fix))


def check_labels(
    config: Config, labels: Mapping[str, Sequence[str] | None], fixes: FixCommands
) -> Iterator[Finding]:
    """Those of later stages, zones and lines. A model that was not loaded may have any label."""
    for name, model in config.models.items():
        if model.after and (known := labels[model.after.model]):
            for label in unknown(model.after.labels or (), known):
                text = f"after: {model.after.model} has no label {label!r}; {suggest(label, known)}"
                fix = fixes.edit(f"correct models.{name}.after.labels")
                yield Finding("fault", f"model {name}", text, fix)
    for name, camera in config.cameras.items():
        if camera.enabled:
            model_labels = {model: labels[model] or () for model in config.models_of(name)}
            texts = list(unknown_labels(camera, model_labels))
            if all(labels[model] is not None for model in model_labels):
                detected = [
                    label
                    for model, known in model_labels.items()
                    for label in detected_labels(config.models[model], "detections", known)
                ]
                texts += filter(None, [camera.privacy.label_problem(detected)])
            for text in texts:
                yield Finding(
                    "fault", f"camera {name}", text, fixes.edit(f"correct cameras.{name}")
                )
