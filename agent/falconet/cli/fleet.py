"""`falconet fleet`."""

import asyncio
import signal
import sys
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TextIO

import orjson

from falconet.cli import fleet_diagnostics
from falconet.cli.formatting import format_diff, terminal_safe
from falconet.cli.operator import named_broker, read_document
from falconet.cli.signals import new_loop, run_until_signalled
from falconet.cli.table import table
from falconet.errors import ConfigError
from falconet.spelling import suggest
from falconet.tools.fleet import planning, request_ids
from falconet.tools.fleet.agent_update import AgentOutcome, AgentResult, RolloutOptions
from falconet.tools.fleet.config_client import ConfigClient
from falconet.tools.fleet.detections import Evidence
from falconet.tools.fleet.directory import AgentDirectory
from falconet.tools.fleet.remote_agent import RemoteAgent
from falconet.tools.fleet.rollback import FleetRollback
from falconet.tools.fleet.rollout import Rollout, RolloutResult
from falconet.tools.remote.connection import OperatorConnection
from falconet.tools.remote.signing import read_private_key

FAILED, NOT_ROLLED_BACK, INCOMPLETE = 2, 3, 4
HASH_DIGITS = 8


def main(arguments: Namespace) -> int:
    if arguments.action == "rollout":
        return new_loop().run_until_complete(_roll_out(arguments))
    action = {"list": _list, "rollback": _roll_back}.get(arguments.action, fleet_diagnostics.run)
    return run_until_signalled(action(arguments), stop_is_success=False)


async def _list(arguments: Namespace) -> int:
    broker, prefix = named_broker(arguments)
    directory = AgentDirectory(OperatorConnection(broker, 0), prefix)
    async with directory.connection.open():
        agents = await directory.discover(arguments.group, arguments.agent)
    listed = [_describe(agent, prefix) for agent in agents]
    if arguments.json:
        print(orjson.dumps(listed).decode())
        return 0
    header = ["AGENT", "VERSION", "REVISION", "REMOTE", "GROUPS", "DEVICES", "MODELS", "HEALTH"]
    print(table([header, *([terminal_safe(cell) for cell in _row(agent)] for agent in listed)]))
    return 0


def _describe(agent: RemoteAgent, prefix: str) -> dict[str, Any]:
    state, waiting = agent.state, planning.waiting_set(agent, f"{prefix}/{agent.id}/config/set")
    return {
        "agent": agent.id,
        "online": agent.online,
        "version": agent.info and agent.info.versions.get("falconet"),
        "revision": state and state.revision,
        "trial": bool(state and state.trial),
        "remote": state and state.remote,
        "waiting": waiting and waiting.id,
        "rollout": request_ids.rollout_of(state.lineage[0].request)
        if state and state.lineage
        else None,
        "groups": agent.groups,
        "devices": [device.model_dump() for device in agent.devices],
        "cameras": {name: camera.model_dump() for name, camera in agent.cameras.items()},
        "models": {
            name: model.model_dump(exclude={"placements"}) | {"hashes": model.hashes}
            for name, model in sorted(agent.models.items())
        },
        "problems": agent.problems,
    }


def _row(agent: dict[str, Any]) -> list[str]:
    notes = [agent["revision"], "on trial" if agent["trial"] else None]
    notes.append(None if agent["waiting"] is None else "a set waits")
    kinds = Counter(d["id"].partition(":")[0] for d in agent["devices"] if d["state"] != "unusable")
    return [
        agent["agent"],
        agent["version"] or "",
        ", ".join(str(note) for note in notes if note is not None),
        agent["remote"] or "",
        ",".join(agent["groups"]),
        ", ".join(f"{count} {kind}" if count > 1 else kind for kind, count in kinds.items()),
        " ".join(_with_hashes(name, model["hashes"]) for name, model in agent["models"].items()),
        "; ".join(agent["problems"]) or "ok",
    ]


def _with_hashes(model: str, hashes: Sequence[str]) -> str:
    return f"{model}@{'+'.join(sha256[:HASH_DIGITS] for sha256 in hashes)}" if hashes else model


async def _roll_out(arguments: Namespace) -> int:
    broker, prefix = named_broker(arguments)
    key = read_private_key(arguments.key) if arguments.key else None
    options = RolloutOptions(
        patch=read_document(arguments.document),
        canaries=tuple(arguments.canary),
        largest_wave=arguments.wave,
        watch=arguments.watch,
        slowdown=arguments.slowdown,
        timeout=arguments.timeout,
        dry_run=arguments.dry_run,
        online_only=arguments.online_only,
        tolerated=arguments.tolerate,
        detections=arguments.detections,
    )
    planning.check_patch(options.patch)
    report = partial(_print, sys.stderr if arguments.json else sys.stdout)
    directory = AgentDirectory(OperatorConnection(broker, options.timeout), prefix, options.watch)
    rollout = Rollout(
        options, directory, ConfigClient(directory, key, options.timeout, report), report
    )
    received: list[int] = []

    def interrupt(number: int) -> None:
        # A closed terminal may send SIGHUP twice. That must not stop the rollback.
        if not (received and number == signal.SIGHUP):
            received.append(number)
            rollout.interrupt()

    async with directory.connection.open():
        agents = _chosen(
            await directory.discover(arguments.group, arguments.agent), arguments, arguments.canary
        )
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        await rollout.run(agents)
    result = rollout.result
    _print_result(result, arguments)
    if result.failure or result.not_rolled_back:
        _print(sys.stderr, *(f"falconet: {line}" for line in _failure_lines(result)))
        return (
            NOT_ROLLED_BACK if result.not_rolled_back else 128 + received[0] if received else FAILED
        )
    is_unjudged = any(
        result.agents[name].reason for name in result.with_outcome(AgentOutcome.CHANGED)
    )
    lacking = result.with_outcome(
        AgentOutcome.LEFT_OUT, AgentOutcome.UNKNOWN, AgentOutcome.REJECTED, AgentOutcome.ROLLED_BACK
    )
    return INCOMPLETE if is_unjudged or lacking else 0


