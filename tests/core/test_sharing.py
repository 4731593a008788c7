"""Memory shared with the decoder, and one Preprocessor shared between threads."""

import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from falconet.preprocess import Frame, Preprocessor


def test_a_frame_holds_its_planes_without_copying_them() -> None:
    plane = np.zeros((4, 4), np.uint8)
    frame = Frame.gray(plane)
    plane[:] = 7
    alive = weakref.ref(plane)
    del plane

    assert alive() is not None
    assert (Preprocessor(2, 2)(frame) == 7).all()
    del frame
    assert alive() is None


def test_threads_share_a_preprocessor_across_frame_sizes() -> None:
    rng = np.random.default_rng(0)
    prepare = Preprocessor(160, 160, fit="letterbox")
    frames = [
        Frame.bgr(rng.integers(0, 256, (90 + 37 * n, 400 - 41 * n, 3), np.uint8), rotation=n * 90)
        for n in range(4)
    ]
    expected = [prepare(frame) for frame in frames]

    def stays_right(n: int) -> bool:
        return all(np.array_equal(prepare(frames[n]), expected[n]) for _ in range(200))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(stays_right, range(4)))


def test_the_gil_is_released() -> None:
    prepare, frame = Preprocessor(512, 512), Frame.gray(np.zeros((8, 8), np.uint8))
    out = prepare(frame)
    go, ran = threading.Event(), threading.Event()

    def bystander() -> None:
        go.wait()
        ran.set()

    # With forced switches off, the bystander runs only if this thread lets go of the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    thread = threading.Thread(target=bystander)
    try:
        thread.start()
        go.set()
        for _ in range(5000):
            prepare(frame, out)
            if ran.is_set():
                break
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        thread.join()
