"""A camera's two streams through a real RTSP server."""

import gc
import itertools
import threading
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from structlog.testing import capture_logs

from falconet.analytics.motion_gate import MotionGate
from falconet.video.stream_pair import OtherViewError
from rig import eventually
from rig.scenes import camera_with
from rig.servers import CAMERA_PASSWORD, MediaServer, RtspServer, WebServer
from rig.stream_pairs import (
    HEIGHT,
    SAME_FRAME,
    SIDE,
    WIDTH,
    PairSource,
    error_of,
    scene,
    square_in,
    write_stream,
    write_substream,
)

long = pytest.mark.long


@pytest.fixture(scope="module")
def main(tmp_path_factory):
    return write_stream(tmp_path_factory.mktemp("pair") / "main.mp4")


@pytest.fixture(scope="module")
def sub(main):
    return write_substream(main.with_name("sub.mp4"))


@pytest.fixture
def camera(rtsp, own):
    """`camera(clip, path)` publishes one stream. All streams show the same moment."""
    start = time.time()
    return lambda clip, path, delay=0, server=rtsp: own(server.publish(clip, path, start, delay))


def errors_of(pair, count):
    return [error_of(pair.next_frame()) for _ in range(count)]


def matched(pair):
    """Asks for detail until the offset is confirmed."""

    def ask():
        error = error_of(pair.next_frame())
        assert error is None or error < 0.25  # also before that, a frame holds its object
        health = pair.healths[-1].substream
        return health if health and health.state == "matched" else None

    return eventually(ask)


@pytest.mark.parametrize(
    ("of_main", "of_sub", "delays"),
    [
        ({}, {"size": (176, 144), "rate": 12.5, "gop": 7}, (0, 0.6)),
        pytest.param({}, {}, (0, 0), marks=long),
        pytest.param({}, {}, (0.7, 0), marks=long),
        pytest.param({}, {}, (2.5, 0), marks=long),
        pytest.param({}, {}, (0, 2.5), marks=long),
        pytest.param({"gop": 200}, {"rate": 5, "gop": 5}, (0, 0), marks=long),
        pytest.param({"b_frames": 3}, {"b_frames": 2, "gop": 50}, (0.3, 0), marks=long),
        pytest.param({"codec": "libx265", "b_frames": 2}, {}, (0, 0.3), marks=long),
    ],
)
def test_detail_shows_the_same_moment(tmp_path, rtsp, camera, own, main, of_main, of_sub, delays):
    main = write_stream(tmp_path / "main.mp4", **of_main) if of_main else main
    sub = write_substream(tmp_path / "sub.mp4", **of_sub)
    camera(main, "cam", delays[0])
    camera(sub, "cam2", delays[1])
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5).start())
    health = matched(pair)
    assert max(errors_of(pair, 6)) < SAME_FRAME
    assert {(one.meta.width, one.meta.height) for one in pair.frames} == {(WIDTH, HEIGHT)}
    assert health.reason is None
    assert health.matched_by == "content" or not any(delays)
    assert pair.source.counters().held_bytes > 0


@long
def test_a_main_stream_of_half_the_rate_gives_frames_that_hold_the_object(
    tmp_path, rtsp, camera, own, sub
):
    camera(write_stream(tmp_path / "main.mp4", rate=12.5), "cam", 0.4)
    camera(sub, "cam2")
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5).start())
    matched(pair)
    found = [error for error in errors_of(pair, 12) if error is not None]
    assert len(found) >= 6
    assert max(found) < 0.25


@long
@pytest.mark.parametrize("is_true", [True, False])
def test_sender_reports_are_used_if_the_pictures_confirm_them(
    tmp_path, camera, own, main, sub, is_true
):
    """By default the server replaces the camera's clock with its own, which hides the delay."""
    (folder := tmp_path / "relay").mkdir()
    server = own(RtspServer(folder, paths={"all_others": {"useAbsoluteTimestamp": is_true}}))
    camera(main, "cam", 0, server)
    camera(sub, "cam2", 1.5, server)
    pair = own(PairSource(server.url(), server.url("cam2"), fps=5).start())
    eventually(lambda: pair.wait_for("matching").matched_by == "rtcp")
    assert matched(pair).matched_by == ("rtcp" if is_true else "content")
    assert max(errors_of(pair, 5)) < SAME_FRAME


