"""A camera's HTTP or HTTPS URL: a live stream, or a snapshot that is fetched again and again.

The request is made here and not by FFmpeg, which cannot tell the two apart, lacks some logins, and
hides what a server sent in place of video.
"""

import os
import re
import string
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import getproxies

import structlog

from falconet.errors import CameraError, CameraLoginError, InvalidInputError
from falconet.urls import Url, parse_url
from falconet.video import content, diagnosis, login, uploads
from falconet.video.address import PORTS, Address
from falconet.video.bytestream import ByteStream
from falconet.video.decoded import Damage, DecodedFrame, FrameTiming, Items, KeepAlive
from falconet.video.demux import Tap, read_video
from falconet.video.frame_selector import FrameSelector
from falconet.video.http_response import Response

MAX_REQUESTS = 10  # for one answer, with its redirects and logins
SNAPSHOT_SECONDS = 1.0  # between snapshots, without `fps`; and the longest wait after a failed one
DOWNLOAD_SECONDS = 30.0  # for one snapshot, while its bytes keep coming
HEARTBEAT_SECONDS = 0.1
FROZEN_SECONDS = 60.0  # of snapshots that are equal in every byte, before a warning
# One JPEG file may hold a few pictures: thumbnails, or a depth map.
MAX_PICTURES_IN_A_FILE = 3

_JPEG_EDGES = re.compile(content.JPEG_START + b"|" + content.JPEG_END)
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {
    "User-Agent": "falconet",
    "Accept": "*/*",
    "Connection": "close",
    "Cache-Control": "no-cache",  # or a proxy may give the same snapshot again
}


class _Body(NamedTuple):
    body: ByteStream
    is_multipart: bool
    has_length: bool


def read_http(address: Address, selector: FrameSelector, camera: str, tap: Tap | None) -> Items:
    """This never returns: it ends by raising CameraError."""
    client, asked = _Client(address), time.monotonic()
    answer = client.get()
    with ExitStack() as cleanup:
        cleanup.callback(answer.body.close)
        if (data := _snapshot_in(answer, address)) is None:
            cleanup.pop_all()  # the thread that reads the stream closes it
    if data is None:
        yield from read_video(address, selector, camera, answer.body, tap)
    else:
        yield _picture(data, address, asked)
        yield from _poll(client, address, selector, asked)


def connect_to_stream(address: Address) -> ByteStream:
    """For a caller that cannot use snapshots."""
    answer = _Client(address).get()
    with ExitStack() as cleanup:
        cleanup.callback(answer.body.close)
        if _snapshot_in(answer, address) is not None:
            raise CameraError(f"{address} serves snapshots; a substream needs two video streams")
        cleanup.pop_all()
    return answer.body


def _poll(client: "_Client", address: Address, selector: FrameSelector, asked: float) -> Items:
    """A camera that is busy fails a request now and then. It is down only if that continues."""
    failing_since, changes = None, _FreezeDetector(address)
    while True:
        interval = 1 / selector.fps if selector.fps else SNAPSHOT_SECONDS
        due = asked + (min(interval, SNAPSHOT_SECONDS) if failing_since else interval)
        now = time.monotonic()
        if now < due:
            time.sleep(min(due - now, HEARTBEAT_SECONDS))
            yield KeepAlive()  # `fps` may have changed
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
            changes.note(data, now)
            yield picture


class _FreezeDetector:
    """A sensor's noise changes every picture. Identical pictures cause only a warning, because
    some webcams renew their file only every few minutes."""

    def __init__(self, address: Address) -> None:
        self._log = structlog.get_logger().bind(source=str(address))
        self._last = b""
        self._since = 0.0
        self._has_warned = False

    def note(self, data: bytes, now: float) -> None:
        if data != self._last:
            self._last, self._since, self._has_warned = data, now, False
        elif now - self._since >= FROZEN_SECONDS and not self._has_warned:
            self._has_warned = True
            self._log.warning(
                "the snapshot has not changed in any byte; the camera may be frozen",
                seconds=round(now - self._since),
            )


