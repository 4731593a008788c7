"""The tables of docs/config.md."""

from collections.abc import Iterator

from falconet.config.rules import CODE_KEYS
from falconet.config.schema import Config
from falconet.config.section import Section
from falconet.supervisor.updates.desired import CHANGEABLE, FIXED_HTTP, LIVE, LIVE_AGENT
from reference.keys import Key, keys_of
from reference.markdown import anchor, listed, table

Place = tuple[str, ...]

_HEAD = ("key", "type and limits", "default", "meaning", "changed by")


def blocks() -> Iterator[str]:
    return _section(Config, (), {})


def changed_by(place: Place) -> str:
    """Nothing for a section whose keys differ in this."""
    if place in (("agent",), ("http",)):
        return ""
    if place[0] == "cameras" and place[2:3] == ("rules",) and place[-1] in CODE_KEYS:
        return "reload"
    if place[0] in CHANGEABLE or place == ("agent", "groups"):
        return "message"
    if place[0] == "agent":
        return "reload" if place[1] in LIVE_AGENT else "restart"
    if place[0] == "http" and place[1] in FIXED_HTTP:
        return "restart"
    return "reload" if place[0] in LIVE else "restart"


def _section(section: type[Section], place: Place, shown: dict[type, Place]) -> Iterator[str]:
    """Keys that it shares with an earlier section are only named."""
    keys = keys_of(section)
    own = [key for key in keys if shown.setdefault(key.owner, place) == place]
    yield f"### {_title(place)}" if place else "## Keys"
    if own:
        yield table(_HEAD, [_row(key, place) for key in own])
    shared = [
        f"{listed(key.name for key in keys if shown[key.owner] == earlier)} "
        f"as in {_link(_title(earlier), earlier)}"
        for earlier in dict.fromkeys(shown[key.owner] for key in keys if key not in own)
    ]
    if shared:
        yield f"It takes {', and '.join(shared)}."
    for key in own:
        if key.kind.section:
            yield from _section(key.kind.section, _below(place, key), shown)


def _row(key: Key, place: Place) -> list[str]:
    name, kind = f"`{key.name}`", key.kind
    return [
        _link(name, _below(place, key)) if kind.section else name,
        ": ".join(filter(None, [kind.words, kind.limits])),
        "required" if key.required else key.default_words or _default(key),
        key.meaning,
        changed_by((*place, key.name)),
    ]


def _default(key: Key) -> str:
    if key.default in (None, [], {}):
        return ""
    if key.kind.words == "size":
        return "`{}x{}`".format(*key.default)
    return f"`{_yaml(key.default)}`"


def _yaml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value).removesuffix(".0")


def _below(place: Place, key: Key) -> Place:
    return (*place, key.name, key.kind.step) if key.kind.step else (*place, key.name)


def _title(place: Place) -> str:
    return f"`{'.'.join(place)}`"


def _link(words: str, place: Place) -> str:
    return f"[{words}](#{anchor(_title(place))})"
