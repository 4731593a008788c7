"""Pools, fallbacks and `auto`, with real workers that are really killed."""

import hashlib
import itertools
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from falconet.devices.names import kinds_in
from falconet.serving.placement import PlacementRole, Target, options_for
from falconet_drivers.backends.openvino import OpenVino
from rig import eventually, graphs, media
from rig.agents import falconet, has_ended, json_lines, write_config

pytestmark = pytest.mark.extended

RESULTS = "results/cam/m"


def used(results):
    return Counter(result["device"] for result in results)


def conditions(heard):
    return {
        p["device"]: p["state"] for p in (heard.all("models/m") or [{}])[-1].get("placements", ())
    }


def until_on(heard, device):
    eventually(lambda: heard.more(RESULTS)[-1]["device"] == device)


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return media.colour_clip(tmp_path_factory.mktemp("media") / "long.mp4", 300)


def assert_whole(results):
    found = [(r["frame"], r["classes"][0]["class_id"]) for r in results]
    assert found == [(n, n % 3) for n in range(300)]


def test_a_kind_is_a_pool_that_shares_by_speed_and_keeps_the_order(tmp_path, toys, long_clip):
    toys.set("gpu:fast", seconds=0.03)
    toys.set("gpu:slow", seconds=0.09)
    toys.set("npu:other")
    config = write_config(tmp_path, {"m": toys.model("GPU")}, {"cam": {"url": long_clip}})
    results = json_lines(
        falconet("run", "-c", config, "--once", "--jsonl", "-", env=toys.env).stdout
    )
    assert_whole(results)
    shares = used(results[100:])
    assert shares.keys() == {"gpu:fast", "gpu:slow"}
    assert 1.5 < shares["gpu:fast"] / shares["gpu:slow"] < 4


@pytest.mark.parametrize("fault", ["killed", "hung", "errs"])
def test_no_frame_of_a_once_run_is_lost_to_a_failover(start, heard, toys, long_clip, fault):
    toys.set("gpu:a", seconds=0.01)
    model = toys.model("gpu:a", fallback=["cpu"])
    agent = start("--once", models={"m": model}, cameras={"cam": {"url": long_clip}}, env=toys.env)
    eventually(lambda: conditions(heard) == {"gpu:a": "ready", "cpu": "ready"})
    heard.more(RESULTS, 5)
    worker = toys.worker("gpu:a")
    toys.set("gpu:a", **({"errs": "bad tensor"} if fault == "errs" else {"compiling": True}))
    if fault != "errs":
        worker.kill() if fault == "killed" else worker.suspend()
    assert agent.process.wait(60) == 0
    results = heard.wait(RESULTS, 300)
    assert_whole(results)
    assert (results[0]["device"], "cpu" in used(results)) == ("gpu:a", True)


def test_the_fallback_serves_only_while_the_whole_pool_is_down(start, heard, toys):
    for name in ("gpu:a", "gpu:b"):
        toys.set(name, compiling=True)
    start(models={"m": toys.model("gpu:a", "gpu:b", fallback=["cpu"])}, env=toys.env)
    eventually(lambda: conditions(heard).get("cpu") == "ready")
    assert "compiling for gpu:a" in heard.state("models/m", "loading")["reason"]
    for name in ("gpu:a", "gpu:b"):
        toys.set(name)
    eventually(lambda: used(heard.all(RESULTS)).keys() == {"gpu:a", "gpu:b"})

    for name, heir in (("gpu:a", "gpu:b"), ("gpu:b", "cpu")):
        assert "cpu" not in used(heard.all(RESULTS))
        toys.set(name, compiling=True)
        toys.worker(name).kill()
        eventually(lambda: heard.all("models/m")[-1]["devices"] == [heir])  # noqa: B023
        assert used(heard.more(RESULTS, 10)[3:]).keys() == {heir}
    assert "fallback cpu serves" in heard.all("models/m")[-1]["reason"]

    toys.set("gpu:a")
    until_on(heard, "gpu:a")
    assert used(heard.more(RESULTS, 10)[3:]).keys() == {"gpu:a"}
    assert {r["backend"] for r in heard.all(RESULTS) if r["device"] != "cpu"} == {"toy"}


