"""Judging a new revision by how its workers fare."""

from collections.abc import Mapping

from falconet.changes.ledger import MAX_CRASHES
from falconet.inference.placement import BROKEN
from falconet.inference.runner import Runner
from falconet.inference.status import State


class Trial:
    """Models that were in trouble before the change, and that it left alone, do not count."""

    def __init__(self, runners: Mapping[str, Runner], now: float, excused: frozenset[str]) -> None:
        self._began = now
        self._deaths = {runner: 0 for name, runner in runners.items() if name not in excused}
        self._seen = {runner: runner.restarts for runner in self._deaths}

    def failure(self) -> str | None:
        for runner in self._deaths:
            self._deaths[runner] += runner.restarts - self._seen[runner]
            self._seen[runner] = runner.restarts
            if self._deaths[runner] >= MAX_CRASHES:
                why = runner.status.reason
                return f"the worker of model {runner.name} keeps dying{f': {why}' if why else ''}"
        return None

    def is_over(self, now: float, seconds: float) -> bool:
        """Its time starts when the models have loaded, which after a start may take long."""
        if any(r.status.state is State.LOADING and not r.work for r in self._deaths):
            self._began = now
        return now - self._began >= seconds

    def overlook(self) -> None:
        """Forgives the deaths since the last look: another change's models may have caused them."""
        self._seen = {runner: runner.restarts for runner in self._deaths}


def in_trouble(runners: Mapping[str, Runner]) -> frozenset[str]:
    return frozenset(
        name
        for name, runner in runners.items()
        if runner.status.state is State.FAILED
        or any(p.state in BROKEN for p in runner.status.placements)
    )
