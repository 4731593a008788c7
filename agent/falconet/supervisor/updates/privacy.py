"""Only the local file can weaken privacy: what a revision may change, once a camera has any.

It cannot be proved that two addresses are different cameras, that another model finds the same
people, or that a model's outputs hold no pixels. So nothing is judged. Whatever decides which
pixels exist, who gets them and what is found in them must stay exactly as it is.
"""

from collections.abc import Iterator, Mapping

from falconet.config.camera import CameraConfig
from falconet.config.model import ModelConfig
from falconet.config.schema import Config
from falconet.config.section import Section

# Keys that are not listed here are fixed, so that is the default for a new key. `privacy` and
# `models` have checks of their own.
FREE_CAMERA_KEYS = frozenset(
    {"enabled", "durable", "priority", "publish", "timeout", "transport", "decoder"}
    | {"track", "filters", "masks", "zones", "lines", "rules", "snapshots", "clips", "tamper"}
    | {"privacy", "models"}
)
FREE_WITHOUT_BLUR = frozenset({"fps", "motion", "crop", "tiles", "tile_overlap", "regions"})
FREE_MODEL_KEYS = frozenset({"devices", "fallback", "streams", "batch", "shadow_share"})

_ONLY_THE_FILE = "only the local config file may"


def weakenings(new: Config, file: Config, running: Config | None) -> Iterator[str]:
    """Why `new` may not run. Privacy that a message has added to `running` counts too."""
    for name, camera in new.cameras.items():
        own = file.cameras.get(name)
        if camera.privacy.allow_remote_devices and not (own and own.privacy.allow_remote_devices):
            yield f"cameras.{name}.privacy.allow_remote_devices: {_ONLY_THE_FILE} turn it on"
    yield from _compared_with(new, file)
    if running and (added := added_privacy(running, file)):
        problems = [*_compared_with(new, running)]
        for name in sorted(added.keys() - new.cameras.keys()):  # it could return without privacy
            problems += [f"cameras.{name}: {_ONLY_THE_FILE} remove it; set enabled to false"]
        if problems:  # or the operator would look in the file for privacy that is not there
            yield (
                f"a message has added privacy to {', '.join(added)}; it stays until the cameras "
                "or models in the local config file are edited, and that file is reloaded. "
                "An area drawn on the page stays until that file sets it to false"
            )
        yield from problems


def added_privacy(config: Config, other: Config) -> dict[str, CameraConfig]:
    """The cameras of `config` that hide something which `other` does not hide."""
    added = {}
    for name, camera in config.cameras.items():
        theirs = other.cameras.get(name)
        if camera.privacy.is_on and not (theirs and theirs.privacy.hides_all_of(camera.privacy)):
            added[name] = camera
    return added


def missing_privacy(config: Config, source: Config) -> dict[str, str]:
    """Each camera of `config` that hides less than a camera of `source` with its name or stream."""
    missing = {}
    for name, camera in config.cameras.items():
        for other in [name] if name in source.cameras else _with_stream_of(camera, source):
            if not camera.privacy.hides_all_of(source.cameras[other].privacy):
                missing[name] = other
    return missing


def _compared_with(new: Config, base: Config) -> Iterator[str]:
    if not any(camera.privacy.is_on for camera in base.cameras.values()):
        return
    for name, camera in new.cameras.items():
        own = base.cameras.get(name)
        originals = [name] if own and own.privacy.is_on else _with_stream_of(camera, base)
        if originals:
            yield from min((list(_changes(new, name, base, old)) for old in originals), key=len)
        else:
            yield (
                f"cameras.{name}: while any camera has privacy, {_ONLY_THE_FILE} add a url or "
                "substream, because it could show the same view"
            )


def _with_stream_of(camera: CameraConfig, config: Config) -> list[str]:
    return [
        name
        for name, other in config.cameras.items()
        if camera.url == other.url and camera.substream in (None, other.substream)
    ]


def _changes(new: Config, name: str, base: Config, original: str) -> Iterator[str]:
    camera, old = new.cameras[name], base.cameras[original]
    if not old.privacy.is_on:
        return
    reason = f"camera {original} has privacy, so {_ONLY_THE_FILE} change this"
    if not camera.privacy.hides_all_of(old.privacy):
        yield f"cameras.{name}.privacy: {_ONLY_THE_FILE} remove a label, or remove or move an area"
    for key in _changed_keys(camera, old, _free_keys(old)):
        yield f"cameras.{name}.{key}: {reason}"
    models, old_models = new.models_with_pixels_of(name), base.models_with_pixels_of(original)
    needed = set(base.models_of(original)) if old.privacy.blur else set()
    if not needed <= models.keys() <= old_models.keys():
        yield f"cameras.{name}.models: {reason}; its models are: {', '.join(old_models) or 'none'}"
    yield from (f"{key}: {reason}" for key in _changed_model_keys(models, old_models))


def _free_keys(camera: CameraConfig) -> frozenset[str]:
    free = FREE_CAMERA_KEYS
    if not camera.privacy.blur:
        free |= FREE_WITHOUT_BLUR
    elif camera.regions:  # the detector looks closer only at what these keep
        free -= {"filters", "masks", "track"}
    if camera.publish == "never":  # results may hold outlines and texts
        free -= {"publish"}
    return free


def _changed_model_keys(
    models: Mapping[str, ModelConfig], old: Mapping[str, ModelConfig]
) -> Iterator[str]:
    for name in filter(old.__contains__, models):
        for key in _changed_keys(models[name], old[name], FREE_MODEL_KEYS):
            yield f"models.{name}.{key}"


def _changed_keys(new: Section, old: Section, free: frozenset[str]) -> list[str]:
    return [key for key, value in new if key not in free and value != getattr(old, key)]
