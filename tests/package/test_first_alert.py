"""docs/install.md, followed by a user of a bare Debian 13 that has booted with no network."""

import hashlib
import re
import shutil
import socket
import subprocess
import zipfile

import av
import pytest
import yaml

from rig import ROOT, eventually
from rig.agents import falconet
from rig.debian_root import bootstrapped
from rig.pages import blocks
from rig.servers import CAMERA_PASSWORD, RtspServer, WebServer
from rig.subscriber import Subscriber
from rig.systemd_host import BootedDebian

pytestmark = [pytest.mark.package, pytest.mark.timeout(1200)]

PAGE = ROOT / "docs/install.md"
CONFIG = "/etc/falconet/falconet.yaml"
INSTALL, INIT, START, _, ADD_PLUGIN, *_ = blocks(PAGE, "sh")
WATCH, HISTORY = (text.replace("$ ", "").splitlines() for text in blocks(PAGE, "console"))


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    added = ("systemd", "dbus", "udev", "sudo", "mosquitto", "mosquitto-clients")
    subprocess.run(["cp", "-a", bootstrapped("trixie", "amd64", added), root], check=True)
    (root / "etc/hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    (root / "etc/sudoers.d/user").write_text("user ALL=(ALL) NOPASSWD:ALL\n")
    yield root
    shutil.rmtree(root)


@pytest.fixture
def stick(root, packages, data):
    stick = root / "media/stick"
    stick.mkdir()
    for file in (packages("amd64")[0], data / "models/yolox_nano.onnx"):
        shutil.copy(file, stick)
    return stick


def carry_a_model(file, stick):
    """Its server is gone before the box asks for it."""
    content = file.read_bytes()
    server = WebServer(lambda request: request.reply(body=content))
    model = {"source": f"{server.url}/{file.name}", "sha256": hashlib.sha256(content).hexdigest()}
    (stick / "site.yaml").write_text(yaml.safe_dump({"models": {"objects": model}}))
    fetched = falconet("models", "fetch", "-c", stick / "site.yaml", "--to", stick)
    server.stop()
    assert fetched.returncode == 0, fetched.stderr
    return model


def write_plugin(file):
    with zipfile.ZipFile(file, "w") as wheel:
        wheel.writestr("my_plugins.py", "")
        about = "my_plugins-1.0.dist-info"
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: my-plugins\nVersion: 1.0")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{about}/RECORD", "")


def test_from_a_bare_box_to_an_alert_with_its_clip(root, stick, data, own, tmp_path):
    carried = carry_a_model(data / "models/FastestDet.onnx", stick)
    box = own(BootedDebian(root))
    box.run("useradd", "--create-home", "user")

    def shell(commands):
        return box.run("runuser", "-l", "user", "-c", f"set -e\n{commands}")

    camera = own(RtspServer(tmp_path))
    own(camera.publish(data / "clips/one-by-one-person-detection.mp4", "locked"))
    shell(f"cd /media/stick; {INSTALL}")
    box.write("/srv/password", CAMERA_PASSWORD)
    init = INIT.replace("rtsp://camera.example/main", camera.url("locked"))
    assert (
        "sudo falconet service install"
        in shell(f"{init[:-1]} --password-file /srv/password").stdout
    )

    config, added = (
        yaml.safe_load(t) for t in (box.path(CONFIG).read_text(), *blocks(PAGE, "yaml"))
    )
    config["cameras"]["room"] |= added.pop("cameras")["room"]
    config["models"]["objects"] |= carried
    box.write(CONFIG, yaml.safe_dump(config | added))
    shell("sudo falconet service install")
    shell("sudo falconet service exec models fetch --from /media/stick")
    heard = own(Subscriber(1883, root=f"falconet/{socket.gethostname()}"))
    assert "Faults: 0." in shell(START).stdout
    shell(f"{WATCH[0]} | grep -m 1 'EVENT alert loiter: person'")

    eventually(lambda: [*box.path("/var/lib/falconet/agents").rglob("*.mp4")], 300)
    list_alerts, shown, save_clip = HISTORY
    with_clip = rf"(\w+)  room: alert loiter: .*  {re.escape(shown.split('  ')[-1])}"
    alert = eventually(lambda: re.search(with_clip, shell(list_alerts).stdout), 300)[1]
    assert alert in [event["id"] for event in heard.all("events/room")]
    assert not shell(save_clip.replace(shown.split()[2], alert)).stderr
    with av.open(box.path("/home/user/alert.mp4")) as clip:
        assert sum(1 for _ in clip.decode(video=0)) >= 50  # the 5 s after the alert
    assert not box.journal("-u", "falconet", "-p", "err")

    write_plugin(box.path("/home/user") / ADD_PLUGIN.split()[-1])
    shell(f"{ADD_PLUGIN}/usr/lib/falconet/bin/python3 -c 'import my_plugins'")
