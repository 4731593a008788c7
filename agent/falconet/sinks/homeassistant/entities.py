"""The entities of an agent and of a camera, each under the words that identify it."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from falconet.config.camera import CameraConfig
from falconet.config.schema import Config

Entity = dict[str, Any]
Entities = Iterator[tuple[tuple[str, ...], Entity]]

# A cleared topic gives no `value_json`, and counts may lag behind a new config.
_MESSAGE = "(value_json | default({}))"
# Each change of `last_reset` adds the whole value to the statistics. So if the box's clock visited
# another day and came back, today would be counted twice. A day has at most 25 hours, and the
# two clocks may differ by one more.
_IS_TODAY = f"-3600 < now().timestamp() - as_timestamp({_MESSAGE}.get('start'), 0) < 26 * 3600"


def of_agent(config: Config, root: str, devices: Iterable[str]) -> Entities:
    for model in (name for name, settings in config.models.items() if not settings.shadow_of):
        yield ("model", model), _health(f"Model {model}", f"{root}/models/{model}", _MESSAGE)
    for device in devices:
        found = f"{_MESSAGE} | selectattr('id', 'eq', {_quoted(device)}) | first"
        entry = f"({found} | default({{'state': 'absent'}}))"
        yield ("device", device), _health(f"Device {device}", f"{root}/devices", entry)


def of_camera(config: Config, root: str, name: str) -> Entities:
    camera, topic = config.cameras[name], f"{root}/occupancy/{name}"
    yield ("state",), _health("State", f"{root}/cameras/{name}", _MESSAGE)
    if camera.snapshots:
        picture = {"image_topic": f"{root}/snapshots/{name}", "content_type": "image/jpeg"}
        yield ("snapshot",), {"platform": "image", "name": "Snapshot", **picture}
    if camera.tamper:
        yield ("tamper",), _tamper(root, name)
    for zone, settings in camera.zones.items():
        # Without its camera or a model, a zone's state is unknown, not empty.
        watching = [m for m in config.models_of(name) if m in (settings.models or [m])]
        availability = [
            {"topic": f"{root}/status"},
            _available(f"{root}/cameras/{name}", "streaming"),
            *(_available(f"{root}/models/{model}", "ready") for model in watching),
        ]
        shared = {"availability": availability, "availability_mode": "all"}
        total, why_unknown = _lookup("zones", zone, "total"), _lookup("zones", zone, "unknown")
        # Part of the value, not of the availability: as two updates, `off` could show first.
        is_known = f"not {why_unknown}"
        occupied = {
            "platform": "binary_sensor",
            "name": f"{zone} occupancy",
            "device_class": "occupancy",
            "state_topic": topic,
            "value_template": _on_or_off(total, f"{total} is not none and {is_known}"),
            **_attributes(topic, "reason", why_unknown),
        }
        yield ("occupied", zone), occupied | shared
        for key, count in _counts(topic, ("zones", zone), settings.labels, is_known):
            yield key, count | shared | {"state_class": "measurement"}
    for line, line_settings in camera.lines.items():
        for way in ("in", "out"):
            for key, count in _counts(topic, ("lines", line, way), line_settings.labels):
                # With this class, the drop to 0 at a restart begins a new cycle.
                yield key, count | {"state_class": "total_increasing"}
    if config.history.enabled:
        yield from _totals_of_today(camera, f"{root}/counts/{name}")
    for rule in camera.rules:
        yield ("rule", rule), _rule_events(rule, f"{root}/events/{name}")


def _tamper(root: str, camera: str) -> Entity:
    topic, kind = f"{root}/cameras/{camera}", _lookup("tamper")
    return {
        "platform": "binary_sensor",
        "name": "Tamper",
        "device_class": "tamper",
        "state_topic": topic,
        "value_template": _on_or_off(kind, f"{_lookup('state')} == 'streaming'"),
        **_attributes(topic, "kind", kind),
    }


def _totals_of_today(camera: CameraConfig, topic: str) -> Entities:
    # `total_increasing` would miss a midnight while Home Assistant is down, if the new day's
    # count has passed the old one by then.
    start = _template(f"{_MESSAGE}.get('start', '')")
    daily = {"state_class": "total", "last_reset_value_template": start}
    balance = {"state_class": "measurement"}
    sensors = [
        (("zones", name, "visits"), zone.labels, daily) for name, zone in camera.zones.items()
    ]
    for name, line in camera.lines.items():
        for way, statistics in ("in", daily), ("out", daily), ("net", balance):
            sensors.append((("lines", name, way), line.labels, statistics))
    for path, labels, statistics in sensors:
        for key, count in _counts(topic, path, labels, _IS_TODAY, "today"):
            yield ("today", *key), count | statistics


def _rule_events(rule: str, topic: str) -> Entity:
    """Home Assistant ignores `{}`, which is what all other events of the camera become."""
    fields = f"dict({_MESSAGE}, event_type={_MESSAGE}.get('type'))"
    is_own = f"{_MESSAGE}.get('rule') == {_quoted(rule)}"
    return {
        "platform": "event",
        "name": f"{rule} rule",
        "state_topic": topic,
        "event_types": ["alert", "rule_error"],
        "value_template": _template(f"({fields} if {is_own} else {{}}) | to_json"),
    }


def _counts(
    topic: str,
    path: tuple[str, ...],
    labels: tuple[str, ...] | None,
    is_known: str | None = None,
    suffix: str = "count",
) -> Entities:
    """The total, and where the config lists several labels, each of them."""
    name, sensor = " ".join(path[1:]), {"platform": "sensor", "state_topic": topic}

    def value(*keys: str) -> str:
        return _template(_lookup(*path, *keys) + (f" if {is_known} else none" if is_known else ""))

    total = {
        "name": f"{name} {suffix}",
        "value_template": value("total"),
        **_attributes(topic, "labels", _lookup(*path, "labels")),
    }
    yield path, sensor | total
    spelled = {label.casefold(): label for label in labels or ()}
    for label in spelled.values() if len(spelled) > 1 else ():
        own = {"name": f"{name} {label} {suffix}", "value_template": value("labels", label)}
        yield (*path, label), sensor | own


def _on_or_off(is_on: str, is_known: str) -> str:
    return _template(f"('ON' if {is_on} else 'OFF') if {is_known} else none")


def _health(name: str, topic: str, entry: str) -> Entity:
    return {
        "platform": "sensor",
        "name": name,
        "entity_category": "diagnostic",
        "state_topic": topic,
        "value_template": _template(f"{entry}.get('state')"),
        **_attributes(topic, "reason", f"{entry}.get('reason')"),
    }


def _attributes(topic: str, name: str, value: str) -> Entity:
    template = _template(f"{{'{name}': {value}}} | to_json")
    return {"json_attributes_topic": topic, "json_attributes_template": template}


def _available(topic: str, state: str) -> Entity:
    test = f"'online' if {_MESSAGE}.get('state') == '{state}' else 'offline'"
    return {"topic": topic, "value_template": _template(test)}


def _lookup(*keys: str) -> str:
    """Uses `get`: with a dot or brackets, Jinja may take a zone named `items` for a method."""
    *outer, last = map(_quoted, keys)
    return _MESSAGE + "".join(f".get({key}, {{}})" for key in outer) + f".get({last})"


def _quoted(text: str) -> str:
    # Jinja reads JSON's escapes, except for its pairs of surrogates.
    return json.dumps(text, ensure_ascii=False)


def _template(expression: str) -> str:
    return "{{ " + expression + " }}"
