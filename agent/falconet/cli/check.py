"""`falconet check`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from falconet.analytics.double_counting import double_counting
from falconet.analytics.rules.loading import check_rules
from falconet.config.load import load
from falconet.config.model import ModelConfig
from falconet.config.schema import Config
from falconet.errors import ConfigError
from falconet.model_store.labels import read_labels
from falconet.sinks.file import why_unwritable
from falconet.sinks.mqtt_service import broker_of
from falconet.sinks.webhook.route import proxy_for, tls_context


def main(arguments: Namespace) -> int:
    config = load(arguments.config, files_must_exist=True, strict=True)
    broker = broker_of(config.mqtt) or "the embedded broker"
    for model in config.models.values():
        for labels in model.all_labels.values():
            if isinstance(labels, Path):
                read_labels(labels)
    check_rules(config.cameras)
    outputs = [line for name in config.outputs for line in _describe_output(config, name)]
    unchecked = [name for name in config.cameras if not _checks_blur(config, name)]
    has_schedule = any(rule.when for c in config.cameras.values() for rule in c.rules.values())
    time_zone = config.agent.time_zone() if has_schedule or config.history.enabled else None
    print(f"{arguments.config} is valid: agent {config.agent.id} publishes to {broker}")
    if time_zone:
        print(f"  schedules and counts use the time zone {time_zone}")
    for name, camera in config.cameras.items():
        models = ", ".join(_with_stages(config, m) for m in config.models_of(name)) or "no model"
        streams = " and ".join(map(str, camera.address.streams))
        print(f"  {name}: {streams} -> {models if camera.enabled else 'disabled'}")
        if name in unchecked:
            print(
                "    note: falconet doctor loads the models, and checks privacy.blur against them"
            )
        _warn_of_double_counting(config, name)
        if camera.substream:
            for stage, cause in _uncached_stages(config, name):
                print(f"    note: {cause}, so {stage} may need the main stream for every detection")
    for line in outputs:
        print(line)
    return 0


def _describe_output(config: Config, name: str) -> Iterator[str]:
    """Raises ConfigError. A file gets only a warning, as the service may run as another user."""
    output = config.outputs[name]
    target = output.webhook or output.file or f"the sink {output.sink}"
    yield f"  output {name}: {', '.join(output.send)} -> {target}"
    if output.webhook:
        tls_context(name, output)
        if proxy := proxy_for(output.webhook):
            yield f"    note: it is reached through the proxy {proxy}"
    elif output.file and (cause := why_unwritable(output.file)):
        yield f"    warning: {cause}"
    elif output.file and not output.file.is_relative_to(config.agent.state_dir):
        yield f"    note: under the systemd unit, this needs ReadWritePaths={output.file.parent}"


def _checks_blur(config: Config, camera: str) -> bool:
    """False if only a loaded model can tell its labels. Raises ConfigError."""
    privacy, detected = config.cameras[camera].privacy, list[str]()
    if not (privacy.blur and config.cameras[camera].enabled):
        return True
    for model in map(config.models.__getitem__, config.models_of(camera)):
        if (known := _known_labels(model)) is None:
            return False
        detected += known
    if problem := privacy.label_problem(detected):
        raise ConfigError(f"cameras.{camera}.{problem}")
    return True


def _warn_of_double_counting(config: Config, camera: str) -> None:
    if config.cameras[camera].enabled:
        known = {m: _known_labels(config.models[m]) or () for m in config.models_of(camera)}
        for problem, fix in double_counting(config.cameras[camera], known):
            print(f"    warning: {problem}; {fix}")


def _known_labels(model: ModelConfig) -> Sequence[str] | None:
    labels = read_labels(model.labels) if isinstance(model.labels, Path) else model.labels
    return known if isinstance(known := model.only or labels, list | tuple) else None


def _uncached_stages(config: Config, camera: str) -> Iterator[tuple[str, str]]:
    for model in config.models_of(camera):
        for stage in config.stages_after(model):
            if (after := config.models[stage].after) and not after.refresh:
                yield stage, "after.refresh is 0"
            elif not config.cameras[camera].tracking:
                yield stage, "track is off"


def _with_stages(config: Config, model: str) -> str:
    later = ", ".join(_with_stages(config, stage) for stage in config.stages_after(model))
    shadows = "".join(f" (shadow: {shadow})" for shadow in config.shadows_of(model))
    return (f"{model} (then {later})" if later else model) + shadows
