import cv2
import numpy as np
import pytest

from falconet.preprocess import nms


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_keeps_what_opencv_keeps(seed: int, by_class: bool) -> None:
    rng = np.random.default_rng(seed)
    corners, sizes = rng.uniform(0, 200, (500, 2)), rng.uniform(5, 80, (500, 2))
    scores = (rng.permutation(500) + 1) / 500
    classes = rng.integers(0, 4 if by_class else 1, 500, np.int32)
    expected = cv2.dnn.NMSBoxesBatched(
        np.hstack([corners, sizes]).tolist(), scores.tolist(), classes.tolist(), 0, 0.45
    )
    boxes = np.hstack([corners, corners + sizes])

    kept = nms(boxes, scores, 0.45, classes if by_class else None)

    assert kept.dtype == np.int64
    assert kept.tolist() == list(expected)
    assert nms(boxes, scores, 0.45, classes, limit=7).tolist() == list(expected)[:7]


def test_columns_of_one_table_need_no_copying_first() -> None:
    table = np.array([[0, 0, 4, 4, 0.5], [0, 0, 4, 5, 0.9], [9, 9, 12, 12, 0.7]], np.float16)
    assert nms(table[:, :4], table[:, 4], 0.5).tolist() == [1, 2]


def test_equal_scores_go_by_index() -> None:
    assert nms([[0, 0, 1, 1], [5, 5, 6, 6], [0, 0, 1, 1]], [1, 1, 1], 0.5).tolist() == [0, 1]


def test_candidates_that_are_not_numbers_are_dropped() -> None:
    boxes = np.array([[0, 0, 2, 2], [0, np.nan, 2, 2], [0, 0, np.inf, 2], [0, 0, 2, 2]])
    assert nms(boxes, [np.nan, 0.9, 0.8, 0.1], 0.5).tolist() == [3]


def test_nothing_to_keep() -> None:
    assert nms(np.empty((0, 4)), [], 0.5, classes=[]).tolist() == []
    assert nms([[0, 0, 1, 1]], [1], 0.5, limit=0).tolist() == []
