"""A thread for each camera, reading with cv2.VideoCapture."""

import os
import threading
from collections.abc import Callable
from itertools import count

import cv2

from .detectors import Array
from .job import Job

Analyse = Callable[[int, int, Array], None]
"""Takes the camera's number, the frame's number and its BGR pixels."""


def watch(job: Job, analyse: Analyse) -> None:
    cv2.setNumThreads(1)
    options = "rtsp_transport;tcp" + ("|avdiscard;nonref" if job.skip_nonref else "")
    os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = options
    threads = [
        threading.Thread(target=_read, args=(job, camera, analyse))
        for camera in range(len(job.sources))
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _read(job: Job, camera: int, analyse: Analyse) -> None:
    decoders = [cv2.CAP_PROP_N_THREADS, job.settings["decoders"]]
    capture = cv2.VideoCapture(job.sources[camera], cv2.CAP_FFMPEG, decoders)
    last_turn = None
    for frame in count():
        # Unlike read(), grab() spares the frames in between their conversion to BGR.
        if not capture.grab():
            return
        turn = (capture.get(cv2.CAP_PROP_POS_MSEC) + 1) * job.fps // 1000 if job.fps else frame
        if turn != last_turn:
            last_turn = turn
            analyse(camera, frame, capture.retrieve()[1])
