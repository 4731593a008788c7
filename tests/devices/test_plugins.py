"""Backend plugins that bring a kind of device. The main one is the example of docs/extending.md."""

import json
import subprocess
import sys
import sysconfig
import time
import zipfile
from dataclasses import replace

import psutil
import pytest

from falconet.config.load import load
from falconet.devices.names import answers_to, is_exclusive, must_be_named
from falconet.environments import environment
from falconet.errors import ConfigError
from falconet.serving.placement import rank
from falconet.serving.workers import BOOT_SECONDS
from falconet_drivers.backends.base import DeviceInfo
from falconet_drivers.inventory import ProbeResult, merge
from falconet_drivers.kinds import CPU, GPU, NPU, DeviceKind
from rig import ROOT, eventually
from rig.agents import falconet, json_lines, write_config
from rig.pages import blocks
from rig.usb import Testbed, UsbTestbed

pytestmark = pytest.mark.extended

PAGE = blocks(ROOT / "docs/extending.md", "python")
(EXAMPLE,) = (text for text in PAGE if text.startswith("# my_backend.py"))
SITE = f"lib/python3.{sys.version_info.minor}/site-packages"
PACKAGES = sysconfig.get_path("purelib")


def install(folder, **modules):
    """Each module holds a class `Plain`, which becomes the backend of the module's name."""
    (info := folder / "plugins-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: plugins\nVersion: 1\n")
    points = "".join(f"{name} = backend_{name}:Plain\n" for name in modules)
    (info / "entry_points.txt").write_text(f"[falconet.backends]\n{points}")
    for name, text in modules.items():
        (folder / f"backend_{name}.py").write_text(text)
    return {"PYTHONPATH": str(folder)}


@pytest.fixture
def nodes(tmp_path, monkeypatch):
    (folder := tmp_path / "dev").mkdir()
    (folder / "tpu0").touch()
    monkeypatch.setenv("TPU_FOLDER", str(folder))
    return folder


@pytest.fixture
def model(colours):
    return {"source": colours["source"], "labels": colours["labels"]}


@pytest.fixture
def other_python(tmp_path):
    """An interpreter that has the example. The agent's own does not."""
    folder = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    install(folder / SITE, plain=EXAMPLE)
    (folder / SITE / "sdk.pth").write_text(PACKAGES)
    return folder / "bin/python"


def listed(*flags, env=None):
    done = falconet("devices", "--json", *flags, env=env)
    return {device["id"]: device for device in json.loads(done.stdout)}


def findings(*flags, env=None):
    found = json.loads(falconet("doctor", "--json", *flags, env=env).stdout)
    return [f"{f['status']} {f['subject']}: {f['text']} $ {f['mend']}" for f in found]


def test_two_models_share_one_worker_on_the_exclusive_device(start, heard, tmp_path, nodes, model):
    models = {"m": model | {"devices": ["tpu:0"]}, "n": model | {"devices": ["auto"]}}
    agent = start(models=models, env=install(tmp_path / "site", plain=EXAMPLE))
    for name in models:
        result = heard.wait(f"results/cam/{name}")[0]
        assert (result["device"], result["backend"]) == ("tpu:0", "plain")
        assert result["classes"][0]["class_id"] == result["frame"] % 3
    eventually(lambda: len(agent.children("falconet_drivers.worker")) == 1)
    assert [file.path for file in agent.worker().open_files()].count(str(nodes / "tpu0")) == 1


@pytest.mark.long
def test_a_plugin_that_only_another_interpreter_has(tmp_path, nodes, model, clip, other_python):
    drivers = {"cards": {"backend": "plain", "python": other_python}}

    def config(**keys):
        return write_config(tmp_path, {"m": model | keys}, {"cam": {"url": clip}}, drivers=drivers)

    with pytest.raises(ConfigError, match="unknown kind of device 'tpuu'; did you mean 'tpu'"):
        load(config(devices="tpuu:0"))
    with pytest.raises(ConfigError, match="'verbose' must be a whole number from 0 to 4"):
        load(config(options="verbose|9"))
    file = config(devices="tpu", options="verbose|0")
    done = falconet("infer", model["source"], clip, "-c", file, "-d", "TPU:0", "--json")
    assert {result["device"] for result in json_lines(done.stdout)} == {"tpu:0"}, done.stderr
    report = findings("-c", file)
    assert "ok device tpu:0: Example TPU, by cards $ None" in report
    assert any(line.startswith("ok model m: loads on tpu:0 by cards") for line in report)
    assert (
        "warning driver cards: the TPU's fan is not controlled $ sudo modprobe tpu_control"
        in report
    )


