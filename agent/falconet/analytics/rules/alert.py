"""Alert rules: conditions on the visits of a zone, or on the crossings of a line."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import Any

from falconet import _core
from falconet.analytics.events import Event
from falconet.analytics.labels import normalized
from falconet.analytics.rules.base import ModelState, RuleInput, SceneRule, SceneView, Visit
from falconet.analytics.visits import SavedVisit
from falconet.config.rules import AnswerConfig, RuleConfig

FIRST_PLAUSIBLE_YEAR = 2026  # a box with no battery for its clock starts in 1970


class AlertRule(SceneRule):
    """What both kinds share: which objects count, and when an alert may be raised."""

    config: RuleConfig

    def __init__(self, name: str, config: RuleConfig, time_zone: tzinfo) -> None:
        self.config = config
        self._name = name
        self._time_zone = time_zone
        self._labels = {label.casefold() for label in config.labels or ()}
        self._answer = config.answer and AnswerCondition(config.answer)
        self._last_alert = self._last_held_back = -math.inf

    def retire(self, successor: SceneRule | None, models: Sequence[ModelState]) -> list[Event]:
        if isinstance(successor, AlertRule):
            successor._last_alert = self._last_alert
        return []

    def _has_label(self, label: str) -> bool:
        return not self._labels or label.casefold() in self._labels

    def _take_alert(self, scene: SceneView, last_seen: float) -> bool:
        """If an alert may be raised now, this starts the next cooldown."""
        if not self._is_allowed(scene):
            self._last_held_back = scene.now
            return False
        if last_seen <= self._last_held_back < scene.now:  # the object may have gone since then
            return False
        self._last_alert = scene.now
        return True

    def _is_allowed(self, scene: SceneView) -> bool:
        # `abs`, because another source has another scene time.
        if abs(scene.now - self._last_alert) < self.config.cooldown:
            return False
        if not self.config.when or scene.time.year < FIRST_PLAUSIBLE_YEAR:
            return True
        local_time = scene.time.astimezone(self._time_zone)
        return any(schedule.includes(local_time) for schedule in self.config.when)


class ZoneAlertRule(AlertRule):
    """An alert that the schedule or the cooldown holds back comes later, if it is still true."""

    def __init__(self, name: str, config: RuleConfig, time_zone: tzinfo) -> None:
        super().__init__(name, config, time_zone)
        self._matching_since: dict[str, float] = {}
        """By visit."""
        self._reported: set[str] = set()
        self._reported_earlier: set[str] = set()
        """By an earlier process. Such a visit is out of this rule's sight until it is resumed."""
        self._crowded_since: float | None = None
        self._is_crowd_reported = False

    def adopt(self, visits: Sequence[SavedVisit]) -> None:
        self._reported_earlier |= {visit.id for visit in visits if self._name in visit.alerts}

    def update(self, given: RuleInput) -> list[Event]:
        assert self.config.zone
        scene, visits = given.scene, given.open_visits(self.config.zone)
        self._matching_since = {
            name: self._matching_since.get(name, scene.now) if self._answer else visit.since
            for name, visit in visits.items()
            if self._matches(visit)
        }
        if self.config.count:
            return list(self._check_count(scene, visits, self.config.count))
        self._reported = (self._reported | self._reported_earlier) & visits.keys()
        return list(self._check_each(scene, visits))

    def retire(self, successor: SceneRule | None, models: Sequence[ModelState]) -> list[Event]:
        """An edit of the rule does not repeat its alerts."""
        if isinstance(successor, ZoneAlertRule):
            successor._reported = self._reported
            successor._reported_earlier = self._reported_earlier
            if (successor.config.zone, successor.config.count) == (
                self.config.zone,
                self.config.count,
            ):
                successor._crowded_since = self._crowded_since
                successor._is_crowd_reported = self._is_crowd_reported
        return super().retire(successor, models)

    def _matches(self, visit: Visit) -> bool:
        track = visit.track
        if not self._has_label(track.label):
            return False
        return not self._answer or self._answer.holds(track.event_fields())

    def _check_each(self, scene: SceneView, visits: Mapping[str, Visit]) -> Iterator[Event]:
        for name, since in self._matching_since.items():
            track = visits[name].track
            # Up to its last detection: a track lives on for a while after its object has gone.
            seconds = max(0.0, track.last_seen - since)
            if (
                seconds >= self.config.for_
                and name not in self._reported
                and self._take_alert(scene, track.last_seen)
            ):
                self._reported.add(name)
                fields = {"zone": self.config.zone, "visit": name, "duration": round(seconds, 3)}
                yield scene.event("alert", track, rule=self._name, **fields) | {
                    "model": track.model
                }

    def _check_count(
        self, scene: SceneView, visits: Mapping[str, Visit], least: int
    ) -> Iterator[Event]:
        if (count := len(self._matching_since)) < least:
            self._crowded_since, self._is_crowd_reported = None, False
            return
        if self._crowded_since is None:
            self._crowded_since = scene.now
        # As for one visit, only up to the time at which enough of them were last detected.
        last_seen = sorted(visits[name].track.last_seen for name in self._matching_since)[-least]
        seconds = max(0.0, last_seen - self._crowded_since)
        is_due = seconds >= self.config.for_ and not self._is_crowd_reported
        if is_due and self._take_alert(scene, last_seen):
            self._is_crowd_reported = True
            fields = {"zone": self.config.zone, "count": count, "duration": round(seconds, 3)}
            yield scene.event("alert", None, rule=self._name, **fields)


