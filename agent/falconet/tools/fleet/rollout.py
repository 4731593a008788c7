"""Applies a patch to many agents: a canary first, then waves, with a rollback if one fails.

Every online agent first checks the patch in a dry run, so a simple mistake changes nothing. Offline
agents get a retained set only after the others have passed, so they never get a failed change.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog

from falconet.errors import BrokerError, ConfigError, FalconetError, RolloutError, causes
from falconet.retry import reason_of
from falconet.supervisor.updates.secrets import mask
from falconet.tasks import Interruptible
from falconet.tools.fleet import planning, request_ids
from falconet.tools.fleet.agent_update import AgentOutcome, AgentResult, AgentUpdate, RolloutOptions
from falconet.tools.fleet.config_client import ConfigClient
from falconet.tools.fleet.detections import MAX_PEERS, DetectionJudge, Evidence
from falconet.tools.fleet.directory import AgentDirectory
from falconet.tools.fleet.remote_agent import RemoteAgent

MAX_NAMED = 5
SECRET_WARNING = "its retained set holds the patch's URLs in full; run this again later to clear it"

_T = TypeVar("_T")


@dataclass
class RolloutResult:
    id: str
    agents: dict[str, AgentResult] = field(default_factory=dict)
    failure: str | None = None

    def with_outcome(self, *outcomes: AgentOutcome) -> list[str]:
        return [name for name, result in self.agents.items() if result.outcome in outcomes]

    @property
    def not_rolled_back(self) -> list[str]:
        names = self.with_outcome(AgentOutcome.CHANGED, AgentOutcome.UNKNOWN)
        return [name for name in names if self.failure or self.agents[name].failure]


class Rollout:
    def __init__(
        self,
        options: RolloutOptions,
        directory: AgentDirectory,
        client: ConfigClient,
        report: Callable[[str], None],
    ) -> None:
        self.result = RolloutResult(client.rollout)
        self._options = options
        self._directory = directory
        self._client = client
        self._report = report
        self._judge = DetectionJudge(options.watch)
        self._failures = 0
        self._updates: list[AgentUpdate] = []
        self._rolling_out, self._finishing = Interruptible(), Interruptible()

    def interrupt(self) -> None:
        """The first call stops the rollout and rolls it back. The second stops the rollback."""
        if self._rolling_out.interrupted:
            self._finishing.interrupt()
        else:
            self._rolling_out.interrupt()
            self._report("stopping; interrupt again to leave at once")

    async def run(self, agents: Sequence[RemoteAgent]) -> None:
        """`result` is correct afterwards, even after an error or an interruption."""
        ordered = planning.rollout_order(agents, self._options.canaries)
        parts = self._options, self._directory, self._client, self._judge, self._report
        self._updates = [AgentUpdate(agent, *parts) for agent in ordered]
        self.result.agents = {update.agent.id: update.result for update in self._updates}
        try:
            async with self._rolling_out.block():
                await self._check()
                await self._run_waves()
            self.result.failure = "it was interrupted" if self._rolling_out.interrupted else None
        except Exception as error:  # a bug must not leave half a fleet changed either
            cause = next(cause for cause in causes(error) if isinstance(cause, Exception))
            if not isinstance(cause, FalconetError):
                structlog.get_logger().error("the rollout failed unexpectedly", exc_info=error)
            lost = "lost the broker: " if isinstance(cause, BrokerError) else ""
            self.result.failure = lost + reason_of(cause)
        async with self._finishing.block():
            await (self._roll_back() if self.result.failure else self._retain_sets())

    def _with_outcome(self, *outcomes: AgentOutcome) -> list[AgentUpdate]:
        return [update for update in self._updates if update.result.outcome in outcomes]

    def _online_and_untouched(self) -> list[AgentUpdate]:
        return [
            update for update in self._with_outcome(AgentOutcome.UNTOUCHED) if update.agent.online
        ]

    async def _check(self) -> None:
        for update in self._updates:
            if (state := update.agent.state) is None:
                update.result.set_outcome(AgentOutcome.LEFT_OUT, "it shows no config/state")
            elif state.remote == "off" and planning.changes_nothing(
                state.config, self._options.patch
            ):
                update.result.set_outcome(AgentOutcome.UNCHANGED)
            elif state.remote == "off":
                update.result.set_outcome(
                    AgentOutcome.LEFT_OUT, "remote changes are off in its local config file"
                )
        agents = [update.agent for update in self._with_outcome(AgentOutcome.UNTOUCHED)]
        await self._directory.follow(agents, "config/result", assured=True)
        await self._directory.follow(() if self._options.dry_run else agents, "stats")
        await gather(update.check() for update in self._online_and_untouched())
        rejected = self._with_outcome(AgentOutcome.REJECTED)
        self._failures = len(rejected)
        is_accepted = self._online_and_untouched() or self._with_outcome(AgentOutcome.UNCHANGED)
        if self._failures > self._options.tolerated or (rejected and not is_accepted):
            raise RolloutError(f"the dry run was rejected for {_named(rejected)}")
        for update in self._updates:
            is_ready = update.agent.online and update.result.outcome in (
                AgentOutcome.UNTOUCHED,
                AgentOutcome.UNCHANGED,
            )
            if update.agent.id in self._options.canaries and not is_ready:
                why = update.result.reason or "it is offline"
                raise RolloutError(f"{update.agent.id} cannot be a canary: {why}")

    async def _run_waves(self) -> None:
        options = self._options
        canaries = max(
            1, sum(update.agent.id in options.canaries for update in self._online_and_untouched())
        )
        if not options.dry_run:  # also if it only leaves sets for offline agents
            self._report(f"this is {self.result.id}")
        if sizes := planning.wave_sizes(
            len(self._online_and_untouched()), canaries, options.largest_wave
        ):
            waves = ", ".join(map(str, sizes))
            self._report(
                f"{sum(sizes)} to change, in waves of {waves}; each has {options.watch:g} s"
            )
        if options.dry_run:
            for update in self._online_and_untouched():
                update.result.set_outcome(AgentOutcome.WOULD_CHANGE)
        await self._order_by_stats()
        passed: list[AgentUpdate] = []
        number = 0
        while queue := self._online_and_untouched() or await self._wait_for_returning():
            wave = queue[: planning.wave_size(len(passed), canaries, options.largest_wave)]
            number += 1
            is_canary = len(passed) < canaries
            title = f"wave {number}{' (canary)' if is_canary else ''}"
            self._report(f"{title}: {_named(wave)}")
            untouched = [update.agent for update in queue[len(wave) :][:MAX_PEERS]]
            verdicts = await gather(self._change(update, untouched, is_canary) for update in wave)
            passed += [update for update, good in zip(wave, verdicts, strict=True) if good]
            await gather(map(self._confirm, passed))
            passed = [update for update in passed if not update.result.failure]
            self._report(f"{title}: {sum(verdicts)} of {len(wave)} passed")

    async def _order_by_stats(self) -> None:
        """Only `stats` show which agents detect something, and so make good canaries."""

        async def first_stats(agent: RemoteAgent) -> None:
            await self._directory.wait_until(agent, lambda: agent.samples, self._options.watch)

        await gather(first_stats(u.agent) for u in self._online_and_untouched() if u.result.diff)
        updates = {update.agent: update for update in self._updates}
        ordered = planning.rollout_order(updates, self._options.canaries)
        self._updates = [updates[agent] for agent in ordered]

    async def _change(
        self, update: AgentUpdate, untouched: Sequence[RemoteAgent], is_canary: bool
    ) -> bool:
        """Returns whether the agent has passed."""
        name = update.agent.id
        try:
            if not await update.apply_and_judge(untouched):
                return False
            if (verdict := update.result.detections) is None:
                return True
            must_stop = self._judge.record(verdict)
            if verdict.evidence is Evidence.UNUSUAL:
                if must_stop or is_canary:
                    raise RolloutError(f"{name}: {verdict.text}")
                await self._go_on_without(update, f"{verdict.text}, unlike on most other agents")
                return False
            if verdict.evidence is Evidence.NONE:
                if is_canary and self._options.detections == "require":
                    raise RolloutError(f"{name}: no evidence on detections: {verdict.text}")
                self._report(f"{name}: no evidence on detections: {verdict.text}")
            return True
        except RolloutError as error:
            if is_canary:
                raise
            await self._tolerate(update, error)
            return False

    async def _confirm(self, update: AgentUpdate) -> None:
        try:
            await update.confirm()
        except RolloutError as error:
            await self._tolerate(update, error)

    async def _tolerate(self, update: AgentUpdate, error: RolloutError) -> None:
        """Raises the error if it is one too many."""
        self._failures += 1
        if self._failures > self._options.tolerated:
            raise error
        await self._go_on_without(update, str(error).removeprefix(f"{update.agent.id}: "))

    async def _go_on_without(self, update: AgentUpdate, failure: str) -> None:
        update.result.failure = failure
        self._report(f"{update.agent.id}: {failure}; going on without it")
        await update.roll_back()
        if update.result.outcome is AgentOutcome.UNTOUCHED:  # its request was lost
            update.result.set_outcome(AgentOutcome.LEFT_OUT)

    async def _wait_for_returning(self) -> list[AgentUpdate]:
        """An agent that has just gone offline may return soon, and can then be judged."""

        async def wait_for(agent: RemoteAgent) -> None:
            await self._directory.wait_until(agent, lambda: agent.online, self._options.timeout)

        await gather(
            wait_for(c.agent)
            for c in self._with_outcome(AgentOutcome.UNTOUCHED)
            if c.agent.connections
        )
        return self._online_and_untouched()

    async def _roll_back(self) -> None:
        if touched := self._with_outcome(AgentOutcome.CHANGED, AgentOutcome.UNKNOWN):
            self._report(f"{self.result.failure}; rolling back {_named(touched)}")

        async def roll_back(update: AgentUpdate) -> None:
            try:
                await update.roll_back()
            except BrokerError:
                update.result.reason = "the broker is out of reach"

        for update in self._with_outcome(AgentOutcome.CHANGED):
            update.result.reason = "its rollback was not sent"
        await gather(map(roll_back, touched))

    async def _retain_sets(self) -> None:
        offline = self._with_outcome(AgentOutcome.UNTOUCHED)
        updated_agents = self._with_outcome(
            AgentOutcome.CHANGED, AgentOutcome.UNCHANGED, AgentOutcome.WOULD_CHANGE
        )
        is_proven = any(
            update.agent.online and not (update.result.reason or update.result.failure)
            for update in updated_agents
        )
        for update in offline:
            update.result.set_outcome(
                AgentOutcome.LEFT_OUT, "it is offline, and no set was left for it"
            )
        try:
            await self._directory.fetch_retained_sets(
                [update.agent for update in offline + updated_agents]
            )
            await gather(self._retain_set(update, is_proven) for update in offline)
            await gather(self._clear_used_set(update.agent) for update in updated_agents)
        except* BrokerError as errors:
            self._report(f"lost the broker: {next(causes(errors))}")

    async def _retain_set(self, update: AgentUpdate, is_proven: bool) -> None:
        agent, result, client, options = update.agent, update.result, self._client, self._options
        try:
            config = planning.config_to_build_on(
                agent, client.topic(agent, "set"), client.public_key
            )
        except ConfigError as error:
            result.reason = f"it is offline, and {error}"
            return
        wanted = planning.patched(config, options.patch)
        if planning.changes_nothing(config, options.patch):
            result.set_outcome(
                AgentOutcome.UNCHANGED if config == update.state.config else AgentOutcome.WAITING
            )
        elif options.online_only:
            result.reason = "it is offline"
        elif missing := planning.missing_key(wanted):
            result.reason = f"it is offline, and {missing}"
        elif not is_proven:
            result.reason = "it is offline, and no online agent has shown that the change works"
        elif options.dry_run:
            result.set_outcome(AgentOutcome.WOULD_WAIT)
        else:
            fields = {"config": wanted} | planning.based_on(update.state)
            result.set_outcome(
                AgentOutcome.UNKNOWN, "the broker has not confirmed its retained set"
            )
            kind = request_ids.SET if config == update.state.config else request_ids.MERGED_SET
            refusal = await client.retain_set(agent, fields, kind)
            note = SECRET_WARNING if mask(options.patch) != options.patch else None
            result.set_outcome(
                AgentOutcome.LEFT_OUT if refusal else AgentOutcome.WAITING, refusal or note
            )

    async def _clear_used_set(self, agent: RemoteAgent) -> None:
        """Clears an earlier rollout's set that is no longer needed. It may contain a password."""
        topic = self._client.topic(agent, "set")
        is_ours = planning.is_from_rollout(planning.retained_set(agent, topic))
        if is_ours and not (planning.waiting_set(agent, topic) or self._options.dry_run):
            await self._client.retain_set(agent, None)


async def gather(jobs: Iterable[Coroutine[Any, Any, _T]]) -> list[_T]:
    """The first failure cancels the other jobs."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
    return [task.result() for task in tasks]


def _named(updates: Sequence[AgentUpdate]) -> str:
    more = f" and {len(updates) - MAX_NAMED} more" if len(updates) > MAX_NAMED else ""
    return ", ".join(update.agent.id for update in updates[:MAX_NAMED]) + more
