"""`regions: auto`: a detector looks closer where things move or are tracked.

A frame takes three steps. The regions are chosen (region_choice.py) from motion, from the tracks'
predicted places and from the latest detections. They are inferred, which may overlap with other
frames. Then, in frame order, their detections are merged (region_merge.py), and those of objects
that stand still elsewhere are added (known_objects.py).
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from falconet import _core
from falconet.analytics.motion_map import ConstantMotion, Luma, LumaGrid, MotionMap
from falconet.config.camera import CameraConfig
from falconet.config.scene import MotionConfig
from falconet.families.inputs import Box, Roi
from falconet.inference.client import SlotLease
from falconet.inference.result import InferenceResult
from falconet.payloads import Payload
from falconet.pipeline.known_objects import AnalysedRegion, KnownObject, KnownObjects
from falconet.pipeline.region_choice import MIN_GAIN, RegionGeometry, Target, clipped, overlap
from falconet.pipeline.region_merge import SAME_OBJECT_IOU, best_first, merge_regions
from falconet.pipeline.tile_merge import Detection, is_cut
from falconet.pipeline.tiling import Tiling
from falconet.preprocess import Frame
from falconet.video.metadata import CapturedFrame, FrameMeta

MAX_NEW_MOTION = 16  # areas of motion on no known object; more than this is rain, snow or noise
MAX_PIECES = 64
MAX_IN_FLIGHT = 16  # frames whose new motion is remembered until their results are known
CLOCK_STEP = 1.0  # seconds; a scene time that goes back further belongs to a new source
MAX_CHECK_DELAY = 30.0  # seconds that the check of a still object waits for room in the budget
LARGE_PIECE = 96  # pixels of the model's input; the whole frame will show the rest of this object
SUBSTREAM_SIZE = 20  # an object of this size in the substream's pixels needs no more detail


@dataclass
class RegionPlan:
    """The regions of one frame. The whole frame, if it is among them, is first."""

    meta: FrameMeta
    geometry: RegionGeometry
    luma: Luma
    motion: Sequence[Box]
    regions: list[Box]
    substream_scale: float
    """The frame's size over that of its planes: 1 without a substream."""
    has_main_stream: bool
    detailed: set[Box] = field(default_factory=set)
    """The regions that are worth decoding the main stream."""
    checked: list[KnownObject] = field(default_factory=list)

    def add_detail(self, regions: Sequence[Box], targets: Sequence[Target]) -> bool:
        """Marks the regions in which the substream shows one of these targets too small."""
        if not self.has_main_stream:
            return False
        scale = self.substream_scale
        wanted = [
            region
            for region in regions
            if scale > MIN_GAIN * max(self.geometry.reduction(region), 1)
            and any(t.size < SUBSTREAM_SIZE * scale and overlap(region, t.box) for t in targets)
        ]
        self.detailed.update(wanted)
        return bool(wanted)

    def analysed(self, region: Box) -> AnalysedRegion:
        least = 1 if region in self.detailed else self.substream_scale
        return AnalysedRegion(region, max(self.geometry.reduction(region), least))


@dataclass(frozen=True, slots=True, kw_only=True)
class RegionsResult(InferenceResult):
    plan: RegionPlan
    regions: Sequence[Box]
    found: Sequence[Sequence[Detection]]
    """The detections of each region."""
    max_results: int


