"""The broker and the cameras of a section: mosquitto, mediamtx, and the programs that feed it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from .clips import Footage
from .trial import ROOT, TrialError

sys.path.insert(0, str(ROOT / "tests"))
from rig.servers import Mosquitto, RtspServer


@dataclass(frozen=True)
class RtspCamera:
    url: str
    substream: str
    origin: float
    """The wall time at which it showed, or would have shown, its footage's first frame."""


class Servers:
    def __init__(self, stack: ExitStack) -> None:
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = Mosquitto(self.folder, "set_tcp_nodelay true")
        stack.callback(broker.stop)
        # With the default queue, a reader that waits for a core loses parts of key frames.
        self._rtsp = RtspServer(self.folder, writeQueueSize=4096)
        stack.callback(self._rtsp.stop)
        self.port: int = broker.port
        self.pids: list[int] = [broker.process.pid, self._rtsp.process.pid]
        self._stack, self._numbers = stack, count()

    def publish(self, clip: Path) -> str:
        """The URL of a camera with one stream."""
        camera = self._rtsp.publish(clip, path := self._new_path())
        self._stack.callback(camera.stop)
        self.pids.append(camera.process.pid)
        return str(self._rtsp.url(path))

    def cameras(self, footage: Footage, number: int) -> list[RtspCamera]:
        """They are spread evenly over the footage, and so are their key frames over a second."""
        positions = [n * (footage.seconds + 1) / number for n in range(number)]
        urls = [[self._rtsp.url(self._new_path()) for _ in range(2)] for _ in positions]
        streams = [
            (str(clip), url, position)
            for pair, position in zip(urls, positions, strict=True)
            for clip, url in zip((footage.main, footage.substream), pair, strict=True)
        ]
        command = [sys.executable, "-m", f"{__package__}.streams", json.dumps(streams)]
        process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        self.pids.append(process.pid)
        if not (started := process.stdout.readline()):
            raise TrialError("the cameras did not start")
        return [
            RtspCamera(*pair, float(started) - position)
            for pair, position in zip(urls, positions, strict=True)
        ]

    def _new_path(self) -> str:
        return f"cam{next(self._numbers)}"


@contextmanager
def running() -> Iterator[Servers]:
    with ExitStack() as stack:
        yield Servers(stack)
