"""The motion map, the grouping and the pairing of boxes, against plain versions."""

import itertools

import cv2
import numpy as np
import pytest

from falconet import _core
from falconet.analytics.geometry import overlaps


def random_boxes(rng, count):
    corners = rng.uniform(0, 10, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0.1, 4, (count, 2))]).tolist()


def test_moving_boxes_are_the_connected_areas_of_changed_squares():
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape, least, fade = rng.integers(2, 60, 2), int(rng.integers(1, 8)), int(rng.integers(4))
        before = rng.integers(0, 20, shape, np.uint8)
        now = np.where(rng.random(shape) < 0.01, 255, rng.integers(0, 20, shape)).astype(np.uint8)
        watched = (rng.random(shape) < 0.9).astype(np.uint8)
        moved = (now.astype(int) - before) * watched
        sums = moved[1:, 1:] + moved[1:, :-1] + moved[:-1, 1:] + moved[:-1, :-1]
        ys, xs = np.add(np.nonzero(abs(sums) > 4 * 20), 1)
        blocks = np.zeros(shape // 3 + 1, np.uint8)
        blocks[ys // 3, xs // 3] = 1
        areas = cv2.connectedComponents(blocks)[1][ys // 3, xs // 3]
        members = [(xs[areas == n], ys[areas == n]) for n in set(areas)]
        expected = [(min(x) - 1, min(y) - 1, max(x) + 1, max(y) + 1) for x, y in members if len(x) >= least]  # fmt: skip
        faded = before + (now.astype(int) - before).clip(-fade, fade)
        for x1, y1, x2, y2 in expected:
            faded[y1:y2, x1:x2] = now[y1:y2, x1:x2]

        boxes, reference = _core.moving_boxes(now, before, watched, 20, least, fade)
        assert sorted(boxes) == sorted(expected)
        assert (reference == faded).all()


def test_groups_are_those_of_joining_the_cheapest_pair_each_time():
    rng = np.random.default_rng(1)
    for _ in range(60):
        boxes, budget = random_boxes(rng, rng.integers(12)), int(rng.integers(1, 6))
        sides = rng.uniform(2, 12, len(boxes)).tolist()

        def bounds(group, boxes=boxes):
            corners = np.take(boxes, group, axis=0)
            return (*corners[:, :2].min(axis=0), *corners[:, 2:].max(axis=0))

        def cost(group, sides=sides):
            x1, y1, x2, y2 = bounds(group)
            return max(x2 - x1, y2 - y1) / min(sides[n] for n in group)

        groups = [[n] for n in range(len(boxes))]
        while len(groups) > 1:
            a, b = min(itertools.combinations(groups, 2), key=lambda pair: cost(pair[0] + pair[1]))
            if cost(a + b) > 1 and len(groups) <= budget:
                break
            groups.remove(b)
            a += b
        found = {box: sorted(members) for box, members in _core.group_boxes(boxes, sides, budget)}
        assert found == {bounds(group): sorted(group) for group in groups}


def test_pairs_are_made_from_the_highest_overlap_down():
    rng = np.random.default_rng(2)
    for _ in range(60):
        some, others = random_boxes(rng, rng.integers(1, 30)), random_boxes(rng, 20)
        iou, expected = overlaps(some, others), [-1] * len(some)
        while iou.max() >= 0.1:
            row, column = np.unravel_index(iou.argmax(), iou.shape)
            expected[row], iou[row], iou[:, column] = column, 0, 0
        assert _core.pair_boxes(some, others, 0.1) == expected
    odd = [[0, 0, np.nan, 1], [0, 0, np.inf, 1], [0, 0, 0, 0]]
    assert _core.pair_boxes(odd, [*odd, [0, 0, 1, 1]], 0) == [-1] * 3


@pytest.mark.parametrize(
    ("boxes", "sides", "budget"),
    [
        ([[0, 0, 1, np.nan]], [1], 1),
        ([[0, 0, 1, 1]], [0], 1),
        ([[0, 0, 1, 1]], [], 1),
        ([[0, 0, 1, 1]], [1], 0),
        ([[0, 0, 1, 1]] * 4097, [1] * 4097, 1),
    ],
)
def test_what_cannot_be_grouped_is_refused(boxes, sides, budget):
    with pytest.raises(ValueError, match="expected"):
        _core.group_boxes(boxes, sides, budget)
