"""Answers requests for an inference, a snapshot, a stored event or diagnostics.

The supervisor checks their size and rate, and lets each model work on one at a time. A pipeline
process does the work on the pixels.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

import orjson
import structlog

from falconet import payloads
from falconet.errors import FalconetError, InvalidInputError
from falconet.mqtt.connection import Incoming
from falconet.payloads import Payload
from falconet.pipeline.messages import Infer, TakeSnapshot
from falconet.retry import reason_of
from falconet.sinks.fanout import Sinks
from falconet.spelling import suggest
from falconet.supervisor.history_requests import HistoryRequests
from falconet.supervisor.requests import (
    DiagnosticsRequest,
    HistoryRequest,
    InferRequest,
    Sender,
    read_history_request,
    read_request,
)
from falconet.supervisor.runtime import Runtime
from falconet.token_bucket import TokenBucket
from falconet.video.metadata import CameraState

MAX_WAITING = 32
MAX_WAITING_BYTES = 64 << 20
ANSWER_SECONDS = 120.0
REFUSALS = (50, 200)  # a second, and in a burst; more are only counted
SNAPSHOTS = (2, 5)
HISTORY_REQUESTS = (20, 50)
DIAGNOSTICS_REQUESTS = (10, 20)  # before their signatures are checked

_R = TypeVar("_R", InferRequest, HistoryRequest, DiagnosticsRequest)
_Job = Callable[[_R, Sender], Awaitable[Payload | bytes]]


class RequestHandler:
    def __init__(self, runtime: Runtime, sinks: Sinks) -> None:
        self.answered = 0
        self.refused = 0
        self._runtime = runtime
        self._sinks = sinks
        self._mqtt = sinks.mqtt
        config = runtime.desired.config
        self._config = config.on_demand
        self._reserved = [config.mqtt.prefix, config.homeassistant.prefix]
        self._inferences = TokenBucket(self._config.rate, max(MAX_WAITING, self._config.rate))
        self._snapshots, self._refusals = TokenBucket(*SNAPSHOTS), TokenBucket(*REFUSALS)
        self._waiting: dict[asyncio.Task[None], int] = {}
        self._model_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._reader = ThreadPoolExecutor(1, "requests")
        self._tasks: asyncio.TaskGroup | None = None
        sinks.mqtt.publisher.request_handlers["snapshots/+/get"] = self._receive_snapshot
        if self._config.enabled:
            sinks.mqtt.publisher.request_handlers["infer/+"] = self._receive_inference
        self._history_requests = TokenBucket(*HISTORY_REQUESTS)
        if sinks.history:
            publisher = sinks.mqtt.publisher
            history = HistoryRequests(sinks.history, publisher, lambda: runtime.desired.config)
            jobs: dict[str, _Job[HistoryRequest]] = {
                "event": history.event,
                "snapshot": partial(history.evidence, "snapshot"),
                "clip": partial(history.evidence, "clip"),
            }
            for what, job in jobs.items():
                receive = partial(self._receive_history, f"history/{what}/result", job)
                publisher.request_handlers[f"history/{what}/get"] = receive

    def serve_diagnostics(
        self, answer: Callable[[str, DiagnosticsRequest], Awaitable[Payload]]
    ) -> None:
        rate_limit = TokenBucket(*DIAGNOSTICS_REQUESTS)

        def receive(message: Incoming) -> None:
            what = message.topic.split("/")[1]

            async def job(request: DiagnosticsRequest, _: Sender) -> Payload:
                return await answer(what, request)

            if message.payload:
                usual = f"diagnostics/{what}/result"
                self._accept(message, usual, rate_limit, DiagnosticsRequest.of, job)

        self._mqtt.publisher.request_handlers["diagnostics/+/get"] = receive

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as self._tasks:
            try:
                yield
            finally:
                self._tasks = None
                for task in self._waiting:
                    task.cancel()

    def _receive_inference(self, message: Incoming) -> None:
        model = message.topic.removeprefix("infer/")
        if message.payload:  # an empty one clears what somebody retained
            job = partial(self._infer, model)
            self._accept(message, f"infer/{model}/result", self._inferences, read_request, job)

    def _receive_snapshot(self, message: Incoming) -> None:
        camera = message.topic.split("/")[1]
        if message.payload or not message.retained:
            job = partial(self._snapshot, camera)
            self._accept(message, f"snapshots/{camera}/result", self._snapshots, read_request, job)

    def _receive_history(self, usual: str, job: _Job[HistoryRequest], message: Incoming) -> None:
        if message.payload:
            self._accept(message, usual, self._history_requests, read_history_request, job)

    def _accept(
        self,
        message: Incoming,
        usual: str,
        rate_limit: TokenBucket,
        read: Callable[[bytes], _R],
        job: _Job[_R],
    ) -> None:
        sender, size = (
            Sender.of(message, usual, self._mqtt.root, self._reserved),
            len(message.payload),
        )
        refusal = sender.refusal
        if size > self._config.max_mb * (1 << 20):
            refusal = f"the request is over the limit of {self._config.max_mb:g} MiB"
        elif len(self._waiting) >= MAX_WAITING or sum(self._waiting.values()) > MAX_WAITING_BYTES:
            refusal = "too many requests are waiting; wait for each answer"
        elif not (refusal or rate_limit.take(time.monotonic())):
            refusal = "too many requests a second"
        if refusal is None and self._tasks:
            task = self._tasks.create_task(self._serve(message.payload, sender, read, job))
            self._waiting[task] = size
            task.add_done_callback(self._waiting.pop)
            return
        self.refused += 1
        if self._refusals.take(time.monotonic()):
            self._reply(sender, {"id": sender.guessed_id, "error": refusal or "it is stopping"})

    async def _serve(
        self, payload: bytes, sender: Sender, read: Callable[[bytes], _R], job: _Job[_R]
    ) -> None:
        request_id = sender.guessed_id
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                loop = asyncio.get_running_loop()
                request = await loop.run_in_executor(self._reader, read, payload)
                request_id = request.id
                answer = await job(request, sender)
            self.answered += 1
        except Exception as error:
            self.refused += 1
            late = isinstance(error, TimeoutError)
            if not (late or isinstance(error, FalconetError)):
                structlog.get_logger().error("a request failed", exc_info=error)
            answer = {
                "error": f"no answer within {ANSWER_SECONDS:g} s" if late else reason_of(error)
            }
        self._reply(sender, answer if isinstance(answer, bytes) else {"id": request_id} | answer)

    def _reply(self, sender: Sender, answer: Payload | bytes) -> None:
        payload = answer if isinstance(answer, bytes) else payloads.encode(answer)
        self._mqtt.publisher.send_message(sender.reply(payload))

    async def _infer(self, name: str, request: InferRequest, _: Sender) -> Payload:
        began, runtime = time.monotonic(), self._runtime
        if (model := runtime.models.get(name)) is None:
            raise InvalidInputError(f"there is no such model; {suggest(name[:80], runtime.models)}")
        if real := model.deployment.config.shadow_of:
            raise InvalidInputError(f"this model is a shadow, and takes no requests; ask {real}")
        for gone in self._model_locks.keys() - runtime.models.keys():
            del self._model_locks[gone]
        async with self._model_locks[name]:
            if not model.status.serving:
                why = model.status.reason
                raise InvalidInputError(
                    f"the model is {model.status.state}{f': {why}' if why else ''}"
                )
            takes, given = model.status.serving[0].takes, request.given
            if given is None or not isinstance(given, str if takes == "text" else bytes):
                field = "text" if takes == "text" else "image"
                raise InvalidInputError(
                    f'this model takes a {takes}: send one, or {{"id": …, "{field}": …}}'
                )
            seconds_left = began + ANSWER_SECONDS - time.monotonic()
            command = Infer(name, given, self._config.priority, seconds_left)
            result: Payload = orjson.loads(await runtime.pipelines.process_of(None).call(command))
        latency = {"latency_ms": round(1000 * (time.monotonic() - began), 1)}
        heading = {"schema": payloads.SCHEMA, "agent": self._mqtt.agent, "model": name}
        return heading | latency | result

    async def _snapshot(self, name: str, _: InferRequest, sender: Sender) -> Payload | bytes:
        pipelines = self._runtime.pipelines
        if not self._allows_snapshot(name):
            raise InvalidInputError("no camera of this name has snapshots.on_request")
        if (state := pipelines.cameras[name].health.state) is not CameraState.STREAMING:
            raise InvalidInputError(f"the camera is {state}")
        fields, picture = await pipelines.process_of(name).call(TakeSnapshot(name))
        if not self._allows_snapshot(name):
            raise InvalidInputError("snapshots have been turned off")
        if sender.is_direct:
            return picture
        self._sinks.picture(name, picture)
        topic = f"{self._mqtt.root}/snapshots/{name}"
        return {"snapshot": topic} | fields

    def _allows_snapshot(self, name: str) -> bool:
        camera = self._runtime.desired.config.cameras.get(name)
        return bool(camera and camera.enabled and camera.snapshots and camera.snapshots.on_request)
