"""Every key of the config, with its type, default and limits."""

import hashlib
import os
import re
import socket
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from falconet.cameras.address import Address, parse_place
from falconet.config import area, scene, stages
from falconet.config.keys import parse_public_key
from falconet.config.section import Section as Section
from falconet.config.values import (
    Context,
    LocalPath,
    Name,
    Options,
    Several,
    Sha256,
    Size,
    check_prefix,
    from_text,
    number,
    one_of,
)
from falconet.devices.names import AUTO, check_device_name
from falconet.errors import ConfigError
from falconet.fence import Fence
from falconet.models.card import MAX_SIDE
from falconet.models.families import family_names
from falconet.models.families.text import MAX_TOKENS
from falconet.models.source import Source, parse_source
from falconet.models.text.pooling import POOLINGS
from falconet.mqtt.address import Protocol, parse_broker
from falconet.sdks.driver import Driver, declared, known_drivers
from falconet.spelling import choose
from falconet.urls import Url, parse_path
from falconet_drivers import options
from falconet_drivers.backends import backend_names

MAX_DRIVERS = 32
MAX_MODELS = 64
MAX_CAMERAS = 256

Publish = Literal["always", "detections", "changes", "never"]
Transport = Literal["tcp", "udp", "http"]
_Variable = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=32768)]
DeviceName = Annotated[str, AfterValidator(check_device_name)]


def default_state_dir() -> Path:
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given.split(":")[0])  # systemd joins several with colons
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "falconet"


class AgentConfig(Section):
    id: Name = Field(default_factory=socket.gethostname, validate_default=True)
    groups: Several[Name] = Field((), max_length=64)
    state_dir: LocalPath = Field(default_factory=default_state_dir)
    leak_limit_mb: int = Field(512, ge=1, le=1 << 20)
    stats_interval: float = number(default=5.0, ge=0.1, le=3600)

    @property
    def own_folder(self) -> Path:
        """Agents may share a state folder for its models, but not an outbox or a config."""
        plain = re.fullmatch(r"\w[\w.-]*", self.id, re.ASCII)
        name = self.id if plain else hashlib.sha256(self.id.encode()).hexdigest()[:32]
        return self.state_dir / "agents" / name


class TlsConfig(Section):
    ca: LocalPath | None = None
    cert: LocalPath | None = None
    key: LocalPath | None = None
    key_password: SecretStr | None = None

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> "TlsConfig":
        if self.key and not self.cert:
            raise ValueError("key needs cert beside it")
        return self


def _tls_switch(value: object) -> object:
    if isinstance(value, str):
        word = choose(value, ("true", "false", "yes", "no", "on", "off"), "value")
        return {} if word in ("true", "yes", "on") else None
    return value


class MqttConfig(Section):
    url: Annotated[Url, from_text(lambda text, _: parse_broker(text))] | None = None
    username: str | None = Field(None, max_length=4096)
    password: SecretStr | None = Field(None, max_length=16384)
    tls: Annotated[TlsConfig | None, BeforeValidator(_tls_switch)] = None
    prefix: Annotated[str, AfterValidator(check_prefix)] = "falconet"
    client_id: str | None = Field(None, min_length=1, max_length=256)
    embedded_port: int = Field(1883, ge=0, le=65535)
    protocol: Annotated[Protocol, one_of(get_args(Protocol), "protocol")] = "auto"
    outbox_mb: float = number(default=256.0, ge=0.01, le=1 << 16)

    @model_validator(mode="after")
    def _is_consistent(self) -> "MqttConfig":
        if self.url is None and (self.username or self.password or self.tls):
            raise ValueError("username, password and tls need a url; the embedded broker has none")
        if self.url and self.url.username is not None and self.username is not None:
            raise ValueError("the user name is given twice, in url and in username")
        if self.url and self.password and not (self.username or self.url.username):
            raise ValueError("password needs a username")
        if (
            self.url
            and self.url.scheme == "mqtts"
            and "tls" in self.model_fields_set
            and not self.tls
        ):
            raise ValueError("tls is off, but the url begins with mqtts://")
        return self


