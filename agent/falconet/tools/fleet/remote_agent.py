"""One agent, as its topics show it."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakSet

from pydantic import TypeAdapter

from falconet.config.schema import MAX_CAMERAS, MAX_MODELS
from falconet.tools.fleet.detections import DetectionTally
from falconet.tools.fleet.reports import (
    AnswerReport,
    ConfigStateReport,
    DeviceReport,
    InfoReport,
    ModelStatusReport,
    StatsReport,
    StatusReport,
)

SAMPLES = 20  # the limit for one window, however often `stats` arrive

_DEVICES = TypeAdapter(tuple[DeviceReport, ...])
_Status = TypeVar("_Status", bound=StatusReport)


@dataclass(eq=False)
class RemoteAgent:
    id: str
    online: bool = False
    offline_since: float = field(default_factory=time.monotonic)
    connections: int = 0
    """Counts the agent's reconnects and ours. At each, a message may have been lost."""
    info: InfoReport | None = None
    state: ConfigStateReport | None = None
    devices: tuple[DeviceReport, ...] = ()
    cameras: dict[str, StatusReport] = field(default_factory=dict)
    models: dict[str, ModelStatusReport] = field(default_factory=dict)
    retained: bytes = b""
    """The `config/set` that the broker holds for it."""
    answers: dict[str, AnswerReport | None] = field(default_factory=dict)
    """Only for the request IDs that `ConfigClient` has added."""
    samples: list[StatsReport] = field(default_factory=list)
    """The latest `stats`, all of one run and one revision."""
    _tallies: WeakSet[DetectionTally] = field(default_factory=WeakSet)

    @property
    def groups(self) -> tuple[str, ...]:
        return self.info.groups if self.info else ()

    @property
    def boot_id(self) -> str | None:
        return self.info.boot_id if self.info else None

    @property
    def problems(self) -> list[str]:
        if not self.online:
            return ["offline"]
        parts = (
            ("camera", self.cameras, ("streaming", "disabled")),
            ("model", self.models, ("ready",)),
        )
        return [
            f"{kind} {name} is {condition}"
            for kind, conditions, good in parts
            for name, condition in sorted(conditions.items())
            if condition.state not in good
        ]

    def has_stats_of(self, seconds: float) -> bool:
        return bool(self.samples) and self.samples[-1].uptime - self.samples[0].uptime >= seconds

    def start_tally(self, is_changed: bool) -> DetectionTally:
        """It needs a sample. The tally gets every `stats` message, until the caller drops it."""
        self._tallies.add(tally := DetectionTally(self.samples[-1], is_changed))
        return tally

    def on_message(self, topic: str, payload: bytes, window: float) -> None:
        """`window` is how many seconds of `stats` to keep. Invalid messages are ignored."""
        with suppress(ValueError):
            match topic.split("/"):
                case ["status"]:
                    self._on_status(payload == b"online")
                case ["info"]:
                    self.info = InfoReport.model_validate_json(payload)
                case ["devices"]:
                    self.devices = _DEVICES.validate_json(payload)
                case ["cameras", name]:
                    _update_condition(self.cameras, StatusReport, name, payload, MAX_CAMERAS)
                case ["models", name]:
                    _update_condition(self.models, ModelStatusReport, name, payload, MAX_MODELS)
                case ["stats"]:
                    self._on_stats(StatsReport.model_validate_json(payload), window)
                case ["config", "set"]:
                    self.retained = payload
                case ["config", "state"]:
                    self._on_state(ConfigStateReport.model_validate_json(payload))
                case ["config", "result"]:
                    self._on_answer(AnswerReport.model_validate_json(payload))

    def _on_status(self, online: bool) -> None:
        if self.online and not online:
            self.offline_since = time.monotonic()
        self.online = online
        self.connections += online

    def _on_state(self, state: ConfigStateReport) -> None:
        if self.state and self.state.revision != state.revision:
            self.samples = []
        self.state = state

    def _on_answer(self, answer: AnswerReport) -> None:
        if isinstance(answer.id, str) and answer.id in self.answers:
            known = self.answers[answer.id]
            if known is None or known.status == "pending" or answer.status == "rolled_back":
                self.answers[answer.id] = answer

    def _on_stats(self, stats: StatsReport, window: float) -> None:
        for tally in self._tallies:
            tally.add(stats)
        if self.samples and stats.uptime < self.samples[-1].uptime:
            self.samples = []
        samples = self.samples
        if not samples or stats.uptime - samples[-1].uptime >= window / SAMPLES:
            samples.append(stats)
        while len(samples) > 2 and samples[-1].uptime - samples[1].uptime >= window:
            del samples[0]


def _update_condition(
    conditions: dict[str, _Status], kind: type[_Status], name: str, payload: bytes, most: int
) -> None:
    if not payload:
        conditions.pop(name, None)
    elif name in conditions or len(conditions) < 2 * most:  # old and new ones overlap in a change
        conditions[name] = kind.model_validate_json(payload)
