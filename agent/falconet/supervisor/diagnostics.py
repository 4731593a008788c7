"""Answers an operator's request for the agent's `doctor` findings, or for its recent log.

`falconet doctor` opens each camera and loads each model. Beside a running agent, that could take a
camera's last connection, a USB stick or the last free memory. So here, cameras, models and devices
are described from what the agent already knows. Only the harmless checks run, in a child process.

A signed request has a topic and a counter, as a config message has. That counter is not stored,
because a full disk is a reason to ask. Instead the request names the agent's `boot_id`.
"""

import asyncio
import pickle
import time
from collections.abc import Callable, Iterable, Iterator

import orjson

from falconet import logs
from falconet.children import child_process
from falconet.errors import InvalidInputError
from falconet.payloads import Payload, timestamp
from falconet.serving.status import ModelState
from falconet.sinks.mqtt_service import MqttService
from falconet.supervisor.redaction import Redactor, secrets_of
from falconet.supervisor.requests import DiagnosticsRequest
from falconet.supervisor.runtime import Runtime
from falconet.supervisor.status import StatusSnapshot
from falconet.supervisor.updates.desired import LocalConfig
from falconet.supervisor.updates.documents import Json, map_leaves
from falconet.supervisor.updates.reconciler import Reconciler
from falconet.systemd.credentials import variables
from falconet.tasks import in_thread
from falconet.token_bucket import TokenBucket
from falconet.video.metadata import CameraState
from falconet_drivers.checks import Finding

MAX_ANSWER_BYTES = 100_000  # AWS IoT Core takes 128 kB
MAX_TEXT_CHARACTERS = 4000
CHECK_SECONDS = 60.0
RATES = {"doctor": (1 / 30, 3), "log": (1 / 2, 10)}  # a second, and in a burst

_LEVELS = ("debug", "info", "warning", "error")
_STATUSES = ("fault", "warning", "ok")


class Diagnostics:
    def __init__(
        self,
        local: LocalConfig,
        reconciler: Reconciler,
        runtime: Runtime,
        mqtt: MqttService,
        status: Callable[[], StatusSnapshot],
    ) -> None:
        self._first_file = local
        self._reconciler = reconciler
        self._runtime = runtime
        self._mqtt = mqtt
        self._status = status
        self._counter = 0
        self._rate_limits = {what: TokenBucket(*rate) for what, rate in RATES.items()}
        self._checking = asyncio.Lock()

    async def answer(self, what: str, request: DiagnosticsRequest) -> Payload:
        """Raises FalconetError."""
        remote = self._reconciler.file.remote
        if not remote.diagnostics:
            raise InvalidInputError(
                "diagnostics are off; set remote.diagnostics in the local config file"
            )
        if what not in RATES:
            raise InvalidInputError(f"there are only these diagnostics: {', '.join(RATES)}")
        topic = f"{self._mqtt.root}/diagnostics/{what}/get"
        form = request.verified(remote.public_keys, topic, self._mqtt.boot_id, self._counter)
        if remote.public_keys:
            self._counter = form.counter or 0
        if not self._rate_limits[what].take(time.monotonic()):
            raise InvalidInputError(f"too many requests; ask again in {1 / RATES[what][0]:g} s")
        documents = self._documents_with_secrets()
        findings = await self._findings() if what == "doctor" else []

        def build() -> Payload:
            redactor = Redactor(secrets_of(documents, variables()))
            if what == "doctor":
                return findings_answer(findings, redactor)
            return log_answer(logs.recent(), form.lines, form.level, redactor)

        return {"id": form.id} | await in_thread("diagnostics", build)

    def _documents_with_secrets(self) -> list[Json]:
        """The log may be older than the running config."""
        revisions = self._reconciler.store.history.revisions.values()
        documents = [self._first_file.text, self._runtime.desired.stored]
        http = self._reconciler.file.http  # a reload may have changed it
        for token in filter(None, [http.token, http.metrics_token]):
            documents.append({"http": {"token": token.get_secret_value()}})
        return documents + [revision.config for revision in revisions]

    async def _findings(self) -> list[Finding]:
        async with self._checking:
            try:
                async with asyncio.timeout(CHECK_SECONDS):
                    checked = await self._run_checks()
            except (TimeoutError, OSError) as error:
                reason = str(error) or f"they took over {CHECK_SECONDS:g} s"
                text = f"the checks of drivers, devices and folders failed: {reason}"
                checked = [Finding("warning", "doctor", text)]
        status = self._status()
        counted_twice = [
            Finding("warning", f"camera {name}", f"{problem}; {fix}")
            for name in self._runtime.desired.config.cameras
            if name in status.cameras
            for problem, fix in self._runtime.counted_twice(name)
        ]
        return [*checked, *running_findings(status), *counted_twice]

    async def _run_checks(self) -> list[Finding]:
        runtime = self._runtime
        given = runtime.desired.config, runtime.inference.inventory.survey, self._first_file.path
        async with child_process("falconet.tools.doctor.passive", piped=True) as child:
            assert child.process.stdin
            assert child.process.stdout
            child.process.stdin.write(pickle.dumps(given))
            child.process.stdin.close()
            output = await child.process.stdout.read()
            await child.wait()
            if child.process.returncode:
                raise ChildProcessError(f"their process {child.exit_description}")
        return [Finding(**finding) for finding in orjson.loads(output.splitlines()[-1])]


