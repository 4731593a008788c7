"""`cameras probe` and `init` on real streams."""

import json
import re
import shlex
import subprocess
import sys
from base64 import b64encode
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from falconet.cli import init
from falconet.cli.arguments import parser
from falconet.config.load import load
from falconet.tools.cameras.first_config import NewCamera
from falconet.tools.cameras.probe import measure
from falconet.tools.cameras.trial import StreamTrial
from falconet.urls import parse_url
from falconet.video.address import Address
from rig import ROOT, eventually, need
from rig.agents import RunningAgent, falconet, json_lines
from rig.media import write_video
from rig.onvif import Ipycam, ScriptedRecorder, ipycam
from rig.servers import HOST, RawServer, RtspServer, WebServer, free_port

# mediamtx refuses a colon, although FFmpeg sends it correctly.
PASSWORD = "p@ss/w%41rd?#${x}+ 'é\""


def noise(path, b_frames):
    """10 fps, with a keyframe each second. Returns its kbit/s."""
    pictures = list(np.random.default_rng(0).integers(0, 256, (30, 96, 128, 3), np.uint8))
    params = f"keyint=10:scenecut=0:bframes={b_frames}:b-adapt=0"
    write_video(path, pictures, rate=10, options={"x264-params": params})
    with av.open(path) as file:
        return sum(packet.size for packet in file.demux()) * 8 / 3 / 1000


def test_a_file_is_measured(tmp_path):
    rate = noise(tmp_path / "a.mp4", b_frames=2)
    facts, _ = measure(Address(tmp_path / "a.mp4"), 5, 15)
    assert (facts.codec, facts.width, facts.height, facts.has_b_frames) == ("h264", 128, 96, True)
    assert (facts.fps, facts.keyframe_interval) == pytest.approx((10, 1))
    assert facts.kbit_per_second == pytest.approx(rate, rel=0.1)


def rtsp_stand_in(status, header):
    requests = []

    def respond(request):
        requests.append(request)
        number = re.search(rb"CSeq: (\d+)", request)[1].decode()
        return f"RTSP/1.0 {status}\r\nCSeq: {number}\r\n{header}\r\n\r\n".encode()

    server = RawServer(respond)
    server.requests = requests
    return server


@pytest.mark.parametrize("challenge", ['Digest realm="r", nonce="n"', 'Basic realm="r"'])
def test_a_recorder_gets_a_wrong_login_once_for_all_channels(own, challenge):
    server, trial = own(rtsp_stand_in("401 No", f"WWW-Authenticate: {challenge}")), StreamTrial()
    for channel in "123":
        main, small = (parse_url(f"rtsp://u:p@{HOST}:{server.port}/{channel}{n}") for n in "12")
        trial.check(camera := NewCamera("a", main, small))
        assert not camera.enabled
    assert sum(b"Authorization" in request for request in server.requests) == 1


def test_probe_says_what_is_missing(own, tmp_path):
    server = own(rtsp_stand_in("401 No", 'WWW-Authenticate: Basic realm="r"'))
    address = f"{HOST}:{server.port}"
    assert f"cameras discover {address}" in falconet("cameras", "probe", address).stderr
    assert "give --user" in falconet("cameras", "probe", f"rtsp://{address}/", cwd=tmp_path).stderr


def test_ffmpeg_does_not_carry_the_login_through_a_redirect(own):
    other = own(rtsp_stand_in("401 No", 'WWW-Authenticate: Basic realm="r"'))
    first = own(rtsp_stand_in("302 Moved", f"Location: rtsp://localhost:{other.port}/x"))
    StreamTrial().check(NewCamera("a", parse_url(f"rtsp://u:p@{HOST}:{first.port}/x")))
    assert other.requests
    assert not [request for request in other.requests if b"Authorization" in request]


@pytest.fixture
def locked(tmp_path, own):
    """mediamtx takes few characters in a plain password, but any in a hashed one."""
    hashed = "sha256:" + b64encode(sha256(PASSWORD.encode()).digest()).decode()
    users = [
        {"user": "any", "permissions": [{"action": "publish"}]},
        {"user": "admin", "pass": hashed, "permissions": [{"action": "read"}]},
    ]
    return own(RtspServer(tmp_path, authInternalUsers=users))


@pytest.fixture
def room(locked, tmp_path, data, own):
    """A person in a room, as ipycam's two streams."""
    with av.open(data / "clips/one-by-one-person-detection.mp4") as file:
        frames = [frame for frame, _ in zip(file.decode(video=0), range(90), strict=False)][80:]
    for path, width, height in (("video_main", 768, 432), ("video_sub", 448, 252)):
        pictures = [f.to_ndarray(format="rgb24", width=width, height=height) for f in frames]
        clip = write_video(
            tmp_path / f"{path}.mp4", pictures, rate=10, options={"preset": "ultrafast"}
        )
        own(locked.publish(clip, path))
    return locked


