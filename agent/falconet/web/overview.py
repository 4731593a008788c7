"""The state that the page shows, as JSON by topic.

Most of it is what the broker retains, so it is at hand, and its secrets are masked.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any

from falconet.config.camera import CameraConfig
from falconet.config.camera_defaults import SHAPE_KEYS
from falconet.config.document import Key
from falconet.config.privacy import detected_labels
from falconet.config.schema import Config
from falconet.errors import ConfigError
from falconet.payloads import Payload, encode, shapes_of
from falconet.supervisor.agent import Agent
from falconet.supervisor.runtime import Runtime
from falconet.supervisor.updates.changes import changes
from falconet.supervisor.updates.desired import DesiredConfig
from falconet.supervisor.updates.drawing import Drawing, rules_by_shape, shapes_in
from falconet.supervisor.updates.page_edits import version_of
from falconet.supervisor.updates.reconciler import Reconciler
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
            layout = _layout(agent.runtime.desired, agent.runtime.revision, state.history.drawing)
            self._derived = {
                "layout": encode(layout),
                "revisions": encode([_revision(state, n) for n in sorted(state.history.revisions)]),
            }
        status = agent.status()
        rejection_reason = file.http.edit_rejection_reason(file.remote)
        retained = agent.sinks.mqtt.publisher.backlog.retained
        return {
            **{topic: text for topic, text in retained.items() if topic.startswith(_MIRRORED)},
            **self._derived,
            "labels": encode(_labels(agent.runtime)),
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


def _labels(runtime: Runtime) -> dict[str, Sequence[str]]:
    """What each model can detect. A model that is not loaded, or has no labels, is left out."""
    return {
        name: detected_labels(model.deployment.config, placement.kind, model.labels)
        for name, model in runtime.models.items()
        for placement in model.status.serving[:1]
        if model.labels
    }


def _layout(desired: DesiredConfig, revision: int, drawing: Drawing) -> Payload:
    config = desired.config
    cameras = [
        {
            "name": name,
            "models": config.models_of(name),
            "shapes": shapes_of(camera),
            "rules": [*camera.rules, *(["tamper"] if camera.tamper else [])],
            "clips": camera.clips is not None,
            "motion": camera.motion is not None,
            "drawing": {kind: _editable(desired, name, kind) for kind in SHAPE_KEYS},
            "unused": [
                {"kind": d.kind, "name": d.name, "reason": d.problem}
                for d in drawing
                if d.problem and d.camera == name
            ],
        }
        for name, camera in config.cameras.items()
    ]
    defaults = {kind: _defaults(key) for kind, key in SHAPE_KEYS.items()}
    return {
        "revision": revision,
        "cameras": cameras,
        "models": list(config.models),
        "defaults": defaults,
    }


def _editable(desired: DesiredConfig, camera: str, kind: str) -> Payload:
    """The points are the validated ones, as in a frame: the file may repeat a corner."""
    rules = rules_by_shape(desired.plain, camera, kind)
    section: Any = desired.config.cameras[camera]
    for key in SHAPE_KEYS[kind]:
        section = getattr(section, key) if section else {}
    return {
        name: {
            "keys": shape | {"points": section[name].points},
            "version": version_of(shape),
            "rules": rules.get(name.casefold(), []),
        }
        for name, shape in shapes_in(desired.plain, camera, kind).items()
    }


def _defaults(key: Key) -> Payload:
    fields = CameraConfig.section_at([*key, "*"]).model_fields
    return {name: field.default for name, field in fields.items() if not field.is_required()}


def _revision(state: StoredState, number: int) -> Payload:
    history = state.history
    revision = history.revisions[number]
    changed: Sequence[Payload] | None = () if number == 0 else revision.changes
    # An earlier release stored none. They can be worked out only from the direct predecessor.
    if changed is None and revision.previous == number - 1:
        changed = changes(history.revisions[number - 1].config, revision.config, {})
    answer = None if revision.request is None else state.requests.answer_to(revision.request)
    return {
        "number": number,
        "origin": revision.origin,
        "request": revision.request,
        "failure": answer["error"] if answer and answer["status"] == "rolled_back" else None,
        "time": revision.time,
        "changes": None if changed is None else list(changed[:MAX_KEYS]),
        "more": max(0, len(changed or ()) - MAX_KEYS) + revision.more_changes,
        "undone": [".".join(key) for key in revision.undone[:MAX_KEYS]],
        "more_undone": max(0, len(revision.undone) - MAX_KEYS),
    }
