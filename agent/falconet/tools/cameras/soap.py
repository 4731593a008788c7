"""Sends ONVIF requests to one device.

onveef writes the requests and reads the answers. Its own client is not used, because it repeats a
refused login, which locks a camera's account, and it reads an answer of any size.

A request goes without the login until the device asks for one. The refusal says which kind it
takes: HTTP Digest, or else WS-Security's digest. The password itself is never sent.
"""

import errno
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import aiohttp
from onveef import envelopes, parsers
from yarl import URL

from falconet.errors import CameraError, CameraLoginError, CameraUnreachableError
from falconet.tools.cameras.found import Login, plain
from falconet.urls import Url
from falconet.video.login import AuthChallenge, best_challenge

MAX_ANSWER_BYTES = 2 << 20  # a profile has about 5 kB, and a large recorder has 200 of them

_CHALLENGE = b"www-authenticate"
_REFUSAL = re.compile(r"authori[sz]|authenticat|InvalidSecurity", re.IGNORECASE)


class RequestFailedError(CameraError):
    """The device answered, but not with what was asked for. Other requests may still work."""


@dataclass(frozen=True)
class _Answer:
    status: int
    text: str
    date: str
    digest: AuthChallenge | None

    @property
    def is_refusal(self) -> bool:
        # Only the fault's own words: ONVIF has a namespace `authenticationbehavior`.
        root = parsers.parse_xml(self.text)
        fault = None if root is None else parsers.find_local(root, "Fault")
        words = "" if fault is None else " ".join(fault.itertext())
        return self.status in (401, 403) or bool(_REFUSAL.search(words))


class SoapClient:
    def __init__(self, session: aiohttp.ClientSession, login: Login | None, timeout: float) -> None:
        self._session, self._login, self._timeout = session, login, timeout
        self._needs_token = self._is_login_accepted = False
        self.clock_offset = 0.0
        """Seconds that the device's clock is ahead. It refuses a token with another time."""

    async def read_clock(self, url: Url) -> None:
        """Without the login. A device that refuses still has its time in the HTTP header."""
        answer = await self._post(url, envelopes.device_get_system_date_time())
        with suppress(ValueError, OverflowError):
            if utc := parsers.parse_system_datetime(answer.text).get("UTCDateTime"):
                now = datetime(**utc, tzinfo=UTC)
            else:
                now = parsedate_to_datetime(answer.date)
            if 1900 < now.year < 9000:
                self.clock_offset = now.timestamp() - time.time()

    async def ask(self, url: Url, request: str) -> str:
        """The answer's XML. After a CameraLoginError, ask this device nothing more."""
        has_login = self._needs_token
        answer = await self._post(url, request, with_token=has_login)
        if answer.is_refusal and not has_login:
            if not self._login:
                raise CameraLoginError("it needs a login; give --user")
            self._needs_token = answer.digest is None
            answer = await self._post(url, request, self._needs_token, answer.digest)
            has_login = True
        fault = parsers.parse_fault(answer.text)
        if has_login and not self._is_login_accepted and not answer.is_refusal:
            if fault or answer.status != 200:  # it may be a refusal in the maker's own words
                cause = plain(fault, self._login) or f"HTTP {answer.status}"
                raise CameraLoginError(f"the login failed, and was not tried again: {cause}")
            self._is_login_accepted = True
        if answer.is_refusal:
            raise CameraLoginError(
                "it refused the user name or password, which were not tried again; "
                "some cameras have a separate list of ONVIF users"
            )
        operation = re.split(r"[:/>]", request)[1]
        if fault:
            raise RequestFailedError(f"{operation} failed: {plain(fault, self._login)}")
        if answer.status != 200 or parsers.parse_xml(answer.text) is None:
            raise RequestFailedError(
                f"the answer to {operation} is not ONVIF (HTTP {answer.status}); "
                "switch ONVIF on in the camera, or name its ONVIF port"
            )
        return answer.text

    async def _post(
        self, url: Url, request: str, with_token: bool = False, digest: AuthChallenge | None = None
    ) -> _Answer:
        login = self._login if with_token else None
        envelope = envelopes.build_envelope(
            request,
            username=login.user if login else "",
            password=login.password if login else "",
            clock_offset_s=self.clock_offset,
        )
        headers = {
            "Content-Type": "application/soap+xml; charset=utf-8",
            "Accept-Encoding": "identity",
        }
        if digest and self._login:
            signed = digest.authorization(self._login.added_to(url), "POST")
            headers["Authorization"] = signed.decode(errors="replace")
        try:
            async with self._session.post(
                URL(f"{url}{url.target}", encoded=True),
                data=envelope.encode(),
                headers=headers,
                allow_redirects=False,
                auto_decompress=False,
                ssl=False,  # as for streams: nearly all cameras have self-signed certificates
                timeout=aiohttp.ClientTimeout(total=self._timeout),
            ) as response:
                return await _read(response, url)
        except TimeoutError:
            raise CameraUnreachableError(f"it did not answer within {self._timeout:g} s") from None
        except aiohttp.ClientConnectorError as error:
            is_errno = type(error) is aiohttp.ClientConnectorError and error.errno
            cause = os.strerror(error.errno or 0) if is_errno else plain(str(error.os_error))
            if error.errno == errno.ECONNREFUSED:
                cause += "; switch ONVIF on in the camera, or name its ONVIF port as HOST:PORT"
            raise CameraUnreachableError(f"cannot connect to {url}: {cause}") from None
        except (aiohttp.ClientError, ValueError):  # their text may quote the request
            raise CameraError(
                "it closed the connection, or did not answer in HTTP; name its ONVIF port"
            ) from None


async def _read(response: aiohttp.ClientResponse, url: Url) -> _Answer:
    if 300 <= response.status < 400:
        https = replace(url, scheme="https", port=None)
        raise CameraError(f"it redirects, which is not followed; if it needs TLS, name {https}")
    body = b""
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > MAX_ANSWER_BYTES:
            raise CameraError(f"its answer is over the limit of {MAX_ANSWER_BYTES >> 20} MiB")
    # The login's module takes a character for each byte.
    offers = (v.decode("latin-1") for k, v in response.raw_headers if k.lower() == _CHALLENGE)
    challenge = best_challenge(offers)
    return _Answer(
        response.status,
        body.decode("utf-8-sig", errors="replace").strip(),
        response.headers.get("Date", ""),
        challenge if challenge and challenge.scheme == "digest" else None,
    )
