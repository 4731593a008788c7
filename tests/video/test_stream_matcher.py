"""Two live streams over a long time. Their packets are real, and their arrival is simulated."""

from itertools import islice
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from falconet.preprocess import Frame
from falconet.urls import parse_url
from falconet.video import live_stream
from falconet.video.address import Address
from falconet.video.frame_selector import FrameSelector
from falconet.video.live_stream import MAX_PAUSE_SECONDS, LiveStream
from falconet.video.main_stream import MainConnection
from falconet.video.on_demand_decoder import DetailCounters
from falconet.video.stream_matcher import MatchedFrame, StreamMatcher
from falconet.video.thumbnail import Thumbnail
from rig.stream_pairs import HEIGHT, SIDE, WIDTH, scene, square_in, write_stream

RATE = 25
ADDRESS = Address(parse_url("rtsp://127.0.0.1"))


def frame_of(picture):
    return Frame.rgb(np.ascontiguousarray(picture))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_stream(tmp_path_factory.mktemp("matcher") / "main.ts")


@pytest.fixture
def connect(clip, monkeypatch):
    """`connect(arrival)` is a stream whose nth packet reaches the socket at `arrival(n)`."""
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(live_stream, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(live_stream, "open_container", lambda *_: av.open(str(clip)))

    def connect(arrival, change=None):
        def packets(container, *_):
            for n, packet in enumerate(one for one in container.demux() if one.size):
                clock.now = max(clock.now, 1000 + arrival(n))
                yield change(n, packet) if change else packet

        monkeypatch.setattr(live_stream.demux, "live_packets", packets)
        return LiveStream(ADDRESS, socket_timeout=True)

    connect.clock = clock
    return connect


@pytest.mark.parametrize(
    "arrival",
    [
        lambda n: n / RATE,
        lambda n: n / RATE + 0.2 * (n > 30),
        lambda n: n / RATE * 1.02,
        lambda n: (n + max(0, n - 30) * 4) / RATE,
    ],
    ids=["steady", "a slower network", "a clock that drifts", "a slow shutter, same timestamps"],
)
def test_batches_are_never_much_later_than_a_pause(connect, arrival):
    def pause(seconds):
        connect.clock.now += seconds

    count = batches = 0
    for batch in connect(arrival).batches(lambda: np.inf, pause):
        batches += 1
        for one in batch:
            true = 1000 + arrival(count)
            assert connect.clock.now - true <= 2.5 * MAX_PAUSE_SECONDS
            assert one.arrived == pytest.approx(true, abs=2 * MAX_PAUSE_SECONDS)
            count += 1
    assert count > 185
    assert batches < arrival(199) / MAX_PAUSE_SECONDS + 5


def test_packets_of_a_still_scene_do_not_wait_while_the_camera_is_kept_awake():
    selector = FrameSelector(is_live=True)
    gate = SimpleNamespace(is_still=True, allows_keyframe_only=True)
    selector.configure(None, gate)
    assert selector.needed_at() == np.inf
    selector.configure(None, gate, awake_until=np.inf)
    assert selector.needed_at() == 0


class SimulatedPair:
    """The main stream's packets are all held. The substream's time is the scene's, at first."""

    def __init__(self, connect, **keys):
        stream = connect(lambda n: n / RATE, **keys)
        self.main = MainConnection(ADDRESS, stream)
        self.main.is_followed = True  # so it never pauses
        self.main.read(lambda: None)
        self.main.end()
        self.start = stream.clock.newest - 199 / RATE
        clock = SimpleNamespace(sender_origin=None, interval=1 / RATE)
        self.substream = SimpleNamespace(
            clock=clock, capture_origin=stream.capture_origin + self.start
        )
        self.matcher = StreamMatcher(self.main, self.substream, DetailCounters())

    def error_at(self, seconds, moment=None):
        """As `error_of`. `moment` is the substream's time."""
        frame = frame_of(scene(seconds))
        found = MatchedFrame(self.matcher, frame, seconds if moment is None else moment).decode()
        return found and np.abs(square_in(found) - square_in(frame)).max() / SIDE


@pytest.mark.parametrize("drift", [-4.5, -1, 0.5, 4.5])
def test_a_confirmed_offset_follows_a_clock_that_drifts_or_steps(connect, drift):
    pair = SimulatedPair(connect)
    assert pair.error_at(2) < 0.07
    assert pair.matcher.is_confirmed
    pair.substream.capture_origin -= drift
    assert not pair.matcher.is_confirmed
    assert pair.matcher.offset[0] == pytest.approx(pair.start - drift, abs=0.02)
    assert pair.error_at(5, moment=5 + drift) < 0.07
    assert pair.matcher.is_confirmed


def test_frames_that_never_come_are_reported_but_old_ones_are_not(connect):
    pair = SimulatedPair(connect)
    assert pair.error_at(2) < 0.07
    assert [pair.error_at(moment) for moment in range(-60, -50)] == [None] * 10
    assert not pair.matcher.keeps_missing
    assert [pair.error_at(moment) for moment in range(20, 25)] == [None] * 5
    assert pair.matcher.keeps_missing


def test_the_view_is_compared_again_when_the_substream_changes_its_size(connect):
    matcher = SimulatedPair(connect).matcher
    matcher.watch(frame_of(scene(1)), 1)
    assert matcher.has_same_view
    for seconds in 1.2, 4.4:
        matcher.watch(frame_of(scene(seconds)[:, 60:-60]), seconds)
    assert matcher.has_same_view is False


def test_a_new_size_of_an_earlier_main_stream_is_taken_when_the_substream_gets_there(
    tmp_path, connect
):
    with av.open(write_stream(tmp_path / "new.ts", (320, 180))) as container:
        smaller = list(islice(container.demux(), 200))
    pair = SimulatedPair(connect, change=lambda n, packet: smaller[n] if n >= 100 else packet)
    widths = []
    for seconds in 1, 2, 3, 4.1, 5:
        pair.matcher.watch(frame_of(scene(seconds)), seconds)
        widths.append(pair.matcher.format.width)
    assert widths == [WIDTH] * 3 + [320] * 2


def night(seed, text_size):
    noise = np.random.default_rng(seed).normal(16, 6, (HEIGHT, WIDTH, 1))
    picture = (scene(0) * 0.05 + noise).clip(0, 255).astype(np.uint8)
    for text, place in ("2026-01-01 Thu 03:00:00", (10, 24)), ("Yard", (380, HEIGHT - 14)):
        cv2.putText(picture, text, place, 0, text_size, (255, 255, 255), round(3 * text_size))
    return Thumbnail(frame_of(picture))


def test_text_of_another_size_in_a_dark_picture_is_not_another_view():
    assert night(0, 0.4).has_view_of(night(1, 0.7))
