"""Undoes a rollout from what the agents remember of it, so also one whose command was killed.

The operator must name the rollout. One that ended before its first change leaves no trace, so the
newest that the agents know may be a good one from last month.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from falconet.errors import BrokerError, ConfigError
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
from falconet.tools.fleet.request_ids import UNDO, kind_of, rollout_of
from falconet.tools.fleet.rollout import RolloutResult, gather

MAX_LISTED = 20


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
        """Raises BrokerError, and ConfigError, which lists the rollouts if none is named."""
        agents = [agent for agent in agents if agent.state and agent.state.remote != "off"]
        self.result.agents = {agent.id: AgentResult() for agent in agents}
        await self._directory.follow(agents, "config/result", assured=True)
        await gather(self._wait_for_changes(agent) for agent in agents if agent.online)
        await self._directory.fetch_retained_sets(agents)
        known = self._known_rollouts(agents)
        if rollout is None:
            raise ConfigError(self._listing("name the rollout to undo", known))
        self.result.id = self._client.rollout = rollout
        self._report(f"undoing {rollout}")
        await gather(map(self._undo, agents))
        if len(self.result.with_outcome(AgentOutcome.UNTOUCHED)) < len(agents):
            return
        if rollout not in known:
            problem = f"no agent has {rollout}; it has changed nothing, or the ID is wrong"
            raise ConfigError(self._listing(problem, known))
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

    def _known_rollouts(self, agents: Sequence[RemoteAgent]) -> Counter[str]:
        """How many agents have each one's change, or will get it. That is 0 for an undone one."""
        known = Counter[str]()
        for agent in agents:
            state, waiting = _state(agent), self._waiting_set(agent)
            last = state.last and state.last.id
            changes: list[object] = [waiting and waiting.id]
            if state.lineage is not None:
                changes += [entry.request for entry in state.lineage]
            elif state.last and state.last.status == "applied" and kind_of(last) != UNDO:
                changes.append(last)
            known.update({*filter(None, map(rollout_of, changes))})
            if answered := rollout_of(last):
                known.setdefault(answered, 0)
        return known

    def _listing(self, problem: str, known: Counter[str]) -> str:
        newest_first = sorted(+known, key=request_ids.start_of, reverse=True)
        rows = [f"  {name}  agents: {known[name]}" for name in newest_first[:MAX_LISTED]]
        lines = [problem, "the agents know these, the newest first:", *(rows or ["  none"])]
        for name in self.result.with_outcome(AgentOutcome.UNKNOWN):
            lines.append(f"{name} may have others, but {self.result.agents[name].reason}")
        return "\n".join(lines)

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
        """Sets CHANGED if the agent has the change, with a reason if it cannot be undone now."""
        state = _state(agent)
        if state.lineage is None:
            await self._find_change_in_answers(agent, result)
            return
        for index, entry in enumerate(state.lineage):
            if rollout_of(entry.request) == self.result.id:
                result.revision = entry.revision
                result.before = next((older.revision for older in state.lineage[index + 1 :]), None)
                if index == 0:
                    result.set_outcome(AgentOutcome.CHANGED)
                elif later := rollout_of(state.lineage[0].request):
                    result.set_outcome(AgentOutcome.CHANGED, f"undo {later} first")
                else:  # a `set` or an edit of the file may have removed the change
                    result.set_outcome(AgentOutcome.UNKNOWN, f"{CHANGED_BY_OTHER} since")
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
                is_change = answer.status == "applied" and kind != UNDO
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
        if waiting and str(waiting.id).startswith(f"{self.result.id}-{UNDO}"):
            result.set_outcome(AgentOutcome.WAITING, ROLLBACK_WAITS)
        elif result.before is None:
            result.reason = "it is offline, and its release takes no retained rollback"
        elif waiting:
            result.reason = f"it is offline, and another set ({waiting.id}) waits for it"
        elif self._dry_run:
            result.set_outcome(AgentOutcome.WOULD_WAIT)
        elif refusal := await self._client.retain_set(agent, fields, UNDO):
            result.reason = refusal
        else:
            result.set_outcome(AgentOutcome.WAITING, ROLLBACK_WAITS)

    async def _withdraw_set(self, agent: RemoteAgent, result: AgentResult) -> None:
        waiting = self._waiting_set(agent)
        if waiting is None or waiting.config is None or not (rollout := rollout_of(waiting.id)):
            return
        if (kind := kind_of(waiting.id)) == UNDO:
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
