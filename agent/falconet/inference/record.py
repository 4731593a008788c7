"""One model's history on one device: when to try again, and with which driver."""

import time
from collections.abc import Sequence

from structlog.typing import FilteringBoundLogger

from falconet.errors import DeviceFaultError, UnusableModelError, WorkerError
from falconet.inference.placement import Condition
from falconet.retry import Retry, reason_of
from falconet.sdks.driver import Driver

QUARANTINE_AFTER = 3  # deaths, with no lasting recovery between
# A refusal seldom passes, and each try boots the device and pauses the other models on it.
REFUSED_SECONDS = 900.0


class Record:
    def __init__(self, device: str, log: FilteringBoundLogger) -> None:
        self.error: Exception | None = None
        self.condition = Condition.FAILED
        self.reason: str | None = None
        self.due = 0.0
        self.hopeless = False
        """For a run that must end: trying again would change nothing."""
        self._device = device
        self._retry = Retry(log.bind(device=device), "model is down")
        self._refusals: dict[str, str] = {}
        self._barren_deaths = 0

    def driver(self, able: Sequence[Driver]) -> Driver:
        """The best that has not refused the model; when all have, the best again."""
        if all(driver.name in self._refusals for driver in able):
            self._refusals.clear()
        return next(driver for driver in able if driver.name not in self._refusals)

    def loaded(self) -> None:
        self._retry.succeeded()
        self.error, self.reason, self.hopeless = None, None, False

    def failed(
        self, error: Exception, driver: Driver, able: Sequence[Driver], answered: bool
    ) -> None:
        delay, reason = self._retry.failed(error), reason_of(error)
        died = isinstance(error, WorkerError)
        self._barren_deaths = 0 if answered else self._barren_deaths + died
        self.hopeless = not died or self._barren_deaths >= QUARANTINE_AFTER
        self.error, self.condition = error, Condition.FAILED
        if isinstance(error, DeviceFaultError) or (died and self._retry.streak >= QUARANTINE_AFTER):
            self.condition = Condition.QUARANTINED
            self.hopeless |= isinstance(error, DeviceFaultError)
            reason = f"{self._device} is quarantined: {reason}"
        elif died:
            reason = f"{self._device}: {reason}"
        if isinstance(error, UnusableModelError) or self._barren_deaths >= QUARANTINE_AFTER:
            self._refusals[driver.name] = reason
            reason = "; ".join(dict.fromkeys(self._refusals.values()))
            if any(other.name not in self._refusals for other in able):
                self.error, self.hopeless, self._barren_deaths, delay = None, False, 0, 0
            elif not died:
                delay = REFUSED_SECONDS
        self.reason, self.due = reason, time.monotonic() + delay
