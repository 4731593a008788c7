"""The decision, on made-up pictures. benchmarks/tamper.py has real footage."""

import av
import cv2
import numpy as np
import pytest

from falconet.analytics.tamper import TamperDetector
from falconet.analytics.tamper_picture import TamperPicture, watched_area
from falconet.config.scene import DAY
from falconet.preprocess import Frame
from rig.media import write_video
from rig.views import COVER, OTHER, VIEW, WIDTH, noisy, with_clock

AFTER = 5
ACROSS = np.linspace(0, 1, WIDTH)


class Camera:
    def __init__(self, first=VIEW, rotate=0):
        self.detector, self.now, self.rotate = TamperDetector(), 0, rotate
        self.show(first, 4)

    def show(self, *pictures_and_seconds, step=1):
        """The kind after each picture. A picture may be a function of the seconds so far."""
        kinds = []
        for picture, seconds in zip(*[iter(pictures_and_seconds)] * 2, strict=True):
            for second in range(0, seconds, step):
                self.now += step
                pixels = noisy(picture(second) if callable(picture) else picture, self.now)
                frame = Frame.gray(with_clock(pixels, self.now), rotation=self.rotate)
                seen = TamperPicture(frame, watched_area(self.rotate))
                self.detector.update(seen, self.now, self.now, AFTER)
                kinds.append(self.detector.kind)
        return kinds


def dusk(second):
    return VIEW * 0.85**second


@pytest.mark.parametrize("rotate", [0, 90])
@pytest.mark.parametrize(
    ("kind", "picture"),
    [
        ("covered", COVER),
        ("covered", np.where(ACROSS < 0.95, COVER, VIEW)),
        ("black", VIEW * 0 + 8),
        ("turned", OTHER),
        ("turned", np.roll(VIEW, WIDTH // 6, 1)),
    ],
)
def test_tampering_is_found_after_its_time_and_ends_when_the_view_is_back(kind, picture, rotate):
    camera = Camera(rotate=rotate)
    assert camera.show(picture, AFTER + 1) == [None] * AFTER + [kind]
    assert set(camera.show(VIEW, 2, picture, 2, VIEW, AFTER)) == {kind}
    assert camera.show(VIEW, 1) == [None]


@pytest.mark.parametrize(
    "picture",
    [
        pytest.param(np.where(ACROSS < 0.5, 255 - VIEW, VIEW) * (1.2 - ACROSS), id="infrared"),
        pytest.param(VIEW * 0.1, id="lights off"),
        pytest.param(VIEW * 2.5, id="exposure"),
        pytest.param(np.where(ACROSS < 0.6, OTHER, VIEW), id="parked bus"),
        pytest.param(lambda second: np.roll(OTHER, 40 * second, 1), id="passing train"),
        pytest.param(lambda second: COVER if second % 6 < 4 else VIEW, id="people pass close"),
        pytest.param(lambda second: np.roll(VIEW, (-1) ** second * 6, 1), id="wind"),
    ],
)
def test_a_harmless_change_is_not_tampering(picture):
    assert set(Camera().show(picture, 3 * AFTER)) == {None}


def test_night_is_not_tampering_even_after_headlights_but_a_cover_the_next_day_is():
    camera = Camera()
    assert set(camera.show(dusk, 45, VIEW, 5, VIEW * 0, 10, VIEW, 35)) == {None}
    assert camera.show(VIEW * 0, AFTER + 1)[-1] == "black"


def test_a_night_that_does_not_end_is_reported():
    camera = Camera()
    camera.show(dusk, 45)
    kinds = camera.show(VIEW * 0, DAY + 4 * 3600, step=3600)
    assert (set(kinds[:23]), kinds[-1]) == ({None}, "black")


def test_a_cover_that_slides_in_slowly_is_not_nightfall():
    kinds = Camera().show(lambda second: np.where(second / 30 + 0.6 > ACROSS, 8, VIEW), 25)
    assert kinds[-1] == "black"


def test_a_camera_that_is_turned_in_small_steps_is_found():
    assert Camera().show(lambda second: np.roll(VIEW, second, 1), 60)[-1] == "turned"


def test_a_cover_at_the_start_does_not_become_the_view():
    camera = Camera(COVER)
    assert (camera.show(COVER, AFTER)[-1], camera.detector.reference) == ("covered", None)
    kinds = camera.show(VIEW, 2 * AFTER)
    assert (set(kinds), kinds[-1]) == ({"covered", None}, None)
    assert camera.show(OTHER, AFTER + 1)[-1] == "turned"


def test_a_drop_keeps_the_view_and_its_length_proves_nothing():
    camera = Camera()
    camera.show(OTHER, 3)
    camera.detector.interrupt()
    camera.now += 3600
    assert camera.show(OTHER, AFTER + 1) == [None] * AFTER + ["turned"]


def kinds_in(path):
    """With a check about every second."""
    detector, keyframes, kinds = TamperDetector(), 0, []
    with av.open(path) as video:
        step = round(video.streams.video[0].average_rate)
        for number, frame in enumerate(video.decode(video=0)):
            keyframes += frame.key_frame
            if number % step == 0:
                picture = TamperPicture(
                    Frame.gray(frame.to_ndarray(format="gray")), watched_area(0)
                )
                detector.update(picture, number / step, keyframes, AFTER)
                kinds.append(detector.kind)
    return kinds


@pytest.mark.parametrize(("noise", "kinds"), [(0, {None, "frozen"}), (0.5, {None})])
def test_a_frozen_picture_with_a_clock_differs_from_a_still_scene(tmp_path, noise, kinds):
    """In the still scene too, the encoder repeats each keyframe for longer than `after`."""
    pictures = [with_clock(noisy(VIEW, n, noise), n // 2) for n in range(120)]
    pictures = [cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB) for picture in pictures]
    options = {"qp": "38", "g": "16", "preset": "veryfast"}
    found = kinds_in(write_video(tmp_path / "v.mp4", pictures, rate=2, options=options))
    assert set(found) == kinds


def test_real_footage_of_bare_asphalt_is_not_a_cover(data):
    assert set(kinds_in(data / "clips/car-detection.mp4")) == {None}
