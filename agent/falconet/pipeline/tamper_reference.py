"""The file that keeps a camera's right view across restarts. It has edges, and no picture."""

import base64
import hashlib
import math
import os
import zlib
from pathlib import Path

import numpy as np
import orjson
import structlog

from falconet import _core
from falconet.analytics.tamper import Reference
from falconet.analytics.tamper_picture import COLUMNS, ROWS, Edges, watched_area
from falconet.analytics.visits import without_login
from falconet.config.camera import CameraConfig
from falconet.config.schema import Config
from falconet.files import locked, replace_file

VERSION = 1
MAX_BYTES = 1 << 16
SCALE = 127
PRIVACY_MARGIN = 0.1  # of the frame; a cell's edge is computed from the pixels around it too
MIN_PUBLIC_SHARE = 0.25  # of the cells; fewer may not be enough to know the view again


def reference_key(camera: CameraConfig) -> str:
    """A reference holds while this stays the same. A checksum, because a path may hold a secret."""
    assert camera.tamper
    stream = zlib.crc32(os.fsencode(without_login(camera.url)))
    return f"{stream} {camera.rotate} {camera.tamper.view}"


def folder_of(config: Config) -> Path:
    return config.agent.own_folder / "tamper"


def delete_unused_references(config: Config) -> None:
    """Those of cameras that are removed, or have no `tamper`. A disabled camera keeps its own."""
    folder = folder_of(config)
    used = {ReferenceFile(folder, name).path.stem for name, c in config.cameras.items() if c.tamper}
    try:
        for file in [file for file in folder.glob("*.*") if file.stem not in used]:
            file.unlink(missing_ok=True)
    except OSError as error:
        log = structlog.get_logger().bind(folder=str(folder))
        log.warning("cannot delete the stored view of a removed camera", reason=error.strerror)


class ReferenceFile:
    """A failure is logged, and the check goes on with what it has in memory."""

    def __init__(self, folder: Path, camera: str) -> None:
        self.path = folder / f"{hashlib.sha256(camera.encode()).hexdigest()[:32]}.json"
        self._log = structlog.get_logger().bind(camera=camera, file=str(self.path))
        self._is_newer = False

    def load(self, camera: CameraConfig) -> Reference | None:
        try:
            with self.path.open("rb") as file:
                stored = orjson.loads(file.read(MAX_BYTES))
            self._is_newer = stored["version"] > VERSION
            if self._is_newer:
                raise ValueError("it is from a newer release, and is left as it is")
            if stored["view"] != reference_key(camera) or stored["edges"] is None:
                return None
            pairs = np.frombuffer(base64.b64decode(stored["edges"]), np.int8)
            edges = (pairs.astype(np.float32) / SCALE).view(np.complex64).reshape(ROWS, COLUMNS)
            detail, brightness = float(stored["detail"]), float(stored["brightness"])
            seconds = max(0.0, float(stored["seconds"]))
            return Reference(edges, detail, brightness, seconds, bool(stored["has_faded"]))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError, KeyError) as error:
            self._log.warning(
                "cannot read the stored view, so it is learnt again", reason=str(error)
            )
            return None

    def save(self, camera: CameraConfig, reference: Reference) -> None:
        if self._is_newer:
            return
        edges = _without_private_areas(reference.edges, camera)
        if edges is None:
            self._log.warning("the view is not stored, as privacy areas hide most of it")
        stored = {
            "version": VERSION,
            "view": reference_key(camera),
            "detail": round(reference.detail, 1),
            "brightness": round(reference.brightness, 1),
            "seconds": math.floor(reference.seconds),
            "has_faded": reference.has_faded,
            "edges": None if edges is None else _packed(edges),
        }
        try:
            with locked(self.path.parent):
                replace_file(self.path, orjson.dumps(stored))
        except OSError as error:
            self._log.warning("cannot store the view for the next start", reason=error.strerror)


def _packed(edges: Edges) -> str:
    pairs = np.stack([edges.real, edges.imag], axis=-1)
    return base64.b64encode(np.rint(pairs * SCALE).astype(np.int8).tobytes()).decode()


def _without_private_areas(edges: Edges, camera: CameraConfig) -> Edges | None:
    left, top, right, bottom = watched_area(camera.rotate)
    is_public = np.ones(edges.shape, bool)
    for area in camera.privacy.areas.values():
        for row, column in np.argwhere(is_public).tolist():
            x = left + (column + 0.5) * (right - left) / COLUMNS
            y = top + (row + 0.5) * (bottom - top) / ROWS
            is_public[row, column] = _core.distance_outside(area.points, x, y, 1) > PRIVACY_MARGIN
    return edges * is_public if is_public.mean() >= MIN_PUBLIC_SHARE else None
