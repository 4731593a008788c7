"""The hand-over of frames between threads, with a device that the test controls."""

import random
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from falconet.errors import WorkerError
from falconet.inference.scheduler import Requester
from falconet.pipeline.branch import BranchConfig, InferenceBranch
from falconet.pipeline.camera_loop import decode_loop
from falconet.video.metadata import CapturedFrame
from rig import eventually


class Device:
    """It stands for the model's client, its lease and the tiling. A frame is just its number."""

    identity = SimpleNamespace(takes="picture")

    def __init__(self, capacity, work):
        self.capacity, self._work, self._slots = capacity, work, threading.Semaphore(capacity)
        self.slots = capacity

    def acquire(self, _requester, _frame_time=None, cancel=None):
        while not self._slots.acquire(timeout=0.01):
            if cancel and cancel.is_set():
                return None
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._slots.release()

    def infer(self, _lease, frame):
        self._work(frame)
        return SimpleNamespace(fields={"frame": frame}, identity=None)


def play(device, frames, once=False, max_wait=0, size=(1920, 1080), later=None):
    """Returns when all frames have been offered: the branch, and the growing list of results.

    `later` stands for a cascade and for the main stream.
    """
    config = BranchConfig(0, device, Requester("cam"), device, later, keeps_frames=bool(later))
    branch, emitted = InferenceBranch("m", config, once), []
    meta = SimpleNamespace(
        width=size[0], height=size[1], number=0, scene_time=0, arrived=time.monotonic()
    )
    camera = SimpleNamespace(
        name="cam",
        once=False,
        with_detail=lambda captured: captured,
        accept=lambda *_: [branch],
        **{part: Mock() for part in ("privacy", "pictures", "snapshots", "clips")},
        analytics=SimpleNamespace(track=lambda _m, _t, fields: fields, apply_rules=lambda *_: []),
        emit=lambda _model, _job, _identity, fields: emitted.append(fields["frame"]),
    )
    source = SimpleNamespace(
        frames=lambda: (CapturedFrame(n, meta, max_wait, later) for n in frames)
    )
    decode_loop(camera, source)
    return branch, emitted


def finished(branch, emitted):
    branch.wait_until_empty()
    branch.stop()
    eventually(lambda: not any(t.name == "camera cam: model m" for t in threading.enumerate()))
    return emitted


def test_once_gives_every_frame_in_order_whichever_ends_first_or_fails():
    rng = random.Random(0)

    def work(_):
        time.sleep(rng.choice([0, 0, 0.003]))
        if rng.random() < 0.1:
            raise WorkerError

    assert finished(*play(Device(4, work), range(500), once=True)) == list(range(500))


@pytest.mark.parametrize(
    ("size", "most"), [((320, 180), 16), ((1920, 1080), 8), ((3840, 2160), 2), ((8000, 6000), 1)]
)
def test_once_decodes_ahead_of_a_busy_device_within_a_limit(size, most):
    started, release, decoded, leads = threading.Event(), threading.Event(), [], []

    def frames():
        for number in range(100):
            decoded.append(number)
            yield number
            assert started.wait(30)

    def work(frame):
        started.set()
        eventually(lambda: len(decoded) >= most + 2)  # this frame, those that wait, and one more
        release.wait(0.05)
        release.set()
        leads.append(len(decoded) - frame)

    assert finished(*play(Device(1, work), frames(), once=True, size=size)) == list(range(100))
    assert max(leads) == most + 2


def test_once_fills_every_slot_even_with_a_short_file():
    together = threading.Barrier(4, timeout=30)
    device = Device(4, lambda _: together.wait())
    assert finished(*play(device, range(8), once=True)) == list(range(8))


def test_live_keeps_only_the_newest_frame_and_counts_the_others():
    started, release = threading.Event(), threading.Event()

    def frames():
        yield 0
        assert started.wait(30)
        yield from range(1, 10)

    branch, emitted = play(Device(1, lambda _: (started.set(), release.wait(30))), frames())
    release.set()
    assert (finished(branch, emitted), branch.dropped) == ([0, 9], 8)


@pytest.mark.parametrize(
    ("is_decoding", "seconds", "kept"), [(True, 600, 32), (True, 0, 2), (False, 600, 2)]
)
def test_detection_goes_on_while_the_main_stream_is_decoded(
    monkeypatch, is_decoding, seconds, kept
):
    """Within its limits, and not while a later stage is only slow."""
    monkeypatch.setattr("falconet.pipeline.branch.MAX_SECONDS_AFTER_DETAIL", seconds)
    started, release, inferred = threading.Event(), threading.Event(), []

    def run(_frame, fields, *_):
        started.set()
        assert release.wait(30)
        return fields

    def frames():
        for number in range(40):
            yield number
            assert started.wait(30)
            eventually(lambda number=number: len(inferred) >= min(number + 1, kept))

    later = SimpleNamespace(run=run, is_decoding=is_decoding)
    branch, emitted = play(Device(1, inferred.append), frames(), later=later)
    release.set()
    assert finished(branch, emitted) == [*range(kept), 39]


def test_live_accounts_for_every_frame_and_keeps_the_order():
    rng = random.Random(1)

    def work(frame):
        time.sleep(rng.choice([0, 0.002]))
        if frame % 7 == 0:
            raise WorkerError

    frames = (time.sleep(rng.choice([0, 0.0005])) or n for n in range(1000))
    branch, emitted = play(Device(3, work), frames)
    assert finished(branch, emitted) == sorted(emitted)
    assert len(emitted) + branch.dropped + branch.failed == 1000
    assert all(frame % 7 for frame in emitted)


def test_frames_that_are_decoded_in_a_burst_wait_for_one_another():
    assert finished(*play(Device(1, nullcontext), range(50), max_wait=30)) == list(range(50))
