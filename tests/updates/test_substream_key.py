"""`substream` is checked, masked and guarded as `url` is."""

import json
import shutil

import pytest

from falconet.config.load import load
from falconet.errors import ConfigError
from falconet.supervisor.updates.desired import LocalConfig
from falconet.supervisor.updates.proposal import propose
from falconet.supervisor.updates.secrets import variable_uses

FILE = """
remote: {enabled: true, media_dirs: [media]}
cameras:
  yard:
    url: rtsp://admin:${PW}@camera.example/stream1
    substream: rtsp://admin:${PW}@camera.example/stream2
    snapshots: true
  gate: {url: "rtsp://admin:${PW}@gate.example/stream1", snapshots: true}
  file: {url: private/own.mp4, substream: private/small.mp4}
"""


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.setenv("PW", "Hunter2")
    (tmp_path / "media").mkdir()
    (tmp_path / "c.yaml").write_text(FILE)
    return LocalConfig.read(tmp_path / "c.yaml")


def patch(local, **cameras):
    return propose("patch", {"cameras": cameras}, local.desired, local)


def refusal(local, **cameras):
    with pytest.raises(ConfigError) as caught:
        patch(local, **cameras)
    assert "Hunter2" not in str(caught.value)
    return str(caught.value)


def test_it_is_masked_and_its_secret_is_kept(local, tmp_path):
    shown = local.desired.shown
    assert shown["cameras"]["yard"]["substream"] == "rtsp://admin:***@camera.example/stream2"
    assert "Hunter2" not in json.dumps(shown) + repr(local.config) + repr(
        local.desired.address("yard")
    )
    assert local.config.cameras["file"].substream == tmp_path / "private/small.mp4"
    back = propose("set", shown, local.desired, local)
    assert (back.stored, back.untrusted) == (local.desired.stored, frozenset())
    moved = patch(local, yard={"substream": "rtsp://admin:***@camera.example/3", "snapshots": None})
    assert moved.stored["cameras"]["yard"]["substream"] == "rtsp://admin:${PW}@camera.example/3"


def test_a_new_one_may_keep_the_login_of_url_for_the_same_server_only(local):
    added = patch(local, gate={"substream": "rtsp://admin:***@gate.example/2", "snapshots": None})
    assert added.config.cameras["gate"].substream.password == "Hunter2"
    uses = variable_uses(local.desired.stored, local.desired.plain)
    assert variable_uses(added.stored, added.plain).keys() == uses.keys()  # or a restart refuses it
    for name in ("gate", "yard"):
        elsewhere = {name: {"substream": "rtsp://admin:***@other.example/2"}}
        assert "same scheme, host and port" in refusal(local, **elsewhere)
    assert "may not use ${VAR}" in refusal(local, gate={"substream": "rtsp://other.example/${PW}"})


def test_snapshots_are_allowed_only_for_the_streams_that_the_file_names(local):
    for name in ("gate", "yard"):
        other = {name: {"substream": "rtsp://bedroom.example/stream2"}}
        assert f"cameras.{name}.snapshots: the local file must allow" in refusal(local, **other)
    assert patch(local, yard={"substream": None}).config.cameras["yard"].snapshots


def test_a_file_from_a_message_must_be_allowed_and_readable(local, tmp_path, clip):
    for name in ("a.mp4", "b.mp4"):
        shutil.copy(clip, tmp_path / "media" / name)
    (tmp_path / "media/text.mp4").write_text("no video")
    (tmp_path / "media/link.mp4").symlink_to(clip)
    for substream in (
        "private/other.mp4",
        "media/link.mp4",
        "concat:media/b.mp4",
        "media/text.mp4",
    ):
        text = refusal(local, new={"url": "media/a.mp4", "substream": substream})
        assert text.startswith("cameras.new.substream: "), text
    assert "cameras.file.substream: " in refusal(local, file={"substream": "private/other.mp4"})
    allowed = patch(local, new={"url": "media/a.mp4", "substream": "media/b.mp4"})
    assert all(stream.allowlist for stream in allowed.address("new").streams)
    renamed = patch(local, file=None, again=local.desired.shown["cameras"]["file"])
    assert not renamed.untrusted


@pytest.mark.parametrize(
    ("url", "substream", "cause"),
    [
        ("rtsp://a:Hunter2@h/1", "rtsp://a:Hunter2@h/1", "is the same as url"),
        ("rtsp://a:Hunter2@h/1", "rtsp://a:guess@h/1", "is the same as url"),
        ("rtsp://h/1", "a.mp4", "two live streams, or two files"),
        ("/dev/video0", "/dev/video1", "V4L2"),
        ("a.mp4", "a.jpg", "must be videos"),
        (".", "a.mp4", "must be videos"),
        ("rtsp://h/1", "rtps://a:Hunter2@h/2", "scheme"),
        ("c.yaml", "missing.mp4", "missing.mp4 does not exist"),
    ],
)
def test_a_wrong_pair_is_refused(tmp_path, url, substream, cause):
    (file := tmp_path / "c.yaml").write_text(
        f"cameras:\n c:\n  url: {url}\n  substream: {substream}"
    )
    with pytest.raises(ConfigError, match=f"line 4: cameras.c.substream: .*{cause}") as caught:
        load(file, files_must_exist=True)
    assert "Hunter2" not in str(caught.value)
