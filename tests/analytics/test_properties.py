"""What holds for any sequence of results, ticks, closes, edits and restarts."""

import json
import random
from collections import Counter

import pytest
from jsonschema import Draft202012Validator

from falconet.analytics.events import left_for
from rig import ROOT
from rig.scenes import MIDDLE, UPWARDS, SceneSimulator, detection_at, jittered
from rig.visits import RestartableScene

EVENT, OCCUPANCY = (
    Draft202012Validator(json.loads((ROOT / f"config/schemas/{name}.json").read_text()))
    for name in ("event", "occupancy")
)
LABELS = ["person", "car", "truck"]


def chaos(seed):
    """The scene at its start, and then each update."""
    rng = random.Random(seed)
    zones = {
        name: {
            "points": points,
            **{
                key: rng.choice([0, 0.3, 1])
                for key in ("enter_after", "leave_after", "dwell_after")
            },
        }
        for name, points in {"a": MIDDLE, "b": [[0, 0], [1, 0], [0.3, 1]]}.items()
    }
    zones["b"]["labels"] = ["car", "person"]
    simulator = SceneSimulator(
        rng.choice([1, 5, 30]), zones=zones, lines={"l": {"points": UPWARDS}}
    )
    yield simulator.scene
    walkers = [[rng.uniform(350, 650), rng.uniform(0, 500), rng.choice(LABELS)] for _ in range(5)]
    for _ in range(150):
        simulator.now += rng.choices([0, -1 / simulator.fps, -5, 3, 500], [90, 3, 1, 5, 1])[0]
        if rng.random() < 0.05:
            yield simulator.scene.tick(simulator.now + rng.choice([-1, 1, 20]))
        if rng.random() < 0.01:
            yield simulator.scene.close("camera")
        for walker in walkers:
            walker[0] += rng.gauss(0, 15)
            walker[2] = rng.choice(LABELS) if rng.random() < 0.05 else walker[2]
        found = [
            jittered(
                detection_at(*walker, score=rng.choice([0, 0.5, 1])),
                rng,
                rng.choice([0, 2, 50]),
            )
            for walker in rng.choices(walkers, k=rng.randrange(8))
        ]
        size = rng.choices([(1000, 500), (500, 1000), (1, 1)], [50, 1, 1])[0]
        yield simulator.show(*found, model=rng.choice(["m", "m", "other"]), size=size)
    yield simulator.scene.close("stopped")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(10))
def test_visits_pair_up_and_counts_follow_from_events(seed):
    updates = chaos(seed)
    counts = next(updates).occupancy
    inside, visits, crossings, owners = {}, Counter(), Counter(), {}
    for update in updates:
        ids = [
            d["track_id"] for d in getattr(update, "detections", ()) if d["track_id"] is not None
        ]
        assert len(ids) == len(set(ids))
        for event in update.events:
            assert owners.setdefault(event["track_id"], event["model"]) == event["model"]
            if event["type"] == "crossed":
                crossings[event["direction"]] += 1
                continue
            who, what = (event["zone"], event["track_id"]), (event["visit"], event["label"])
            visits[event["visit"], event["type"]] += 1
            if event["type"] == "entered":
                assert who not in inside
                inside[who] = what
            else:
                assert event["duration"] >= 0
                assert (inside.pop(who) if event["type"] == "left" else inside[who]) == what
        assert update.occupancy != counts
        counts = update.occupancy or counts
        for zone, tally in counts["zones"].items():
            labels = Counter(label for (name, _), (_, label) in inside.items() if name == zone)
            assert (+Counter(tally["labels"]), tally["total"]) == (labels, labels.total())
        assert +Counter({way: n["total"] for way, n in counts["lines"]["l"].items()}) == crossings
    assert not inside
    assert set(visits.values()) == {1}


def random_config(rng):
    def zone():
        return {
            "points": rng.choices([MIDDLE, [[0, 0], [1, 0], [0.5, 1]]], [9, 1])[0],
            "labels": rng.choices([LABELS, ["car"]], [5, 1])[0],
            "grace": rng.choice([0, 20, 600, 600]),
            **{key: rng.choice([0, 1]) for key in ("enter_after", "leave_after", "dwell_after")},
        }

    zones = {name: zone() for name in "abc" if name == "a" or rng.random() < 0.9}
    return {"zones": zones, "track": {"lost_after": rng.choice([0.5, 2])}}


def interrupt_at_random(camera, rng):
    seconds = rng.choice([0, 3, 15, 100])
    match rng.randrange(7):
        case 0:
            camera.close(rng.choices(["camera_lost", "changed"], [9, 1])[0])
            camera.wait(seconds)
        case 1:
            camera.wait(seconds)
        case 2:
            camera.configure(**random_config(rng))
        case 3:
            camera.restart(seconds, **rng.choice([{}, random_config(rng)]))
        case 4:
            camera.close("stopped")
            camera.restart(seconds, "stopped")
        case 5:
            camera.scene.is_tampered = rng.random() < 0.5
        case 6:
            camera.models = rng.choice([["m"], ["other"], ["m", "other"]])
            camera.configure(**camera.keys)


@pytest.mark.parametrize("seed", range(20))
def test_every_entered_has_one_left_through_drops_edits_and_restarts(seed):
    rng = random.Random(seed)
    camera = RestartableScene(rng.choice([1, 5]), ["m"], **random_config(rng))
    things = [[420 + 50 * n, 250 + 60 * n, rng.choice(LABELS)] for n in range(4)]
    stories, durations, read = {}, Counter(), 0
    for step in range(201):
        if step == 200:
            camera.close("removed")
        elif rng.random() < 0.15:
            interrupt_at_random(camera, rng)
        else:
            things[0][0] += rng.gauss(0, 20)
            found = [jittered(detection_at(*t), rng, 1) for t in things if rng.random() < 0.8]
            camera.show(*found, model=rng.choice(camera.models))
        for event in camera.published[read:]:
            visit = event["visit"]
            stories.setdefault(visit, []).append(event)
            if event.get("duration") is not None:
                assert durations[visit] <= event["duration"]
                durations[visit] = event["duration"]
        read = len(camera.published)
        inside = Counter(
            (story[0]["zone"], story[0]["label"])
            for story in stories.values()
            if story[-1]["type"] != "left"
        )
        zones = camera.scene.occupancy["zones"]
        counted = {(name, k): n for name in zones for k, n in zones[name]["labels"].items()}
        assert +Counter(counted) == inside
    for story in stories.values():
        assert [e["type"] for e in story] in (["entered", "left"], ["entered", "dwelling", "left"])
        assert len({(e["zone"], e["label"]) for e in story}) == 1
        EVENT.validate(json.loads(json.dumps(story[-1] | {"seq": 1})))
    assert any(story[0]["track_id"] != story[-1]["track_id"] for story in stories.values())


def test_payloads_fit_their_schemas():
    events = {}
    for seed in range(2):
        _, *updates = chaos(seed)
        events |= {(e["type"], e.get("reason")): e for update in updates for e in update.events}
        for counts in [update.occupancy for update in updates if update.occupancy][::10]:
            OCCUPANCY.validate(counts)
    assert {kind for kind, _ in events} == {"entered", "left", "dwelling", "crossed"}
    for event in [*events.values(), left_for(events["entered", None])]:
        EVENT.validate(json.loads(json.dumps(event | {"seq": 1}, allow_nan=False)))
        assert event.keys() <= EVENT.schema["properties"].keys()
    assert not EVENT.is_valid(events["entered", None] | {"seq": 1, "type": "left"})
