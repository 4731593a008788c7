"""`regions: auto` on drawn scenes, with a detector that sees all that is large enough."""

import itertools
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

from falconet.analytics.events import SceneInput
from falconet.analytics.scene import Scene
from falconet.config.camera import CameraConfig
from falconet.config.load import from_flags
from falconet.errors import ConfigError
from falconet.inference.result import InferenceResult
from falconet.pipeline.region_choice import contains, overlap
from falconet.pipeline.region_merge import merge_regions
from falconet.pipeline.regions import RegionFinder
from falconet.preprocess import Frame
from falconet.video.metadata import CapturedFrame, FrameMeta

WIDTH, HEIGHT, INPUT = 1280, 720, 160  # so the whole frame is shrunk to an eighth
WHOLE = [0, 0, WIDTH, HEIGHT]
EVERYWHERE = {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}


def config(**keys):
    return from_flags(CameraConfig, {"url": "a.mp4", "regions": "auto"} | keys)


def person(x, y):
    """Too small for the whole frame."""
    return [x, y, x + 20, y + 50]


class DrawnCamera:
    """It stands for the camera loop, the device's lease and the main stream."""

    family = SimpleNamespace(probe=SimpleNamespace(size=(INPUT, INPUT)), max_results=100)
    smallest = 10  # pixels of the input

    def __init__(self, rate=10, shrink=1, pixel_aspect=1.0, **keys):
        self.finder = RegionFinder(camera := config(**keys))
        self.scene = Scene("cam", itertools.count(1))
        self.scene.configure(self.scene.prepare(camera))
        self.results, self.events, self.decoded = [], [], set()
        self.is_blind, self.has_main = False, True
        self._rate, self._shrink, self._aspect = rate, shrink, pixel_aspect
        self._numbers = itertools.count()

    def run(self, rois):
        return [InferenceResult({"detections": self._detect(roi)}, None, 0, True) for roi in rois]

    def _detect(self, roi):
        region = list(roi.box or WHOLE)
        reduction = max(max(roi.size) / INPUT, WIDTH / roi.frame.resolution[0])
        boxes = [np.clip(b, region[:2] * 2, region[2:] * 2).tolist() for b in self._objects]
        return [
            {"label": "a", "score": 0.9, "box": [x1, y1, x2, y2]}
            for x1, y1, x2, y2 in boxes
            if math.sqrt((x2 - x1) * (y2 - y1)) >= self.smallest * reduction and not self.is_blind
        ]

    def decode(self):
        self.decoded.add(self._number)
        return self._full if self.has_main else None

    def infer(self, objects, others=(), painted=None, light=60):
        """`others` are drawn but are no objects. `painted` is drawn instead of the objects."""
        picture = np.full((HEIGHT, WIDTH), light, np.uint8)
        for x1, y1, x2, y2 in [*(objects if painted is None else painted), *others]:
            picture[y1:y2, x1:x2] = light + 120
        self._objects, self._number = objects, (number := next(self._numbers))
        self._full = frame = Frame.gray(picture).with_pixel_aspect(self._aspect)
        if (step := self._shrink) > 1:
            frame = Frame.gray(picture[::step, ::step].copy()).with_size(WIDTH, HEIGHT)
        meta = FrameMeta(number, None, None, WIDTH, HEIGHT, 0, 0, number / self._rate)
        captured = CapturedFrame(frame, meta, main=self if step > 1 else None)
        tracks = [track.box for track in self.scene.predict("m", meta.scene_time)]
        plan = self.finder.plan(self, captured, tracks)
        assert self.finder.plan(self, captured, tracks) is plan
        return self.finder.infer(self, captured, plan)

    def finish(self, result):
        def given(detections):
            meta = result.plan.meta
            return SceneInput("m", meta.scene_time, "", meta.number, WIDTH, HEIGHT, detections)

        fields = self.finder.complete(result, lambda found: self.scene.filter(given(found)))
        fields["detections"] = self.scene.track(given(fields["detections"]))
        self.events += self.scene.apply_rules("m", fields["detections"]).events
        self.results.append(fields)
        return fields

    def show(self, *objects, **more):
        return self.finish(self.infer(objects, **more))


