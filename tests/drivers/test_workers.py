"""Real workers under a real agent: crashes, hangs, and what they leave behind."""

import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from rig import eventually, graphs, need
from rig.agents import RunningAgent, falconet, has_ended, json_lines, write_config

pytestmark = pytest.mark.extended

BACKENDS = ["onnxruntime", "openvino"]


@pytest.mark.parametrize(
    ("sign", "reason"),
    [(signal.SIGSEGV, "Segmentation fault"), (signal.SIGKILL, "Killed"), (signal.SIGSTOP, "hung")],
)
def test_a_lost_worker_is_replaced_and_nothing_leaks(start, heard, sign, reason):
    agent = start()
    heard.wait("results/cam/m", 3)
    worker, descriptors = agent.worker(), agent.process.num_fds()
    worker.send_signal(sign)
    eventually(lambda: any(reason in (state["reason"] or "") for state in heard.all("models/m")))
    heard.state("models/m", "ready")
    results = heard.more("results/cam/m", 5)
    assert all(result["classes"][0]["class_id"] == result["frame"] % 3 for result in results)
    assert not worker.is_running()
    assert heard.more("stats")[-1]["models"]["m"]["restarts"] == 1
    eventually(
        lambda: agent.process.num_fds() <= descriptors + 1
    )  # the looping file comes and goes


def test_no_child_outlives_a_killed_agent_and_memory_has_no_name(tmp_path, own, colours, clip):
    agent = own(RunningAgent(write_config(tmp_path, {"m": colours}, {"cam": {"url": clip}})))
    agent.logged("model is ready")
    children = agent.process.children(recursive=True)
    assert len(children) == 3  # the worker, the pipeline and the embedded broker
    shared = Path(f"/proc/{agent.worker().pid}/maps").read_text()
    assert "/memfd:falconet-tensors (deleted)" in shared
    assert "/dev/shm" not in shared
    for child in children:
        child.suspend()  # so that none can notice a closed socket and leave by itself
    agent.process.kill()
    eventually(lambda: all(map(has_ended, children)), seconds=5)


def test_a_tiny_dev_shm_is_enough(tmp_path, clip):
    script = 'mount -t tmpfs -o size=64k tmpfs /dev/shm && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    need(subprocess.run([*prefix, "true"]).returncode == 0, "needs to make a mount namespace")
    large = graphs.colour_model(tmp_path / "large.onnx", (1, 3, 640, 640))
    assert len(json_lines(falconet("infer", large, clip, "--json", prefix=prefix).stdout)) == 30


@pytest.mark.parametrize("backend", BACKENDS)
def test_threads_stay_on_the_cores_that_they_were_given(start, heard, colours, backend):
    core = max(os.sched_getaffinity(0))
    agent = start(models={"m": colours | {"backend": backend}}, prefix=["taskset", "-c", str(core)])
    heard.wait("results/cam/m", 3)
    assert all(os.sched_getaffinity(thread.id) == {core} for thread in agent.worker().threads())


@pytest.mark.parametrize("backend", BACKENDS)
def test_idle_threads_do_not_spin(start, heard, clip, tmp_path, backend):
    source = graphs.colour_model(tmp_path / "m.onnx", extra_matmuls=1)
    model = {"source": source, "backend": backend, "options": "num_of_threads|2"}
    agent = start(models={"m": model}, cameras={"cam": {"url": clip, "fps": 5}})
    heard.wait("results/cam/m", 3)
    worker, idle = agent.worker(), 0
    for _ in range(8):
        heard.more("results/cam/m")
        before = cpu_seconds(worker)
        time.sleep(0.05)
        idle += cpu_seconds(worker) - before < 0.002
    assert idle >= 6


def cpu_seconds(process: psutil.Process):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_telemetry_and_no_sdk_in_the_agent(
    start, heard, colours, tmp_path, monkeypatch, backend
):
    """Both vendors store a client ID in the home folder when they report, and keep quiet in CI."""
    for name in ("CI", "ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    (home := tmp_path / "home").mkdir()
    agent = start(models={"m": colours | {"backend": backend}}, env={"HOME": str(home)})
    heard.wait("results/cam/m", 3)
    assert list(home.iterdir()) == []
    assert agent.worker().net_connections("inet") == []
    assert f"/{backend}/" in Path(f"/proc/{agent.worker().pid}/maps").read_text()
    assert f"/{backend}/" not in Path(f"/proc/{agent.process.pid}/maps").read_text()


def test_a_module_in_the_working_folder_does_not_reach_the_worker(tmp_path, colours, clip):
    (tmp_path / "onnxruntime.py").write_text("raise SystemExit(9)")
    done = falconet("infer", colours["source"], clip, "-b", "onnxruntime", cwd=tmp_path)
    assert done.returncode == 0


def test_a_worker_that_always_dies_ends_a_one_shot_command_with_its_last_words(
    tmp_path, colours, clip
):
    (tmp_path / "onnxruntime.py").write_text("import os; os.write(2, b'bad firmware'); os._exit(9)")
    env = {"PYTHONPATH": str(tmp_path)}
    done = falconet("infer", colours["source"], clip, "-b", "onnxruntime", env=env)
    assert done.returncode == 2
    assert "the onnxruntime worker exited with status 9: bad firmware" in done.stderr
