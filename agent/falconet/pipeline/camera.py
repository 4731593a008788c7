"""One camera in a pipeline process: its source, branches and scene, and changes to them."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from functools import partial

from falconet import payloads
from falconet.analytics.motion_gate import MotionGate
from falconet.analytics.scene import SceneSetup
from falconet.analytics.visits import view_of
from falconet.config.camera import CameraConfig
from falconet.config.schema import Config
from falconet.inference.client import ModelClient
from falconet.inference.result import ModelIdentity
from falconet.inference.scheduler import Requester
from falconet.payloads import Payload
from falconet.pipeline.analytics import CameraAnalytics
from falconet.pipeline.branch import BranchConfig, FrameJob, InferenceBranch
from falconet.pipeline.cascade import Cascade
from falconet.pipeline.clips import ClipRecorder
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.detail import FirstStageDetail, wait_for_model
from falconet.pipeline.event_pictures import EventPictures, keeps_event_pictures
from falconet.pipeline.events import EventPublisher
from falconet.pipeline.messages import CameraCounters, CameraSpec, FileFinished, PicturesWithheld
from falconet.pipeline.privacy import CameraPrivacy
from falconet.pipeline.regions import RegionFinder
from falconet.pipeline.shadow import Shadow
from falconet.pipeline.snapshots import Snapshots
from falconet.pipeline.tamper import TamperMonitor
from falconet.pipeline.tiling import Tiling
from falconet.video.metadata import CameraHealth, CameraState, CapturedFrame
from falconet.video.source import VideoSource


@dataclass(frozen=True)
class CameraSetup:
    """A revision's parts for one camera, built and not yet in use."""

    config: CameraConfig
    whole_config: Config
    clients: Mapping[str, ModelClient]
    scene: SceneSetup
    gate: MotionGate | None
    branches: Mapping[str, BranchConfig]
    details: Sequence[FirstStageDetail]