def _picture(data: bytes, address: Address, asked: float) -> DecodedFrame:
    arrived = time.monotonic()
    try:
        frame = address.corrected(uploads.decode_picture(data))
    except InvalidInputError as error:
        raise CameraError(f"{address} serves a bad snapshot: {error}") from None
    timing = FrameTiming(None, SNAPSHOT_SECONDS, arrival_time=asked, is_keyframe=True)
    return DecodedFrame(
        frame, "opencv", timing, arrived=arrived, seconds=time.monotonic() - arrived
    )


def _snapshot_in(answer: _Body, address: Address) -> bytes | None:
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
        raise diagnosis.not_video(address, "a recording" if is_recording else what)
    return None


def _whole_picture(answer: _Body, start: int, address: Address) -> bytes | None:
    """None if more pictures follow it."""
    body, data = answer.body, answer.body.received
    is_jpeg = data.startswith(content.JPEG_START, start)
    may_be_stream = is_jpeg and (answer.is_multipart or not answer.has_length)
    most = 1 if answer.is_multipart else MAX_PICTURES_IN_A_FILE
    usual, body.max_seconds_without_video = (
        body.max_seconds_without_video,
        max(body.max_seconds_without_video, DOWNLOAD_SECONDS),
    )
    pictures, searched, unended = 0, start, 0
    while len(data) <= uploads.MAX_BYTES:
        if may_be_stream:
            for marker in _JPEG_EDGES.findall(data, searched):
                # A start inside a picture is its thumbnail. More follow if a camera omits the ends.
                pictures += marker == content.JPEG_START and unended != 1
                unended = unended + 1 if marker == content.JPEG_START else 0
            searched = len(data) - 2  # a marker may be cut in two
            if pictures > most:
                body.max_seconds_without_video = usual
                return None
        if not body.fetch():
            # Some cameras state no length, and still leave the connection open.
            if body.failure and not (may_be_stream and data.endswith(content.JPEG_END)):
                raise body.failure
            return bytes(data[start:])
    raise CameraError(
        f"{address} serves a snapshot over the limit of {uploads.MAX_BYTES >> 20} MiB"
    )


class _Cookies:
    """The cookies of one chain of redirects. As in FFmpeg, they apply to every path."""

    def __init__(self) -> None:
        self._pairs: dict[tuple[str, str], str] = {}

    def keep(self, url: Url, response: Response) -> None:
        for cookie in response.headers("set-cookie"):
            stated = re.search(r"(?i);\s*domain=\.?([^;\s]+)", cookie)
            domain = stated[1] if stated and _is_within(url.host, stated[1]) else url.host
            if (pair := cookie.partition(";")[0]).isprintable():
                self._pairs[domain, pair.partition("=")[0]] = pair

    def header_for(self, url: Url) -> dict[str, str | bytes]:
        pairs = [pair for (domain, _), pair in self._pairs.items() if _is_within(url.host, domain)]
        return {"Cookie": "; ".join(pairs)} if pairs else {}


