"""How a transformers processor prepares pixels."""

import json

import numpy as np
import pytest

import falconet
from rig import graphs

RGB = np.array([3, 2, 0])
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@pytest.mark.parametrize(
    ("processor", "fed"),
    [
        (HALVES | {"do_rescale": False}, (RGB - 0.5) / 0.5),
        (HALVES | {"rescale_factor": 0.1}, (RGB * 0.1 - 0.5) / 0.5),
        ({"do_rescale": False, "do_normalize": False}, RGB),
        (HALVES | {"do_flip_channel_order": True, "rescale_factor": 0.5}, RGB[::-1] * 0.5),
        ({"do_flip_channels": True, "do_rescale": False}, RGB[::-1]),
    ],
)
def test_rescaling_and_the_order_of_colours(tmp_path, processor, fed):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    path = graphs.colour_model(tmp_path / "m.onnx")
    with falconet.load(path, "cpu", backend="onnxruntime") as model:
        classes = model.predict(np.full((8, 8, 3), RGB[::-1], np.uint8))["classes"]
    scores = [each["score"] for each in sorted(classes, key=lambda each: each["class_id"])]
    np.testing.assert_allclose(scores, np.exp(fed) / np.exp(fed).sum(), atol=1e-3)
