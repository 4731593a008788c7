"""Later stages: models that run on each detection of another model.

An answer goes under `answers` of its detection, by the model's name. A stage that detects passes
its own detections to the next stage, so answers nest. Any other stage passes on the crop that it
was given, and the answers lie side by side.

For each track, a second stage is cached together with all stages that follow it. The inner
detections have no tracks of their own, and a crop of a plate is only as good as the text from it.

With a substream, a crop that needs more pixels comes from the main stream. Its decoding costs far
more than a small model does, so only a new track gets it at once; see `_add_detail`.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import structlog

from falconet.config.schema import Config
from falconet.config.stages import AfterConfig
from falconet.families.inputs import Roi
from falconet.inference.client import ModelClient
from falconet.inference.scheduler import Requester
from falconet.pipeline.crops import CropInference, roi_of, rotated_180
from falconet.pipeline.detail import MAX_ENLARGEMENT, is_reduced, model_enlargement, wait_for_model
from falconet.pipeline.track_cache import Answers, TrackResultCache
from falconet.preprocess import Frame
from falconet.spelling import suggest, unknown
from falconet.video.metadata import MainStreamFrame

MAX_THREADS = 256  # they mostly wait for workers, and start when they are first needed
CHEAP_FRAMES = 6  # to decode; with 5 of 30 fps, the first frame after a keyframe needs no more

Fields = dict[str, Any]


@dataclass(eq=False)
class _Stage:
    name: str
    after: AfterConfig
    later: list["_Stage"]
    cache: TrackResultCache
    labels_checked: bool = False
    has_warned_of_cost: bool = False

    def wants(self, label: str | None) -> bool:
        labels = self.after.labels
        return labels is None or (label or "").casefold() in map(str.casefold, labels)

    def track_of(self, detection: Fields) -> int | None:
        """None if its answers are not cached."""
        return detection.get("track_id") if self.after.refresh else None


@dataclass(frozen=True)
class _Crop:
    roi: Roi | None
    label: str | None
    owner: Fields
    """The detection that gets the answer."""
    low_detail: bool = False
    """Whether it comes from the substream, although one of its stages could use more pixels."""

    def attach(self, stage: _Stage, answer: Fields) -> None:
        self.owner.setdefault("answers", {})[stage.name] = answer


class Cascade:
    """The stages after one model on one camera."""

    def __init__(
        self,
        config: Config,
        model: str,
        clients: Mapping[str, ModelClient],
        requester: Requester,
        once: bool = False,
    ) -> None:
        def stages(name: str) -> list[_Stage]:
            afters = {later: config.models[later].after for later in config.stages_after(name)}
            return [
                _Stage(later, after, stages(later), TrackResultCache(after.refresh))
                for later, after in afters.items()
                if after
            ]

        self._stages = stages(model)
        self._clients = clients
        self._requester = requester
        self._once = once
        # With the camera's name, so that a crash or a hang in a later stage names the camera.
        self._threads = ThreadPoolExecutor(MAX_THREADS, f"camera {requester.camera}: crops")

    def __bool__(self) -> bool:
        return bool(self._stages)

    def is_like(self, other: "Cascade") -> bool:
        """Whether the answers that one has cached are right for the other."""
        return (self._requester, self._stage_clients(self._stages)) == (
            other._requester,
            other._stage_clients(other._stages),
        )

    def _stage_clients(self, stages: Sequence[_Stage]) -> list[object]:
        return [(self._clients[s.name], self._stage_clients(s.later)) for s in stages]

    def run(
        self,
        frame: Frame,
        fields: Fields,
        number: int,
        scene_time: float,
        main: MainStreamFrame | None = None,
    ) -> Fields:
        """A copy of a result's fields, with the answers. Call it in frame order."""
        if not (self._stages and fields.get("detections")):
            return fields
        found = [dict(detection) for detection in fields["detections"]]
        due = {stage: _due_crops(stage, frame, found, scene_time) for stage in self._stages}
        if is_reduced(frame):
            self._add_detail(due, found, main, scene_time)
        self._infer([(stage, list(crops.values())) for stage, crops in due.items()], number)
        for stage, crops in due.items():
            for index, detection in enumerate(found):
                if stage.wants(detection["label"]):
                    answers = _cached(stage, detection, crops.get(index), scene_time)
                    detection["answers"] = detection.get("answers", {}) | answers
        return fields | {"detections": found}

    def _add_detail(
        self,
        due: Mapping[_Stage, dict[int, _Crop]],
        found: Sequence[Fields],
        main: MainStreamFrame | None,
        now: float,
    ) -> None:
        """Changes those crops in `due` for which the substream is too small.

        A new track has the main stream decoded at once. A track that has answers waits for a frame
        that is cheap to decode. A detection that is not yet a track causes no decoding.
        """
        lacking = [
            (stage, index)
            for stage, crops in due.items()
            for index, crop in crops.items()
            if crop.roi and self._needs_detail(stage, crop.roi)
        ]
        picture, can_wait = None, []
        if main and lacking:
            asking = [(s, n) for s, n in lacking if self._may_decode_for(s, found[n])]
            can_wait = [(s, n) for s, n in asking if self._can_wait(s, found[n], now)]
            if len(asking) > len(can_wait) or main.cost <= (CHEAP_FRAMES if asking else 0):
                picture, can_wait = main.decode(), []
        for stage, index in lacking:
            crop = due[stage][index]
            if picture and crop.roi:
                due[stage][index] = replace(crop, roi=replace(crop.roi, frame=picture))
            else:
                due[stage][index] = replace(crop, low_detail=True)
        for stage, index in can_wait:
            del due[stage][index]

    def _needs_detail(self, stage: _Stage, roi: Roi) -> bool:
        """For the stage and all that follow it. They get one picture, so that their boxes agree."""
        client = self._clients[stage.name]
        if self._once:
            wait_for_model(client, self._requester)
        factor, identity = model_enlargement(client, roi), client.identity
        if factor is None or identity is None or factor > MAX_ENLARGEMENT:
            return True
        if identity.kind == "detections":
            return bool(stage.later)  # whose crops are smaller, and not yet known
        return any(self._needs_detail(later, roi) for later in stage.later)

    def _may_decode_for(self, stage: _Stage, detection: Fields) -> bool:
        if not self._once and self._clients[stage.name].unavailable_reason:
            return False
        if stage.after.refresh and "track_id" in detection:
            return detection["track_id"] is not None
        if not stage.has_warned_of_cost:
            stage.has_warned_of_cost = True
            structlog.get_logger().warning(
                "the main stream is decoded for every frame that has a detection",
                camera=self._requester.camera,
                model=stage.name,
                reason="track is off" if stage.after.refresh else "after.refresh is 0",
            )
        return True

    @staticmethod
    def _can_wait(stage: _Stage, detection: Fields, now: float) -> bool:
        track = stage.track_of(detection)
        return track is not None and stage.cache.postpone(track, now)

    def _infer(self, work: Sequence[tuple[_Stage, Sequence[_Crop]]], number: int) -> None:
        """These stages run at the same time, and then all that follow them."""
        running = []
        for stage, crops in work:
            self._check_labels(stage)
            chosen = _choose(stage, crops)
            client, rois = self._clients[stage.name], [roi for _, roi in chosen]
            inference = CropInference(client, rois, self._requester, self._once, self._threads)
            running.append((stage, chosen, inference))
        following: list[tuple[_Stage, Sequence[_Crop]]] = []
        for stage, chosen, inference in running:
            onward: list[_Crop] = []
            for (crop, roi), result in zip(chosen, inference.results(), strict=True):
                if isinstance(result, str):
                    crop.attach(stage, {"skipped": result})
                    continue
                where = result.identity
                heading = {"device": where.device, "backend": where.backend, "frame": number}
                if crop.low_detail:
                    heading["low_detail"] = True
                crop.attach(stage, heading | result.fields)
                if stage.later:
                    onward += _next_crops(crop, roi, result.fields)
            if onward:
                following += [(s, [c for c in onward if s.wants(c.label)]) for s in stage.later]
        if following:
            self._infer(following, number)

    def _check_labels(self, stage: _Stage) -> None:
        """Labels are known only when a model is loaded, and a wrong one would just never match."""
        if stage.labels_checked:
            return
        source = self._clients.get(stage.after.model)
        if source is None or (known := source.labels) is None:
            return
        stage.labels_checked = True
        if known:
            for label in unknown(stage.after.labels or (), known):
                reason = f"{stage.after.model} has no label {label!r}; {suggest(label, known)}"
                log = structlog.get_logger()
                log.error("after: unknown label", model=stage.name, reason=reason)


