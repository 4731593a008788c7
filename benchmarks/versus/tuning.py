"""Choosing a contender's best settings, once for each machine.

The machine's speed drifts by more than most settings gain. So candidates run in interleaved rounds,
and each is judged by the median of its ratios to the present best in the same round.
"""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from .contenders import CORES, Settings
from .trial import ROOT

FILE = ROOT / ".tools/versus-settings.json"
ROUNDS = 3
MIN_GAIN = 1.03  # less is noise in so short a trial, and the likelier value stays
CLEAR_LOSS = 1.25  # more than the drift within a round, so the candidate needs no further round

Options = dict[str, list[Any]]
Cost = Callable[[Settings], float]
_T = TypeVar("_T")


class NotQuietError(Exception):
    """Other programs use too much of the cores for a cost to be measured."""


def rotated(items: Iterable[_T], round_number: int) -> list[_T]:
    """Each round starts with another one, so that none always follows a pause."""
    items = list(items)
    first = round_number % len(items)
    return items[first:] + items[:first]


def chosen(file: Path, name: str, options: Options, cost: Cost) -> Settings:
    """The choice in the file, if it was made from these options on this many cores."""
    first = {key: values[0] for key, values in options.items()}
    if all(len(values) == 1 for values in options.values()):
        return first
    basis = {"cores": CORES, "options": options}
    stored = json.loads(file.read_text()) if file.exists() else {}
    if stored.get(name, {}).get("basis") != basis:
        try:
            stored[name] = {"settings": _best(first, options, cost), "basis": basis}
        except NotQuietError:
            print(f"{name}: NOT TUNED, as the machine is not quiet; the likeliest settings run")
            return first
        file.write_text(json.dumps(stored, indent=1))
    return stored[name]["settings"]


def _best(first: Settings, options: Options, cost: Cost) -> Settings:
    """From the first values, it makes the one change that gains most, until none gains."""
    best = dict(first)
    changes = [(key, value) for key, values in options.items() for value in values[1:]]
    while ratios := _ratios(best, changes, cost):
        key, value = winner = min(ratios, key=ratios.__getitem__)
        if ratios[winner] * MIN_GAIN > 1:
            break
        best[key] = value
        changes = [change for change in ratios if change[0] != key and ratios[change] < MIN_GAIN]
    return best


def _ratios(
    best: Settings, changes: list[tuple[str, Any]], cost: Cost
) -> dict[tuple[str, Any], float]:
    """The cost with each change over the cost without. Changes that clearly lose are left out."""
    ratios: dict[tuple[str, Any], list[float]] = {change: [] for change in changes}
    for round_number in range(ROUNDS):
        if not ratios:
            break
        costs = {
            change: cost(best | dict([change]) if change else best)
            for change in rotated([None, *ratios], round_number)
        }
        for change in list(ratios):
            ratios[change].append(costs[change] / costs[None])
            if min(ratios[change]) > CLEAR_LOSS:
                del ratios[change]
    return {change: median(each) for change, each in ratios.items()}