@pytest.mark.long
def test_from_a_card_without_its_sdk_to_a_ready_device(tmp_path, nodes):
    """The real uv, offline. The SDK is a wheel that points to the packages of the tests."""
    with zipfile.ZipFile(tmp_path / "tpu_sdk-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tpu_sdk.py", "")
        wheel.writestr("tpu_sdk.pth", PACKAGES)
        info = "tpu_sdk-1.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tpu_sdk\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    text = EXAMPLE.replace('sdk = "onnx"', 'sdk = "tpu_sdk"').replace('["onnx"]', '["tpu_sdk"]')
    env = install(tmp_path / "site", plain=text)
    env |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(tmp_path), "UV_CACHE_DIR": f"{tmp_path}/uv"}

    def source():
        rows = json.loads(falconet("drivers", "list", "--json", env=env).stdout)
        return next(row["source"] for row in rows if row["name"] == "plain")

    card = listed(env=env)["tpu:0"]
    assert (card["state"], source()) == ("unusable", "not installed")
    assert card["reason"] == "no SDK for it is installed; run: falconet drivers install plain"
    report = findings(env=env)
    assert any(line.endswith("$ falconet drivers install plain") for line in report)
    assert any("fan is not controlled" in line for line in report)
    assert not any(line.startswith("fault") for line in report)
    done = falconet("drivers", "install", "plain", env=env)
    assert done.returncode == 0, done.stderr
    assert (listed(env=env)["tpu:0"]["state"], source()) == ("ready", "installed")


def test_udev_events_of_the_declared_subsystem(start, heard, tmp_path, nodes, model, own):
    bed = own(UsbTestbed())
    env = install(tmp_path / "site", plain=EXAMPLE.replace('["tpu"]', '["usb"]'))
    start(models={"m": model | {"devices": ["tpu:1"]}}, env=env | bed.env)
    assert "the devices are: cpu, tpu:0" in heard.state("models/m", "waiting")["reason"]
    (nodes / "tpu1").touch()
    bed.plug("2", product="ffff")  # which no built-in backend lists
    assert heard.wait("results/cam/m")[0]["device"] == "tpu:1"


@pytest.mark.long
def test_without_udev_a_change_in_sysfs_is_enough(start, heard, tmp_path, nodes, model, own):
    bed = own(Testbed())
    env = install(tmp_path / "site", plain=EXAMPLE)
    start(models={"m": model | {"devices": ["tpu:1"]}}, env=env | bed.env)
    heard.state("models/m", "waiting")
    (nodes / "tpu1").touch()
    (bed.root / "sys/class/tpu/tpu1").mkdir(parents=True)
    assert heard.wait("results/cam/m")[0]["device"] == "tpu:1"


BOOTING = (
    EXAMPLE.replace("rank=45", 'rank=45, serial_boot=True, synonyms=["tensor"]')
    .replace("fix=fix,", 'fix=fix, in_use=node.with_suffix(".booted").exists(),')
    .replace("        model = onnx.load(", "        (NODES / f'{request.device}.load').touch()\n"
             "        while not (NODES / 'compiled').exists():\n"
             "            __import__('time').sleep(0.05)\n"
             "        model = onnx.load(")
)  # fmt: skip


def test_a_plugins_devices_boot_one_at_a_time(start, heard, tmp_path, nodes, model):
    def loading():
        return [file.stem.replace(":", "") for file in nodes.glob("*.load")]

    (nodes / "tpu1").touch()
    env = install(tmp_path / "site", plain=BOOTING)
    start(models={"m": model | {"devices": ["Tensor"]}}, env=env)
    eventually(loading)
    time.sleep(2)  # long enough for a second load that did not wait
    (first,) = loading()
    (nodes / f"{first}.booted").touch()
    eventually(lambda: len(loading()) == 2, BOOT_SECONDS / 2)  # before the wait gives up
    (nodes / "compiled").touch()
    assert heard.wait("results/cam/m")[0]["device"].startswith("tpu:")


BROKEN = {
    "raises": ("raise OSError('no licence')", "no licence"),
    "crashes": ("import os; os.kill(os.getpid(), 9)", "signal 9"),
    "misdeclares": (EXAMPLE.replace("rank=45", "rank='high'"), "rank of tpu must be"),
    "mislists": (EXAMPLE.replace("DeviceInfo(tpu,", "DeviceInfo(0,"), "must be strings"),
}


