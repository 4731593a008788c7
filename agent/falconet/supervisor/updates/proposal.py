"""Validates the config in a message: which keys it may change, and which files it may name.

What the local file names is the operator's own choice. No allowlist applies to it, even when a
message sends it back or uses it under another name.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from falconet.config.camera_defaults import DEFAULTS
from falconet.config.document import Key
from falconet.config.history import CLIPS_NEED_HISTORY
from falconet.config.model import ModelConfig, SourceConfig
from falconet.config.quoting import shown_key
from falconet.config.schema import MAX_CAMERAS, MAX_MODELS, Config
from falconet.environments.environment import BackendEnvironment, manifest_of
from falconet.errors import ConfigError
from falconet.model_store.source import PinnedUrl
from falconet.spelling import suggest
from falconet.supervisor.updates.desired import (
    CHANGEABLE,
    DesiredConfig,
    LocalConfig,
    changeable_part,
    model_entry,
)
from falconet.supervisor.updates.documents import Json, as_text, at, key_in, merge_patch
from falconet.supervisor.updates.request import Action
from falconet.supervisor.updates.secrets import mask, restore
from falconet.video.file_check import unreadable_files
from falconet.video.stills import is_still
from falconet_drivers.backends import BUILT_IN, backend_names

_PLAIN_OPTION = re.compile(r"[\w,:+-]*|-?\d+\.\d+", re.ASCII)
_PROTOCOL = re.compile(r"\s*(?!file://)[A-Za-z][\w+]*(:(?!//)|,.*:)")


def propose(
    action: Action, sent: Json, running: DesiredConfig, local: LocalConfig
) -> DesiredConfig:
    """Raises ConfigError. It reads the disk."""
    is_patch = action != Action.SET
    _check_only_changeable(sent, local, is_patch)
    _refuse_rule_secrets(sent, local)
    shown = running.shown
    if is_patch:
        sent = merge_patch(shown, sent)
    elif key_in(at(sent, "agent"), "groups") is None:
        sent = merge_patch(sent, {"agent": local.desired.shown["agent"]})
    for section, most in (("models", MAX_MODELS), ("cameras", MAX_CAMERAS)):
        if isinstance(entries := at(sent, section), dict) and len(entries) > most:
            raise ConfigError(f"{section}: there may be at most {most}")
    stored = restore(changeable_part(sent), shown, running.stored, running.plain)
    return accept(stored, running, local)


def accept(stored: Json, running: DesiredConfig, local: LocalConfig) -> DesiredConfig:
    """Checks a config that has its secrets back. Raises ConfigError. It reads the disk."""
    desired = local.resolve(stored)
    local.check_privacy(desired, running)
    desired = with_allowlists(desired, [local.desired, running])
    _check_clips(desired.config, running.config)
    check_media(desired, running)
    return desired


def _check_clips(config: Config, running: Config) -> None:
    """A revision from before the file turned `history` off still runs, and can be patched."""
    for name, camera in config.cameras.items():
        known = running.cameras[name].clips if name in running.cameras else None
        if camera.clips not in (None, known) and not config.history.enabled:
            raise ConfigError(f"cameras.{name}.clips: {CLIPS_NEED_HISTORY}")


def with_allowlists(desired: DesiredConfig, trusted: list[DesiredConfig]) -> DesiredConfig:
    """Marks each file or download that `trusted` did not get from the local file, and checks it
    against its allowlist. Raises ConfigError."""
    desired = replace(desired, untrusted=frozenset(_untrusted(desired.config, trusted)))
    problems = [*_protocol_problems(desired)] or [*desired.violations()]
    problems = problems or [*_model_problems(desired, trusted)]
    if problems:
        raise ConfigError("\n".join(problems))
    return desired


def _check_only_changeable(sent: Json, local: LocalConfig, is_patch: bool) -> None:
    """Other keys are allowed if they equal the file's. A secret must be masked, or the answer would
    confirm a guess."""
    written = as_text(local.text)
    masked = mask(written)
    for key, value in _settings(as_text(sent), ()):
        section = key[0].lower()
        if section not in Config.model_fields:
            raise ConfigError(f"{shown_key(key[:1])}: unknown key; {suggest(key[0], CHANGEABLE)}")
        if section in CHANGEABLE or [part.lower() for part in key[:2]] == ["agent", "groups"]:
            if value is None and ":" in key[-1] and at(written, *key) is None:
                raise ConfigError(f"{shown_key(key[:-1])}: write a key, a colon and a space")
            continue
        own = at(written, *key)
        allowed = [at(masked, *key), own if "${" in str(own) else None]
        if key == ("agent", "id"):
            allowed.append(local.config.agent.id)
        allowed += [[one] for one in allowed if isinstance(one, str)]
        if is_patch if value is None else value not in allowed:
            raise ConfigError(
                f"{shown_key(key)}: a message may change only models, cameras and agent.groups"
            )


def _refuse_rule_secrets(sent: Json, local: LocalConfig) -> None:
    """Only the file's value is accepted for a rule's option, which would confirm a guess."""
    plain, shown = local.desired.plain, local.desired.shown
    for key, value in _settings(as_text(sent), ()):
        start = 1 if key[:1] and key[0].lower() == DEFAULTS else 2
        if value is None or len(key) <= start + 2 or key[start].lower() != "rules":
            continue
        # A default reaches every camera, so it could be compared with the secret of each.
        owners = [("cameras", name) for name in plain["cameras"]] if start == 1 else [key[:2]]
        places = [(*owner, *key[start:]) for owner in (*owners, (DEFAULTS,))]
        masked = [at(shown, *place) for place in places if at(shown, *place) != at(plain, *place)]
        if masked and value not in masked:
            raise ConfigError(f"{shown_key(key)}: is a secret; send it as it is shown")


def _settings(data: Json, key: Key) -> Iterator[tuple[Key, Json]]:
    """Each key with its value. A list counts as one value."""
    if not isinstance(data, dict):
        yield key, data
        return
    for name, inner in data.items():
        yield from _settings(inner, (*key, name))


def _model_files(config: Config) -> Iterator[tuple[str, object]]:
    """Each source, and each file or download of labels: its entry, and where it comes from."""
    for name, model in config.models.items():
        for key, file in model.all_sources.items():
            yield model_entry(name, key), ("source", _origin(file))
        for key, labels in model.all_labels.items():
            if isinstance(labels, Path | PinnedUrl):
                yield model_entry(name, key), ("labels", labels)


def _untrusted(config: Config, trusted: list[DesiredConfig]) -> Iterator[str]:
    origins = {
        origin
        for desired in trusted
        for entry, origin in _model_files(desired.config)
        if entry not in desired.untrusted
    }
    yield from (entry for entry, origin in _model_files(config) if origin not in origins)
    urls = {
        location
        for desired in trusted
        for name, camera in desired.config.cameras.items()
        if f"cameras/{name}" not in desired.untrusted
        for location in (camera.url, camera.substream)
    }
    for name, camera in config.cameras.items():
        locations = camera.url, camera.substream
        if any(isinstance(location, Path) and location not in urls for location in locations):
            yield f"cameras/{name}"


def _origin(file: SourceConfig) -> object:
    if isinstance(file.source, Path):
        return file.source
    return file.source, file.sha256, frozenset(file.files.items())


def _model_problems(desired: DesiredConfig, trusted: list[DesiredConfig]) -> Iterator[str]:
    known = [model for other in trusted for model in other.config.models.values()]
    options = {
        o for model in known for keys in (model, *model.sources) for o in keys.options.items()
    }
    for name, model in desired.config.models.items():
        untrusted = desired.model_allowlists(name)
        for index, (source_key, file) in enumerate(model.all_sources.items()):
            place, config = ".".join(["models", name, *model.source_key(index)]), desired.config
            if source_key in untrusted and not (isinstance(file.source, Path) or file.sha256):
                yield f"{place}.sha256: is required for a download that a message names"
            single = model.with_source(index)
            for key, text in single.options.items() - options:
                if not (_PLAIN_OPTION.fullmatch(text) or _takes_no_path(key, single, config)):
                    yield f"{place}.options.{key}: may be a path, which only the file may set"
        # They would count as known, and so pass, once a later message lets a file inherit them.
        if all("options" in file.model_fields_set for file in model.sources):
            for key, text in model.options.items() - options:
                if not _PLAIN_OPTION.fullmatch(text):
                    yield f"models.{name}.options.{key}: is not used, as each file has its own"


def _takes_no_path(option: str, model: ModelConfig, config: Config) -> bool:
    """No option of a built-in backend is a path. An option of a plugin may be one."""
    drivers = {driver.name: driver.backend for driver in config.all_drivers()}
    named = [drivers.get(model.backend, model.backend)] if model.backend else backend_names()
    try:
        options = {name: manifest_of(BackendEnvironment(name, name)).options for name in named}
        takers = [name for name in named if option.lower() in options[name]]
    except ConfigError:
        return False
    return bool(takers) and all(name in BUILT_IN for name in takers)


def _protocol_problems(desired: DesiredConfig) -> Iterator[str]:
    for name, camera in desired.plain["cameras"].items():
        for key, stream in desired.streams(name).items():
            if stream.allowlist and _PROTOCOL.match(camera[key]):
                yield f"cameras.{name}.{key}: FFmpeg's own protocols cannot be used"


def check_media(desired: DesiredConfig, running: DesiredConfig) -> None:
    """Raises ConfigError. A camera checks again each time it opens a file, which may be new."""
    files = {}
    for name in desired.config.cameras:
        before = running.config.cameras.get(name)
        known = (before.url, before.substream) if before else ()
        for key, stream in desired.streams(name).items():
            file = stream.location
            if stream.allowlist and isinstance(file, Path) and file not in known:
                try:
                    if file.is_file() and not is_still(file):
                        files[f"cameras.{name}.{key}"] = stream
                except OSError as error:
                    raise ConfigError(f"cameras.{name}.{key}: {error}") from None
    if reasons := unreadable_files(files):
        raise ConfigError("\n".join(f"{key}: {reason}" for key, reason in reasons.items()))
