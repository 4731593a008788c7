"""`falconet compare --draw`: the frames that differ most, read again from their files."""

from contextlib import suppress
from pathlib import Path

from falconet.cli.annotations import AnnotationWriter
from falconet.config.schema import Config
from falconet.errors import CameraError
from falconet.tools.compare.tally import Report
from falconet.video.decoded import DecodedFrame
from falconet.video.reading import read

PTS_TOLERANCE = 1e-5


class FramePictures:
    def __init__(self, folder: Path, config: Config) -> None:
        """Raises FalconetError if the folder cannot be used."""
        self._cameras = config.cameras
        places = [Path(str(camera.address.location)) for camera in config.cameras.values()]
        self._writer = AnnotationWriter(folder, places)

    def add_to(self, report: Report) -> None:
        """Writes the pictures, and gives each of those frames a `picture`."""
        for name, camera in self._cameras.items():
            wanted = [
                (shadow, frame)
                for shadow in report["shadows"]
                for frame in shadow["most_different"]
                if frame["camera"] == name
            ]
            if wanted and camera.privacy.is_on:
                report["notes"].insert(0, f"Camera {name} has privacy, so it gets no pictures.")
            elif missing := self._draw(name, wanted):
                report["notes"].insert(0, f"{missing} frames of {name} could not be read again.")

    def _draw(self, camera: str, wanted: list[tuple[Report, Report]]) -> int:
        """Returns how many were not found."""
        items = read(self._cameras[camera].address) if wanted else ()
        with suppress(CameraError):
            for number, picture in enumerate(i for i in items if isinstance(i, DecodedFrame)):
                for shadow, frame in [w for w in wanted if _is_same(w[1], number, picture)]:
                    wanted.remove((shadow, frame))
                    name = Path(f"{shadow['shadow']}-{camera}.jpg")
                    path = self._writer.add(name, frame["frame"], picture, _both(shadow, frame))
                    frame["picture"] = str(path)
                if not wanted:
                    break
        return len(wanted)


def _is_same(frame: Report, number: int, picture: DecodedFrame) -> bool:
    """By its name or timestamp where it has one, because damage shifts the numbers."""
    if frame["file"]:
        return bool(frame["file"] == picture.file)
    if frame["pts"] is None or picture.pts is None:
        return bool(frame["frame"] == number)
    return bool(abs(frame["pts"] - picture.pts) < PTS_TOLERANCE)


def _both(shadow: Report, frame: Report) -> Report:
    """One result with the findings of both models. Each model has its own colour."""
    fields: Report = {"detections": [], "classes": []}
    for colour, side in enumerate(("real", "shadow")):
        found = frame[side]
        best = {"detections": found.get("detections", ()), "classes": found.get("classes", ())[:1]}
        for key, items in best.items():
            fields[key] += [
                item | {"label": f"{shadow[side]}: {item['label']}", "class_id": 2 * colour}
                for item in items
            ]
    return fields
