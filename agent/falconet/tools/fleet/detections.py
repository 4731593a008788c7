"""Canary analysis of what is detected: has a label fallen away, or have detections exploded?

Comparing 30 seconds with the 30 before fails, because people and cars come in bursts. So each agent
reports what was usual in its last half hour, with each label's longest lull. A label has fallen
away only when it has been missing for several such lulls. What cannot be told in the time that a
rollout waits is no evidence, either for or against the change.

benchmarks/canary.py measures how often this is wrong.
"""

import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from falconet.config.schema import MAX_CAMERAS, MAX_MODELS
from falconet.pipeline.detection_counter import MAX_LABELS
from falconet.supervisor.detection_history import LOW_SHARE
from falconet.supervisor.updates.desired import MAX_DIFFERENCES
from falconet.tools.fleet.reports import PastReport, StatsReport

LULLS = 3  # a label must be missing for this many of its longest lulls
MIN_WINDOWS = 1.5  # of `--watch`: nothing counts against a change until the second window
MAX_WINDOWS = 10  # the longest wait for a label
BUSY_FACTOR, BUSY_MARGIN = 3, 5  # an explosion is over 3 times the busy level, plus 5 objects
ENOUGH_AGENTS = 3  # when so many have seen a label under the change, no other waits for it
STOP_SHARE = 0.2  # of the agents with evidence must be suspect, to stop the rollout
MAX_PEERS = 20
MAX_LEVELS = 200

ALL_LABELS = None
_Label = str | None
_Branch = tuple[str, str]
"""A camera and a model."""


class DetectionTally:
    """One agent's usual detections, and the sum of those since a moment."""

    def __init__(self, stats: StatsReport, is_changed: bool) -> None:
        """With `is_changed`, the moment is the next change of revision. Otherwise it is now."""
        self.pasts: dict[_Branch, PastReport] = {}
        self.seconds: dict[_Branch, float] = defaultdict(float)
        self.labels: dict[_Branch, dict[str, float]] = defaultdict(dict)
        """In object-seconds."""
        self.levels: dict[_Branch, deque[float]] = defaultdict(lambda: deque(maxlen=MAX_LEVELS))
        """The objects in view in each of the latest intervals."""
        self.is_reported = True
        """False for a release whose `stats` have no detections."""
        self._old_revision = stats.revision
        self._is_counting = not is_changed
        self._note_pasts(stats)

    def add(self, stats: StatsReport) -> None:
        if self._is_counting:
            self._count(stats)
        elif stats.revision == self._old_revision:  # a model may load for minutes
            self._note_pasts(stats)
        else:
            self._is_counting = True  # this interval was partly the old revision's

    def _note_pasts(self, stats: StatsReport) -> None:
        reports = stats.detections
        self.pasts = {key: report.past for key, report in reports.items() if report and report.past}
        self.is_reported = not reports or any(reports.values())

    def _count(self, stats: StatsReport) -> None:
        for key, report in stats.detections.items():
            if report and (key in self.seconds or len(self.seconds) < MAX_CAMERAS * MAX_MODELS):
                self.seconds[key] += report.seconds
                if report.seconds:
                    self.levels[key].append(sum(report.in_view.values()))
                labels = self.labels[key]
                for label, mean in report.in_view.items():
                    if label in labels or len(labels) < MAX_LABELS:
                        labels[label] = labels.get(label, 0.0) + mean * report.seconds

    def successors(self, branch: _Branch) -> list[_Branch]:
        """The model itself. If it is gone, the models that are new on its camera."""
        if branch in self.seconds:
            return [branch]
        return [key for key in self.seconds if key[0] == branch[0] and key not in self.pasts]


class _State(Enum):
    USUAL = auto()
    UNUSUAL = auto()
    UNDECIDED = auto()


class _Observation(NamedTuple):
    """Of one label, or of all together, on one camera."""

    camera: str
    label: _Label
    state: _State
    text: str = ""


class Evidence(StrEnum):
    USUAL = "usual"
    UNUSUAL = "unusual"
    NONE = "none"


@dataclass(frozen=True)
class Verdict:
    evidence: Evidence
    text: str
    usual: frozenset[_Label] = frozenset()
    unusual: frozenset[_Label] = frozenset()
    is_final: bool = True


