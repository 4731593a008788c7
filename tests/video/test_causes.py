"""Each failure names its true cause."""

import asyncio
import itertools
import random
import re
import socket
import time

import av
import numpy as np
import pytest

from falconet.errors import CameraLoginError
from falconet.tools.doctor.network import check_camera
from falconet.video import demux
from falconet_drivers.checks import FixCommands
from rig.cameras import SECRET, failure, pictures
from rig.media import colour_clip, write_video
from rig.scenes import camera_with
from rig.servers import HOST, RawServer, RtspServer, WebServer, free_port

GARBAGE = random.Random(0).randbytes(50_000)
PAGE = b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>" + b"<p>Please log in</p>" * 200
NOT_VIDEO = {
    "data in an unknown format": GARBAGE,
    "a web page": PAGE,
    "an XML document": b'<?xml version="1.0"?><ResponseStatus/>',
    "text": b'{"error": "busy"}',
}


@pytest.mark.parametrize(("cause", "body"), NOT_VIDEO.items(), ids=NOT_VIDEO)
def test_a_file_that_is_no_video(tmp_path, cause, body):
    for name in ("v.mp4", "v.mkv", "v.ts", "v.avi", "p.jpg"):
        (tmp_path / name).write_bytes(body)
        assert re.search(f"(but|holds) {cause}", str(failure(tmp_path / name)))


def test_a_folder_with_only_bad_pictures_gives_the_first_one_s_cause(tmp_path):
    (tmp_path / "1.jpg").write_bytes(PAGE)
    (tmp_path / "2.jpg").write_bytes(GARBAGE)
    assert re.search(r"no picture .*1\.jpg.* a web page", str(failure(tmp_path)))


