"""A live camera and its packet queue, on a simulated clock."""

import threading
from itertools import islice
from types import SimpleNamespace

import av
import pytest

from falconet.errors import CameraError
from falconet.urls import parse_url
from falconet.video import demux, packet_queue
from falconet.video.address import Address
from falconet.video.source import VideoSource
from rig import eventually, media

RATE = 25


def play_live(clip, monkeypatch, fps=None, slowness=1):
    """Each frame with its age, and the counters. `slowness` packets arrive during one decode."""
    clock = SimpleNamespace(now=0)

    class SimulatedQueue(packet_queue.PacketQueue):
        def _read(self, packets):
            pass

        def __init__(self, packets, thread_name):
            super().__init__(packets, thread_name)
            self._packets = packets

        def __iter__(self):
            queued = super().__iter__()
            for n, packet in enumerate(self._packets):
                clock.now = 1 + n / RATE
                self._add(packet, clock.now)
                if n % slowness == 0:
                    yield next(queued)

    monkeypatch.setattr(demux, "open_container", lambda _: av.open(str(clip)))
    monkeypatch.setattr(demux, "PacketQueue", SimulatedQueue)
    source = VideoSource("c", Address(parse_url("rtsp://127.0.0.1")), lambda _: None, once=True)
    source.configure(fps, None)
    seen = []
    with pytest.raises(CameraError, match="ended the stream"):
        seen.extend((captured, clock.now - captured.meta.arrived) for captured in source.frames())
    return seen, source.counters()


@pytest.fixture
def long_clip(tmp_path):
    options = {"x264-params": "bframes=0:keyint=10:min-keyint=10:scenecut=0"}
    return media.colour_clip(tmp_path / "v.mp4", 200, options=options)


def test_a_slow_decoder_gets_fresh_intact_frames_and_gaps_are_counted(long_clip, monkeypatch):
    seen, counters = play_live(long_clip, monkeypatch, slowness=3)
    # Without dropping, the last frame would be 5 s old.
    assert max(age for _, age in seen) <= packet_queue.MAX_LAG_SECONDS + 10 / RATE
    assert counters.dropped == counters.frames - len(seen) > 100
    for captured, _ in seen:
        assert captured.meta.number == round(captured.meta.pts * RATE)
        colour = (media.RED, media.GREEN, media.BLUE)[captured.meta.number % 3]
        assert media.to_rgb(captured.frame)[0, 0].tolist() == pytest.approx(colour, abs=10)


@pytest.mark.parametrize("fps", [4, 5, 20])
def test_fps_sets_the_rate_of_a_live_camera(long_clip, monkeypatch, fps):
    seen, counters = play_live(long_clip, monkeypatch, fps)
    assert len(seen) == pytest.approx(200 / RATE * fps, abs=1)
    assert (counters.frames, counters.skipped, counters.dropped) == (200, 200 - len(seen), 0)


def test_memory_is_bounded_without_keyframes_and_the_error_is_passed_on():
    def packets():
        size = packet_queue.MAX_WAITING_BYTES // 4
        yield from [SimpleNamespace(size=size, is_keyframe=False)] * 12
        all_read.set()
        raise CameraError("gone")

    all_read = threading.Event()
    queued = iter(packet_queue.PacketQueue(packets(), "demux"))
    assert all_read.wait(30)
    assert [next(queued).dropped for _ in range(2)] == [10, 0]
    with pytest.raises(CameraError, match="gone"):
        next(queued)


@pytest.mark.parametrize(
    ("last", "is_keyframe", "due"),
    [(1.12, False, 1.1), (1.12, True, 9), (1.3, False, 9), (3, True, 9)],
    ids=["a frame is due", "a keyframe", "they have waited long enough", "the camera has paused"],
)
def test_packets_that_can_wait_come_together_and_none_is_dropped(last, is_keyframe, due):
    def silence():
        ended.wait()
        yield from ()

    ended, taken = threading.Event(), []
    queue = packet_queue.PacketQueue(silence(), "demux")
    queue.can_wait = lambda arrival: arrival < due
    decoder = threading.Thread(target=taken.extend, args=[islice(queue, 4)], daemon=True)
    decoder.start()
    eventually(lambda: queue._is_asleep)
    for arrival in 1, 1.04, 1.08:
        queue._add(SimpleNamespace(size=1, is_keyframe=False), arrival)
    decoder.join(0.05)
    assert not taken
    queue._add(SimpleNamespace(size=1, is_keyframe=is_keyframe), last)
    decoder.join(30)
    ended.set()
    assert [(one.time, one.dropped) for one in taken] == [(1, 0), (1.04, 0), (1.08, 0), (last, 0)]
