"""`--draw`: a folder of annotated pictures."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from falconet.drawing import draw
from falconet.errors import ConfigError, OutputError
from falconet.video.decoded import DecodedFrame


class AnnotationWriter:
    def __init__(self, folder: Path, inputs: Sequence[Path]) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(f"cannot make the folder {folder}: {error.strerror}") from None
        for place in inputs:
            if folder.samefile(place if place.is_dir() else place.parent):
                raise ConfigError(
                    f"--draw: {folder} contains input files, which could be overwritten"
                )
        self._folder = folder
        self._taken: set[str] = set()

    def add(self, place: Path, number: int, picture: DecodedFrame, fields: dict[str, Any]) -> Path:
        stem = Path(picture.file).stem if picture.file else f"{place.stem}-{number:06}"
        # a.png and a.jpg, or two folders with the same names
        names = (f"{stem}-{n}.jpg" if n > 1 else f"{stem}.jpg" for n in itertools.count(1))
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        try:
            (self._folder / name).write_bytes(draw(picture.frame, fields))
        except OSError as error:
            raise OutputError(f"cannot write {self._folder / name}: {error.strerror}") from None
        return self._folder / name