def test_auto_takes_the_best_device_that_loads_the_model_and_says_why(start, heard, toys):
    toys.set("npu:n", refuses="no such operator")
    toys.set("gpu:g")
    toys.set("ipu:model")
    start(models={"m": toys.model("auto")}, env=toys.env)
    assert used(heard.wait(RESULTS, 10)).keys() == {"gpu:g"}
    reason = heard.state("models/m", "ready")["reason"]
    assert reason.startswith("auto picked gpu:g")
    assert "on npu:n: no such operator" in reason
    assert conditions(heard) == {"npu:n": "failed", "gpu:g": "ready"}


def test_a_worker_that_keeps_crashing_is_quarantined_and_then_returns(start, heard, toys):
    toys.set("gpu:a", dies="firmware assert 0x42")
    start(models={"m": toys.model("auto")}, env=toys.env)
    eventually(lambda: conditions(heard) == {"gpu:a": "quarantined", "cpu": "ready"})
    assert "firmware assert 0x42" in heard.all("models/m")[-1]["reason"]
    assert len(toys.loads("gpu:a")) in (3, 4)
    toys.set("gpu:a")
    until_on(heard, "gpu:a")
    eventually(lambda: conditions(heard) == {"gpu:a": "ready"})


@pytest.mark.parametrize(("fault", "text"), [("dies", "bad firmware"), ("errs", "bad tensor")])
def test_a_one_shot_command_gives_up_with_the_cause(toys, colours, clip, fault, text):
    toys.set("gpu:a", **{fault: text})
    done = falconet("infer", colours["source"], clip, "-d", "gpu:a", env=toys.env)
    assert (done.returncode, done.stdout) == (2, "")
    assert text in done.stderr.splitlines()[-1]


def test_a_one_shot_command_does_not_go_on_without_a_listed_device(colours, clip):
    done = falconet("infer", colours["source"], clip, "-d", "cpu", "-d", "vpu:1-2")
    assert (done.returncode, done.stdout) == (2, "")
    assert "vpu:1-2 is not present; the devices are: cpu" in done.stderr


def test_an_exclusive_device_has_one_worker_for_all_its_models(start, heard, toys):
    toys.set("ipu:x-0")
    models = {name: toys.model("ipu:x-0") for name in ("m", "n")}
    start(models=models | {"misfit": toys.model("ipu", family="detr")}, env=toys.env)
    heard.state("models/misfit", "failed")
    for _ in range(2):
        assert heard.more(RESULTS, 3)
        assert heard.more("results/cam/n", 3)
        worker = toys.worker("ipu:x-0")
        assert [pid for pid, _ in toys.loads("ipu:x-0")].count(worker.pid) >= 2
        worker.kill()
        eventually(lambda: toys.loads("ipu:x-0")[-1][0] != worker.pid)  # noqa: B023
    assert not any("held by another" in (m["reason"] or "") for m in heard.all("models/m"))


@pytest.mark.parametrize("device", ["gpu:a", "ipu:x-0"])
def test_a_leaking_worker_is_replaced(start, heard, toys, device):
    toys.set(device, leaks=True)
    agent = start(models={"m": toys.model(device)}, agent={"leak_limit_mb": 10}, env=toys.env)
    heard.wait(RESULTS)
    first = toys.worker(device)
    toys.set(device, leaks=True, compiling=True)
    agent.logged("worker leaks memory")
    if device == "gpu:a":  # the old worker serves for as long as the new one takes
        heard.more(RESULTS, 10)
        assert first.is_running()
    toys.set(device)
    eventually(lambda: has_ended(first))
    heard.more(RESULTS, 5)
    assert len(toys.loads(device)) == 2
    states = [message["state"] for message in heard.all("models/m")]
    gaps = set(itertools.dropwhile(lambda state: state != "ready", states)) - {"ready"}
    assert gaps == (set() if device == "gpu:a" else {"loading"})


@pytest.mark.parametrize("pipelines", [1, 2])
def test_cameras_share_a_device_by_priority_whatever_their_models(
    start, heard, toys, clip, pipelines
):
    toys.set("ipu:x-0", seconds=0.06)
    cameras = {
        "cam": {"url": clip, "models": "m", "priority": 3},
        "greedy": {"url": clip, "models": ["m", "n"]},
    }
    models = {name: toys.model("ipu") for name in "mn"}
    start(models=models, cameras=cameras, env=toys.env, agent={"pipelines": pipelines})
    heard.wait(RESULTS)
    heard.wait("results/greedy/m")
    heard.wait("results/greedy/n")
    before = len(heard.all("results/greedy/m") + heard.all("results/greedy/n"))
    heard.more(RESULTS, 45)
    after = len(heard.all("results/greedy/m") + heard.all("results/greedy/n"))
    assert after - before == pytest.approx(15, abs=3)


