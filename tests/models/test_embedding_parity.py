"""DINOv2 from `hf://` to its vector, against transformers.

Opt in with `pip install torch torchvision transformers` and `pytest -m parity -rP`.
"""

import shutil

import cv2
import numpy as np
import pytest

import falconet

pytestmark = pytest.mark.parity

MODEL = "facebook/dinov2-small"


def test_vectors_agree_and_find_the_same_picture(data, state_dir):
    import torch
    from transformers import AutoImageProcessor, AutoModel

    files = sorted((data / "coco/val2017").glob("*.jpg"))[:12]
    pictures = [cv2.cvtColor(cv2.imread(file), cv2.COLOR_BGR2RGB) for file in files]
    # At this size nothing is resampled, so the two must agree exactly.
    exact = cv2.resize(cv2.imread(data / "coco/val2017/000000397133.jpg"), (256, 256))
    pictures.append(cv2.cvtColor(exact, cv2.COLOR_BGR2RGB))
    inputs = AutoImageProcessor.from_pretrained(MODEL)(pictures, return_tensors="pt")
    with torch.no_grad():
        expected = AutoModel.from_pretrained(MODEL)(**inputs).pooler_output.numpy()
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)

    for backend in ("onnxruntime", "openvino"):
        with falconet.load(f"hf://{MODEL}", "cpu", backend=backend) as model:
            assert model.family == "embedding"
            found = np.array(
                [result["embedding"] for result in model.predict_many([*files, exact])]
            )
        assert found[-1] == pytest.approx(expected[-1], abs=1e-4)
        cosines = found[:-1] @ expected[:-1].T
        print(backend, "least", cosines.diagonal().min(), "mean", cosines.diagonal().mean())
        assert cosines.diagonal().min() > 0.9  # transformers resizes with antialiasing
        assert cosines.argmax(axis=1).tolist() == list(range(len(files)))
    shutil.rmtree(state_dir)
