"""Clips of live cameras, through a real mediamtx."""

import time

import av
import cv2
import numpy as np
import pytest

from rig import eventually
from rig.clips import ClipCamera, numbered, numbered_video
from rig.servers import MediaServer, WebServer

long = pytest.mark.long
SHORT = {"before": 0.4, "after": 0.4}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return numbered_video(tmp_path_factory.mktemp("live") / "a.mp4", range(600), gop=10, b_frames=2)


def is_unbroken(clip):
    steps = np.diff(clip.times)
    return set(np.diff(clip.numbers)) == {1} and steps == pytest.approx(1 / 25, abs=0.002)


def test_a_camera_that_is_cut_off_keeps_its_clip_to_the_last_frame(video, rtsp, own):
    publisher = own(rtsp.publish(video))
    camera = own(ClipCamera(rtsp.url(), once=False, fps=5, clips={"before": 0.4, "after": 20}))
    camera.start().event_after(4)
    camera.event_after(2)
    assert camera.source.counters().held_bytes > 0
    publisher.stop()
    eventually(lambda: camera.source.counters().failures)
    camera.raise_event(*camera.seen[-1], reason="camera_lost")
    clips = camera.clips()
    assert clips[0].numbers[0] <= min(camera.events.values()) - 10
    assert clips[0].numbers[-1] >= camera.seen[-1][1]


@long
@pytest.mark.parametrize("scheme", ["rtsp", "udp", "rtmp", "srt"])
def test_each_protocol(video, tmp_path, own, scheme):
    server = own(MediaServer(tmp_path))
    own(server.publish(video))
    url = server.at(
        scheme.replace("udp", "rtsp"), "?streamid=read:cam" if scheme == "srt" else "/cam"
    )
    keys = {"transport": "udp"} if scheme == "udp" else {}
    camera = own(ClipCamera(url, once=False, clips=SHORT, **keys)).start()
    camera.event_after(40)
    (clip,) = camera.clips()
    assert is_unbroken(clip)
    assert 21 <= len(clip.numbers) <= 34


@long
@pytest.mark.parametrize(
    "keys",
    [
        {"codec": "libx265", "b_frames": 2},
        {"options": {"x264-params": "repeat-headers=1"}},
        {"options": {"x264-params": "open-gop=1"}, "b_frames": 2},
    ],
)
def test_an_event_in_the_first_frame(tmp_path, rtsp, own, keys):
    own(rtsp.publish(numbered_video(tmp_path / "a.mp4", range(300), gop=10, **keys)))
    camera = own(ClipCamera(rtsp.url(), once=False, clips=SHORT))
    camera.wanted = lambda _: not camera.events
    camera.start().event_after(5)
    (clip,) = camera.clips()
    assert clip.numbers == sorted(clip.numbers)


@long
def test_a_still_scene_is_held_though_it_is_not_decoded(tmp_path, rtsp, own):
    numbers = [*[1] * 250, *range(2, 150)]
    own(rtsp.publish(numbered_video(tmp_path / "a.mp4", numbers, b_frames=2)))
    camera = own(ClipCamera(rtsp.url(), once=False, fps=5, motion="true"))
    camera.wanted = range(2, 12).__contains__
    camera.start()
    eventually(lambda: camera.seen and camera.seen[-1][1] > 12)
    (clip,) = camera.clips()
    assert camera.source.counters().undecoded > 50
    assert clip.numbers.count(1) >= 15
    assert np.diff(clip.times) == pytest.approx(1 / 25, abs=0.002)


@long
@pytest.mark.parametrize("delay", [0, 0.8])
def test_the_main_stream_gives_the_clip(video, tmp_path, rtsp, own, delay):
    main = numbered_video(tmp_path / "main.mp4", range(600), (384, 192), b_frames=2)
    start = time.time()
    own(rtsp.publish(main, "cam", start, delay))
    own(rtsp.publish(video, "cam_sub", start))
    keys = {"substream": rtsp.url("cam_sub"), "fps": 5, "clips": SHORT}
    camera = own(ClipCamera(rtsp.url(), once=False, **keys)).start()
    camera.event_after(15)
    (clip,) = camera.clips()
    assert is_unbroken(clip)
    assert clip.pictures[0].shape == (192, 384, 3)


@long
def test_a_main_stream_that_is_down_is_named(video, rtsp, own):
    own(rtsp.publish(video, "cam_sub"))
    camera = own(ClipCamera(rtsp.url(), once=False, substream=rtsp.url("cam_sub"))).start()
    camera.event_after(2)
    assert [one.problem for one in camera.evidence] == ["the main stream is down"]


@long
def test_clips_are_turned_on_and_off_without_a_new_connection(video, rtsp, own):
    own(rtsp.publish(video))
    camera = own(ClipCamera(rtsp.url(), once=False, clips="false")).start()
    eventually(lambda: camera.seen)
    assert camera.source.counters().held_bytes == 0
    camera.configure(clips={"after": 30})
    camera.event_after(30)
    camera.configure(clips="false")
    assert len(camera.clips()) == 1
    eventually(lambda: camera.source.counters().held_bytes == 0)
    assert camera.source.counters().failures == 0


@long
def test_lost_packets_leave_a_gap_and_the_offset_holds(video, tmp_path, rtsp, own):
    with av.open(str(video)) as whole, av.open(str(tmp_path / "lossy.mp4"), "w") as lossy:
        stream = lossy.add_stream_from_template(whole.streams.video[0])
        for index, packet in enumerate(whole.demux()):
            if packet.size and index % 20 not in (4, 5, 6):
                packet.stream = stream
                lossy.mux(packet)
    own(rtsp.publish(tmp_path / "lossy.mp4"))
    camera = own(ClipCamera(rtsp.url(), once=False))
    camera.wanted = lambda number: len(camera.seen) > 30 and number % 20 == 15 and not camera.events
    camera.start()
    eventually(lambda: camera.events)
    (clip,) = camera.clips()
    assert max(np.diff(clip.times)) > 2 / 25


@long
def test_mjpeg_is_encoded_again(own):
    def respond(request):
        request.reply(Content_Type="multipart/x-mixed-replace; boundary=b")
        for number in range(4000):
            jpeg = cv2.imencode(".jpg", numbered(number))[1].tobytes()
            head = b"--b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            request.wfile.write(head + jpeg + b"\r\n")
            time.sleep(0.125)

    camera = own(ClipCamera(own(WebServer(respond)).url, once=False)).start()
    camera.event_after(25)
    (clip,) = camera.clips()
    assert clip.codec == "h264"
    assert clip.numbers[-1] - clip.numbers[0] <= 19
