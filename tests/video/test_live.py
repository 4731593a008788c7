"""Live cameras and their faults, as a subscriber sees them."""

import base64
from urllib.parse import quote

import cv2
import pytest

from rig import eventually
from rig.media import BLUE, GREEN, colour_clip, flat
from rig.servers import CAMERA_PASSWORD, HOST, MediaServer, WebServer, free_port


def winners(results):
    return [result["classes"][0]["label"] for result in results]


@pytest.mark.parametrize(("codec", "decoder"), [("libx264", "h264"), ("libx265", "hevc")])
def test_rtsp(start, heard, rtsp, own, tmp_path, codec, decoder):
    own(rtsp.publish(colour_clip(tmp_path / "v.mp4", codec=codec, options={"g": "10"})))
    start(cameras={"cam": {"url": rtsp.url()}})
    assert heard.state("cameras/cam", "streaming") == {
        "state": "streaming", "reason": None, "width": 64, "height": 48, "decoder": decoder,
        "substream": None, "tamper": None, "privacy": None,
    }  # fmt: skip
    assert set(winners(heard.wait("results/cam/m", 30))) == {"red", "green", "blue"}
    assert "with TCP" in rtsp.log.read_text()


def test_a_camera_reconnects_and_frame_numbers_continue(start, heard, rtsp, own, clip):
    camera = own(rtsp.publish(clip))
    agent = start(cameras={"cam": {"url": rtsp.url()}})
    heard.wait("results/cam/m", 5)
    camera.stop()
    assert "rtsp://127.0.0.1" in heard.state("cameras/cam", "down")["reason"]
    eventually(lambda: agent.log.count('"camera is down"') >= 2)
    own(rtsp.publish(clip))
    heard.state("cameras/cam", "streaming")
    heard.more("results/cam/m", 5)
    numbers = [result["frame"] for result in heard.all("results/cam/m")]
    assert numbers == sorted(set(numbers))


@pytest.mark.parametrize("frozen", ["server", "publisher"])
def test_a_stall_is_noticed_and_blocks_no_other_camera(start, heard, rtsp, own, clip, frozen):
    camera = own(rtsp.publish(clip))
    blocked = {"url": rtsp.url(), "timeout": 600}  # it stays in its read during the whole stall
    start(cameras={"cam": {"url": rtsp.url()}, "blocked": blocked, "other": {"url": clip}})
    heard.wait("results/cam/m", 5)
    heard.wait("results/blocked/m")
    victim = rtsp if frozen == "server" else camera
    victim.freeze()
    assert "timed out" in heard.state("cameras/cam", "down")["reason"]
    assert heard.more("results/other/m", 10)
    victim.thaw()
    heard.state("cameras/cam", "streaming")


def test_a_server_that_accepts_and_says_nothing(start, heard, rtsp):
    rtsp.freeze()
    start(cameras={"cam": {"url": rtsp.url(), "timeout": 1}})
    assert "timed out" in heard.state("cameras/cam", "down")["reason"]


def test_nobody_listening(start, heard):
    start(cameras={"cam": {"url": f"rtsp://{HOST}:{free_port()}/cam"}})
    assert "Connection refused" in heard.state("cameras/cam", "down")["reason"]


def test_special_characters_in_a_password_work_however_they_are_written(
    start, heard, rtsp, own, clip
):
    own(rtsp.publish(clip, "locked"))
    forms = {"raw": CAMERA_PASSWORD, "encoded": quote(CAMERA_PASSWORD, safe=""), "env": "${PASS}"}
    cameras = {name: {"url": rtsp.url("locked", f"admin:{form}@")} for name, form in forms.items()}
    start(cameras=cameras, env={"PASS": CAMERA_PASSWORD})
    for name in forms:
        assert heard.wait(f"results/{name}/m")


def test_a_wrong_password_is_tried_once_and_shown_nowhere(start, heard, rtsp, own, clip):
    own(rtsp.publish(clip, "locked"))
    url = rtsp.url("locked?password=Hunter2", "admin:Hunter2@")
    agent = start(cameras={"cam": {"url": url}})
    assert "user name or password" in heard.state("cameras/cam", "down")["reason"]
    assert heard.more("stats", 4)[-1]["cameras"]["cam"]["failures"] == 1
    assert "Hunter2" not in agent.log
    assert not [message.topic for message in heard.messages if b"Hunter2" in message.payload]