def boxes(result):
    return sorted(detection["box"] for detection in result["detections"])


def inferences(results):
    return sum(len(result["regions"]) for result in results) / len(results)


def pacing(n, y=600):
    return person(100 + 4 * abs(n % 100 - 50), y)


@pytest.mark.parametrize("keys", [{}, {"track": True}, {"rate": 2}, {"pixel_aspect": 2.0}])
def test_distant_walkers_are_found_in_as_few_regions_as_will_do(keys):
    camera = DrawnCamera(**keys)
    assert camera.show() == {"detections": [], "regions": [WHOLE]}
    for n in range(40):
        walkers = [person(100 + 4 * n, 100), person(140 + 4 * n, 130), person(1100 - 4 * n, 600)]
        result = camera.show(*walkers)
        assert boxes(result) == walkers
        assert not any("from_frame" in detection for detection in result["detections"])
        close = [region for region in result["regions"] if region != WHOLE]
        assert len(close) == 2
        for x1, y1, x2, y2 in close:
            assert (x2 - x1) * keys.get("pixel_aspect", 1) == pytest.approx(y2 - y1, abs=2)
    looks = sum(WHOLE in result["regions"] for result in camera.results)
    assert looks == 1 + 40 // (2 * keys.get("rate", 10))


def test_the_budget_holds_and_the_regions_stay_in_the_crop_whatever_moves():
    rng = random.Random(0)
    for budget, crop in (2, [0, 0, 1, 1]), (5, [0.25, 0.5, 1, 0.6]), (3, [0.5, 0.5, 0.51, 0.51]):
        camera = DrawnCamera(regions={"budget": budget}, crop=crop, track=True)
        area = np.multiply(crop, WHOLE[2:] * 2).round()
        for _ in range(30):
            places = [(rng.randrange(1200), rng.randrange(700)) for _ in range(rng.randrange(12))]
            objects = [[x, y, x + rng.choice([20, 300]), y + 50] for x, y in places]
            regions = camera.show(*objects)["regions"]
            assert 1 <= len(regions) <= budget
            assert all(contains(area, region) for region in regions)


def test_a_near_object_gets_the_whole_frame_and_comes_out_once_beside_a_distant_one():
    camera = DrawnCamera(track=True)
    for n in range(20):
        near = [200 + 8 * n, 100, 600 + 8 * n, 700]
        assert camera.show(near)["regions"] == [WHOLE]
    for n in range(20, 40):
        near, far = [200 + 8 * n, 100, 600 + 8 * n, 700], person(620 + 8 * n, 300)
        result = camera.show(near, far)
        assert (boxes(result), len(result["regions"])) == ([near, far], 2)


def test_a_large_object_of_which_only_a_part_shows_motion_is_not_cut():
    camera, lorry = DrawnCamera(), [300, 200, 1000, 600]
    camera.show()
    assert boxes(result := camera.show(lorry, painted=[person(600, 400)])) == [lorry]
    assert result["regions"][1:] == [WHOLE]


def test_a_near_person_who_stands_and_waves_takes_one_inference():
    camera, near = DrawnCamera(), [400, 100, 700, 700]
    for n in range(30):
        result = camera.show(
            near, painted=[[400, 200, 700, 700], [500, 120, 530, 150 + n % 2 * 30]]
        )
        assert (boxes(result), result["regions"]) == ([near], [WHOLE])


def test_an_unknown_object_on_a_border_is_left_out_until_a_region_holds_it():
    camera, standing = DrawnCamera(), [500, 300, 540, 350]
    camera.show(standing)
    first = camera.show(person(430, 300), standing)
    assert overlap(first["regions"][0], standing)
    assert boxes(first) == [person(430, 300)]
    assert boxes(camera.show(person(426, 300), standing)) == [person(426, 300), standing]


