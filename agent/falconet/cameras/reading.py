"""One pass over any source."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from falconet.cameras.address import Address
from falconet.cameras.choice import Choice
from falconet.cameras.decoded import Damage, Picture
from falconet.cameras.stills import is_still, read_stills
from falconet.cameras.video import read_video
from falconet.errors import CameraError


def read(address: Address, choice: Choice | None = None) -> Generator[Picture | Damage, None, None]:
    """Yields at least one picture, or raises CameraError. Without `choice`, it yields all."""
    place, empty = address.place, True
    if address.fence and (breach := address.fence.breach(Path(str(place)))):
        raise CameraError(breach)
    try:
        stills = isinstance(place, Path) and (place.is_dir() or is_still(place))
        items = (
            read_stills(address)
            if stills
            else read_video(address, choice or Choice(address.is_live))
        )
        with closing(items):
            for item in items:
                empty = empty and isinstance(item, Damage)
                yield item
    except OSError as error:
        raise CameraError(f"cannot read {address}: {error.strerror}") from None
    if empty:
        raise CameraError(f"{address} holds no picture that can be decoded")
