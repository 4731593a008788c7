"""A camera's HTTP or HTTPS URL: a live stream, or a snapshot that is fetched again and again.

The request is made here and not by FFmpeg, which cannot tell the two apart, lacks some logins, and
hides what a server sent in place of video.
"""

import io
import os
import re
import socket
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from http import HTTPStatus
from http.client import (
    BadStatusLine,
    HTTPConnection,
    HTTPException,
    HTTPResponse,
    HTTPSConnection,
    RemoteDisconnected,
)
from typing import Any, NamedTuple, cast
from urllib.parse import urljoin
from urllib.request import proxy_bypass

from falconet.cameras import content, faults, login, uploads
from falconet.cameras.address import PORTS, Address
from falconet.cameras.bytestream import ByteStream
from falconet.cameras.choice import Choice
from falconet.cameras.decoded import Cue, Damage, Picture
from falconet.cameras.video import read_video
from falconet.errors import CameraError, CameraLoginError, SubjectError
from falconet.urls import Url, parse_url

MAX_REQUESTS = 10  # for one answer, with its redirects and logins
SNAPSHOT_SECONDS = 1.0  # between two, without `fps`; and the longest wait after a failed one
DOWNLOAD_SECONDS = 30.0  # for one snapshot, while its bytes keep coming
WAKE_SECONDS = 0.1
# One JPEG file may hold a few pictures: thumbnails, or a depth map.
MOST_PICTURES_IN_A_FILE = 3

_JPEG_EDGES = re.compile(content.JPEG_START + b"|" + content.JPEG_END)
_REDIRECTS = (301, 302, 303, 307, 308)

Items = Generator[Picture | Damage, None, None]


class _Answer(NamedTuple):
    body: ByteStream
    is_multipart: bool
    has_length: bool


def read_http(address: Address, choice: Choice) -> Items:
    """It has no end: it raises CameraError instead."""
    client, asked = _Client(address), time.monotonic()
    answer = client.get()
    with ExitStack() as cleanup:
        cleanup.callback(answer.body.close)
        if (data := _snapshot_in(answer, address)) is None:
            cleanup.pop_all()  # the thread that reads the stream closes it
    if data is None:
        yield from read_video(address, choice, answer.body)
    else:
        yield _picture(data, address, asked)
        yield from _poll(client, address, choice, asked)


def _poll(client: "_Client", address: Address, choice: Choice, asked: float) -> Items:
    """A camera that is busy fails a request now and then. It is down only if that lasts."""
    failing_since = None
    while not choice.is_done:
        interval = 1 / choice.fps if choice.fps else SNAPSHOT_SECONDS
        due = asked + (min(interval, SNAPSHOT_SECONDS) if failing_since else interval)
        choice.heard_from = now = time.monotonic()
        if now < due:
            time.sleep(min(due - now, WAKE_SECONDS))  # `fps` may change meanwhile
            continue
        asked = due if now - due < interval else now
        try:
            answer = client.get()
            with closing(answer.body):
                data = _snapshot_in(answer, address)
            if data is None:
                raise CameraError(f"{address} no longer serves a snapshot")
            picture = _picture(data, address, asked)
        except CameraError as error:
            has_lasted = failing_since and time.monotonic() - failing_since >= address.timeout
            if has_lasted or isinstance(error, CameraLoginError):
                raise
            failing_since = failing_since or now
            yield Damage(str(error))
        else:
            failing_since = None
            yield picture


def _picture(data: bytes, address: Address, asked: float) -> Picture:
    arrived = time.monotonic()
    try:
        frame = address.corrected(uploads.decode_picture(data))
    except SubjectError as error:
        raise CameraError(f"{address} serves a bad snapshot: {error}") from None
    cue = Cue(None, SNAPSHOT_SECONDS, slot=asked)
    return Picture(frame, "opencv", cue, arrived=arrived, seconds=time.monotonic() - arrived)