def test_the_compile_cache_is_by_model_device_and_not_by_run(
    tmp_path, toys, colours, clip, state_dir
):
    toys.set("gpu:a")
    toys.set("gpu:b")
    other = tmp_path / "other.onnx"
    other.write_bytes(colours["source"].read_bytes() + b"\x28\x02")  # model_version: 2
    for source, devices in (
        (colours["source"], "gpu"),
        (colours["source"], "gpu:a"),
        (other, "gpu:a"),
    ):
        falconet("infer", source, clip, "-d", devices, env=toys.env)
    first, again, changed = (cache for _, cache in toys.loads("gpu:a"))
    assert first == again
    assert len({first, changed, toys.loads("gpu:b")[0][1]}) == 3
    assert first.startswith(f"{state_dir}/compiled/v1/")


def test_a_model_that_kills_a_shared_worker_is_the_only_one_quarantined(
    start, heard, toys, colours, tmp_path
):
    toys.set("ipu:x-0")
    poison = shutil.copy(colours["source"], tmp_path / "poison.onnx")
    start(models={"m": toys.model("ipu"), "bad": toys.model("ipu", source=poison)}, env=toys.env)
    eventually(lambda: "quarantined" in (heard.state("models/bad", "failed")["reason"]))
    assert heard.more(RESULTS, 75)
    assert not any("quarantined" in (message["reason"] or "") for message in heard.all("models/m"))


def test_a_one_shot_command_ends_although_its_devices_fail_in_turns(toys, colours, clip):
    toys.set("gpu:a", dies="no")
    toys.set("gpu:b", dies="no")
    assert falconet("infer", colours["source"], clip, "-d", "gpu", env=toys.env).returncode == 2
    assert len(toys.loads("gpu:a")) == len(toys.loads("gpu:b")) == 3


@pytest.mark.parametrize("pinned", [True, False])
def test_a_file_that_changes_never_runs_under_the_old_hash(start, heard, colours, tmp_path, pinned):
    source = shutil.copy(colours["source"], tmp_path / "m.onnx")
    old = hashlib.sha256(source.read_bytes()).hexdigest()
    agent = start(models={"m": colours | {"source": source, "sha256": old if pinned else None}})
    heard.wait(RESULTS)
    graphs.constant_model(source, {"y": np.array([[0, 0, 9]])})
    agent.worker().kill()
    new = hashlib.sha256(source.read_bytes()).hexdigest()
    if pinned:
        eventually(lambda: f"has the sha256 {new}" in heard.state("models/m", "failed")["reason"])
        shutil.copy(colours["source"], source)
    else:
        eventually(lambda: heard.state("models/m", "ready")["sha256"] == new)
    answers = {result["classes"][0]["label"] for result in heard.more(RESULTS, 15)}
    assert answers == ({"red", "green", "blue"} if pinned else {"blue"})


def test_a_fallback_is_not_bound_by_what_is_meant_for_the_pool(start, heard, colours):
    stick = {"backend": "openvino", "options": "enable_vpu_fast_compile|true precision|float16"}
    ipu = {"backend": "popart", "options": {"precision": "FP16"}}
    models = {"m": stick | {"devices": "vpu"}, "n": ipu | {"devices": "ipu"}}
    start(models={name: colours | model | {"fallback": "cpu"} for name, model in models.items()})
    assert heard.wait(RESULTS)[0]["device"] == heard.wait("results/cam/n")[0]["device"] == "cpu"


@pytest.mark.parametrize(
    ("kind", "role", "listed", "keys"),
    [
        ("vpu", PlacementRole.POOL, ["vpu:1-2", "CPU"], {"enable_vpu_fast_compile", "precision"}),
        ("cpu", PlacementRole.FALLBACK, ["vpu:1-2", "CPU"], {"num_of_threads"}),
        ("cpu", PlacementRole.AUTO, ["auto"], {"num_of_threads", "precision"}),
        (
            "vpu",
            PlacementRole.POOL,
            ["MYRIAD.1.2-ma2480"],
            set(OpenVino.options),
        ),  # for it to refuse one
    ],
)
def test_each_device_gets_the_options_that_are_for_it(kind, role, listed, keys):
    target = Target(kind, role, SimpleNamespace(kind=kind))
    given = dict.fromkeys(OpenVino.options, "1")
    assert options_for(given, OpenVino.option_kinds, target, kinds_in(listed)).keys() == keys