@long
@pytest.mark.parametrize("scheme", ["rtmp", "srt", "rtsps", "udp"])
def test_other_protocols(tmp_path, camera, own, main, sub, scheme):
    (folder := tmp_path / "relay").mkdir()
    server = own(MediaServer(folder))
    camera(main, "cam", 0.3, server)
    camera(sub, "cam2", 0, server)
    rest, keys = "?streamid=read:" if scheme == "srt" else "/", {}
    if scheme == "udp":
        scheme, keys = "rtsp", {"transport": "udp"}
    urls = (server.at(scheme, rest + path) for path in ("cam", "cam2"))
    pair = own(PairSource(*urls, fps=5, **keys).start())
    matched(pair)
    assert max(errors_of(pair, 5)) < SAME_FRAME
    assert {one.meta.width for one in pair.frames} == {WIDTH}


def test_either_stream_may_fail_and_return(rtsp, camera, own, main, sub):
    publishers = camera(main, "cam"), camera(sub, "cam2")
    with capture_logs() as logs:
        pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5).start())
        matched(pair)

        publishers[1].stop()
        assert "substream cannot be used" in pair.wait_for("down").reason
        assert pair.next_frame().frame.resolution == (WIDTH, HEIGHT)
        camera(sub, "cam2")
        matched(pair)

        publishers[0].stop()
        assert "gives no detail" in pair.wait_for("main_down").reason
        assert pair.next_frame().main is None
        camera(main, "cam")
        matched(pair)
    assert {(one.state, one.width) for one in pair.healths[1:]} == {("streaming", WIDTH)}
    assert {one.frame.width for one in pair.frames} == {WIDTH}
    warnings = {entry["event"] for entry in logs if entry["log_level"] == "warning"}
    assert {"main stream is down", "substream cannot be used, so the main stream is decoded"} <= warnings  # fmt: skip
    assert_only_forwards(pair.frames)


def assert_only_forwards(frames):
    """Returns the longest step of the square between two frames, in seconds."""
    places = np.array([square_in(one.frame) for one in frames]) - SIDE / 2
    angles = np.unwrap(np.arctan2((places[:, 1] - 120) / 100, (places[:, 0] - 225) / 200))
    assert np.diff(angles).min() > -0.05
    for before, after in itertools.pairwise(one.meta for one in frames):
        assert before.number < after.number
        assert before.scene_time <= after.scene_time
    return np.diff(angles).max() / (2 * np.pi) * 8


@long
@pytest.mark.parametrize("delays", [(0, 1), (1, 0)])
def test_held_packets_fill_the_gap_of_a_substream_that_falls_silent(
    rtsp, camera, own, main, sub, delays
):
    camera(main, "cam", delays[0])
    publisher = camera(sub, "cam2", delays[1])
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5, timeout=1.5).start())
    eventually(lambda: len(pair.frames) > 15)  # nobody asks for detail, so the offset is wrong
    publisher.freeze()
    pair.wait_for("down")
    for _ in range(20):
        pair.next_frame()
    assert assert_only_forwards(pair.frames) < 1.5  # the silence lasted for 1.5 to 3 s
    publisher.stop()
    camera(sub, "cam2", delays[1])
    matched(pair)
    assert_only_forwards(pair.frames)


@long
def test_a_main_stream_that_falls_silent_is_reported_and_opened_again(rtsp, camera, own, main, sub):
    publisher = camera(main, "cam")
    camera(sub, "cam2")
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5, timeout=1).start())
    matched(pair)
    publisher.freeze()
    assert "sent no video" in pair.wait_for("main_down").reason
    publisher.stop()
    camera(main, "cam")
    matched(pair)


@long
@pytest.mark.parametrize(("which", "state"), [(0, "main_down"), (1, "down")])
def test_a_read_that_has_no_end_is_abandoned(
    rtsp, camera, own, main, sub, monkeypatch, which, state
):
    """As when a server sends RTCP but no video: the socket's timeout never comes."""

    def without_socket_timeout(*arguments, options, real=av.open, **more):
        return real(*arguments, options=options | {"timeout": "0"}, **more)

    publisher = (camera(main, "cam"), camera(sub, "cam2"))[which]
    monkeypatch.setattr(av, "open", without_socket_timeout)
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5, timeout=1).start())
    matched(pair)
    publisher.freeze()
    assert "sent no video" in pair.wait_for(state).reason
    publisher.thaw()
    matched(pair)


