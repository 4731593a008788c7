"""Masks the secrets of a config, and restores them when a message sends the masks back.

Some cameras take a password in the path or query of a URL. So a path and query are shown only if
they consist of words that are common in stream paths.
"""

from contextlib import suppress
from dataclasses import replace

from falconet.config.document import Key, variables_in
from falconet.config.quoting import is_secret
from falconet.errors import ConfigError
from falconet.supervisor.updates.documents import Json, as_text, at, leaves, map_leaves
from falconet.urls import Url, parse_url, scheme_of

MASK = "***"

Secret = tuple[str, str]
"""A server, and a password or a hidden path that is sent to it."""
VariableUse = tuple[str, str, str]
"""The variable's name, the last part of the key, and the server if the value is a URL."""


def mask(data: Json) -> Json:
    return map_leaves(data, _masked)


def _masked(key: Key, value: Json) -> Json:
    if not isinstance(value, str):
        return value
    section, name = key[0].lower(), key[-1].lower()
    if is_secret(key) or (section in ("drivers", "outputs") and len(key) > 3):
        return MASK
    if (url := _url_in(value)) is None:
        # The file's `mqtt.url` needs no scheme.
        return MASK if section == "mqtt" and "@" in value and name == "url" else value
    login = f"{url.username}:{MASK}@" if url.password else f"{MASK}@" if url.username else ""
    path = url.rest if url.has_usual_path else f"/{MASK}"
    return str(url).replace("://", f"://{login}", 1) + path


def secrets_in(data: Json) -> dict[str, Secret]:
    """What `mask` hides of each URL, by a name such as `cameras.yard.url:login`."""
    found = {}
    for key, value in leaves(data):
        if url := _url_in(value):
            name, server = ".".join(key), str(url).casefold()
            if login := url.password or url.username:
                found[f"{name}:login"] = server, login
            if not url.has_usual_path:
                found[f"{name}:path"] = server, url.rest
    return found


def variable_uses(stored: Json, plain: Json) -> dict[VariableUse, Key]:
    """Each use of a variable, with one key where it occurs."""
    uses = {}
    filled = dict(leaves(plain))
    for key, value in leaves(stored):
        if not isinstance(value, str):
            continue
        for variable in variables_in(value):
            setting = next(part for part in reversed(key) if not part.isdecimal())
            server = str(_url_in(filled.get(key)) or "").casefold()
            uses[variable, "url" if setting == "substream" else setting, server] = key
    return uses


def _url_in(value: Json) -> Url | None:
    with suppress(ValueError):
        if isinstance(value, str) and scheme_of(value.strip()) not in (None, "hf", "file"):
            return parse_url(value.strip())
    return None


def restore(wanted: Json, shown: Json, stored: Json, plain: Json, key: Key = ()) -> Json:
    """A value that is sent back as it was shown keeps its stored form: its secrets and variables.

    `plain` is `stored` with the variables expanded. Raises ConfigError.
    """
    if as_text(wanted) == as_text(shown):
        return stored
    if isinstance(wanted, dict):
        inner = {}
        for name, value in wanted.items():
            source = _previous_name(name, value, shown) if len(key) == 1 else name
            if len(key) == 2 and name.lower() == "substream" and at(shown, name) is None:
                source = "url"  # a new substream may keep the camera's login
            parts = (at(part, source) for part in (shown, stored, plain))
            kept = restore(value, *parts, (*key, name))  # type: ignore[call-arg]
            inner[name] = value if kept is None else kept
        return inner
    if isinstance(wanted, list) and [part.lower() for part in key[::2]] == ["models", "source"]:
        return _restore_sources(wanted, [shown, stored, plain], key)
    map_leaves(wanted, _refuse_variables, key)
    if isinstance(wanted, str) and (url := _url_in(wanted)) and _is_masked(url):
        return _unmasked(url, _url_in(plain), stored, key)
    return wanted


def _restore_sources(wanted: list[Json], before: list[Json], key: Key) -> list[Json]:
    """Files may be added, removed and moved, so a position does not identify one.

    `before` is the old `source` as shown, stored and plain.
    """
    shown, stored, plain = (_as_entries(source) for source in before)
    restored = []
    for index, (given, entry) in enumerate(zip(wanted, _as_entries(wanted), strict=True)):
        previous = _previous_entry(entry, shown, plain)
        old = [None if previous is None else part[previous] for part in (shown, stored, plain)]
        kept = restore(entry, old[0], old[1], old[2], (*key, str(index)))
        restored.append(kept if isinstance(given, dict) else at(kept, "source"))
    return restored


def _previous_entry(entry: Json, shown: list[Json], plain: list[Json]) -> int | None:
    """The old entry whose secrets `entry` keeps. None if it could mean different secrets."""
    if as_text(entry) in (texts := as_text(shown)) and texts.count(as_text(entry)) == 1:
        return int(texts.index(as_text(entry)))
    source = at(entry, "source")
    same = [n for n, old in enumerate(shown) if at(old, "source") == source]
    # Masked URLs of one server look the same.
    same = [n for n in same if at(shown[n], "sha256") == at(entry, "sha256")] or same
    secrets: set[object] = {at(plain[n], "source") for n in same}
    if not same and (url := _url_in(source)) and MASK not in url.rest:
        # A new file on a known server keeps the login.
        logins = {
            n: (old.username, old.password)
            for n, each in enumerate(plain)
            if (old := _url_in(at(each, "source")))
            and old.username
            and str(old).casefold() == str(url).casefold()
        }
        same, secrets = list(logins), set(logins.values())
    return same[0] if len(secrets) == 1 else None


def _as_entries(source: Json) -> list[Json]:
    items = source if isinstance(source, list) else [source]
    return [item if isinstance(item, dict) else {"source": item} for item in items]


def _previous_name(name: str, entry: Json, shown: Json) -> str:
    """A renamed camera or model is recognised by its URL, if no other has the same one."""
    if at(shown, name) is not None or not isinstance(shown, dict):
        return name
    place = at(entry, "url") or at(entry, "source")
    same = [old for old in shown if place in (at(shown[old], "url"), at(shown[old], "source"))]
    return same[0] if place and len(same) == 1 else name


def _refuse_variables(key: Key, value: Json) -> None:
    if isinstance(value, str) and "${" in value:
        raise ConfigError(
            f"{'.'.join(key)}: a message may not use ${{VAR}}; only the local file may"
        )


def _is_masked(url: Url) -> bool:
    return MASK in (url.username, url.password) or MASK in url.rest


def _unmasked(url: Url, old: Url | None, stored: Json, key: Key) -> str:
    where = ".".join(key)
    if old is None:
        raise ConfigError(f"{where}: there is no secret here for {MASK} to keep; send it in full")
    if str(old).casefold() != str(url).casefold():
        raise ConfigError(
            f"{where}: {MASK} keeps a secret only for the same scheme, host and port; "
            "send the secret itself"
        )
    if url.rest == f"/{MASK}":
        url = replace(url, rest=old.rest)
    if url.username == MASK:
        url = replace(url, username=old.username, password=old.password)
    elif url.password == MASK:
        url = replace(url, password=old.password)
    if MASK in url.rest:
        raise ConfigError(f"{where}: write the whole path, or just /{MASK} to keep it")
    text = url.reveal().replace("${", "$${")
    # If the password came from a variable, keep the variable.
    login, _, place = str(stored).rpartition("@")
    same = (url.username, url.password) == (old.username, old.password)
    if same and "${" in login and "${" not in place and "@" not in url.rest + old.rest:
        return f"{login}@{text.rpartition('@')[2]}"
    return text
