import cv2
import numpy as np
import pytest

from falconet.preprocess import best_classes


def test_it_is_the_argmax_of_opencvs_resize():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        scores = rng.random(rng.integers(1, 25, 3), np.float32)
        size = rng.integers(1, 80, 2).tolist() if seed % 4 else scores.shape[:0:-1]
        resized = np.array([cv2.resize(plane, size) for plane in scores])

        found = best_classes(scores, *size)

        chosen = np.take_along_axis(resized, found[None], axis=0)[0]
        assert (resized.max(axis=0) - chosen).max() < 2e-4, f"seed {seed}"
        assert np.array_equal(best_classes(scores.transpose(1, 2, 0), *size, "nhwc"), found)


@pytest.mark.parametrize("width", [2, 4])
def test_ties_go_to_the_lower_class_and_nan_never_wins(width):
    scores = [[[np.nan, np.nan]], [[1, 0]], [[1, 0]], [[0, 1]]]
    assert best_classes(scores, width, 1).tolist() == [[1] * (width // 2) + [3] * (width // 2)]


@pytest.mark.parametrize(
    ("shape", "width", "subject"),
    [
        ((2, 2), 2, "scores"),
        ((0, 2, 2), 2, "scores"),
        ((1, 1, 9000), 2, "scores"),
        ((2, 2, 2), 0, "output size"),
    ],
)
def test_bad_sizes_are_refused(shape, width, subject):
    with pytest.raises(ValueError, match=f"^{subject}: found"):
        best_classes(np.zeros(shape), width, 2)
