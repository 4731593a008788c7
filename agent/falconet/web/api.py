"""The routes under /api, which read the history. config/schemas/openapi.yaml describes them."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from datetime import tzinfo
from functools import partial
from typing import Any, BinaryIO, TypeVar

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from falconet.errors import FalconetError, InvalidInputError, StorageError
from falconet.history import counts
from falconet.history.counts_csv import csv_lines
from falconet.history.evidence import EvidenceKind
from falconet.history.reader import MAX_LIMIT, EventQuery, HistoryReader, StoredEvent
from falconet.history.times import parse_time
from falconet.payloads import encode
from falconet.spelling import choose
from falconet.supervisor.agent import Agent
from falconet.supervisor.updates.reconciler import Reconciler
from falconet.web import access

THREADS = 4
MAX_LISTS = 2
"""How many lists of events or counts are made at once. The other threads stay free for files."""
MAX_COUNTS_BYTES = 16 << 20
MAX_SENDING_BYTES = 48 << 20
"""Of the lists that wait in memory for their clients. A list of one chunk is always sent."""
WAIT_SECONDS = 20.0  # for a turn, and for the disk
SEND_SECONDS = 15.0  # for one chunk; a client that stops reading must not keep its memory
CHUNK_BYTES = 128 << 10

_EVENT_KEYS = [field.name for field in fields(EventQuery)]
_COUNT_KEYS = [*(field.name for field in fields(counts.CountQuery)), "format"]
_CHOICES = {"by": ("hour", "day"), "format": ("json", "csv")}
_JSON = {"Content-Type": "application/json"}
_CSV = {
    "Content-Type": "text/csv; charset=utf-8",
    "Content-Disposition": 'attachment; filename="counts.csv"',
}

_T = TypeVar("_T")


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not request.path.startswith("/api/"):
        return await handler(request)
    headers = {}
    try:
        return await handler(request)
    except web.HTTPError as error:
        status, text = error.status, (error.text or error.reason).strip()
        headers = {key: value for key, value in error.headers.items() if key != "Content-Type"}
    except FalconetError as error:
        status, text = 400 if isinstance(error, InvalidInputError) else 503, str(error)
    except TimeoutError:
        status, text = 503, "the history is busy, or its disk does not answer; try again later"
    return web.json_response(body=encode({"error": text}), status=status, headers=headers)


class HistoryApi:
    def __init__(self, agent: Agent, reconciler: Reconciler) -> None:
        self._agent, self._reconciler = agent, reconciler
        # Threads of its own: a disk that hangs must not take those that connect to the broker.
        self._threads = ThreadPoolExecutor(THREADS, "api")
        self._turns = asyncio.Semaphore(MAX_LISTS)
        self._sending_bytes = 0

    def add_routes(self, routes: web.UrlDispatcher) -> None:
        routes.add_get("/api/counts", self._counts)
        routes.add_get("/api/events", self._events)
        routes.add_get("/api/events/{id}", self._event)
        routes.add_get(
            "/api/events/{id}/snapshot.jpg", partial(self._file, "snapshot", "image/jpeg")
        )
        routes.add_get("/api/events/{id}/clip.mp4", partial(self._file, "clip", "video/mp4"))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _counts(self, request: web.Request) -> web.StreamResponse:
        reader, given = await self._admit(request, _COUNT_KEYS)
        is_csv = given.pop("format", None) == "csv"

        def answer() -> bytearray:
            query, zone = counts.CountQuery(**self._with_times(given)), self._time_zone()
            with reader.connect() as connection:
                rows = counts.read(connection, query, zone)
                heading = {"timezone": str(zone), "by": query.by}
                return _within_limit(csv_lines(rows) if is_csv else _json_parts(heading, rows))

        return await self._list(request, _CSV if is_csv else _JSON, answer)

    async def _events(self, request: web.Request) -> web.StreamResponse:
        reader, given = await self._admit(request, _EVENT_KEYS)

        def answer() -> bytes:
            return encode(reader.events(EventQuery(**self._with_times(given))))

        return await self._list(request, _JSON, answer)

    async def _list(
        self, request: web.Request, headers: dict[str, str], make: Callable[[], bytes | bytearray]
    ) -> web.StreamResponse:
        """The turn ends before the sending, so that a slow client holds up no other."""
        async with asyncio.timeout(WAIT_SECONDS), self._turns:
            body = await self._run(make)
        if len(body) > max(CHUNK_BYTES, MAX_SENDING_BYTES - self._sending_bytes):
            raise web.HTTPServiceUnavailable(
                text="other large answers are still being sent; try again later, or ask for less"
            )

        async def chunks() -> AsyncIterator[bytes]:
            for start in range(0, len(body), CHUNK_BYTES):
                yield bytes(body[start : start + CHUNK_BYTES])

        response = web.StreamResponse(headers=headers)
        response.content_length = len(body)
        self._sending_bytes += len(body)
        try:
            return await _send(request, response, chunks())
        finally:
            self._sending_bytes -= len(body)

    async def _event(self, request: web.Request) -> web.Response:
        reader, _ = await self._admit(request, ())
        event = await self._run(partial(_find, reader, request.match_info["id"]))
        return web.json_response(body=encode(event))

    async def _file(
        self, kind: EvidenceKind, content_type: str, request: web.Request
    ) -> web.StreamResponse:
        """aiohttp's FileResponse would read the disk on the event loop, through sendfile."""
        reader, _ = await self._admit(request, (), needs_picture=kind == "snapshot")
        file, size = await self._run(partial(_open, reader, request.match_info["id"], kind))

        async def chunks(part: range) -> AsyncIterator[bytes]:
            for start in part[::CHUNK_BYTES]:
                yield await self._run(partial(_read, file, start, part.stop))

        try:
            response = web.StreamResponse(
                headers={"Content-Type": content_type, "Accept-Ranges": "bytes"}
            )
            if part := _requested_range(request, size):
                response.set_status(206)
                response.headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
            response.content_length = len(part or range(size))
            return await _send(request, response, chunks(part or range(size)))
        finally:
            await self._run(file.close)  # which frees the blocks, if it was deleted meanwhile

    async def _admit(
        self, request: web.Request, keys: Collection[str], needs_picture: bool = False
    ) -> tuple[HistoryReader, dict[str, Any]]:
        """Checks the right of access, and then the query."""
        rules, history = self._reconciler.file.http, self._agent.sinks.history
        if not rules.max_viewers:
            raise web.HTTPNotFound(text="/api is off, as http.max_viewers is 0")
        if not access.opens_page(access.bearer_token(request.headers), rules):
            text = "send http.token as `Authorization: Bearer …`"
            raise web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
        if history is None:
            raise web.HTTPNotFound(text="this agent keeps no history; set `history: true`")
        given = _parse_query(request.query.items(), keys)
        if needs_picture:
            await history.wait_for_picture(request.match_info["id"])
        await history.catch_up()  # so that an event that was just published is found
        return history.reader, given

    def _with_times(self, given: dict[str, Any]) -> dict[str, Any]:
        """It may read the time zone from the disk."""
        times = {}
        for key in given.keys() & {"since", "until"}:
            try:
                times[key] = parse_time(given[key], self._time_zone(), time.time())
            except InvalidInputError as error:
                raise InvalidInputError(f"{key}: {error}") from None
        return given | times

    def _time_zone(self) -> tzinfo:
        return self._agent.runtime.desired.config.agent.time_zone()

    async def _run(self, job: Callable[[], _T]) -> _T:
        async with asyncio.timeout(WAIT_SECONDS):
            return await asyncio.wrap_future(self._threads.submit(job))


