"""Removing channel shuffles must change no output, and must leave other graphs alone."""

import numpy as np
import pytest

from falconet_drivers.backends.openvino import _runtime
from falconet_drivers.backends.openvino.shuffles import without_shuffles
from rig import graphs
from rig.graphs import node

SIDE = 5


@pytest.fixture(scope="module")
def core():
    return _runtime()._core


def shuffle_net(path, half, blocks, batch=1, activation="Relu", order=(1, 0, 2), also=None):
    """One stage. `also` names an inner tensor that is an output too."""
    rng, nodes = np.random.default_rng(half), []
    constants = {
        "pairs": np.int64([batch * half, 2, SIDE * SIDE]),
        "halves": np.int64([2, -1, half, SIDE, SIDE]),
        "even": np.int64(0),
        "odd": np.int64(1),
    }

    def convolve(given, channels, name):
        constants[f"{name}_w"] = rng.normal(size=(half, channels, 1, 1)).astype(np.float32)
        constants[f"{name}_b"] = rng.normal(size=half).astype(np.float32)
        nodes.append(node("Conv", [given, f"{name}_w", f"{name}_b"], [f"{name}_sum"]))
        nodes.append(node(activation, [f"{name}_sum"], [name]))
        return name

    parts = [convolve("picture", 3, "left"), convolve("picture", 3, "right")]
    for n in range(blocks):
        nodes += [
            node("Concat", parts, [f"joined{n}"], axis=1),
            node("Reshape", [f"joined{n}", "pairs"], [f"pairs{n}"]),
            node("Transpose", [f"pairs{n}"], [f"moved{n}"], perm=order),
            node("Reshape", [f"moved{n}", "halves"], [f"halves{n}"]),
            node("Gather", [f"halves{n}", "even"], [f"even{n}"]),
            node("Gather", [f"halves{n}", "odd"], [f"odd{n}"]),
        ]
        parts = [f"even{n}", convolve(f"odd{n}", half, f"new{n}")]
    nodes.append(node("Concat", parts, ["out"], axis=1))
    outputs = {name: ("float32", [None] * 4) for name in filter(None, ["out", also])}
    inputs = {"picture": ("float32", (batch, 3, SIDE, SIDE))}
    return graphs.save(path, nodes, inputs, outputs, constants)


def outputs_of(core, model):
    picture = np.random.default_rng(0).random(tuple(model.input().shape), np.float32)
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return {port.any_name: array for port, array in compiled(picture).items()}


def transposes(model):
    return sum(each.get_type_name() == "Transpose" for each in model.get_ops())


def assert_same_outputs(core, model, changed):
    expected, found = outputs_of(core, model), outputs_of(core, changed)
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert array.std() > 0
        np.testing.assert_allclose(found[name], array, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("half", "blocks", "batch"), [(8, 1, 1), (3, 4, 1), (12, 7, 2)])
def test_shuffles_are_removed(core, tmp_path, half, blocks, batch):
    model = core.read_model(shuffle_net(tmp_path / "m.onnx", half, blocks, batch))
    changed = without_shuffles(model)
    assert (transposes(model), transposes(changed)) == (blocks, 0)
    assert_same_outputs(core, model, changed)


@pytest.mark.parametrize(
    "difference",
    [
        {"activation": "Sigmoid"},
        {"order": (2, 0, 1)},  # it mixes pixels too
        {"order": (0, 1, 2)},
        *({"also": name} for name in ("left", "left_sum", "joined1", "even0", "odd1", "even2")),
    ],
    ids=str,
)
def test_similar_graphs_keep_their_outputs(core, tmp_path, difference):
    model = core.read_model(shuffle_net(tmp_path / "m.onnx", 6, 3, **difference))
    assert_same_outputs(core, model, without_shuffles(model))


def test_fastestdet_loses_its_shuffles(core, data):
    model = core.read_model(data / "models/FastestDet.onnx")
    changed = without_shuffles(model)
    assert transposes(model) - transposes(changed) == 13
    assert_same_outputs(core, model, changed)
