"""Models and SDKs that were fetched here, on a bare Debian with the package and no network."""

import hashlib
import shutil

import pytest
import yaml

from rig.agents import falconet, json_lines
from rig.debian_root import DebianRoot
from rig.servers import WebServer
from rig.workers import sdk_python

pytestmark = [pytest.mark.package, pytest.mark.timeout(3600)]  # under qemu

CONFIG, STATE, STICK = "/etc/falconet/falconet.yaml", "/var/lib/falconet", "/media/stick"
# The SDK, the backend that then runs the model, and an SDK for the other architecture.
CASES = {
    "amd64": ("onnxruntime-openvino", "onnxruntime-openvino", ["rknn", "--arch", "arm64"]),
    "arm64": ("vulkan", "onnxruntime", ["onnxruntime-openvino", "--arch", "amd64"]),
}


def offline(box, *arguments, check=True):
    network = ["unshare", "--net"]
    user = ["setpriv", "--reuid=falconet", "--regid=falconet", "--init-groups"]
    env = ["env", "-C", STATE, f"HOME={STATE}", f"STATE_DIRECTORY={STATE}"]
    return box.run(*network, *user, *env, "falconet", *arguments, "-c", CONFIG, check=check)


@pytest.mark.parametrize("architecture", CASES)
def test_the_package_runs_what_was_carried(architecture, tmp_path, own, packages, colours, clip):
    def fetch(*arguments):
        done = falconet(*arguments, "--to", box.path(STICK))
        assert done.returncode == 0, done.stderr

    sdk, backend, foreign = CASES[architecture]
    box = own(DebianRoot(tmp_path / "root", "bookworm", architecture))
    shutil.copy(packages(architecture)[0], box.path("/srv/falconet.deb"))
    shutil.copy(clip, box.path("/srv/clip.mp4"))
    box.run("unshare", "--net", "dpkg", "--force-unsafe-io", "-i", "/srv/falconet.deb")
    box.run("install", "-d", "-o", "falconet", "-g", "falconet", STATE)  # as systemd does
    content = colours["source"].read_bytes()
    web = own(WebServer(lambda request: request.reply(200, content)))
    model = {"source": f"{web.url}/m.onnx", "sha256": hashlib.sha256(content).hexdigest()}
    config = {
        "models": {"m": model | {"backend": backend}},
        "cameras": {"c": {"url": "/srv/clip.mp4"}},
    }
    box.path(CONFIG).write_text(yaml.safe_dump(config))
    fetch("models", "fetch", "-c", box.path(CONFIG))
    fetch("drivers", "fetch", sdk, "--arch", architecture)
    fetch("drivers", "fetch", *foreign)

    refused = offline(box, "drivers", "install", foreign[0], "--from", STICK, check=False)
    assert f"is for {foreign[-1]}, and this machine is {architecture}" in refused.stderr
    offline(box, "drivers", "install", sdk, "--from", STICK)
    offline(box, "models", "fetch", "--from", STICK)
    if architecture == "amd64":  # an SDK that needs an older Python than the package's
        fetch("drivers", "fetch", "tflite-runtime", "--python", sdk_python("python38"))
        offline(box, "drivers", "install", "tflite-runtime", "--from", STICK)
    shutil.rmtree(box.path(STICK))
    results = json_lines(offline(box, "infer", *flags(model, backend)).stdout)
    assert [result["classes"][0]["class_id"] for result in results[:3]] == [0, 1, 2]


def flags(model, backend):
    return [model["source"], "/srv/clip.mp4", "--sha256", model["sha256"], "-b", backend, "--json"]
