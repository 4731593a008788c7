"""A shadow model on one camera: it analyses some frames again, after the real model's result.

It has one thread and no queue. A live frame that finds it busy is skipped, so the real model never
waits. Under `--once` nothing is skipped. Its results reach no tracker, rule or picture: they leave
in one message with the real model's result, on a topic of their own.
"""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import structlog

from falconet import payloads
from falconet.config.schema import Config
from falconet.errors import InferenceError, InvalidInputError, WorkerError
from falconet.families.inputs import Roi
from falconet.inference.client import ModelClient, SlotLease
from falconet.inference.result import InferenceResult
from falconet.inference.scheduler import Requester
from falconet.payloads import Payload
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.messages import ShadowResult
from falconet.pipeline.region_merge import merge_regions
from falconet.pipeline.regions import RegionsResult
from falconet.pipeline.tiling import Tiling
from falconet.retry import reason_of
from falconet.video.metadata import CapturedFrame, FrameMeta

MAX_WAIT_SECONDS = 1.0  # for an idle device
POLL_SECONDS = 0.01  # other processes cannot wake this one
WARN_AFTER_SKIPS = 50
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2

DetectionFilter = Callable[[FrameMeta, list[Any]], list[Any]]


def is_sampled(frame: int, share: float) -> bool:
    """Evenly spread, but with no period: every tenth frame could be only the keyframes."""
    return frame * _GOLDEN_RATIO % 1 < share


class Shadow:
    """For one revision. Its thread ends when the object is freed."""

    def __init__(
        self,
        camera: str,
        name: str,
        config: Config,
        revision: int,
        client: ModelClient,
        keep: DetectionFilter,
        context: PipelineContext,
        once: bool,
    ) -> None:
        """`keep` applies the filters and masks of the real model."""
        self._name = name
        self._config = config.models[name]
        self._revision = revision
        self._client = client
        self._requester = Requester(camera)
        self._tiling = Tiling.of(config.cameras[camera])
        self._keep = keep
        self._context = context
        self._once = once
        self._log = structlog.get_logger().bind(camera=camera, model=name)
        self._thread = ThreadPoolExecutor(1, f"camera {camera}: shadow")
        self._running: Future[None] | None = None
        self._offered = 0
        self._reported = 0
        """The value of `_offered` for the frame of the latest message."""
        self._unusable = 0
        """Its value when the model was last down, which the model's own status reports."""
        self._warned: set[str] = set()

    def wants(self, frame: int) -> bool:
        return is_sampled(frame, self._config.shadow_share)

    def offer(self, captured: CapturedFrame, real: InferenceResult) -> None:
        """In frame order, from one thread at a time."""
        self._offered += 1
        if self._once:
            self.wait_until_idle()
        if self._running is None or self._running.done():
            self._running = self._thread.submit(self._compare, captured, real, self._offered)
        identity = self._client.identity
        is_usable = identity and identity.kind == real.identity.kind
        self._unusable = self._unusable if is_usable else self._offered
        if self._offered - max(self._reported, self._unusable) > WARN_AFTER_SKIPS:
            reason = "it is too slow, or its device has no idle time; try another device"
            self._warn("shadow model skips most of its frames", reason)

    def wait_until_idle(self) -> None:
        if self._running:
            self._running.result()

    def _compare(self, captured: CapturedFrame, real: InferenceResult, offered: int) -> None:
        meta, camera = captured.meta, self._requester.camera
        try:
            if (ours := self._infer(captured, real)) is None:
                return
            message = {
                "schema": payloads.SCHEMA,
                "agent": self._context.agent,
                "camera": camera,
                "revision": self._revision,
                "frame": meta.number,
                "pts": payloads.pts_of(meta),
                "time": payloads.timestamp(meta.time),
                "width": meta.width,
                "height": meta.height,
                **({"file": meta.file} if meta.file else {}),
                "skipped": offered - self._reported - 1,
                "kind": real.identity.kind,
                "real": {"model": self._config.shadow_of} | self._findings(meta, real),
                "shadow": {"model": self._name} | self._findings(meta, ours),
            }
            self._context.link.send(ShadowResult(camera, self._name, payloads.encode(message)))
            self._reported = offered
        except Exception as error:  # a plugin's fields may hold anything
            self._warn("a shadow's result cannot be used, and is dropped", reason_of(error))

    def _infer(self, captured: CapturedFrame, real: InferenceResult) -> InferenceResult | None:
        """None if the frame is skipped. If the model has failed, its status and log say why."""
        while lease := self._acquire(captured.meta, real):
            try:
                with lease:
                    if lease.identity.kind != real.identity.kind:
                        return None
                    if isinstance(real, RegionsResult):
                        return _in_regions_of(real, lease, captured)
                    return self._tiling.infer(lease, captured.frame)
            except (WorkerError, InferenceError) as error:
                if isinstance(error, InvalidInputError) or not self._once:
                    return None
        return None

    def _acquire(self, meta: FrameMeta, real: InferenceResult) -> SlotLease | None:
        if isinstance(real, RegionsResult):
            inputs = len(real.regions)
        else:
            inputs = len(self._tiling.boxes(meta.width, meta.height))
        deadline = time.monotonic() + (math.inf if self._once else MAX_WAIT_SECONDS)
        while self._client.state != "closed" and time.monotonic() < deadline:
            if lease := self._client.acquire_idle(self._requester, inputs):
                return lease
            time.sleep(POLL_SECONDS)
        return None

    def _findings(self, meta: FrameMeta, result: InferenceResult) -> Payload:
        """Only what can be compared. Masks and embeddings would be large."""
        fields = result.fields
        found: Payload = {key: fields[key] for key in ("classes", "text", "angle") if key in fields}
        if "detections" in fields:
            found["detections"] = [
                {key: detection[key] for key in ("label", "score", "box")}
                for detection in self._keep(meta, list(_detections(result)))
            ]
        return {
            "device": result.identity.device,
            "backend": result.identity.backend,
            "inference_ms": round(1000 * result.seconds, 2),
            **found,
        }

    def _warn(self, what: str, reason: str) -> None:
        if what not in self._warned:
            self._warned.add(what)
            self._log.warning(what, reason=reason[:300])


def _in_regions_of(real: RegionsResult, lease: SlotLease, captured: CapturedFrame) -> RegionsResult:
    plan, whole_frame = real.plan, (0, 0, captured.frame.width, captured.frame.height)
    results = lease.run(
        [
            Roi(
                captured.detailed() if region in plan.detailed else captured.frame,
                None if region == whole_frame else region,
            )
            for region in real.regions
        ]
    )
    return RegionsResult(
        results[0].fields,
        lease.identity,
        sum(result.seconds for result in results),
        all(result.finite for result in results),
        plan=plan,
        regions=real.regions,
        found=[result.fields["detections"] for result in results],
        max_results=lease.family.max_results,
    )


def _detections(result: InferenceResult) -> Sequence[Payload]:
    """With `regions`, without the still objects that the real model repeats from earlier frames."""
    if isinstance(result, RegionsResult):
        whole = result.plan.geometry.whole
        if list(result.regions) != [whole]:
            return merge_regions(result.regions, result.found, whole, [])[0][: result.max_results]
    found: Sequence[Payload] = result.fields["detections"]
    return found
