"""A rollout over agents that only a script could make behave so."""

import asyncio

from falconet.tools.fleet.agent_update import AgentOutcome, RolloutOptions
from falconet.tools.fleet.remote_agent import RemoteAgent
from falconet.tools.fleet.reports import AnswerReport, ConfigStateReport, Difference
from falconet.tools.fleet.rollout import Rollout

PATCH = {"cameras": {"yard": {"fps": 2}}}
OPTIONS = RolloutOptions(PATCH, (), 100, 30, 2, 600, dry_run=False, online_only=False)


def agent(name, online, **cameras):
    state = ConfigStateReport(revision=1, config={"cameras": cameras}, remote="on")
    return RemoteAgent(name, online, connections=int(online), state=state)


class Broker:
    """Both the directory and the client. An agent that is waited for leaves, or returns."""

    public_key, rollout = None, "rollout-1"

    def __init__(self, diff):
        self.diff, self.waits, self.left, self.said = diff, 0, [], []

    async def wait_until(self, agent, ready, seconds):
        self.waits += 1
        assert self.waits < 100, "the rollout never ends"
        agent.online = not agent.online
        return ready()

    async def deliver(self, request):
        return AnswerReport(status="dry_run", revision=1, diff=self.diff)

    async def retain_set(self, agent, fields, kind):
        self.left.append(agent.id)

    async def follow(self, *_, **__):
        pass

    fetch_retained_sets = follow

    def topic(self, agent, action):
        return f"falconet/{agent.id}/config/{action}"


def roll_out(broker, *agents):
    rollout = Rollout(OPTIONS, broker, broker, broker.said.append)
    asyncio.run(rollout.run(agents))
    assert rollout.result.failure is None
    return rollout.result.agents


def test_an_agent_that_keeps_restarting_does_not_hold_the_rollout_for_ever():
    broker = Broker([Difference(key="cameras.yard.fps", new=2)])
    result = roll_out(broker, agent("restless", True, yard={"url": "a.mp4"}))["restless"]
    assert (result.outcome, result.reason) == (
        AgentOutcome.LEFT_OUT,
        "it keeps going offline before its turn",
    )


def test_no_set_is_left_for_an_agent_that_lacks_the_camera():
    """It would refuse that set, and with it every later rollout that was built upon it."""
    broker, yard = Broker([]), {"url": "a.mp4"}
    agents = (
        agent("has-it", True, yard=yard),
        agent("away", False, yard=yard),
        agent("lacks", False),
    )
    entries = roll_out(broker, *agents)
    assert (entries["lacks"].outcome, broker.left) == (AgentOutcome.LEFT_OUT, ["away"])
    assert entries["lacks"].reason == "it is offline, and cameras.yard would have no url"
    assert broker.said == ["this is rollout-1"]  # `fleet rollback` needs it to withdraw the set
