"""`regions: auto` counts distant people in a real agent, by the benchmark's score."""

from dataclasses import replace

import pytest
from benchmarks.counting import pets, scenes
from benchmarks.counting.boxes import compare_boxes
from benchmarks.counting.replay import count_labelled_boxes
from benchmarks.counting.runs import model_settings, run_falconet

AUTO = {"regions": "auto"}


def count(data, scene, model, keys):
    run = run_falconet(model_settings(data, model), scene.camera(data) | keys)
    return scene.score(data, run.crossings), run


def test_the_labelled_boxes_make_exactly_the_true_crossings(data):
    """So the truth and the agent agree on directions, and any error is a detector's."""
    assert scenes.PETS.score(data, count_labelled_boxes(data)) == (100, (), ())


def test_regions_count_people_that_are_too_small_for_the_whole_frame(data):
    """The whole frame finds about half of these."""
    score, run = count(data, replace(scenes.WIDE, scored=range(280, 350)), "fastestdet", AUTO)
    assert score.true >= 15
    assert score.found_share >= 0.8
    assert len(score.false) <= 2
    assert run.inferences < 2.5


@pytest.mark.long
def test_regions_count_the_wide_scene(data):
    score, run = count(data, scenes.WIDE, "yolox", AUTO)
    assert score.found >= 96  # the whole frame finds 74
    assert len(score.false) < 5
    assert run.inferences < 1.5


@pytest.mark.long
@pytest.mark.parametrize("name", ["smaller", "two", "noise", "flicker"])
def test_regions_count_held_out_scenes(data, name):
    scene = scenes.HELD_OUT[name]
    score, run = count(data, scene, "yolox", AUTO)
    assert score.found_share >= 0.94
    assert score.false_share <= 0.06
    assert run.inferences < 1.75 * len(scene.insets)


@pytest.mark.long
def test_a_near_person_stays_whole_while_distant_ones_are_counted(data):
    scene = scenes.HELD_OUT["near"]
    (score, run), (_, whole) = (count(data, scene, "yolox", keys) for keys in (AUTO, {}))
    near = compare_boxes(whole.results, run.results, least_height=pets.HEIGHT / 2)
    assert score.found_share >= 0.92
    assert near.kept >= 0.98 * near.reference > 100
    assert near.pieces <= 0.02 * near.reference
