"""Clips of video files. `ClipCamera.clips` checks the frame at each event's offset."""

import random
import threading

import av
import numpy as np
import pytest

from falconet.errors import PrivacyError
from falconet.pipeline import clip_queue, clip_writer
from falconet.video import mp4, packet_buffer
from falconet.video.nal import NalParser
from falconet.video.stream_matcher import StreamMatcher
from rig import eventually, media
from rig.cameras import pictures
from rig.clips import ClipCamera, number_in, numbered, numbered_video

long = pytest.mark.long
LOWER_HALF = {"areas": {"desk": {"points": [[0, 0.4], [1, 0.4], [1, 1], [0, 1]]}}}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return numbered_video(tmp_path_factory.mktemp("clips") / "yard.mp4", b_frames=3)


def packets_of(file):
    with av.open(str(file)) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def test_a_clip_has_the_cameras_own_packets_from_a_keyframe_on(video, tmp_path):
    camera = ClipCamera(video).run([83])
    (clip,) = camera.clips()
    assert clip.numbers == list(range(50, clip.numbers[-1] + 1))
    assert 108 <= clip.numbers[-1] <= 111
    assert clip.times == pytest.approx(np.arange(len(clip.times)) / 25)
    assert clip.events[0]["pts"] == pytest.approx(83 / 25)
    content = camera.evidence[0].content
    assert content.index(b"moov") < content.index(b"mdat")
    (tmp_path / "clip.mp4").write_bytes(content)
    assert packets_of(tmp_path / "clip.mp4") == packets_of(video)[50 : clip.numbers[-1] + 1]


def test_events_that_overlap_share_a_clip_from_the_first_frame_to_the_last(video):
    first, second = ClipCamera(video).run([0, 20, 70, 160, 199]).clips()
    assert (len(first.events), len(second.events)) == (3, 2)
    assert (first.numbers[0], second.numbers[0], second.numbers[-1]) == (0, 125, 199)


@long
def test_a_busy_camera_gets_clips_of_a_minute_that_repeat_little(tmp_path):
    busy = numbered_video(tmp_path / "busy.mp4", range(700), (96, 48), gop=5, rate=5)
    clips = ClipCamera(busy, clips={"before": 5, "after": 5}).run(range(0, 700, 4)).clips()
    assert len(clips) == 3
    assert max(clip.times[-1] for clip in clips) <= 71
    assert sum(len(clip.numbers) for clip in clips) <= 700 + 2 * 11 * 5


@pytest.mark.parametrize(
    ("name", "keys", "codec"),
    [
        ("a.ts", {"b_frames": 2}, "h264"),
        ("a.mkv", {"rate": 30, "b_frames": 2}, "h264"),
        ("a.mp4", {"b_frames": 3, "options": {"x264-params": "open-gop=1"}}, "h264"),
        ("a.mp4", {"gop": 1000}, "h264"),
        ("a.mp4", {"codec": "libx265", "b_frames": 3}, "hevc"),
        pytest.param("a.ts", {"codec": "libx265", "b_frames": 3}, "hevc", marks=long),
        ("no_timestamps.h264", {"b_frames": 2}, "h264"),
        ("a.avi", {"b_frames": 2}, "h264"),
        ("a.avi", {"codec": "mpeg4", "options": {"preset": ""}}, "h264"),
        ("a.mkv", {"codec": "mjpeg", "pixels": "yuvj420p", "full_range": True}, "h264"),
    ],
)
def test_formats(tmp_path, name, keys, codec):
    (clip,) = ClipCamera(numbered_video(tmp_path / name, range(120), **keys)).run([61, 63]).clips()
    assert (clip.codec, clip.tag) == (codec, {"h264": "avc1", "hevc": "hvc1"}[codec])
    assert clip.numbers == sorted(set(clip.numbers))
    assert clip.numbers[0] <= 36
    assert clip.numbers[-1] >= 86


def test_frames_that_are_not_decoded_are_in_the_clip(tmp_path):
    still = [*range(10), *[10] * 500, *range(11, 60)]
    video = numbered_video(tmp_path / "still.mp4", still, b_frames=2)
    camera = ClipCamera(video, fps=5, motion="true").run(range(12, 22))
    (clip,) = camera.clips()
    assert camera.source.counters().undecoded > 200
    assert clip.numbers.count(10) >= 20
    assert np.diff(clip.times) == pytest.approx(1 / 25)


