"""URLs as people paste them. Their passwords must reach only the server.

`urlsplit` reads `rtsp://admin:p@ss#w@host/` as a request to the host `ss`, and would send half of
the password there. Here the credentials end at the last `@`. Makers also put passwords in the path
and the query. So `str` gives only the scheme, host and port, and `Url.shown` adds only the parts
that are known to be harmless. A hash of the other parts would confirm a guess at the password.
"""

import os
import re
import string
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

MAX_URL_CHARACTERS = 4096
MAX_SHOWN_PATH = 200
_HIDDEN = "***"

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)
_HOST = re.compile(
    r"(?P<host>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9A-Fa-f:.]+(?:%[\w.-]+)?\])"
    r"(?::(?P<port>[0-9]{1,5}))?"
)
_BROKEN_URL = re.compile(
    r"://|^(rt[sm]ps?|https?|srt)(:|//)|^[^/:]*:.*@|^[^?]*\?.*="
    r"|(pass(w(or)?d|phrase)?|pwd|token|streamid)=",
    re.IGNORECASE,
)
_AUTHORITY_END = re.compile(r"[/?]|$")

_WORDS = (
    "amp api av axis bin cam camera cgi ch channel channels feed flv h high hd img live low main "
    "media mjpeg mjpg model models mpeg onnx onvif preview profile realmonitor rtsp sd sdp stream "
    "streaming sub subtype tflite track unicast v video"
)
_USUAL_PATH = re.compile(
    rf"(?>{'|'.join(sorted(_WORDS.split(), key=len, reverse=True))}|\d{{1,3}}(?!\d)|[/?&=._-])*",
    re.IGNORECASE,
)
# Such as `&subtype=0`, Xiongmai's `_channel=2` and Reolink's `&stream=channel1_sub.bcs`.
_CHANNEL_SETTING = (
    r"[/?&;_](?:cam(?:era)?|ch(?:n|annel)?|id[cs]|profile|stream(?:type)?|subtype)="
    r"(?:\d{1,3}|(?:channel\d{1,3}_)?(?:main|sub|ext))(?=$|[&;_.?])"
)
# Such as `/ch02/1`, `/h264Preview_02_sub` and Hikvision's `/Channels/1601`.
_CHANNEL_FOLDER = (
    r"/(?:(?:channels|tracks)/\d{1,4}|main|sub|h26[45]Preview_\d\d_(?:main|sub)"
    r"|(?:c|s|ch|channel|profile|stream)\d{1,3}(?:/\d)?)(?=$|[/?.])"
)
_CHANNEL_IN_QUERY = re.compile(_CHANNEL_SETTING, re.IGNORECASE)
_CHANNEL_IN_PATH = re.compile(f"{_CHANNEL_SETTING}|{_CHANNEL_FOLDER}", re.IGNORECASE)
_KEYED_SCHEMES = ("rtmp", "rtmps", "srt")  # a stream key may look like any word


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    port: int | None
    rest: str = field(default="", repr=False)
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self._authority}"

    def reveal(self) -> str:
        """The whole URL, properly encoded. Give it only to the library that connects."""
        given = [part for part in (self.username, self.password) if part is not None]
        login = ":".join(quote(part, safe="", errors="surrogateescape") for part in given)
        return f"{self.scheme}://{login}{'@' if given else ''}{self._authority}{self.rest}"

    @property
    def has_usual_path(self) -> bool:
        """Whether the path and query are only common words and small numbers, and so no secret."""
        if self.rest and self.scheme in _KEYED_SCHEMES:
            return False
        usual = len(self.rest) <= MAX_SHOWN_PATH and _USUAL_PATH.fullmatch(self.rest)
        return bool(usual) and not (self.password and self.password in self.rest)

    @property
    def shown(self) -> str:
        """For a stream in a message. Of an unusual path, it has only what selects the channel."""
        if self.has_usual_path:
            return f"{self}{self.rest}"
        rest = self.rest.replace(self.password, _HIDDEN) if self.password else self.rest
        pattern = _CHANNEL_IN_QUERY if self.scheme in _KEYED_SCHEMES else _CHANNEL_IN_PATH
        path, end = "", 0
        for part in pattern.finditer(rest):
            if "=" in rest[: part.start()] and "=" not in part[0]:
                continue  # it looks like a folder, but is inside a value, such as a password
            path += (_HIDDEN if part.start() > end else "") + part[0]
            end = part.end()
        if not path or len(path) > MAX_SHOWN_PATH:
            return str(self)
        path += _HIDDEN if end < len(rest) else ""
        return f"{self}{'/' if path.startswith(_HIDDEN) else ''}{path}"

    @property
    def target(self) -> str:
        """The path and query, as a request line has them. They may hold a password."""
        text = quote(self.rest.partition("#")[0], string.punctuation, errors="surrogateescape")
        return text if text.startswith("/") else f"/{text}"

    @property
    def _authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


def scheme_of(text: str) -> str | None:
    match = _SCHEME.fullmatch(text)
    return match[1].lower() if match else None


def parse_url(text: str) -> Url:
    """Raises ValueError, whose text quotes no part of the URL."""
    match = _SCHEME.fullmatch(text)
    if not match:
        raise ValueError("must be a URL, with a scheme and '://' before the host")
    if len(text) > MAX_URL_CHARACTERS or not text.isprintable():
        raise ValueError(f"a URL is one line of at most {MAX_URL_CHARACTERS} printable characters")
    login, place = _split_login(match[2])
    authority = _authority_of(place)
    server = _HOST.fullmatch(authority)
    if not server or not 0 < int(server["port"] or 1) < 65536:
        raise ValueError("the URL has no valid host name and port")
    username = password = None
    if login is not None:
        name, colon, secret = login.partition(":")
        username = unquote(name, errors="surrogateescape")
        password = unquote(secret, errors="surrogateescape") if colon else None
    port = int(server["port"]) if server["port"] else None
    host = server["host"].strip("[]")
    return Url(match[1].lower(), host, port, place[len(authority) :], username, password)


def parse_path(text: str, base: Path) -> Path:
    """For a key that takes a path or a URL. A mistyped URL must not be quoted as a file name."""
    if _BROKEN_URL.search(text):
        raise ValueError("looks like a URL, but does not begin with a scheme and '://'")
    if not text or "\0" in text or len(text) > MAX_URL_CHARACTERS:
        raise ValueError(f"must be a path of 1 to {MAX_URL_CHARACTERS} characters")
    return base / os.path.expanduser(text)  # noqa: PTH111 - pathlib's raises on an unknown user


def _authority_of(text: str) -> str:
    return _AUTHORITY_END.split(text, maxsplit=1)[0]


def _split_login(text: str) -> tuple[str | None, str]:
    login, at, place = text.rpartition("@")
    if not at:
        return None, text
    authority = _authority_of(text)
    if len(authority) > len(login):
        return login, place
    # The last @ comes after a / or ?: either the password holds that, or the path holds the @.
    early_login, early_at, early_host = authority.rpartition("@")
    if not _HOST.fullmatch(early_host):
        return login, place
    if ":" not in authority:
        return (early_login if early_at else None), text[len(early_login + early_at) :]
    raise ValueError(
        "cannot tell where the password ends: write / and ? in a password as %2F and %3F, "
        "and @ in a path as %40"
    )
