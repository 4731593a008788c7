"""The pipeline process: `falconet.pipeline.process SOCKET_FD CRASH_DUMP_FD`.

Its main thread reads the supervisor's messages, and gives those that may take long to other
threads. One more thread sends a heartbeat, and looks for threads that hang.
"""

import gc
import os
import sys

if __name__ == "__main__":
    # structlog would load it, for a tenth of a second, to print tracebacks with their passwords.
    sys.modules["rich"] = None  # type: ignore[assignment]
    gc.disable()  # imported objects are never freed, so the collector need not scan them

import faulthandler
import re
import signal
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NoReturn

import structlog

from falconet import deadlines, logs
from falconet.errors import FalconetError, InvalidInputError, PipelineError
from falconet.inference.client import InferenceClient
from falconet.pipeline import messages
from falconet.pipeline.cameras import CameraSet
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.link import SupervisorLink
from falconet.pipeline.preview import Preview
from falconet.pipeline.track_ids import TrackIdSupply
from falconet.retry import reason_of

HEARTBEAT_SECONDS = 0.25
TICK_SECONDS = 1.0
PAUSE_SECONDS = 3.0  # after a tick this late, the other threads may have been paused too
# A camera with a crowd holds the interpreter for this long at a time. Python's default is 5 ms.
SWITCH_SECONDS = 0.001
MAX_REQUEST_THREADS = 64  # above the number of requests that the supervisor lets wait


class PipelineMain:
    def __init__(self, link: SupervisorLink, start: messages.Start) -> None:
        self._link = link
        self._report_due = threading.Event()
        self._reporting = threading.Lock()
        self._client = InferenceClient(start.client_index, self._report_due.set)
        self._track_ids = TrackIdSupply(link)
        self._preview = Preview(link)
        context = PipelineContext(
            start.agent, start.topic_root, start.once, link, self._track_ids, self._preview
        )
        self._cameras = CameraSet(context, self._client)
        self._client.on_change = self._cameras.keep_awake
        self._control = ThreadPoolExecutor(1, "control")
        """Makes every change, in the supervisor's order."""
        self._requests = ThreadPoolExecutor(MAX_REQUEST_THREADS, "requests")
        threading.Thread(target=self._keep_reporting, name="heartbeat", daemon=True).start()

    def handle(self, message: object, descriptors: list[int]) -> None:
        match message:
            case messages.NumberedCommand(number, command):
                self._start(command).add_done_callback(partial(self._reply, number))
            case messages.UpdateClient(update):
                self._change(partial(self._client.apply, update, descriptors))
            case messages.TrackIdBlock(ids):
                self._track_ids.add(ids)
            case messages.SetPreview(views):
                self._preview.show(views)
                self._change(self._cameras.update_preview)

    def _start(self, command: messages.Command[Any]) -> "Future[Any]":
        match command:
            case messages.Prepare(spec):
                return self._control.submit(self._cameras.prepare, spec)
            case messages.Apply(spec):
                return self._change(partial(self._cameras.apply, spec))
            case messages.StopCameras():
                return self._change(self._cameras.stop)
            case messages.ReadCounters():
                return self._requests.submit(self._read_counters)
            case messages.Infer():
                return self._requests.submit(self._cameras.on_demand.run, command)
            case messages.TakeSnapshot(camera):
                return self._requests.submit(self._take_snapshot, camera)
            case messages.TakePreview():
                return self._preview.take(command)
        raise NotImplementedError(command)

    def _change(self, change: Callable[[], None]) -> "Future[None]":
        """After a change that failed half way, only a new process is in a known state."""

        def make() -> None:
            try:
                change()
            except Exception as error:
                _exit_for(error)

        return self._control.submit(make)

    def _reply(self, number: int, outcome: "Future[Any]") -> None:
        if (error := outcome.exception()) is None:
            self._link.send(messages.CommandReply(number, outcome.result()))
            return
        if not isinstance(error, Exception):  # a plugin has called sys.exit
            _exit_for(error)
        if not isinstance(error, FalconetError):
            structlog.get_logger().error("a request failed", exc_info=error)
        # A plugin's own error class must not be imported by the supervisor.
        is_ours = type(error).__module__ == FalconetError.__module__
        kind = type(error) if is_ours else PipelineError
        self._link.send(messages.CommandReply(number, None, kind(reason_of(error))))

    def _read_counters(self) -> dict[str, messages.CameraCounters]:
        self._report()
        return self._cameras.counters()

    def _take_snapshot(self, name: str) -> messages.Snapshot:
        camera = self._cameras.cameras.get(name)
        if not (snapshot := camera and camera.snapshots.take()):
            raise InvalidInputError("the camera has no picture yet")
        return snapshot

    def _report(self) -> None:
        with self._reporting:
            self._link.send(messages.Heartbeat(self._client.report()))

    def _keep_reporting(self) -> None:
        tick, ticked = None, time.monotonic()
        while True:
            self._report_due.clear()
            self._report()
            if (now := time.monotonic()) - ticked >= TICK_SECONDS:
                if now - ticked < PAUSE_SECONDS:
                    self._report_hangs(now)
                ticked = now
                if tick is None or tick.done():
                    tick = self._change(self._cameras.tick)
            self._report_due.wait(HEARTBEAT_SECONDS)

    def _report_hangs(self, now: float) -> None:
        for identifier, work in deadlines.overdue(now).items():
            self._link.send(messages.ThreadHung(identifier, work))
        for name, camera in self._cameras.cameras.items():
            if camera.source and not camera.once and camera.source.is_stuck(now):
                self._link.send(messages.StreamStuck(name))


def _exit_for(error: BaseException | None) -> NoReturn:
    if not isinstance(error, ConnectionError):  # else the supervisor has gone
        structlog.get_logger().error("the pipeline process failed", exc_info=error)
        signal.raise_signal(signal.SIGUSR1)  # the dump tells the supervisor which thread it was
    os._exit(1)


def main() -> None:
    connection, crash_dump = map(int, sys.argv[1:])
    os.set_inheritable(connection, False)  # a program that a rule starts would hide our crash
    faulthandler.enable(crash_dump)
    faulthandler.register(signal.SIGUSR1, crash_dump)
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()
    gc.enable()
    link = SupervisorLink(socket.socket(fileno=connection))

    def announce_thread(*_: object) -> None:
        """Python calls a profile function in each new thread, before anything else."""
        sys.setprofile(None)
        camera = re.fullmatch(r"camera (.+): [^:]+", threading.current_thread().name)
        link.send(messages.ThreadAssigned(threading.get_ident(), camera[1] if camera else None))

    threading.setprofile(announce_thread)
    threading.excepthook = lambda failure: _exit_for(failure.exc_value)
    incoming = link.receive()
    start, _ = next(incoming)
    assert isinstance(start, messages.Start)
    logs.forward(start.log_level, lambda event: link.send(messages.LogRecord(event)))
    pipeline = PipelineMain(link, start)
    for message, descriptors in incoming:
        pipeline.handle(message, descriptors)
    os._exit(0)  # an orderly exit would wait for threads that are stuck in a dead camera


if __name__ == "__main__":
    main()