class RemoteConfig(Section):
    enabled: bool = False
    model_dirs: Several[LocalPath] = Field((), max_length=64)
    media_dirs: Several[LocalPath] = Field((), max_length=64)
    public_keys: Several[Annotated[bytes, from_text(parse_public_key)]] = Field((), max_length=32)
    snapshots: bool = False
    max_download_mb: float = number(default=1024.0, gt=0, le=8192)
    prepare_seconds: float = number(default=3600.0, ge=1, le=86400)
    trial_seconds: float = number(default=300.0, ge=0, le=86400)

    @property
    def model_fence(self) -> Fence:
        return Fence("remote.model_dirs", self.model_dirs, int(self.max_download_mb * (1 << 20)))

    @property
    def media_fence(self) -> Fence:
        return Fence("remote.media_dirs", self.media_dirs)


class OnDemandConfig(Section):
    enabled: bool = True
    rate: float = number(default=20.0, gt=0, le=10_000)
    max_mb: float = number(default=8.0, gt=0, le=24)
    priority: float = number(default=0.25, ge=0.01, le=100)


def _switch(value: object) -> object:
    if isinstance(value, str):
        return {"enabled": value.lower() != "none" and value}
    return value


def _labels(value: object, info: ValidationInfo) -> Path | tuple[str, ...]:
    assert isinstance(info.context, Context)
    if isinstance(value, str):
        return parse_path(value, info.context.base)
    if isinstance(value, list) and value and all(isinstance(label, str) for label in value):
        return tuple(value)
    raise ValueError("must be a file of labels, or a list of labels")


def _family(name: object) -> str:
    return choose(str(name), family_names(), "family")


def _backend_or_driver(name: str, info: ValidationInfo) -> str:
    assert isinstance(info.context, Context)
    return choose(name, {**dict.fromkeys(backend_names()), **info.context.drivers}, "backend")


class DriverConfig(Section):
    python: LocalPath | None = None
    backend: Name | None = None
    sdk: LocalPath | None = None
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], _Variable] = Field(
        {}, max_length=256, repr=False
    )

    @field_validator("backend")
    @classmethod
    def _is_a_backend(cls, name: str, info: ValidationInfo) -> str:
        # Another interpreter may have plugins that this one has never heard of.
        if info.data.get("python") and name.lower() not in backend_names():
            return name
        return choose(name, backend_names(), "backend")


