"""Configs as plain JSON data: patching, comparing, and giving each value its type."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import orjson
from pydantic import BaseModel

from falconet.config.document import Key
from falconet.config.model import SourceConfig
from falconet.config.section import Section
from falconet.config.stages import AfterConfig
from falconet_drivers import options

Json = Any


def key_in(data: Json, name: str) -> str | None:
    """The key of `data` that equals `name`, ignoring letter case."""
    if not isinstance(data, dict):
        return None
    if name in data:
        return name
    return next((key for key in data if key.casefold() == name.casefold()), None)


def at(data: Json, *path: str) -> Json:
    for name in path:
        key = key_in(data, name)
        data = None if key is None else data[key]
    return data


def merge_patch(target: Json, patch: Json) -> Json:
    """RFC 7386, with keys that match in any letter case."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    spelling = {key.casefold(): key for key in merged}
    for name, value in patch.items():
        key = spelling.get(name.casefold(), name)
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def with_value(data: Json, key: Key, value: Json) -> Json:
    """A copy in which `value` replaces whatever is at `key`. None removes the key."""
    section = dict(data) if isinstance(data, dict) else {}
    name = key_in(section, key[0]) or key[0]
    if key[1:]:
        section[name] = with_value(section.get(name), key[1:], value)
    elif value is None:
        section.pop(name, None)
    else:
        section[name] = value
    return section


def digest(data: Json) -> str:
    return hashlib.sha256(orjson.dumps(data, option=orjson.OPT_SORT_KEYS)).hexdigest()


def map_leaves(data: Json, change: Callable[[Key, Json], Json], key: Key = ()) -> Json:
    if isinstance(data, dict):
        return {name: map_leaves(value, change, (*key, name)) for name, value in data.items()}
    if isinstance(data, list):
        return [map_leaves(value, change, (*key, str(i))) for i, value in enumerate(data)]
    return change(key, data)


def leaves(data: Json) -> list[tuple[Key, Json]]:
    found: list[tuple[Key, Json]] = []
    map_leaves(data, lambda key, value: found.append((key, value)))
    return found


def as_text(data: Json) -> Json:
    """Turns every scalar into text, as the YAML reader does, so one schema validates both."""

    def text(_: Key, value: Json) -> Json:
        return value if value is None or isinstance(value, str) else str(value).lower()

    return map_leaves(data, text)


def typed(raw: Json, value: object) -> Json:
    """Normalises `raw`, using the types of the `value` that it was validated to.

    Two ways to write one config then compare equal, and a patch finds the keys that it expects.
    """
    if isinstance(raw, str) and "${" in raw:
        return raw
    if isinstance(value, Section) and isinstance(raw, dict):
        names = value.field_names()
        given = {key.lower(): inner for key, inner in raw.items() if inner is not None}
        return {key: typed(given[key], getattr(value, names[key])) for key in given if key in names}
    if isinstance(value, AfterConfig) and isinstance(raw, str):
        return {"model": raw}
    if isinstance(value, SourceConfig) and isinstance(raw, str):
        return raw
    if isinstance(raw, str) and (value is None or isinstance(value, BaseModel)):
        return value is not None  # a section that is only switched on or off
    if isinstance(value, dict) and not (value or isinstance(raw, dict)):
        return {}
    if isinstance(value, dict) and isinstance(raw, dict | str):
        entries = options.parse(raw) if isinstance(raw, str) else raw
        return {key: typed(inner, value.get(key)) for key, inner in entries.items()}
    if isinstance(value, tuple):
        items = raw if isinstance(raw, list) else [raw]
        return list(map(typed, items, value)) if len(items) == len(value) else raw
    if isinstance(value, float) and value.is_integer() and abs(value) < 1 << 53:
        return int(value)
    return value if isinstance(value, bool | int | float) else raw


def differences(old: Json, new: Json, key: Key = ()) -> Iterator[Key]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), (*key, name))
    elif old != new:
        yield key