async def _roll_back(arguments: Namespace) -> int:
    broker, prefix = named_broker(arguments)
    key = read_private_key(arguments.key) if arguments.key else None
    wanted = arguments.rollout and arguments.rollout.strip().lower()
    if wanted is not None and request_ids.rollout_of(wanted) != wanted:
        raise ConfigError("a rollout's ID is as it printed it, like rollout-20260131.093000.5f2c")
    report = partial(_print, sys.stderr if arguments.json else sys.stdout)
    directory = AgentDirectory(OperatorConnection(broker, arguments.timeout), prefix)
    client = ConfigClient(directory, key, arguments.timeout, report)
    rollback = FleetRollback(directory, client, arguments.timeout, arguments.dry_run, report)
    async with directory.connection.open():
        agents = _chosen(await directory.discover(arguments.group, arguments.agent), arguments)
        await rollback.run(agents, wanted)
    result = rollback.result
    _print_result(result, arguments)
    if remaining := result.with_outcome(AgentOutcome.CHANGED, AgentOutcome.UNKNOWN):
        _print(sys.stderr, *(f"falconet: {_remains(result, name)}" for name in remaining))
        return NOT_ROLLED_BACK
    return INCOMPLETE if result.with_outcome(AgentOutcome.LEFT_OUT) else 0


def _print_result(result: RolloutResult, arguments: Namespace) -> None:
    if arguments.json:
        _print(sys.stdout, orjson.dumps(_as_data(result), option=orjson.OPT_SORT_KEYS).decode())
    else:
        _print(sys.stdout, *_summary(result, arguments.dry_run), *_evidence_lines(result))


def _chosen(
    agents: Sequence[RemoteAgent], arguments: Namespace, canaries: Sequence[str] = ()
) -> list[RemoteAgent]:
    names = [agent.id for agent in agents]
    for name in (*arguments.skip, *canaries):
        if name not in names:
            raise ConfigError(
                terminal_safe(f"the group has no agent {name!r}; {suggest(name, names)}")
            )
        if name in arguments.skip and name in canaries:
            raise ConfigError(f"--canary and --skip both name {name}")
    chosen = [agent for agent in agents if agent.id not in arguments.skip]
    if not chosen:
        raise ConfigError("--skip leaves no agent")
    for agent in chosen:
        if agent.state and agent.state.remote == "signed" and not arguments.key:
            raise ConfigError(f"{agent.id} takes only signed messages; give --key FILE")
    return chosen


def _print(stream: TextIO, *lines: str) -> None:
    """Ctrl-C also ends a `tee` that reads the output, and the rollback must continue."""
    with suppress(OSError):
        print(*map(terminal_safe, lines), sep="\n", file=stream, flush=True)


def _as_data(result: RolloutResult) -> dict[str, Any]:
    agents = {
        name: {
            "fate": own.outcome,
            "reason": own.reason,
            "before": own.before,
            "revision": own.revision,
            "diff": _diff(own),
            "failure": own.failure,
            "detections": own.detections
            and {"evidence": own.detections.evidence, "reason": own.detections.text},
        }
        for name, own in result.agents.items()
    }
    return {"rollout": result.id, "failure": result.failure, "agents": agents}


def _diff(result: AgentResult) -> list[dict[str, Any]]:
    return [difference.model_dump() for difference in result.diff]


def _summary(result: RolloutResult, with_diffs: bool) -> list[str]:
    """Agents with the same outcome and details share their lines."""
    groups: dict[tuple[AgentOutcome, tuple[str, ...]], list[str]] = defaultdict(list)
    for name, own in sorted(result.agents.items()):
        details = "\n".join(filter(None, [own.failure, own.reason])).splitlines()
        details += format_diff(_diff(own) if with_diffs else ())
        groups[own.outcome, tuple(details)].append(name)
    lines = []
    for (outcome, notes), names in sorted(groups.items()):
        lines.append(f"{outcome.replace('_', ' ')} ({len(names)}): {', '.join(names)}")
        lines += [f"  {note}" for note in notes]
    return lines


def _evidence_lines(result: RolloutResult) -> list[str]:
    verdicts = [result.agents[n].detections for n in result.with_outcome(AgentOutcome.CHANGED)]
    counts = Counter(verdict.evidence for verdict in verdicts if verdict)
    if result.failure or not counts:
        return []
    if not counts[Evidence.USUAL]:
        return ["detections: no evidence from any agent"]
    return [
        f"detections: as usual on {counts[Evidence.USUAL]}, no evidence on {counts[Evidence.NONE]}"
    ]


def _remains(result: RolloutResult, name: str) -> str:
    own = result.agents[name]
    has = "still has" if own.outcome is AgentOutcome.CHANGED else "may have"
    before = "" if own.before is None else f"; its revision before was {own.before}"
    return f"{name} {has} the change{before}"


def _failure_lines(result: RolloutResult) -> list[str]:
    lines = f"the rollout stopped: {result.failure}".splitlines() if result.failure else []
    lines += [_remains(result, name) for name in result.not_rolled_back]
    if any(own.detections and own.detections.unusual for own in result.agents.values()):
        lines.append("if the change is meant to do that, add --detections ignore")
    if not result.not_rolled_back:
        was_changed = result.with_outcome(AgentOutcome.ROLLED_BACK)
        lines.append("all that it changed is rolled back" if was_changed else "nothing was changed")
    return lines