def test_an_mp4_that_is_half_written(tmp_path, clip):
    whole = clip.read_bytes()
    for end in (len(whole) // 3, whole.index(b"moov") + 40, whole.index(b"stsd")):
        (tmp_path / "v.mp4").write_bytes(whole[:end])
        assert "no complete index" in str(failure(tmp_path / "v.mp4"))


@pytest.mark.parametrize("has_length", [True, False])
def test_an_http_answer_that_is_no_video(own, clip, has_length):
    others = {
        "an HLS playlist": b"#EXTM3U\n",
        "an MP4 recording": clip.read_bytes(),
        "nothing": b"",
    }
    for cause, body in (NOT_VIDEO | others).items():
        headers = {"Content_Length": len(body)} if has_length else {}
        server = own(WebServer(lambda request, b=body, h=headers: request.reply(200, b, **h)))
        assert f"serves {cause}, not a live stream" in str(failure(server.url))


def test_an_answer_that_never_ends(own):
    def dripping(start, drop):
        def respond(request):
            request.wfile.write(start)
            while not request.server.stopping.wait(0.02):
                request.wfile.write(drop)

        return str(failure(own(WebServer(respond)).url, timeout=0.5))

    assert "unknown format" in dripping(b"HTTP/1.0 200 OK\r\n\r\n", GARBAGE[:999])
    assert "no picture can be decoded" in dripping(b"HTTP/1.0 200 OK\r\n\r\n", b"\x01")
    assert "timed out" in dripping(b"HTTP/1.0 200 OK\r\nServer: ", b"a")


@pytest.mark.parametrize(("status", "cause"), [(404, "no stream at this path"), (503, "503 Service Unavailable")])  # fmt: skip
def test_an_http_error(own, status, cause):
    assert cause in str(failure(own(WebServer(lambda request: request.reply(status))).url))


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_video_without_a_key_frame(own, tmp_path, monkeypatch, codec):
    noise = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
    options = {"g": "999", "bf": "0"}
    clip = write_video(tmp_path / "v.ts", [np.roll(noise, n, 1) for n in range(200)], codec, options=options)  # fmt: skip

    with av.open(clip) as source:
        starts = [packet.pos for packet in source.demux() if packet.size and not packet.is_keyframe]
    content = clip.read_bytes()

    def respond(request):
        request.reply()
        for n, (start, end) in enumerate(itertools.pairwise(starts)):
            request.wfile.write(content[start:end])
            time.sleep(0.01 * (n > 40))

    monkeypatch.setattr(demux, "KEY_FRAME_SECONDS", 0.5)
    assert "no key frame came in 0.6 s" in str(failure(own(WebServer(respond)).url, timeout=0.6))


@pytest.mark.parametrize("scheme", ["rtsp", "http", "rtmp"])
def test_a_port_with_something_else(own, scheme):
    def cause(answer, secure=""):
        port = own(RawServer(lambda _: answer)).port
        return str(failure(f"{scheme}{secure}://{HOST}:{port}/{SECRET}", timeout=0.5))

    assert "unknown format; check the port" in cause(GARBAGE)
    assert "closes the connection" in cause(None)
    assert f"try {scheme}://" in cause(b"HTTP/1.1 400 Bad Request\r\n\r\n", "s")
    other, name = (b"RTSP/1.0", "an RTSP") if scheme == "http" else (b"HTTP/1.1", "a web")
    assert f"this port has {name} server" in cause(
        other + b" 400 Bad Request\r\n\r\n" + b" " * 4000
    )


def test_a_name_that_does_not_resolve(monkeypatch):
    def look_up(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    assert "cannot find the host" in str(failure("http://camera.invalid"))


def rtsp_camera(*offers):
    """It refuses every login."""

    def respond(request):
        number = re.search(rb"CSeq: *(\d+)", request)[1].decode()
        lines = ["RTSP/1.0 401 Unauthorized", f"CSeq: {number}"]
        lines += [f'WWW-Authenticate: Digest realm="a", nonce="b", algorithm="{o}"' for o in offers]
        return "\r\n".join([*lines, "", ""]).encode()

    return RawServer(respond)


@pytest.mark.parametrize(
    ("offers", "cause"),
    [
        (["SHA-256"], "Digest login with SHA-256"),
        (["MD5", "SHA-256"], "Digest login with SHA-256"),
        (["SHA-256", "MD5"], "refused the user name or password"),
    ],
)
def test_an_rtsp_login_that_ffmpeg_lacks(own, offers, cause):
    error = failure(f"rtsp://admin:{SECRET}@{HOST}:{own(rtsp_camera(*offers)).port}/live")
    assert isinstance(error, CameraLoginError)
    assert cause in str(error)


@pytest.mark.parametrize("method", ["basic", "digest"])
def test_a_long_rtsp_login_streams_or_is_named(own, tmp_path, clip, method):
    passwords = {"fits": SECRET + "!$*@" * 28, "long": SECRET + "#" * 50}
    users = [
        {"user": u, "pass": p, "permissions": [{"action": "read"}]} for u, p in passwords.items()
    ]
    users.append({"user": "any", "permissions": [{"action": "publish"}]})
    server = own(RtspServer(tmp_path, authInternalUsers=users, rtspAuthMethods=[method]))
    own(server.publish(clip))
    assert pictures(server.url(login=f"fits:{passwords['fits']}@"))
    assert "too long: 162 bytes" in str(failure(server.url(login=f"long:{passwords['long']}@")))


def test_doctor_says_to_switch_on_only_a_camera_that_does_not_answer(rtsp, own, tmp_path):
    own(rtsp.publish(colour_clip(tmp_path / "v.mp4", options={"g": "5"}, pixel_aspect=2)))

    def finding(url, **keys):
        address = camera_with(url=url, **keys).address
        (found,) = asyncio.run(check_camera("cam", address, FixCommands("c.yaml")))
        return f"{found.text} $ {found.fix}"

    assert "64x48, shown as 128x48" in finding(rtsp.url())
    assert re.search("no stream at this path.*correct the path", finding(rtsp.url("cam2")))
    assert re.search(
        "not offer transport: udp.*cam.transport", finding(rtsp.url(), transport="udp")
    )
    assert "switch the camera on" in finding(f"rtsp://{HOST}:{free_port()}")
