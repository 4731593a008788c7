"""A pair of files as a camera's two streams."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import islice

import av
import cv2
import numpy as np
import pytest

from falconet.errors import CameraError
from falconet.path_allowlist import PathAllowlist
from falconet.video import on_demand_decoder
from falconet.video.source import VideoSource
from falconet.video.timing import Pacer
from rig import ROOT, media
from rig.decoders import DecoderTestbed, build
from rig.stream_pairs import (
    HEIGHT,
    SAME_FRAME,
    WIDTH,
    PairSource,
    error_of,
    scene,
    write_stream,
    write_substream,
)

long = pytest.mark.long


@pytest.fixture(scope="module")
def main(tmp_path_factory):
    return write_stream(tmp_path_factory.mktemp("pair") / "main.mp4", seconds=4)


@pytest.fixture(scope="module")
def sub(main):
    return write_substream(main.with_name("sub.mp4"), seconds=4)


def play(main, sub, fps=2, **keys):
    pair = PairSource(main, sub, once=True, fps=fps, **keys)
    errors = []
    for captured in pair.source.frames():
        pair.frames.append(captured)
        errors.append(error_of(captured))
    return pair, errors


def test_frames_come_from_the_substream_with_the_size_of_the_main_stream(main, sub):
    pair = PairSource(main, sub, once=True)
    frames = list(pair.source.frames())
    assert [captured.meta.number for captured in frames] == list(range(100))
    sizes = {(c.meta.width, c.meta.height, c.frame.width, c.frame.resolution) for c in frames}
    assert sizes == {(WIDTH, HEIGHT, WIDTH, (240, 136))}
    health = pair.healths[1]
    assert (health.width, health.substream.width, health.substream.reason) == (WIDTH, 240, None)
    assert pair.source.counters().main_decoded == 1  # one keyframe, for the size and the view


@pytest.mark.parametrize(
    ("of_main", "of_sub"),
    [
        ({"b_frames": 3, "gop": 40}, {"size": (176, 144), "rate": 5, "gop": 3}),
        ({}, {"view": lambda seconds: scene(seconds + 0.8)}),
        pytest.param({}, {"view": lambda seconds: scene(seconds - 2)}, marks=long),
        pytest.param({"codec": "libx265", "b_frames": 3}, {"b_frames": 2}, marks=long),
        pytest.param({}, {"codec": "mjpeg", "pixels": "yuvj420p", "full_range": True}, marks=long),
        pytest.param({"codec": "mjpeg", "pixels": "yuvj420p", "full_range": True}, {}, marks=long),
        pytest.param({"name": "main.ts", "b_frames": 2}, {}, marks=long),
        pytest.param({"name": "main.h264"}, {}, marks=long),
        pytest.param({"name": "main.mkv", "rate": 30}, {"rate": 15}, marks=long),
    ],
)
def test_detail_shows_the_same_moment(tmp_path, of_main, of_sub):
    of_main = {"name": "main.mp4", "seconds": 4} | of_main
    main = write_stream(tmp_path / of_main.pop("name"), **of_main)
    pair, errors = play(main, write_substream(tmp_path / "sub.mp4", seconds=4, **of_sub))
    found = [error for error in errors if error is not None]
    assert max(found) < SAME_FRAME
    # Of two files that start at different moments, each has a part that the other lacks.
    assert len(found) >= (3 if "view" in of_sub else len(errors))
    assert pair.source.counters().main_missed == sum(bool(c.main) for c in pair.frames) - len(found)
    matched_by = {one.matched_by for one in pair.substream_healths if one.state == "matched"}
    assert matched_by == {"content" if "view" in of_sub else "timestamps"}


@long
@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("pets/S2L1.avi", 6),
        ("clips/car-detection.mp4", 9),
        ("clips/one-by-one-person-detection.mp4", 12),
    ],
)
def test_real_footage_with_a_squeezed_substream_that_starts_later(tmp_path, data, name, first):
    with av.open(data / name) as container:
        rate = container.streams.video[0].guessed_rate
        frames = islice(container.decode(video=0), first, first + 150)
        pictures = [one.to_ndarray(format="rgb24") for one in frames]
    small = [cv2.resize(one, (352, 288), interpolation=cv2.INTER_AREA) for one in pictures]
    options = {"crf": "30", "preset": "veryfast"}
    sub = media.write_video(tmp_path / "sub.mp4", small, rate=rate, options=options)
    pair, exact = PairSource(data / name, sub, once=True, fps=2), []
    for captured in islice(pair.source.frames(), int(2 * 149 / rate)):
        detail = media.to_rgb(captured.main.decode()).astype(int)
        changed = np.abs(detail - pictures[captured.meta.number]).max(axis=2) > 60
        if pair.healths[-1].substream.state == "matched":
            exact.append(changed.mean())
        assert changed.mean() < 0.003  # in a still scene, another frame does as well
    assert len(exact) > 5
    assert max(exact) < 0.0005


def test_a_slow_main_stream_gives_a_frame_that_holds_the_object_or_none(tmp_path, sub):
    _, errors = play(write_stream(tmp_path / "main.mp4", rate=5, gop=5, seconds=4), sub, fps=8)
    found = [error for error in errors if error is not None]
    assert max(found) < 0.25
    assert len(errors) / 3 < len(found) < len(errors)


def test_a_request_continues_from_the_last_and_skips_non_reference_frames(tmp_path, sub):
    main = write_stream(tmp_path / "main.mp4", b_frames=3, gop=50, seconds=4)
    pair = PairSource(main, sub, once=True)
    frames = list(pair.source.frames())

    def work_for(number):
        before = pair.source.counters().main_decoded
        assert error_of(frames[number]) < SAME_FRAME
        return pair.source.counters().main_decoded - before

    work_for(10)  # this one confirms the offset
    assert (frames[50].main.cost, frames[90].main.cost) == (1, 41)
    assert work_for(50) <= 3  # the decoder delays two frames
    assert work_for(90) <= 24
    assert (frames[90].main.cost, frames[94].main.cost) == (0, 4)
    assert work_for(90) == 0
    assert work_for(94) <= 4
    assert work_for(20) <= 15  # back, into the GOP before


def test_an_idle_decoder_is_freed_and_made_again(main, sub, monkeypatch):
    made, decoder = [], on_demand_decoder.Decoder
    monkeypatch.setattr(on_demand_decoder, "IDLE_SECONDS", -1)
    monkeypatch.setattr(
        on_demand_decoder, "Decoder", lambda *a, **k: made.append(1) or decoder(*a, **k)
    )
    _, errors = play(main, sub, fps=1)
    assert max(errors) < SAME_FRAME
    assert len(made) > len(errors)


def test_looping_files_stay_matched(tmp_path, monkeypatch):
    monkeypatch.setattr(Pacer, "wait", lambda *_: 0)
    small = {"rate": 4, "gop": 4, "seconds": 16}  # longer than the packets are held
    main = write_stream(tmp_path / "main.mp4", **small)
    pair = PairSource(main, write_substream(tmp_path / "sub.mp4", **small), fps=0.4)
    frames = list(islice(pair.source.frames(), 20))
    assert frames[-1].meta.scene_time > 40
    assert max(map(error_of, frames)) < SAME_FRAME
    assert {health.state for health in pair.healths[1:]} == {"streaming"}


def with_clock(seconds):
    picture = scene(seconds)
    cv2.putText(picture, f"12:00:{seconds:02.0f}", (10, 30), 0, 1, (255, 255, 255), 3)
    return picture


def test_text_in_only_one_stream_is_learnt(tmp_path, main):
    _, errors = play(main, write_substream(tmp_path / "sub.mp4", view=with_clock, seconds=4))
    assert max(errors[5:]) < SAME_FRAME


@pytest.mark.parametrize(
    "view",
    [
        lambda seconds: scene(seconds)[:, 60:-60],
        lambda seconds: np.pad(scene(seconds), ((45, 45), (0, 0), (0, 0))),
        lambda seconds: scene(seconds, seed=1),
        lambda seconds: np.zeros_like(scene(seconds)),
    ],
    ids=["cropped", "letterboxed", "another camera", "black"],
)
def test_another_view_is_reported_and_never_analysed(tmp_path, main, view):
    pair = PairSource(main, write_substream(tmp_path / "s.mp4", view=view, seconds=1), once=True)
    frames = list(pair.source.frames())
    assert [captured.frame.resolution for captured in frames] == [(WIDTH, HEIGHT)] * 100
    [health] = pair.substream_healths
    assert health.state == "different"
    assert "does not show the same view" in health.reason


def test_rotate_and_aspect_apply_to_both(main, sub):
    pair = PairSource(main, sub, once=True, fps=1, rotate=90, aspect="1:1")
    for captured in pair.source.frames():
        assert (captured.meta.width, captured.meta.height) == (HEIGHT, WIDTH)
        assert error_of(captured) < 2 * SAME_FRAME
        for frame in captured.frame, captured.detailed():
            assert frame.pixel_aspect == pytest.approx(WIDTH / HEIGHT)


def test_a_rotation_flag_holds_for_every_new_decoder(tmp_path):
    turned = {"display": {"degrees": 90}, "seconds": 1}
    main = write_stream(tmp_path / "main.mp4", **turned)
    pair, errors = play(main, write_substream(tmp_path / "sub.mp4", **turned))
    assert (pair.healths[1].width, pair.healths[1].height) == (HEIGHT, WIDTH)
    assert max(errors) < 2 * SAME_FRAME


def test_the_main_file_goes_on_where_the_substream_ends(tmp_path, main):
    pair = PairSource(main, write_substream(tmp_path / "sub.mp4", seconds=2), once=True)
    frames = list(pair.source.frames())
    assert [captured.meta.number for captured in frames] == list(range(100))
    assert [captured.meta.pts for captured in frames] == pytest.approx(np.arange(100) / 25)
    assert [captured.main is None for captured in frames] == [False] * 50 + [True] * 50
    assert "sub.mp4 ends after 2.0 s" in pair.substream_healths[-1].reason


def test_either_file_may_be_missing_but_not_both(tmp_path, main, sub):
    pair, errors = play(main, tmp_path / "none.mp4")
    assert (errors, pair.substream_healths[0].state) == ([None] * 8, "down")
    pair, errors = play(tmp_path / "none.mp4", sub)
    assert (errors, pair.substream_healths[0].state) == ([None] * 8, "main_down")
    assert "boxes are in pixels of the substream" in pair.substream_healths[0].reason
    with pytest.raises(CameraError, match=r"one\.mp4.*; substream: .*two\.mp4"):
        play(tmp_path / "one.mp4", tmp_path / "two.mp4")


@pytest.mark.parametrize("outside", ["main", "sub"])
def test_the_allowlist_applies_to_both(tmp_path, main, sub, outside):
    files = {"main": main, "sub": sub}
    files[outside] = shutil.copy(files[outside], tmp_path)
    address = PairSource(*files.values()).source.address
    address = replace(address, allowlist=PathAllowlist("remote.media", (main.parent,)))
    healths = []
    captured = next(VideoSource("c", address, healths.append, once=True).frames())
    assert captured.main is None
    assert (captured.frame.resolution[0] == WIDTH) == (outside == "sub")
    assert "is outside remote.media" in healths[-1].substream.reason


_IN_HARDWARE = """
import json, sys
from falconet.video import hwaccel
from rig.stream_pairs import PairSource, error_of
pair = PairSource(*sys.argv[1:], once=True, fps=2, decoder="hardware")
errors = [error_of(captured) for captured in pair.source.frames()]
chosen = [hwaccel.attempts_of(one).chosen.api for one in pair.source.address.streams]
print(json.dumps([errors, chosen]))
"""


@long
def test_both_streams_are_decoded_in_hardware(tmp_path, own, sub):
    """FFmpeg's real V4L2 M2M decoder, on a stand-in driver."""
    bed = own(DecoderTestbed(build(tmp_path / "v4l2.so", "v4l2_m2m.c")))
    bed.v4l2("bcm2835-codec", 10, "H264")
    main = write_stream(tmp_path / "main.mp4", b_frames=2, seconds=4)
    command = [sys.executable, "-c", _IN_HARDWARE, main, sub]
    printed = subprocess.check_output(command, env=os.environ | bed.env, cwd=ROOT / "tests")
    errors, chosen = json.loads(printed.splitlines()[-1])
    assert chosen == ["v4l2m2m"] * 2
    assert len(errors) == 8
    assert max(errors) < SAME_FRAME
