"""True line crossings from labelled boxes, and the score of a run's events against them.

A true crossing is a person's bottom centre going from over 12 pixels on one side of a line to over
12 on the other. An event matches one of the same line and direction within 15 frames, and each
matches once.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

MARGIN_PIXELS = 12
TOLERANCE_FRAMES = 15

Point = tuple[float, float]
Line = tuple[Point, Point]


class LabelledBox(NamedTuple):
    frame: int
    person: int
    x1: float
    y1: float
    x2: float
    y2: float


class Crossing(NamedTuple):
    frame: int
    line: str
    direction: str
    """As in falconet's events: for a line drawn from left to right, `in` is downwards."""


class Score(NamedTuple):
    true: int
    missed: tuple[Crossing, ...]
    false: tuple[Crossing, ...]

    @property
    def found(self) -> int:
        return self.true - len(self.missed)

    @property
    def found_share(self) -> float:
        return self.found / max(self.true, 1)

    @property
    def false_share(self) -> float:
        """Of the number of true crossings."""
        return len(self.false) / max(self.true, 1)

    def __str__(self) -> str:
        return f"{self.found}/{self.true} found ({self.found_share:.0%}), {len(self.false)} false"


def true_crossings(boxes: Iterable[LabelledBox], lines: Mapping[str, Line]) -> list[Crossing]:
    """Each is dated at the first frame beyond the margin. The lines must span the whole scene."""
    sides: dict[tuple[int, str], str] = {}
    crossings = []
    for box in sorted(boxes):
        for name, line in lines.items():
            distance = _right_of(line, ((box.x1 + box.x2) / 2, box.y2))
            if abs(distance) <= MARGIN_PIXELS:
                continue
            side = "in" if distance > 0 else "out"
            if sides.get((box.person, name), side) != side:
                crossings.append(Crossing(box.frame, name, side))
            sides[box.person, name] = side
    return crossings


def score(truth: Iterable[Crossing], events: Iterable[Crossing], frames: range) -> Score:
    """Counts only within `frames`, but a crossing there may match one just outside."""
    truth = sorted(truth)
    unmatched: dict[tuple[str, str], list[Crossing]] = defaultdict(list)
    for event in sorted(events):
        unmatched[event.line, event.direction].append(event)
    missed = []
    # Giving each crossing in turn the earliest event that fits makes the most pairs.
    for crossing in truth:
        candidates = unmatched[crossing.line, crossing.direction]
        fitting = [e for e in candidates if abs(e.frame - crossing.frame) <= TOLERANCE_FRAMES]
        if fitting:
            candidates.remove(fitting[0])
        elif crossing.frame in frames:
            missed.append(crossing)
    false = sorted(e for events in unmatched.values() for e in events if e.frame in frames)
    return Score(sum(c.frame in frames for c in truth), tuple(missed), tuple(false))


def _right_of(line: Line, point: Point) -> float:
    (x1, y1), (x2, y2) = line
    return ((x2 - x1) * (point[1] - y1) - (y2 - y1) * (point[0] - x1)) / math.dist(*line)
