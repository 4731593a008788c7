"""A thread for each stream, reading with cv2.VideoCapture."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from itertools import count
from queue import SimpleQueue

import cv2

from .details import Picture
from .detectors import Array
from .job import Job

Analyse = Callable[[int, int, Array, Picture], None]
"""Takes the camera's number, the frame's number, its BGR pixels and the main stream's picture."""


def watch(job: Job, analyse: Analyse) -> None:
    cv2.setNumThreads(1)
    if job.fps:  # OpenCV opens one stream at a time, and by default examines each for a second
        options = "rtsp_transport;tcp|probesize;32|analyzeduration;1"
        os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = options
    threads = [
        threading.Thread(target=_read, args=(job, camera, analyse))
        for camera in range(len(job.sources))
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _open(job: Job, source: str) -> cv2.VideoCapture:
    decoders = [cv2.CAP_PROP_N_THREADS, job.settings["decoders"]]
    return cv2.VideoCapture(source, cv2.CAP_FFMPEG, decoders)


def _read(job: Job, camera: int, analyse: Analyse) -> None:
    source, main = job.analysed[camera], None
    if job.second_model and source != job.sources[camera]:
        main = _follow(_open(job, job.sources[camera]))
    capture = _open(job, source)
    last_turn = None
    for frame in count():
        # Unlike read(), grab() spares the frames in between their conversion to BGR.
        if not capture.grab():
            return
        turn = (capture.get(cv2.CAP_PROP_POS_MSEC) + 1) * job.fps // 1000 if job.fps else frame
        if turn != last_turn:
            last_turn = turn
            bgr = capture.retrieve()[1]
            analyse(camera, frame, bgr, main or (lambda bgr=bgr: bgr))


def _follow(capture: cv2.VideoCapture) -> Picture:
    """Decodes a stream on a new thread, and converts its next frame only when that is asked for."""
    requests: SimpleQueue[Future[Array]] = SimpleQueue()

    def decode() -> None:
        while capture.grab():
            while not requests.empty():
                requests.get().set_result(capture.retrieve()[1])

    def picture() -> Array:
        requests.put(request := Future())
        return request.result()

    threading.Thread(target=decode, daemon=True).start()
    return picture
