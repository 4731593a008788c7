"""`falconet fleet doctor` and `falconet fleet log`."""

import sys
from argparse import Namespace

import orjson

from falconet.cli.formatting import terminal_safe
from falconet.cli.operator import named_agent, named_broker
from falconet.errors import ConfigError
from falconet.tools.fleet.reports import FindingReport, LogLineReport
from falconet.tools.remote import diagnostics
from falconet.tools.remote.connection import OperatorConnection
from falconet.tools.remote.signing import read_private_key

FAULT, UNANSWERED = 2, 3


async def run(arguments: Namespace) -> int:
    broker, prefix = named_broker(arguments)
    root, what = named_agent(arguments, prefix), arguments.action
    key = read_private_key(arguments.key) if arguments.key else None
    fields = {"lines": arguments.lines, "level": arguments.level} if what == "log" else {}
    connection = OperatorConnection(broker, 0)
    async with connection.open():
        answer = await diagnostics.ask(connection, root, what, fields, key, arguments.timeout)
    if answer is None:
        print(
            f"falconet: no answer within {arguments.timeout:g} s; "
            f"check that the broker lets the agent write {root}/diagnostics/{what}/result",
            file=sys.stderr,
        )
        return UNANSWERED
    if answer.error:
        raise ConfigError(terminal_safe(f"the agent refuses: {answer.error}"))
    if arguments.json:
        entries = [entry.model_dump() for entry in (*answer.findings, *answer.lines)]
        print(orjson.dumps(entries).decode())
    else:
        lines = _log(answer.lines) if what == "log" else _findings(answer.findings)
        sys.stdout.writelines(f"{terminal_safe(line)}\n" for line in lines)
    if answer.omitted:
        print(f"falconet: {answer.omitted} more did not fit in the answer", file=sys.stderr)
    return FAULT if any(finding.status == "fault" for finding in answer.findings) else 0


def _findings(findings: tuple[FindingReport, ...]) -> list[str]:
    lines = []
    for finding in findings:
        lines.append(f"{finding.status:8} {finding.subject}: {finding.text}")
        if finding.mend:
            lines.append(f"{'':8} $ {finding.mend}")
    statuses = [finding.status for finding in findings]
    return [*lines, f"Faults: {statuses.count('fault')}. Warnings: {statuses.count('warning')}."]


def _log(entries: tuple[LogLineReport, ...]) -> list[str]:
    lines = []
    for entry in entries:
        fields = dict(entry.model_extra or {})
        traceback = str(fields.pop("exception", "")).splitlines()
        details = (f"{name}={value}" for name, value in fields.items() if value is not None)
        lines.append(" ".join([entry.timestamp, f"{entry.level:7}", str(entry.event), *details]))
        lines += (f"  {line}" for line in traceback)
    return lines
