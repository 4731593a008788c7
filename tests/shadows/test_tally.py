"""The figures of `falconet compare`, from made-up messages."""

import json
import random

import pytest

from falconet.cli.compare_output import format_report
from falconet.pipeline.shadow import is_sampled
from falconet.tools.compare.comparison import Comparison


def box(left, label="person", score=0.9):
    return {"label": label, "score": score, "box": [left, 0, left + 100, 100]}


def message(real, shadow, frame=0, kind="detections", **more):
    def side(model, found):
        return {"model": model, "device": "cpu", "inference_ms": frame, kind: found}

    where = {"camera": "cam", "revision": 0, "frame": frame, "pts": frame, "time": "noon"}
    sides = {"real": side("m", real), "shadow": side("n", shadow)}
    return json.dumps(where | sides | {"skipped": 0, "kind": kind} | more).encode()


def compared(*messages, top=10):
    comparison = Comparison(0.5, top)
    for one in messages:
        comparison.add(one)
    return comparison.report()


@pytest.mark.parametrize(
    ("real", "shadow", "cases"),
    [
        ([box(0)], [box(30, "PERSON", 0.2)], (1, 0, 0)),
        ([box(0)], [box(40)], (0, 1, 1)),
        ([box(0)], [box(0, "car")], (0, 1, 1)),
        ([box(0)], [box(0), box(5)], (1, 0, 1)),
        ([box(0), box(5), box(500)], [box(0)], (1, 2, 0)),
    ],
)
def test_a_box_agrees_with_one_box_of_its_label(real, shadow, cases):
    (report,) = compared(message(real, shadow))["shadows"]
    assert (report["both"], report["only_real"], report["only_shadow"]) == cases


def test_classifiers_are_compared_by_their_best_class():
    cat, dog = ({"label": label, "score": 0.5} for label in ("cat", "dog"))
    same, other = ([cat, dog], [cat]), ([cat, dog], [dog, cat])
    (report,) = compared(*(message(*pair, kind="classes") for pair in (same, other)))["shadows"]
    assert (report["same_frames"], report["labels"]["cat"]["agreement"]) == (1, 0.5)


@pytest.mark.parametrize(
    ("real", "shadow", "frames", "agreement", "warning"),
    [
        ([], [], 200, None, "No evidence: neither model found anything"),
        ([box(0)], [box(0)], 99, 1, "Too little evidence"),
        ([box(0)], [], 100, 0, "n found nothing at all"),
        ([box(0)], [box(0, "0")], 100, 0, "no label in common"),
        ([box(0)], [box(0), box(0, "tv")], 100, 0.5, "Only one model ever finds tv,"),
        ([box(0)], [box(0)], 100, 1, None),
    ],
)
def test_the_report_says_what_its_figure_is_worth(real, shadow, frames, agreement, warning):
    (report,) = compared(*(message(real, shadow, n) for n in range(frames)))["shadows"]
    assert report["agreement"] == agreement
    assert [warning in text for text in report["warnings"]] == [True] * bool(warning)
    assert report["speed"]["real"]["p50_ms"] == (frames - 1) / 2


def test_the_worst_frames_are_of_different_moments_in_any_order():
    sizes = {0: 3, 1: 5, 2: 4, 10: 1, 20: 2, 30: 6}
    messages = [message([box(200 * n) for n in range(size)], [], f) for f, size in sizes.items()]
    for seed in range(20):
        random.Random(seed).shuffle(messages)
        (report,) = compared(*messages, top=3)["shadows"]
        assert [frame["frame"] for frame in report["most_different"]] == [30, 1, 20]


def test_damaged_messages_are_counted_and_text_stays_text():
    good, rng = message([box(0, "\x1b[2J")], [box(300)], camera="a\x1b[2J"), random.Random(1)
    damaged = [bytearray(good) for _ in range(500)]
    for one in damaged:
        one[rng.randrange(len(one))] = rng.choice(b'-9e."[x\xff')
    report = compared(good, b" " * (1 << 20) + good, *map(bytes, damaged))
    read = sum(shadow["frames"] for shadow in report["shadows"])
    assert 1 < read < 500
    assert report["notes"][0] == f"{502 - read} messages could not be read."
    assert "\x1b" not in format_report(report, is_live=True)


@pytest.mark.parametrize("step", [1, 2, 5, 10, 25, 30])
def test_the_share_holds_whichever_frames_the_camera_selects(step):
    assert 90 <= sum(is_sampled(step * n, 0.1) for n in range(1000)) <= 110