class ModelConfig(Section):
    source: Annotated[Source, from_text(parse_source)]
    sha256: Sha256 | None = Field(None, validate_default=True)
    family: Annotated[str, BeforeValidator(_family)] | None = None
    devices: Several[DeviceName] = Field((AUTO,), min_length=1, max_length=64)
    fallback: Several[DeviceName] = Field((), max_length=64)
    backend: Annotated[str, AfterValidator(_backend_or_driver)] | None = None
    options: Options = Field({}, max_length=64)
    threshold: float | None = number(default=None, ge=0, le=1)
    iou: float | None = number(default=None, ge=0, le=1)
    only: Several[str] | None = Field(None, min_length=1, max_length=1000)
    labels: (
        Annotated[
            Path | tuple[str, ...], PlainValidator(_labels, json_schema_input_type=str | list[str])
        ]
        | None
    ) = None
    size: Size | None = None
    max_results: int | None = Field(None, ge=1, le=1000)
    after: stages.After = None
    max_tokens: int | None = Field(None, ge=3, le=MAX_TOKENS)
    pooling: Annotated[str, one_of(POOLINGS, "pooling")] | None = None
    normalize: bool | None = None

    @field_validator("sha256")
    @classmethod
    def _downloads_are_pinned(cls, sha256: str | None, info: ValidationInfo) -> str | None:
        if sha256 is None and isinstance(info.data.get("source"), Url):
            raise ValueError("is required for a model that is downloaded from a URL")
        return sha256

    @field_validator("size")
    @classmethod
    def _size_is_feasible(cls, size: tuple[int, int]) -> tuple[int, int]:
        if max(size) > MAX_SIDE:
            raise ValueError(f"must be at most {MAX_SIDE} a side")
        return size

    @field_validator("options")
    @classmethod
    def _options_are_known(cls, given: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        """What can be told before a device is picked. The worker checks them again."""
        assert isinstance(info.context, Context)
        if not given:
            return given
        named = info.data.get("backend")
        backends = [info.context.drivers.get(named, named)] if named else backend_names()
        refusals = []
        for backend in backends:
            try:
                readers = declared(backend, "options")
            except ConfigError:
                return given
            try:
                options.read(given, readers)
            except ValueError as error:
                refusals.append((-len(readers.keys() & map(str.lower, given)), backend, error))
            else:
                return given
        _, backend, nearest = min(refusals, key=lambda refusal: refusal[0])
        raise ValueError(f"{nearest} (for the backend {backend})")

    @field_validator("devices", "fallback")
    @classmethod
    def _auto_stands_alone(cls, names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if AUTO in names and (len(names) > 1 or info.field_name == "fallback"):
            raise ValueError("auto already tries every device, so it stands alone in devices")
        return names


class CameraConfig(Section):
    reserved = ("motion",)

    url: Annotated[Url | Path, from_text(parse_place)]
    enabled: bool = True
    fps: float | None = number(default=None, gt=0, le=1000)
    models: Several[Annotated[str, AfterValidator(scene.model_name)]] | None = None
    durable: bool = False
    priority: float = number(default=1.0, ge=0.01, le=100)
    publish: Annotated[Publish, one_of(get_args(Publish), "value")] = "always"
    timeout: float = number(default=Address.timeout, ge=0.5, le=600)
    transport: Annotated[Transport, one_of(get_args(Transport), "transport")] = "tcp"
    size: Size | None = None
    format: Annotated[str, AfterValidator(str.lower)] | None = Field(None, pattern=r"^\w{1,32}$")
    crop: area.Crop | None = None
    tiles: area.Grid | None = None
    tile_overlap: float = number(default=0.2, ge=0, le=0.5)
    track: scene.Track = None
    filters: scene.Filters = Field((), max_length=scene.MAX_SHAPES)
    masks: scene.Named[scene.MaskConfig] = Field({}, max_length=scene.MAX_SHAPES)
    zones: scene.Named[scene.ZoneConfig] = Field({}, max_length=scene.MAX_SHAPES)
    lines: scene.Named[scene.LineConfig] = Field({}, max_length=scene.MAX_SHAPES)
    snapshots: scene.Snapshots = None

    @field_validator("size", "format")
    @classmethod
    def _is_for_a_device(cls, value: object, info: ValidationInfo) -> object:
        if "url" in info.data and not Address(info.data["url"]).is_device:
            raise ValueError("applies only to a V4L2 camera such as /dev/video0")
        return value

    @property
    def address(self) -> Address:
        return self.fenced(None)

    def fenced(self, fence: Fence | None) -> Address:
        return Address(self.url, self.timeout, self.transport, self.size, self.format, fence)


class Config(Section):
    reserved = ("http",)

    agent: AgentConfig = Field(default_factory=AgentConfig)
    mqtt: MqttConfig = Field(default_factory=MqttConfig)
    remote: Annotated[RemoteConfig, BeforeValidator(_switch)] = RemoteConfig()
    on_demand: Annotated[OnDemandConfig, BeforeValidator(_switch)] = OnDemandConfig()
    drivers: dict[Name, DriverConfig] = Field({}, max_length=MAX_DRIVERS)
    models: dict[Name, ModelConfig] = Field({}, max_length=MAX_MODELS)
    cameras: dict[Name, CameraConfig] = Field({}, max_length=MAX_CAMERAS)
    homeassistant: scene.HomeAssistantConfig = Field(default_factory=scene.HomeAssistantConfig)

    @field_validator("models")
    @classmethod
    def _stages_make_sense(cls, models: dict[str, ModelConfig]) -> dict[str, ModelConfig]:
        stages.refuse(list(stages.stage_faults(models)))
        return models

    @field_validator("cameras")
    @classmethod
    def _cameras_list_first_stages(
        cls, cameras: dict[str, CameraConfig], info: ValidationInfo
    ) -> dict[str, CameraConfig]:
        if models := info.data.get("models"):
            faults: list[stages.Fault] = [
                ((name, "models"), text)
                for name, camera in cameras.items()
                for text in stages.camera_faults(camera.models or (), models)
            ]
            stages.refuse(faults)
        return cameras

    def all_drivers(self) -> list[Driver]:
        """The best first."""
        configured = [
            Driver(name, entry.backend or name.lower(), entry.python, entry.sdk, entry.env)
            for name, entry in self.drivers.items()
        ]
        return known_drivers(configured, self.agent.state_dir)

    def models_of(self, camera: str) -> list[str]:
        """Those that get its frames. Later stages follow them, and text belongs to no camera."""
        named = self.cameras[camera].models
        models = {name: self.models[name] for name in (self.models if named is None else named)}
        return [n for n, model in models.items() if not (model.after or stages.takes_text(model))]

    def stages_after(self, model: str) -> list[str]:
        """The next ones only."""
        return [n for n, later in self.models.items() if later.after and later.after.model == model]
