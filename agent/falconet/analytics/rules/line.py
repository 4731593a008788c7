"""Line crossing (a tripwire): the `crossed` event, and the counts in each direction.

The core decides which tracks cross: see csrc/include/falconet/analytics/line.hpp.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

from falconet import _core
from falconet.analytics.events import Event, Occupancy
from falconet.analytics.rules.base import ModelState, RuleInput, SceneRule, tally
from falconet.config.scene import LineConfig

DIRECTIONS = ("in", "out")


def is_reversed(old: LineConfig, new: LineConfig) -> bool:
    """Whether `in` has turned by over 90 degrees, so that the old counts mean the opposite."""
    ((x1, y1), (x2, y2)), ((u1, v1), (u2, v2)) = old.points, new.points
    return (x2 - x1) * (u2 - u1) + (y2 - y1) * (v2 - v1) < 0


class LineRule(SceneRule):
    config: LineConfig

    def __init__(self, name: str, config: LineConfig, published: Occupancy | None) -> None:
        """The counts continue from `published`."""
        self.config = config
        self._name = name
        self._line = _core.Line(config)
        self._counts: dict[str, Counter[str]] = {direction: Counter() for direction in DIRECTIONS}
        self._tallies: dict[str, Any] | None = None
        """None after the counts have changed."""
        if published and name in published["lines"]:
            for direction, counted in published["lines"][name].items():
                self._counts[direction] += counted["labels"]

    def update(self, given: RuleInput) -> list[Event]:
        return self._report(self._line.update(given.result), given)

    def track_ended(self, track: _core.TrackState, given: RuleInput, reason: str) -> list[Event]:
        crossing = self._line.track_ended(track, given.scene.model)
        return self._report([crossing] if crossing else [], given)

    def retire(self, successor: Self | None, models: Sequence[ModelState]) -> list[Event]:
        if successor:
            self._line.configure(successor.config)
            successor._line, successor._counts, successor._tallies = self._line, self._counts, None
            if is_reversed(self.config, successor.config):
                successor._counts = {direction: Counter() for direction in DIRECTIONS}
        return []

    def add_counts(self, occupancy: Occupancy) -> None:
        self._tallies = self._tallies or {
            direction: tally(counts, self.config.labels)
            for direction, counts in self._counts.items()
        }
        occupancy["lines"][self._name] = self._tallies

    def _report(self, crossings: list[_core.LineCrossing], given: RuleInput) -> list[Event]:
        events = given.crossings[self._name] = [self._count(one, given) for one in crossings]
        return events

    def _count(self, crossing: _core.LineCrossing, given: RuleInput) -> Event:
        track, direction = given.view_of(crossing.track), "in" if crossing.is_inwards else "out"
        self._counts[direction][track.label] += 1
        self._tallies = None
        return given.scene.event("crossed", track, line=self._name, direction=direction)