@pytest.mark.parametrize("keys", [{}, {"zones": {"all": EVERYWHERE}}])
@pytest.mark.parametrize("in_flight", [1, 4])
def test_what_stands_still_stays_in_every_result_and_says_when_it_was_detected(keys, in_flight):
    camera, parked, waiting = DrawnCamera(rate=5, **keys), person(1100, 100), []
    camera.show()
    for n in range(1, 150):
        waiting.append(camera.infer([pacing(n), parked]))
        if len(waiting) == in_flight:
            camera.finish(waiting.pop(0))
    last_fresh, fresh = None, 0
    for number, result in enumerate(camera.results[1:], 1):
        assert boxes(result) == [pacing(number), parked]
        (found,) = (d for d in result["detections"] if d["box"] == parked)
        if any(r != WHOLE and contains(r, parked) for r in result["regions"]):
            last_fresh, fresh = number, fresh + 1
        assert found.get("from_frame") == (None if last_fresh == number else last_fresh)
    assert 5 < fresh < 30
    assert last_fresh > 60
    assert [event["type"] for event in camera.events] == ["entered"] * (2 if keys else 0)
    assert boxes(camera.show(pacing(150))) == [pacing(150)]


def test_a_still_object_outlasts_a_few_misses_but_not_many():
    camera, parked = DrawnCamera(), person(1100, 100)
    camera.show()
    for _ in range(25):
        camera.show(parked)
    camera.is_blind = True
    results = [camera.show(parked) for _ in range(30)]
    looked = [any(r != WHOLE for r in result["regions"]) for result in results]
    last = looked.index(True) + 3
    assert [boxes(result) for result in results] == [[parked]] * last + [[]] * (30 - last)


def test_a_still_object_is_checked_even_if_moving_ones_always_fill_the_budget():
    """Here the object goes, but the picture stays the same, as with a dark car at night."""
    camera, parked = DrawnCamera(rate=1, regions={"budget": 2}), person(1100, 600)
    camera.show()
    for _ in range(4):
        camera.show(parked)
    for n in range(45):
        result = camera.show(person(330 - 6 * n, 20), person(800 - 6 * n, 20), others=[parked])
        assert len(result["regions"]) <= 2
    assert parked in boxes(camera.results[5])
    assert parked not in boxes(result)


def test_the_outermost_objects_of_a_large_region_do_not_count_as_cut():
    camera = DrawnCamera(regions={"budget": 2})
    camera.family = SimpleNamespace(probe=SimpleNamespace(size=(320, 320)), max_results=100)
    camera.smallest = 1
    camera.show()
    for n in range(1, 15):
        places = (100 + 4 * n, 100), (660 + 4 * n, 100), (1250, 600 + 4 * n)
        birds = [[x, y, x + 16, y + 16] for x, y in places]
        assert boxes(camera.show(*birds)) == birds


def test_a_rough_box_from_the_whole_frame_gives_way_to_a_closer_region():
    whole, close = (0, 0, WIDTH, HEIGHT), (100, 100, 300, 300)
    sharp, rough, two_in_one, elsewhere, large = (
        {"label": "a", "score": score, "box": box}
        for score, box in [
            (0.6, person(150, 150)),
            (0.9, [145, 145, 175, 205]),
            (0.5, [160, 140, 200, 230]),
            (0.4, person(600, 150)),
            (0.3, [120, 120, 280, 280]),
        ]
    )
    found = [rough, two_in_one, elsewhere, large], [sharp]
    assert merge_regions([whole, close], found, whole, []) == ([sharp, elsewhere, large], [])


def test_a_large_still_object_is_not_doubled_by_a_region_that_cuts_it():
    camera, lorry = DrawnCamera(), [330, 200, 900, 700]
    for n in range(70):
        assert boxes(camera.show(pacing(n), lorry)) == [pacing(n), lorry][not n :]
    assert any(overlap(r, lorry) for one in camera.results for r in one["regions"] if r != WHOLE)


def test_after_a_change_of_light_the_whole_frame_is_analysed_and_a_still_object_is_found_again():
    camera, parked = DrawnCamera(), person(1100, 100)
    camera.show()
    for _ in range(10):
        camera.show(parked)
    camera.is_blind = True
    result = camera.show(parked, light=120)
    assert (result["regions"][0], result["detections"]) == (WHOLE, [])
    camera.is_blind = False
    assert boxes(camera.show(parked, light=120)) == [parked]


