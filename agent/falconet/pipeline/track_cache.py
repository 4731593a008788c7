"""The answers of a cascade's later stages for each track, and when to run those stages again."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

MAX_TRACKS = 1024  # for each stage on each camera; the least recently seen is dropped
GOOD_SCORE = 0.7
FIRST_RETRY_SECONDS = 0.25  # it doubles, so an object with no good answer costs few inferences
RETRY_GROWTH = 1.5  # when a box's area has grown by this factor, its crop shows more detail
# With a substream, how long a repeat waits for a keyframe. Most cameras send one every 1 or 2 s.
MAX_POSTPONE_SECONDS = 2.5
LOW_DETAIL_WEIGHT = 0.5  # so that such an answer is never good, and one with detail replaces it

Answers = dict[str, dict[str, Any]]
"""By the name of the stage."""


def confidence(answers: Answers) -> float:
    """The lowest of the stages' best scores."""
    lowest = min(map(_best, answers.values()), default=0.0)
    is_low = any("low_detail" in answer for answer in answers.values())
    return lowest * LOW_DETAIL_WEIGHT if is_low else lowest


def _best(answer: dict[str, Any]) -> float:
    if "skipped" in answer:
        return 0.0
    found = answer.get("detections", answer.get("classes"))
    if found is None:
        return float(answer.get("score", 1.0))
    # If later stages ran on some of the detections, only those detections count.
    chained = [min(one["score"], confidence(one["answers"])) for one in found if "answers" in one]
    return float(max(chained or [one["score"] for one in found], default=0.0))


@dataclass
class _CacheEntry:
    answers: Answers
    stored: float
    tried: float
    area: float
    """The largest that was tried."""
    backoff: float
    postponed_since: float | None = None
    """Only while the track stays due."""


class TrackResultCache:
    def __init__(self, refresh: float) -> None:
        self._refresh = refresh
        self._entries: OrderedDict[int, _CacheEntry] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, track: int) -> Answers | None:
        if track not in self._entries:
            return None
        self._entries.move_to_end(track)
        return self._entries[track].answers

    def last_tried(self, track: int | None) -> float:
        entry = None if track is None else self._entries.get(track)
        return entry.tried if entry else float("-inf")

    def is_due(self, track: int, now: float, area: float) -> bool:
        entry = self._entries.get(track)
        if entry is None or self._is_old(entry, now):
            return True
        if confidence(entry.answers) < GOOD_SCORE and now - entry.tried >= entry.backoff:
            return True
        if area >= RETRY_GROWTH * entry.area and now - entry.tried >= FIRST_RETRY_SECONDS:
            return True
        entry.postponed_since = None
        return False

    def postpone(self, track: int, now: float) -> bool:
        """Whether a track that is due can wait: it has answers, and has not waited long."""
        if (entry := self._entries.get(track)) is None:
            return False
        if entry.postponed_since is None:
            entry.postponed_since = now
        return 0 <= now - entry.postponed_since < MAX_POSTPONE_SECONDS

    def put(self, track: int, now: float, area: float, answers: Answers) -> None:
        """New answers replace the cached ones if they are no worse, or if those have expired."""
        entry = self._entries.get(track)
        if entry is None or self._is_old(entry, now):
            # A track whose answers have always been poor keeps its long backoff.
            was_poor = entry and confidence(entry.answers) < GOOD_SCORE
            backoff = entry.backoff if entry and was_poor else FIRST_RETRY_SECONDS
            self._entries[track] = _CacheEntry(answers, now, now, area, backoff)
        else:
            entry.tried, entry.area, entry.backoff = now, max(area, entry.area), 2 * entry.backoff
            entry.postponed_since = None
            if confidence(answers) >= confidence(entry.answers):
                entry.answers, entry.stored = answers, now
        if len(self._entries) > MAX_TRACKS:
            self._entries.popitem(last=False)

    def _is_old(self, entry: _CacheEntry, now: float) -> bool:
        return not 0 <= now - entry.stored < self._refresh  # a file's clock goes back as it loops