class _Client:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._challenge: login.AuthChallenge | None = None
        """Kept, so that later snapshots need one request each."""

    def get(self) -> _Body:
        address, url = self._address, self._address.url
        cookies, challenge, is_fresh = _Cookies(), self._challenge, False
        for _ in range(MAX_REQUESTS):
            headers = cookies.header_for(url)
            if challenge:
                headers["Authorization"] = challenge.authorization(url)
            response, status = self._request(url, headers)
            if status < HTTPStatus.MULTIPLE_CHOICES:
                self._challenge = challenge if url is address.url else None
                return self._answer(response)
            response.close()
            cookies.keep(url, response)
            is_refused = status == HTTPStatus.UNAUTHORIZED
            if status in _REDIRECTS and (location := response.header("location")):
                url, challenge, is_fresh = self._redirected(url, location), None, False
            elif is_refused and url.username is not None and not is_fresh:
                challenge, is_fresh = self._challenge_in(response), True
            elif is_refused and url.username != address.url.username:
                raise CameraLoginError(
                    f"{address} redirects to {url}, which is not given its login"
                )
            else:
                raise diagnosis.of_status(address, status)
        raise CameraError(f"{address} redirects more than {MAX_REQUESTS} times")

    def _challenge_in(self, response: Response) -> login.AuthChallenge:
        headers = response.headers("www-authenticate")
        if challenge := login.best_challenge(headers):
            return challenge
        if not headers:
            raise diagnosis.of_status(self._address, HTTPStatus.UNAUTHORIZED)
        raise CameraLoginError(
            f"{self._address} asks for a login other than Basic, or Digest with MD5 or SHA-256"
        )

    def _redirected(self, url: Url, location: str) -> Url:
        try:
            escaped = quote(location, string.punctuation, encoding="latin-1")
            parts = urlsplit(urljoin(f"{url}{url.target}", escaped))
            # Apart, since `parse_url` may take an @ in the path for the end of a password.
            rest = f"{parts.path}?{parts.query}" if parts.query else parts.path
            new = replace(parse_url(f"{parts.scheme}://{parts.netloc}"), rest=rest)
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

    def _request(self, url: Url, headers: dict[str, str | bytes]) -> tuple[Response, int]:
        """The response, with its header read, and its status."""
        address, proxy = self._address, _proxy_for(url)
        with ExitStack() as cleanup:
            connection, target, more = _route(url, proxy, address.timeout)
            cleanup.callback(connection.close)
            try:
                connection.request("GET", target, headers=_HEADERS | headers | more)
            except OSError as error:
                raise diagnosis.of_connection(address, error, proxy) from None
            except HTTPException:
                raise CameraError(f"the proxy for {address} does not answer in HTTP") from None
            response = Response(connection.sock, 2 * address.timeout)
            cleanup.callback(response.close)
            try:
                response.read_header()
            except TimeoutError:
                raise diagnosis.no_answer(address) from None
            except OSError:
                raise diagnosis.of_protocol(address, b"") from None
            except ValueError:
                raise CameraError(f"{address} answers with a broken HTTP header") from None
            if response.status is None:
                raise diagnosis.of_protocol(address, response.status_line)
            cleanup.pop_all()
        return response, response.status

    def _answer(self, response: Response) -> _Body:
        address = self._address

        def receive(size: int) -> bytes:
            try:
                chunk = response.read(size)
            except TimeoutError:
                raise diagnosis.silence(address) from None
            except (OSError, ValueError):
                raise diagnosis.ended(address) from None
            if not chunk and response.length:
                raise CameraError(f"{address} ended its answer {response.length} bytes early")
            return chunk

        is_multipart = response.header("content-type").lower().startswith("multipart")
        body = ByteStream(address, receive, response.close)
        return _Body(body, is_multipart, response.length is not None)


def _port(url: Url) -> int:
    return url.port or PORTS[url.scheme]


def _is_within(host: str, domain: str) -> bool:
    return f".{host}".lower().endswith(f".{domain}".lower())


def _proxy_for(url: Url) -> Url | None:
    """As in FFmpeg, only `http_proxy` names a proxy, and `no_proxy` may hold `*.example`."""
    named = os.environ.get("http_proxy", "")
    if not named.startswith("http://"):
        return None
    for pattern in getproxies().get("no", "").replace(",", " ").split():
        if pattern == "*" or _is_within(url.host, pattern.lstrip("*.")):
            return None
    try:
        return parse_url(named)
    except ValueError as error:
        raise CameraError(f"http_proxy: {error}") from None


def _route(
    url: Url, proxy: Url | None, timeout: float
) -> tuple[HTTPConnection, str, dict[str, str]]:
    """The connection, what to ask it for, and further headers for the request."""
    for_proxy = {}
    if proxy and proxy.username:
        for_proxy["Proxy-Authorization"] = (
            login.AuthChallenge("basic").authorization(proxy).decode()
        )
    host, port = (proxy or url).host, _port(proxy or url)
    if url.scheme == "http":
        target = f"{url}{url.target}" if proxy else url.target
        return HTTPConnection(host, port, timeout), target, for_proxy
    connection = HTTPSConnection(host, port, timeout=timeout, context=diagnosis.any_certificate())
    if proxy:
        connection.set_tunnel(url.host, _port(url), for_proxy)
    return connection, url.target, {}
