"""The way of a frame. Start reading here.

    decode → select → regions → preprocess → infer → postprocess → track → cascade → rules → emit

A camera decodes on one thread, so that it does not fall behind while a device works. Each of its
models is a branch, which holds only the newest frame. A branch has as many threads as it has frames
in flight, usually one, and each of them takes one frame at a time through `process_frame`.
"""

import threading
from collections.abc import Callable
from functools import partial
from itertools import chain

from falconet.errors import CameraError
from falconet.inference.client import SlotLease
from falconet.pipeline.branch import FrameJob, InferenceBranch
from falconet.pipeline.camera import CameraPipeline
from falconet.pipeline.regions import RegionFinder, RegionsResult
from falconet.video.source import VideoSource


def process_frame(camera: CameraPipeline, branch: InferenceBranch) -> None:
    """One frame through one model, from the decoder to the supervisor."""
    # decode → select: `decode_loop`, below. The frame is chosen only when a device has room.
    if (job := branch.take_newest_frame()) is None:
        return

    # regions → preprocess → infer → postprocess. Only `--once` makes more than one attempt.
    while lease := job.next_attempt():
        try:
            if (regions := job.config.regions) and lease.identity.kind == "detections":
                infer_regions(camera, branch, job, regions, lease)
            else:
                with lease:
                    job.succeed(job.config.tiling.infer(lease, job.captured.frame))
        except Exception as error:
            job.fail(error)

    # Inferences overlap, and may end in any order. The rest is done in frame order.
    for done, result in branch.in_frame_order(job):
        model, meta, cascade = branch.model, done.meta, done.config.cascade
        try:
            fields = result.fields
            if (regions := done.config.regions) and isinstance(result, RegionsResult):
                fields = regions.complete(result, partial(camera.analytics.filter, model, meta))
                camera.privacy.add_result(model, meta, fields, [*chain(*result.found)])
            else:
                camera.privacy.add_result(model, meta, fields)
            fields = camera.analytics.track(model, meta, fields)
            if cascade:
                frame, main = done.captured.frame, done.captured.main
                fields = cascade.run(frame, fields, meta.number, meta.scene_time, main)
            if done.has_frame:
                camera.pictures.add_result(model, done.captured, fields)
                camera.snapshots.add_result(model, done.captured, fields)
            camera.analytics.apply_rules(model, meta, fields)
            camera.emit(model, done, result.identity, fields)
            branch.detections.add(meta.arrived, done.config.revision, fields.get("detections"))
            camera.clips.add_result(model, meta)
            done.offer_to_shadows(result)
        except Exception as error:
            branch.count_failure(error)


def infer_regions(
    camera: CameraPipeline,
    branch: InferenceBranch,
    job: FrameJob,
    regions: RegionFinder,
    lease: SlotLease,
) -> None:
    captured, config = job.captured, job.config
    with lease:
        plan = regions.plan(lease, captured, camera.analytics.predict(branch.model, job.meta))
        if not plan.detailed:
            job.succeed(regions.infer(lease, captured, plan))
            return
    captured.detailed()  # this may decode many frames, so the device is free in the meantime
    if next_lease := config.client.acquire(config.requester, cancel=config.replaced):
        with next_lease:
            job.succeed(regions.infer(next_lease, captured, plan))


def decode_loop(camera: CameraPipeline, source: VideoSource) -> None:
    """The camera's own thread. It ends when the source stops."""
    failure = None
    try:
        for selected in source.frames():  # demux → decode → select
            captured = camera.with_detail(selected)
            for branch in camera.accept(source, captured):
                if branch.put(captured):
                    name = f"camera {camera.name}: model {branch.model}"
                    _start(name, branch_loop, camera, branch)
    except CameraError as error:
        failure = str(error)
    if camera.once:
        camera.finish(failure)


def branch_loop(camera: CameraPipeline, branch: InferenceBranch) -> None:
    process_frame(camera, branch)
    while branch.wait_for_frame():
        process_frame(camera, branch)


def start_decoding(camera: CameraPipeline, source: VideoSource) -> None:
    _start(f"camera {camera.name}: decode", decode_loop, camera, source)


def _start(name: str, loop: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=loop, args=arguments, name=name, daemon=True).start()