def running_findings(status: StatusSnapshot) -> Iterator[Finding]:
    """In place of opening the cameras and loading the models."""
    for name, camera in status.cameras.items():
        health, subject = camera.health, f"camera {name}"
        if health.state is CameraState.STREAMING:
            text = f"gives pictures of {health.width}x{health.height}; decoder: {health.decoder}"
            yield Finding("ok", subject, text)
        else:
            text = f"is {health.state}{f': {health.reason}' if health.reason else ''}"
            yield Finding("fault" if health.reason else "warning", subject, text)
    for name, model in status.models.items():
        state, subject = model.status, f"model {name}"
        places = ", ".join(f"{where.device} by {where.backend}" for where in state.serving)
        text = f"is {state.state}{f' on {places}' if places else ''}"
        text += f": {state.reason}" if state.reason else ""
        if state.state is ModelState.READY:
            yield Finding("ok", subject, text)
        else:
            yield Finding("fault" if state.reason and not places else "warning", subject, text)
        if model.errors or model.not_finite or model.restarts:
            text = (
                f"since the start: {model.errors} failed inferences, {model.not_finite} with NaN "
                f"or infinity, {model.restarts} restarts of a worker"
            )
            yield Finding("warning", subject, text)
    described = {f"camera {name} is {c.health.state}" for name, c in status.cameras.items()}
    described |= {f"model {n} is not ready ({m.status.state})" for n, m in status.models.items()}
    for problem in status.problems:
        if problem not in described:
            yield Finding("fault" if problem == status.stall else "warning", "agent", problem)


def findings_answer(findings: Iterable[Finding], redactor: Redactor) -> Payload:
    entries = [
        {"status": f.status} | redactor.data({"subject": f.subject, "text": f.text, "mend": f.fix})
        for f in sorted(findings, key=lambda finding: _STATUSES.index(finding.status))
    ]
    kept = _first_that_fit(entries)
    return {"findings": kept, "omitted": len(entries) - len(kept)}


def log_answer(events: list[Payload], lines: int, level: str, redactor: Redactor) -> Payload:
    left_out = _LEVELS[: _LEVELS.index(level)]
    chosen = [event for event in events if event["level"] not in left_out][-lines:]
    kept = _first_that_fit(
        {"event": ""}
        | redactor.data(event)
        | {"timestamp": timestamp(event["timestamp"]), "level": event["level"]}
        for event in reversed(chosen)
    )
    return {"lines": kept[::-1], "omitted": len(chosen) - len(kept)}


def _first_that_fit(entries: Iterable[Payload]) -> list[Payload]:
    """Give it masked text only, as it also cuts long values."""
    kept, room = [], MAX_ANSWER_BYTES - 1000  # the rest is for the ID and the other fields
    for entry in entries:
        encodable = map_leaves(entry, _encodable)
        if (room := room - len(orjson.dumps(encodable)) - 1) < 0:
            break
        kept.append(encodable)
    return kept


def _encodable(_: object, value: Json) -> Json:
    if isinstance(value, int) and abs(value) >= 1 << 53:
        return str(value)
    if not isinstance(value, str):
        return value
    if len(value) > MAX_TEXT_CHARACTERS:  # a traceback has its cause at the end
        value = f"{value[: MAX_TEXT_CHARACTERS // 2]}…{value[-MAX_TEXT_CHARACTERS // 2 :]}"
    return value.encode(errors="backslashreplace").decode()
