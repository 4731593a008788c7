"""The body of `/metrics`."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version

import prometheus_client
from prometheus_client import PROCESS_COLLECTOR, Metric
from prometheus_client.exposition import choose_encoder

from falconet.supervisor.agent import Agent
from falconet.supervisor.status import StatusSnapshot
from falconet.supervisor.updates.reconciler import Reconciler
from falconet.supervisor.updates.request import ConfigAnswer
from falconet.tasks import in_thread
from falconet.web import collectors
from falconet.web.collectors import family, single
from falconet.web.preview_hub import PreviewHub
from falconet.web.timings import Timings


class Metrics:
    def __init__(self, agent: Agent, reconciler: Reconciler, hub: PreviewHub) -> None:
        # They would add a series to each histogram, and say only when the agent started.
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._agent = agent
        self._hub = hub
        self._version = version("falconet")
        self._timings = Timings(agent.runtime)
        self._one_at_a_time = asyncio.Lock()
        self._changes = dict.fromkeys(("applied", "rejected", "rolled_back"), 0)
        reconciler.store.listeners.append(self._count)

    async def page(self, accept: str) -> tuple[bytes, str]:
        """The body and its type. Only the reading is done on the event loop."""
        encode, kind = choose_encoder(accept)
        async with self._one_at_a_time:
            status = await self._agent.status_with_counters()
            self._timings.remove_old_series()
            scrape = _Scrape(list(self._read(status)), self._timings)
            return await in_thread("metrics", lambda: encode(scrape)), kind

    def _count(self, answer: ConfigAnswer) -> None:
        if answer["status"] in self._changes and not answer.get("repeated"):
            self._changes[answer["status"]] += 1

    def _read(self, status: StatusSnapshot) -> Iterator[Metric]:
        agent, hub = self._agent, self._hub
        yield family(
            "info", "Always 1.", "agent version", [(agent.sinks.mqtt.agent, self._version, 1)]
        )
        yield from collectors.of_cameras(status)
        yield from collectors.of_scenes(status)
        yield from collectors.of_models(status)
        yield from collectors.of_delivery(status)
        yield from collectors.of_outputs(status)
        yield from collectors.of_history(status)
        yield from collectors.of_control(status)
        yield family("config_changes_total", "Answers given.", "status", self._changes.items())
        yield single("page_viewers", "Open pages.", hub.viewers)
        yield single("page_pictures_total", "Pictures made for them.", hub.pictures)
        yield single("page_cpu_seconds_total", "What those cost.", hub.cpu_seconds)


@dataclass
class _Scrape:
    read: list[Metric]
    timings: Timings

    def collect(self) -> Iterable[Metric]:
        return [*self.read, *self.timings.collect(), *PROCESS_COLLECTOR.collect()]
