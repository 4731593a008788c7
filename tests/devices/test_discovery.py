"""Discovery and hot-plug, as the whole agent sees them."""

import json
import subprocess
import sys
import time

import pytest

from falconet.environments.environment import BackendEnvironment
from falconet.errors import WorkerError
from falconet.serving.failure_history import RETURN_SECONDS
from falconet_drivers.backends.base import DeviceInfo
from falconet_drivers.inventory import ProbeResult, merge
from rig import eventually
from rig.agents import falconet
from rig.usb import UsbTestbed
from rig.workers import WorkerUnderTest, sdk_python
from stand_ins.ipus import Ipus

pytestmark = pytest.mark.extended

RESULTS = "results/cam/m"


def states(heard):
    return {device["id"]: device["state"] for device in (heard.all("devices") or [[]])[-1]}


@pytest.fixture
def bed(own):
    return own(UsbTestbed())


def test_a_stick_is_waited_for_and_keeps_its_id_through_boot_unplug_and_return(
    start, heard, toys, bed
):
    other = bed.plug("3")
    start(models={"m": toys.model("vpu:1-2")}, env=toys.env | bed.env)
    assert f"the devices are: cpu, {other.id}" in heard.state("models/m", "waiting")["reason"]

    name = "vpu:0000:00:14.0-2"
    toys.set(name, compiling=True)
    stick = bed.plug("2")
    heard.state("models/m", "loading")
    stick.boot()
    time.sleep(1)  # for the agent to see it booted
    toys.set(name)
    heard.wait(RESULTS, 10)
    assert states(heard) == {"cpu": "ready", name: "ready", other.id: "ready"}
    assert len(toys.loads(name)) == 1

    stick.unplug()
    heard.state("models/m", "waiting")
    eventually(lambda: name not in states(heard))
    bed.plug("2")
    heard.state("models/m", "ready")
    heard.more(RESULTS, 3)
    assert {result["device"] for result in heard.all(RESULTS)} == {name}
    assert toys.loads(other.id) == []


def test_auto_moves_to_a_stick_that_is_plugged_in_and_back(start, heard, toys, bed):
    agent = start(models={"m": toys.model("auto")}, env=toys.env | bed.env)
    assert heard.wait(RESULTS)[0]["device"] == "cpu"
    on_cpu = agent.worker()
    stick = bed.plug("2")
    eventually(lambda: heard.more(RESULTS)[-1]["device"] == stick.id)
    eventually(lambda: not on_cpu.is_running())
    assert [m["state"] for m in heard.all("models/m")][-2:] == ["ready", "ready"]
    stick.unplug()
    eventually(lambda: heard.more(RESULTS)[-1]["device"] == "cpu")


def test_a_stick_that_another_program_has_is_left_alone_until_it_is_free(start, heard, toys, bed):
    stick = bed.plug("2")
    stick.boot()
    start(models={"m": toys.model("vpu")}, env=toys.env | bed.env)
    assert stick.id in heard.state("models/m", "waiting")["reason"]
    eventually(lambda: states(heard).get(stick.id) == "in_use")
    stick.reset()
    assert heard.wait(RESULTS)[0]["device"] == stick.id


def test_a_stick_waits_for_another_s_boot_but_not_for_its_compile(start, heard, toys, bed):
    slow = bed.plug("2")
    toys.set(slow.id, compiling=True)
    start(models={"n": toys.model(slow.id), "m": toys.model("vpu:1-3")}, env=toys.env | bed.env)
    eventually(lambda: "compiling" in (heard.state("models/n", "loading")["reason"] or ""))
    quick = bed.plug("3")
    heard.state("models/m", "loading")
    time.sleep(1.5)
    assert toys.loads(quick.id) == []
    slow.boot()
    assert heard.wait(RESULTS)[0]["device"] == quick.id
    assert toys.loads(slow.id) == []


def test_a_once_run_ends_when_its_only_stick_is_unplugged(start, heard, toys, bed):
    stick = bed.plug("2")
    toys.set(stick.id, seconds=0.3)
    agent = start("--once", models={"m": toys.model(stick.id)}, env=toys.env | bed.env)
    heard.wait(RESULTS)
    stick.unplug()
    assert agent.process.wait(40) == 2
    assert f"falconet: model m: {stick.id} is not present" in agent.log


def test_a_stick_that_refused_the_model_gets_another_chance_when_replugged(start, heard, toys, bed):
    stick = bed.plug("2")
    toys.set(stick.id, refuses="out of memory")
    start(models={"m": toys.model("vpu")}, env=toys.env | bed.env)
    heard.state("models/m", "failed")
    time.sleep(RETURN_SECONDS)
    stick.unplug()
    heard.state("models/m", "waiting")
    toys.set(stick.id)
    bed.plug("2")
    assert heard.wait(RESULTS)


def test_sticks_are_listed_with_the_reason_until_the_real_plugin_is_there(tmp_path, bed):
    first, second = bed.plug("2"), bed.plug("3.4")

    def listed(*flags):
        return {
            d["id"]: d
            for d in json.loads(falconet("devices", "--json", *flags, env=bed.env).stdout)
        }

    assert listed()[first.id]["state"] == "unusable"
    assert "drivers install myriad" in listed()[first.id]["reason"]
    config = tmp_path / "c.yaml"
    config.write_text(
        f"drivers:\n  myriad: {{backend: openvino, python: {sdk_python('myriad')}}}\n"
    )
    stick = listed("-c", config)[second.id]
    assert (stick["state"], stick["backends"], stick["drivers"]) == (
        "ready",
        ["openvino"],
        ["myriad"],
    )
    assert {"vpu:1-3.4", "MYRIAD.1.3.4-ma2480"} <= set(stick["aliases"])


