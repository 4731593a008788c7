"""Basic and Digest logins (RFC 7617 and 7616).

FFmpeg and, before Python 3.14, urllib lack SHA-256, and urllib tries a wrong password six times,
which locks a camera's account.
"""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import quote

from falconet.urls import Url

_HASHES = {"MD5": "md5", "SHA-256": "sha256", "SHA-512-256": "sha512_256"}
# A scheme's name, or one of its parameters.
_TOKEN = re.compile(r'([\w-]++)(?:\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^\s,]*+)))?')


@dataclass
class AuthChallenge:
    """One authentication scheme that a server offers."""

    scheme: str
    parameters: dict[str, str] = field(default_factory=dict)
    uses: int = 0

    @property
    def algorithm(self) -> str:
        return (self.parameters.get("algorithm") or "MD5").upper()

    @property
    def name(self) -> str:
        """For a message: a server's own text is not repeated."""
        known = self.algorithm.removesuffix("-SESS") in _HASHES
        return self.algorithm if known else "an unknown algorithm"

    @property
    def is_supported(self) -> bool:
        if self.scheme != "digest":
            return self.scheme == "basic"
        return self.algorithm.removesuffix("-SESS") in _HASHES

    def authorization(self, url: Url, method: str = "GET") -> bytes:
        """The header's value for the next request."""
        # Headers are read as Latin-1, a character for each byte. The login is sent as UTF-8.
        user, password = (
            (part or "").encode(errors="surrogateescape").decode("latin-1")
            for part in (url.username, url.password)
        )
        if self.scheme == "basic":
            return b"Basic " + base64.b64encode(f"{user}:{password}".encode("latin-1"))
        self.uses += 1
        given, count, cnonce = self.parameters, f"{self.uses:08x}", secrets.token_hex(8)
        realm, nonce = given.get("realm", ""), given.get("nonce", "")
        secret = self._hash(user, realm, password)
        if self.algorithm.endswith("-SESS"):
            secret = self._hash(secret, nonce, cnonce)
        quoted = {"username": user, "realm": realm, "nonce": nonce, "uri": url.target}
        plain = {"algorithm": given["algorithm"]} if given.get("algorithm") else {}
        protection: tuple[str, ...] = ()
        if "auth" in re.split(r"[\s,]+", given.get("qop", "")):
            protection = count, cnonce, "auth"
            quoted["cnonce"] = cnonce
            plain |= {"qop": "auth", "nc": count}
        quoted["response"] = self._hash(secret, nonce, *protection, self._hash(method, url.target))
        if "opaque" in given:
            quoted["opaque"] = given["opaque"]
        parts = [f"{key}={_in_quotes(value)}" for key, value in quoted.items()]
        parts += [f"{key}={value}" for key, value in plain.items()]
        return f"Digest {', '.join(parts)}".encode("latin-1")

    def _hash(self, *parts: str) -> str:
        name = _HASHES[self.algorithm.removesuffix("-SESS")]
        return hashlib.new(name, ":".join(parts).encode("latin-1")).hexdigest()


def _in_quotes(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", re.sub(r"[\r\n\0]", " ", text)) + '"'


def challenges(headers: Iterable[str]) -> list[AuthChallenge]:
    """From the values of `WWW-Authenticate`, each of which may hold several."""
    found: list[AuthChallenge] = []
    for token in _TOKEN.finditer(", ".join(headers)):
        name, quoted, plain = token.groups()
        if quoted is None and plain is None:
            found.append(AuthChallenge(name.lower()))
        elif found:
            found[-1].parameters[name.lower()] = plain or re.sub(r"\\(.)", r"\1", quoted or "")
    return found


def best_challenge(headers: Iterable[str]) -> AuthChallenge | None:
    """Digest if there is one, since Basic sends the password itself."""
    supported = [challenge for challenge in challenges(headers) if challenge.is_supported]
    return max(supported, key=lambda challenge: challenge.scheme == "digest", default=None)


def for_rtsp(url: Url) -> str:
    """`user:password`, with few escapes, since FFmpeg has little room for it."""
    parts = [part for part in (url.username, url.password) if part is not None]
    safe = "!\"$&'()*,;<=>@\\^`{|}"
    return ":".join(quote(part, safe, errors="surrogateescape") for part in parts)


def for_rtmp(url: Url) -> str:
    """`user:password`. FFmpeg does not decode it. Raises ValueError if it cannot be passed."""
    parts = [part for part in (url.username, url.password) if part is not None]
    for part in parts:
        if not re.fullmatch(r"[!-~]{0,49}", part) or set(part) & set("/?#"):
            raise ValueError(
                "an RTMP user name or password has at most 49 ASCII characters, and no space, /, ? "
                "or #; many servers take them in the query instead"
            )
    return ":".join(parts)
