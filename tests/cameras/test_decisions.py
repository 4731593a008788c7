"""The plain functions behind `cameras` and `init`."""

import os
import random
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pytest

from falconet.cli import cameras_input, init
from falconet.cli.arguments import parser
from falconet.config.load import load
from falconet.errors import CameraError, ConfigError, ModelError
from falconet.systemd import shipped
from falconet.tools.cameras import config_files, found, multicast
from falconet.tools.cameras.advice import advice
from falconet.tools.cameras.detector import Detector, DetectorCost
from falconet.tools.cameras.first_config import Credentials, NewCamera, camera_name, config_text
from falconet.tools.cameras.found import Channel, Login, OnvifDevice, Profile
from falconet.tools.cameras.probe import StreamFacts
from falconet.urls import parse_url

COST = DetectorCost(Detector("/m/${a} #b.onnx"), "cpu", "openvino", 0.01, 0.02)
PIECES = [
    *"ab1 %/?#@:&=+$'\"\\{}[],*!|>~é\u2028\x1b\x85😀",
    "${HOME}",
    "$${",
    "%41",
    " #",
    "\n",
    "null",
]


def profile(width, codec="h264", source="", view=""):
    return Profile(f"{width}", source, view, codec, width, width * 9 // 16)


@pytest.mark.parametrize(
    ("profiles", "widths"),
    [
        ([(320,), (1920,), (1280,), (640,)], [1920, 640]),
        ([(1920,), (176,), (352,)], [1920, 352]),
        ([(1920,), (1920,)], [1920, None]),
        ([(2560, "jpeg"), (1920,), (640, "jpeg"), (704,)], [1920, 704]),
        ([(1920,), (640, "jpeg")], [1920, 640]),
        ([(0,), (0,)], [0, None]),
    ],
)
def test_the_choice_of_streams(profiles, widths):
    chosen = found.main_and_substream([profile(*each) for each in profiles])
    assert [each and each.width for each in chosen] == widths


@pytest.mark.parametrize(
    ("places", "sizes"), [("a1 b1 a1 b1", [2, 2]), ("a1 a2", [2]), ("a1 a1 a2 a2", [2, 2])]
)
def test_channels_are_sources_or_views(places, sizes):
    profiles = [profile(640, "h264", *place) for place in places.split()]
    assert list(map(len, found.by_channel(profiles))) == sizes


@pytest.mark.parametrize(
    ("text", "url"),
    [
        (" cam.example ", "http://cam.example/onvif/device_service"),
        ("fd00::1", "http://[fd00::1]/onvif/device_service"),
        ("HTTPS://cam.example:8443/x", "https://cam.example:8443/x"),
    ],
)
def test_an_address_as_people_type_it(text, url):
    assert found.device_url(text).reveal() == url


@pytest.mark.parametrize(
    "text", ["u:Hunter2@cam", "rtsp://u:Hunter2@cam/x", "192.0.2.0/24", "a b", ""]
)
def test_a_wrong_address_is_refused_without_its_password(text):
    with pytest.raises(ConfigError) as raised:
        found.device_url(text)
    assert "Hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("media", "asked"),
    [("http://in:80/m", "http://out:8001/m"), ("http://in:81/m", "http://out:81/m")],
)
def test_a_service_behind_a_forwarded_port(media, asked):
    urls = map(parse_url, [media, "http://in:80/d", "http://out:8001/d"])
    assert found.service_url(*urls).reveal() == asked


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/user=a_password=tlJwpbo6_channel=1", "/…"),
        ("/a/Hunter%32/1", "/…"),
        ("/c?channel=1", "/c?channel=1"),
    ],
)
def test_a_path_with_a_secret_is_not_shown(path, shown):
    assert found.shown(parse_url(f"rtsp://h{path}"), Login("a", "Hunter2")) == f"rtsp://h{shown}"


def answer(hosts, identity="1", types="dn:NetworkVideoTransmitter"):
    addresses = " ".join(f"http://{host}:81/d" for host in hosts)
    reference = f"<EndpointReference><Address>{identity}</Address></EndpointReference>"
    rest = (
        f"<Types>{types}</Types><Scopes>x/name/Back%20door%1B</Scopes><XAddrs>{addresses}</XAddrs>"
    )
    return f"<ProbeMatch>{reference}{rest}</ProbeMatch>".encode()


def test_each_device_is_listed_once_at_the_address_that_answered():
    answers = multicast.Answers(None)
    answers.add(answer(["wrong"]), "a")
    answers.add(answer(["wrong"]), "a")
    answers.add(answer(["wrong"]), "b")  # the same ID, but another camera
    answers.add(answer("cd", "2"), "c")
    answers.add(answer("cd", "2"), "d")  # its second interface
    answers.add(answer("e", "3", "wsdp:Device"), "e")
    answers.add(b"\xff<", "f")
    assert [(d.url.reveal(), d.name) for d in answers.devices] == [
        (f"http://{h}:81/d", "Back door") for h in "abc"
    ]


def test_the_number_of_devices_is_limited():
    answers = multicast.Answers(None)
    for number in range(multicast.MAX_DEVICES):
        answers.add(answer("a"), f"h{number}")
    with pytest.raises(CameraError, match="over 256 devices"):
        answers.add(answer("a"), "last")


