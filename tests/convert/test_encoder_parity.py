"""Converted BERTs and ViTs against transformers. Opt in as for test_parity.py."""

from pathlib import Path

import numpy as np
import pytest

from convert.encoders import config_of, token_batch
from convert.runtimes import assert_matches
from convert.samples import pixels
from convert.test_parity import TOLERANCE, TRAINED_TOLERANCE, arguments, download, randomise, street
from falconet.convert.checkpoint import convert

pytestmark = pytest.mark.parity


def assert_parity(folder, model, inputs, tmp_path, tolerance):
    import torch

    with torch.no_grad():
        found = model.eval()(**{name: torch.from_numpy(x) for name, x in inputs.items()})
    if "logits" in found:
        expected = {"logits": found.logits.numpy()}
    elif "pixel_values" in inputs:
        expected = {"image_embeds": found.last_hidden_state[:, 0].numpy()}
    else:
        expected = {"last_hidden_state": found.last_hidden_state.numpy()}
    convert(Path(folder), tmp_path / "model.onnx")
    assert_matches(tmp_path / "model.onnx", [(inputs, expected)], tolerance)
    (tmp_path / "model.onnx").unlink()  # pytest would keep gigabytes


def seeded(architecture, folder, **changes):
    import transformers

    kind = getattr(transformers, architecture)
    model = randomise(kind(kind.config_class(**arguments(config_of(architecture, **changes)))))
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("kind", ["Bert", "DistilBert", "Roberta", "XLMRoberta", "Camembert"])
@pytest.mark.parametrize("head", ["Model", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification"])  # fmt: skip
def test_seeded_text_encoder(tmp_path, kind, head):
    model = seeded(kind + head, tmp_path)
    model = model.base_model if head == "ForMaskedLM" else model
    assert_parity(tmp_path, model, token_batch(18, 5), tmp_path, TOLERANCE)


@pytest.mark.parametrize("kind", ["ViT", "Dinov2"])
@pytest.mark.parametrize("head", ["Model", "ForImageClassification"])
def test_seeded_vision_encoder(tmp_path, kind, head):
    from transformers import ViTImageProcessor

    model = seeded(kind + head, tmp_path, image_size=20, patch_size=4)
    height, width = (20, 20) if kind == "ViT" else (13, 32)
    ViTImageProcessor(size={"height": height, "width": width}).save_pretrained(tmp_path)
    assert_parity(tmp_path, model, {"pixel_values": pixels(2, height, width)}, tmp_path, TOLERANCE)


@pytest.mark.parametrize("repository", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_published_roberta(tmp_path, repository):
    from transformers import AutoModel, AutoTokenizer

    folder = download(repository)
    texts = ["A lorry has stood at the gate in Zürich since noon.", "Hello"]
    batch = AutoTokenizer.from_pretrained(folder)(texts, padding=True)
    inputs = {name: np.array(batch[name]) for name in ("input_ids", "attention_mask")}
    assert_parity(folder, AutoModel.from_pretrained(folder), inputs, tmp_path, TRAINED_TOLERANCE)


@pytest.mark.parametrize(
    ("repository", "architecture"),
    [("google/vit-base-patch16-224", "ViTForImageClassification"), ("facebook/dinov2-small", "Dinov2Model")],
)  # fmt: skip
def test_published_vision_encoder(tmp_path, repository, architecture):
    import transformers

    folder = download(repository)
    model = getattr(transformers, architecture).from_pretrained(folder)
    assert_parity(folder, model, {"pixel_values": street(2, 224, 224)}, tmp_path, TRAINED_TOLERANCE)
