"""Opens each stream of a new config once, so that the config names only what works."""

from pathlib import Path

from falconet.errors import CameraError, CameraLoginError
from falconet.tools.cameras.first_config import NewCamera
from falconet.tools.cameras.probe import StreamFacts, measure
from falconet.urls import Url
from falconet.video.address import PORTS, Address

MEASURE_SECONDS = 2.0


class StreamTrial:
    """A server that has refused a login is not sent it again, for any of its channels."""

    def __init__(self) -> None:
        self._refused: set[object] = set()

    def check(self, camera: NewCamera) -> None:
        """Disables the camera or removes its substream if that fails, and comments on it."""
        try:
            # With a substream, the main stream costs little, so its first frame is enough.
            main = self._measure(camera.url, 0 if camera.substream else MEASURE_SECONDS)
        except CameraError as error:
            camera.enabled = False
            camera.comments.append(f"disabled: {error}")
            return
        analysed, summary = main, _describe(main)
        if camera.substream:
            try:
                analysed = self._measure(camera.substream, MEASURE_SECONDS)
                if analysed.width * analysed.height >= main.width * main.height:
                    raise CameraError("it is not smaller than the main stream")
                summary += f", substream {_describe(analysed)}"
            except CameraError as error:
                summary += f"; the substream is left out: {error}"
                camera.substream = None
                analysed = self._measure_again(camera.url, main)
        camera.comments.append(summary)
        camera.decode_cores = analysed.decode_cores or 0.0

    def _measure_again(self, location: Url | Path, known: StreamFacts) -> StreamFacts:
        try:
            return self._measure(location, MEASURE_SECONDS)
        except CameraError:  # it has just worked, and only its cost stays unknown
            return known

    def _measure(self, location: Url | Path, seconds: float) -> StreamFacts:
        login: object = location
        if isinstance(location, Url):
            port = location.port or PORTS.get(location.scheme)
            login = location.host, port, location.username, location.password
        if login in self._refused:
            raise CameraLoginError(f"{location} has refused this login, so it was not sent again")
        try:
            return measure(Address(location), seconds, seconds)[0]
        except CameraLoginError:
            self._refused.add(login)
            raise


def _describe(facts: StreamFacts) -> str:
    rate = f" at {facts.fps:.3g} fps" if facts.fps else ""
    return f"{facts.codec} {facts.width}x{facts.height}{rate}"
