"""`falconet cameras probe`."""

import json
import re
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from falconet.cli.cameras_input import location_of, login_of, user_without_password, with_login
from falconet.cli.table import table
from falconet.drawing.canvas import Canvas
from falconet.errors import CameraLoginError, ConfigError
from falconet.preprocess import Frame
from falconet.tools.cameras.advice import advice
from falconet.tools.cameras.config_files import unused_path
from falconet.tools.cameras.detector import Detector, DetectorCost, busy_warning, measure_detector
from falconet.tools.cameras.probe import StreamFacts, measure
from falconet.urls import Url
from falconet.video.address import Address
from falconet_drivers.cores import usable_cores

KEYFRAME_WAIT_SECONDS = 15
PICTURE_SIDE = 3840
PICTURE_QUALITY = 90

_IP_ADDRESS = re.compile(r"(\d+\.){3}\d+(:\d+)?")


def main(arguments: Namespace) -> int:
    location = location_of(arguments.url)
    if isinstance(location, Path) and _IP_ADDRESS.fullmatch(arguments.url.strip()):
        raise ConfigError(
            f"give a stream's URL; to list them, run: falconet cameras discover {arguments.url}"
        )
    location = with_login(location, login_of(arguments, user_without_password(location)))
    if warning := busy_warning():
        print(f"falconet: warning: {warning}", file=sys.stderr)
    seconds, fps = arguments.seconds, arguments.fps
    try:
        facts, frame = measure(Address(location), seconds, max(seconds, KEYFRAME_WAIT_SECONDS))
    except CameraLoginError as error:
        if isinstance(location, Url) and location.username is None and location.scheme != "srt":
            raise CameraLoginError(f"{error}; give --user") from None
        raise
    picture = arguments.output or _default_picture(location)
    _save(frame, picture)
    cost = measure_detector(Detector(arguments.model), frame) if arguments.model else None
    analysed = min(fps, facts.fps or fps)
    hints = list(advice(facts, fps))
    if arguments.json:
        fields = {k: round(v, 4) if isinstance(v, float) else v for k, v in asdict(facts).items()}
        detector = cost and {
            "device": cost.device,
            "backend": cost.backend,
            "ms": round(cost.seconds * 1000, 2),
            "cores": round(cost.cpu_seconds * analysed, 4),
        }
        more = {"detector": detector, "cores": usable_cores(), "picture": str(picture)}
        print(json.dumps(fields | more | {"advice": hints}, indent=2))
    else:
        rows = [*_stream_rows(facts), *_cost_rows(facts, cost, analysed), ("picture", str(picture))]
        print(table(rows + [("advice", hint) for hint in hints or ["The settings are fine."]]))
    return 0


def _default_picture(location: Url | Path) -> Path:
    name = location.host if isinstance(location, Url) else location.stem
    return unused_path(Path("probe-" + re.sub(r"[^\w.-]", "-", name)[:60] + ".jpg"))


def _save(frame: Frame, picture: Path) -> None:
    try:
        picture.write_bytes(Canvas(frame, PICTURE_SIDE).jpeg(PICTURE_QUALITY))
    except OSError as error:
        raise ConfigError(f"cannot write {picture}: {error.strerror}; give --output") from None


def _stream_rows(facts: StreamFacts) -> list[tuple[str, str]]:
    rows = [("codec", facts.codec), ("size", f"{facts.width}x{facts.height}")]
    if facts.fps and facts.codec != "picture":
        rows.append(("rate", f"{facts.fps:.1f} fps, over {facts.seconds:.1f} s"))
        interval = facts.keyframe_interval
        every = f"every {interval:.2f} s" if interval else f"over {facts.seconds:.1f} s apart"
        rows.append(("keyframes", every))
    if facts.kbit_per_second:
        rows.append(("bit rate", f"{facts.kbit_per_second:.0f} kbit/s"))
    return rows


def _cost_rows(facts: StreamFacts, cost: DetectorCost | None, fps: float) -> list[tuple[str, str]]:
    rows, cores, decoding = [], usable_cores(), facts.decode_cores or 0.0
    if decoding:
        rows.append(("decoding", f"{decoding:.1%} of a core, for every frame ({facts.decoder})"))
    if cost is None:
        return [*rows, ("detector", "not measured; add --model FILE")]
    took = f"{cost.seconds * 1000:.1f} ms on {cost.device} ({cost.backend})"
    cameras = cost.cameras_at(fps, cores, decoding)
    capacity = f"about {cameras} such cameras on {cores} cores"
    return [
        *rows,
        ("detector", f"{cost.cpu_seconds * fps:.1%} of a core at {fps:.3g} fps; {took}"),
        ("capacity", capacity if cameras else "too slow; lower --fps, or use a smaller model"),
    ]
