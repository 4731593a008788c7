"""One open page. It is sent what is new when it has room, so nothing ever queues for it."""

import asyncio
import time
import uuid
from contextlib import suppress
from functools import partial

import orjson
from aiohttp import WSMessage, WSMsgType, web
from pydantic import ValidationError

from falconet.errors import ConfigError
from falconet.payloads import Payload, encode, timestamp
from falconet.supervisor.updates.page_edits import PageMessage
from falconet.supervisor.updates.reconciler import Reconciler
from falconet.supervisor.updates.request import ConfigAnswer
from falconet.tasks import in_thread, wait_at_most
from falconet.token_bucket import TokenBucket
from falconet.validation import explain
from falconet.web import access, shape_yaml, wire
from falconet.web.preview_hub import PreviewHub

TICK_SECONDS = 0.5
HELLO_SECONDS = 5.0
HEARTBEAT_SECONDS = 20.0
CLOSE_SECONDS = 2.0
MAX_UNSENT_BYTES = 32 << 20
MESSAGES = (500, 1000)  # a second, and at once
YAML_REQUESTS = (2, 10)  # each validates the whole config


class _DismissalError(Exception):
    """Has a closing code and its reason."""


class Viewer:
    def __init__(self, hub: PreviewHub, reconciler: Reconciler) -> None:
        self._hub = hub
        self._reconciler = reconciler
        self._socket = web.WebSocketResponse(
            heartbeat=HEARTBEAT_SECONDS, compress=False, max_msg_size=wire.MAX_BYTES
        )
        self._token = ""
        self._streams: dict[str, tuple[wire.View, asyncio.Task[None]]] = {}
        self._shown: dict[str, asyncio.Event] = {}
        self._request: str | None = None
        self._answer: ConfigAnswer | None = None
        self._answered = asyncio.Event()
        self._yaml_allowance = TokenBucket(*YAML_REQUESTS)

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        try:
            await self._socket.prepare(request)
        except ValueError:  # aiohttp fails on a header that is not ASCII, while it words a refusal
            raise web.HTTPBadRequest(text="this is not a WebSocket handshake\n") from None
        self._reconciler.store.listeners.append(self._hear_answer)
        try:
            await self._attend(request)
        except* _DismissalError as group:
            code, reason = group.exceptions[0].args
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    await self._socket.close(code=code, message=reason.encode())
        except* (ConnectionError, TimeoutError):
            pass
        finally:
            self._reconciler.store.listeners.remove(self._hear_answer)
            if request.transport:
                request.transport.abort()  # closing would wait for a reader that may never read
        return self._socket

    async def _attend(self, request: web.Request) -> None:
        async with asyncio.timeout(HELLO_SECONDS):
            hello = _read(await self._socket.receive())
        if not isinstance(hello, wire.Hello):
            raise _DismissalError(wire.MALFORMED, "the first message must be hello")
        self._token = hello.token
        self._check_token()
        self._check_room(self._hub.viewers + 1)
        allowance = TokenBucket(*MESSAGES)
        with self._hub.viewer():
            async with asyncio.TaskGroup() as self._tasks:
                self._tasks.create_task(self._keep_informed())
                while True:
                    await self._obey(_read(await self._socket.receive()))
                    # Each new view brings a picture, also to one who has read none so far.
                    line = request.transport
                    if line and line.get_write_buffer_size() > MAX_UNSENT_BYTES:
                        raise ConnectionError
                    while not allowance.take(time.monotonic()):  # noqa: ASYNC110
                        await asyncio.sleep(TICK_SECONDS)

    def _check_token(self) -> None:
        if not access.opens_page(self._token, self._reconciler.file.http):
            raise _DismissalError(wire.NO_TOKEN, "that is not the box's http.token")

    def _check_room(self, viewers: int) -> None:
        if viewers > (most := self._reconciler.file.http.max_viewers):
            raise _DismissalError(wire.FULL, f"http.max_viewers allows {most} at one time")

    async def _obey(self, said: wire.Said) -> None:
        self._check_token()
        if isinstance(said, wire.Watch):
            self._watch(said.views)
        elif isinstance(said, wire.Shown) and said.camera in self._shown:
            self._shown[said.camera].set()
        elif isinstance(said, wire.GetSnapshot):
            header = encode({"type": "snapshot", "id": said.id})
            picture = self._hub.picture_of(said.id) or b""
            await self._socket.send_bytes(wire.with_picture(header, picture))
        elif isinstance(said, wire.Draw):
            self._draw(said)
        elif isinstance(said, wire.GetYaml):
            await self._send_yaml(said)

    async def _send_yaml(self, asked: wire.GetYaml) -> None:
        while not self._yaml_allowance.take(time.monotonic()):  # noqa: ASYNC110
            await asyncio.sleep(TICK_SECONDS)
        offer = partial(shape_yaml.offer, self._reconciler.plan, asked.camera, asked.edits)
        reply = {"type": "yaml", "id": asked.id} | await in_thread("config", offer)
        await self._socket.send_frame(encode(reply), WSMsgType.TEXT)

    def _watch(self, views: dict[str, wire.View]) -> None:
        for camera in [c for c, (view, _) in self._streams.items() if views.get(c) != view]:
            self._streams.pop(camera)[1].cancel()
            del self._shown[camera]
        for camera in views.keys() - self._streams.keys():
            shown = self._shown[camera] = asyncio.Event()
            stream = self._tasks.create_task(self._stream(camera, views[camera], shown))
            self._streams[camera] = views[camera], stream

    async def _stream(self, camera: str, view: wire.View, shown: asyncio.Event) -> None:
        last, due = None, time.monotonic()
        with self._hub.watching((camera, view.model)):
            while True:
                last, header, jpeg = await self._hub.next_picture(
                    (camera, view.model), view.size, last
                )
                shown.clear()
                await self._socket.send_bytes(wire.with_picture(header, jpeg))
                await shown.wait()
                due = max(due + 1 / self._reconciler.file.http.fps, time.monotonic())
                await asyncio.sleep(due - time.monotonic())

    def _draw(self, drawing: wire.Draw) -> None:
        if self._request:
            raise _DismissalError(wire.MALFORMED, "the last change is not answered yet")
        self._request = request = f"page-{uuid.uuid4().hex[:12]}"
        try:
            self._reconciler.queue.add_web_patch(
                PageMessage(id=request, camera=drawing.camera, edits=drawing.edits)
            )
        except ConfigError as error:
            self._hear_answer(self._reconciler.store.answer(request, "rejected", error))

    def _hear_answer(self, answer: ConfigAnswer) -> None:
        if self._request and answer["id"] == self._request:
            self._answer = answer
            self._request = self._request if answer["status"] == "pending" else None
            self._answered.set()

    async def _keep_informed(self) -> None:
        recent, told, newest = self._hub.recent, dict[str, bytes](), 0
        while True:
            self._check_token()
            self._check_room(self._hub.viewers)
            self._answered.clear()
            topics, answer, self._answer = self._hub.overview.topics(), self._answer, None
            news: Payload = {
                "topics": {t: orjson.Fragment(text) for t, text in topics.items() - told.items()},
                "gone": list(told.keys() - topics.keys()),
                "events": recent.changed_after(newest),
                "stats": [orjson.Fragment(text) for n, text in recent.stats if n > newest],
                "time": timestamp(time.time()),
                "answer": answer,
            }
            told, newest = topics, recent.last_change
            # Also when it is empty, as the page's sign that the box is still there.
            await self._socket.send_frame(encode({"type": "news", **news}), WSMsgType.TEXT)
            await wait_at_most(self._answered, TICK_SECONDS)


def _read(message: WSMessage) -> wire.Said:
    if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
        raise ConnectionError
    try:
        return wire.read(message.data)
    except ValidationError as error:
        # A closing frame holds 123 bytes.
        cause = explain(error.errors()[0], is_json=True).encode()[:120].decode(errors="ignore")
        raise _DismissalError(wire.MALFORMED, cause) from None