@pytest.mark.extended
def test_from_ipycam_to_a_first_result(room, tmp_path, data, own):
    camera = own(Ipycam(username="admin", password=PASSWORD, rtsp_port=room.port))
    login = {"FALCONET_CAMERA_PASSWORD": PASSWORD}
    words = "init", camera.address, "-u", "admin", "--model", data / "models/FastestDet.onnx"
    config = tmp_path / "my site.yaml"
    done = falconet(*words, "-o", config, "--timeout", 30, env=login, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "p@ss" not in done.stdout + done.stderr + config.read_text()
    variable, *command = shlex.split(done.stdout.partition("Next:\n")[2].splitlines()[0])
    assert command[-3:] == ["run", "-c", str(config)]
    check = config.read_text().splitlines()[1].removeprefix("#")
    subprocess.run(check, shell=True, check=True, env={"PATH": str(Path(sys.executable).parent)})

    # Only the ports differ, which other tests may take.
    text = re.sub(r"listen: \S+", f"listen: {HOST}:{free_port()}", config.read_text())
    config.write_text(f"{text}mqtt: {{embedded_port: {free_port()}}}\n")
    results = tmp_path / "results.jsonl"
    agent = own(RunningAgent(config, "--jsonl", results, env=dict([variable.split("=", 1)])))

    def people():
        lines = results.read_text().rpartition("\n")[0] if results.exists() else ""
        return [r for r in json_lines(lines) for d in r["detections"] if d["label"] == "person"]

    assert eventually(people, 120)[0]["camera"] == "camera-1"
    assert "video_sub" in config.read_text()
    assert "p@ss" not in agent.log


@pytest.mark.long
def test_probe_measures_a_live_stream_and_saves_a_picture(locked, tmp_path, data, own):
    rate = noise(tmp_path / "a.mp4", b_frames=0)
    own(locked.publish(tmp_path / "a.mp4"))
    (tmp_path / f"probe-{HOST}.jpg").write_text("mine")
    words = "cameras", "probe", locked.url(login="admin@"), "--json", "--password-file", "-"
    done = falconet(
        *words, "--model", data / "models/FastestDet.onnx", input=PASSWORD, cwd=tmp_path
    )
    facts = json.loads(done.stdout)
    assert (facts["codec"], facts["has_b_frames"]) == ("h264", False)
    measured = [facts[key] for key in ("fps", "keyframe_interval", "kbit_per_second")]
    assert measured == pytest.approx([10, 1, rate], rel=0.1)
    assert min(facts["decode_cores"], facts["detector"]["cores"]) > 0
    assert cv2.imread(tmp_path / facts["picture"]).shape == (96, 128, 3)
    assert (tmp_path / f"probe-{HOST}.jpg").read_text() == "mine"


@pytest.mark.long
def test_what_does_not_work_is_left_out_and_reported(room, tmp_path, data, own):
    paths = [
        ("1", "video_main", "missing"),
        ("2", "missing", "video_sub"),
        ("3", "video_sub", "video_main"),
    ]
    streams = [
        (c, w, w, room.url(p)) for c, *pair in paths for w, p in zip((900, 500), pair, strict=True)
    ]
    recorder = own(ScriptedRecorder(streams, password=PASSWORD))
    named = "--camera", "Back door", room.url("video_main"), room.url("video_sub")
    words = "init", recorder.address, *named, "-u", "admin", "--password-file", "-", "-o", "f.yaml"
    done = falconet(
        *words, "--model", data / "models/FastestDet.onnx", input=PASSWORD, cwd=tmp_path
    )
    assert (done.returncode, "Disabled cameras: 1" in done.stderr) == (2, True)
    assert done.stdout.count("the substream is left out") == 2
    variables = {"CREDENTIALS_DIRECTORY": str(tmp_path / "credentials")}
    lines = falconet("check", "-c", tmp_path / "f.yaml", env=variables).stdout.splitlines()[1:]
    assert [(line.split(":")[0].strip(), " and " in line, line.split()[-1]) for line in lines] == [
        ("Back door", True, "objects"),
        ("camera-1-ch1", False, "objects"),
        ("camera-1-ch2", True, "disabled"),
        ("camera-1-ch3", False, "objects"),
    ]


@pytest.mark.long
@pytest.mark.parametrize("served", ["yolox_nano.onnx", "FastestDet.onnx"])
def test_the_pinned_detector_is_downloaded_and_written(
    served, tmp_path, data, clip, own, monkeypatch
):
    """Only the host differs. The other file is not found."""
    content = (data / "models" / served).read_bytes()
    server = own(
        WebServer(lambda r: r.reply(200, content) if r.path.endswith(served) else r.reply(404))
    )
    local = [replace(d, source=f"{server.url}/{d.source.split('/', 3)[3]}") for d in init.DETECTORS]
    monkeypatch.setattr(init, "DETECTORS", local)
    config = tmp_path / "f.yaml"
    assert (
        init.main(parser().parse_args(["init", "--camera", "a", str(clip), "-o", str(config)])) == 0
    )
    assert load(config).models["objects"].sha256 == sha256(content).hexdigest()


@pytest.mark.extended
def test_multicast_finds_ipycam_in_a_network_namespace():
    ipycam()  # the namespace has no way to PyPI
    unshare = ["unshare", "--net", "--map-root-user"]
    link = subprocess.run([*unshare, "ip", "link", "add", "type", "veth"], capture_output=True)
    need(link.returncode == 0, "needs iproute2, and permission to create a network namespace")
    script = [sys.executable, "-m", "rig.onvif_network"]
    done = subprocess.run([*unshare, *script], cwd=ROOT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    device, stranger = json.loads(done.stdout)
    assert "outside this box's networks" in stranger["notes"][0]
    assert not device["notes"][1:]
    assert (device["name"], device["problems"]) == ("Gate", [])
    assert device["cameras"][0]["substream"]["url"] == "rtsp://192.0.2.2:8554/video_sub"
