"""Asking named devices on loopback. Nothing here uses multicast."""

import asyncio
import json
import time
from datetime import datetime, timedelta

import pytest

from falconet.tools.cameras import onvif, soap
from falconet.tools.cameras.found import Login, OnvifDevice, device_url
from rig.agents import falconet
from rig.onvif import Ipycam, ScriptedRecorder, envelope, fault, ipycam
from rig.servers import HOST, RawServer, free_port

PASSWORD = "p@ss/w%41rd <&> ${x} 'é\""
OTHER_HOST = "127.0.0.2"
ONE = [("a", 1920, 1080, f"rtsp://{HOST}/main"), ("a", 640, 360, f"rtsp://{HOST}/sub")]


def ask(*addresses, password=PASSWORD, seconds=30):
    devices = [OnvifDevice(device_url(address)) for address in addresses]
    asyncio.run(onvif.ask_all(devices, password and Login("admin", password), seconds))
    return devices if len(devices) > 1 else devices[0]


def urls(device):
    return [[s and s.url.reveal() for s in (c.main, c.substream)] for c in device.channels]


@pytest.fixture
def camera(own):
    return own(Ipycam(username="admin", password=PASSWORD))


def test_the_command_lists_ipycam_and_a_dead_address(camera):
    camera.config.model = f"X\x9b2J\u202e\n{PASSWORD}"
    words = "cameras", "discover", camera.address, f"{HOST}:{free_port()}", "-u", "admin"
    done = falconet(
        *words, "--json", "--password-file", "-", "--timeout", 30, input=PASSWORD + "\n"
    )
    found, dead = json.loads(done.stdout)
    assert found["model"] == "PythonCam X 2J …"
    main = {
        "url": f"rtsp://{HOST}:8554/video_main",
        "codec": "h264",
        "width": 1920,
        "height": 1080,
        "fps": 30,
    }
    small = main | {"url": f"rtsp://{HOST}:8554/video_sub", "width": 640, "height": 360}
    assert found["cameras"] == [{"channel": 1, "main": main, "substream": small}]
    assert "Connection refused; switch ONVIF on" in dead["problems"][0]
    assert (done.returncode, found["problems"], set(camera.logins)) == (2, [], {True})


def test_a_wrong_password_is_sent_once(camera, own):
    recorder = own(ScriptedRecorder(ONE, password=PASSWORD))
    for device in ask(camera.address, recorder.address, password="wrong"):
        assert "refused the user name or password" in device.problems[0]
    assert camera.logins == recorder.logins == [False]


def test_a_refusal_in_unknown_words_also_ends_the_tries(own):
    def refuse(handler):
        handler.reply(
            400, fault("Fehler 17" if "UsernameToken" in handler.body else "NotAuthorized")
        )

    recorder = own(ScriptedRecorder(ONE, GetDeviceInformation=refuse))
    assert ask(recorder.address).problems == [
        "the login failed, and was not tried again: Fehler 17"
    ]
    assert sum("UsernameToken" in request for request in recorder.requests) == 1


def test_a_namespace_does_not_make_a_fault_a_refusal(own):
    space = 'xmlns:tab="http://www.onvif.org/ver10/authenticationbehavior/wsdl"'
    answer = 500, fault("Not implemented").replace("xmlns:t=", f"{space} xmlns:t=")
    device = ask(own(ScriptedRecorder(ONE, GetDeviceInformation=answer)).address)
    assert (device.problems, len(device.channels)) == ([], 1)


def test_no_login_is_guessed(camera):
    assert ask(camera.address, password=None).problems == ["it needs a login; give --user"]
    assert not camera.logins


def test_basic_never_gets_the_password(own):
    basic = 401, "", {"WWW-Authenticate": 'Basic realm="x"'}
    recorder = own(ScriptedRecorder(GetDeviceInformation=basic))
    assert ask(recorder.address, password="Hunter2").problems
    assert not [r for r in recorder.requests if "Authorization" in r or "Hunter2" in r]


