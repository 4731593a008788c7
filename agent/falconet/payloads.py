"""The payloads that the agent publishes. Their fields are a public contract."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from falconet.config.camera import CameraConfig
from falconet.config.schema import Config
from falconet.encoding import encode as encode
from falconet.inference.result import ModelIdentity
from falconet.preprocess import simd_target
from falconet.video.metadata import FrameMeta

SCHEMA = 1

Payload = dict[str, Any]


def timestamp(seconds: float) -> str:
    text = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


def pts_of(meta: FrameMeta) -> float | None:
    return None if meta.pts is None else round(meta.pts, 6)


def result(
    agent: str,
    camera: str,
    model: str,
    revision: int,
    meta: FrameMeta,
    identity: ModelIdentity,
    fields: Payload,
    latency: float,
) -> Payload:
    return {
        "schema": SCHEMA,
        "agent": agent,
        "camera": camera,
        "model": model,
        "device": identity.device,
        "backend": identity.backend,
        "revision": revision,
        "frame": meta.number,
        "pts": pts_of(meta),
        "time": timestamp(meta.time),
        "latency_ms": round(latency * 1000, 1),
        "width": meta.width,
        "height": meta.height,
        **({"file": meta.file} if meta.file else {}),
        **fields,
    }


def info(config: Config, boot_id: str, started: float) -> Payload:
    agent = config.agent
    return {
        "agent": agent.id,
        "boot_id": boot_id,
        "started": timestamp(started),
        "groups": agent.groups,
        "versions": {
            "falconet": version("falconet"),
            "python": platform.python_version(),
            "av": version("av"),
        },
        "snapshots": [
            n for n, camera in config.cameras.items() if camera.enabled and camera.snapshots
        ],
        "machine": platform.machine(),
        "simd": simd_target(),
    }


def shapes_of(camera: CameraConfig) -> dict[str, Payload]:
    return {
        kind: {name: shape.points for name, shape in getattr(camera, kind).items()}
        for kind in ("zones", "lines", "masks")
    }
