"""The supervisor's end of one pipeline process, from its start to its end."""

import asyncio
import itertools
import os
import pickle
import re
import signal
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil

from falconet.children import Child
from falconet.deadlines import HANG_SECONDS
from falconet.errors import PipelineError
from falconet.pipeline import messages
from falconet.pipeline.evidence_parts import EvidenceAssembler, EvidencePart
from falconet.pipeline.link import HEADER, pack
from falconet.supervisor.pipeline_child import PipelineChild
from falconet.tasks import wait_at_most

CHECK_SECONDS = 0.5
START_SECONDS = 120.0  # until its first message; a small box with a slow card imports slowly
EXIT_SECONDS = 1.0  # from the closing of its socket to its exit status
DUMP_SECONDS = 0.2
READ_BYTES = 1 << 16
# A file's results are not urgent, and waking the supervisor for each costs more than handling it.
# The socket holds some hundreds of small messages, which is enough for this long.
DEFER_SECONDS = 0.02
MAX_DEFERRED_READ_BYTES = READ_BYTES // 4
MAX_DUMP_BYTES = 1 << 20

_Reply = TypeVar("_Reply")
# One thread in faulthandler's dump: whether it is the one that crashed, and its stack.
_DUMPED_THREAD = re.compile(r"(?m)^(Current t|T)hread 0x([0-9a-f]+).*((?:\n  .*)*)")
_MAY_HANG = re.compile(r"(?m)/video/decoder\.py|/rules/user\.py| in _(pre|post)process$")


@dataclass(frozen=True)
class PipelineFailure:
    reason: str
    suspects: frozenset[str] | None = None
    """The cameras that may have caused it. Empty if none did, and None if nothing is known."""
    is_external: bool = False
    """Somebody else killed or stopped it: an operator, or the kernel for lack of memory."""