def _snapshot_in(answer: _Answer, address: Address) -> bytes | None:
    """The one picture of an answer, or None for a stream. Content types are too often wrong."""
    body, data = answer.body, answer.body.received
    is_open = True
    while is_open and len(data) < content.HEAD_BYTES:
        is_open = body.fetch()
    start = data.find(content.JPEG_START, 0, content.HEAD_BYTES) if answer.is_multipart else 0
    if start >= 0 and content.picture_format(bytes(data[start : content.HEAD_BYTES])):
        return _whole_picture(answer, start, address)
    if body.failure:
        raise body.failure
    if answer.has_length or not is_open:
        what = content.describe(bytes(data[: content.HEAD_BYTES]))
        is_recording = data.startswith((b"FLV", b"\x47\x40", b"\x1aE\xdf\xa3", b"RIFF"))
        raise faults.not_video(address, "a recording" if is_recording else what)
    return None


def _whole_picture(answer: _Answer, start: int, address: Address) -> bytes | None:
    """None if more pictures follow it."""
    body, data = answer.body, answer.body.received
    is_jpeg = data.startswith(content.JPEG_START, start)
    may_be_stream = is_jpeg and (answer.is_multipart or not answer.has_length)
    most = 1 if answer.is_multipart else MOST_PICTURES_IN_A_FILE
    usual, body.patience = body.patience, max(body.patience, DOWNLOAD_SECONDS)
    pictures, searched, has_ended = 1, start, False
    while len(data) <= uploads.MAX_BYTES:
        if may_be_stream:
            for marker in _JPEG_EDGES.findall(data, searched):
                pictures += has_ended and marker == content.JPEG_START
                has_ended = marker == content.JPEG_END
            searched = len(data) - 2  # a marker may be cut in two
            if pictures > most:
                body.patience = usual
                return None
        if not body.fetch():
            # Some cameras state no length, and still leave the connection open.
            if body.failure and not (may_be_stream and data.endswith(content.JPEG_END)):
                raise body.failure
            return bytes(data[start:])
    raise CameraError(
        f"{address} serves a snapshot over the limit of {uploads.MAX_BYTES >> 20} MiB"
    )


class _TimedSocket(io.RawIOBase):
    """A socket's own timeout starts again with each byte, so a header could take for ever."""

    def __init__(self, connection: socket.socket, seconds: float) -> None:
        self._connection = connection
        self._seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._deadline = time.monotonic() + self._seconds

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        return self._connection.recv_into(buffer)

    def close(self) -> None:
        self._connection.close()
        super().close()