def test_rain_gets_the_whole_frame_and_a_known_walker_keeps_a_region():
    camera, rng = DrawnCamera(), random.Random(0)

    def rain():
        places = [(rng.randrange(1200), rng.randrange(500)) for _ in range(30)]
        return [[x, y, x + 8, y + 30] for x, y in places]

    camera.show()
    assert [camera.show(others=rain())["regions"] for _ in range(5)] == [[WHOLE]] * 5
    camera.show()
    camera.show(pacing(0))
    for n in range(1, 10):
        result = camera.show(pacing(n), others=rain())
        assert (boxes(result), result["regions"][0]) == ([pacing(n)], WHOLE)


def test_a_clock_is_learnt_and_a_masked_one_never_gets_a_region():
    clock = {"points": [[0.8, 0], [1, 0], [1, 0.2], [0.8, 0.2]]}
    plain, masked = DrawnCamera(), DrawnCamera(motion={"masks": {"clock": clock}})
    for n, camera in itertools.product(range(100), (plain, masked)):
        camera.show(pacing(n), others=[[1200, 20, 1230, 50]] * (n % 2))
    assert inferences(plain.results[1:40]) >= 2
    assert inferences(plain.results[60:]) <= 1.1
    assert inferences(masked.results) <= 1.05


@pytest.mark.parametrize("step", [8, 70])
@pytest.mark.parametrize("in_flight", [1, 4])
def test_steady_traffic_is_not_learnt_as_constant_motion(step, in_flight):
    """Every 2.5 s, a car comes into view at the same place."""
    camera, waiting, shown = DrawnCamera(rate=4), [], [[]]
    camera.show()
    for n in range(60):
        x = 100 + n % 10 * step
        shown.append([[x, 300, x + 50, 320]] if n % 10 < 8 else [])
        waiting.append(camera.infer(shown[-1]))
        if len(waiting) == in_flight:
            camera.finish(waiting.pop(0))
    assert [boxes(result) for result in camera.results] == shown[: len(camera.results)]


def test_what_a_filter_drops_keeps_no_region():
    camera, parked = DrawnCamera(filters={"labels": "b"}), person(1100, 100)
    camera.show()
    assert camera.show(parked)["regions"] != [WHOLE]
    assert [camera.show(parked) for _ in range(30)] == [{"detections": [], "regions": [WHOLE]}] * 30


def test_tiles_run_only_with_the_regular_look_and_find_what_never_moved():
    camera, parked = DrawnCamera(tiles="4x3"), person(1100, 100)
    assert all(boxes(camera.show(parked)) == [parked] for _ in range(41))
    with_tiles = [n for n, result in enumerate(camera.results) if len(result["regions"]) > 12]
    assert with_tiles == [0, 20, 40]


def test_the_main_stream_is_decoded_only_for_what_the_substream_shows_too_small():
    camera = DrawnCamera(shrink=4)
    for n in range(30):
        near = [200 + 8 * n, 100, 300 + 8 * n, 300]
        assert boxes(camera.show(near)) == [near]
    camera.show()
    assert not camera.decoded - {0}
    for n in range(31, 50):
        assert boxes(camera.show(pacing(n))) == [pacing(n)]
    assert camera.decoded >= set(range(31, 50))
    camera.has_main = False
    assert boxes(camera.show(pacing(50))) == []

    camera = DrawnCamera(shrink=4)
    for n in range(100):
        camera.show(others=[[1200, 20, 1230, 50]] * (n % 2))
    assert sorted(camera.decoded) == pytest.approx([1, 21, 41], abs=1)


def test_the_key_and_what_a_change_of_the_config_keeps():
    assert config(regions="Auto").regions == config(regions=True).regions
    assert RegionFinder.of(config(regions="off")) is None
    finder = RegionFinder.of(config())
    assert RegionFinder.of(config(zones={"all": EVERYWHERE}, fps=3), finder) is finder
    assert RegionFinder.of(config(crop=[0, 0, 0.5, 1]), finder) not in (finder, None)
    assert RegionFinder.of(config(regions=False), finder) is None
    for value, message in ("3x2", "must be auto"), ({"budget": 1}, "budget"), (4, "regions"):
        with pytest.raises(ConfigError, match=message):
            config(regions=value)
