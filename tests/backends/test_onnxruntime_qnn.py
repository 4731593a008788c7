"""The QNN provider, on Qualcomm's emulator. A board is a stand-in around that emulator."""

import json
import shutil
from types import MappingProxyType

import numpy as np
import pytest
import yaml

from falconet.environments.environment import BackendEnvironment
from falconet.errors import InferenceError, WorkerError
from falconet_drivers.backends.base import LoadRequest
from falconet_drivers.backends.onnxruntime.fixed_shapes import dimension_overrides
from rig import ROOT, eventually, graphs
from rig.agents import falconet, json_lines, write_config
from rig.conformance import KERNEL, PICTURE, Conformance, conv_reference, onnx_model
from rig.pages import blocks
from rig.workers import WorkerUnderTest, sdk_python
from stand_ins.qualcomm import QualcommBoard

EMULATOR, RESULTS = "npu:emulator", "results/cam/m"
node = graphs.node


def qnn_driver(env=None):
    return BackendEnvironment("qnn", "onnxruntime", sdk_python("qnn"), env=env or {})


def drivers(env=None):
    """The section of a config."""
    return {"qnn": {"backend": "onnxruntime", "python": sdk_python("qnn"), "env": env or {}}}


def unary_model(path, operator, shape):
    ports = ("float32", shape)
    return graphs.save(path, [node(operator, ["x"], ["y"])], {"x": ports}, {"y": ports})


def quantized_model(path, dtype):
    """The `conv` model in QDQ form, with ports of this type."""
    nodes = [
        node("QuantizeLinear", ["x", "x_scale", "zero"], ["x_8"]),
        node("DequantizeLinear", ["x_8", "x_scale", "zero"], ["x_real"]),
        node("DequantizeLinear", ["kernel_8", "kernel_scale", "middle"], ["kernel"]),
        node("Conv", ["x_real", "kernel"], ["sums"]),
        node("QuantizeLinear", ["sums", "y_scale", "zero"], ["y_8"]),
        node("DequantizeLinear", ["y_8", "y_scale", "zero"], ["y"]),
    ]
    given, made = "x", "y"
    if dtype == "uint8":
        nodes, given, made = nodes[1:-1], "x_8", "y_8"
    step = np.abs(KERNEL).max() / 127
    constants = {
        **{"x_scale": np.float32(1 / 255), "y_scale": np.float32(4 / 255), "kernel_scale": step},
        **{"zero": np.uint8(0), "middle": np.uint8(128)},
        "kernel_8": np.uint8(np.rint(KERNEL / step) + 128),
    }
    ports = {given: (dtype, [1, 3, 16, 16])}, {made: (dtype, [1, 4, 14, 14])}
    return graphs.save(path, nodes, *ports, constants)


@pytest.fixture
def colours(tmp_path):
    """As in conftest.py, with no operator that the NPU lacks."""
    nodes = [node("ReduceMean", ["picture"], ["logits"], axes=[2, 3], keepdims=0)]
    ports = {"picture": ("float32", [1, 3, 8, 8])}, {"logits": ("float32", [1, 3])}
    source = graphs.save(tmp_path / "colours.onnx", nodes, *ports)
    return {"source": source, "labels": graphs.COLOURS}


@pytest.mark.parametrize(
    ("shape", "size", "expected"),
    [
        ([1, 3, 4, 4], None, {}),
        (["n", "h", "w", 3], (12, 8), {"n": 1, "h": 8, "w": 12}),
        ([1, 3, "side", "side"], (8, 8), {"side": 8}),
        ([1, 3, "side", "side"], (12, 8), "without names of their own"),
        ([None, 3, 4, 4], None, "without names of their own"),
        ([1, 3, "h", "w"], None, "give the model a `size`"),
    ],
)
def test_free_dimensions_get_one_value_each(tmp_path, shape, size, expected):
    path = unary_model(tmp_path / "m.onnx", "Relu", shape)
    request = LoadRequest(str(path), "onnx", EMULATOR, size=size)
    if isinstance(expected, dict):
        assert dimension_overrides(request) == expected
    else:
        with pytest.raises(ValueError, match=expected):
            dimension_overrides(request)


