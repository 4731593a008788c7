"""Decides which config runs. SIGHUP, messages and the web page's edits all take this one path.

A change is validated, prepared beside the running config, stored together with its answer, switched
to, and answered, in that order. Only the first three steps can reject it. If the agent is killed at
any point, it restarts with the old config or the new one, and sends the matching answer. One task
does all of this, so changes never overlap.

Privacy that an edit of the file adds is the exception. It is put on the running cameras first, so
that it does not wait for a download, and holds even if the rest of the edit is rejected.

The start uses no `Transaction`, because there is no running config to keep. `first_config` only
picks and revalidates the revision. The runtime then loads its models, and retries those that fail.
"""

import asyncio
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import structlog

from falconet.config.schema import Config
from falconet.errors import ConfigError, FalconetError
from falconet.payloads import Payload
from falconet.retry import reason_of
from falconet.sinks.mqtt_service import MqttService
from falconet.supervisor.runtime import Runtime
from falconet.supervisor.updates import plans, undone
from falconet.supervisor.updates.desired import DesiredConfig, LocalConfig
from falconet.supervisor.updates.documents import digest
from falconet.supervisor.updates.page_edits import ClashError
from falconet.supervisor.updates.plans import UpdatePlan
from falconet.supervisor.updates.privacy import added_privacy
from falconet.supervisor.updates.probation import Probation, in_trouble
from falconet.supervisor.updates.request import Action, ConfigAnswer, ConfigMessage
from falconet.supervisor.updates.request_queue import ConfigRequest, ConfigRequestQueue
from falconet.supervisor.updates.revision_store import RevisionStore
from falconet.supervisor.updates.revisions import MAX_CRASHES, RequestLog
from falconet.supervisor.updates.storage import StoredState
from falconet.supervisor.updates.transaction import Transaction
from falconet.tasks import background, in_thread, wait_at_most

PENDING_SECONDS = 1.0
CHECK_SECONDS = 0.25

_log = structlog.get_logger()


