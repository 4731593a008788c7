"""The package's scripts and unit, under a real systemd."""

import shutil
import sys
from importlib.metadata import version

import pytest
import yaml

from rig import eventually
from rig.servers import Mosquitto
from rig.subscriber import Subscriber
from rig.systemd_host import SystemdHost

pytestmark = [pytest.mark.package, pytest.mark.timeout(1200)]

CONFIG = "/etc/falconet/falconet.yaml"
# The box shares this machine's /usr, read-only. dpkg gets a writable layer over it, in memory, and
# a copy of the list of packages. Container images have a policy-rc.d that lets no service start.
PREPARE = """
    mkdir -p /var/layer/upper /var/layer/work /var/lib/dpkg/info /var/lib/dpkg/updates /run/packaged
    mount -t overlay -o lowerdir=/usr,upperdir=/var/layer/upper,workdir=/var/layer/work box /usr
    rm -f /usr/sbin/policy-rc.d
    echo 1 >/var/lib/dpkg/info/format
    ln -s /usr/lib/systemd/system/falconet.service /run/packaged
"""


@pytest.fixture
def box(tmp_path, own, packages):
    this, later = packages("amd64")
    box = own(SystemdHost(tmp_path / "box"))
    box.run("sh", "-ec", PREPARE)
    shutil.copy("/var/lib/dpkg/status", box.path("/var/lib/dpkg"))
    shutil.copy(this, box.path("/var/this.deb"))
    shutil.copy(later, box.path("/var/later.deb"))
    yield box
    print(box.run("journalctl", "-n", "60").stdout)


def configure(box, broker, data):
    box.write("/etc/falconet/credentials/MQTT_PASSWORD", "p@ss\n", 0o600)
    box.write("/etc/falconet/m.onnx", (data / "models/FastestDet.onnx").read_bytes())
    box.write("/etc/falconet/c.mp4", (data / "clips/one-by-one-person-detection.mp4").read_bytes())
    config = {
        "agent": {"id": "box"},
        "mqtt": {"url": broker.url, "username": "box", "password": "${MQTT_PASSWORD}"},
        "models": {"m": {"source": "m.onnx"}},
        "cameras": {"cam": {"url": "c.mp4", "fps": 2}},
    }
    box.write(CONFIG, yaml.safe_dump(config))


@pytest.fixture
def broker(box, own, tmp_path):
    return own(Mosquitto(tmp_path, users={"box": "p@ss"}))


@pytest.fixture
def heard(broker, own):
    return own(Subscriber(broker.port, login=("box", "p@ss")))


def wait_for_results(box, heard, release):
    assert box.show("SubState") == "running"
    program = box.path(f"/proc/{box.show('MainPID')}/cmdline").read_text()
    assert program.startswith("/usr/lib/falconet/bin/python3")
    eventually(
        lambda: [i["versions"]["falconet"] for i in heard.all("info")[-1:]] == [release], 120
    )
    seen = len(heard.all("results/cam/m"))
    eventually(lambda: len(heard.all("results/cam/m")) > seen, 120)
    assert box.show("NRestarts") == "0"


def test_the_service_follows_the_package(box, broker, heard, data):
    box.run("dpkg", "--install", "/var/this.deb")
    first = box.show("MainPID")
    assert box.path("/etc/systemd/system/multi-user.target.wants/falconet.service").is_symlink()
    configure(box, broker, data)
    box.run("falconet", "service", "install")
    box.run("falconet", "service", "exec", "check")
    # All this time, it has run with the config that has no cameras.
    assert (box.show("SubState"), box.show("MainPID")) == ("running", first)
    box.run("systemctl", "restart", "falconet")
    wait_for_results(box, heard, version("falconet"))

    box.run("dpkg", "--install", "/var/later.deb")
    wait_for_results(box, heard, "99.0")

    box.run("dpkg", "--remove", "falconet")
    assert box.show("MainPID") == "0"
    heard.state("status", "offline")
    box.run("dpkg", "--install", "/var/this.deb")
    wait_for_results(box, heard, version("falconet"))

    good = box.path(CONFIG).read_text()
    box.write(CONFIG, "cameras: [")
    assert "the service did not start" in box.run("dpkg", "--install", "/var/later.deb").stderr

    box.write(CONFIG, good)
    box.run("systemctl", "disable", "--now", "falconet")
    box.run("dpkg", "--install", "/var/this.deb")
    assert box.show("MainPID") == "0"
    assert not list(box.path("/etc/systemd/system").glob("*.wants/falconet.service"))


def test_moving_from_an_install_with_pip(box, broker, heard, data):
    with_pip = [sys.executable, "-m", "falconet", "service", "install"]
    configure(box, broker, data)
    box.run(*with_pip)
    box.run("systemctl", "enable", "--now", "falconet")
    old = box.show("MainPID")

    refused = box.run("dpkg", "--install", "/var/this.deb", check=False)
    assert refused.returncode
    assert "is from another install" in refused.stderr
    assert box.show("MainPID") == old

    advice = [line for line in refused.stderr.splitlines() if line.startswith(("  sys", "  rm"))]
    box.run("sh", "-ec", "\n".join(advice))
    box.run("dpkg", "--install", "/var/this.deb")
    wait_for_results(box, heard, version("falconet"))
    assert "the package falconet is installed" in box.run(*with_pip, check=False).stderr