def test_any_text_and_any_password_come_back_from_the_written_config(tmp_path, monkeypatch):
    chance = random.Random(1)

    def text():
        return "".join(chance.choices(PIECES, k=chance.randrange(1, 9)))

    cameras, config = [], tmp_path / "falconet.yaml"
    for _ in range(100):
        device = OnvifDevice(parse_url("http://192.0.2.7"), found.plain(text()))
        name = camera_name(device, Channel(1, None, None), [camera.name for camera in cameras])
        path = found.plain(text()).replace("@", "")
        url = replace(parse_url("rtsp://h:554"), rest=f"/{path}@")
        main = Login(text(), text()).added_to(url)
        small = replace(main, rest="/sub?password=Hunter2")
        cameras.append(NewCamera(name, main, small, [text()], chance.random() < 0.5))
    credentials = Credentials({})
    written = config_text(cameras, COST, 3, 8080, credentials, text())
    config_files.write(config, written, credentials.used, False)
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "credentials"))
    loaded = load(config, strict=True)
    expected = {c.name: (c.url, c.substream, c.enabled, 3) for c in cameras}
    assert {
        n: (c.url, c.substream, c.enabled, c.fps) for n, c in loaded.cameras.items()
    } == expected
    assert str(loaded.models["objects"].source) == COST.detector.source
    assert "Hunter2" not in written


def test_nothing_is_overwritten(tmp_path):
    config = tmp_path / "falconet.yaml"
    config.write_text(shipped.text_of(shipped.CONFIG))

    def write(text, password, force):
        credentials = Credentials(config_files.stored_credentials(config))
        credentials.variable("P", password)
        config_files.write(config, text, credentials.used, force)

    umask = os.umask(0o077)
    try:
        write("first", "a", False)
    finally:
        os.umask(umask)
    modes = [
        (tmp_path / name).stat().st_mode & 0o777
        for name in (config, "credentials", "credentials/P")
    ]
    assert modes == [0o644, 0o700, 0o600]
    with pytest.raises(ConfigError, match="exists; name another file"):
        write("second", "b", False)
    write("second", "b", True)
    write("third", "a", True)
    texts = sorted(file.read_text() for file in tmp_path.rglob("*") if file.is_file())
    assert texts == [shipped.text_of(shipped.CONFIG), "a\n", "b\n", "first", "second", "third"]


def test_the_service_is_not_given_a_file_that_it_cannot_read(tmp_path):
    (model := tmp_path / "m.onnx").touch(0o600)
    with pytest.raises(ConfigError, match="sudo install -D"):
        config_files.check_readable_by_service(model)
    config_files.check_readable_by_service(Path("/bin/sh"))


@pytest.mark.parametrize("flag", ["--password", "-p"])
def test_a_password_on_the_command_line_is_refused_and_not_repeated(flag, capsys):
    with pytest.raises(SystemExit):
        parser().parse_args(["init", "-u", "admin", flag, "Hunter2"])
    assert "Hunter2" not in capsys.readouterr().err


@pytest.mark.parametrize("content", [" é ", " é \r\n", "\ufeff é \n", "\n é \r\n\r\n"])
def test_an_editor_does_not_change_the_password_in_a_file(tmp_path, content):
    (file := tmp_path / "password").write_bytes(content.encode())
    assert cameras_input.login_of(Namespace(user="u", password_file=file)).password == " é "


def test_the_password_leaves_the_environment(monkeypatch):
    monkeypatch.setenv("FALCONET_CAMERA_PASSWORD", " x ")
    arguments = Namespace(user="a", password_file=None)
    assert cameras_input.login_of(arguments) == Login("a", " x ")
    with pytest.raises(ConfigError, match="no terminal"):
        cameras_input.login_of(arguments)


GOOD = StreamFacts("h264", 640, 360, 5, 15, 2.0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"width": 1920, "height": 1080}, "substream"),
        ({"width": 352, "height": 288}, "Raise the size"),
        ({"keyframe_interval": 4}, "which is 15 frames"),
        ({"keyframe_interval": None}, "keyframe"),
        ({"codec": "mjpeg"}, "H.264"),
        ({"has_b_frames": True}, "B-frames"),
        ({"fps": 30}, "Lower the frame rate to 15"),
        ({"fps": 2}, "Raise the frame rate"),
        ({"damaged": 2}, "damaged"),
        ({"dropped": 2}, "dropped"),
    ],
)
def test_each_advice_has_its_cause(change, words):
    (only,) = advice(replace(GOOD, **change), 5)
    assert words in only


@pytest.mark.parametrize(
    ("cameras", "chosen", "fps"), [(4, 0, 5), (8, 1, 5), (40, 1, 2), (200, 1, 1)]
)
def test_a_faster_detector_comes_before_a_lower_rate(monkeypatch, capsys, cameras, chosen, fps):
    costs = [
        DetectorCost(d, "cpu", "", s, 2 * s)
        for d, s in zip(init.DETECTORS, (0.03, 0.006), strict=True)
    ]
    monkeypatch.setattr(init, "measure_detector", {cost.detector: cost for cost in costs}.get)
    monkeypatch.setattr(init, "usable_cores", lambda: 2)
    box = [NewCamera("a", Path(), decode_cores=0.01)] * cameras
    assert init._fit(costs[0], init.DETECTORS, box) == (costs[chosen], fps)
    assert ("too slow for these cameras" in capsys.readouterr().out) == (cameras == 200)


def test_an_offline_box_is_told_to_name_a_model(monkeypatch):
    def offline(_):
        raise ModelError("cannot download")

    monkeypatch.setattr(init, "measure_detector", offline)
    with pytest.raises(ModelError, match="--model FILE"):
        init._first_usable(init.DETECTORS)