class CameraPipeline:
    """It does nothing until its first `apply`."""

    def __init__(self, name: str, spec: CameraSpec, context: PipelineContext) -> None:
        self.name = name
        self.once = context.once and not spec.address.is_live
        self.source: VideoSource | None = None
        self.branches: Mapping[str, InferenceBranch] = {}
        """Replaced and never changed, for the decoding thread."""
        self.privacy = CameraPrivacy(name, self.once)
        self.snapshots = Snapshots(name, context, self.privacy, self.once)
        self.pictures = EventPictures(name, context, self.once)
        self.clips = ClipRecorder(name, context, self.privacy, self.once)
        events = EventPublisher(name, context, self.snapshots, self.pictures, self.clips)
        self.analytics = CameraAnalytics(name, context, events, spec)
        self.tamper = TamperMonitor(name, context, events)
        self.setup: CameraSetup | None = None
        self._context = context
        self._source_number = 0

    def prepare(
        self, config: Config, revision: int, clients: Mapping[str, ModelClient]
    ) -> CameraSetup:
        """Changes nothing. A part with state is kept if its config is equal. Raises ConfigError."""
        camera, before = config.cameras[self.name], self.setup
        requester, branches = Requester(self.name, camera.priority), {}
        for model in config.models_of(self.name):
            cascade = Cascade(config, model, clients, requester, self.once)
            client, old = clients[model], before.branches.get(model) if before else None
            if old and old.cascade.is_like(cascade):
                cascade = old.cascade
            regions = RegionFinder.of(camera, old.regions if old and old.client is client else None)
            has_pictures = camera.snapshots or keeps_event_pictures(config, camera)
            keeps_frames = bool(cascade or has_pictures or (regions and camera.substream))
            keep, tiling = partial(self.analytics.filter, model), Tiling.of(camera)
            shadows = [
                Shadow(self.name, n, config, revision, clients[n], keep, self._context, self.once)
                for n in config.shadows_of(model)
            ]
            branches[model] = BranchConfig(
                revision, client, requester, tiling, cascade, keeps_frames, regions, shadows
            )
        gate = before.gate if before and before.config == camera else MotionGate.of(camera)
        details = [
            FirstStageDetail(self.name, model, b.client, b.tiling, bool(b.regions))
            for model, b in branches.items()
        ]
        has_schedule = any(rule.when for rule in camera.rules.values())
        time_zone = config.agent.time_zone() if has_schedule else UTC
        scene = self.analytics.scene.prepare(camera, time_zone, set(branches))
        return CameraSetup(camera, config, clients, scene, gate, branches, details)

    def apply(self, setup: CameraSetup, spec: CameraSpec) -> VideoSource | None:
        """It only swaps. Returns the new source if there is one, which needs a decoding thread."""
        before, self.setup, config = self.setup, setup, setup.config
        self.privacy.configure(setup.whole_config, setup.clients)
        if before and before.config.privacy != config.privacy:
            self._context.preview.forget_pictures(self.name)
        self.snapshots.configure(config)
        self.pictures.configure(setup.whole_config)
        self.tamper.configure(setup.whole_config)
        if before and view_of(before.config) != view_of(config):
            self.analytics.end_visits("changed")
        self.analytics.configure(setup.scene, spec.visits)
        has_new_model = self._swap_branches(setup.branches)
        if (source := self.source) and source.address == spec.address:
            source.configure(config.fps, setup.gate)
            self.clips.configure(setup.whole_config, source)
            if has_new_model or not before or before.config != config:
                source.keep_awake()
            return None
        # One more, because the old thread may be handing out a frame at this moment.
        first_frame = source.counters().frames + 1 if source else spec.first_frame
        self._stop_source()
        self.analytics.reopen()
        on_health = partial(self._set_health, self._source_number)
        on_health(CameraHealth(CameraState.CONNECTING))
        self.source = VideoSource(self.name, spec.address, on_health, self.once, first_frame)
        self.source.configure(config.fps, setup.gate)
        self.clips.configure(setup.whole_config, self.source)
        return self.source

    def stop(self, reason: str) -> None:
        self.analytics.end_visits(reason, for_good=True)
        self.snapshots.finish()
        self.pictures.finish()
        self.clips.finish()
        self._stop_source()
        self._swap_branches({})

    def with_detail(self, captured: CapturedFrame) -> CapturedFrame:
        """The main stream's frame, if a first model needs it. No device waits for this thread."""
        if captured.main and (setup := self.setup):
            if self.once:
                for branch in setup.branches.values():
                    wait_for_model(branch.client, branch.requester, branch.replaced)
            needs = [detail.needs_main(captured.frame) for detail in setup.details]  # each may warn
            if any(needs):
                return replace(captured, frame=captured.detailed())
        return captured

    def accept(self, source: VideoSource, captured: CapturedFrame) -> Iterable[InferenceBranch]:
        """The branches that are to get a new frame."""
        if source is not self.source:
            return ()
        captured.redaction = self.privacy.add_frame(captured.meta)
        self.snapshots.add_frame(captured)
        self.pictures.add_frame(captured)
        if self.tamper.add_frame(captured) and not self.once:
            source.keep_awake()
        if self._context.preview.views and self.setup:
            occupancy = self.analytics.scene.occupancy
            self._context.preview.add_frame(self.name, captured, self.setup.config, occupancy)
        return self.branches.values()

    def emit(self, model: str, job: FrameJob, identity: ModelIdentity, fields: Payload) -> None:
        """Sends a result to the supervisor."""
        context, meta = self._context, job.meta
        if job.has_frame and self.setup:
            captured, occupancy = job.captured, self.analytics.scene.occupancy
            context.preview.add_result(
                (self.name, model), captured, self.setup.config, occupancy, fields
            )
            if self.pictures.needs_sightings:
                self.pictures.forget_ended_tracks(model, self.analytics.track_ids(model))
        latency = time.monotonic() - meta.arrived
        heading = context.agent, self.name, model, job.config.revision
        payload = payloads.encode(payloads.result(*heading, meta, identity, fields, latency))
        context.link.send((self.name, model, payload, meta.number, latency, meta.decode_seconds))

    def finish(self, failure: str | None) -> None:
        """At the end of a file under `--once`."""
        for branch in self.branches.values():
            branch.wait_until_empty()
        self.analytics.end_visits("ended", for_good=True)
        self.snapshots.finish()
        self.pictures.finish()
        self.clips.finish()
        self.report_privacy()
        self._context.link.send(FileFinished(self.name, failure))

    def report_privacy(self) -> None:
        if self.privacy.has_new_problem():
            self._context.link.send(PicturesWithheld(self.name, self.privacy.reported_problem))

    def counters(self) -> CameraCounters | None:
        branches = {model: (b.dropped, b.failed) for model, b in self.branches.items()}
        detections = {model: b.detections.totals() for model, b in self.branches.items()}
        source = self.source
        return CameraCounters(source.counters(), branches, detections) if source else None

    def _swap_branches(self, configs: Mapping[str, BranchConfig]) -> bool:
        """True if one has a new model, which has seen nothing of a scene that stands still."""
        before, branches, has_new_model = self.branches, {}, False
        for model, config in configs.items():
            branch = branches[model] = before.get(model) or InferenceBranch(
                model, config, self.once
            )
            has_new_model |= model not in before or branch.config.client is not config.client
            if model in before:
                branch.reconfigure(config)
        self.branches = branches
        for model in before.keys() - branches.keys():
            before[model].stop()
        return has_new_model

    def _stop_source(self) -> None:
        self._source_number += 1
        if self.source:
            self.source.stop()

    def _set_health(self, source_number: int, health: CameraHealth) -> None:
        if source_number != self._source_number:
            return
        self.privacy.set_substream(health.substream)
        if health.state is not CameraState.STREAMING and not self.once:
            self.snapshots.newest_frame = None
            if health.state is CameraState.DOWN:  # else an edit has reopened the source
                self.analytics.end_visits("camera_lost")
        self.tamper.set_health(health)
