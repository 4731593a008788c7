"""What a revision changed, and what an edit of the file undid. Neither holds a secret."""

from collections.abc import Iterator, Mapping

from falconet.config.camera_defaults import DEFAULTS, NAMED_KEYS, cameras_with_defaults
from falconet.config.document import Key
from falconet.config.quoting import is_secret
from falconet.supervisor.updates.documents import Json, at, differences

_SECTIONS = {*NAMED_KEYS, ("motion",), ("privacy",)}


def changes(old: Json, new: Json, renames: Mapping[Key, str]) -> list[dict[str, Json]]:
    """`renames` has the old name for the key of each renamed shape."""
    found: list[dict[str, Json]] = []
    if at(old, DEFAULTS) == at(new, DEFAULTS):  # a change to what a camera inherits adds nothing
        old, new = cameras_with_defaults(old), cameras_with_defaults(new)
    for key, name in renames.items():
        found.append({"change": "renamed", "key": ".".join(key), "old": name, "new": key[-1]})
    old = _with_new_names(old, renames, ())
    for key in (inner for outer in differences(old, new) for inner in _entries(outer, old, new)):
        before, after = at(old, *key), at(new, *key)
        is_entry = key[0] == "cameras" and key[2:-1] in NAMED_KEYS
        if after is None or (is_entry and after is False):
            change = "removed"
        else:
            change = "added" if before is None or (is_entry and before is False) else "changed"
        numbers = {
            side: value
            for side, value in (("old", before), ("new", after))
            if isinstance(value, int | float) and not (is_entry or is_secret(key))
        }
        found.append({"change": change, "key": ".".join(key), **numbers})
    return found


def _with_new_names(data: Json, renames: Mapping[Key, str], key: Key) -> Json:
    if not (isinstance(data, dict) and any(new[: len(key)] == key for new in renames)):
        return data
    names = {old: new[-1] for new, old in renames.items() if new[:-1] == key}
    kept = {n: _with_new_names(v, renames, (*key, n)) for n, v in data.items() if n not in names}
    return kept | {new: data[old] for old, new in names.items() if old in data}


def _entries(key: Key, old: Json, new: Json) -> Iterator[Key]:
    """A camera's first zone is an added zone, not an added `zones`."""
    before, after = at(old, *key), at(new, *key)
    is_section = key == (DEFAULTS,) or (key[0] == "cameras" and key[2:] in _SECTIONS)
    inner = [side for side in (before, after) if isinstance(side, dict) and side]
    if is_section and inner and False not in (before, after):
        if key[2:] == ("motion",) and None in (before, after):
            yield key  # it was turned on or off
            return
        for name in inner[0]:
            yield from _entries((*key, name), old, new)
    else:
        yield key


def undone_keys(base: Json, running: Json, new: Json, key: Key = ()) -> Iterator[Key]:
    """Where `running` differed from the file `base`, and `new` has something else.

    The keys of a camera or model that the file has itself removed do not count.
    """
    base, running, new = (_comparable(value, key) for value in (base, running, new))
    is_entry = len(key) == 2 and key[0] in ("cameras", "models")
    if running in (base, new) or (is_entry and base is not None and new is None):
        return
    if isinstance(running, dict) and isinstance(new, dict):
        for name in running | (base if isinstance(base, dict) else {}):
            yield from undone_keys(at(base, name), at(running, name), at(new, name), (*key, name))
    else:
        yield key


def _comparable(value: Json, key: Key) -> Json:
    """So that a section is compared key by key, also where one config leaves it out."""
    if key[:1] not in (("cameras",), (DEFAULTS,)):
        return value
    inner = key[2:] if key[0] == "cameras" else key[1:]
    if inner == ("motion",):
        return {"masks": {}} | ({} if value is True else value) if value else None
    return {} if value is None and (inner in _SECTIONS or key == (DEFAULTS,)) else value