class Reconciler:
    def __init__(
        self,
        local: LocalConfig,
        folder: Path,
        runtime: Runtime,
        mqtt: MqttService,
        on_reloaded: Callable[[], None],
    ) -> None:
        self._local = local
        self._runtime = runtime
        self._on_reloaded = on_reloaded
        self.store = RevisionStore(folder, mqtt, self._describe)
        self.queue = ConfigRequestQueue(mqtt, lambda: self._local.config.remote, self.store.refuse)
        self._probation: Probation | None = None
        self._transaction: Transaction | None = None
        self._is_reload_waiting = asyncio.Event()

    @property
    def file(self) -> Config:
        """The local file, with the `remote` and `http` sections that are in force."""
        return self._local.config

    @property
    def plan(self) -> UpdatePlan:
        """What runs now."""
        return UpdatePlan(self._local, self._runtime.desired, self.store.history)

    def reload(self) -> None:
        # The first request in the queue may have read the file already.
        if not any(request.action is Action.RELOAD for request in self.queue.waiting[1:]):
            message = ConfigMessage(id=f"file-{uuid.uuid4().hex[:8]}")
            self.queue.add(ConfigRequest(Action.RELOAD, message))
        self._is_reload_waiting.set()

    async def first_config(self) -> tuple[DesiredConfig, int]:
        """The config to start with, and its revision."""
        local, store = self._local, self.store
        before = store.history
        history = plans.history_at_start(local, before).with_time(time.time(), before)
        store.state = replace(store.state, history=history)
        try:
            if (crashes := history.probation.crashes) >= MAX_CRASHES:
                raise ConfigError(f"the agent stopped unexpectedly {crashes} times")
            plan = plans.for_current_revision(local, history)
            state = StoredState(plan.history, store.requests)
        except ConfigError as error:
            plan, state = self._plan_rollback(str(error))
        else:
            if before.highest and (lost := undone.describe(before, plan)):
                undone.log(lost)
                answer = store.answer(f"file-revision-{history.current}", "applied", **lost)
                state = replace(state, requests=store.requests.with_answer(answer))
        if history.highest:
            await store.save_or_log(state)
        return plan.desired, plan.history.current

    async def run(self) -> None:
        """Runs until cancelled."""
        store, queue = self.store, self.queue
        self._begin_probation(frozenset())
        await store.publish()
        await store.answer_interrupted()
        jobs = self._report_pending(), self._abort_for_privacy(), store.watch_file(queue.wake)
        async with background(*jobs):
            while True:
                queue.wake.clear()
                await self._check_probation()
                if queue.waiting:
                    await self._serve(queue.waiting[0])
                    del queue.waiting[0]
                else:
                    await store.restore_file()
                    await wait_at_most(queue.wake, CHECK_SECONDS if self._probation else None)

    async def _with_privacy_of_file(self) -> DesiredConfig | None:
        """The running config with the privacy that the file has gained, if there is any."""
        try:
            file = await in_thread("config", self._local.read_again)
            running = self._runtime.desired
            desired = running.with_privacy_of(file.config, file.text)
        except FalconetError:  # the reload reports it
            return None
        return None if desired is running else desired

    async def _abort_for_privacy(self) -> None:
        """A change that is still loading its models must not keep the file's privacy waiting."""
        while True:
            await self._is_reload_waiting.wait()
            self._is_reload_waiting.clear()
            earlier = self.queue.waiting[:1]
            if len(self.queue.waiting) > 1 and await self._with_privacy_of_file():
                while self.queue.waiting[:1] == earlier:
                    if self._transaction:
                        self._transaction.abort("the local file has added privacy; try again")
                    await asyncio.sleep(CHECK_SECONDS)

    async def _serve(self, request: ConfigRequest) -> None:
        message, store = request.message, self.store
        if request.retained and request.action is Action.SET:
            store.state = replace(store.state, requests=store.requests.with_retained(message.id))
        if earlier := store.requests.answer_to(message.id):
            store.send(earlier | {"repeated": True})
            return
        if reason := request.rejection_reason(self._local.config, store.requests.counter):
            store.refuse(message.id, reason)
            return
        try:
            await self._apply(request)
        except Exception as error:
            if store.requests.answer_to(message.id):
                # A bug in the switch. The revision is stored as `applied`, but may be only half
                # applied. So the agent ends: its restart runs the revision and sends the answer.
                raise
            await self._reject(request, error)
        self._transaction = None
        await store.publish()
        if request.action is Action.RELOAD:
            self._on_reloaded()

    async def _apply(self, request: ConfigRequest) -> None:
        message, store, runtime = request.message, self.store, self._runtime
        before = runtime.desired
        is_reloading = any(waiting.action is Action.RELOAD for waiting in self.queue.waiting)
        if is_reloading and (private := await self._with_privacy_of_file()):
            await runtime.switch(private, runtime.revision, {})
            _log.info("the file's privacy is applied")
        now = self.plan
        plan = await in_thread("config", partial(plans.for_request, request.action, message, now))
        plan = replace(plan, history=plan.history.with_time(time.time(), now.history))
        is_reload = request.action is Action.RELOAD
        diff = await in_thread(
            "config", partial(plan.desired.diff, before if is_reload else now.desired)
        )
        answer = store.answer(message.id, "applied", diff=diff)
        if is_reload:
            answer |= await in_thread("config", partial(undone.describe, now.history, plan))
        if message.dry_run:
            store.send(answer | {"status": "dry_run"})
            return
        # A restart reads the file again, but it would lose a message that was not stored.
        save = store.save_or_log if is_reload else store.save
        already_failing = (
            self._probation.already_failing if self._probation else in_trouble(runtime)
        )
        revision = plan.history.current
        restart = {"restart_needed": plan.restart_needed} if plan.restart_needed else {}
        # A key or token is revoked even if a model then fails.
        self._local = self._local.with_permissions_of(plan.local)
        if plan.local.config.remote != now.local.config.remote:
            self.queue.retry_refused_set()
        self._transaction = transaction = Transaction(runtime, plan.desired, revision)
        try:
            async with transaction:
                if transaction.changed:
                    await save(StoredState(store.history, store.requests.with_attempt(message.id)))
                await transaction.prepare()
                if not is_reload:
                    transaction.check_new_blur_labels()
                answer |= {"revision": revision, "gaps_ms": transaction.gaps_ms} | restart
                await save(StoredState(plan.history, _answered(store.requests, request, answer)))
                self._local = plan.local
                await transaction.commit()
        finally:
            if self._probation:
                self._probation.overlook(transaction.neighbours)
        if weakened := list(added_privacy(before.config, plan.desired.config)):
            _log.warning("privacy is removed or reduced", cameras=weakened)
        undone.log(answer)
        log = _log.warning if restart else _log.info
        log("config change is applied", id=message.id, revision=revision, **restart)
        if revision != now.history.current:
            self._begin_probation(already_failing - set(transaction.changed))

    async def _reject(self, request: ConfigRequest, error: Exception) -> None:
        message, store = request.message, self.store
        reason, is_bug = reason_of(error), not isinstance(error, FalconetError)
        _log.warning("config change is rejected", id=message.id, reason=reason, exc_info=is_bug)
        gaps = self._transaction.gaps_ms if self._transaction else {}
        answer = store.answer(message.id, "rejected", reason, gaps_ms=gaps)
        if isinstance(error, ClashError):
            answer["clashes"] = error.clashes
        if message.dry_run:
            store.send(answer)
        else:
            requests = _answered(store.requests, request, answer)
            await store.save_or_log(StoredState(store.history, requests))

    def _begin_probation(self, already_failing: frozenset[str]) -> None:
        self._probation = None
        if not self.store.history.revision.proven:
            self._probation = Probation(self._runtime, time.monotonic(), already_failing)

    async def _check_probation(self) -> None:
        probation, store = self._probation, self.store
        if probation is None:
            return
        if failure := probation.failure():
            await self._roll_back(failure, probation.already_failing)
        elif probation.is_over(time.monotonic(), self._local.config.remote.trial_seconds):
            self._probation = None
            history = store.history.after_passed_probation()
            await store.save_or_log(StoredState(history, store.requests))
            await store.publish()

    async def _roll_back(self, reason: str, already_failing: frozenset[str]) -> None:
        plan, state = self._plan_rollback(reason, self._runtime.desired)
        await self.store.save_or_log(state)
        async with Transaction(self._runtime, plan.desired, plan.history.current) as transaction:
            try:
                await transaction.prepare()
            except FalconetError as error:  # the runtime retries, as after a start
                _log.warning("the earlier config does not load yet", reason=str(error))
            await transaction.commit()
        self._begin_probation(already_failing)
        await self.store.publish()

    def _plan_rollback(
        self, reason: str, running: DesiredConfig | None = None
    ) -> tuple[UpdatePlan, StoredState]:
        """The plan, and the state to store with it."""
        store, failed = self.store, self.store.history
        plan = plans.for_failed_revision(self._local, failed, running)
        plan = replace(plan, history=plan.history.with_time(time.time(), failed))
        lost = undone.describe(failed, plan)
        numbers = {"failed": failed.current, "revision": plan.history.current}
        _log.error("config is rolled back", reason=reason, **numbers)
        undone.log(lost)
        request = failed.revision.request
        request = f"file-revision-{failed.current}" if request is None else request
        answer = store.answer(request, "rolled_back", reason, **lost) | numbers
        return plan, StoredState(plan.history, store.requests.with_answer(answer))

    async def _report_pending(self) -> None:
        """Answers `pending`, once, to each request that takes long."""
        store, reported = self.store, set[ConfigRequest]()
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            reported &= set(self.queue.waiting)
            for position, request in enumerate(self.queue.waiting):
                is_slow = time.monotonic() - request.received >= PENDING_SECONDS
                is_answered = store.requests.answer_to(request.message.id)
                if not is_slow or is_answered or request in reported:
                    continue
                reported.add(request)
                step = self._transaction.progress if self._transaction else "it is being checked"
                reason = "an earlier change is under way" if position else step
                store.send(store.answer(request.message.id, "pending", reason=reason))

    def _describe(self) -> Payload:
        remote = self._local.config.remote
        mode = "off" if not remote.enabled else "signed" if remote.public_keys else "on"
        shown = self._runtime.desired.shown
        return {"config": shown, "sha256": digest(shown), "remote": mode}


def _answered(requests: RequestLog, request: ConfigRequest, answer: ConfigAnswer) -> RequestLog:
    if request.keys and request.message.counter is not None:
        requests = requests.with_counter(request.message.counter)
    return requests.with_answer(answer, request.action is Action.SET)
