import json
import re

import pytest
from paho.mqtt.client import topic_matches_sub

from falconet.config.history import HistoryConfig
from falconet.sinks.homeassistant.discovery import (
    MAX_REMOVALS,
    announce,
    topic_filter,
    with_removals,
)
from rig.scenes import MIDDLE, UPWARDS, home_assistant_config

ROOT = "falconet/box"
ALIKE = ["a b", "a_b", "a-b", "a.b", "a_20b", "A b", "a", "b", "a--b", "ä", "agent", "in"]


def messages(cameras, root=ROOT, **more):
    return announce(
        home_assistant_config(cameras, **more), root, "1.0", ["cpu", "vpu:1-2", "vpu:1.2"]
    )


def zones(*names):
    return {"yard": {"zones": {name: {"points": MIDDLE} for name in names}}}


def components(payload):
    return json.loads(payload)["components"]


def test_different_names_never_collide():
    camera = {
        "zones": {name: {"points": MIDDLE, "labels": ["b", "in", "a-b"]} for name in ALIKE},
        "lines": {name: {"points": UPWARDS} for name in ALIKE},
    }
    roots = [ROOT, "falconet-box", "falconet/box/camera/a", "falconet/Box"]
    topics, ids = [], []
    for root in roots:
        for topic, payload in messages(dict.fromkeys(ALIKE[:6], camera), root).items():
            assert re.fullmatch(r"homeassistant/device/[\w-]+/[\w-]+/config", topic, re.ASCII)
            owners = [
                r for r in roots if topic_matches_sub(topic_filter("homeassistant", r), topic)
            ]
            assert owners == [root]
            topics.append(topic)
            ids += [entity["unique_id"] for entity in components(payload).values()]
    assert len(set(topics)) == len(roots) * (1 + 6)
    assert len(set(ids)) == len(roots) * (4 + 6 * (1 + len(ALIKE) * (5 + 2)))


def test_every_entity_goes_with_the_agent():
    for payload in messages({"yard": zones("door")["yard"] | {"snapshots": True}}).values():
        shared = json.loads(payload)["availability"]
        for entity in components(payload).values():
            topics = entity.get("availability", shared)
            assert {"topic": f"{ROOT}/status"} in topics
            assert len(topics) == 1 or entity["availability_mode"] == "all"


def test_a_removed_zone_is_named_by_its_platform_until_it_returns():
    both, one = messages(zones("a", "b")), messages(zones("a"))
    _, topic = both
    sent = with_removals(one, both)
    assert components(sent[topic]) == components(one[topic]) | {
        "occupied-b": {"platform": "binary_sensor"},
        "zones-b": {"platform": "sensor"},
    }
    assert with_removals(one, sent) == sent
    assert with_removals(both, sent) == both


def test_a_removed_rule_is_removed():
    before = messages({"yard": {"rules": {"r": {"python": "r.py"}}}})
    _, camera = with_removals(messages({"yard": {}}), before).values()
    assert components(camera)["rule-r"] == {"platform": "event"}


def test_totals_of_today_need_the_history_and_have_keys_of_their_own():
    shapes = {"zones": {"a": {"points": MIDDLE}}, "lines": {"a": {"points": UPWARDS}}, "tamper": {}}
    without = home_assistant_config({"yard": shapes})
    with_history = without.model_copy(update={"history": HistoryConfig(enabled=True)})
    before, after = (components([*announce(c, ROOT, "1", []).values()][-1]) for c in (without, with_history))  # fmt: skip
    assert before["tamper"]["device_class"] == "tamper"
    assert before.items() <= after.items()
    assert {after[key]["name"]: after[key]["state_class"] for key in after.keys() - before} == {
        "a visits today": "total", "a in today": "total", "a out today": "total", "a net today": "measurement",
    }  # fmt: skip


def test_removals_do_not_pile_up():
    sent = {}
    for first in range(0, 300, 30):
        sent = with_removals(messages(zones(*map(str, range(first, first + 30)))), sent)
    assert max(len(components(payload)) for payload in sent.values()) == 1 + 2 * 60 + MAX_REMOVALS


def test_what_is_switched_off_or_moved_is_cleared_once():
    before = messages(zones("a"))
    cleared = with_removals(messages(zones("a"), enabled=False), before)
    assert cleared == dict.fromkeys(before, b"")
    assert with_removals({}, cleared) == {}
    moved = messages(zones("a"), prefix="home/ha")
    assert with_removals(moved, before) == moved | cleared


@pytest.mark.parametrize(
    "junk",
    [
        b"",
        b"\xff",
        b"[]",
        b'{"components": 1}',
        b'{"components": {"a": 1}}',
        b'{"components": {"a": {"platform": []}}}',
    ],
)
def test_junk_on_the_broker_is_replaced(junk):
    now = messages(zones("a"))
    assert with_removals(now, dict.fromkeys(now, junk)) == now