FRAMINGS = {
    "proper": ("--next\r\nContent-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n", "\r\n"),
    "no-length": ("--next\r\nContent-Type: image/jpeg\r\n\r\n", "\r\n"),
    "boundary-after": ("Content-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n", "\r\n--next\r\n"),
    "no-dashes": ("next\r\nContent-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n", "\r\n"),
    "no-type": ("--next\r\nContent-Length: {}\r\n\r\n", "\r\n"),
    "jpg": ("--next\r\nContent-Type: image/jpg\r\nContent-Length: {}\r\n\r\n", "\r\n"),
    "bare-newlines": ("--next\nContent-Type: image/jpeg\n\n", "\n"),
    "no-framing": ("", ""),
}


class MjpegCamera(WebServer):
    def __init__(self, login=None, framing=FRAMINGS["proper"], tls=False):
        self.framing = framing
        self.show(flat(GREEN))
        self.stalled = False
        self.login = login and "Basic " + base64.b64encode(login.encode()).decode()
        super().__init__(self.respond, tls)

    def show(self, picture):
        self.jpeg = cv2.imencode(".jpg", picture[:, :, ::-1])[1].tobytes()

    def respond(self, request):
        if self.login != request.headers["Authorization"]:
            request.reply(401, WWW_Authenticate='Basic realm="camera"', Content_Length=0)
            return
        request.reply(Content_Type="multipart/x-mixed-replace; boundary=next")
        while not self.stopping.wait(0.05):
            jpeg = self.jpeg
            head, tail = (part.format(len(jpeg)).encode() for part in self.framing)
            if not self.stalled:
                request.wfile.write(head + jpeg + tail)


def test_mjpeg_however_a_camera_frames_it(start, heard, own):
    urls = {name: own(MjpegCamera(framing=framing)).url for name, framing in FRAMINGS.items()}
    start(cameras={name: {"url": url} for name, url in urls.items()})
    for name in FRAMINGS:
        assert winners(heard.wait(f"results/{name}/m", 5))[-1] == "green"


def test_every_protocol_from_a_server_with_a_self_signed_certificate(
    start, heard, own, clip, tmp_path
):
    server = own(MediaServer(tmp_path))
    own(server.publish(clip))
    cameras = {
        "udp": {"url": server.at("rtsp"), "transport": "udp"},
        "tunnel": {"url": server.at("rtsp"), "transport": "http"},
        "rtsps": {"url": server.at("rtsps")},
    }
    start(cameras=cameras | {"https": {"url": own(MjpegCamera(tls=True)).url}})
    for name in cameras:
        assert set(winners(heard.wait(f"results/{name}/m", 20))) == {"red", "green", "blue"}
    assert winners(heard.wait("results/https/m", 3))[-1] == "green"
    assert "with UDP" in server.log.read_text()


def test_http_mjpeg_with_a_login_and_a_size_that_changes(start, heard, own):
    camera = own(MjpegCamera("admin:p@ss word"))
    start(cameras={"cam": {"url": camera.url.replace("//", "//admin:p@ss word@") + "/video"}})
    assert winners(heard.wait("results/cam/m", 3))[-1] == "green"
    camera.show(flat(BLUE, 320, 200))
    eventually(lambda: heard.all("cameras/cam")[-1]["width"] == 320)
    last = heard.more("results/cam/m", 3)[-1]
    assert (last["width"], last["height"], winners([last])) == (320, 200, ["blue"])


@pytest.mark.parametrize(("fault", "reason"), [("stall", "timed out"), ("junk", "no picture")])
def test_an_mjpeg_camera_that_stays_connected_but_gives_no_pictures(
    start, heard, own, fault, reason
):
    camera = own(MjpegCamera())
    start(cameras={"cam": {"url": camera.url, "timeout": 1.5}})
    heard.wait("results/cam/m")
    camera.stalled, camera.jpeg = fault == "stall", b"junk" * 100
    assert reason in heard.state("cameras/cam", "down")["reason"]
    camera.show(flat(GREEN))
    camera.stalled = False
    heard.state("cameras/cam", "streaming")


@pytest.mark.parametrize("page", ["login", "clip"])
def test_a_url_that_is_not_a_live_stream(start, heard, own, clip, page):
    body = {"login": b"<p>Please log in</p>", "clip": clip.read_bytes()}[page]
    server = own(WebServer(lambda request: request.reply(200, body, Content_Length=len(body))))
    start(cameras={"cam": {"url": server.url}})
    assert "not a live stream" in heard.state("cameras/cam", "down")["reason"]


def test_fps_leaves_frames_of_live_mjpeg_undecoded(start, heard, own):
    start(cameras={"cam": {"url": own(MjpegCamera()).url, "fps": 4}})
    heard.wait("results/cam/m", 3)
    assert eventually(lambda: heard.more("stats", 1)[-1]["cameras"]["cam"]["undecoded"] >= 10)
