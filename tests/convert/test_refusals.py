"""What cannot be converted faithfully is refused by name, and leaves no file behind."""

import resource

import numpy as np
import pytest

from convert.reference import Reference
from convert.runtimes import run_converter
from convert.samples import DETR, RESNET, TIMM, pixels
from falconet.convert.__main__ import main
from falconet.convert.checkpoint import convert
from falconet.errors import ModelError

DETR18 = DETR | {"backbone": "resnet18"}


def tiny(config):
    reference, x = Reference(), pixels(1, 8, 8)
    if config is RESNET:
        reference.classify("classifier.1", reference.transformers_resnet("resnet.", x, config))
    elif config is TIMM:
        reference.classify("fc", reference.timm_resnet("", x, "resnet18"))
    else:
        reference.detr(reference.timm_resnet("model.backbone.model.", x, "resnet18"), config)
    return reference


def refusal(folder):
    with pytest.raises(ModelError, match="to ONNX") as caught:
        convert(folder, folder / "out")
    assert not (folder / "out").exists()
    return str(caught.value)


def refusal_by_command(folder, **options):
    result = run_converter(folder, folder / "out", **options)
    assert (result.returncode, result.stdout) == (2, "")
    assert not (folder / "out").exists()
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("config", "changes", "cause"),
    [
        (RESNET, {"architectures": ["ResNetModel"]}, "describes ResNetModel"),
        (RESNET, {"architectures": None, "model_type": "vit"}, "describes vit"),
        (RESNET, {"auto_map": {"AutoModel": "mine.Net"}}, "custom code"),
        (RESNET, {"hidden_act": "gelu"}, 'hidden_act = "gelu"'),
        (RESNET, {"layer_type": "preactivation"}, '"bottleneck" or "basic"'),
        (RESNET, {"num_channels": 1}, "num_channels = 1"),
        (RESNET, {"depths": "deep"}, "not of type list"),
        (RESNET, {"depths": [1, 0]}, "not a list of positive numbers"),
        (RESNET, {"depths": [1, 1, 1]}, "does not use"),
        (RESNET, {"depths": [1, 3, 1]}, "lacks the weight resnet.encoder.stages.1.layers.2"),
        (RESNET, {"id2label": {"0": "cat"}}, "[5, 16] where [1, 16] is expected"),
        (TIMM, {"architecture": "resnetblur18"}, "resnet18, resnet34"),
        (TIMM, {"global_pool": "max"}, 'global_pool = "max"'),
        (TIMM, {"model_args": {"global_pool": "max"}}, "model_args.global_pool"),
        (TIMM, {"model_args": {"act_layer": "silu"}}, "model_args.act_layer"),
        (TIMM, {"pretrained_cfg": {"input_size": [1, 28, 28]}}, "[3, height, width]"),
        (DETR18, {"architectures": ["DetrForSegmentation"]}, "describes DetrForSegmentation"),
        (DETR18, {"position_embedding_type": "learned"}, '"learned"'),
        (DETR18, {"activation_function": "gelu"}, "activation_function"),
        (DETR18, {"d_model": 18}, "a multiple of 4"),
        (DETR18, {"decoder_attention_heads": 3}, "does not divide"),
        (DETR18, {"decoder_layers": 1}, "model.decoder.layers.1"),
        (DETR18, {"num_queries": 0}, "not a positive number"),
        (DETR18, {"backbone": "convnext_tiny"}, "convnext_tiny"),
        (DETR18, {"use_timm_backbone": False}, "no backbone_config"),
        (DETR18, {"backbone_kwargs": {"act_layer": "gelu"}}, "backbone_kwargs.act_layer"),
        (DETR18, {"backbone_kwargs": {"out_indices": [1, 2]}}, "the last stage"),
        (DETR18, {"backbone_config": {"model_type": "swin"}}, '"swin"'),
        (DETR18, {"backbone_config": RESNET | {"out_features": ["stage2"]}}, "the last stage"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_config(tmp_path, config, changes, cause):
    tiny(config).save(tmp_path, config | changes)
    assert cause in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("conv1.bias", np.zeros(8), "such as conv1.bias"),
        ("conv1.weight", np.zeros((8, 3, 3, 3)), "[8, 3, 3, 3] where [any, 3, 7, 7]"),
        ("conv1.weight", np.zeros((0, 3, 7, 7)), "has shape [0, 3, 7, 7]"),
        ("conv1.weight", np.zeros((8, 3, 7, 7), np.int8), "conv1.weight is I8"),
        ("bn1.running_var", np.full(8, -1.0), "bn1.running_var is negative"),
        ("fc.bias", np.full(5, np.nan), "fc give NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_weight(tmp_path, name, tensor, cause):
    reference = tiny(TIMM)
    reference.tensors[name] = tensor
    reference.save(tmp_path, TIMM)
    assert cause in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", None, "cannot read config.json"),
        ("config.json", b"{", "not valid JSON"),
        ("config.json", b"\xff\xfe\xfd", "not valid JSON"),
        ("config.json", b"[]", "does not hold a JSON object"),
        ("config.json", b"{}", "no architecture"),
        ("preprocessor_config.json", b"", "preprocessor_config.json is not valid JSON"),
        ("preprocessor_config.json", b'{"size": {"longest_edge": 9}}', "shortest_edge"),
        ("model.safetensors", None, "cannot read model.safetensors"),
        ("model.safetensors", b"", "model.safetensors is damaged"),
        ("model.safetensors", b"version https://git-lfs", "model.safetensors is damaged"),
    ],
)
def test_file(tmp_path, name, content, cause):
    tiny(RESNET).save(tmp_path, RESNET)
    if content is None:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path)


@pytest.mark.filterwarnings("error")
def test_overflow_adds_no_numpy_warning(tmp_path):
    reference = tiny(TIMM)
    reference.tensors["conv1.weight"][:] = reference.tensors["bn1.weight"][:] = 1e30
    reference.save(tmp_path, TIMM)
    assert "conv1 give NaN or infinity" in refusal(tmp_path)


def test_command_lists_what_it_supports_on_one_line(tmp_path):
    tiny(RESNET).save(tmp_path, {"architectures": ["Vision\nTransformer"]})
    assert refusal_by_command(tmp_path) == (
        "config.json describes Vision Transformer, but the converter supports only "
        "ResNetForImageClassification, DetrForObjectDetection, timm's plain ResNets, "
        "ViT and DINOv2 (bare or ForImageClassification), and BERT, DistilBERT, RoBERTa, XLM-RoBERTa "
        "and CamemBERT (bare, ForMaskedLM, ForSequenceClassification or ForTokenClassification); "
        "export the model to ONNX and name that file instead"
    )


def test_cut_download(tmp_path):
    tiny(RESNET).save(tmp_path, RESNET)
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1])
    assert "model.safetensors is damaged" in refusal(tmp_path)


def test_command_reports_running_out_of_space(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    tiny(TIMM).save(tmp_path, TIMM)
    line = refusal_by_command(tmp_path, preexec_fn=limit_file_size)
    assert line == f"cannot write {tmp_path / 'out'}: File too large"


def test_missing_output_folder(tmp_path):
    tiny(TIMM).save(tmp_path, TIMM)
    with pytest.raises(ModelError, match=r"cannot write .*No such file"):
        convert(tmp_path, tmp_path / "absent" / "out")


def test_usage(capsys):
    assert main([]) == 2
    assert capsys.readouterr().err.startswith("usage:")
