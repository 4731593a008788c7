"""What messages may do: the sections `remote` and `on_demand`."""

from typing import Annotated

from pydantic import (
    Field,
)

from falconet.config.keys import parse_public_key
from falconet.config.section import Section
from falconet.config.values import (
    LocalPath,
    Several,
    from_text,
    number,
)
from falconet.fence import Fence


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
