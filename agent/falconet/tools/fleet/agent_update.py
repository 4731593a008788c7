"""One agent's part in a rollout: dry run, apply, judge, and roll back if needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from falconet.errors import ConfigError, RolloutError
from falconet.supervisor.updates.documents import Json
from falconet.tools.fleet import canary, planning, request_ids
from falconet.tools.fleet.canary import StatsWindow
from falconet.tools.fleet.config_client import ConfigClient, PendingRequest
from falconet.tools.fleet.detections import DetectionJudge, DetectionTally, Verdict
from falconet.tools.fleet.directory import AgentDirectory
from falconet.tools.fleet.remote_agent import RemoteAgent
from falconet.tools.fleet.reports import AnswerReport, ConfigStateReport, Difference

CHANGED_BY_OTHER = "somebody else has changed its config"
ROLLBACK_WAITS = "a retained set rolls it back when it returns"
MAX_ATTEMPTS = 3  # an agent in a restart loop would otherwise get attempts for ever


@dataclass(frozen=True)
class RolloutOptions:
    patch: Json
    canaries: tuple[str, ...]
    largest_wave: int
    watch: float
    slowdown: float
    timeout: float
    dry_run: bool
    online_only: bool
    tolerated: int = 0
    detections: Literal["judge", "require", "ignore"] = "judge"


class AgentOutcome(StrEnum):
    UNTOUCHED = "untouched"
    UNCHANGED = "unchanged"
    LEFT_OUT = "left_out"
    REJECTED = "rejected"
    CHANGED = "changed"
    WAITING = "waiting"
    ROLLED_BACK = "rolled_back"
    UNKNOWN = "unknown"
    WOULD_CHANGE = "would_change"
    WOULD_WAIT = "would_wait"


@dataclass
class AgentResult:
    outcome: AgentOutcome = AgentOutcome.UNTOUCHED
    reason: str | None = None
    before: int | None = None
    """The revision that ran when the change was sent."""
    revision: int | None = None
    """The revision that the change created."""
    diff: tuple[Difference, ...] = ()
    detections: Verdict | None = None
    failure: str | None = None
    """Why it failed, if the rollout went on without it."""

    def set_outcome(self, outcome: AgentOutcome, reason: str | None = None) -> None:
        self.outcome, self.reason = outcome, reason


class AgentUpdate:
    """Its methods raise RolloutError for what must stop the rollout, and BrokerError."""

    def __init__(
        self,
        agent: RemoteAgent,
        options: RolloutOptions,
        directory: AgentDirectory,
        client: ConfigClient,
        judge: DetectionJudge,
        report: Callable[[str], None],
    ) -> None:
        self.agent = agent
        self.result = AgentResult()
        self._options = options
        self._directory = directory
        self._client = client
        self._judge = judge
        self._report = report
        self._attempts = 0
        self._checked: int | None = None
        self._request: PendingRequest | None = None
        self._old: ConfigStateReport | None = None
        self._boot_id: str | None = None

    @property
    def state(self) -> ConfigStateReport:
        assert self.agent.state
        return self.agent.state

    async def check(self) -> None:
        """Sends a dry run. An agent that has gone offline stays unchecked."""
        fields = {"config": self._options.patch, "dry_run": True}
        answer = await self._client.deliver(PendingRequest(self.agent, "patch", fields))
        if answer is None:
            if self.agent.online:
                self.result.set_outcome(
                    AgentOutcome.LEFT_OUT, "it seems online, but does not answer"
                )
        elif answer.status != "dry_run":
            self.result.set_outcome(AgentOutcome.REJECTED, answer.error)
        elif not answer.diff:
            self.result.set_outcome(AgentOutcome.UNCHANGED)
        else:
            self._checked, self.result.diff = answer.revision, answer.diff

    async def apply_and_judge(self, untouched: Sequence[RemoteAgent]) -> bool:
        """Returns whether the agent is healthy with the change. If it stays UNTOUCHED, it is
        offline. The verdict on its detections is left in `result`."""
        self._attempts += 1
        if self._attempts > MAX_ATTEMPTS:
            self.result.set_outcome(AgentOutcome.LEFT_OUT, "it keeps going offline before its turn")
            return False
        if self._checked is None:
            await self.check()
            if self.result.outcome is AgentOutcome.REJECTED:  # too late to refuse the whole rollout
                self.result.outcome = AgentOutcome.LEFT_OUT
        if self._checked is None or (before := await self._baseline()) is None:
            return False
        tally = self.agent.start_tally(is_changed=True)
        if not await self._apply():
            return False
        peers = [agent.start_tally(is_changed=False) for agent in untouched if agent.samples]
        return await self._watch_and_judge(before, tally, peers)

    async def _watch_and_judge(
        self, before: StatsWindow, tally: DetectionTally, peers: Sequence[DetectionTally]
    ) -> bool:
        options, keys = self._options, {difference.key for difference in self.result.diff}
        windows, is_healthy = 0, False
        while (after := await self._watch()) is not None:
            windows += 1
            if problems := list(canary.hard_failures(before, after, keys)):
                raise self._failure("; ".join(problems))
            if not is_healthy:
                problems = list(canary.regressions(before, after, keys, options.slowdown))
                if problems and windows == 1:
                    continue  # a camera may still be connecting
                if problems:
                    raise self._failure("; ".join(problems))
                is_healthy = True
            if options.detections == "ignore":
                return True
            if (verdict := self._judge.verdict(tally, peers, keys, windows)).is_final:
                self.result.detections = verdict
                return True
            if windows == 2:
                self._report(f"{self.agent.id}: waiting for its usual detections")
        return False

    async def confirm(self) -> None:
        """Checks that an agent that has passed is still online and still has the change."""
        await self._wait_while_healthy(lambda: self.agent.online, self._options.timeout)

    async def _baseline(self) -> StatsWindow | None:
        agent, options = self.agent, self._options
        seconds = options.watch + options.timeout
        if not await self._directory.wait_until(
            agent, lambda: agent.has_stats_of(options.watch) or not agent.online, seconds
        ):
            self.result.set_outcome(AgentOutcome.LEFT_OUT, "it sends no stats to judge it by")
        elif not agent.online:
            self._checked = None
        elif duplicate_id := agent.samples[-1].mqtt.problem:
            self.result.set_outcome(AgentOutcome.LEFT_OUT, duplicate_id)
        elif self.state.revision != self._checked:
            self.result.set_outcome(AgentOutcome.LEFT_OUT, CHANGED_BY_OTHER)
        else:
            return self._window()
        return None

    def _window(self) -> StatsWindow:
        return StatsWindow(list(self.agent.samples), self.state.config, dict(self.agent.models))

    async def _apply(self) -> bool:
        self._old, self._boot_id = self.state, self.agent.boot_id
        fields = {"config": self._options.patch} | planning.based_on(self._old)
        self._request = PendingRequest(self.agent, "patch", fields)
        self.result.before = self._old.revision
        self.result.set_outcome(AgentOutcome.UNKNOWN, "it has not answered")
        answer = await self._client.deliver(self._request)
        self._record_answer(answer)
        if answer is None:
            raise self._failure(
                "it does not answer" if self.agent.online else "it has gone offline"
            )
        if answer.status == "rejected" and str(answer.error).startswith("base_"):
            self.result.set_outcome(AgentOutcome.LEFT_OUT, CHANGED_BY_OTHER)
        elif answer.status != "applied":
            raise self._failure(f"{answer.status}: {answer.error}")
        elif self.result.outcome is AgentOutcome.CHANGED:
            self._report(
                f"{self.agent.id}: applied: revision {answer.revision}, was {self.result.before}"
            )
        return self.result.outcome is AgentOutcome.CHANGED

    def _record_answer(self, answer: AnswerReport | None) -> None:
        result = self.result
        if answer is None:
            return
        if answer.status == "applied" and answer.revision != result.before:
            result.set_outcome(AgentOutcome.CHANGED)
            result.revision, result.diff = answer.revision, answer.diff or result.diff
        else:
            outcomes = {
                "applied": AgentOutcome.UNCHANGED,
                "dry_run": AgentOutcome.UNTOUCHED,
                "rolled_back": AgentOutcome.ROLLED_BACK,
            }
            result.set_outcome(outcomes.get(answer.status, AgentOutcome.REJECTED), answer.error)

    async def _watch(self) -> StatsWindow | None:
        """Returns None if somebody has made a later change, so that this one cannot be judged."""
        agent, options = self.agent, self._options
        agent.samples = []

        def is_over() -> bool:
            return self._is_state_current and (
                agent.has_stats_of(options.watch) or self._is_changed_by_other
            )

        await self._wait_while_healthy(is_over, options.watch + options.timeout)
        if self._is_changed_by_other:
            self.result.reason = f"not judged, as {CHANGED_BY_OTHER}"
            return None
        return self._window()

    @property
    def _is_state_current(self) -> bool:
        """Whether `config/state` has caught up with the answer."""
        return max(self.state.revisions, default=0) >= (self.result.revision or 0)

    @property
    def _is_changed_by_other(self) -> bool:
        return self._is_state_current and self.state.revision != self.result.revision

    @property
    def _rollback_reason(self) -> str | None:
        """Why the agent no longer has the change: a failed probation, or somebody's rollback."""
        assert self._request
        for answer in (self._request.answer, self.state.last):
            if answer and answer.id == self._request.id and answer.status == "rolled_back":
                return f"the revision failed its trial: {answer.error}"
        is_back = self._is_state_current and self.state.revision < (self.result.revision or 0)
        return f"somebody has returned it to revision {self.state.revision}" if is_back else None

    async def _wait_while_healthy(self, ready: Callable[[], bool], seconds: float) -> None:
        agent = self.agent

        def failure_reason() -> str | None:
            return self._rollback_reason or (
                "it has restarted" if agent.boot_id != self._boot_id else None
            )

        in_time = await self._directory.wait_until(
            agent, lambda: failure_reason() or ready(), seconds
        )
        if reason := failure_reason():
            raise self._failure(reason)
        if not in_time:
            raise self._failure("its stats have stopped" if agent.online else "it has gone offline")

    def _failure(self, reason: str) -> RolloutError:
        return RolloutError(f"{self.agent.id}: {reason}")

    async def roll_back(self) -> None:
        result = self.result
        if result.outcome is AgentOutcome.UNKNOWN:
            assert self._request
            if self._request.id is None:
                result.set_outcome(AgentOutcome.UNTOUCHED)
            else:
                self._record_answer(await self._client.query_answer(self._request))
        if result.outcome is not AgentOutcome.CHANGED:
            return
        result.reason = "its rollback was not answered"
        fields = {"revision": result.before, "base_revision": result.revision}
        request = PendingRequest(self.agent, "rollback", fields)
        answer = None if self._rollback_reason else await self._client.deliver(request)
        if answer and answer.status == "applied":
            result.set_outcome(AgentOutcome.ROLLED_BACK)
        elif reason := self._rollback_reason:
            result.set_outcome(AgentOutcome.ROLLED_BACK, reason)
        elif answer:
            is_late = str(answer.error).startswith("base_")
            result.reason = (
                f"{CHANGED_BY_OTHER if is_late else 'it refused the rollback'}: {answer.error}"
            )
        elif not self.agent.online:
            result.reason = f"it is offline; {await self._retain_old_config()}"

    async def _retain_old_config(self) -> str:
        agent, client = self.agent, self._client
        assert self._old
        if self.state.revision != self.result.revision:
            return "its last known revision is not this rollout's"
        if self.state.lineage is not None:
            fields: Json = {"revision": self.result.before}
        elif planning.can_be_set_back(self.result.diff):
            fields = {"config": self._old.config}
        else:
            return "its old secrets are not known here"
        await self._directory.fetch_retained_sets([agent])
        try:
            planning.config_to_build_on(agent, client.topic(agent, "set"), client.public_key)
        except ConfigError as error:
            return str(error)
        fields |= planning.based_on(self.state)
        return await client.retain_set(agent, fields, request_ids.UNDO) or ROLLBACK_WAITS