class PipelineProcess:
    """Messages may be sent before `run` has started it. After its end, they are dropped."""

    def __init__(self, child: PipelineChild, on_message: Callable[[Any], None]) -> None:
        self.has_started = False
        self.has_ended = False
        self.failure: PipelineFailure | None = None
        self._on_message = on_message
        self._loop = asyncio.get_running_loop()
        self._child = child
        self._socket = child.socket
        self._unsent: deque[tuple[memoryview, list[int]]] = deque()
        self._received = bytearray()
        self._evidence = EvidenceAssembler()
        self._numbers = itertools.count()
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._cameras_by_thread: dict[int, frozenset[str]] = {}
        """One camera or none. The main thread is not listed."""
        self._silent_seconds = 0.0
        self._is_paused = False
        self._is_deferred = False
        self._last_read_bytes = 0
        self._hang: PipelineFailure | None = None
        self._is_lost = asyncio.Event()

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        if not self.has_ended:
            self._unsent.append((memoryview(pack(message)), list(map(os.dup, descriptors))))
            if len(self._unsent) == 1:
                self._write()

    async def call(self, command: messages.Command[_Reply]) -> _Reply:
        """Raises the command's FalconetError, or PipelineError if the process ends first."""
        return await self.start_call(command)

    def start_call(self, command: messages.Command[_Reply]) -> "asyncio.Future[_Reply]":
        """As `call`, but the command is sent at once."""
        number, reply = next(self._numbers), self._loop.create_future()
        reply.add_done_callback(lambda _: reply.cancelled() or reply.exception())  # may go unread
        if self.has_ended:
            reply.set_exception(PipelineError("the pipeline process is being restarted"))
        else:
            self._replies[number] = reply
            self.send(messages.NumberedCommand(number, command))
        return reply

    def pause_reading(self) -> None:
        """The process blocks as soon as the socket is full, and its silence is then no hang."""
        if not (self.has_ended or self._is_lost.is_set()):
            self._is_paused = True
            self._loop.remove_reader(self._socket)

    def resume_reading(self) -> None:
        if self._is_paused and not self.has_ended:
            self._is_paused = False
            self._loop.add_reader(self._socket, self._read)

    def defer_reading(self) -> None:
        """Lets messages collect for a moment, unless they come fast enough to fill the socket."""
        if self._is_deferred or self._last_read_bytes > MAX_DEFERRED_READ_BYTES or self.has_ended:
            return
        self._is_deferred = True
        self._loop.remove_reader(self._socket)
        self._loop.call_later(DEFER_SECONDS, self._end_deferral)

    def _end_deferral(self) -> None:
        self._is_deferred = False
        if not (self.has_ended or self._is_paused):
            self._loop.add_reader(self._socket, self._read)

    async def run(self) -> PipelineFailure:
        """Returns when the process has crashed or hung, and is gone. Cancel it to end it."""
        try:
            async with aclosing(self._child):
                child = await self._child.start()
                self._loop.add_reader(self._socket, self._read)
                self.failure = await self._watch(child, self._child.crash_dump)
        except OSError as error:
            self.failure = PipelineFailure(f"cannot be started: {error.strerror}", is_external=True)
        finally:
            self._close(self.failure.reason if self.failure else "was stopped")
        return self.failure

    async def _watch(self, child: Child, dump: int) -> PipelineFailure:
        # Silence is counted in checks and not by the clock, so a pause of the whole box is no hang.
        while not self._is_lost.is_set():
            await wait_at_most(self._is_lost, CHECK_SECONDS)
            self._silent_seconds = 0 if self._is_paused else self._silent_seconds + CHECK_SECONDS
            if self._silent_seconds > CHECK_SECONDS and _is_stopped(child):
                return PipelineFailure("was stopped by a signal", is_external=True)
            if self._silent_seconds > (HANG_SECONDS if self.has_started else START_SECONDS):
                with suppress(ProcessLookupError):
                    os.kill(child.process.pid, signal.SIGUSR1)  # it dumps its threads
                await asyncio.sleep(DUMP_SECONDS)
                reason = f"hung: it sent nothing for {self._silent_seconds:.0f} s"
                return PipelineFailure(reason, self._suspects(dump))
        if self._hang:
            return self._hang
        with suppress(TimeoutError):
            async with asyncio.timeout(EXIT_SECONDS):
                await child.wait()
        await child.kill()
        is_external = child.process.returncode in (-signal.SIGKILL, -signal.SIGTERM)
        return PipelineFailure(child.exit_description, self._suspects(dump), is_external)

    def _suspects(self, dump: int) -> frozenset[str] | None:
        """The crashed thread's camera. For FFmpeg's own threads or a freeze, all that were busy."""
        text = os.pread(dump, MAX_DUMP_BYTES, 0).decode(errors="replace")
        busy: frozenset[str] = frozenset()
        for kind, thread, stack in _DUMPED_THREAD.findall(text):
            if (cameras := self._cameras_by_thread.get(int(thread, 16))) is None:
                continue
            if kind != "T":
                return cameras
            if _MAY_HANG.search(stack):
                busy |= cameras
        return busy or None

    def _read(self) -> bool:
        """False if there was nothing to read."""
        try:
            data = self._socket.recv(READ_BYTES)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if not data:
            self._loop.remove_reader(self._socket)
            self._is_lost.set()
            return False
        self._silent_seconds, self._last_read_bytes = 0, len(data)
        received = self._received
        received += data
        while len(received) >= HEADER.size:
            end = HEADER.size + HEADER.unpack_from(received)[0]
            if len(received) < end:
                break
            body = received[HEADER.size : end]
            del received[:end]
            message = pickle.loads(body)
            if type(message) is tuple or not self._handle(message):
                self._on_message(message)
        return True

    def _handle(self, message: object) -> bool:
        """True if the message needs no further handling."""
        match message:
            case messages.CommandReply(number, value, error):
                if (reply := self._replies.pop(number)).done():
                    pass  # the caller has given up
                elif error:
                    reply.set_exception(error)
                else:
                    reply.set_result(value)
            case EvidencePart():
                if whole := self._evidence.add(message):
                    self._on_message(whole)
            case messages.ThreadAssigned(thread, camera):
                self._cameras_by_thread[thread] = frozenset([camera] if camera else [])
            case messages.ThreadHung(thread, work):
                self._note_hang(work, self._cameras_by_thread.get(thread))
            case messages.StreamStuck(camera):
                self._note_hang("reading the stream", frozenset([camera]))
            case _:
                self.has_started |= isinstance(message, messages.Heartbeat)
                return False
        return True

    def _note_hang(self, work: str, suspects: frozenset[str] | None) -> None:
        self._hang = self._hang or PipelineFailure(f"hung in {work}", suspects)
        self._is_lost.set()

    def _write(self) -> None:
        while self._unsent:
            data, descriptors = self._unsent[0]
            try:
                if descriptors:
                    sent = socket.send_fds(self._socket, [data], descriptors)
                else:
                    sent = self._socket.send(data)
            except BlockingIOError:
                self._loop.add_writer(self._socket, self._write)
                return
            except ConnectionError:
                sent = len(data)  # the process has ended, which `_read` finds
            while descriptors:
                os.close(descriptors.pop())
            if sent < len(data):
                self._unsent[0] = data[sent:], []
            else:
                self._unsent.popleft()
        self._loop.remove_writer(self._socket)

    def _close(self, reason: str) -> None:
        self.has_ended = True
        while self._read():  # its last events and results
            pass
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()
        for _, descriptors in self._unsent:
            for descriptor in descriptors:
                os.close(descriptor)
        for reply in self._replies.values():
            if not reply.done():
                reply.set_exception(PipelineError(f"the pipeline process {reason}"))


def _is_stopped(child: Child) -> bool:
    with suppress(psutil.Error):
        return bool(psutil.Process(child.process.pid).status() == psutil.STATUS_STOPPED)
    return False