@dataclass
class DetectionJudge:
    """For one rollout. It remembers the verdicts on the agents so far."""

    watch: float
    _usual: Counter[_Label] = field(default_factory=Counter)
    _unusual: Counter[_Label] = field(default_factory=Counter)

    def verdict(
        self,
        tally: DetectionTally,
        peers: Sequence[DetectionTally],
        changed: Collection[str],
        windows: int,
    ) -> Verdict:
        """After `windows` periods of `watch` seconds. `changed` has the diff's keys."""
        if not tally.is_reported:
            return Verdict(Evidence.NONE, "its release does not report detections")
        branches = [
            key
            for key in tally.pasts
            if tally.successors(key) and _is_affected(tally, key, changed)
        ]
        if not branches:
            return Verdict(Evidence.NONE, "no changed detector can be compared with its past")
        usual, unusual, waiting, shared = set(), {}, [], []
        for label, own in _by_label(self._observe(tally, branches)).items():
            vote = _vote(own, changed)
            if vote.state is _State.USUAL:
                usual.add(label)
            elif vote.state is _State.UNDECIDED:
                waiting.append(label)
            elif self._is_shared(label, peers):
                shared.append(label)
            else:
                unusual[label] = vote.text
        if unusual:
            text = "; ".join(unusual.values())
            return Verdict(Evidence.UNUSUAL, text, unusual=frozenset(unusual))
        is_final = not any(windows < self._most_windows(label) for label in waiting)
        if seen := sorted(filter(None, usual)):
            text = f"still detects {', '.join(seen)}"
            return Verdict(Evidence.USUAL, text, frozenset(usual), is_final=is_final)
        text = "its cameras see too little"
        if shared:
            text = "its detections have changed, but so have those of the untouched agents"
        return Verdict(Evidence.NONE, text, frozenset(usual), is_final=is_final)

    def record(self, verdict: Verdict) -> bool:
        """Returns whether the rollout must stop.

        Among hundreds of agents, some scene changes by chance at the moment of the change. So an
        agent that stands nearly alone does not stop the others.
        """
        self._usual.update(verdict.usual)
        self._unusual.update(verdict.unusual)
        return any(
            self._unusual[label] >= STOP_SHARE * (self._unusual[label] + self._usual[label])
            for label in verdict.unusual
        )

    def _most_windows(self, label: _Label) -> int:
        return 2 if self._usual[label] >= ENOUGH_AGENTS else MAX_WINDOWS

    def _is_shared(self, label: _Label, peers: Sequence[DetectionTally]) -> bool:
        """Whether the same has happened on half of the untouched cameras that can tell."""
        votes = Counter(
            observation.state
            for peer in peers
            for observation in self._observe(peer, peer.pasts)
            if observation.label == label
        )
        return votes[_State.UNUSUAL] >= max(1, votes[_State.USUAL])

    def _observe(
        self, tally: DetectionTally, branches: Iterable[_Branch]
    ) -> Iterator[_Observation]:
        shortest = MIN_WINDOWS * self.watch
        for branch in branches:
            camera, past = branch[0], tally.pasts[branch]
            successors = [key for key in tally.successors(branch) if tally.seconds[key]]
            if not (successors and past.seconds):
                continue
            seconds, means = min(tally.seconds[key] for key in successors), dict[str, float]()
            for key in successors:
                for label, total in tally.labels[key].items():
                    means[label] = means.get(label, 0.0) + total / tally.seconds[key]
            where = f"model {', '.join(name for _, name in successors)} on camera {camera}"

            # A crowd that passes raises the mean, but not the median.
            level = sum(statistics.median(tally.levels[key]) for key in successors)
            if level <= BUSY_FACTOR * past.busy + BUSY_MARGIN:
                yield _Observation(camera, ALL_LABELS, _State.USUAL)
            else:
                text = f"{where} sees {level:.0f} at a time, and saw {past.busy:g} when busy"
                state = _State.UNUSUAL if seconds >= shortest else _State.UNDECIDED
                yield _Observation(camera, ALL_LABELS, state, f"detections exploded: {text}")

            for label, usual in past.labels.items():
                mean, needed = means.get(label, 0.0), max(shortest, LULLS * usual.lull)
                if mean >= LOW_SHARE * usual.mean:
                    yield _Observation(camera, label, _State.USUAL)
                elif seconds >= needed:
                    text = (
                        f"detections of {label} fell away: {where} sees {mean:.2g} at a time for "
                        f"{seconds:.0f} s; it saw {usual.mean:g}, "
                        f"with lulls of at most {usual.lull:g} s"
                    )
                    yield _Observation(camera, label, _State.UNUSUAL, text)
                elif needed < MAX_WINDOWS * self.watch:
                    yield _Observation(camera, label, _State.UNDECIDED)


def has_usual_labels(stats: StatsReport) -> bool:
    return any(each and each.past and each.past.labels for each in stats.detections.values())


def _by_label(observations: Iterable[_Observation]) -> dict[_Label, list[_Observation]]:
    grouped = defaultdict(list)
    for observation in observations:
        grouped[observation.label].append(observation)
    return grouped


def _vote(observations: Sequence[_Observation], changed: Collection[str]) -> _Observation:
    """One that speaks for all cameras. One camera goes quiet by itself, but a bad model fails on
    all. A camera whose own keys have changed is not outvoted."""
    usual = [each for each in observations if each.state is _State.USUAL]
    for state in (_State.UNUSUAL, _State.UNDECIDED):
        others = [each for each in observations if each.state is state]
        for each in others:
            if len(others) >= len(usual) or has_key(changed, f"cameras.{each.camera}"):
                return each
    return usual[0]


def has_key(changed: Collection[str], section: str) -> bool:
    """Whether `section`, or a key inside it, is among the changed keys."""
    return any(f"{key}.".startswith(f"{section}.") for key in changed)


def _is_affected(tally: DetectionTally, branch: _Branch, changed: Collection[str]) -> bool:
    camera, model = branch
    if f"cameras.{camera}.url" in changed:
        return False  # it may be another scene
    models = {model, *(name for _, name in tally.successors(branch))}
    sections = ["camera_defaults", f"cameras.{camera}", *(f"models.{name}" for name in models)]
    return len(changed) >= MAX_DIFFERENCES or any(has_key(changed, s) for s in sections)