class LineAlertRule(AlertRule):
    def __init__(self, name: str, config: RuleConfig, time_zone: tzinfo) -> None:
        super().__init__(name, config, time_zone)
        self._crossing_times: deque[float] = deque(maxlen=config.count or 1)

    def update(self, given: RuleInput) -> list[Event]:
        assert self.config.line
        config, times, now, alerts = self.config, self._crossing_times, given.scene.now, []
        for crossed in filter(self._matches, given.crossings.get(self.config.line, ())):
            times.append(now)
            has_enough = len(times) == times.maxlen and abs(now - times[0]) <= config.for_
            if has_enough and self._take_alert(given.scene, now):
                count = {"count": config.count} if config.count else {}
                alerts.append(crossed | {"type": "alert", "rule": self._name, **count})
                times.clear()
        return alerts

    def track_ended(self, track: _core.TrackState, given: RuleInput, reason: str) -> list[Event]:
        """A track's last detection may complete a crossing."""
        return self.update(given)

    def _matches(self, crossed: Event) -> bool:
        return (
            self.config.direction in (None, crossed["direction"])
            and self._has_label(crossed["label"])
            and (not self._answer or self._answer.holds(crossed))
        )


class AnswerCondition:
    def __init__(self, config: AnswerConfig) -> None:
        self._config = config
        self._listed = {normalized(word) for word in config.words}

    def holds(self, subject: Mapping[str, Any]) -> bool:
        """False while the model has not answered, also for `is_not`."""
        has_answer, is_listed = False, False
        for answer in _answers_of(self._config.model, subject):
            found = [*answer.get("classes", ())[:1], *answer.get("detections", ())]
            scored = [(item["label"], item.get("score", 1)) for item in found]
            if answer.get("text"):
                scored.append((answer["text"], answer.get("score", 1)))
            words = {normalized(w) for w, score in scored if score >= self._config.min_score}
            # A detector that finds nothing has answered. An unsure class or empty text has not.
            has_answer |= bool(words) or "detections" in answer
            is_listed |= not words.isdisjoint(self._listed)
        return is_listed if self._config.is_ else has_answer and not is_listed


def _answers_of(model: str, subject: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """A third stage answers inside the detections of the second, as for a car's number plate."""
    for name, answer in subject.get("answers", {}).items():
        if name == model:
            yield answer
        for inner in (answer, *answer.get("detections", ())):
            yield from _answers_of(model, inner)