def test_two_versions_of_one_backend_side_by_side(start, heard, colours):
    drivers = {"myriad": {"backend": "openvino", "python": sdk_python("myriad")}}
    models = {"m": colours | {"backend": "myriad"}, "n": colours | {"backend": "openvino"}}
    start(models=models, drivers=drivers)
    assert heard.state("models/m", "ready")["backend_version"].startswith("2021.4")
    assert not heard.state("models/n", "ready")["backend_version"].startswith("2021")
    for name in models:
        result = heard.wait(f"results/cam/{name}")[0]
        assert (result["backend"], result["classes"][0]["class_id"]) == (
            "openvino",
            result["frame"] % 3,
        )


def test_a_hung_or_missing_sdk_hides_only_its_own_devices(start, heard, toys):
    toys.set("gpu:a")
    drivers = {
        "hung": {"backend": "toy", "env": {"TOY_PROBE_SECONDS": 600}},
        "gone": {"backend": "openvino", "python": "/no/python"},
    }
    agent = start(models={"m": toys.model("gpu:a")}, drivers=drivers, env=toys.env)
    assert heard.wait(RESULTS)[0]["device"] == "gpu:a"
    eventually(lambda: states(heard) == {"cpu": "ready", "gpu:a": "ready"})
    assert "/no/python" in agent.log


def test_python_callers_get_the_ids(toys):
    toys.set("npu:n")
    code = "import falconet_drivers, sys; print(falconet_drivers.device_ids(), 'openvino' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], env=toys.env, capture_output=True, text=True
    )
    assert done.stdout == "['cpu', 'npu:n'] False\n"


@pytest.mark.parametrize("compiling", ["busy", "idle"])
def test_a_long_compile_is_not_a_hang_but_a_silent_load_is(own, toys, compiling):
    toys.set("gpu:a", compiling=compiling)
    rig = own(WorkerUnderTest(BackendEnvironment("toy", "toy", env=toys.env)))
    rig.probe()
    load = {
        "op": "load",
        "model": 0,
        "path": "",
        "format": "onnx",
        "device": "gpu:a",
        "options": {},
    }
    rig.loop.call_later(3, toys.set, "gpu:a")
    request = rig.worker.request(load, 1, while_busy=True)
    if compiling == "busy":
        assert rig.loop.run_until_complete(request)["version"] == "1.0"
    else:
        with pytest.raises(WorkerError, match="hung"):
            rig.loop.run_until_complete(request)


def probe(driver, *devices, error=None):
    return ProbeResult(driver, driver, "1", ["onnx"], devices, error)


@pytest.mark.parametrize(
    ("bus", "probes", "expected"),
    [
        (
            None,
            [probe("a", DeviceInfo("gpu:1", reason="no CUDA")), probe("b", DeviceInfo("gpu:1"))],
            ("ready", None),
        ),
        (None, [probe("a", DeviceInfo("gpu:1", reason="no CUDA"))], ("unusable", "no CUDA")),
        (
            "no permission",
            [probe("a", DeviceInfo("gpu:1", reason="failed"))],
            ("unusable", "no permission"),
        ),
        (None, [probe("a", DeviceInfo("gpu:1", reason="busy", in_use=True))], ("in_use", "busy")),
        (None, [probe("a", error="crashed")], ("unusable", "a: crashed")),
    ],
)
def test_which_report_decides_a_devices_state(bus, probes, expected):
    (device,) = merge([DeviceInfo("gpu:1", reason=bus)], probes)
    assert (device.state, device.reason and device.reason.split("; ")[-1]) == expected


def test_a_card_takes_the_id_that_its_sdk_knows():
    sdk = probe(
        "popart", DeviceInfo("ipu:S-0", replaces="ipu:0000:01:00.0"), DeviceInfo("vpu:unplugged")
    )
    (device,) = merge([DeviceInfo("ipu:0000:01:00.0")], [sdk])
    assert (device.id, device.aliases) == ("ipu:S-0", ("ipu:0000:01:00.0",))


def test_ipus_through_their_partition_s_faults(start, heard, colours, tmp_path):
    ipus = Ipus(tmp_path, count=2)
    model = colours | {"backend": None, "devices": "ipu", "fallback": "cpu"}
    start(models={"m": model}, drivers={"pod": {"backend": "popart", "env": ipus.env}})
    eventually(lambda: heard.state("models/m", "ready")["devices"] == sorted(ipus.ids))
    ipus.fail(ipus.ids[0], "IPU_RESET")
    ipus.fail(ipus.ids[1], "unrecoverable")

    def recovered():
        latest = heard.all("models/m")[-1]
        return "quarantined" in (latest["reason"] or "") and latest["devices"] == ipus.ids[:1]

    eventually(lambda: recovered() and heard.all("stats")[-1]["models"]["m"]["restarts"] == 2)
    last = heard.more(RESULTS, 5)[-1]
    assert (last["device"], last["backend"]) == (ipus.ids[0], "popart")
    assert last["classes"][0]["class_id"] == last["frame"] % 3


def test_an_sdk_that_sees_no_ipu_says_why_and_invents_none(colours, clip, tmp_path):
    ipus = Ipus(tmp_path)
    ipus.present([])
    config = tmp_path / "c.yaml"
    config.write_text(json.dumps({"drivers": {"pod": {"backend": "popart", "env": ipus.env}}}))
    done = falconet("infer", colours["source"], clip, "-c", config, "-d", "ipu")
    assert "ipu is not present; the devices are: cpu, ipu:model; pod: " in done.stderr
