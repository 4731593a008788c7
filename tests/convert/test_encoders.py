"""Tiny BERTs and ViTs give, in both runtimes, what numpy computes from the same weights."""

import cv2
import numpy as np
import onnx
import pytest

from convert.encoders import WIDTH, Encoders, config_of, token_batch
from convert.runtimes import assert_matches
from convert.samples import pixels
from falconet.convert.checkpoint import convert
from falconet.errors import ModelError


def check(folder, cases):
    convert(folder, folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert_matches(folder / "model.onnx", cases, 2e-5)


@pytest.mark.parametrize(
    "architecture",
    [
        "BertForSequenceClassification",
        "DistilBertForSequenceClassification",
        "XLMRobertaForSequenceClassification",
        "RobertaForTokenClassification",
    ],
)
def test_text_of_any_length_and_padding(tmp_path, architecture):
    reference = Encoders()
    cases = [(x, reference.text(architecture, **x)) for x in (token_batch(2), token_batch(18, 5))]
    reference.save(tmp_path, config_of(architecture))
    check(tmp_path, cases)


def test_an_early_checkpoint_with_its_pretraining_head_is_a_bare_encoder(tmp_path):
    reference, x = Encoders(), token_batch(7)
    expected = reference.text("BertForMaskedLM", **x)
    reference.tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in reference.tensors.items()
    }
    reference.tensors["bert.embeddings.position_ids"] = np.arange(20)[None]
    for name in ("bert.pooler.dense", "cls.predictions.transform.dense"):
        reference.matrix(name, WIDTH, WIDTH)
    reference.save(tmp_path, config_of("BertForMaskedLM"))
    check(tmp_path, [(x, expected)])


@pytest.mark.parametrize(
    "architecture", ["ViTForImageClassification", "Dinov2ForImageClassification"]
)
def test_vision_transformers(tmp_path, architecture):
    reference, x = Encoders(), pixels(2, 12, 12)
    expected = reference.vit(architecture, x)
    reference.save(tmp_path, config_of(architecture), {"size": 12})
    check(tmp_path, [(x, expected)])


def test_positions_learnt_at_another_size_are_resampled_as_opencv_does(tmp_path):
    reference, x, name = Encoders(), pixels(1, 12, 12), "embeddings.position_embeddings"
    learnt = reference.weight(name, (1, 1 + 7 * 7, WIDTH))
    grid = cv2.resize(learnt[0, 1:].reshape(7, 7, WIDTH), (3, 3), interpolation=cv2.INTER_CUBIC)
    reference.tensors[name] = np.concatenate([learnt[:, :1], grid.reshape(1, 9, WIDTH)], 1)
    expected = reference.vit("Dinov2Model", x)
    reference.tensors[name] = learnt
    reference.save(tmp_path, config_of("Dinov2Model"), {"size": 14, "crop_size": 12})
    check(tmp_path, [(x, expected)])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"position_embedding_type": "relative_key"}, '"relative_key"'),
        ({"is_decoder": True}, "is_decoder = true"),
        ({"hidden_act": "gelu_new"}, '"gelu" or "relu"'),
        ({"num_attention_heads": 3}, "does not divide the width of 16"),
        ({"num_hidden_layers": 1}, "such as bert.encoder.layer.1"),
        ({"max_position_embeddings": 512}, r"\[20, 16\] where \[512, 16\]"),
        ({"id2label": {"0": "O"}}, r"classifier.bias has shape \[3\]"),
        ({"architectures": ["BertModel"]}, "such as classifier.bias"),
        ({"architectures": ["BertForQuestionAnswering"]}, "describes BertForQuestionAnswering"),
    ],
)
def test_other_maths_is_refused(tmp_path, changes, cause):
    reference = Encoders()
    reference.text("BertForTokenClassification", **token_batch(2))
    reference.save(tmp_path, config_of("BertForTokenClassification", **changes))
    with pytest.raises(ModelError, match=cause):
        convert(tmp_path, tmp_path / "out")