def test_jumps_of_the_timestamps_and_changes_of_size(tmp_path):
    parts = [(range(100), (192, 96)), (range(100, 200), (192, 96)), (range(200, 300), (240, 128))]
    files = [numbered_video(tmp_path / f"{n[0]}.ts", n, size, b_frames=2) for n, size in parts]
    (joined := tmp_path / "joined.ts").write_bytes(b"".join(file.read_bytes() for file in files))
    across, before, after = ClipCamera(joined).run([95, 105, 195, 205]).clips()
    assert across.numbers[:80] == list(range(50, 130))
    assert (before.numbers[-1], after.numbers[0]) == (199, 200)
    assert {picture.shape for picture in after.pictures} == {(128, 240, 3)}


@pytest.mark.parametrize("privacy", [{}, LOWER_HALF])
@pytest.mark.parametrize(
    ("written", "keys"),
    [
        ({}, {"rotate": 90, "aspect": "1:3"}),
        ({"display": {"degrees": 90}, "pixel_aspect": "4/3"}, {"rotate": 180}),
        ({"display": {"degrees": 0, "hflip": True}}, {"rotate": 90}),
    ],
)
def test_a_clip_is_shown_as_the_camera_is(tmp_path, written, keys, privacy):
    video = media.write_video(tmp_path / "a.mp4", [media.quadrants()] * 3, **written)
    camera = ClipCamera(video, privacy=privacy, **keys).run(range(1 << 12))
    (tmp_path / "clip.mp4").write_bytes(camera.evidence[0].content)
    wanted, found = pictures(video, **keys)[0].frame, pictures(tmp_path / "clip.mp4")[0].frame
    shapes = [frame.width * frame.pixel_aspect / frame.height for frame in (wanted, found)]
    assert shapes[0] == pytest.approx(shapes[1], rel=0.03)
    corners = [media.to_rgb(frame)[5, [5, -5]].astype(int) for frame in (wanted, found)]
    assert np.abs(corners[0] - corners[1]).max() < 12


@long
def test_the_main_file_gives_the_clip_of_a_substream_that_starts_later(tmp_path):
    main = numbered_video(tmp_path / "main.mp4", size=(384, 192), b_frames=2)
    sub = numbered_video(tmp_path / "sub.mp4", range(12, 200))
    clips = ClipCamera(main, substream=str(sub)).run([60, 170]).clips()
    assert {picture.shape for clip in clips for picture in clip.pictures} == {(192, 384, 3)}


def test_a_clip_at_its_size_limit_ends_and_the_next_begins(video, monkeypatch):
    monkeypatch.setattr(packet_buffer, "MAX_CLIP_PACKETS", 140)
    clips = ClipCamera(video).run(range(0, 200, 10)).clips()
    assert 2 <= len(clips) <= 4
    assert max(len(clip.numbers) for clip in clips) <= 140


def test_pictures_have_no_clip_and_say_so(tmp_path):
    av.VideoFrame.from_ndarray(numbered(7), "rgb24").save(f"{tmp_path}/one.png")
    (evidence,) = ClipCamera(tmp_path / "one.png").run([7]).evidence
    assert evidence.problem == "the camera gives single pictures, and no video"


def test_a_looping_file_gives_a_clip_for_each_play(tmp_path, own):
    camera = own(ClipCamera(numbered_video(tmp_path / "a.mp4", range(15), gop=5), once=False))
    camera.wanted = lambda number: number == 9 and len(camera.events) < 2
    camera.start()
    eventually(lambda: len(camera.events) == 2)
    assert [clip.numbers for clip in camera.clips()] == [list(range(15))] * 2


def test_a_private_area_is_black_in_every_frame(video):
    (clip,) = ClipCamera(video, privacy=LOWER_HALF).run([82, 83]).clips()
    assert max(picture[48:].max() for picture in clip.pictures) < 15
    assert len(clip.numbers) <= 10 * clip.times[-1] + 3
    assert clip.numbers[0] == 82 - 25


class Redactions:
    """In the place of CameraPrivacy. It notes which frame each moment's redaction gets."""

    def __init__(self, withheld):
        self.moments, self._withheld = {}, withheld

    def configure(self, *_): ...

    def redaction_at(self, scene_time):
        def redact(picture):
            self.moments[number := number_in(picture)] = scene_time
            if number in self._withheld:
                raise PrivacyError("the model is down")

        return redact


def test_each_frame_gets_the_redaction_of_its_own_moment_and_a_withheld_one_is_black(video):
    record = Redactions(withheld=range(65, 75))
    (clip,) = ClipCamera(video, privacy_record=record, privacy=LOWER_HALF, fps=5).run([85]).clips()
    assert record.moments == pytest.approx({number: number / 25 for number in record.moments})
    black = [picture.max() < 15 for picture in clip.pictures]
    assert black == [number in range(65, 75) for number in record.moments]
    assert any(black)


