"""Asks one agent for its `doctor` findings or its recent log."""

import asyncio
import uuid
from contextlib import suppress
from typing import Any

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from falconet.errors import BrokerError, ConfigError
from falconet.mqtt.backlog import Message
from falconet.mqtt.connection import Incoming
from falconet.tasks import wait_at_most
from falconet.tools.fleet.directory import MAX_BYTES
from falconet.tools.fleet.remote_agent import RemoteAgent
from falconet.tools.fleet.reports import DiagnosticsReport
from falconet.tools.remote.connection import OperatorConnection
from falconet.tools.remote.signing import next_counter, sign


async def ask(
    connection: OperatorConnection,
    root: str,
    what: str,
    fields: dict[str, Any],
    key: Ed25519PrivateKey | None,
    seconds: float,
) -> DiagnosticsReport | None:
    """Returns None if no answer comes. Raises ConfigError and BrokerError."""
    agent, topic = RemoteAgent(root), f"{root}/diagnostics/{what}"
    request = {"id": uuid.uuid4().hex[:12]} | fields
    answers, is_answered = list[DiagnosticsReport](), asyncio.Event()

    def on_message(message: Incoming) -> None:
        if len(message.payload) > MAX_BYTES or not message.topic.startswith(f"{root}/"):
            return
        agent.on_message(message.topic.removeprefix(f"{root}/"), message.payload, 0)
        if message.topic == f"{topic}/result" and not answers:
            with suppress(ValueError):
                answer = DiagnosticsReport.model_validate_json(message.payload)
                if answer.id == request["id"]:
                    answers.append(answer)
                    is_answered.set()

    connection.message_handler = on_message
    retained = [f"{root}/{name}" for name in ("status", "info", "config/state")]
    await connection.subscribe([*retained, f"{topic}/result"])
    _check(agent, root, is_signed=key is not None)
    payload = orjson.dumps(request)
    if key:
        payload = sign(request | {"boot_id": agent.boot_id}, f"{topic}/get", next_counter(0), key)
    if refusal := await connection.publish(Message(f"{topic}/get", payload, 1)):
        raise BrokerError(f"the broker refuses {topic}/get: {refusal}")
    await wait_at_most(is_answered, seconds)
    return answers[0] if answers else None


def _check(agent: RemoteAgent, root: str, is_signed: bool) -> None:
    if agent.info is None:
        raise ConfigError(
            f"the broker holds nothing at {root}/info; "
            "check --agent and --prefix, and that this user may read it"
        )
    if not agent.online:
        raise ConfigError("the agent is offline")
    if agent.state and agent.state.lineage is None:
        raise ConfigError("the agent's release has no diagnostics; upgrade it")
    if agent.state and agent.state.remote == "signed" and not is_signed:
        raise ConfigError("this agent takes only signed messages; give --key FILE")