def test_broken_plugins_are_named_and_stop_nothing_else(start, heard, tmp_path, nodes, model):
    env = install(tmp_path / "site", **{name: text for name, (text, _) in BROKEN.items()})
    agent = start(models={"m": model, "n": model | {"devices": ["xpu:0"]}}, env=env)
    assert heard.wait("results/cam/m")[0]["device"] == "cpu"
    assert "cannot check a device name" in agent.log
    reasons = heard.state("models/n", "waiting")["reason"].split("; ")
    for name, (_, cause) in BROKEN.items():
        assert any(text.startswith(f"{name}: ") and cause in text for text in reasons), reasons


@pytest.mark.long
def test_doctor_names_a_broken_plugin_and_broken_checks(tmp_path, nodes):
    failing = EXAMPLE.replace("context.warning(", "context.no_such_method(")
    report = findings(env=install(tmp_path / "site", raises=BROKEN["raises"][0], plain=failing))
    warnings = [line.partition(" $ ")[0] for line in report if not line.startswith("ok")]
    assert sorted(warnings) == [
        "warning backend plain: its checks failed: "
        "'CheckContext' object has no attribute 'no_such_method'",
        "warning backend raises: the raises backend cannot be loaded: no licence",
    ]


def test_a_hung_plugin_is_asked_only_about_unknown_names(tmp_path, monkeypatch, model, clip):
    env = install(tmp_path / "site", hangs="import time; time.sleep(600)")
    monkeypatch.syspath_prepend(env["PYTHONPATH"])
    monkeypatch.setenv("PYTHONPATH", env["PYTHONPATH"])
    monkeypatch.setattr(environment, "MANIFEST_SECONDS", 1.0)

    def devices(**keys):
        file = write_config(tmp_path, {"m": model | keys}, {"cam": {"url": clip}})
        return load(file).models["m"].devices

    assert devices(devices="cuda:0", options="num_of_threads|1") == ("cuda:0",)
    assert not environment._plugin_manifests
    assert devices(devices=["tpu:0", "tpu:1"]) == ("tpu:0", "tpu:1")
    with pytest.raises(ConfigError, match="did not answer within 1 s"):
        environment.manifest_of(environment.BackendEnvironment("hangs", "hangs"))
    assert not [child for child in psutil.Process().children() if "hangs" in child.cmdline()]


def merged(**backends):
    """Each backend has one kind, and the devices that it lists."""
    probes = [
        ProbeResult(name, name, devices=infos, kinds=[kind])
        for name, (kind, *infos) in backends.items()
    ]
    return {device.id: device for device in sorted(merge([], probes), key=rank)}


def test_a_kind_applies_only_to_the_devices_of_its_backend():
    devices = merged(
        intel=(NPU, DeviceInfo("npu:a")),
        hailo=(replace(NPU, exclusive=True, rank=55), DeviceInfo("npu:b")),
        greedy=(replace(CPU, exclusive=True, rank=99), DeviceInfo("cpu")),
        old=(CPU, DeviceInfo("dsp:0"), DeviceInfo("vpu:gone"), DeviceInfo("ipu:x")),
    )
    assert [(name, is_exclusive(device)) for name, device in devices.items()] == [
        ("npu:b", True),
        ("ipu:x", True),
        ("npu:a", False),
        ("cpu", False),
        ("dsp:0", False),
    ]


def test_a_gpu_has_the_rank_of_the_best_backend_that_can_drive_it():
    vulkan = replace(GPU, rank=25, simulators=["gpu:software"])
    devices = merged(
        cuda=(GPU, DeviceInfo("gpu:a", rank=60, reason="no cuDNN"), DeviceInfo("gpu:b", rank=60)),
        vulkan=(vulkan, *map(DeviceInfo, ("gpu:a", "gpu:b", "gpu:software-2"))),
    )
    assert [devices[name].traits.rank for name in ("gpu:a", "gpu:b")] == [25, 60]
    assert [name for name, d in devices.items() if must_be_named(d)] == ["gpu:software-2"]
    assert [name for name, d in devices.items() if answers_to(d, "gpu")] == ["gpu:b", "gpu:a"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "auto"}, "cannot name a device kind"),
        ({"name": "my-tpu"}, "cannot name a device kind"),
        ({"name": "tpu", "udev_subsystems": "usb"}, "must be a list of strings"),
    ],
)
def test_a_wrong_declaration_says_what_is_wrong(fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        DeviceKind(**fields)