@long
def test_the_camera_is_down_only_while_both_streams_are(rtsp, camera, own, main, sub):
    before = set(threading.enumerate())
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5).start())
    eventually(lambda: pair.healths and pair.healths[-1].state == "down")
    assert pair.healths[-1].reason.count("no stream at this path") == 2
    camera(sub, "cam2")
    assert "boxes are in pixels of the substream" in pair.wait_for("main_down").reason
    camera(main, "cam")
    matched(pair)
    assert pair.next_frame().meta.width == WIDTH
    pair.stop()
    eventually(lambda: set(threading.enumerate()) <= before)


@long
def test_another_camera_is_reported_and_the_main_stream_used(tmp_path, rtsp, camera, own, main):
    camera(main, "cam")
    camera(write_substream(tmp_path / "sub.mp4", view=lambda t: scene(t, seed=1)), "cam2")
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5).start())
    assert "does not show the same view" in pair.wait_for("different").reason
    assert pair.next_frame().frame.resolution == (WIDTH, HEIGHT)
    assert "may not show the same view" in pair.substream_healths[-2].reason


@long
def test_a_moving_camera_is_not_taken_for_another_view(tmp_path, rtsp, camera, own):
    def panning(seconds):
        return np.roll(scene(seconds), round(WIDTH * seconds / 8), axis=1)

    camera(write_stream(tmp_path / "main.mp4", view=panning), "cam", 0.5)
    camera(write_substream(tmp_path / "sub.mp4", view=panning), "cam2")
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5).start())
    eventually(lambda: len(pair.frames) > 30)
    assert {one.state for one in pair.substream_healths} == {"matching"}
    assert pair.substream_healths[-1].reason is None


@long
def test_a_delay_over_the_limit_gives_no_detail_and_is_reported(rtsp, camera, own, main, sub):
    camera(main, "cam")
    camera(sub, "cam2", 4)
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5).start())
    assert errors_of(pair, 7) == [None] * 7
    assert "no frames that agree" in eventually(lambda: pair.healths[-1].substream.reason)


@long
def test_a_login_applies_to_each_stream_and_is_never_shown(rtsp, camera, own, main, sub):
    camera(main, "locked")
    camera(sub, "cam2")
    with capture_logs() as logs:
        pair = own(PairSource(rtsp.url("locked", "admin:Hunter2@"), rtsp.url("cam2")).start())
        assert "refused the user name" in pair.wait_for("main_down").reason
    assert "Hunter2" not in str([logs, pair.healths])
    login = f"admin:{CAMERA_PASSWORD}@"
    matched(own(PairSource(rtsp.url("locked", login), rtsp.url("cam2"), fps=5).start()))


@long
def test_no_motion_is_lost_while_a_still_scene_is_read_in_batches(tmp_path, rtsp, camera, own):
    def view(seconds):  # it stands still for 6 s, and then goes round in 2 s
        return scene(max(0, seconds - 6) * 4)

    camera(write_stream(tmp_path / "main.mp4", view=view), "cam")
    camera(write_substream(tmp_path / "sub.mp4", view=view), "cam2")
    gate = MotionGate(camera_with(motion={"linger": 0.5}))
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5, gate=gate).start())
    eventually(lambda: pair.source.counters().gated > 25 and gate.is_still)
    count = len(pair.frames)
    eventually(lambda: not gate.is_still)
    eventually(lambda: gate.is_still)
    frames = pair.frames[count:]
    assert 11 <= len(frames) <= 16
    assert np.diff([one.meta.scene_time for one in frames]) == pytest.approx(0.2, abs=0.15)
    assert max(map(error_of, frames)) < SAME_FRAME