class RegionFinder:
    """For one model on one camera. Any thread may use it."""

    def __init__(self, camera: CameraConfig) -> None:
        assert camera.regions
        self._keys = _keys_of(camera)
        self._config = camera.regions
        self._tiling = Tiling.of(camera)
        self._blurs = bool(camera.privacy.blur)
        """Then no part of a frame may go unseen."""
        self._motion_config = camera.motion or MotionConfig()
        self._grid = LumaGrid(camera.crop, self._motion_config)
        self._lock = threading.Lock()
        self._cached_layout: tuple[object, RegionGeometry, list[Box]] | None = None
        self._latest: RegionPlan | None = None
        self._reset((0, 0, 1, 1))

    def _reset(self, whole: Box) -> None:
        self._motion = MotionMap(self._grid, self._motion_config)
        self._constant = ConstantMotion(whole)
        self._known = KnownObjects(whole, self._motion_config.threshold)
        self._pieces: list[Box] = []
        """Around the objects that the border of a region has cut in the latest result."""
        self._in_flight: deque[tuple[float, list[Target]]] = deque(maxlen=MAX_IN_FLIGHT)
        """Each frame's time and new motion. An object that stops there is not yet known."""
        self._last_whole = self._last_new_detail = -math.inf

    @classmethod
    def of(cls, camera: CameraConfig, before: Self | None = None) -> Self | None:
        """`before` is kept, with what it knows, unless a key that it depends on has changed."""
        if before and before._keys == _keys_of(camera):
            return before
        return cls(camera) if camera.regions else None

    def plan(self, lease: SlotLease, captured: CapturedFrame, tracks: Sequence[Box]) -> RegionPlan:
        """A second attempt at the latest frame gets the same plan."""
        frame, meta = captured.frame, captured.meta
        geometry, tiles = self._layout(lease, frame)
        whole, luma = geometry.whole, self._grid.luma(frame)
        scale = math.sqrt(frame.width * frame.height / math.prod(frame.resolution))
        with self._lock:
            latest = self._latest
            if latest and latest.meta is meta:
                return latest
            is_earlier = latest and meta.scene_time < latest.meta.scene_time - CLOCK_STEP
            if not latest or is_earlier or latest.geometry.whole != whole:
                self._reset(whole)
                tracks = ()
            motion = self._motion.update(luma, whole, meta.scene_time)
            self._latest = plan = RegionPlan(
                meta, geometry, luma, motion or (), [], scale, bool(captured.main)
            )
            self._choose(plan, tracks, tiles, is_motion_known=motion is not None)
        return plan

    def infer(self, lease: SlotLease, captured: CapturedFrame, plan: RegionPlan) -> RegionsResult:
        """All regions go to the lease's device, so a result still names one device."""
        regions, whole = list(plan.regions), plan.geometry.whole
        if plan.detailed and captured.detailed() is captured.frame:
            plan.detailed.clear()  # the main stream has failed
        results = lease.run([_roi(captured, plan, region) for region in regions])
        found = [result.fields["detections"] for result in results]
        if whole not in regions and len(regions) < self._config.budget and _cuts_large(plan, found):
            regions.append(whole)
            results += lease.run([_roi(captured, plan, whole)])
            found.append(results[-1].fields["detections"])
        return RegionsResult(
            results[0].fields,
            results[0].identity,
            sum(result.seconds for result in results),
            all(result.finite for result in results),
            plan=plan,
            regions=regions,
            found=found,
            max_results=lease.family.max_results,
        )

    def complete(
        self, result: RegionsResult, keep: Callable[[list[Detection]], list[Any]]
    ) -> Payload:
        """The result's fields. Call it in frame order. `keep` applies the filters and masks."""
        plan, regions, whole = result.plan, result.regions, result.plan.geometry.whole
        found = list(result.found[0])
        pieces: list[Detection] = []
        if regions != [whole]:
            with self._lock:
                still = [known.detection for known in self._known.split(plan.luma)[0]]
            found, pieces = merge_regions(regions, result.found, whole, still)
        found, pieces = keep(found), keep(pieces) if pieces else []
        analysed = [plan.analysed(region) for region in regions]
        with self._lock:
            if self._latest and self._latest.geometry.whole == whole:
                while self._in_flight and self._in_flight[0][0] <= plan.meta.scene_time:
                    self._in_flight.popleft()
                self._pieces = [_grown(piece["box"], whole) for piece in pieces[:MAX_PIECES]]
                for detection in found:
                    self._constant.forget(detection["box"])
                repeated = self._known.update(found, analysed, plan.checked, plan.luma, plan.meta)
                found = best_first(found + repeated) if repeated else found
        found = found[: result.max_results]
        return result.fields | {"detections": found, "regions": [list(box) for box in regions]}

    def _layout(self, lease: SlotLease, frame: Frame) -> tuple[RegionGeometry, list[Box]]:
        """The geometry and the tiles, which rarely change."""
        case = lease.family, frame.width, frame.height, frame.pixel_aspect
        if not (cached := self._cached_layout) or cached[0] != case:
            whole, *tiles = self._tiling.boxes(frame.width, frame.height)
            self._cached_layout = cached = case, RegionGeometry.of(lease, Roi(frame, whole)), tiles
        return cached[1:]

    def _choose(
        self, plan: RegionPlan, tracks: Sequence[Box], tiles: Sequence[Box], is_motion_known: bool
    ) -> None:
        geometry, now = plan.geometry, plan.meta.scene_time
        is_due = self._has_passed(self._last_whole, now)
        still, others = self._known.split(plan.luma)
        # A person who stands and moves an arm is still, and must not be cut by the arm's region.
        others += [k for k in still if any(_holds_centre(k.box, box) for box in plan.motion)]
        objects = self._object_targets(geometry, tracks, still, others)
        on_objects, new, constant = self._motion_targets(plan, objects)
        if len(new) > MAX_NEW_MOTION:
            is_motion_known, on_objects, new = False, [], []
        targets = objects + on_objects + new
        targets += [target for _, earlier in self._in_flight for target in earlier]
        self._in_flight.append((now, new))
        if is_due and len(constant) <= MAX_NEW_MOTION:
            targets += constant
        with_whole = is_due or self._blurs or not is_motion_known
        budget = self._config.budget
        if any(now > known.next_check + MAX_CHECK_DELAY for known in still):
            budget -= 1  # or a busy scene would repeat the box of a still object for ever
        plan.regions = geometry.choose(targets, budget, with_whole)
        if is_due or (geometry.whole in plan.regions and not tiles):
            self._last_whole = now

        plan.add_detail(plan.regions, objects)
        # Most new motion is no object, and must not keep the main stream decoding.
        if self._has_passed(self._last_new_detail, now) and plan.add_detail(plan.regions, new):
            self._last_new_detail = now
        self._add_checks(plan, still)
        if is_due:
            plan.regions += [tile for tile in tiles if tile not in plan.regions]
            plan.add_detail(tiles, [Target(geometry.whole, 0)])

    def _has_passed(self, since: float, now: float) -> bool:
        return not 0 <= now - since < self._config.look_every

    def _object_targets(
        self,
        geometry: RegionGeometry,
        tracks: Sequence[Box],
        still: Sequence[KnownObject],
        others: Sequence[KnownObject],
    ) -> list[Target]:
        places = _core.pair_boxes(tracks, [known.box for known in still], SAME_OBJECT_IOU)
        boxes = [box for box, place in zip(tracks, places, strict=True) if place < 0]
        boxes += [known.box for known in others] + self._pieces
        return [geometry.target(box) for box in boxes if overlap(box, geometry.whole)]

    def _motion_targets(
        self, plan: RegionPlan, objects: Sequence[Target]
    ) -> tuple[list[Target], list[Target], list[Target]]:
        """The motion on objects, the new motion, and the constant motion."""
        on_objects, new, constant = [], [], []
        for box in plan.motion:
            target = plan.geometry.target(box)
            size = next((one.size for one in objects if overlap(one.box, box)), None)
            if size is not None:  # a moving arm does not need a close region of its own
                on_objects.append(Target(box, max(size, target.size)))
            elif self._constant.add(box, plan.meta.scene_time):
                constant.append(target)
            else:
                new.append(target)
        return on_objects, new, constant

    def _add_checks(self, plan: RegionPlan, still: Sequence[KnownObject]) -> None:
        """Regions for the still objects that have waited longest, while the budget lasts."""
        due = [known for known in still if known.next_check <= plan.meta.scene_time]
        for known in sorted(due, key=lambda known: known.next_check):
            if len(plan.regions) >= self._config.budget:
                break
            if not known.should_be_found([plan.analysed(region) for region in plan.regions]):
                target = plan.geometry.target(known.box)
                (region,) = plan.geometry.choose([target], 1, with_whole=False)
                plan.checked.append(known)
                plan.add_detail([region], [target])
                if region not in plan.regions:
                    plan.regions.append(region)


