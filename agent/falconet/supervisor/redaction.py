"""Masks secrets in free text that leaves the machine.

Our own messages quote no secret. This is for the text of libraries, SDKs and users' plugins.
"""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, quote

from falconet.config.document import expand
from falconet.config.quoting import is_secret
from falconet.supervisor.updates.documents import Json, leaves
from falconet.supervisor.updates.secrets import MASK, mask
from falconet.urls import Url, parse_url

MIN_SECRET_CHARACTERS = 4  # a shorter one is masked only where it is a whole word
# `config/state` hides all settings of drivers and outputs. Most are like `OMP_NUM_THREADS: 1`, and
# masking each "1" would make addresses and versions unreadable.
MIN_SETTING_CHARACTERS = 8

_SECRET_WORDS = (
    r"pass(?:word|wd|phrase)?|pwd|token|secret|authorization|credentials?"
    r"|(?:api|access|secret|private|license)[_-]?key"
)
_SECRET_NAME = re.compile(rf"(?:{_SECRET_WORDS})$", re.IGNORECASE)
# A sentence's punctuation after a URL is not part of its path.
_URL = re.compile(r"([A-Za-z0-9]{1,16})://(?:(\S{0,512})@)?([^\s/?]*)([/?]\S*[^\s:;,)'])?")
_ASSIGNMENT = re.compile(
    rf"""((?:{_SECRET_WORDS})(?:=|["']: ?)|authorization: ?|\bbearer )"""
    r"""(?:"[^"]*"|'[^']*'|(?:basic |bearer |digest )?\S+)""",
    re.IGNORECASE,
)


def secrets_of(documents: Iterable[Json], variables: Mapping[str, str]) -> set[str]:
    """What `config/state` would mask of these configs, and the variables with a secret's name."""
    secrets = {
        value
        for name, value in variables.items()
        if _SECRET_NAME.search(name) and len(value) >= MIN_SECRET_CHARACTERS  # not `USE_TOKEN=1`
        if name not in ("PWD", "OLDPWD")  # the shell's folders
    }
    for document in documents:
        for key, written in leaves(document):
            if isinstance(written, str):
                secrets.update(_hidden_parts(key, expand(written, variables)[0]))
    return secrets - {""}


def _hidden_parts(key: tuple[str, ...], value: str) -> Iterator[str]:
    nested: Json = value
    for name in reversed(key):
        nested = {name: nested}
    ((_, shown),) = leaves(mask(nested))
    if shown == MASK and (is_secret(key) or len(value) >= MIN_SETTING_CHARACTERS):
        yield from (value, *value.split()[1:])  # as in "Bearer TOKEN"
    with suppress(ValueError):
        url = parse_url(value.strip() if "://" in value or shown != MASK else f"mqtt://{value}")
        yield url.password or url.username or ""
        if url.password:
            login = f"{url.username}:{url.password}".encode(errors="surrogateescape")
            yield base64.b64encode(login).decode()
        if shown.endswith(f"/{MASK}"):
            yield url.rest.lstrip("/")
            query = parse_qsl(url.rest.partition("?")[2])
            yield from (text for name, text in query if _SECRET_NAME.search(name))


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {
            form
            for secret in secrets
            for form in (secret, repr(secret)[1:-1], quote(secret, "", errors="replace"))
        }
        patterns = [
            re.escape(form) if len(form) >= MIN_SECRET_CHARACTERS else _as_word(form)
            for form in sorted(forms, key=len, reverse=True)
        ]
        self._known = re.compile("|".join(patterns) or "(?!)")

    def text(self, text: str) -> str:
        text = _URL.sub(_without_login_and_path, self._known.sub(MASK, text))
        return _ASSIGNMENT.sub(rf"\1{MASK}", text)

    def data(self, data: Json) -> Json:
        if isinstance(data, dict):
            return {
                self.text(key): MASK if _SECRET_NAME.search(key) else self.data(value)
                for key, value in data.items()
            }
        if isinstance(data, list):
            return [self.data(item) for item in data]
        return self.text(data) if isinstance(data, str) else data


def _as_word(text: str) -> str:
    return rf"(?<!\w){re.escape(text)}(?!\w)"


def _without_login_and_path(url: re.Match[str]) -> str:
    """Only a usual path stays, or the part that selects a recorder's channel."""
    scheme, login, host, rest = url.groups("")
    if scheme in ("file", "hf"):
        return url[0]
    stream = Url(scheme.lower(), "host", None, rest)
    path = stream.shown.removeprefix(str(stream)) or (f"/{MASK}" if rest else "")
    return f"{scheme}://{f'{MASK}@' if login else ''}{host}{path}"
