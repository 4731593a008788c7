import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from falconet.errors import ConfigError
from falconet.supervisor.updates import plans
from falconet.supervisor.updates.desired import LocalConfig
from falconet.supervisor.updates.documents import digest
from falconet.supervisor.updates.request import ConfigMessage
from falconet.supervisor.updates.revisions import RevisionHistory
from falconet.tools.fleet import planning
from falconet.tools.fleet.remote_agent import RemoteAgent
from falconet.tools.fleet.reports import ConfigStateReport, Difference, StatusReport
from falconet.tools.remote.signing import sign

TOPIC = "falconet/box/config/set"
KEY, STRANGER = (Ed25519PrivateKey.from_private_bytes(bytes([seed]) * 32) for seed in (1, 2))
PUBLIC = KEY.public_key().public_bytes_raw()
RUNS = {
    "agent": {"groups": []},
    "models": {},
    "cameras": {"yard": {"url": "rtsp://a:***@host/***", "fps": 5}},
}
WAITS = {"cameras": {}}


def away(held=None, key=None, **state):
    agent = RemoteAgent(
        "agent",
        state=ConfigStateReport(
            **{"revision": 3, "config": RUNS, "sha256": digest(RUNS), "remote": "on"} | state
        ),
    )
    if held:
        request = {"config": WAITS} | held
        agent.retained = sign(request, TOPIC, 50, key) if key else json.dumps(request).encode()
    return agent


@pytest.mark.parametrize(
    ("agents", "canaries", "largest", "sizes"),
    [
        (0, 1, 100, []),
        (1, 1, 100, [1]),
        (20, 1, 100, [1, 3, 12, 4]),
        (300, 1, 100, [1, 3, 12, 48, 100, 100, 36]),
        (5, 2, 1, [2, 1, 1, 1]),
    ],
)
def test_waves(agents, canaries, largest, sizes):
    assert planning.wave_sizes(agents, canaries, largest) == sizes


def test_the_canary_is_an_agent_on_which_a_problem_would_show():
    states = {"a": ["down", "streaming"], "b": ["disabled"], "c": ["streaming"], "d": ["down"]}
    agents = [
        RemoteAgent(name, True, cameras={str(n): StatusReport(state=s) for n, s in enumerate(its)})
        for name, its in states.items()
    ]
    assert [agent.id for agent in planning.rollout_order(agents, ())] == ["c", "b", "a", "d"]
    assert planning.rollout_order(agents, ["d"])[0].id == "d"


@pytest.mark.parametrize(
    ("camera", "is_none"),
    [
        ({"FPS": "5"}, True),
        ({"motion": None}, True),
        ({"url": "rtsp://a:***@host/***"}, True),
        ({"fps": 2}, False),
        ({"url": "rtsp://a:new@host/***"}, False),
        (None, False),
    ],
)
def test_a_patch_that_is_no_change(camera, is_none):
    assert planning.changes_nothing(RUNS, {"cameras": {"yard": camera}}) is is_none


@pytest.mark.parametrize(
    ("agent", "base"),
    [
        (away(), RUNS),
        (away({"id": "rollout-1", "base_revision": 3}), WAITS),
        (away({"id": "rollout-1"}, KEY, remote="signed"), WAITS),
        (away({"id": "rollout-1", "base_revision": 2}), RUNS),
        (away({"id": "rollout-1", "base_sha256": "0" * 64}), RUNS),
        (away({"id": "theirs"}, retained="theirs"), RUNS),
        (away({"id": "theirs"}, last={"id": "theirs", "status": "rejected"}), RUNS),
        (away({"id": "theirs"}, STRANGER, remote="signed", counter=50), RUNS),
        (away({"id": "rollout-1"}, remote="signed"), RUNS),
        (away({"id": "theirs", "nonsense": 1}), RUNS),
    ],
)
def test_what_a_retained_set_builds_on(agent, base):
    assert planning.config_to_build_on(agent, TOPIC, PUBLIC) == base


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        (away({"id": "theirs"}), "somebody's retained set"),
        (away({"id": "rollout-1"}, STRANGER, remote="signed"), "another key"),
        (away(remote="signed", sha256=None), "cannot confirm"),
    ],
)
def test_when_none_may_be_left(agent, reason):
    with pytest.raises(ConfigError, match=reason):
        planning.config_to_build_on(agent, TOPIC, PUBLIC)


def test_an_earlier_release_is_not_sent_a_field_that_it_would_refuse():
    assert planning.based_on(away(sha256=None).state) == {"base_revision": 3}


def test_a_retained_set_keeps_secrets_and_does_not_undo_an_edit_of_the_file(tmp_path):
    def running(fps):
        file = tmp_path / "box.yaml"
        file.write_text(
            f"cameras: {{yard: {{url: 'rtsp://a:hunter2@host/x?key=abc', fps: {fps}}}}}"
        )
        local = LocalConfig.read(file)
        return plans.UpdatePlan(
            local, local.desired, RevisionHistory().after_start(local.desired.stored, True)
        )

    shown = json.loads(json.dumps(running(5).desired.shown))
    config = planning.patched(shown, {"cameras": {"yard": {"priority": 2}}})
    request = ConfigMessage(
        id="r",
        config=config,
        **planning.based_on(ConfigStateReport(revision=0, config=shown, sha256="any")),
    )
    camera = plans.for_request("set", request, running(5)).desired.stored["cameras"]["yard"]
    assert camera == {"url": "rtsp://a:hunter2@host/x?key=abc", "fps": 5, "priority": 2}
    with pytest.raises(ConfigError, match="base_sha256"):
        plans.for_request("set", request, running(6))


def test_a_secret_that_was_replaced_cannot_be_set_back():
    assert planning.can_be_set_back([Difference(key="cameras.yard.fps", old=5, new=2)])
    assert not planning.can_be_set_back(
        [Difference(key="cameras.yard", old=RUNS["cameras"]["yard"])]
    )


@pytest.mark.parametrize(
    "topic", ["info", "devices", "cameras/a", "models/a", "stats", "config/state", "config/result"]
)
def test_nonsense_on_a_topic_is_passed_over(topic):
    agent = RemoteAgent("agent")
    untouched = repr(agent)
    for payload in (
        b"",
        b"\xff",
        b"[1]",
        b"null",
        b'{"revision": -1, "uptime": NaN, "state": 1}',
        b"[" * 9999,
    ):
        agent.on_message(topic, payload, 30)
    assert repr(agent) == untouched


@pytest.mark.parametrize(
    ("patch", "key"),
    [({"camras": {}}, "camras"), ({"agent": {"id": "x"}}, "agent.id"), ({"agent": None}, "agent")],
)
def test_a_patch_of_what_cannot_change_is_refused_although_no_agent_is_there_to_say_so(patch, key):
    planning.check_patch({"Cameras": None, "models": {}, "Agent": {"Groups": ["north"]}})
    with pytest.raises(ConfigError, match=f"^{key}: a rollout may change only"):
        planning.check_patch(patch)
