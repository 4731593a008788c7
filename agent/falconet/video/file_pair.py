"""Two files as a main stream and its substream."""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from falconet.errors import CameraError
from falconet.video.address import Address
from falconet.video.decoded import DecodedFrame, Items, KeepAlive, SkippedFrame
from falconet.video.main_stream import MainFile
from falconet.video.reading import read_selectively
from falconet.video.stream_clock import StreamClock
from falconet.video.stream_matcher import StreamMatcher
from falconet.video.stream_pair import StreamPair, both_failed

SHORTFALL_SECONDS = 1.0  # two files of one recording differ in length by less


class FilePair(StreamPair):
    """The files are taken to start at the same moment. Their content may correct that."""

    _main: MainFile | None
    _versions: object = None

    def read(self) -> Items:
        main_failure, last = self._open_main(), -math.inf
        picture = None
        try:
            for item, moment in self._timed(self._sub_address):
                if isinstance(item, DecodedFrame):
                    self._compare(item.frame, moment)
                    self._note_substream(item.frame, moment, main_failure or self._ended(moment))
                    picture = item.frame, moment
                last = max(last, moment)
                yield item
            if not self._main or self._main.seconds < last + self._offset + SHORTFALL_SECONDS:
                return
            raise CameraError(f"{self._sub_address} ends after {last:.1f} s, before the main file")
        except CameraError as error:
            if main_failure:
                raise both_failed(main_failure, error) from None
            failure = error
        self._retry.failed(failure, delay=0)
        if self._matcher and picture:
            self._matcher.locate(*picture)
        last += self._offset
        for item, moment in self._timed(self._main_address):
            if isinstance(item, DecodedFrame | SkippedFrame) and moment <= last:
                yield KeepAlive()
                continue
            if isinstance(item, DecodedFrame):
                self._note_main(item.frame, moment, failure)
            yield item

    @property
    def _offset(self) -> float:
        return self._matcher.offset[0] if self._matcher else 0.0

    def _open_main(self) -> CameraError | None:
        """What is known of two files holds for each loop, until one of them changes."""
        versions = _version(self._main_address), _version(self._sub_address)
        if self._main and versions == self._versions:
            return None
        self._main, self._matcher, self._versions = None, None, versions
        try:
            self._main = MainFile(self._main_address)
        except CameraError as error:
            return error
        self._matcher = StreamMatcher(self._main, None, self.counters)
        return None

    def _ended(self, moment: float) -> CameraError | None:
        if self._main and 0 < self._main.seconds < moment + self._offset - SHORTFALL_SECONDS:
            return CameraError(f"{self._main_address} ends after {self._main.seconds:.1f} s")
        return None

    def _timed(self, address: Address) -> Iterator[tuple[Any, float]]:
        """Each item, with the seconds since the file's first frame."""
        clock, moment = None, -math.inf
        with closing(read_selectively(address, self._selector, self._camera)) as items:
            for item in items:
                if isinstance(item, DecodedFrame) and item.file:
                    raise CameraError(f"{address} is not a video")
                if isinstance(item, DecodedFrame | SkippedFrame):
                    clock = clock or StreamClock(item.timing.interval, item.timing.pts)
                    moment = clock.advance(item.timing.pts, is_keyframe=True)
                yield item, moment


def _version(address: Address) -> object:
    with suppress(OSError):
        status = Path(str(address.location)).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