@long
@pytest.mark.parametrize("which", ["main", "sub"])
def test_either_stream_may_be_mjpeg_over_http(rtsp, own, main, sub, which):
    """FFmpeg stamps it as 25 frames a second, whatever its rate."""
    start, rate = time.time(), 25 / 2

    def respond(request):
        request.reply(Content_Type="multipart/x-mixed-replace; boundary=x")
        for n in itertools.count(int((time.time() - start) * rate) + 1):
            if request.server.stopping.wait(start + n / rate - time.time()):
                return
            size = (WIDTH, HEIGHT) if which == "main" else (240, 136)
            jpeg = cv2.imencode(".jpg", cv2.resize(scene(n / rate)[..., ::-1], size))[1].tobytes()
            head = f"--x\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            request.wfile.write(head.encode() + jpeg + b"\r\n")

    own(rtsp.publish(sub if which == "main" else main, "cam", start))
    urls = [own(WebServer(respond)).url, rtsp.url()]
    pair = own(PairSource(*(urls if which == "main" else urls[::-1]), fps=5).start())
    matched(pair)
    found = [error for error in errors_of(pair, 12) if error is not None]
    assert len(found) >= 6
    assert max(found) < 0.25
    assert {one.meta.width for one in pair.frames} == {WIDTH}


@long
def test_the_camera_thread_may_want_every_frame_of_a_later_main_stream(rtsp, camera, main, sub):
    camera(main, "cam", 1.2)
    camera(sub, "cam2")
    pair = PairSource(rtsp.url(), rtsp.url("cam2"), fps=5)
    seen = [(one.meta, error_of(one)) for one in itertools.islice(pair.source.frames(), 45)][-20:]
    assert max(error for _, error in seen) < SAME_FRAME
    assert seen[-1][0].number - seen[0][0].number < 20 * 5 * 1.5  # few are dropped, if any


@long
def test_another_view_is_not_used_when_the_main_stream_fails(tmp_path, rtsp, camera, own, main):
    publisher = camera(main, "cam")
    camera(write_substream(tmp_path / "sub.mp4", view=lambda t: scene(t)[:, 60:-60]), "cam2")
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5).start())
    pair.wait_for("different")
    count, seen = len(pair.frames), len(pair.healths)
    publisher.stop()
    eventually(lambda: pair.source.counters().failures > 1)
    assert "does not show the same view" in pair.healths[-1].reason
    camera(main, "cam")
    pair.wait_for("different")
    assert {one.frame.resolution for one in pair.frames[count:]} == {(WIDTH, HEIGHT)}
    assert {one.substream.state for one in pair.healths[seen:] if one.substream} == {"different"}


@long
def test_another_view_is_used_again_only_when_edges_prove_it(
    tmp_path, rtsp, camera, own, sub, monkeypatch
):
    """Two black pictures say nothing about the view."""
    monkeypatch.setattr(OtherViewError, "retry_after", 0.5)
    lit = {"seconds": 24, "gop": 5, "rate": 5}

    def dusk(seconds, seed=0):
        return scene(seconds, seed) * (not 8 < seconds % 24 < 14)

    started = time.monotonic()
    camera(write_stream(tmp_path / "main.mp4", view=dusk, **lit), "cam")
    other = camera(write_substream(tmp_path / "s.mp4", view=lambda t: dusk(t, 1), **lit), "cam2")
    pair = own(PairSource(rtsp.url(), rtsp.url("cam2"), fps=5).start())
    pair.wait_for("different")
    seen = len(pair.substream_healths)
    eventually(lambda: time.monotonic() - started > 15)
    assert len(pair.substream_healths) == seen
    other.stop()
    camera(sub, "cam2")
    pair.wait_for("matching", "matched")


@long
def test_a_camera_that_stops_leaves_no_thread_socket_or_decoder(rtsp, camera, own, main, sub):
    def in_use():
        gc.collect()
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("task", "fd")]

    def run_and_stop():
        for paths in ("cam", "cam2"), ("cam", "cam3"), ("cam3", "cam2"):
            pair = PairSource(*map(rtsp.url, paths), fps=5).start()
            error_of(pair.next_frame())
            pair.stop()
            pair.frames.clear()

    camera(main, "cam")
    camera(sub, "cam2")
    python_threads = threading.active_count()
    run_and_stop()  # libraries start their own threads once
    eventually(lambda: threading.active_count() <= python_threads)
    before = in_use()
    run_and_stop()
    run_and_stop()
    eventually(lambda: all(now <= then for now, then in zip(in_use(), before, strict=True)))
