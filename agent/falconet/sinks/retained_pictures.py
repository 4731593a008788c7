"""Removes a snapshot from the broker and the outbox when it is too old, or hides too little.

A picture's comment says when it was taken and under which `privacy`. So the picture itself is the
only record, wherever it waits, and also after a restart.
"""

import asyncio
import math
import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import orjson

from falconet.config.schema import Config
from falconet.mqtt.connection import Incoming
from falconet.mqtt.publisher import Publisher
from falconet.sinks.outbox.outbox import Outbox
from falconet.sinks.outbox.table import Priority
from falconet.tasks import wait_at_most

TOPIC = "snapshots/"
CHECK_SECONDS = 60.0  # the wall clock may jump
OUTBOX_CHECKS = 24  # in one `mqtt.snapshot_expiry`; each reads all the pictures that wait


class PictureComment(NamedTuple):
    taken: float
    privacy: str | None
    """The digest of what is hidden in the picture."""
    is_from_earlier_release: bool = False


def read_comment(jpeg: bytes, now: float) -> PictureComment:
    """A picture without a comment counts as new, and as hiding nothing."""
    start = 4 + int.from_bytes(jpeg[4:6])  # it follows the first segment
    end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])
    with suppress(ValueError, TypeError, KeyError, OverflowError, AttributeError):
        fields = orjson.loads(jpeg[start + 4 : end])
        taken = datetime.fromisoformat(fields.get("published", fields["time"])).timestamp()
        return PictureComment(taken, fields.get("privacy"), "pts" not in fields)
    return PictureComment(now, None)


def seconds_left(picture: PictureComment, privacy: str | None, expiry: float, now: float) -> float:
    """0 if it must go. A time in the future is an age too: the clock has been set back."""
    if privacy and picture.privacy != privacy:
        return 0.0
    return max(0.0, expiry - abs(now - picture.taken))


class RetainedPictures:
    def __init__(self, config: Config, publisher: Publisher, outbox: Outbox) -> None:
        self._publisher = publisher
        self._outbox = outbox
        self._config = config
        self._expiry = config.mqtt.snapshot_expiry
        self._newest: dict[str, PictureComment] = {}
        """By camera: what the broker has, or will have when the outbox is empty."""
        self._started = time.time()
        self._has_asked_broker = False
        self._outbox_checked = -math.inf
        self._changed = asyncio.Event()
        outbox.picture_seconds_left = self._seconds_left_of_waiting
        publisher.senders.append(lambda *_: self._ask_broker())

    def configure(self, config: Config) -> None:
        before, self._config = self._config, config
        if any(_privacy(before, name) != _privacy(config, name) for name in config.cameras):
            self._outbox_checked = -math.inf
            self._clear_outdated()
            self._changed.set()

    def put(self, camera: str, jpeg: bytes) -> None:
        """Empty bytes clear the topic. They use the outbox too, to arrive after older pictures."""
        if jpeg:
            picture = read_comment(jpeg, time.time())
            if not self._seconds_left(camera, picture):
                return  # it was drawn just before its camera's privacy changed
            if camera not in self._newest:
                self._changed.set()
            self._newest[camera] = picture
        else:
            self._newest.pop(camera, None)
        self._outbox.put(Priority.PICTURES, TOPIC + camera, jpeg)

    async def run(self) -> None:
        """Runs until cancelled. A broker with MQTT 3.1.1 lets nothing expire by itself."""
        interval = max(1.0, self._expiry / OUTBOX_CHECKS)
        while True:
            self._changed.clear()
            self._clear_outdated()
            if time.monotonic() - self._outbox_checked >= interval:
                self._outbox_checked = time.monotonic()
                await self._outbox.delete_expired_pictures()
            due = [self._seconds_left(*newest) for newest in self._newest.items()]
            await wait_at_most(self._changed, min([CHECK_SECONDS, interval, *due]))

    def _clear_outdated(self) -> None:
        for camera, picture in list(self._newest.items()):
            if not self._seconds_left(camera, picture):
                self.put(camera, b"")

    def _seconds_left(self, camera: str, picture: PictureComment) -> float:
        return seconds_left(picture, _privacy(self._config, camera), self._expiry, time.time())

    def _seconds_left_of_waiting(self, topic: str, jpeg: bytes) -> float:
        camera, picture = topic.removeprefix(TOPIC), read_comment(jpeg, time.time())
        if picture.is_from_earlier_release:  # an upgrade loses nothing that was waiting
            picture = picture._replace(taken=self._started)
        if left := self._seconds_left(camera, picture):
            self._note_earlier(camera, picture)
        return left

    def _note_earlier(self, camera: str, picture: PictureComment) -> None:
        """A picture that an earlier run may have left, in the outbox or on the broker."""
        if camera not in self._newest or self._newest[camera].taken < picture.taken:
            self._newest[camera] = picture
            self._changed.set()

    def _on_retained(self, message: Incoming) -> None:
        if message.retained and message.payload:
            camera = message.topic.removeprefix(TOPIC)
            self._note_earlier(camera, read_comment(message.payload, time.time()))

    async def _ask_broker(self) -> None:
        """Only once, because a link may be too slow for a picture."""
        if self._has_asked_broker:
            return
        self._has_asked_broker, has_answered = True, False
        cameras = [name for name, camera in self._config.cameras.items() if camera.snapshots]
        try:
            topics = [TOPIC + name for name in cameras]
            has_answered = await self._publisher.fetch(topics, self._on_retained)
        finally:
            if not has_answered:  # it may hold a picture of any age, with nothing hidden
                for name in cameras:
                    self._newest.setdefault(name, PictureComment(time.time(), None))
                self._changed.set()


def _privacy(config: Config, camera: str) -> str | None:
    return config.cameras[camera].privacy.digest if camera in config.cameras else None
