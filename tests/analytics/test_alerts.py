"""Alert rules on zones and lines."""

from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from falconet.analytics.labels import unknown_answers, unknown_labels
from falconet.analytics.rules.alert import AnswerCondition
from rig.scenes import MIDDLE, UPWARDS, SceneSimulator, camera_with, detection_at

SHAPES = {"zones": {"till": {"points": MIDDLE}}, "lines": {"gate": {"points": UPWARDS}}}


def watch(rule, **keys):
    return SceneSimulator(**SHAPES, rules={"r": rule}, **keys)


def alerts(simulator):
    return [event for event in simulator.events if event["type"] == "alert"]


def stand(simulator, seconds, people=1, **more):
    found = [detection_at(420 + 50 * n) | more for n in range(people)]
    simulator.play(seconds, lambda _: found)


def cross(simulator, start=400, end=600, **looks):
    simulator.walk((start, 400), (end, 400), speed=200, **looks)
    simulator.play(3)


def says(label, score=0.9):
    return {"other": {"classes": [{"label": label, "score": score}, {"label": "b", "score": 0.1}]}}


def test_a_visit_that_lasts_raises_one_alert():
    simulator = watch({"zone": "TILL", "labels": ["Person"], "for": 5})
    stand(simulator, 4.9)
    simulator.play(5)  # its track lives on for a while, which must not count
    stand(simulator, 10, label="dog")
    simulator.play(5)
    assert alerts(simulator) == []
    stand(simulator, 20)
    (alert,) = alerts(simulator)
    entered = [event for event in simulator.events if event["type"] == "entered"][-1]
    assert (alert["rule"], alert["zone"], alert["label"]) == ("r", "till", "person")
    assert (alert["visit"], alert["track_id"]) == (entered["visit"], entered["track_id"])
    assert alert["duration"] == pytest.approx(5, abs=0.11)


def test_a_crowd_must_last_and_must_end_before_the_next_alert():
    simulator = watch({"zone": "till", "count": 3, "for": 10})
    for people, seconds, expected in (2, 20, 0), (3, 5, 0), (2, 10, 0), (4, 30, 1), (3, 30, 1), (1, 30, 1), (3, 12, 2):  # fmt: skip
        stand(simulator, seconds, people)
        assert len(alerts(simulator)) == expected
    assert [alert["count"] for alert in alerts(simulator)] == [4, 3]
    assert "track_id" not in alerts(simulator)[0]


def test_a_crowd_that_has_gone_does_not_last_while_its_tracks_do():
    simulator = watch({"zone": "till", "count": 3, "for": 60})
    stand(simulator, 55, people=3)
    stand(simulator, 30, people=2)
    assert alerts(simulator) == []


def test_an_alert_waits_for_the_cooldown_if_it_is_still_true():
    simulator = watch({"zone": "till", "cooldown": 10})
    stand(simulator, 15, people=3)
    simulator.play(30)
    first, second = alerts(simulator)
    assert second["frame"] - first["frame"] == pytest.approx(100, abs=1)
    assert first["visit"] != second["visit"]


@pytest.mark.parametrize("rule", [{"zone": "till"}, {"zone": "till", "count": 1}])
def test_an_edit_does_not_repeat_an_alert(rule):
    simulator = watch(rule)
    stand(simulator, 2)
    simulator.configure(**SHAPES, rules={"r": rule | {"for": 1}})
    stand(simulator, 5)
    assert len(alerts(simulator)) == 1


def test_somebody_who_stays_after_closing_time_raises_an_alert():
    simulator = watch({"zone": "till", "when": "Thu 20:00-06:00"}, time_zone=ZoneInfo("Asia/Tokyo"))
    simulator.time = "2026-01-01T10:59:59.000Z"
    stand(simulator, 5)
    assert alerts(simulator) == []
    simulator.time = "2026-01-01T11:00:00.000Z"
    stand(simulator, 5)
    assert len(alerts(simulator)) == 1


@pytest.mark.parametrize("rule", [{}, {"count": 1}])
def test_somebody_who_goes_just_before_closing_time_raises_none(rule):
    simulator = watch({"zone": "till", "when": "20:00-06:00"} | rule)
    stand(simulator, 30)
    simulator.time = "2026-01-01T20:00:00.000Z"
    simulator.play(10)
    assert simulator.event_types == ["entered", "left"]


def test_a_clock_that_was_never_set_does_not_silence_a_rule():
    simulator = watch({"zone": "till", "when": "Sun 03:00-03:01"})
    simulator.time = "1970-01-01T00:10:00.000Z"
    stand(simulator, 2)
    assert len(alerts(simulator)) == 1