def _parse_query(pairs: Iterable[tuple[str, str]], keys: Collection[str]) -> dict[str, Any]:
    """An empty value counts as absent, as an HTML form sends it. Raises InvalidInputError."""
    given: dict[str, Any] = {}
    try:
        for typed, value in pairs:
            key, text = choose(typed[:64], keys, "query key"), value.strip()
            if key in given:
                raise ValueError(f"{key}: is given more than once")
            given[key] = text
            if text and key in _CHOICES:
                given[key] = choose(text[:64], _CHOICES[key], f"value of {key}")
            elif text and key == "limit":
                if not (text.isdecimal() and len(text) < 10):
                    raise ValueError(f"limit: must be a whole number from 1 to {MAX_LIMIT}")
                given[key] = int(text)
    except ValueError as error:
        raise InvalidInputError(str(error)) from None
    return {key: value for key, value in given.items() if value != ""}


def _json_parts(heading: dict[str, str], rows: Iterable[counts.CountRow]) -> Iterator[bytes]:
    """Row by row: all rows as objects would take several times the memory of their JSON."""
    yield encode(heading)[:-1] + b',"counts":['
    for number, row in enumerate(rows):
        yield b"," + encode(row) if number else encode(row)
    yield b"]}"


def _within_limit(parts: Iterable[bytes]) -> bytearray:
    body = bytearray()
    for part in parts:
        body += part
        if len(body) > MAX_COUNTS_BYTES:
            raise InvalidInputError(
                f"the answer would be over {MAX_COUNTS_BYTES >> 20} MiB; ask for a shorter time, "
                "by=day, or one camera, zone or line"
            )
    return body


