import json

import pytest

from rig import graphs
from rig.agents import falconet, write_config
from stand_ins.ipus import Ipus

pytestmark = pytest.mark.extended


def bench(*arguments):
    done = falconet("bench", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_by_count_with_concurrency(tmp_path):
    model = graphs.colour_model(tmp_path / "m.onnx", shape=("n", 3, "h", "w"))
    flags = ["-d", "CPU", "-b", "onnxruntime", "-i", "num_of_threads|1", "--size", "30x20"]
    (row,) = bench(model, *flags, "-r", 50, "--concurrency", 3)
    assert (row["device"], row["backend"], row["error"]) == ("cpu", "onnxruntime", None)
    assert (row["count"], row["concurrency"], row["inputs"]) == (50, 3, {"picture": [1, 3, 20, 30]})
    assert 0 < row["device_p50_ms"] <= row["p50_ms"] <= row["p90_ms"] <= row["p99_ms"]
    assert min(row["load_ms"], row["first_ms"], row["per_second"]) > 0


def test_peak_memory_is_the_workers_and_any_model_will_do(tmp_path):
    ports = {"a": ("int32", ["n"]), "b": ("int32", [1])}, {"sum": ("int32", ["n"])}
    model = graphs.save(tmp_path / "m.onnx", [graphs.node("Add", ["a", "b"], ["sum"])], *ports)
    (small,) = bench(model, "-b", "onnxruntime", "-r", 1)
    (large,) = bench(model, "-b", "onnxruntime", "-t", 1e-9, "--shape", f"a={16 << 20}")
    assert (small["inputs"], large["count"]) == ({"a": [1], "b": [1]}, 1)
    assert large["peak_memory_mib"] > small["peak_memory_mib"] + 64


def test_all_are_ranked_and_failures_explained(tmp_path, colours):
    drivers = {"gone": {"backend": "openvino", "python": "/no/python"}}
    rows = bench(
        colours["source"], "-t", 0.2, "-c", write_config(tmp_path, {}, {}, drivers=drivers)
    )
    timed = [row for row in rows if not row["error"]]
    assert {row["driver"] for row in timed} == {"openvino", "onnxruntime"}
    assert rows[: len(timed)] == sorted(timed, key=lambda row: -row["per_second"])
    assert all(row["count"] / row["per_second"] >= 0.199 for row in timed)
    assert (rows[-1]["driver"], "cannot start /no/python" in rows[-1]["error"]) == ("gone", True)


def test_the_table(colours):
    done = falconet(
        "bench", colours["source"], "-d", "cpu", "-r", 3, "-i", "set_denormal_as_zero|true"
    )
    heading, row, failure = done.stdout.splitlines()
    assert heading.split()[:4] == ["DEVICE", "DRIVER", "PER", "S"]
    assert (row.split()[:2], row.split()[-1]) == (["cpu", "onnxruntime"], "3")
    assert failure.startswith("failed: cpu by openvino: unknown option")


def test_cold_leaves_the_cache_alone(colours, state_dir):
    flags = [colours["source"], "-b", "openvino", "-d", "cpu", "-r", 1]
    bench(*flags, "--cold")
    assert not list(state_dir.rglob("*.blob"))
    bench(*flags)
    assert list(state_dir.rglob("*.blob"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-d", "vpu:9-9"], "cpu"),
        (["-b", "popart"], "no driver is installed for popart"),
        (["-i", "threads"], "key|value"),
        (["--size", "8x8"], "takes only 32x32"),
        (["-r", "0"], "from 1 to"),
        (["-t", "inf"], "at most"),
    ],
)
def test_mistakes(colours, flags, message):
    done = falconet("bench", colours["source"], *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr.splitlines()[-1]


def test_a_file_that_nothing_loads(tmp_path):
    ports = {"x": ("float32", [1, 4])}, {"y": ("float32", [1, 4])}
    graphs.save(tmp_path / "m.onnx", [graphs.node("NoSuchOperator", ["x"], ["y"])], *ports)
    done = falconet("bench", tmp_path / "m.onnx", "-d", "cpu")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.count("falconet: cpu by ") == 2


def test_a_device_that_crashes_does_not_stop_the_next(tmp_path):
    ports = {"x": ("float32", [1, 4])}, {"y": ("float32", [1, 4])}
    model = graphs.save(tmp_path / "m.onnx", [graphs.node("Relu", ["x"], ["y"])], *ports)
    ipus = Ipus(tmp_path)
    broken, sound = sorted(ipus.ids)
    ipus.fail(broken, "crash")
    config = write_config(tmp_path, {}, {}, drivers={"popart": {"env": ipus.env}})
    first, last = bench(model, "-d", "ipu", "-r", 5, "-c", config)
    assert (first["device"], first["count"], last["device"]) == (sound, 5, broken)
    assert "died of signal" in last["error"]
