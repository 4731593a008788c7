"""The converter's output against transformers and timm, which are the definition of right.

Opt in with `pip install torch torchvision transformers timm` and `pytest -m parity`. The
published checkpoints are downloaded from the Hub. Run it under transformers 4 as well as 5, since
each saves its own config fields and weight names.
"""

import av
import numpy as np
import pytest
from huggingface_hub import snapshot_download

from convert.runtimes import assert_matches, run_converter
from convert.samples import DETR, RESNET, pixels
from rig import samples

pytestmark = pytest.mark.parity

TOLERANCE = 2e-5
# Trained layers amplify rounding, and their logits reach about 20.
TRAINED_TOLERANCE = 2e-3


def download(repository):
    return snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"])


def street(batch, height, width):
    """Normalised frames of the street clip."""
    with av.open(str(samples.street_clip())) as container:
        frames = [
            frame.to_ndarray(format="rgb24", width=width, height=height)
            for index, frame in enumerate(container.decode(video=0))
            if index in (150, 200)[:batch]
        ]
    scaled = (np.stack(frames) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), np.float32)


def assert_parity(folder, model, inputs, tmp_path, tolerance=TOLERANCE):
    import torch

    result = run_converter(folder, tmp_path / "model.onnx")
    assert result.returncode == 0, result.stderr
    cases = []
    for x in inputs:
        with torch.no_grad():
            found = model.float().eval()(torch.from_numpy(x))
        outputs = {"logits": found} if torch.is_tensor(found) else found
        cases.append((x, {k: outputs[k].numpy() for k in ("logits", "pred_boxes") if k in outputs}))
    assert_matches(tmp_path / "model.onnx", cases, tolerance)


def randomise(model):
    """Fresh models have neutral norms and near-zero matrices, which would hide most mistakes."""
    import torch

    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(std=1 if "query_position" in name else tensor[0].numel() ** -0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.5, 1.2)
        elif tensor.ndim:
            tensor.normal_(std=0.1)
    return model


def arguments(config):
    return {k: v for k, v in config.items() if k not in ("architectures", "model_type")}


def test_published_transformers_resnet(tmp_path):
    from transformers import ResNetForImageClassification

    folder = download("microsoft/resnet-50")
    model = ResNetForImageClassification.from_pretrained(folder)
    inputs = [street(1, 224, 224), street(2, 224, 224)]
    assert_parity(folder, model, inputs, tmp_path, TRAINED_TOLERANCE)


@pytest.mark.parametrize("repository", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_published_timm_resnet(tmp_path, repository):
    import timm

    folder = download(repository)
    model = timm.create_model(f"local-dir:{folder}", pretrained=True)
    inputs = [street(1, 224, 224), street(2, 224, 224)]
    assert_parity(folder, model, inputs, tmp_path, TRAINED_TOLERANCE)


@pytest.mark.parametrize("saved_again", [False, True])
def test_published_detr(tmp_path, saved_again):
    from transformers import DetrConfig, DetrForObjectDetection

    folder = download("facebook/detr-resnet-50")
    config = DetrConfig.from_pretrained(folder)
    config.use_pretrained_backbone = False  # or transformers 4 downloads one, only to replace it
    model = DetrForObjectDetection.from_pretrained(folder, config=config)
    inputs = [street(2, 251, 333)]
    if saved_again:
        model.save_pretrained(folder := tmp_path)
    else:
        inputs.append(street(1, 800, 1066))
    assert_parity(folder, model, inputs, tmp_path, TRAINED_TOLERANCE)


@pytest.mark.parametrize(
    ("dtype", "changes"),
    [
        ("float16", {"layer_type": "basic", "downsample_in_bottleneck": True}),
        ("bfloat16", {"downsample_in_first_stage": True}),
        ("float32", {"downsample_in_bottleneck": True}),
    ],
    ids=str,
)
def test_random_transformers_resnet(tmp_path, dtype, changes):
    import torch
    from transformers import ConvNextImageProcessor, ResNetConfig, ResNetForImageClassification

    model = randomise(ResNetForImageClassification(ResNetConfig(**arguments(RESNET | changes))))
    model.to(getattr(torch, dtype)).save_pretrained(tmp_path)
    ConvNextImageProcessor(size={"shortest_edge": 75}).save_pretrained(tmp_path)
    assert_parity(tmp_path, model, [pixels(2, 75, 75)], tmp_path)


@pytest.mark.parametrize(
    ("name", "model_args"),
    [("resnet34", {"output_stride": 8}), ("resnet26", {}), ("wide_resnet50_2", {})],
    ids=str,
)
def test_random_timm_resnet(tmp_path, name, model_args):
    import timm
    from timm.models._hub import save_for_hf

    model = randomise(timm.create_model(name, num_classes=3, **model_args))
    save_for_hf(model, tmp_path, model_args=model_args, safe_serialization=True)
    assert_parity(tmp_path, model, [pixels(1, 224, 224)], tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"backbone": "resnet18", "dilation": True},
        {"backbone": "resnet50", "dilation": True},
        {"backbone": "resnet101"},
        {"backbone": "resnet18", "auxiliary_loss": True},
    ],
    ids=str,
)
def test_random_detr_on_timm(tmp_path, changes):
    assert_random_detr_parity(tmp_path, changes)


@pytest.mark.parametrize("original_names", [True, False])
def test_random_detr_on_transformers_resnet(tmp_path, original_names):
    from transformers import ResNetConfig

    backbone = ResNetConfig(**arguments(RESNET), out_features=["stage3"])
    changes = {"use_timm_backbone": False, "backbone": None, "backbone_config": backbone}
    assert_random_detr_parity(tmp_path, changes, save_original_format=original_names)


def test_random_detr_on_a_timm_backbone_config(tmp_path):
    from transformers import TimmBackboneConfig

    backbone = TimmBackboneConfig(backbone="resnet18", use_pretrained_backbone=False)
    changes = {"use_timm_backbone": False, "backbone": None, "backbone_config": backbone}
    assert_random_detr_parity(tmp_path, changes)


def assert_random_detr_parity(tmp_path, changes, **save_options):
    from transformers import DetrConfig, DetrForObjectDetection

    config = DetrConfig(**arguments(DETR | changes), use_pretrained_backbone=False)
    model = randomise(DetrForObjectDetection(config))
    model.save_pretrained(tmp_path, **save_options)
    assert_parity(tmp_path, model, [pixels(1, 96, 160), pixels(2, 131, 77)], tmp_path)
