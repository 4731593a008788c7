"""The package's whole life in a bare Debian, with no network but loopback."""

import ctypes
import json
import shutil
import ssl
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import av
import pytest
import trustme
import yaml

from falconet.environments.recipes import recipe_for
from rig.debian_root import CACHE, DebianRoot
from rig.servers import Mosquitto
from rig.subscriber import Subscriber

pytestmark = [pytest.mark.package, pytest.mark.timeout(3600)]  # under qemu

CLONE_NEWNET = 0x40000000  # linux/sched.h
CONFIG, STATE = "/etc/falconet/falconet.yaml", "/var/lib/falconet"
PYTHON = "/usr/lib/falconet/bin/python3"
MODELS = {
    "openvino": "models/FastestDet.onnx",
    "onnxruntime": "models/picodet_xs_320_processed.onnx",
    "litert": "tflite/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite",
}
FRAMES = 5
EVERYWHERE = [[0, 0], [1, 0], [1, 1], [0, 1]]
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
RECIPES = {"amd64": "onnxruntime-openvino", "arm64": "vulkan"}


@pytest.fixture(params=["bookworm-amd64", "trixie-amd64", "bookworm-arm64", "trixie-arm64"])
def box(request, tmp_path, own, packages):
    box = own(DebianRoot(tmp_path / "root", *request.param.split("-")))
    for name, package in zip(("this", "later"), packages(box.architecture), strict=True):
        shutil.copy(package, box.path(f"/srv/{name}.deb"))
    shutil.copytree(sdk_wheels(box.architecture), box.path("/srv/wheels"))

    # From here on, this thread and all that it starts have a network of their own.
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as machines:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield box
        finally:
            assert libc.setns(machines.fileno(), CLONE_NEWNET) == 0


def sdk_wheels(architecture):
    requirements = recipe_for(RECIPES[architecture], [])[1].requirements
    folder = CACHE / "wheels" / "-".join([architecture, *requirements])
    if not folder.exists():
        tags = [f"--platform=manylinux_2_{n}_{MACHINES[architecture]}" for n in range(17, 37)]
        download = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", *tags]
        draft = f"{folder}.new"
        subprocess.run([*download, "--python-version=3.12", "-d", draft, *requirements], check=True)
        Path(draft).rename(folder)
    return folder


def apt(box, *words):
    box.run("apt-get", "-y", "--allow-downgrades", "-oDpkg::Options::=--force-unsafe-io", *words)


def as_the_service(box, *arguments):
    user = ["setpriv", "--reuid=falconet", "--regid=falconet", "--init-groups"]
    variables = [f"HOME={STATE}", f"STATE_DIRECTORY={STATE}"]
    variables += ["UV_OFFLINE=1", "UV_FIND_LINKS=/srv/wheels"]
    command = ["falconet", *arguments, "-c", CONFIG]
    return box.run(*user, "env", "-C", STATE, *variables, *command)


def contents(box):
    files = [*box.path("/etc/falconet").rglob("*"), *box.path(f"{STATE}/agents").rglob("*")]
    return {file: file.read_bytes() for file in files if file.is_file()}


def files_that_dpkg_does_not_own(box):
    owned = set(map(box.path, box.run("dpkg", "--listfiles", "falconet").stdout.splitlines()))
    return set(box.path("/usr/lib/falconet").rglob("*")) - owned


def tls_broker(box, folder):
    """Its CA is where update-ca-certificates puts one, and the config does not name it."""
    authority, pem = trustme.CA(), folder / "broker.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    box.write("/etc/ssl/certs/ca-certificates.crt", authority.cert_pem.bytes())
    trust = ssl.create_default_context()
    authority.configure_trust(trust)
    return Mosquitto(folder, f"certfile {pem}", f"keyfile {pem}"), trust


