"""Sends a config request to an agent, and finds out for certain what happened to it.

A request or its answer can be lost when either side reconnects. Sending it again could apply a
change that is no longer wanted. So the client sends a dry run with the same ID. The agent serves
requests in order and repeats its answer to a known ID, so `dry_run` proves that the first was lost.
"""

import asyncio
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from falconet.mqtt.backlog import Message
from falconet.tools.fleet import request_ids
from falconet.tools.fleet.directory import ABSENCE_SECONDS, AgentDirectory
from falconet.tools.fleet.remote_agent import RemoteAgent
from falconet.tools.fleet.reports import AnswerReport
from falconet.tools.remote.signing import next_counter, sign

MAX_OPEN = 200  # their answers must fit mosquitto's queue of 1000
TRIES = 3
STATUS_QUERY = {"config": {}, "dry_run": True}


@dataclass
class PendingRequest:
    agent: RemoteAgent
    action: str
    fields: dict[str, Any]
    id: str | None = None
    """The ID of the last attempt. None if nothing has been sent."""

    @property
    def answer(self) -> AnswerReport | None:
        """The final answer. `rolled_back` may still follow `applied`."""
        answer = self.agent.answers.get(self.id or "")
        return None if answer is None or answer.status == "pending" else answer


class ConfigClient:
    def __init__(
        self,
        directory: AgentDirectory,
        key: Ed25519PrivateKey | None,
        timeout: float,
        report: Callable[[str], None],
    ) -> None:
        self._directory = directory
        self._key = key
        self._timeout = timeout
        self._report = report
        self.rollout = request_ids.new_rollout_id()
        self._counters: dict[RemoteAgent, int] = {}
        self._open = asyncio.Semaphore(MAX_OPEN)

    def topic(self, agent: RemoteAgent, action: str) -> str:
        return f"{self._directory.prefix}/{agent.id}/config/{action}"

    def change_ids(self) -> list[str]:
        """Every ID with which the rollout can have changed an agent."""
        kinds = [f"{request_ids.CHANGE}-{attempt}" for attempt in range(TRIES)]
        kinds += [request_ids.SET, request_ids.MERGED_SET]
        return [f"{self.rollout}-{kind}" for kind in kinds]

    def _unique_id(self, kind: str) -> str:
        return f"{self.rollout}-{kind}-{uuid.uuid4().hex[:8]}"

    @property
    def public_key(self) -> bytes | None:
        return self._key.public_key().public_bytes_raw() if self._key else None

    async def deliver(self, request: PendingRequest) -> AnswerReport | None:
        """Returns None if the result is unknown. Like all methods here, it may raise
        BrokerError."""
        is_dry = request.fields.get("dry_run", False)
        seconds = min(self._timeout, ABSENCE_SECONDS) if is_dry else self._timeout
        async with self._open:
            for attempt in range(TRIES):
                await self._directory.connection.wait_connected()
                if is_dry or request.action == "rollback":
                    request.id = self._unique_id("check" if is_dry else request_ids.UNDO)
                else:
                    request.id = self.change_ids()[attempt]
                request.agent.answers[request.id] = None
                answer = await self._ask(request, request.action, request.fields, seconds)
                if is_dry or answer is None or answer.status != "dry_run":
                    return answer
        return AnswerReport(status="rejected", error=f"the request was lost {TRIES} times")

    async def query_answer(self, request: PendingRequest) -> AnswerReport | None:
        """Asks for the answer to a request that was sent earlier. Without an ID, the answer only
        shows that the agent has served all earlier requests."""
        request.id = request.id or self._unique_id("check")
        request.agent.answers.setdefault(request.id, None)
        if request.answer is None:
            async with self._open:
                await self._ask(request, "patch", STATUS_QUERY, self._timeout)
        return request.answer

    async def retain_set(
        self, agent: RemoteAgent, fields: dict[str, Any] | None, kind: str = request_ids.SET
    ) -> str | None:
        """Publishes a retained set, or clears it with None. Returns why the broker refused, if
        so."""
        request_id = self._unique_id(kind) if kind == request_ids.UNDO else f"{self.rollout}-{kind}"
        payload = self._encode(agent, "set", {"id": request_id} | fields) if fields else b""
        async with self._open:
            refusal = await self._directory.connection.publish(
                Message(self.topic(agent, "set"), payload, 1, True)
            )
        return refusal and f"the broker refuses {self.topic(agent, 'set')}: {refusal}"

    async def _ask(
        self, request: PendingRequest, action: str, fields: dict[str, Any], seconds: float
    ) -> AnswerReport | None:
        agent, request_id = request.agent, request.id
        assert request_id
        connections, is_reported = agent.connections, False

        def has_update() -> bool:
            nonlocal is_reported
            answer = agent.answers[request_id]
            if answer and answer.status == "pending" and not (is_reported or "dry_run" in fields):
                is_reported = True
                self._report(f"{agent.id}: pending: {answer.reason}")
            return request.answer is not None or agent.connections != connections

        # An agent that keeps reconnecting must not block the rollout for ever.
        for tries in range(2 * TRIES):
            connections, topic = agent.connections, self.topic(agent, action)
            payload = self._encode(agent, action, {"id": request_id} | fields)
            refusal = await self._directory.connection.publish(Message(topic, payload, 1))
            if refusal and not tries and fields is request.fields:
                error = f"the broker refuses {topic}: {refusal}"
                agent.answers[request_id] = AnswerReport(status="rejected", error=error)
            if not await self._directory.wait_until(agent, has_update, seconds) or request.answer:
                break
            if "dry_run" not in fields:
                action, fields = "patch", STATUS_QUERY
        return request.answer

    def _encode(self, agent: RemoteAgent, action: str, request: dict[str, Any]) -> bytes:
        if self._key is None:
            return orjson.dumps(request)
        seen = max(agent.state.counter if agent.state else 0, self._counters.get(agent, 0))
        self._counters[agent] = counter = next_counter(seen)
        return sign(request, self.topic(agent, action), counter, self._key)
