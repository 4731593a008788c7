import random

import pytest

from falconet.supervisor.assignment import (
    MAX_ISOLATED,
    PipelineCrash,
    assign,
    isolate,
    shared_pipelines,
)


@pytest.mark.parametrize(
    ("setting", "cores", "cameras", "count"),
    [
        ("auto", 2, 0, 1),
        ("auto", 2, 24, 1),
        ("auto", 2, 64, 2),
        ("auto", 4, 64, 3),
        ("auto", 16, 4, 4),
        ("auto", 256, 1000, 8),
        (3, 1, 100, 3),
    ],
)
def test_the_number_of_pipelines(setting, cores, cameras, count):
    assert shared_pipelines(setting, cores, cameras) == count


def test_cameras_stay_and_new_ones_fill_the_emptiest_shared_pipeline():
    assert assign("abcde", {}, 2) == {"a": 0, "b": 1, "c": 0, "d": 1, "e": 0}
    current = {"a": 0, "b": 1, "c": 0, "x": 2}
    assert assign("nacx", current, 2) == {"n": 1, "a": 0, "c": 0, "x": 2}


def crash_until_alone(cameras, culprits, knows_culprit):
    """The final assignment, and the number of crashes that hit an innocent camera."""
    assigned, crashes = dict.fromkeys(cameras, 0), []
    for _ in range(100):
        groups = {c: [n for n in cameras if assigned[n] == assigned[c]] for c in culprits}
        if not (hurting := [c for c in culprits if set(groups[c]) - set(culprits)]):
            return assigned, len(crashes)
        neighbours = groups[hurting[0]]
        suspects = frozenset(hurting[:1] if knows_culprit else neighbours)
        crashes.append(PipelineCrash(0, suspects, "", is_external=False))
        assigned |= isolate(neighbours, crashes, assigned, 1)
    raise AssertionError(assigned)


def test_a_known_culprit_is_alone_after_two_crashes():
    assert crash_until_alone("abcd", "c", True) == ({"a": 0, "b": 0, "c": 1, "d": 0}, 2)


def test_an_unknown_culprit_is_found_by_halving():
    cameras = [f"c{n}" for n in range(64)]
    for culprit in random.Random(0).sample(cameras, 20):
        assert crash_until_alone(cameras, [culprit], False)[1] == 7


def test_the_number_of_further_processes_is_limited():
    cameras = [f"c{n}" for n in range(30)]
    assigned, _ = crash_until_alone(cameras, cameras[:20], True)
    assert max(assigned.values()) == MAX_ISOLATED


def test_kills_from_outside_move_nothing():
    """If memory was short, more processes would make it worse."""
    crashes = [PipelineCrash(0, frozenset("ab"), "", is_external=True)] * 5
    assert isolate("ab", crashes, {"a": 0, "b": 0}, 1) == {}