def write_frames_of_a_person(data, file):
    clip = data / "clips/one-by-one-person-detection.mp4"
    with av.open(clip) as source, av.open(file, "w") as cut:
        stream = cut.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux(video=0))[100 : 100 + FRAMES]:
            packet.stream = stream
            cut.mux(packet)


def test_install_first_result_upgrade_downgrade_and_removal(box, data, own, tmp_path):
    assert not [name for name in ("python3", "cc") if box.path(f"/usr/bin/{name}").exists()]
    apt(box, "install", "/srv/this.deb")
    assert box.path("/etc/systemd/system/multi-user.target.wants/falconet.service").is_symlink()
    assert "render" in box.run("id", "falconet").stdout
    box.run("install", "-d", "-o", "falconet", "-g", "falconet", STATE)  # as systemd would
    as_the_service(box, "check")

    broker, trust = tls_broker(box, tmp_path)
    own(broker)
    models = {}
    for backend, file in MODELS.items():
        source = f"/srv/{Path(file).name}"
        box.write(source, (data / file).read_bytes())
        models[backend] = {"source": source, "backend": backend, "only": ["person"]}
    write_frames_of_a_person(data, box.path("/srv/room.mp4"))
    zone = {"points": EVERYWHERE, "enter_after": 0, "models": ["openvino"]}
    config = {
        "agent": {"id": "box", "timezone": "Europe/Berlin"},
        "mqtt": {"url": f"mqtts://127.0.0.1:{broker.port}"},
        "models": models,
        "history": True,
        "cameras": {"room": {"url": "/srv/room.mp4", "zones": {"all": zone}, "clips": True}},
    }
    box.write(CONFIG, yaml.safe_dump(config))
    box.write("/etc/falconet/credentials/TOKEN", "secret", 0o600)

    def release_that_finds_the_person():
        heard = own(Subscriber(broker.port, tls=trust))
        as_the_service(box, "run", "--once")
        for backend in MODELS:
            for result in heard.wait(f"results/room/{backend}", FRAMES):
                assert result["backend"] == backend
                assert [found["label"] for found in result["detections"]] == ["person"]
        info = heard.all("info")[-1]
        assert info["machine"] == MACHINES[box.architecture]
        return info["versions"]["falconet"]

    def stored_events():
        return [*map(json.loads, as_the_service(box, "events", "--json").stdout.splitlines())]

    def install_sdk():
        return as_the_service(box, "drivers", "install", RECIPES[box.architecture]).stdout

    assert release_that_finds_the_person() == version("falconet")
    first_events = stored_events()
    assert [event["type"] for event in first_events] == ["left", "entered"]
    assert all(event["evidence"]["clip"]["bytes"] for event in first_events)
    assert "is now installed" in install_sdk()
    # Pictures, checkpoints, text models and the Hub need these, and that run did not.
    modules = "cv2, onnx, safetensors, tokenizers, huggingface_hub, hf_xet, amqtt.broker, aiohttp"
    box.run(PYTHON, "-c", f"import {modules}, cryptography.x509, sqlite3, lzma, bz2, uuid")
    assert not files_that_dpkg_does_not_own(box)
    box.run(PYTHON, "-O", "-c", "import falconet.errors")
    assert files_that_dpkg_does_not_own(box)

    for package, release in (("later", "99.0"), ("this", version("falconet"))):
        before = contents(box)
        assert any(file.suffix == ".mp4" for file in before)
        apt(box, "install", f"/srv/{package}.deb")
        assert contents(box) == before
        assert not files_that_dpkg_does_not_own(box)
        assert release_that_finds_the_person() == release
        assert stored_events()[-2:] == first_events
        assert "is already installed" in install_sdk()  # a worker has imported the SDK

    before = contents(box)
    apt(box, "remove", "falconet")
    assert contents(box) == before
    assert not box.path("/usr/lib/falconet").exists()
    apt(box, "purge", "falconet")
    assert not box.run("find", "/etc", "/usr", "/var/lib", "-name", "*falconet*").stdout
