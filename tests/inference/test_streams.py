"""Several inferences at once, and batches across cameras."""

import fcntl
import itertools
import random
import termios
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import falconet
from falconet.config.model import ModelConfig
from falconet.environments.environment import BackendEnvironment
from falconet.errors import InferenceError, ModelError
from falconet.inference.channel import ClientChannel
from falconet.serving import instance_config
from falconet.serving.instance_config import initial_instance
from falconet_drivers.streams import DeviceLock
from rig import eventually, graphs, media
from rig.workers import WorkerUnderTest

COLOURS = (media.RED, media.GREEN, media.BLUE)


@pytest.fixture
def instance(monkeypatch):
    def instance(cores, kind="cpu", megabytes=1, **keys):
        monkeypatch.setattr(instance_config, "usable_cores", lambda: cores)
        file = SimpleNamespace(stat=lambda: SimpleNamespace(st_size=megabytes << 20))
        return initial_instance(ModelConfig.model_construct(**keys), kind, file)

    return instance


def test_streams_and_their_threads_share_the_cores_at_any_speed(instance):
    for cores in range(1, 65):
        found = [instance(cores).for_speed(seconds) for seconds in (0.001, 0.15, 0.35, 60)]
        assert all(cores / 2 < one.streams * one.threads <= cores for one in found), cores
        streams = [one.streams for one in found]
        assert streams == sorted(streams, reverse=True), cores
        assert streams[0] == cores if cores <= 8 else 4 <= streams[0] <= 8
        assert streams[-1] == 1


@pytest.mark.parametrize(("cores", "streams"), [(8, 2), (2, 4)])
def test_streams_from_the_config_are_kept_however_slow_the_model(instance, cores, streams):
    found = instance(cores, streams=streams).for_speed(60)
    assert (found.streams, found.threads) == (streams, max(1, cores // streams))


@pytest.mark.parametrize(
    "case", [{"megabytes": 40}, {"options": {"NUM_OF_THREADS": "2"}}, {"kind": "gpu"}]
)
def test_one_stream_and_the_backend_s_own_threads(instance, case):
    found = instance(8, **case)
    assert (found.streams, found.threads) == (1, None)


def test_the_device_admits_one_model_at_a_time_and_starves_none():
    lock, inside, clashes, stop = DeviceLock(), [], [], threading.Event()
    together = threading.Barrier(2)

    def hold(owner, meanwhile=lambda: None):
        lock.acquire(owner)
        inside.append(owner)
        meanwhile()
        clashes.extend(set(inside) - {owner})
        inside.remove(owner)
        lock.release()

    def keep_busy():
        while not stop.is_set():
            hold("busy", lambda: stop.wait(0.001))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(hold, "aa", [lambda: together.wait(30)] * 2))
        busy = [threads.submit(keep_busy) for _ in range(3)]
        try:
            for _ in range(20):
                eventually(lambda: "busy" in inside)
                threads.submit(hold, "other").result(30)
        finally:
            stop.set()
    assert ([job.result() for job in busy], clashes) == ([None] * 3, [])


def test_the_waiting_streams_of_a_model_share_its_turn():
    lock, entered, together = DeviceLock(), [], threading.Barrier(3)

    def hold(owner):
        lock.acquire(owner)
        try:
            entered.append(owner)
            together.wait(30)
        finally:
            lock.release()

    lock.acquire("first")
    with ThreadPoolExecutor(6) as threads:
        jobs = []
        try:
            for owner in "ababab":
                jobs.append(threads.submit(hold, owner))
                eventually(lambda: sum(map(len, list(lock._waiting.values()))) == len(jobs))
        finally:
            lock.release()
    assert ([job.result() for job in jobs], "".join(entered)) == ([None] * 6, "aaabbb")


def free_batch(path, outputs_follow=True):
    nodes = [
        graphs.node("ReduceMean", ["picture"], ["means"], axes=[2, 3], keepdims=0),
        graphs.node("Reshape", ["means", "shape"], ["logits"]),
    ]
    ports = {"picture": ("float32", ("n", 3, 32, 32))}, {"logits": ("float32", ("n", 3))}
    return graphs.save(path, nodes, *ports, {"shape": np.int64([-1 if outputs_follow else 1, 3])})


def test_waiting_requests_of_one_layout_become_a_batch_and_an_error_fails_only_its_request(
    tmp_path,
):
    """The worker is stopped while the requests arrive, so all of them are waiting together."""

    def infer(channel, level, side):
        (arrays,) = channel.inputs((("picture", np.dtype("float32"), (1, 3, side, side)),))
        arrays["picture"][...] = level
        try:
            (outputs,), seconds = channel.infer()
        except InferenceError:
            return None, None
        return outputs["logits"][0, 0], seconds

    host = WorkerUnderTest(BackendEnvironment("onnxruntime", "onnxruntime"))
    with closing(SimpleNamespace(close=host.stop)), ThreadPoolExecutor(9) as threads:
        model = host.load(free_batch(tmp_path / "m.onnx"), batch=4)["model"]
        channels = [ClientChannel(host.worker.accept, model, lambda _: 60) for _ in range(9)]
        for channel in channels:
            infer(channel, 0, 32)
        (process := psutil.Process(host.worker.pid)).suspend()
        eventually(lambda: all(is_stopped(thread.id) for thread in process.threads()))
        jobs = []
        for level, channel in enumerate(channels):
            jobs.append(threads.submit(infer, channel, level, 8 if level == 5 else 32))
            eventually(partial(has_sent, channel))
        process.resume()
        levels, seconds = zip(*(job.result() for job in jobs), strict=True)
        for channel in channels:
            channel.close()
    assert levels == (0, 1, 2, 3, 4, None, 6, 7, 8)
    # The requests of one batch share its time.
    assert [len(list(same)) for _, same in itertools.groupby(filter(None, seconds))] == [4, 3, 1]


def has_sent(channel):
    return any(fcntl.ioctl(channel._socket, termios.TIOCOUTQ, bytes(4)))


def is_stopped(thread):
    return psutil.Process(thread).status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_each_caller_gets_its_own_results_from_shared_streams_and_batches(tmp_path, backend):
    def call(number):
        colours = random.Random(number).choices(range(3), k=30)
        results = [model.predict(media.flat(COLOURS[colour][::-1])) for colour in colours]
        return [result["classes"][0]["class_id"] for result in results] == colours

    file = free_batch(tmp_path / "m.onnx")
    with (
        falconet.load(file, "cpu", backend=backend, streams=2, batch=4) as model,
        ThreadPoolExecutor(12) as threads,
    ):
        assert all(threads.map(call, range(12)))


def test_a_batch_is_refused_for_a_model_that_only_says_that_it_takes_one(tmp_path):
    file = free_batch(tmp_path / "m.onnx", outputs_follow=False)
    with pytest.raises(ModelError, match="takes one input at a time"):
        falconet.load(file, "cpu", backend="onnxruntime", batch=2)
