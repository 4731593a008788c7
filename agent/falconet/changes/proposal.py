"""From a message's config to one that may run: what a message may change, and what it may name.

What the local file names is the operator's own choice and is never fenced in, also when a message
sends it back or uses it again under another name.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from falconet.cameras.opening import open_container
from falconet.cameras.stills import is_still
from falconet.changes.desired import CHANGEABLE, Desired, Local, changeable_part
from falconet.changes.documents import Json, as_text, at, key_in, map_leaves, merge_patch
from falconet.changes.secrets import mask, restore
from falconet.config.document import Key
from falconet.config.schema import Config, ModelConfig
from falconet.errors import CameraError, ConfigError
from falconet.sdks.driver import declared
from falconet.spelling import suggest
from falconet_drivers.backends import BUILT_IN, backend_names

_PLAIN_OPTION = re.compile(r"[\w,:+-]*|-?\d+\.\d+", re.ASCII)
_PROTOCOL = re.compile(r"\s*(?!file://)[A-Za-z][\w+]*(:(?!//)|,.*:)")


def propose(action: str, sent: Json, running: Desired, local: Local) -> Desired:
    """Raises ConfigError. It reads the disk."""
    _keep_to_the_changeable(sent, local, action == "patch")
    shown = running.shown
    if action == "patch":
        sent = merge_patch(shown, sent)
    elif key_in(at(sent, "agent"), "groups") is None:
        sent = merge_patch(sent, {"agent": local.desired.shown["agent"]})
    stored = restore(changeable_part(sent), shown, running.stored, running.plain)
    desired = local.resolve(stored)
    trusted = [local.desired, running]
    desired = replace(desired, foreign=frozenset(_foreign(desired.config, trusted)))
    faults = [*_model_faults(desired, trusted), *_camera_faults(desired, running)]
    if faults:
        raise ConfigError("\n".join(faults))
    return desired


def _keep_to_the_changeable(sent: Json, local: Local, is_patch: bool) -> None:
    """The rest may come along if it is as in the file. A secret cannot be tried out that way."""
    written, masked = as_text(local.text), mask(as_text(local.text))

    def compare(key: Key, value: Json) -> None:
        section = key[0].lower()
        if section not in Config.model_fields and section not in Config.reserved:
            raise ConfigError(f"{key[0]}: unknown key; {suggest(key[0], CHANGEABLE)}")
        if section in CHANGEABLE or [part.lower() for part in key[:2]] == ["agent", "groups"]:
            return
        own = _leaf(written, key)
        allowed = [_leaf(masked, key), own if "${" in str(own) else None]
        if key == ("agent", "id"):
            allowed.append(local.config.agent.id)
        if (value is None and is_patch) or (value is not None and value not in allowed):
            raise ConfigError(
                f"{'.'.join(key)}: a message may change only models, cameras and agent.groups"
            )

    map_leaves(as_text(sent), compare)


def _leaf(data: Json, key: Key) -> Json:
    for name in key:
        listed = isinstance(data, list) and name.isdecimal() and int(name) < len(data)
        data = data[int(name)] if listed else at(data, name)
    return data


def _own_models(trusted: list[Desired]) -> list[ModelConfig]:
    return [
        model
        for desired in trusted
        for name, model in desired.config.models.items()
        if f"models.{name}" not in desired.foreign
    ]


def _foreign(config: Config, trusted: list[Desired]) -> Iterator[str]:
    sources = {(model.source, model.sha256) for model in _own_models(trusted)}
    for name, model in config.models.items():
        own_file = isinstance(model.source, Path) and any(model.source == s for s, _ in sources)
        if not (own_file or (model.source, model.sha256) in sources):
            yield f"models.{name}"
    places = {
        camera.url
        for desired in trusted
        for name, camera in desired.config.cameras.items()
        if f"cameras.{name}" not in desired.foreign
    }
    for name, camera in config.cameras.items():
        if isinstance(camera.url, Path) and camera.url not in places:
            yield f"cameras.{name}"


def _model_faults(desired: Desired, trusted: list[Desired]) -> Iterator[str]:
    fence = desired.config.remote.model_fence
    known = [model for other in trusted for model in other.config.models.values()]
    files = {value for model in known for _, value in model if isinstance(value, Path)}
    options = {option for model in known for option in model.options.items()}
    for name, model in desired.config.models.items():
        foreign = f"models.{name}" in desired.foreign
        for key, value in model:
            new = isinstance(value, Path) and (foreign if key == "source" else value not in files)
            if new and (breach := fence.breach(value)):
                yield f"models.{name}.{key}: {breach}"
        if foreign and not isinstance(model.source, Path) and model.sha256 is None:
            yield f"models.{name}.sha256: is required for a download that a message names"
        for key, text in model.options.items() - options:
            if not (_PLAIN_OPTION.fullmatch(text) or _takes_no_path(key, model, desired.config)):
                yield f"models.{name}.options.{key}: may be a path, which only the file may set"


def _takes_no_path(option: str, model: ModelConfig, config: Config) -> bool:
    """No option of falconet's own backends does. Nothing is known of a plugin's."""
    drivers = {driver.name: driver.backend for driver in config.all_drivers()}
    named = [drivers.get(model.backend, model.backend)] if model.backend else backend_names()
    try:
        takers = [name for name in named if option.lower() in declared(name, "options")]
    except ConfigError:
        return False
    return bool(takers) and all(name in BUILT_IN for name in takers)


def _camera_faults(desired: Desired, running: Desired) -> Iterator[str]:
    for name, camera in desired.config.cameras.items():
        before = running.config.cameras.get(name)
        new = f"cameras.{name}" in desired.foreign and not (before and before.url == camera.url)
        if new and (fault := _media_fault(desired, name)):
            yield f"cameras.{name}.url: {fault}"


def _media_fault(desired: Desired, name: str) -> str | None:
    """The camera checks again whenever it opens the file, which may not be there yet."""
    address = desired.address(name)
    assert isinstance(address.place, Path)
    assert address.fence
    if _PROTOCOL.match(desired.plain["cameras"][name]["url"]):
        return "FFmpeg's own protocols cannot be used; name a stream, a file or a folder"
    if breach := address.fence.breach(address.place):
        return breach
    try:
        if address.place.is_file() and not is_still(address.place):
            open_container(address).close()
    except (CameraError, OSError) as error:
        return str(error)
    return None
