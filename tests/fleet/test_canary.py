"""An agent's stats under a change, against those from before it."""

import pytest

from falconet.tools.fleet.canary import StatsWindow, hard_failures, regressions
from falconet.tools.fleet.remote_agent import SAMPLES, RemoteAgent
from falconet.tools.fleet.reports import StatsReport, StatusReport


def window(
    frames=750,
    results=300,
    dropped=0,
    ms=20,
    errors=0,
    restarts=0,
    state="ready",
    camera="yard",
    model="m",
    defaults=None,
    shadow_of=None,
    **keys,
):
    """Thirty seconds, on totals that did not begin at 0."""

    def sample(share):
        camera_model = {
            "results": 900 + share * results,
            "dropped": 9 + share * dropped,
            "latency_ms": {"p50": ms if results else None},
        }
        counts = {
            "inferences": 900 + share * results,
            "errors": 9 + share * errors,
            "restarts": 9 + share * restarts,
        }
        cameras = {camera: {"frames": 900 + share * frames, "models": {model: camera_model}}}
        return StatsReport.model_validate(
            {"uptime": 100 + 30 * share, "cameras": cameras, "models": {model: counts}}
        )

    config = {"cameras": {camera: {"url": "rtsp://camera/***"} | keys}}
    config |= {"camera_defaults": defaults, "models": {model: {"shadow_of": shadow_of}}}
    return StatsWindow([sample(0), sample(1)], config, {model: StatusReport(state=state)})


def problems(before, after, changed=(), slowdown=2):
    before, after = window(**before), window(**after)
    return [*hard_failures(before, after, changed), *regressions(before, after, changed, slowdown)]


DOWN = {"frames": 0, "results": 0}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {}),
        ({}, {"results": 160, "ms": 39}),
        ({}, {"results": 30, "fps": 1}),
        ({}, {"results": 0, "fps": 0.02}),
        ({}, {"results": 0, "motion": True}),
        ({}, {"results": 30, "defaults": {"fps": 1}}),
        ({}, {"results": 0, "defaults": {"motion": True}}),
        ({"motion": {"linger": 2}}, {"results": 3, "motion": {"linger": 2}}),
        ({"motion": True, "results": 2}, {}),
        ({}, {"ms": 110}),
        ({}, {"frames": 150, "results": 140, "url": "rtsp://camera/sub"}),
        ({"frames": 300, "fps": 10}, {"frames": 30, "results": 30, "fps": 1}),
        (DOWN, DOWN),
        ({"frames": 2, "results": 2}, DOWN),
        ({"errors": 30}, {"errors": 40}),
        ({}, {"errors": 1}),
        ({"restarts": 1}, {"restarts": 1}),
        ({"state": "waiting", "results": 0}, {"state": "waiting", "results": 0}),
        ({}, {"model": "text", "results": 0}),
    ],
)
def test_what_passes(before, after):
    assert problems(before, after) == []


@pytest.mark.parametrize(
    ("before", "after", "problem"),
    [
        ({}, DOWN, "camera yard gives no frames"),
        ({}, DOWN | {"motion": True}, "camera yard gives no frames"),
        ({}, DOWN | {"url": "rtsp://other/***"}, "camera yard gives no frames"),
        ({}, DOWN | {"camera": "new"}, "camera new gives no frames"),
        ({}, {"frames": 300}, "camera yard gives 10.0 frames a second, and gave 25.0"),
        ({}, {"results": 120}, "model m on camera yard gives 4.0 results a second, and gave 10.0"),
        (
            {},
            {"results": 120, "motion": False},
            "model m on camera yard gives 4.0 results a second, and gave 10.0",
        ),
        (
            {},
            {"results": 6, "fps": 1},
            "model m on camera yard gives 0.2 results a second, and gave 10.0",
        ),
        ({}, {"ms": 130}, "model m on camera yard takes 130 ms, and took 20"),
        ({}, {"ms": 130, "motion": True}, "model m on camera yard takes 130 ms, and took 20"),
        (
            {},
            {"model": "new", "results": 0, "dropped": 700},
            "model new on camera yard gives no results",
        ),
        ({}, {"errors": 100}, "model m fails on 25% of its inputs, and did on 0%"),
        ({}, {"restarts": 1}, "a worker of model m has died"),
        ({}, {"state": "failed"}, "model m is failed"),
    ],
)
def test_what_fails(before, after, problem):
    assert problems(before, after) == [problem]


@pytest.mark.parametrize("trouble", [{"restarts": 1}, {"errors": 100}, {"state": "waiting"}])
def test_a_shadow_s_trouble_counts_only_against_a_change_to_it(trouble):
    shadow = {"shadow_of": "real"}
    assert problems(shadow, shadow | trouble, changed={"models.real.source"}) == []
    assert problems(shadow, shadow | trouble, changed={"models.m.source"})


def test_a_slowdown_may_be_allowed_but_never_a_standstill():
    assert problems({}, {"results": 40, "ms": 150}, slowdown=10) == []
    assert problems({}, {"results": 0}, slowdown=1000)


def test_a_new_stream_behind_the_same_mask_may_be_slower():
    assert problems({}, {"frames": 300}, changed={"cameras.yard.url"}) == []


def test_an_agent_keeps_one_window_of_one_run_and_one_revision():
    agent = RemoteAgent("agent")

    def on_message(*uptimes):
        for uptime in uptimes:
            agent.on_message("stats", b'{"uptime": %f}' % uptime, 30)

    agent.on_message("config/state", b'{"revision": 1, "config": {}}', 30)
    on_message(*(tenth / 10 for tenth in range(3000)))
    assert (agent.has_stats_of(30), agent.has_stats_of(35)) == (True, False)
    assert len(agent.samples) <= SAMPLES + 2
    on_message(5, 10)
    assert not agent.has_stats_of(30)
    on_message(40)
    assert agent.has_stats_of(30)
    agent.on_message("config/state", b'{"revision": 2, "config": {}}', 30)
    assert not agent.has_stats_of(30)
