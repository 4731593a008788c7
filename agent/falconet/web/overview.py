"""The state that the page shows, as JSON by topic.

Most of it is what the broker retains, so it is at hand, and its secrets are masked.
"""

from datetime import UTC, datetime, tzinfo

from falconet.config.schema import Config
from falconet.errors import ConfigError
from falconet.payloads import Payload, encode, shapes_of
from falconet.supervisor.agent import Agent
from falconet.supervisor.updates.documents import differences
from falconet.supervisor.updates.reconciler import Reconciler
from falconet.supervisor.updates.revisions import Revision
from falconet.supervisor.updates.storage import StoredState

MAX_KEYS = 12
_MIRRORED = ("info", "devices", "cameras/", "occupancy/", "models/", "config/state")


class Overview:
    def __init__(self, agent: Agent, reconciler: Reconciler) -> None:
        self._agent = agent
        self._reconciler = reconciler
        self._zone = _time_zone(agent.runtime.desired.config)
        self._made_from: tuple[Config, StoredState] | None = None
        self._derived: dict[str, bytes] = {}

    def topics(self) -> dict[str, bytes]:
        agent, file = self._agent, self._reconciler.file
        config, state = agent.runtime.desired.config, self._reconciler.store.state
        if not (self._made_from and self._made_from[0] is config and self._made_from[1] is state):
            self._made_from = config, state
            self._derived = {
                "layout": encode(_layout(config, agent.runtime.revision)),
                "revisions": encode([_revision(state, n) for n in sorted(state.history.revisions)]),
            }
        status = agent.status()
        rejection_reason = file.http.edit_rejection_reason(file.remote)
        retained = agent.sinks.mqtt.publisher.backlog.retained
        return {
            **{topic: text for topic, text in retained.items() if topic.startswith(_MIRRORED)},
            **self._derived,
            "health": encode({"status": status.health, "problems": status.problems}),
            "editing": encode({"objection": rejection_reason}),
            "box": encode(
                {
                    "history": config.history.enabled,
                    "needs_token": file.http.token is not None,
                    "timezone": str(self._zone),
                    "utc_offset": f"{datetime.now(self._zone):%z}",
                }
            ),
        }


def _time_zone(config: Config) -> tzinfo:
    """UTC is a safe fallback here, because the page names the zone that it uses."""
    try:
        return config.agent.time_zone()
    except ConfigError:
        return UTC


def _layout(config: Config, revision: int) -> Payload:
    cameras = [
        {
            "name": name,
            "models": config.models_of(name),
            "shapes": shapes_of(camera),
            "rules": [*camera.rules, *(["tamper"] if camera.tamper else [])],
            "clips": camera.clips is not None,
        }
        for name, camera in config.cameras.items()
    ]
    return {"revision": revision, "cameras": cameras, "models": list(config.models)}


def _revision(state: StoredState, number: int) -> Payload:
    """Only the keys that changed: the stored values hold passwords."""
    history = state.history
    revision = history.revisions[number]
    before = None if revision.previous is None else history.revisions.get(revision.previous)
    keys = [".".join(key) for key in differences(before.config, revision.config)] if before else []
    answer = None if revision.request is None else state.requests.answer_to(revision.request)
    return {
        "number": number,
        "origin": _origin(revision),
        "request": revision.request,
        "failure": answer["error"] if answer and answer["status"] == "rolled_back" else None,
        "keys": keys[:MAX_KEYS],
        "more": max(0, len(keys) - MAX_KEYS),
    }


def _origin(revision: Revision) -> str:
    return "page" if revision.drawn else "message" if revision.by_message else "file"
