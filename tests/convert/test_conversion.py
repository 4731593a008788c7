"""Tiny checkpoints give, in both runtimes, what numpy computes from the same weights."""

import re
import subprocess
import sys

import onnx
import pytest

from convert.reference import Reference
from convert.runtimes import assert_matches, run_converter
from convert.samples import DETR, RESNET, TIMM, pixels
from falconet.convert.checkpoint import convert

TOLERANCE = 1e-4
BACKBONE = "model.backbone.conv_encoder.model."


def converted(folder):
    path = folder / "model.onnx"
    convert(folder, path)
    onnx.checker.check_model(path, full_check=True)
    return path


def declared_shapes(path):
    graph = onnx.load(path).graph
    return {
        port.name: [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]
        for port in [*graph.input, *graph.output]
    }


def resnet(reference, x, config=RESNET):
    return reference.classify("classifier.1", reference.transformers_resnet("resnet.", x, config))


@pytest.mark.parametrize(
    ("dtype", "changes"),
    [
        ("F32", {}),
        ("F16", {}),
        ("BF16", {}),
        ("F32", {"layer_type": "basic"}),
        ("F32", {"downsample_in_bottleneck": True}),
        ("F32", {"downsample_in_first_stage": True}),
    ],
    ids=str,
)
def test_transformers_resnet(tmp_path, dtype, changes):
    reference, x = Reference(dtype), pixels(2, 37, 48)
    expected = resnet(reference, x, RESNET | changes)
    reference.save(tmp_path, RESNET | changes, {"size": {"height": 37, "width": 48}})
    assert_matches(converted(tmp_path), [(x, expected)], TOLERANCE)


@pytest.mark.parametrize("architecture", ["resnet18", "resnet50"])
def test_timm_resnet(tmp_path, architecture):
    reference, x = Reference(), pixels(2, 45, 64)
    expected = reference.classify("fc", reference.timm_resnet("", x, architecture))
    reference.save(tmp_path, TIMM | {"architecture": architecture})
    assert_matches(converted(tmp_path), [(x, expected)], TOLERANCE)


@pytest.mark.parametrize(
    ("processor", "size"),
    [
        (None, [224, 224]),
        ({}, [224, 224]),
        ({"size": 160, "crop_pct": 0.875}, [160, 160]),
        ({"size": {"shortest_edge": 384}}, [384, 384]),
        ({"size": 256, "crop_size": {"height": 200, "width": 100}}, [200, 100]),
        ({"size": 256, "crop_size": 224, "do_center_crop": False}, [256, 256]),
    ],
    ids=str,
)
def test_classifier_input_size_follows_the_preprocessor(tmp_path, processor, size):
    reference = Reference()
    resnet(reference, pixels(1, 8, 8))
    reference.save(tmp_path, RESNET, processor)
    assert declared_shapes(converted(tmp_path)) == {
        "pixel_values": ["batch", 3, *size],
        "logits": ["batch", 5],
    }


def test_detr_takes_any_size_and_batch(tmp_path):
    reference, config = Reference(), DETR | {"backbone_config": RESNET}
    cases = [
        (x, reference.detr(reference.transformers_resnet(BACKBONE, x, RESNET), config))
        for x in (pixels(1, 64, 96), pixels(3, 71, 33), pixels(1, 9, 9))
    ]
    reference.save(tmp_path, config)
    path = converted(tmp_path)
    assert_matches(path, cases, TOLERANCE)
    assert declared_shapes(path) == {
        "pixel_values": ["batch", 3, "height", "width"],
        "logits": ["batch", 7, 4],
        "pred_boxes": ["batch", 7, 4],
    }


def timm_backbone(**fields):
    return {"backbone_config": {"model_type": "timm_backbone", "backbone": "resnet18", **fields}}


@pytest.mark.parametrize(
    ("changes", "architecture", "dilated"),
    [
        ({}, "resnet50", False),
        ({"backbone": "resnet26.bt_in1k", "dilation": True}, "resnet26", True),
        ({"backbone": "resnet18", "backbone_kwargs": {"output_stride": 16}}, "resnet18", True),
        (timm_backbone(output_stride=16, out_features=["layer4"]), "resnet18", True),
        (timm_backbone() | {"dilation": True, "auxiliary_loss": True}, "resnet18", False),
    ],
    ids=["default", "dilation", "kwargs", "backbone_config", "auxiliary_loss"],
)
def test_detr_with_a_timm_backbone(tmp_path, changes, architecture, dilated):
    reference, x, config = Reference(), pixels(1, 70, 100), DETR | changes
    expected = reference.detr(reference.timm_resnet(BACKBONE, x, architecture, dilated), config)
    reference.save(tmp_path, config)
    assert_matches(converted(tmp_path), [(x, expected)], TOLERANCE)


@pytest.mark.parametrize(
    "renames",
    [
        {r"\.conv_encoder": "", "out_proj": "o_proj", r"\.fc": ".mlp.fc"},
        {r"conv_encoder\.model": "conv_encoder.model._backbone"},
    ],
    ids=["transformers 5", "wrapped timm"],
)
def test_detr_under_other_weight_names(tmp_path, renames):
    reference, x, config = Reference(), pixels(1, 40, 70), DETR | timm_backbone()
    expected = reference.detr(reference.timm_resnet(BACKBONE, x, "resnet18"), config)
    for old, new in renames.items():
        reference.tensors = {re.sub(old, new, k): v for k, v in reference.tensors.items()}
    reference.save(tmp_path, config)
    assert_matches(converted(tmp_path), [(x, expected)], TOLERANCE)


def test_command_writes_a_model_for_old_runtimes_under_any_name(tmp_path):
    reference = Reference()
    resnet(reference, pixels(1, 8, 8))
    reference.save(tmp_path, RESNET)
    result = run_converter(tmp_path, tmp_path / "part.json")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert (tmp_path / "part.json").read_bytes() == converted(tmp_path).read_bytes()
    model = onnx.load(tmp_path / "model.onnx")
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (6, [11])
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}


def test_reading_the_version_imports_nothing_heavy():
    code = "import sys; from falconet.convert import VERSION; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "onnx", "safetensors"} & set(modules)