class _Client:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._offer: login.Offer | None = None
        """Kept, so that later snapshots need one request each."""

    def get(self) -> _Answer:
        address, url = self._address, self._address.url
        cookies: dict[str, str] = {}
        offer, is_fresh = self._offer, False
        for _ in range(MAX_REQUESTS):
            headers: dict[str, str | bytes] = (
                {"Cookie": "; ".join(cookies.values())} if cookies else {}
            )
            if offer:
                headers["Authorization"] = offer.authorization(url)
            response, timed = self._request(url, headers)
            if response.status in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                self._offer = offer if url is address.url else None
                return self._answer(response, timed)
            response.close()
            for cookie in response.headers.get_all("Set-Cookie", []):
                if (pair := cookie.partition(";")[0]).isprintable():
                    cookies[pair.partition("=")[0]] = pair
            if response.status in _REDIRECTS and "Location" in response.headers:
                before, url = url, self._redirected(url, response.headers["Location"])
                cookies = cookies if url.host == before.host else {}
                offer, is_fresh = None, False
            elif response.status == HTTPStatus.UNAUTHORIZED and url.username and not is_fresh:
                offer, is_fresh = self._offer_in(response), True
            elif (
                response.status == HTTPStatus.UNAUTHORIZED and url.username != address.url.username
            ):
                raise CameraLoginError(
                    f"{address} redirects to {url}, which is not given its login"
                )
            else:
                raise faults.of_status(address, response.status)
        raise CameraError(f"{address} redirects more than {MAX_REQUESTS} times")

    def _offer_in(self, response: HTTPResponse) -> login.Offer:
        headers = response.headers.get_all("WWW-Authenticate", [])
        if offer := login.best_offer(headers):
            return offer
        if not headers:
            raise faults.of_status(self._address, response.status)
        raise CameraLoginError(
            f"{self._address} asks for a login other than Basic, or Digest with MD5 or SHA-256"
        )

    def _redirected(self, url: Url, location: str) -> Url:
        try:
            new = parse_url(urljoin(f"{url}{url.target}", location.strip()))
        except ValueError:
            new = None
        if new is None or new.scheme not in ("http", "https"):
            raise CameraError(f"{self._address} redirects to something that is not an HTTP URL")
        # The login goes only to the same server, or to its HTTPS port.
        is_same = (new.scheme, _port(new)) == (url.scheme, _port(url))
        is_upgrade = (url.scheme, new.scheme) == ("http", "https")
        if new.username is None and new.host == url.host and (is_same or is_upgrade):
            return replace(new, username=url.username, password=url.password)
        return new

    def _request(
        self, url: Url, headers: dict[str, str | bytes]
    ) -> tuple[HTTPResponse, _TimedSocket]:
        address = self._address
        headers = headers | {"User-Agent": "falconet", "Accept": "*/*", "Connection": "close"}
        connection, target = _route(url, address.timeout, headers)
        with ExitStack() as cleanup:
            cleanup.callback(connection.close)
            try:
                connection.request("GET", target, headers=headers)
            except OSError as error:
                raise faults.of_connection(address, error) from None
            except HTTPException:
                raise CameraError(f"the proxy for {address} does not answer in HTTP") from None
            timed = _TimedSocket(connection.sock, 2 * address.timeout)
            response = HTTPResponse(cast(socket.socket, timed))
            cleanup.callback(response.close)
            try:
                response.begin()
            except TimeoutError:
                raise CameraError(
                    f"{address} timed out: it connects, but does not answer"
                ) from None
            except (RemoteDisconnected, OSError):
                raise faults.of_protocol(address, b"") from None
            except BadStatusLine as error:
                raise faults.of_protocol(address, error.line.encode("latin-1")) from None  # type: ignore[attr-defined]
            except HTTPException:
                raise CameraError(f"{address} answers with a broken HTTP header") from None
            cleanup.pop_all()
        return response, timed

    def _answer(self, response: HTTPResponse, timed: _TimedSocket) -> _Answer:
        address = self._address

        def receive(size: int) -> bytes:
            timed.restart()
            try:
                chunk = response.read1(size)
            except TimeoutError:
                raise faults.silence(address) from None
            except (OSError, HTTPException, ValueError):
                raise faults.ended(address) from None
            if not chunk and response.length:
                raise CameraError(f"{address} ended its answer {response.length} bytes early")
            return chunk

        is_multipart = response.headers.get_content_maintype() == "multipart"
        body = ByteStream(address, receive, response.close)
        return _Answer(body, is_multipart, response.length is not None)


def _port(url: Url) -> int:
    return url.port or PORTS[url.scheme]


def _route(url: Url, timeout: float, headers: dict[str, str | bytes]) -> tuple[HTTPConnection, str]:
    """The connection, and what to ask it for. As in FFmpeg, only `http_proxy` names a proxy."""
    proxy, proxy_headers = None, {}
    if os.environ.get("http_proxy", "").startswith("http://") and not proxy_bypass(url.host):
        try:
            proxy = parse_url(os.environ["http_proxy"])
        except ValueError as error:
            raise CameraError(f"http_proxy: {error}") from None
        if proxy.username:
            proxy_headers["Proxy-Authorization"] = (
                login.Offer("basic").authorization(proxy).decode()
            )
    host, port = (proxy or url).host, _port(proxy or url)
    if url.scheme == "http":
        headers |= proxy_headers
        return HTTPConnection(host, port, timeout), f"{url}{url.target}" if proxy else url.target
    connection = HTTPSConnection(host, port, timeout=timeout, context=faults.any_certificate())
    if proxy:
        connection.set_tunnel(url.host, _port(url), proxy_headers)
    return connection, url.target
