"""The `agent` and `drivers` sections."""

import hashlib
import os
import re
import socket
import warnings
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    Field,
    ValidationInfo,
    field_validator,
)

from falconet.config.section import Section
from falconet.config.values import (
    LocalPath,
    Name,
    Several,
    number,
)
from falconet.errors import ConfigError
from falconet.spelling import choose
from falconet_drivers.backends import backend_names

MAX_PIPELINES = 64

_Variable = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=32768)]


def default_state_dir() -> Path:
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given.split(":")[0])  # systemd joins several with colons
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "falconet"


class AgentConfig(Section):
    id: Name = Field(default_factory=socket.gethostname, validate_default=True)
    """The agent's name in every MQTT topic. Default: the host name."""
    groups: Several[Name] = Field((), max_length=64)
    """The fleet groups that the agent belongs to. They are published on `info`."""
    state_dir: LocalPath = Field(default_factory=default_state_dir)
    """Where models, revisions and the outbox are kept. Default: `$STATE_DIRECTORY`, else `falconet`
    in `$XDG_STATE_HOME` or `~/.local/state`."""
    cache_mb: int = Field(2000, ge=0, le=1 << 24)
    """Above this many MiB of downloaded and compiled models, those that no config or kept revision
    needs are [deleted](offline.md#pruning)."""
    timezone: str | None = Field(None, max_length=64)
    """The time zone of schedules and counts, such as `Europe/Berlin`. Default: the system's."""
    pipelines: Literal["auto"] | Annotated[int, Field(ge=1, le=MAX_PIPELINES)] = "auto"
    """How many processes the cameras are shared among, up to 64. `auto`: one for every four cores,
    or for every 24 cameras at the start if that is more; at most 8, and no more than the cores."""
    leak_limit_mb: int = Field(512, ge=1, le=1 << 20)
    """A worker is restarted if its memory grows by more than this many MiB after warm-up."""
    stats_interval: float = number(default=5.0, ge=0.1, le=3600)
    """Seconds between two `stats` messages."""

    @field_validator("pipelines", mode="before")
    @classmethod
    def _is_auto_or_a_count(cls, value: object) -> object:
        text = str(value).strip().lower()
        if text == "auto":
            return text
        if text not in map(str, range(1, MAX_PIPELINES + 1)):
            raise ValueError(f"must be auto, or a whole number from 1 to {MAX_PIPELINES}")
        return int(text)

    @field_validator("timezone")
    @classmethod
    def _is_a_time_zone(cls, name: str) -> str:
        return choose(name.strip(), sorted(available_timezones()), "time zone")

    def time_zone(self) -> tzinfo:
        """Raises ConfigError if the system's zone is needed, and cannot be read."""
        if self.timezone:
            return ZoneInfo(self.timezone)
        from tzlocal import get_localzone  # most agents need no time zone

        # A bare Debian 13 names no zone. The C library then uses UTC too.
        warnings.filterwarnings("ignore", "Can not find any timezone configuration")
        try:
            return get_localzone()
        except (LookupError, ValueError, OSError) as error:
            raise ConfigError(
                f"agent.timezone: is needed, as the system's time zone cannot be read: {error}"
            ) from None

    @property
    def own_folder(self) -> Path:
        """Agents may share a state folder for its models, but not an outbox or a config."""
        plain = re.fullmatch(r"\w[\w.-]*", self.id, re.ASCII)
        name = self.id if plain else hashlib.sha256(self.id.encode()).hexdigest()[:32]
        return self.state_dir / "agents" / name


class DriverConfig(Section):
    python: LocalPath | None = None
    """The Python interpreter for this driver: 3.8 or later, with numpy. Default: the agent's."""
    backend: Name | None = None
    """The backend that this driver runs. Default: the driver's name."""
    sdk: LocalPath | None = None
    """A Poplar SDK, or an OpenVINO or ONNX Runtime folder."""
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], _Variable] = Field(
        {}, max_length=256, repr=False
    )
    """Environment variables for this driver's workers."""

    @field_validator("backend")
    @classmethod
    def _is_a_backend(cls, name: str, info: ValidationInfo) -> str:
        # Another interpreter may have plugins that are not installed in this one.
        if info.data.get("python") and name.lower() not in backend_names():
            return name
        return choose(name, backend_names(), "backend")