@long
def test_the_main_stream_is_blurred_by_the_substreams_moments_or_not_at_all(tmp_path, monkeypatch):
    main = numbered_video(tmp_path / "main.mp4", size=(384, 192), b_frames=2)
    keys = {"substream": str(numbered_video(tmp_path / "sub.mp4", range(12, 200))), "fps": 5}
    keys["privacy"] = {"blur": ["person"]}
    record = Redactions(withheld=())
    ClipCamera(main, privacy_record=record, **keys).run([62]).clips()
    assert record.moments == pytest.approx({n: (n - 12) / 25 for n in record.moments})

    monkeypatch.setattr(StreamMatcher, "confirm", lambda *_: False)
    (evidence,) = ClipCamera(main, privacy_record=record, **keys).run([62]).evidence
    assert evidence.content is None
    assert "not matched in time" in evidence.problem


def test_parameter_sets_that_were_sent_only_once_are_in_a_later_clip(tmp_path):
    stream = numbered_video(tmp_path / "a.h264", range(120)).read_bytes()
    units = stream.split(b"\0\0\1")
    kept = [unit for n, unit in enumerate(units) if n < 3 or unit[0] & 31 not in (7, 8)]
    assert len(kept) < len(units)
    (tmp_path / "once.h264").write_bytes(b"\0\0\1".join(kept))
    assert len(ClipCamera(tmp_path / "once.h264").run([90]).clips()) == 1


def test_a_clip_with_every_frame_withheld_is_a_problem(video):
    camera = ClipCamera(video, privacy_record=Redactions(range(200)), privacy=LOWER_HALF).run([85])
    assert [(one.content, one.problem) for one in camera.evidence] == [(None, "the model is down")]


def test_privacy_that_is_turned_on_while_a_clip_is_written_applies_to_it(video, monkeypatch):
    camera, remux = ClipCamera(video), mp4.remux

    def slow_remux(*arguments):
        camera.configure(privacy=LOWER_HALF)
        return remux(*arguments)

    monkeypatch.setattr(mp4, "remux", slow_remux)
    (clip,) = camera.run([83]).clips()
    assert max(picture[48:].max() for picture in clip.pictures) < 15


def test_past_the_encoders_queue_and_at_a_stop_there_is_a_problem(video, own, monkeypatch):
    queue, busy = clip_queue.ClipQueue("test", max_jobs=2), threading.Event()
    queue.submit(busy.wait, 0, wait=False)
    monkeypatch.setattr(clip_writer, "ENCODER", queue)
    camera = own(ClipCamera(video, False, privacy=LOWER_HALF, clips={"before": 0, "after": 0}))
    camera.start().event_after(1)
    camera.event_after(3)
    camera.recorder.finish()
    busy.set()
    assert [one.problem for one in camera.evidence] == [
        "too many clips are waiting to be re-encoded",
        "the camera was stopped before the clip was re-encoded",
    ]


def test_the_encoder_sleeps_to_keep_its_budget(monkeypatch):
    clock = {"cpu": 0.0, "wall": 0.0}
    fake = type("Time", (), {})()
    fake.thread_time, fake.monotonic = lambda: clock["cpu"], lambda: clock["wall"]
    fake.sleep = lambda seconds: clock.update(wall=clock["wall"] + seconds)
    monkeypatch.setattr(clip_queue, "time", fake)
    budget = clip_queue.CpuBudget(cores=0.5, burst_seconds=10)
    for _ in range(6000):
        clock.update(cpu=clock["cpu"] + 0.01, wall=clock["wall"] + 0.01)
        budget.pace()
    assert clock["wall"] == pytest.approx((60 - 10) / 0.5, abs=0.5)


def test_timestamps_suit_mp4_in_any_order_and_with_repeats():
    rng = random.Random(1)
    for _ in range(200):
        times = [0, *(round(n / 25 + rng.uniform(0, 0.2), 1) for n in range(rng.randrange(30)))]
        pts, dts, durations = np.array(mp4.timestamps(times)).T
        assert pts[0] == 0
        assert len(set(pts)) == len(pts)
        assert (np.diff(dts) > 0).all()
        assert (dts <= pts).all()
        assert (durations > 0).all()
        assert pts / mp4.TICKS == pytest.approx(times, abs=0.001)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_any_bytes_can_be_searched_for_parameter_sets(codec):
    rng = random.Random(2)
    pieces = [b"\0\0\1", b"\0", b"\1", b"\x67", b"\x42", b"\xff", b"\0\0\0\2"]
    for _ in range(2000):
        record, packet = (b"".join(rng.choices(pieces, k=rng.randrange(40))) for _ in range(2))
        parser = NalParser(codec, rng.choice([b"", b"\1"]) + record)
        sets = parser.parameter_sets(memoryview(packet), parser.stated_parameter_sets())
        assert all(one.startswith(b"\0\0\0\1") for one in sets if one)
