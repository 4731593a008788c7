"""`camera_defaults`: keys that every camera has, unless it sets them itself.

They are merged in before validation. So a validated camera has all of its keys, and no check of a
camera needs to know where a key was written.
"""

from typing import Any, ClassVar

from pydantic import ValidationInfo, field_validator

from falconet.config.camera import CameraConfig
from falconet.config.document import Key
from falconet.config.rules import RuleConfig

DEFAULTS = "camera_defaults"
SHAPE_KEYS: dict[str, Key] = {
    "zones": ("zones",),
    "lines": ("lines",),
    "masks": ("masks",),
    "motion_masks": ("motion", "masks"),
    "privacy_areas": ("privacy", "areas"),
}
"""Each kind of shape, with its key in a camera."""
NAMED_KEYS = (*SHAPE_KEYS.values(), ("rules",))

_SWITCHES = ("motion", "regions", "track", "snapshots", "clips", "tamper")
_ON, _OFF = ("true", "yes", "on", "auto"), ("false", "no", "off", "none")


class CameraDefaults(CameraConfig):
    # Each camera has its own streams. `ClassVar` takes these two out of the keys.
    url: ClassVar[None] = None  # type: ignore[misc]
    substream: ClassVar[None] = None  # type: ignore[misc]

    # These depend on a camera's other keys, so they are checked for each camera.

    @field_validator("substream", check_fields=False)
    @classmethod
    def _pairs_with_url(cls, value: Any, info: ValidationInfo) -> Any:
        return value

    @field_validator("size", "format")
    @classmethod
    def _is_for_a_device(cls, value: object, info: ValidationInfo) -> object:
        return value

    @field_validator("rules")
    @classmethod
    def _name_shapes(cls, rules: dict[str, RuleConfig], info: ValidationInfo) -> object:
        return rules


def with_defaults(camera: Any, defaults: Any) -> Any:
    """A camera as plain data, with all that it inherits. Shapes and rules that are `false` go."""
    if not isinstance(camera, dict):
        return camera
    if isinstance(defaults, dict):
        camera = _merged(defaults, camera, ())
    return _without_removed(camera, ())


def cameras_with_defaults(config: Any) -> Any:
    """A whole config as plain data, in which each camera is `with_defaults`."""
    if not isinstance(config, dict):
        return config
    keys = {key.lower(): key for key in config}
    if not isinstance(cameras := config.get(keys.get("cameras")), dict):
        return config
    defaults = config.get(keys.get(DEFAULTS))
    merged = {name: with_defaults(camera, defaults) for name, camera in cameras.items()}
    return config | {keys["cameras"]: merged}


def _merged(default: Any, own: Any, key: Key) -> Any:
    if own is None:
        return default
    if len(key) == 1 and key[0] in _SWITCHES:
        # Both mean "no keys of its own". An empty `motion` alone would be off.
        is_on = isinstance(default, dict) or _is_one_of(default, _ON)
        if default and is_on and (own == {} or _is_one_of(own, _ON)):
            return default
    # `filters` is a list, even where its only entry is written without the brackets.
    if key == ("filters",) or not (isinstance(default, dict) and isinstance(own, dict)):
        return own
    inherited = {name.casefold(): value for name, value in default.items()}
    given = {name.casefold() for name in own}
    return {name: value for name, value in default.items() if name.casefold() not in given} | {
        name: _merged(inherited.get(name.casefold()), value, (*key, name.casefold()))
        for name, value in own.items()
    }


def _without_removed(data: Any, key: Key) -> Any:
    if not isinstance(data, dict):
        return data
    if key in NAMED_KEYS:
        return {name: entry for name, entry in data.items() if not _is_one_of(entry, _OFF)}
    if len(key) > 1:
        return data
    return {name: _without_removed(inner, (*key, name.lower())) for name, inner in data.items()}


def _is_one_of(value: object, words: tuple[str, ...]) -> bool:
    return isinstance(value, str | bool) and str(value).lower() in words
