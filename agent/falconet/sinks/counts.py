"""Publishes today's totals of each camera on `counts/<camera>`.

They are always read from the history and never added up here. So they agree with every report, and
a restart, a new day or a jump of the clock needs no case of its own.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any

import structlog

from falconet.analytics.rules.base import tally
from falconet.config.schema import Config
from falconet.errors import FalconetError
from falconet.history import counts
from falconet.history.reader import HistoryReader
from falconet.mqtt.connection import Incoming
from falconet.mqtt.publisher import Publisher
from falconet.payloads import Payload
from falconet.retry import Retry, reason_of
from falconet.sinks.base import FINISH_SECONDS, BuiltinSink
from falconet.sinks.history import HistorySink
from falconet.tasks import background, wait_at_most

CHECK_SECONDS = 1.0
REFRESH_SECONDS = 60.0  # even with no event: a run with --once may add to the same history


def totals_of_day(
    config: Config, start: datetime, rows: Iterable[counts.CountRow]
) -> dict[str, Payload]:
    """The payloads by topic. They have the zones and lines of `config`, and no others."""
    sums = defaultdict[tuple[str, ...], Counter[str]](Counter)
    for row in rows:
        amounts = {key: row[key] for key in counts.COUNTERS} | {"net": row["in"] - row["out"]}
        for counter, amount in amounts.items():
            sums[row["camera"], row["kind"], row["name"], counter][row["label"]] += amount
    heading = {
        "date": start.date().isoformat(),
        "start": start.isoformat(),
        "timezone": str(start.tzinfo),
    }
    payloads = {}
    for name, camera in config.cameras.items():
        zones = {
            zone: {"visits": tally(sums[name, "zone", zone, "visits"], settings.labels)}
            for zone, settings in camera.zones.items()
        }
        lines = {
            line: {
                way: tally(sums[name, "line", line, way], settings.labels)
                for way in ("in", "out", "net")
            }
            for line, settings in camera.lines.items()
        }
        if zones or lines:
            payloads[f"counts/{name}"] = heading | {"zones": zones, "lines": lines}
    return payloads


class CountsSink(BuiltinSink):
    """Without `history`, it only clears the topics of an earlier run."""

    def __init__(
        self,
        history: HistorySink | None,
        publisher: Publisher,
        set_state: Callable[[str, Payload | None], None],
    ) -> None:
        self._history = history
        self._publisher = publisher
        self._set_state = set_state
        self._config: Config | None = None
        self._published: dict[str, Payload] = {}
        self._day: datetime | None = None
        self._is_stale = True
        self._last_counted = self._read_up_to = 0
        """Places in the sequence of all that the history has accepted."""
        self._failure: str | None = None
        self._thread = ThreadPoolExecutor(1, "counts")
        self._wake = asyncio.Event()
        self._on_broker: set[str] = set()
        publisher.listeners["counts/+"] = self._on_message

    def configure(self, config: Config) -> None:
        self._config, self._is_stale = config, True
        self._wake.set()

    def event(self, event: dict[str, Any]) -> None:
        if self._history and counts.counter_of(event):
            self._last_counted = self._history.accepted  # the history gets each event first

    @property
    def _has_new_counts(self) -> bool:
        """The history writes in batches, and a read between two of them would find nothing new."""
        stored = self._history.stored if self._history else 0
        return self._read_up_to < min(stored, self._last_counted)

    @property
    def problems(self) -> list[str]:
        return [f"today's counts are unknown: {self._failure}"] if self._failure else []

    async def finish(self) -> None:
        if self._history and (self._is_stale or self._read_up_to < self._last_counted):
            with suppress(TimeoutError):
                async with asyncio.timeout(FINISH_SECONDS):
                    await self._history.catch_up()
                    with suppress(FalconetError):
                        await self._refresh()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with background(self._keep_publishing()):
                yield
        finally:
            self._thread.shutdown(wait=False, cancel_futures=True)

    async def _keep_publishing(self) -> None:
        retry, due = Retry(structlog.get_logger(), "today's counts are unknown"), 0.0
        while True:
            self._wake.clear()
            pause = CHECK_SECONDS
            has_changed = self._is_stale or self._has_new_counts or self._is_another_day
            if has_changed or time.monotonic() >= due:
                due = time.monotonic() + REFRESH_SECONDS
                try:
                    await self._refresh()
                    self._failure = None
                    retry.succeeded()
                except Exception as error:  # not even a bug may stop the cameras
                    self._failure, self._is_stale = reason_of(error), True
                    self._publish({})  # no totals are better than old ones
                    pause = retry.failed(error)
            if self._config:
                for topic in self._on_broker - self._published.keys():
                    self._publisher.clear(topic, even_if_unknown=True)
                self._on_broker.clear()
            await wait_at_most(self._wake, pause)

    @property
    def _is_another_day(self) -> bool:
        return bool(self._day and datetime.now(self._day.tzinfo).date() != self._day.date())

    async def _refresh(self) -> None:
        if not (self._history and self._config):
            return
        self._is_stale, self._read_up_to = False, self._history.stored
        job = self._thread.submit(_read_today, self._history.reader, self._config)
        self._day, payloads = await asyncio.wrap_future(job)
        self._publish(payloads)

    def _publish(self, payloads: dict[str, Payload]) -> None:
        before, self._published = self._published, payloads
        for topic in before | payloads:
            if payloads.get(topic) != before.get(topic):
                self._set_state(topic, payloads.get(topic))

    def _on_message(self, message: Incoming) -> None:
        """A topic of an earlier run is cleared only when it is known to be unwanted."""
        if message.retained and message.payload:
            self._on_broker.add(message.topic)


def _read_today(reader: HistoryReader, config: Config) -> tuple[datetime, dict[str, Payload]]:
    now, zone = time.time(), config.agent.time_zone()
    start = counts.start_of_day(now, zone)
    query = counts.CountQuery("day", start.timestamp(), start.timestamp() + 1)
    with reader.connect() as connection:
        return start, totals_of_day(config, start, counts.read(connection, query, zone))
