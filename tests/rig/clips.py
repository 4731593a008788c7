"""Videos whose frames show their own numbers, and a camera's clips without a model."""

import io
import json
import threading
from types import SimpleNamespace

import av
import numpy as np

from falconet.analytics.events import new_event_id
from falconet.analytics.motion_gate import MotionGate
from falconet.config.schema import Config
from falconet.config.values import ValidationContext
from falconet.history.evidence import Evidence
from falconet.pipeline.clips import ClipRecorder
from falconet.pipeline.evidence_parts import EvidenceAssembler, EvidencePart
from falconet.pipeline.privacy import CameraPrivacy
from falconet.video.source import VideoSource
from rig import ROOT, eventually, media

BITS = 12


def numbered(number, width=192, height=96):
    """The top quarter has the number in binary, in grey. A white square moves below it."""
    picture = np.full((height, width, 3), 30, np.uint8)
    bits = np.array([number >> bit & 1 for bit in range(BITS)], np.uint8)
    picture[: height // 4] = (bits * 120).repeat(width // BITS)[None, :, None]
    left = width * (number % 40) // 48
    picture[height // 2 : height * 7 // 8, left : left + width // 6] = 255
    return picture


def number_in(picture):
    height, width = picture.shape[:2]
    columns = ((np.arange(BITS) + 0.5) * width / BITS).astype(int)
    return sum(int(level > 60) << bit for bit, level in enumerate(picture[height // 8, columns, 1]))


def numbered_video(path, numbers=range(200), size=(192, 96), gop=25, b_frames=0, **more):
    options = {"g": str(gop), "bf": str(b_frames), "sc_threshold": "0", "preset": "ultrafast"}
    if more.get("codec") == "libx265":
        keys = f"keyint={gop}:min-keyint={gop}:scenecut=0:bframes={b_frames}"
        options = {"preset": "ultrafast", "x265-params": f"log-level=none:{keys}"}
    options |= more.pop("options", {})
    return media.write_video(path, [numbered(n, *size) for n in numbers], options=options, **more)


class PlayedClip:
    """An MP4 file, decoded. `pictures` are as stored, before the display flags."""

    def __init__(self, content):
        with av.open(io.BytesIO(content)) as container:
            (stream,) = container.streams
            frames = list(container.decode(stream))
            self.codec, self.tag = stream.codec_context.name, stream.codec_context.codec_tag
            self.events = json.loads(container.metadata["comment"])["events"]
        self.times = [frame.time for frame in frames]
        self.pictures = [frame.to_ndarray(format="rgb24") for frame in frames]
        self.numbers = [number_in(picture) for picture in self.pictures]

    def number_at(self, offset):
        """As a player shows it: the last frame that is due."""
        return self.numbers[np.searchsorted(self.times, offset, "right") - 1]


class ClipCamera:
    """A real source and recorder. The test says which frames have events."""

    def __init__(self, url, once=True, privacy_record=None, **keys):
        self.evidence, self.events, self.seen = [], {}, []
        self.wanted = lambda number: False
        self._keys = {"url": str(url), "clips": {"before": 1, "after": 1}} | keys
        self._assembler = EvidenceAssembler()
        self._privacy = privacy_record or CameraPrivacy("yard", once)
        self._once, self._stopped = once, threading.Event()
        self.recorder = ClipRecorder("yard", SimpleNamespace(link=self), self._privacy, once)
        camera = self._config().cameras["yard"]
        self.source = VideoSource("yard", camera.address, lambda health: None, once)
        self.source.configure(camera.fps, MotionGate.of(camera))
        self.configure()

    def _config(self):
        data = {"history": "true", "models": {"m": {"source": "m.onnx"}}}
        data["cameras"] = {"yard": self._keys}
        return Config.model_validate(data, context=ValidationContext(ROOT, ["m"]))

    def configure(self, **keys):
        self._keys |= keys
        self._privacy.configure(self._config(), {})
        self.recorder.configure(self._config(), self.source)

    def send(self, message):
        if isinstance(message, EvidencePart):
            message = self._assembler.add(message)
        if isinstance(message, Evidence):
            self.evidence.append(message)

    def raise_event(self, meta, number, **fields):
        event = {"id": new_event_id(), "frame": meta.number, "pts": meta.pts} | fields
        self.events[event["id"]] = number
        self.recorder.add_events([event], meta)

    def read(self):
        for captured in self.source.frames():
            number = number_in(media.to_rgb(captured.frame))
            self.seen.append((captured.meta, number))
            if self.wanted(number):
                self.raise_event(captured.meta, number)
            self.recorder.add_result("m", captured.meta)

    def run(self, numbers):
        """One pass over a file, with an event at each frame that shows one of these numbers."""
        self.wanted = numbers.__contains__
        self.read()
        self.recorder.finish()
        return self

    def start(self):
        def tick():
            while not self._stopped.wait(0.1):
                self.recorder.tick()

        for loop in self.read, tick:
            threading.Thread(target=loop, daemon=True).start()
        return self

    def event_after(self, frames, **fields):
        count = len(self.seen) + frames
        eventually(lambda: len(self.seen) >= count)
        self.raise_event(*self.seen[-1], **fields)

    def stop(self):
        self._stopped.set()
        self.source.stop()

    def clips(self):
        """Checks that every event has one clip, which shows the event's frame at its offset."""
        eventually(lambda: sum(len(one.events) for one in self.evidence) >= len(self.events))
        assert [one.problem for one in self.evidence if one.problem] == []
        played, shown = [PlayedClip(one.content) for one in self.evidence], []
        for one, clip in zip(self.evidence, played, strict=True):
            assert clip.times[0] == 0
            assert {event["id"]: event["offset"] for event in clip.events} == one.events
            shown += [(event, clip.number_at(offset)) for event, offset in one.events.items()]
        assert sorted(shown) == sorted(self.events.items())
        return sorted(played, key=lambda clip: clip.numbers[0])
