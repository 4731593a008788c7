"""Runs a user's rule so that its mistakes cost only its own events.

This protects against bugs, not against malice: the rule is Python code in falconet's process.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import islice

import orjson
import structlog

from falconet import _core
from falconet.analytics.events import Event
from falconet.analytics.rules.base import Alert, RuleInput, SceneRule, SceneView, TrackView
from falconet.analytics.rules.loading import describe_error, load_rule
from falconet.config.rules import RuleConfig
from falconet.deadlines import Deadline
from falconet.spelling import suggest
from falconet.token_bucket import TokenBucket

# Alerts share the outbox with all other events, and a flood would push those out.
ALERTS_PER_SECOND = 2
ALERT_BURST = 100
MAX_MESSAGE_CHARACTERS = 256
MAX_DATA_BYTES = 4096
REPORT_SECONDS = 60.0


class _BadAlertError(Exception):
    """A rule has yielded something that cannot be published."""


class UserRule(SceneRule):
    config: RuleConfig

    def __init__(self, camera: str, name: str, config: RuleConfig) -> None:
        """Raises ConfigError."""
        self.config = config
        self._name = name
        self._deadline = Deadline(f"the rule {name}")
        with self._deadline:
            self._rule = load_rule(camera, name, config)
        self._rate = TokenBucket(ALERTS_PER_SECOND, ALERT_BURST)
        self._elapsed: defaultdict[str, float] = defaultdict(float)
        self._seconds = 0.0
        """How much video the rule has seen. Unlike scene time, it is the same for any source."""
        self._next_report = 0.0
        self._failures = 0
        self._last_error = ""

    def update(self, given: RuleInput) -> list[Event]:
        scene = given.scene_with_tracks()
        self._elapsed[scene.model] += scene.interval + scene.idle_seconds
        self._seconds = max(self._elapsed.values())
        return self._call(lambda: self._rule.update(scene), scene)

    def track_ended(self, track: _core.TrackState, given: RuleInput, reason: str) -> list[Event]:
        ended = given.view_of(track)
        if ended.id is None:
            return []
        scene = given.scene_with_tracks()
        return self._call(lambda: self._rule.track_ended(ended, scene, reason), scene)

    def _call(self, method: Callable[[], object], scene: SceneView) -> list[Event]:
        events: list[Event] = []
        with self._deadline:
            try:
                # One more than a burst, so that an endless generator ends and is reported.
                for alert in islice(_as_iterable(method()), ALERT_BURST + 1):
                    try:
                        events.append(self._event(alert, scene))
                    except _BadAlertError as error:
                        self._fail(str(error))
            except BaseException as error:  # user code, which may even call sys.exit()
                self._fail(describe_error(error, self.config))
        return events + self._report(scene)

    def _event(self, alert: object, scene: SceneView) -> Event:
        if not isinstance(alert, Alert):
            raise _BadAlertError(f"a rule must yield Alert objects, not {type(alert).__name__}")
        fields: Event = {"rule": self._name}
        if alert.message is not None:
            if not isinstance(alert.message, str) or len(alert.message) > MAX_MESSAGE_CHARACTERS:
                raise _BadAlertError(
                    f"an alert's message must be text of up to {MAX_MESSAGE_CHARACTERS} characters"
                )
            fields["message"] = str(alert.message)
        if alert.zone is not None:
            if not isinstance(alert.zone, str) or alert.zone not in scene.zones:
                hint = suggest(str(alert.zone)[:80], scene.zones)
                raise _BadAlertError(f"an alert's zone must be a zone of the camera; {hint}")
            fields["zone"] = alert.zone
        if alert.data is not None:
            fields["data"] = _as_json(alert.data)
        if alert.track is not None and not isinstance(alert.track, TrackView):
            kind = type(alert.track).__name__
            raise _BadAlertError(f"an alert's track must be a track of the scene, not {kind}")
        if not self._rate.take(self._seconds):
            raise _BadAlertError(
                f"too many alerts: the limit is {ALERTS_PER_SECOND} a second, or {ALERT_BURST} "
                "at once"
            )
        event = scene.event("alert", alert.track, **fields)
        return event | {"model": alert.track.model} if alert.track else event

    def _fail(self, error: str) -> None:
        self._failures += 1
        self._last_error = error

    def _report(self, scene: SceneView) -> list[Event]:
        """The first failure is reported at once. Later ones are added up."""
        if not self._failures or self._seconds < self._next_report:
            return []
        failures, self._failures = self._failures, 0
        self._next_report = self._seconds + REPORT_SECONDS
        fields = {"rule": self._name, "error": self._last_error, "failures": failures}
        structlog.get_logger().error("a rule failed", camera=scene.camera, **fields)
        return [scene.event("rule_error", None, **fields)]


def _as_iterable(returned: object) -> Iterable[object]:
    if returned is None:
        return ()
    if isinstance(returned, Iterable) and not isinstance(returned, str | Mapping):
        return returned
    return [returned]


def _as_json(data: object) -> object:
    """A copy, because the rule may change its own objects before the event is encoded."""
    if not isinstance(data, Mapping):
        raise _BadAlertError(f"an alert's data must be a dict, not {type(data).__name__}")
    try:
        text = orjson.dumps(dict(data), option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise _BadAlertError(f"an alert's data must be JSON: {error}") from None
    if len(text) > MAX_DATA_BYTES:
        raise _BadAlertError(f"an alert's data is over the limit of {MAX_DATA_BYTES} bytes")
    return orjson.loads(text)