def _keys_of(camera: CameraConfig) -> object:
    view = camera.url, camera.rotate, Tiling.of(camera)
    return camera.regions, view, camera.motion, camera.privacy.blur


def _roi(captured: CapturedFrame, plan: RegionPlan, region: Box) -> Roi:
    frame = captured.detailed() if region in plan.detailed else captured.frame
    # Without a box, as without `regions`: a model that takes any size then needs less padding.
    return Roi(frame, None if region == (0, 0, frame.width, frame.height) else region)


def _cuts_large(plan: RegionPlan, found: Sequence[Sequence[Detection]]) -> bool:
    """Whether a region holds only a part of a large object that moves."""
    geometry = plan.geometry
    return any(
        is_cut(box, region, geometry.whole)
        and geometry.target(box).size > LARGE_PIECE * geometry.reduction(region)
        and any(overlap(box, moved) for moved in plan.motion)
        for region, detections in zip(plan.regions, found, strict=True)
        for box in (detection["box"] for detection in detections)
    )


def _holds_centre(outer: Box, inner: Box) -> bool:
    x, y = (inner[0] + inner[2]) / 2, (inner[1] + inner[3]) / 2
    return outer[0] < x < outer[2] and outer[1] < y < outer[3]


def _grown(box: Box, whole: Box) -> Box:
    x1, y1, x2, y2 = box
    across, down = (x2 - x1) / 2, (y2 - y1) / 2
    return clipped((x1 - across, y1 - down, x2 + across, y2 + down), whole)