def _due_crops(
    stage: _Stage, frame: Frame, found: Sequence[Fields], now: float
) -> dict[int, _Crop]:
    """By the detection's index. The track that has waited longest is first, for `max_crops`."""
    tracks = {n: stage.track_of(d) for n, d in enumerate(found) if stage.wants(d["label"])}
    due = [n for n, t in tracks.items() if t is None or stage.cache.is_due(t, now, _area(found[n]))]
    due.sort(key=lambda n: (stage.cache.last_tried(tracks[n]), tracks[n] is None))
    return {n: _Crop(roi_of(frame, found[n]), found[n]["label"], {}) for n in due}


def _choose(stage: _Stage, crops: Sequence[_Crop]) -> list[tuple[_Crop, Roi]]:
    chosen: list[tuple[_Crop, Roi]] = []
    for crop in crops:
        if crop.roi and len(chosen) < stage.after.max_crops:
            chosen.append((crop, crop.roi))
        else:
            crop.attach(stage, {"skipped": "over max_crops" if crop.roi else "the box is empty"})
    return chosen


def _cached(stage: _Stage, detection: Fields, crop: _Crop | None, now: float) -> Answers:
    """The track's best answers so far, which may be those that `crop` has just got."""
    fresh: Answers = crop.owner["answers"] if crop else {}
    if (track := stage.track_of(detection)) is None:
        return fresh
    if fresh and "skipped" not in fresh[stage.name]:
        stage.cache.put(track, now, _area(detection), fresh)
    return stage.cache.get(track) or fresh


def _area(detection: Fields) -> float:
    left, top, right, bottom = detection["box"]
    return float((right - left) * (bottom - top))


def _next_crops(crop: _Crop, roi: Roi, fields: Fields) -> list[_Crop]:
    """What the next stages get: each detection, or else the same crop under its best class."""
    if "detections" in fields:
        found = fields["detections"]
        return [_Crop(roi_of(roi.frame, d), d["label"], d, crop.low_detail) for d in found]
    label = crop.label
    if "classes" in fields:
        label = fields["classes"][0]["label"] if fields["classes"] else None
    return [replace(crop, roi=rotated_180(roi) if fields.get("angle") == 180 else roi, label=label)]
