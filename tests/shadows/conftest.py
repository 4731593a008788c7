import numpy as np
import pytest

from rig import graphs, media


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shadows")


@pytest.fixture(scope="session")
def blobs(folder):
    """A detector that finds the square of `walk`."""
    source = graphs.blob_model(folder / "blobs.onnx")
    return {"source": source, "family": "end2end", "labels": ["box"], "backend": "onnxruntime"}


@pytest.fixture(scope="session")
def ghosts(folder, blobs):
    """A detector that always finds a box at the top right, where there is none."""
    boxes = np.array([[[40, 2, 60, 20, 0.9, 0]]])
    return blobs | {"source": graphs.constant_model(folder / "ghosts.onnx", {"boxes": boxes})}


@pytest.fixture(scope="session")
def walk(folder):
    """30 frames: nothing in the first five, and then a square that goes from left to right."""
    return media.square_clip(folder / "walk.mp4", [*[None] * 5, *range(0, 100, 4)])