def test_a_clock_that_is_years_behind_and_needs_a_login(camera, monkeypatch):
    behind = timedelta(days=9000)

    class Earlier(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - behind

    handler = camera.RequestHandlerClass
    header = handler.date_time_string
    monkeypatch.setattr(ipycam().onvif, "datetime", Earlier)
    assert ask(camera.address).problems  # so it does check the time
    monkeypatch.setattr(
        handler, "date_time_string", lambda h: header(h, time.time() - behind.total_seconds())
    )
    device = ask(camera.address)
    assert device.channels
    assert "behind this box's" in device.notes[0]


@pytest.mark.parametrize(("month", "notes"), [(1, 1), (13, 0)])
def test_the_time_is_taken_from_the_answer_if_it_is_a_date(own, month, notes):
    date = f"<t:Date><t:Year>2001</t:Year><t:Month>{month}</t:Month><t:Day>1</t:Day></t:Date>"
    answer = 200, envelope(f"<t:UTCDateTime>{date}</t:UTCDateTime>")
    device = ask(own(ScriptedRecorder(ONE, GetSystemDateAndTime=answer)).address)
    assert (len(device.notes), len(device.channels)) == (notes, 1)


def test_a_wrong_host_in_the_answers_is_not_contacted(camera, own):
    other = own(ScriptedRecorder(host=OTHER_HOST))
    camera.config.local_ip, camera.config.onvif_port = OTHER_HOST, other.server_port
    device = ask(camera.address)
    assert urls(device) == [[f"rtsp://{HOST}:8554/video_main", f"rtsp://{HOST}:8554/video_sub"]]
    assert device.notes == [f"it gives {OTHER_HOST} as its host; {HOST} is used instead"]
    assert not other.requests


def test_a_redirect_is_not_followed(own):
    other = own(ScriptedRecorder(host=OTHER_HOST))
    moved = 307, "", {"Location": f"http://{other.address}/"}
    assert "redirects" in ask(own(ScriptedRecorder(GetServices=moved)).address).problems[0]
    assert not other.requests


def test_a_recorder_with_digest_gives_a_camera_for_each_channel(own):
    sizes = {"1": (2560, 1440), "2": (640, 360)}
    streams = [(c, *size, f"rtsp://u:x@{HOST}/{c}0{n}") for n, size in sizes.items() for c in "123"]
    streams[1] = ("2", 2560, 1440, "file:///etc/passwd")
    recorder = own(ScriptedRecorder(streams, password=PASSWORD))
    device = ask(recorder.address)
    assert urls(device) == [[f"rtsp://{HOST}/{c}01", f"rtsp://{HOST}/{c}02"] for c in "13"]
    assert [(c.number, c.main.profile.codec) for c in device.channels] == [(1, "h265"), (3, "h265")]
    assert device.problems == ["channel 2: GetStreamUri gave no valid RTSP URL"]
    assert set(recorder.logins) == {True}


def test_channels_at_other_hosts_are_not_moved_to_the_recorder(own):
    streams = [(n, 1920, 1080, f"rtsp://127.0.0.{n}/main") for n in "12"]
    device = ask(own(ScriptedRecorder(streams)).address)
    assert urls(device) == [[f"rtsp://{HOST}/main", None]]
    assert device.problems == [f"channel 2 is at another host; to use it, name {OTHER_HOST}"]


def test_an_answer_that_never_ends_is_given_up(own):
    def trickle(handler):
        handler.reply(200, "")
        while not handler.server.stopping.wait(0.02):
            handler.wfile.write(b" ")

    recorder = own(ScriptedRecorder(GetSystemDateAndTime=trickle))
    assert ask(recorder.address, seconds=0.2).problems == ["it did not answer within 0.2 s"]


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ((200, " " * (soap.MAX_ANSWER_BYTES + 1)), "over the limit of 2 MiB"),
        ((200, envelope("<t:Profiles>" * 513 + "</t:Profiles>" * 513)), "513 profiles"),
        ((200, '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'), "not ONVIF"),
        ((404, "<html>"), "not ONVIF (HTTP 404)"),
        ((500, fault("no\n\x9bway" + "!" * 999)), "GetProfiles failed: no way!"),
        ((200, envelope("")), "offers no video stream"),
    ],
    ids=["large", "many", "entity", "page", "fault", "empty"],
)
def test_a_bad_answer_is_one_short_problem(own, answer, problem):
    (text,) = ask(own(ScriptedRecorder(GetProfiles=answer)).address).problems
    assert problem in text
    assert text.isprintable()
    assert len(text) < 200


def test_an_rtsp_port_is_not_onvif(own):
    server = own(RawServer(lambda _: b"RTSP/1.0 400 Bad Request\r\nContent-Length: 0\r\n\r\n"))
    assert "ONVIF port" in ask(f"{HOST}:{server.port}").problems[0]
