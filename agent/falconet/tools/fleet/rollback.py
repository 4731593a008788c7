"""Undoes a rollout from what the agents remember of it, so also one whose command was killed."""

from collections.abc import Callable, Sequence
from typing import Any

from falconet.errors import BrokerError, ConfigError
from falconet.spelling import suggest
from falconet.supervisor.updates.request import ConfigMessage
from falconet.tools.fleet import planning, request_ids
from falconet.tools.fleet.agent_update import (
    CHANGED_BY_OTHER,
    ROLLBACK_WAITS,
    AgentOutcome,
    AgentResult,
)
from falconet.tools.fleet.config_client import STATUS_QUERY, ConfigClient, PendingRequest
from falconet.tools.fleet.directory import AgentDirectory
from falconet.tools.fleet.remote_agent import RemoteAgent
from falconet.tools.fleet.reports import ConfigStateReport
from falconet.tools.fleet.request_ids import kind_of, rollout_of
from falconet.tools.fleet.rollout import RolloutResult, gather


class FleetRollback:
    def __init__(
        self,
        directory: AgentDirectory,
        client: ConfigClient,
        timeout: float,
        dry_run: bool,
        report: Callable[[str], None],
    ) -> None:
        self.result = RolloutResult("")
        self._directory = directory
        self._client = client
        self._timeout = timeout
        self._dry_run = dry_run
        self._report = report

    async def run(self, agents: Sequence[RemoteAgent], rollout: str | None) -> None:
        """Without `rollout`, it undoes the newest. Raises ConfigError and BrokerError."""
        agents = [agent for agent in agents if agent.state and agent.state.remote != "off"]
        self.result.agents = {agent.id: AgentResult() for agent in agents}
        await self._directory.follow(agents, "config/result", assured=True)
        await gather(self._wait_for_changes(agent) for agent in agents if agent.online)
        await self._directory.fetch_retained_sets(agents)
        known = self._known_rollouts(agents)
        self.result.id = self._client.rollout = rollout or self._newest(known)
        self._report(f"undoing {self.result.id}")
        await gather(map(self._undo, agents))
        is_untouched = len(self.result.with_outcome(AgentOutcome.UNTOUCHED)) == len(agents)
        if is_untouched and self.result.id not in known:
            raise ConfigError(f"no agent has {self.result.id}; {suggest(self.result.id, known)}")
        if is_untouched:
            self._report("no agent has its change")

    async def _wait_for_changes(self, agent: RemoteAgent) -> None:
        """A killed rollout's change may still be loading. An agent answers requests in order."""
        request = PendingRequest(agent, "patch", STATUS_QUERY)
        answer = await self._client.query_answer(request)
        if answer and answer.status == "dry_run":
            if await self._directory.wait_until(
                agent, lambda: _state(agent).revision == answer.revision, self._timeout
            ):
                return
        elif not agent.online:
            return
        reason = f"it refuses: {answer.error}" if answer and answer.error else "it does not answer"
        self.result.agents[agent.id].set_outcome(AgentOutcome.UNKNOWN, reason)

    def _known_rollouts(self, agents: Sequence[RemoteAgent]) -> list[str]:
        """The oldest first."""
        requests: list[object] = []
        for agent in agents:
            state, waiting = _state(agent), self._waiting_set(agent)
            # `last` still names a rollout that is undone, so a second run undoes no older one.
            requests += [state.last and state.last.id, waiting and waiting.id]
            requests += [entry.request for entry in state.lineage or ()]
        return sorted({*filter(None, map(rollout_of, requests))}, key=request_ids.start_of)

    def _newest(self, known: Sequence[str]) -> str:
        if unknown := self.result.with_outcome(AgentOutcome.UNKNOWN):
            raise ConfigError(
                f"{unknown[0]} may know a newer rollout, but "
                f"{self.result.agents[unknown[0]].reason}; name the rollout, or --skip that agent"
            )
        if not known:
            raise ConfigError("no agent knows of a rollout")
        if known[1:] and not request_ids.start_of(known[-1]):
            raise ConfigError(f"name the rollout, as these have no date: {', '.join(known)}")
        return known[-1]

    def _waiting_set(self, agent: RemoteAgent) -> ConfigMessage | None:
        return planning.waiting_set(agent, self._client.topic(agent, "set"))

    async def _undo(self, agent: RemoteAgent) -> None:
        result = self.result.agents[agent.id]
        try:
            if result.outcome is AgentOutcome.UNTOUCHED:
                await self._withdraw_set(agent, result)
            if result.outcome is AgentOutcome.UNTOUCHED:
                await self._find_change(agent, result)
            elif result.outcome is AgentOutcome.ROLLED_BACK and agent.online:
                # It has just returned, and may have received the set.
                await self._wait_for_changes(agent)
                await self._find_change(agent, result)
            if result.outcome is AgentOutcome.CHANGED and not result.reason:
                await self._roll_back(agent, result)
        except BrokerError:
            result.set_outcome(AgentOutcome.UNKNOWN, "the broker is out of reach")

    async def _find_change(self, agent: RemoteAgent, result: AgentResult) -> None:
        """Sets CHANGED if the agent has the change, with a reason if that cannot be undone."""
        state = _state(agent)
        if state.lineage is None:
            await self._find_change_in_answers(agent, result)
            return
        for index, entry in enumerate(state.lineage):
            if rollout_of(entry.request) == self.result.id:
                result.revision = entry.revision
                result.before = next((older.revision for older in state.lineage[index + 1 :]), None)
                later = rollout_of(state.lineage[0].request)
                reason = f"undo {later} first" if later else f"{CHANGED_BY_OTHER} since"
                result.set_outcome(AgentOutcome.CHANGED, reason if index else None)
                return

    async def _find_change_in_answers(self, agent: RemoteAgent, result: AgentResult) -> None:
        """For an earlier release. It shows its last answer, and repeats older ones on request."""
        state, rollout = _state(agent), self.result.id
        last = state.last
        is_ours = last and last.status != "rejected" and rollout_of(last.id) == rollout
        answers = [last] if last and is_ours else []
        if state.revision and not answers:
            if not (agent.online and request_ids.start_of(rollout)):
                reason = "its release does not show what made its revision"
                offline = "" if agent.online else "it is offline, and "
                result.set_outcome(AgentOutcome.UNKNOWN, offline + reason)
                return
            for request_id in self._client.change_ids():
                request = PendingRequest(agent, "patch", STATUS_QUERY, request_id)
                if (answer := await self._client.query_answer(request)) is None:
                    result.set_outcome(AgentOutcome.UNKNOWN, "it does not answer")
                    return
                answers.append(answer)
        for answer in answers:
            # A rollout's other requests that an agent applies are its rollbacks.
            kind = kind_of(answer.id)
            if kind.isdecimal() and answer.status == "applied":  # an earlier release's command
                is_change = answer.revision == max(state.revisions, default=0)
            else:
                is_change = answer.status == "applied" and kind != request_ids.UNDO
            if is_change and answer.revision == state.revision:
                result.revision = answer.revision
                result.set_outcome(AgentOutcome.CHANGED)
            elif is_change and answer.revision < state.revision:
                reason = f"it took the change as revision {answer.revision}, and a later one runs"
                result.set_outcome(AgentOutcome.UNKNOWN, reason)

    async def _roll_back(self, agent: RemoteAgent, result: AgentResult) -> None:
        fields: dict[str, Any] = {"base_revision": result.revision}
        if result.before is not None:  # otherwise the agent takes the previous one
            fields["revision"] = result.before
        if not agent.online:
            await self._retain_rollback(agent, result, fields)
            return
        fields["dry_run"] = self._dry_run
        answer = await self._client.deliver(PendingRequest(agent, "rollback", fields))
        if answer is None:
            result.set_outcome(AgentOutcome.UNKNOWN, "its rollback was not answered")
        elif answer.status == "applied":
            result.before, result.diff = answer.revision, answer.diff
            result.set_outcome(AgentOutcome.ROLLED_BACK)
        elif answer.status == "dry_run":
            result.diff = answer.diff
            result.set_outcome(AgentOutcome.WOULD_CHANGE)
        else:
            result.reason = f"it refused the rollback: {answer.error}"

    async def _retain_rollback(
        self, agent: RemoteAgent, result: AgentResult, fields: dict[str, Any]
    ) -> None:
        waiting = self._waiting_set(agent)
        if waiting and str(waiting.id).startswith(f"{self.result.id}-{request_ids.UNDO}"):
            result.set_outcome(AgentOutcome.WAITING, ROLLBACK_WAITS)
        elif result.before is None:
            result.reason = "it is offline, and its release takes no retained rollback"
        elif waiting:
            result.reason = f"it is offline, and another set ({waiting.id}) waits for it"
        elif self._dry_run:
            result.set_outcome(AgentOutcome.WOULD_WAIT)
        elif refusal := await self._client.retain_set(agent, fields, request_ids.UNDO):
            result.reason = refusal
        else:
            result.set_outcome(AgentOutcome.WAITING, ROLLBACK_WAITS)

    async def _withdraw_set(self, agent: RemoteAgent, result: AgentResult) -> None:
        waiting = self._waiting_set(agent)
        if waiting is None or waiting.config is None or not (rollout := rollout_of(waiting.id)):
            return
        if (kind := kind_of(waiting.id)) == request_ids.UNDO:
            return
        is_merged = kind != request_ids.SET  # an earlier release's command does not say
        if rollout != self.result.id:
            if is_merged and request_ids.start_of(rollout) > request_ids.start_of(self.result.id):
                reason = f"the set that waits for it may have the change; undo {rollout} first"
                result.set_outcome(AgentOutcome.UNKNOWN, reason)
        elif self._dry_run:
            result.set_outcome(AgentOutcome.WOULD_CHANGE, "its retained set would be withdrawn")
        elif refusal := await self._client.retain_set(agent, None):
            result.set_outcome(AgentOutcome.UNKNOWN, refusal)
        elif is_merged:
            reason = "its retained set is withdrawn, with the patches of earlier rollouts in it"
            result.set_outcome(AgentOutcome.LEFT_OUT, f"{reason}; run those again")
        else:
            result.set_outcome(AgentOutcome.ROLLED_BACK, "its retained set is withdrawn")


def _state(agent: RemoteAgent) -> ConfigStateReport:
    assert agent.state
    return agent.state
