"""`falconet config`."""

import asyncio
import sys
import uuid
from argparse import Namespace

import orjson
import yaml

from falconet.cli.formatting import format_diff, terminal_safe
from falconet.cli.operator import named_agent, named_broker, read_document, unknown_agent
from falconet.cli.signals import run_until_signalled
from falconet.errors import BrokerError, ConfigError, causes
from falconet.supervisor.updates.request import MAX_ID_CHARACTERS
from falconet.tools.remote.session import AgentSession, Payload, session
from falconet.tools.remote.signing import next_counter, read_private_key, sign

REJECTED, UNANSWERED = 2, 3
_YAML_STYLE: Payload = {"sort_keys": False, "allow_unicode": True, "default_flow_style": None}


def main(arguments: Namespace) -> int:
    broker, prefix = named_broker(arguments)
    root = named_agent(arguments, prefix)
    command = _GetCommand(arguments) if arguments.action == "get" else _ChangeCommand(arguments)

    async def run() -> int:
        try:
            async with session(broker, root) as agent:
                return await command.run(agent)
        except Exception as error:
            if not (
                isinstance(command, _ChangeCommand)
                and command.is_sent
                and _is_lost_connection(error)
            ):
                raise
            print("falconet: lost the broker; the change may still be applied", file=sys.stderr)
            return UNANSWERED

    return run_until_signalled(run(), stop_is_success=False)


def _is_lost_connection(error: Exception) -> bool:
    return all(isinstance(cause, BrokerError) for cause in causes(error))


class _GetCommand:
    def __init__(self, arguments: Namespace) -> None:
        self._as_json = arguments.json

    async def run(self, agent: AgentSession) -> int:
        if (state := agent.state) is None:
            raise unknown_agent(f"{agent.root}/config/state")
        if self._as_json:
            print(orjson.dumps(state).decode())
            return 0
        notes = [f"revision {state['revision']}", "on trial" if state.get("trial") else None]
        notes.append(None if agent.online else "the agent is offline")
        print(f"# {', '.join(filter(None, notes))}")
        print(yaml.safe_dump(state.get("config"), **_YAML_STYLE), end="")
        return 0


class _ChangeCommand:
    def __init__(self, arguments: Namespace) -> None:
        self.is_sent = False
        self._arguments = arguments
        if len(arguments.id or "") > MAX_ID_CHARACTERS:
            raise ConfigError(f"--id may have at most {MAX_ID_CHARACTERS} characters")
        self._key = read_private_key(arguments.key) if arguments.key else None
        self._retain = getattr(arguments, "retain", False)
        if self._retain and arguments.dry_run:
            raise ConfigError("--dry-run and --retain exclude each other")
        request = {
            "id": arguments.id or uuid.uuid4().hex[:12],
            "base_revision": arguments.base_revision,
            "dry_run": arguments.dry_run or None,
            "revision": getattr(arguments, "revision", None),
            "only_undone": getattr(arguments, "only_undone", False) or None,
            "config": read_document(arguments.document) if "document" in arguments else None,
        }
        self._request = {key: value for key, value in request.items() if value is not None}

    async def run(self, agent: AgentSession) -> int:
        action, state = self._arguments.action, agent.state or {}
        if not (agent.online or self._retain):
            if agent.online is None:
                raise unknown_agent(f"{agent.root}/config/state")
            raise ConfigError("the agent is offline; `config set --retain` waits for its return")
        if state.get("remote") == "signed" and not self._key:
            raise ConfigError("this agent takes only signed messages; give --key FILE")
        payload = orjson.dumps(self._request)
        if self._key:
            counter = next_counter(state.get("counter"))
            payload = sign(self._request, f"{agent.root}/config/{action}", counter, self._key)
        await agent.send(action, payload, self._retain)
        self.is_sent = True
        if not agent.online:
            self._report(f"the agent is offline; {self._request['id']} waits for it on the broker")
            return 0
        try:
            async with asyncio.timeout(self._arguments.timeout):
                while (answer := await agent.answer_to(self._request["id"]))["status"] == "pending":
                    self._report(f"pending: {answer.get('reason')}")
        except TimeoutError:
            self._report(f"no answer to {self._request['id']} yet; the change may still be applied")
            return UNANSWERED
        return self._show(answer)

    def _show(self, answer: Payload) -> int:
        is_accepted = answer["status"] in ("applied", "dry_run")
        if self._arguments.json:
            print(orjson.dumps(answer).decode())
        elif is_accepted:
            print("\n".join(map(terminal_safe, _lines(answer))))
        if not is_accepted:
            for line in str(answer.get("error")).splitlines():
                self._report(f"{answer['status']}: {line}")
        for model, gap in (answer.get("gaps_ms") or {}).items():
            self._report(f"model {model} paused for {gap} ms")
        return 0 if is_accepted else REJECTED

    def _report(self, text: str) -> None:
        print(f"falconet: {terminal_safe(text)}", file=sys.stderr)


def _lines(answer: Payload) -> list[str]:
    lines = format_diff(answer.get("diff") or ())
    if answer.get("repeated"):
        return [f"this id was applied before, as revision {answer['revision']}"]
    done = "dry run" if answer["status"] == "dry_run" else "applied"
    return [*(lines or ["nothing differs"]), f"{done}: revision {answer['revision']} runs"]
