"""A Frigate-style path, rewritten: ffmpeg and a motion gate for each camera, and one detector.

It does less than Frigate: a frame that moves costs one inference, on the whole picture, and not one
for each region; capture and motion share a process; nothing is tracked unless detail is asked
for. A frame that the gate stops repeats the last detections, and is marked. As in Frigate, crops
and snapshots come from the stream that is analysed, so for detail that is the main stream.
"""

import fcntl
import mmap
import multiprocessing
import subprocess
from itertools import count
from multiprocessing.connection import Connection, wait

import cv2
import numpy as np

from .details import DetailPublisher, second_model
from .detectors import DETECTORS, Array, Found
from .job import HEIGHT, SUB_HEIGHT, SUB_WIDTH, WIDTH, Job
from .motion import MotionGate
from .publisher import Publisher
from .runtimes import on_onnxruntime, on_openvino

PIPE_BYTES = 1 << 20  # the most that Linux gives by default


def ffmpeg_command(job: Job, source: str, width: int, height: int) -> list[str]:
    words = ["-nostdin", "-loglevel", "error", "-filter_threads", "1"]
    words += ["-threads", str(job.settings["decoders"])]
    filters = f"scale={width}:{height}:flags=fast_bilinear"
    if job.fps:
        words += ["-rtsp_transport", "tcp", "-fflags", "+genpts+discardcorrupt"]
        words += ["-analyzeduration", "500000"]
        filters = f"fps={job.fps},{filters}"
    words += ["-i", source, "-vf", filters, "-fps_mode", "passthrough", "-threads", "1"]
    return [job.settings["ffmpeg"], *words, "-f", "rawvideo", "-pix_fmt", "yuv420p", "pipe:"]


def small_bgr(i420: Array) -> Array:
    """A large picture is shrunk first, plane by plane, which is cheaper than converting it all."""
    height, width = len(i420) * 2 // 3, i420.shape[1]
    if height > SUB_HEIGHT:
        luma = cv2.resize(i420[:height], (SUB_WIDTH, SUB_HEIGHT))
        chroma = cv2.resize(i420[height:].reshape(-1, width // 2), (SUB_WIDTH // 2, SUB_HEIGHT))
        i420 = np.vstack([luma, chroma.reshape(-1, SUB_WIDTH)])
    return cv2.cvtColor(i420, cv2.COLOR_YUV2BGR_I420)


def run_camera(job: Job, camera: int, slot: Array, line: Connection) -> None:
    def ask(crop: Array | None) -> Found:
        """The second model for a crop, or the detector for what is in the slot."""
        line.send(crop)
        return line.recv()

    def picture() -> Array:
        return cv2.cvtColor(i420, cv2.COLOR_YUV2BGR_I420)

    detector, gate = DETECTORS[job.family], MotionGate()
    publisher = DetailPublisher(camera, Publisher(job), ask if job.second_model else None)
    height = job.settings["height"]
    width = height * WIDTH // HEIGHT
    command = ffmpeg_command(job, job.analysed[camera], width, height)
    i420 = np.empty((height * 3 // 2, width), np.uint8)
    found: Found = []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdout
        fcntl.fcntl(ffmpeg.stdout, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        for frame in count():
            if ffmpeg.stdout.readinto(i420) < i420.size:  # type: ignore[attr-defined]
                return
            if moves := gate.opens(i420[:height]):
                slot[:] = detector.shrink(small_bgr(i420))
                found = ask(None)
            publisher.send(frame, found, picture, gated=not moves)


def main(job: Job) -> None:
    cv2.setNumThreads(1)
    detector = DETECTORS[job.family]
    # Forked before the model is loaded, so that the processes share their libraries' memory.
    forks = multiprocessing.get_context("fork")
    slots = {}
    for camera in range(len(job.sources)):
        shape = (detector.side, detector.side, 3)
        slot = np.frombuffer(mmap.mmap(-1, int(np.prod(shape))), np.uint8).reshape(shape)
        near, far = forks.Pipe()
        forks.Process(target=run_camera, args=(job, camera, slot, far), daemon=True).start()
        far.close()
        slots[near] = slot
    runtime = on_openvino if job.settings["runtime"] == "openvino" else on_onnxruntime
    infer = runtime(job.model, job.settings["threads"])
    examine = second_model(job) if job.second_model else None
    while slots:
        for line in wait(list(slots)):
            assert isinstance(line, Connection)
            try:
                crop = line.recv()
            except EOFError:
                del slots[line]
                continue
            if examine and crop is not None:
                line.send(examine(crop))
            else:
                line.send(detector.detections(infer(detector.tensor(slots[line]))))


if __name__ == "__main__":
    main(Job.given())