@pytest.mark.sdk
class TestEmulator(Conformance):
    device = EMULATOR
    options = MappingProxyType({"htp_performance_mode": "burst"})
    tolerance = 5e-3  # float16
    exact_rtol = 1e-6  # the conversion from float16 sets the last bit

    @pytest.fixture(scope="class")
    @classmethod
    def driver(cls):
        return qnn_driver()

    def test_it_is_not_the_cpu_that_computes(self, worker, load):
        (found,) = worker.infer(load("conv"), x=PICTURE).values()
        # The conversion from float16 sets the last bit.
        np.testing.assert_allclose(found, np.float16(found).astype(float), rtol=1e-6)

    @pytest.mark.parametrize("chip", ["SM8550", "QCS6490", "QCS9075"])
    @pytest.mark.parametrize("dtype", ["float32", "uint8"])
    def test_a_quantised_model(self, worker, tmp_path, chip, dtype):
        path = quantized_model(tmp_path / "m.onnx", dtype)
        for _ in ("compiled", "cached"):
            loaded = worker.load(path, EMULATOR, {"soc_model": chip}, cache=str(tmp_path))
            (found,) = worker.infer(loaded, **{loaded["inputs"][0]["name"]: PICTURE}).values()
            np.testing.assert_allclose(found, conv_reference(PICTURE), atol=0.04)

    def test_a_chip_without_float_arithmetic_refuses_a_float_model(self, worker, tmp_path):
        with pytest.raises(InferenceError, match="quantise"):
            worker.load(onnx_model("conv", tmp_path), EMULATOR, {"soc_model": "QCS6490"})

    def test_an_operator_that_the_npu_lacks_is_named(self, worker, tmp_path):
        nodes = [node("Relu", ["x"], ["positive"]), node("Acosh", ["positive"], ["y"])]
        ports = ("float32", [1, 4])
        path = graphs.save(tmp_path / "m.onnx", nodes, {"x": ports}, {"y": ports})
        with pytest.raises(InferenceError, match="would leave Acosh to CPUExecutionProvider"):
            worker.load(path, EMULATOR, cache=str(tmp_path / "compiled"))
        assert not [file for file in (tmp_path / "compiled").glob("*/**/*") if file.is_file()]

    def test_weights_that_are_listed_as_inputs(self, worker, tmp_path):
        ports, scalar = ("float32", [1, 4]), ("float32", [])
        inputs, weights = {"x": ports, "low": scalar}, {"low": np.float32(0)}
        nodes = [node("Clip", ["x", "low"], ["y"])]
        path = graphs.save(tmp_path / "m.onnx", nodes, inputs, {"y": ports}, weights)
        for _ in ("compiled", "cached"):
            loaded = worker.load(path, EMULATOR, cache=str(tmp_path))
            found = worker.infer(loaded, x=np.float32([[-2, -1, 1, 2]]))["y"]
            np.testing.assert_allclose(found, [[0, 0, 1, 2]], atol=1e-3)
        assert list(tmp_path.rglob("context-v1-*"))

    def test_the_cached_context_is_what_runs_unless_it_is_damaged(self, worker, tmp_path):
        def load():
            return worker.load(path, EMULATOR, cache=str(cache), hash="same", size=[16, 16])

        path, cache = onnx_model("free", tmp_path), tmp_path / "compiled"
        load()
        (file,) = cache.glob("*/qnn-2.7.0-SM8550/context-v1-*.onnx")
        unary_model(path, "Neg", [1, 3, 16, 16])  # shows whether a load has read the model again
        self.assert_convolves(worker, load(), PICTURE)

        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
        np.testing.assert_allclose(worker.infer(load(), x=PICTURE)["y"], -PICTURE, atol=1e-3)
        assert not file.exists()
        assert len(list(file.parent.iterdir())) == 1

    def test_a_full_disk_only_prevents_caching(self, own, tmp_path):
        python = tmp_path / "python"
        python.write_text(f'#!/bin/sh\nexec prlimit --fsize=0 "{sdk_python("qnn")}" "$@"\n')
        python.chmod(0o755)
        worker = own(WorkerUnderTest(BackendEnvironment("qnn", "onnxruntime", python)))
        loaded = worker.load(onnx_model("conv", tmp_path), EMULATOR, cache=str(tmp_path / "cache"))
        assert loaded["inputs"]
        assert not [file for file in (tmp_path / "cache").glob("*/**/*") if file.is_file()]


@pytest.mark.sdk
class TestCommands:
    @pytest.mark.parametrize(("name", "device"), [("auto", "cpu"), (EMULATOR, EMULATOR)])
    def test_only_its_own_name_selects_the_emulator(self, tmp_path, colours, clip, name, device):
        models, cameras = {"m": colours | {"devices": [name]}}, {"cam": {"url": clip}}
        config = write_config(tmp_path, models, cameras, drivers=drivers())
        results = json_lines(falconet("run", "-c", config, "--once", "--jsonl", "-").stdout)
        found = [(result["device"], result["classes"][0]["class_id"]) for result in results]
        assert found == [(device, n % 3) for n in range(30)]

    def test_bench(self, tmp_path, colours):
        config = write_config(tmp_path, {}, {}, drivers=drivers())
        command = ["bench", colours["source"], "-c", config, "-b", "qnn", "-r", 3, "--json"]
        (row,) = json.loads(falconet(*command, "-d", EMULATOR).stdout)
        assert (row["device"], row["count"], row["error"]) == (EMULATOR, 3, None)
        done = falconet(*command, "-d", "npu")
        assert done.returncode == 2
        assert "npu is not present" in done.stderr