def _find(reader: HistoryReader, event_id: str) -> StoredEvent:
    if (event := reader.event(event_id)) is None:
        raise web.HTTPNotFound(text="the history has no event with this ID")
    return event


def _open(reader: HistoryReader, event_id: str, kind: EvidenceKind) -> tuple[BinaryIO, int]:
    """The file and its size. Once it is open, it stays readable even if it is deleted."""
    path, evidence = reader.file(event_id, kind), _find(reader, event_id)["evidence"].get(kind, {})
    if path is None or "bytes" not in evidence:
        reason = f": {evidence['problem']}" if "problem" in evidence else ""
        raise web.HTTPNotFound(text=f"this event has no {kind}{reason}")
    try:
        if path.stat().st_size != evidence["bytes"]:
            raise StorageError(f"the {kind} is damaged: its size has changed")
        return path.open("rb"), evidence["bytes"]
    except FileNotFoundError:
        raise web.HTTPNotFound(text=f"this event has no {kind}: its file was deleted") from None
    except OSError as error:
        raise StorageError(f"cannot read the {kind}: {error.strerror}") from None


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    size = min(CHUNK_BYTES, end - start)
    file.seek(start)
    if len(chunk := file.read(size)) < size:
        raise OSError("the file has become shorter")
    return chunk


def _requested_range(request: web.Request, size: int) -> range | None:
    """None for the whole file. RFC 9110 lets a server ignore a Range, such as one of many parts."""
    try:
        # No answer has an ETag or a date, so an If-Range cannot match.
        if "Range" not in request.headers or "If-Range" in request.headers:
            return None
        part = range(size)[request.http_range]
    except ValueError:
        return None
    if not part:
        raise web.HTTPRequestRangeNotSatisfiable(
            text=f"the file has only {size} bytes", headers={"Content-Range": f"bytes */{size}"}
        )
    return part


async def _send(
    request: web.Request, response: web.StreamResponse, chunks: AsyncIterator[bytes]
) -> web.StreamResponse:
    """After the headers, only a closed connection can tell the client that something failed."""
    try:
        await response.prepare(request)
        if request.method != "HEAD":
            async for chunk in chunks:
                async with asyncio.timeout(SEND_SECONDS):
                    await response.write(chunk)
    except OSError as error:
        if not isinstance(error, ConnectionError):
            reason = str(error) or "the client or the disk stalled"
            structlog.get_logger().warning("an answer of /api was cut short", reason=reason)
        if request.transport:
            request.transport.abort()
    return response
