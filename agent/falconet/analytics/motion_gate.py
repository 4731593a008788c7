"""Motion detection: a frame is analysed only if it shows motion, or `look_every` has passed.

A frame is compared with the last frame that showed motion, not with the previous frame or a running
mean. So slow movement adds up until it is detected, and an object that stops is still at once.
"""

import math
from typing import Self

from falconet import _core
from falconet.analytics.motion_map import Luma, LumaGrid
from falconet.config.camera import CameraConfig
from falconet.preprocess import Frame

SETTLE_SECONDS = 0.25


class MotionGate:
    """Only the camera's thread may call its methods."""

    def __init__(self, camera: CameraConfig) -> None:
        assert camera.motion
        self.is_moving = True
        self.is_still = False
        self.allows_keyframe_only = camera.motion.doze
        self._config = camera.motion
        self._grid = LumaGrid(camera.crop, camera.motion)
        self._linger = max(camera.motion.linger, _time_to_settle(camera))
        self._reference: Luma | None = None
        self._last_motion = self._last_analysed = -math.inf

    @classmethod
    def of(cls, camera: CameraConfig) -> Self | None:
        return cls(camera) if camera.motion else None

    def detects_motion(self, frame: Frame) -> bool:
        return self._differs(self._grid.luma(frame))

    def is_due(self, scene_time: float) -> bool:
        return scene_time - self._last_analysed >= self._config.look_every

    def accepts(self, frame: Frame, scene_time: float, next_time: float) -> bool:
        self.is_moving = self._differs(luma := self._grid.luma(frame))
        if self.is_moving:
            self._reference, self._last_motion = luma, scene_time
        # The first still frame is analysed too: a slow camera may have sent none since the motion.
        accepted = self.is_moving or not self.is_still or self.is_due(next_time)
        self.is_still = scene_time - self._last_motion >= self._linger
        if accepted:
            self._last_analysed = scene_time
        return accepted

    def _differs(self, luma: Luma) -> bool:
        if self._reference is None:
            return True
        changed = _core.changed_squares(
            luma, self._reference, self._grid.watched, self._config.threshold
        )
        return changed > self._config.min_area * luma.size


def _time_to_settle(camera: CameraConfig) -> float:
    """Seconds until the tracker has ended the tracks of objects that left, and their visits."""
    if not camera.tracking:
        return 0.0
    return camera.tracking.lost_after + SETTLE_SECONDS
