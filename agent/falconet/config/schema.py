"""The whole config, and the rules that join its sections."""

from typing import Annotated

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from falconet.config import scene, stages
from falconet.config.agent import AgentConfig, DriverConfig
from falconet.config.broker import MqttConfig
from falconet.config.camera import CameraConfig
from falconet.config.camera_defaults import CameraDefaults, cameras_with_defaults
from falconet.config.history import History, HistoryConfig
from falconet.config.http import Http, HttpConfig
from falconet.config.model import ModelConfig
from falconet.config.outputs import MAX_OUTPUTS, Outputs
from falconet.config.remote import OnDemandConfig, RemoteConfig
from falconet.config.section import Section
from falconet.config.server import MAX_SERVERS, Segment, ServerConfig
from falconet.config.values import (
    Name,
)
from falconet.environments.environment import BackendEnvironment, known_drivers

MAX_DRIVERS = 32
MAX_MODELS = 64
MAX_CAMERAS = 256


def _enabled(value: object) -> object:
    """`remote: true` is short for `remote: {enabled: true}`."""
    if isinstance(value, str):
        return {"enabled": value.lower() != "none" and value}
    return value


def _runs_after(model: str, camera: CameraConfig, models: dict[str, ModelConfig]) -> bool:
    first = model
    while after := models[first].after:
        first = after.model
    return first != model and (camera.models is None or first in camera.models)


class Config(Section):
    agent: AgentConfig = Field(default_factory=AgentConfig)
    """The agent's ID, groups and general settings."""
    mqtt: MqttConfig = Field(default_factory=MqttConfig)
    """The broker, and how to reach it."""
    remote: Annotated[RemoteConfig, BeforeValidator(_enabled)] = RemoteConfig()
    """What config messages may do. `remote: true` is short for `remote: {enabled: true}`."""
    on_demand: Annotated[OnDemandConfig, BeforeValidator(_enabled)] = OnDemandConfig()
    """Inference on pictures and texts that are sent to `infer/<model>`. `on_demand: false` turns it
    off."""
    http: Http = Field(default_factory=HttpConfig)
    """The web page, `/metrics` and `/healthz`. `http: true` or `http: ADDRESS` sets only
    `listen`."""
    drivers: dict[Name, DriverConfig] = Field({}, max_length=MAX_DRIVERS)
    """SDKs that need an environment of their own."""
    servers: dict[Segment, ServerConfig] = Field({}, max_length=MAX_SERVERS)
    """Inference servers. Each is the device `remote:<name>`."""
    models: dict[Name, ModelConfig] = Field({}, max_length=MAX_MODELS)
    """The models, and the devices that run them."""
    cameras: dict[Name, CameraConfig] = Field({}, max_length=MAX_CAMERAS)
    """The video sources, and how each is analysed."""
    camera_defaults: CameraDefaults | None = None
    """Keys that every camera has, unless it sets them itself."""
    history: History = HistoryConfig()
    """What the box keeps of its events. `history: true` sets only `enabled`. Only the local file
    sets it."""
    outputs: Outputs = Field({}, max_length=MAX_OUTPUTS)
    """Webhooks, files and sinks of your own, which get events. Only the local file defines them."""
    homeassistant: Annotated[scene.HomeAssistantConfig, BeforeValidator(_enabled)] = Field(
        default_factory=scene.HomeAssistantConfig
    )
    """MQTT discovery for Home Assistant. `homeassistant: true` sets only `enabled`."""

    @model_validator(mode="before")
    @classmethod
    def _merge_camera_defaults(cls, data: object) -> object:
        return cameras_with_defaults(data)

    @field_validator("servers")
    @classmethod
    def _servers_differ(cls, servers: dict[str, ServerConfig]) -> dict[str, ServerConfig]:
        if len({name.casefold() for name in servers}) < len(servers):
            raise ValueError("two names differ only in letter case, which a device's name ignores")
        return servers

    @field_validator("models")
    @classmethod
    def _check_stages(cls, models: dict[str, ModelConfig]) -> dict[str, ModelConfig]:
        stages.refuse(list(stages.stage_problems(models)))
        return models

    @field_validator("cameras")
    @classmethod
    def _cameras_list_first_stages(
        cls, cameras: dict[str, CameraConfig], info: ValidationInfo
    ) -> dict[str, CameraConfig]:
        if models := info.data.get("models"):
            problems: list[stages.StageProblem] = [
                ((name, "models"), text)
                for name, camera in cameras.items()
                for text in stages.camera_problems(camera.models or (), models)
            ]
            problems += [
                ((name, *key, "models"), text)
                for name, camera in cameras.items()
                for key, rule in camera.detection_filters()
                for model in rule.models or ()
                if (text := stages.filter_problem(model, camera.models, models))
            ]
            problems += [
                ((name, "rules", key, "answer", "model"), "must run after a model of this camera")
                for name, camera in cameras.items()
                for key, entry in camera.rules.items()
                if entry.answer and not _runs_after(entry.answer.model, camera, models)
            ]
            problems += [
                ((name, "privacy"), text)
                for name, camera in cameras.items()
                if camera.enabled and (text := camera.privacy.remote_problem(camera.models, models))
            ]
            stages.refuse(problems)
        return cameras

    def all_drivers(self) -> list[BackendEnvironment]:
        """The SDK drivers, and one driver for each server."""
        return self.sdk_drivers() + self.server_drivers()

    def server_drivers(self) -> list[BackendEnvironment]:
        return [server.driver(name) for name, server in self.servers.items()]

    def sdk_drivers(self) -> list[BackendEnvironment]:
        """The best first."""
        configured = [
            BackendEnvironment(
                name, entry.backend or name.lower(), entry.python, entry.sdk, entry.env
            )
            for name, entry in self.drivers.items()
        ]
        return known_drivers(configured, self.agent.state_dir)

    def models_of(self, camera: str) -> list[str]:
        """The models that get this camera's frames: no later stages, shadows or text models."""
        named = self.cameras[camera].models
        models = {name: self.models[name] for name in (self.models if named is None else named)}
        return [n for n, model in models.items() if stages.is_first_stage(model)]

    def models_with_pixels_of(self, camera: str) -> dict[str, ModelConfig]:
        """The camera's first models, and all their later stages and shadows."""
        return stages.with_stages(self.models_of(camera), self.models)

    def shadows_of(self, model: str) -> list[str]:
        return [name for name, other in self.models.items() if other.shadow_of == model]

    def stages_after(self, model: str) -> list[str]:
        """The stages that run directly on this model's detections."""
        return [n for n, later in self.models.items() if later.after and later.after.model == model]