@pytest.mark.sdk
class TestBoard:
    @pytest.fixture
    def board(self, own):
        board = own(QualcommBoard())
        board.dsp("cdsp")
        board.dsp("cdsp1")
        return board

    def test_each_model_gets_its_own_npu_and_the_wheels_libraries(self, board, own, tmp_path):
        env = board.plugin_env() | {"DSP_LIBRARY_PATH": "/usr/lib/rfsa/adsp"}
        worker, path = own(WorkerUnderTest(qnn_driver(env))), onnx_model("conv", tmp_path)
        assert [each["id"] for each in worker.probe()["devices"]] == [
            "cpu",
            "npu:cdsp",
            "npu:cdsp1",
        ]
        for device in ("npu:cdsp1", "npu:cdsp"):
            worker.load(path, device)
        assert [options["device_id"] for options in board.sessions] == ["1", "0"]
        with pytest.raises(InferenceError, match="soc_model is only for npu:emulator"):
            worker.load(path, "npu:cdsp", {"soc_model": "QCS6490"})
        with pytest.raises(WorkerError, match="npu:emulator is not there"):
            worker.load(path, EMULATOR)

    @pytest.mark.parametrize(
        ("fault", "message"),
        [
            (lambda board: board.refuse("cdsp"), "falconet doctor.*QNN SetupBackend failed"),
            (lambda board: board.dsp("cdsp", "crashed"), "its processor is crashed"),
        ],
    )
    def test_a_dsp_that_is_down_is_a_lost_device_and_keeps_its_cache(
        self, board, own, tmp_path, fault, message
    ):
        worker = own(WorkerUnderTest(qnn_driver(board.plugin_env())))
        path, cache = onnx_model("conv", tmp_path), tmp_path / "compiled"
        worker.load(path, "npu:cdsp", cache=str(cache))
        fault(board)
        with pytest.raises(WorkerError, match=message):
            worker.load(path, "npu:cdsp", cache=str(cache))
        assert len(list(cache.glob("*/qnn-2.7.0-QCS9075/context-v1-*.onnx"))) == 1

    def test_a_pool_fails_over_when_a_dsp_crashes_and_takes_it_back(
        self, board, start, heard, colours
    ):
        def serves(*devices):
            eventually(lambda: {r["device"] for r in heard.more(RESULTS, 20)} == set(devices), 90)

        model = colours | {"devices": ["npu"], "fallback": ["cpu"]}
        start(models={"m": model}, drivers=drivers(board.plugin_env()), env=board.env)
        serves("npu:cdsp", "npu:cdsp1")
        board.dsp("cdsp", "crashed")
        serves("npu:cdsp1")
        board.dsp("cdsp1", "crashed")
        serves("cpu")
        board.dsp("cdsp1")
        serves("npu:cdsp1")

    def test_doctor_names_the_faults_of_a_new_board(self, board, tmp_path, colours):
        env = board.plugin_env(library=False) | {"ADSP_LIBRARY_PATH": "/a:/b"}
        models = {"m": colours | {"devices": ["npu:cdsp"]}}
        config = write_config(tmp_path, models, {}, drivers=drivers(env))
        done = falconet("doctor", "-c", config, env=board.env)
        assert done.returncode
        for text in ("libcdsprpc.so", "has a colon", "fastrpc_shell_unsigned", "dma_heap/system"):
            assert text in done.stdout

    def test_an_image_without_libatomic_lists_the_npu_as_unusable(self, board, own):
        worker = own(WorkerUnderTest(qnn_driver(board.plugin_env(atomic=False))))
        _, npu, _ = worker.probe()["devices"]
        assert "libatomic.so.1" in npu["reason"]
        assert npu["fix"] == "sudo apt install libatomic1"

    def test_the_config_of_the_manual(self, board, tmp_path, data):
        (text,) = blocks(ROOT / "docs/qualcomm.md", "yaml")
        example = yaml.safe_load(text)
        shutil.copy(data / "models/FastestDet.onnx", tmp_path)
        (camera,) = example["cameras"].values()
        camera["url"] = min((data / "coco/val2017").iterdir())
        config = write_config(tmp_path, **example, drivers=drivers(board.plugin_env()))
        done = falconet("run", "-c", config, "--once", "--jsonl", "-", env=board.env)
        (result,) = json_lines(done.stdout)
        assert result["device"] == "npu:cdsp"
        assert result["detections"]
