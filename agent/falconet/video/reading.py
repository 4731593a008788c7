"""One pass over any source."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from falconet.errors import CameraError
from falconet.video import hwaccel, srt
from falconet.video.address import Address
from falconet.video.decoded import Damage, DecodedFrame, Items
from falconet.video.demux import Tap, read_video
from falconet.video.frame_selector import FrameSelector
from falconet.video.http import read_http
from falconet.video.stills import is_still, read_stills


def read(address: Address) -> Generator[DecodedFrame | Damage, None, None]:
    """Every frame of a source."""
    selector = FrameSelector(address.is_live)
    with closing(read_selectively(address, selector, str(address))) as items:
        yield from (item for item in items if isinstance(item, DecodedFrame | Damage))


def read_selectively(
    address: Address, selector: FrameSelector, camera: str, tap: Tap | None = None
) -> Items:
    """Yields at least one frame, or raises CameraError. `camera` goes into the names of threads."""
    address.check_allowlist()
    cause = ""
    try:
        with closing(_reader(address, selector, camera, tap)) as items:
            for item in items:
                if address.names_decoder and _is_still_picture(item):
                    raise hwaccel.refusal(address, "only the CPU decodes still pictures")
                yield item
                if isinstance(item, DecodedFrame):
                    yield from items
                    return
                if isinstance(item, Damage):
                    cause = cause or f" ({item.reason})"
    except OSError as error:
        raise CameraError(f"cannot read {address}: {error.strerror}") from None
    raise CameraError(f"{address} holds no picture that can be decoded{cause}")


def _is_still_picture(item: object) -> bool:
    return isinstance(item, DecodedFrame) and item.decoder == "opencv"


def _reader(address: Address, selector: FrameSelector, camera: str, tap: Tap | None) -> Items:
    location = address.location
    if isinstance(location, Path) and (location.is_dir() or is_still(location)):
        return read_stills(address)
    if address.scheme in ("http", "https"):
        return read_http(address, selector, camera, tap)
    data = srt.connect(address) if address.scheme == "srt" else None
    return read_video(address, selector, camera, data, tap)
