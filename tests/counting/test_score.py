"""The counting benchmark's truth and score."""

import pytest
from benchmarks.counting.boxes import compare_boxes
from benchmarks.counting.score import Crossing, LabelledBox, score, true_crossings

ACROSS = {"a": ((0, 100), (500, 100))}
EVERY_FRAME = range(1000)


def walk(*bottoms, person=1):
    return [LabelledBox(n, person, 10, y - 50, 30, y) for n, y in enumerate(bottoms)]


@pytest.mark.parametrize(
    ("bottoms", "expected"),
    [
        ((87, 100, 112, 113, 150), [(3, "in")]),
        ((113, 87, 113), [(1, "out"), (2, "in")]),
        ((88, 150), []),
        ((50, 112, 50, 112), []),
    ],
)
def test_a_true_crossing_goes_over_12_pixels_beyond_both_sides(bottoms, expected):
    assert true_crossings(walk(*bottoms), ACROSS) == [Crossing(n, "a", way) for n, way in expected]


def test_two_people_on_two_sides_make_no_crossing():
    assert true_crossings(walk(50, 50) + walk(150, 150, person=2), ACROSS) == []


def test_an_upright_line_tests_the_middle_of_the_box():
    boxes = [LabelledBox(n, 1, x - 40, 0, x + 40, 50) for n, x in enumerate((80, 110, 113))]
    assert true_crossings(boxes, {"u": ((100, 0), (100, 500))}) == [Crossing(2, "u", "out")]


@pytest.mark.parametrize(
    ("event", "found"),
    [
        ((85, "a", "in"), 1),
        ((115, "a", "in"), 1),
        ((84, "a", "in"), 0),
        ((116, "a", "in"), 0),
        ((100, "b", "in"), 0),
        ((100, "a", "out"), 0),
    ],
)
def test_an_event_matches_the_same_line_and_direction_within_15_frames(event, found):
    result = score([Crossing(100, "a", "in")], [Crossing(*event)], EVERY_FRAME)
    assert (result.true, result.found, len(result.false)) == (1, found, 1 - found)


@pytest.mark.parametrize(
    ("truth", "events", "frames", "expected"),
    [
        ((100,), (100, 101), EVERY_FRAME, (1, 1, 1)),
        ((100, 101), (100,), EVERY_FRAME, (2, 1, 0)),
        ((100, 110), (88, 101), EVERY_FRAME, (2, 2, 0)),  # the nearest event would make one pair
        ((199, 300), (203, 250), range(200), (1, 1, 0)),
        ((199, 300), (203, 250), range(200, 400), (1, 0, 1)),
    ],
)
def test_each_matches_once_and_counts_in_one_part(truth, events, frames, expected):
    result = score(*([Crossing(n, "a", "in") for n in each] for each in (truth, events)), frames)
    assert (result.true, result.found, len(result.false)) == expected


@pytest.mark.parametrize(
    ("boxes", "kept", "pieces"),
    [
        ([(2, 2, 100, 300), (500, 0, 510, 30)], 1, 0),
        ([(0, 0, 100, 300), (0, 0, 100, 290)], 1, 1),
        ([(0, 0, 100, 140), (0, 160, 100, 300)], 0, 2),
    ],
)
def test_a_cut_or_doubled_object_shows_in_the_comparison_of_boxes(boxes, kept, pieces):
    reference, results = (
        [{"frame": 0, "detections": [{"box": box} for box in each]}]
        for each in ([(0, 0, 100, 300), (500, 0, 510, 30)], boxes)
    )
    assert compare_boxes(reference, results, least_height=100) == (1, kept, pieces)
