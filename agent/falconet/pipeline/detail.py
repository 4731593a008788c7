"""Whether a substream's frame has enough pixels for a model or a picture.

If it has not, the main stream is decoded, which costs every frame since its last keyframe.
"""

import math
import time

import numpy as np
import structlog

from falconet.families.base import ImageFamily
from falconet.families.inputs import Roi
from falconet.inference.client import ModelClient
from falconet.inference.scheduler import Cancel, Requester
from falconet.pipeline.tiling import Tiling
from falconet.preprocess import Frame, crop_size

# How many times the substream's pixels may be enlarged, before the main stream is used instead.
MAX_ENLARGEMENT = 1.1
# These two need detail on every frame, which costs the whole main stream. A 640x360 substream
# still serves a first model that stretches it to 640x640, and a viewer of 960x540.
MAX_FIRST_STAGE_ENLARGEMENT = 1.4
MAX_VIEWER_ENLARGEMENT = 1.6
VIEWER_SECONDS = 2.0


def is_reduced(frame: Frame) -> bool:
    """Whether its planes have fewer pixels than the picture that they stand for."""
    width, height = frame.resolution
    return width < frame.width or height < frame.height


def picture_enlargement(frame: Frame, longest: int) -> float:
    """For a drawn picture with this longest side, which is never larger than the frame."""
    width, height = crop_size(frame)
    scale = min(1, longest / max(width, height))
    return _enlargement(frame, scale * width / frame.width, scale * height / frame.height)


def model_enlargement(client: ModelClient, roi: Roi) -> float | None:
    """None if it is not known: the model is not loaded, or its family has no `Preprocessor`."""
    family = next((replica.family for replica in client.serving.copy()), None)
    if not isinstance(family, ImageFamily):
        return None
    try:
        placement = family.preprocessor(roi).placement(roi.frame, roi.quad or roi.box)
    except Exception:  # a plugin's; the inference meets the same error, and reports it
        return None
    left, top, right, bottom = placement.window
    corner, *ends = placement.points_to_source([(left, top), (right, top), (left, bottom)])
    across, down = (max(1e-6, float(np.hypot(*(end - corner)))) for end in ends)
    return _enlargement(roi.frame, (right - left) / across, (bottom - top) / down)


def wait_for_model(client: ModelClient, requester: Requester, cancel: Cancel | None = None) -> None:
    """For `--once`, where the choice of stream must not depend on how soon a model loads."""
    if client.identity is None and (lease := client.acquire(requester, cancel=cancel)):
        with lease:
            pass


def _enlargement(frame: Frame, across: float, down: float) -> float:
    """The mean of both directions, for these scales of the frame. It counts only as far as the
    main stream has more pixels."""
    width, height = frame.resolution
    most = frame.width * frame.height / (width * height)
    return math.sqrt(most * min(1, across * down))


class FirstStageDetail:
    """Which stream one of a camera's models gets. `crop` and `tiles` are there to give a model
    more pixels, so they get the main stream if they need it. A whole frame never does."""

    def __init__(
        self, camera: str, model: str, client: ModelClient, tiling: Tiling, regions: bool = False
    ) -> None:
        self._log = structlog.get_logger().bind(camera=camera, model=model)
        self._client = client
        self._tiling = tiling
        self._has_regions = regions
        self._decided_for: tuple[object, ...] = ()
        self._needs_main = False

    def needs_main(self, frame: Frame) -> bool:
        identity = self._client.identity
        # `regions` makes this choice for each region, but only a detector has regions.
        if identity is None or (self._has_regions and identity.kind == "detections"):
            return False
        if (case := (identity, frame.width, frame.height, frame.resolution)) != self._decided_for:
            self._decided_for = case
            self._needs_main = self._decide(frame, identity.kind == "detections")
        return self._needs_main

    def _decide(self, frame: Frame, takes_tiles: bool) -> bool:
        box = self._tiling.boxes(frame.width, frame.height)[-1 if takes_tiles else 0]
        is_whole = box == (0, 0, frame.width, frame.height)
        factor = model_enlargement(self._client, Roi(frame, None if is_whole else box))
        if factor is None or factor <= MAX_FIRST_STAGE_ENLARGEMENT:
            return False
        if is_whole:
            text = "the substream is too small for the model, which may miss small objects"
        else:
            text = "the substream is too small for crop or tiles, so the main stream is decoded"
        size = "{}x{}".format(*frame.resolution)
        self._log.warning(text, substream=size, enlargement=round(factor, 1))
        return not is_whole


class ViewerDetail:
    """Only one camera at a time has its main stream decoded for the web page: the one that is
    shown largest. The caller holds a lock."""

    def __init__(self) -> None:
        self._camera: str | None = None
        self._size = 0
        self._until = 0.0

    def grants(self, camera: str, frame: Frame, size: int) -> bool:
        if picture_enlargement(frame, size) <= MAX_VIEWER_ENLARGEMENT:
            return False
        if (now := time.monotonic()) >= self._until or size > self._size:
            self._camera, self._size = camera, size
        if (camera, size) == (self._camera, self._size):
            self._until = now + VIEWER_SECONDS
        return camera == self._camera
