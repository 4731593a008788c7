"""The interface of a sink."""

import json
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from falconet.config.schema import Config
    from falconet.history.evidence import Evidence

FINISH_SECONDS = 1.0


class ResultMessage(NamedTuple):
    """What one model found in one frame."""

    camera: str
    model: str
    payload: bytes
    """The result as JSON, as on the topic `results/<camera>/<model>`."""
    once: bool
    """Whether it comes from a file under `--once`, and so must not be dropped."""

    def decoded(self) -> dict[str, Any]:
        result: dict[str, Any] = json.loads(self.payload)
        return result


class Sink:
    """Receives the agent's messages. A subclass overrides the methods that it needs.

    A user's sink runs in a process of its own and gets one message at a time, so it may block.
    To get the same message again later, it raises OSError.
    """

    def __init__(self, options: Mapping[str, str]) -> None:
        """`options` come from the config file."""

    def result(self, message: ResultMessage) -> None:
        """Called for each result."""

    def event(self, event: dict[str, Any]) -> None:
        """Called for each event, with the fields of `events/<camera>` except `seq`."""

    def state(self, topic: str, payload: Any) -> None:
        """Called with the new value of a topic such as `cameras/yard`. None means it is removed."""

    def close(self) -> None:
        """Called once when the agent stops normally."""


class BuiltinSink(Sink):
    """A sink that runs on the supervisor's event loop. It must not block, and must not raise."""

    @property
    def problems(self) -> list[str]:
        """A sentence for each thing that is wrong now."""
        return []

    @property
    def is_full(self) -> bool:
        """Asked only under `--once`. A full sink must still take a few hundred more messages."""
        return False

    def configure(self, config: "Config") -> None:
        """Called with each config that starts to run."""

    def evidence(self, evidence: "Evidence") -> None:
        """Called with the picture or the clip of earlier events."""

    async def drain(self) -> None:
        """Waits until the sink is not full. Raises FalconetError if it cannot deliver."""

    async def flush(self) -> None:
        """Waits until everything is delivered. Raises FalconetError if anything is not."""

    async def finish(self) -> None:
        """The agent stops. Unless `flush` has succeeded, this takes at most FINISH_SECONDS."""

    def running(self) -> AbstractAsyncContextManager[None]:
        """The sink delivers messages for as long as this block lasts."""
        return nullcontext()