def test_crossings_by_direction_and_label():
    simulator = watch({"line": "gate", "direction": "IN", "labels": "person"})
    cross(simulator, 600, 400)
    cross(simulator, label="dog")
    cross(simulator)
    (alert,) = alerts(simulator)
    crossed = [event for event in simulator.events if event["type"] == "crossed"]
    assert [event["direction"] for event in crossed] == ["out", "in", "in"]
    assert alert == crossed[-1] | {"type": "alert", "rule": "r"}


def test_a_crossing_that_ends_with_its_track_raises_one_alert():
    for end in (lambda s: s.play(5)), (lambda s: s.events.extend(s.scene.close("ended").events)):
        slow_line = {"gate": {"points": UPWARDS, "cross_after": 30}}
        simulator = SceneSimulator(lines=slow_line, rules={"r": {"line": "gate"}})
        simulator.walk((400, 400), (600, 400))
        end(simulator)
        assert [event["type"] for event in simulator.events] == ["crossed", "alert"]


def test_several_crossings_in_a_short_time():
    simulator = watch({"line": "gate", "count": 2, "for": 5})
    for pause, expected in (10, 0), (0, 0), (0, 1), (10, 1):  # a crossing takes 4 s
        cross(simulator)
        assert len(alerts(simulator)) == expected
        simulator.play(pause)
    assert alerts(simulator)[0]["count"] == 2


def test_for_counts_from_the_answer():
    simulator = watch({"zone": "till", "for": 3, "answer": {"model": "other", "is": "No Helmet"}})
    for label in "helmet", "no helmet", "helmet", "no helmet":
        stand(simulator, 2, answers=says(label))
    assert alerts(simulator) == []
    stand(simulator, 2, answers=says("no helmet"))
    assert len(alerts(simulator)) == 1


def plate(text, score=0.9):
    read = {"other": {"text": text, "score": score}}
    return {"m": {"detections": [{"label": "plate", "score": 0.9, "answers": read}]}}


@pytest.mark.parametrize(
    ("answers", "listed", "not_listed"),
    [
        ({}, False, False),
        ({"other": {"skipped": "too small"}}, False, False),
        (says("ab-12"), True, False),
        (says("ab-12", 0.4), False, False),
        (says("c"), False, True),
        ({"other": {"detections": []}}, False, True),
        ({"other": {"detections": [{"label": "c", "score": 1}, {"label": "b", "score": 1}]}}, True, False),
        (plate("AB12"), True, False),
        (plate("AB13"), False, True),
        (plate("AB13", 0.4), False, False),
        (plate(""), False, False),
        ({"m": {"detections": []}}, False, False),
    ],
)  # fmt: skip
def test_answers(answers, listed, not_listed):
    def holds(key):
        answer = {"model": "other", key: ["AB 12", "b"], "min_score": 0.5}
        rule = camera_with(**SHAPES, rules={"r": {"zone": "till", "answer": answer}}).rules["r"]
        return AnswerCondition(rule.answer).holds({"answers": answers})

    assert (holds("is"), holds("is_not")) == (listed, not_listed)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"for": 5}, "needs exactly one of zone, line"),
        ({"zone": "till", "line": "gate"}, "needs exactly one of zone, line"),
        ({"zone": "til"}, "unknown zone 'til'; did you mean 'till'?"),
        ({"line": "till"}, "unknown line 'till'"),
        ({"zone": "till", "direction": "in"}, "direction applies only to a line"),
        ({"line": "gate", "for": 5}, "count and for go together"),
        ({"line": "gate", "count": 5}, "count and for go together"),
        ({"python": "a.py", "for": 5}, "for does not apply to a rule that runs code"),
        ({"zone": "till", "options": {"a": 1}}, "options applies only"),
        ({"zone": "bay", "labels": ["Car", "bus"]}, "'bus' is not among the labels of the zone"),
        ({"zone": "till", "answer": {"model": "other"}}, "needs either is or is_not"),
    ],
)
def test_a_rule_that_could_not_work_is_refused(rule, message):
    zones = SHAPES["zones"] | {"bay": {"points": MIDDLE, "labels": ["car"]}}
    with pytest.raises(ValidationError) as refusal:
        camera_with(zones=zones, lines=SHAPES["lines"], rules={"r": rule})
    assert message in str(refusal.value)


def test_a_label_or_answer_that_no_model_has_is_reported():
    answer = {"model": "other", "is": ["no helmet", "no vest"]}
    camera = camera_with(
        **SHAPES, rules={"r": {"zone": "till", "labels": "persn", "answer": answer}}
    )
    assert [*unknown_labels(camera, {"m": ["person"]})] == [
        "rules.r: no model has 'persn'; did you mean 'person'?"
    ]
    assert [*unknown_answers(camera, {"other": ["No-Helmet", "no_vest"]})] == [
        "rules.r.answer: other never answers 'no vest'; did you mean 'no_vest'?"
    ]
