"""What a contender found in a live trial: crossings, events, crops and snapshots.

Times are given to the scorer in tenths of a second of the footage, which are PETS's frames. So an
event matches one of the same kind within 1.5 s.
"""

import json
import math
import re
import struct
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from ..counting import pets
from ..counting.score import TOLERANCE_FRAMES, Crossing, score
from .clips import MARK_SIDE, RATE, Footage
from .comparison import BenchmarkPlan, Figures
from .contenders import DEFAULT, Settings, falconet
from .peers.job import SECOND_MODEL
from .servers import RtspCamera, Servers
from .trial import ROOT, Result, Trial, TrialError, events_of, time_of


def crossings(trial: Trial, cameras: list[RtspCamera], data: Path) -> Figures:
    """Of the crowd, against its truth."""
    lines = {
        name: {"points": [[x / pets.WIDTH, y / pets.HEIGHT] for x, y in ends]}
        for name, ends in pets.LINES.items()
    }
    results = [trial.history("results", number) for number in range(len(cameras))]
    question = json.dumps([lines, results, trial.fps / len(cameras)]).encode()
    program = [sys.executable, "-m", f"{__package__}.replay"]
    replayed = json.loads(subprocess.check_output(program, input=question, cwd=ROOT))
    found = [
        [Crossing(_frame(camera, time_of(own[index])), *kind) for index, *kind in each]
        for camera, own, each in zip(cameras, results, replayed, strict=True)
    ]
    return _scored(trial, cameras, found, pets.crossings(data), len(pets.LABELLED))


def reference(
    plan: BenchmarkPlan, servers: Servers, footage: Footage, scene: Settings, fps: int
) -> list[Crossing]:
    """The events of the main stream, read as a file, with no substream and no motion gate."""
    job = plan.job(servers, sources=[str(footage.main)], fps=fps, agent="reference")
    command = falconet(plan.installs[DEFAULT], job, scene | {"fps": fps}, once=True)
    if not (found := events_of(command, job)):
        raise TrialError(f"{footage.main} gives no event")
    return [_as_crossing(event, event["frame"] * pets.RATE // RATE) for event in found]


def events(
    trial: Trial, cameras: list[RtspCamera], expected: list[Crossing], seconds: int
) -> Figures:
    """Against the reference. Only its kinds of event count."""
    kinds = {event.line for event in expected}
    found = [
        [
            _as_crossing(event, _frame(camera, time_of(event)))
            for event in trial.history("events", number)
            if event["type"] in kinds
        ]
        for number, camera in enumerate(cameras)
    ]
    return _scored(trial, cameras, found, expected, seconds * pets.RATE)


def details(trial: Trial, ffmpeg: Path) -> Figures:
    """The new tracks, their crops and the snapshots."""
    tracks = new_tracks(trial)
    jpegs = trial.during("snapshots")
    return {
        "tracks": len(tracks),
        "confirmed": sum(any(map(_has_person, answers)) for answers in tracks),
        "crops": round(crops(trial)),
        "entries": sum(json.loads(event)["type"] == "entered" for event in trial.during("events")),
        "snapshots": len(jpegs),
        "from_main": _with_mark(jpegs, ffmpeg),
        "snapshot_sizes": sorted({_size(jpeg) for jpeg in jpegs}),
        "snapshot_kb": median([len(jpeg) / 1000 for jpeg in jpegs] or [0]),
        "main_missed": trial.rate("cameras", "main_missed"),
    }


def crops(trial: Trial) -> float:
    """A peer takes one for each track. falconet takes more, and only its `stats` count them."""
    rate = trial.rate("models", "inferences", SECOND_MODEL)
    return sum(map(bool, new_tracks(trial))) if rate is None else rate * trial.seconds


def _scored(
    trial: Trial,
    cameras: list[RtspCamera],
    found: Sequence[list[Crossing]],
    expected: list[Crossing],
    loop: int,
) -> Figures:
    """The end of the trial is left out, as its events may not have arrived."""
    scores = []
    for camera, own in zip(cameras, found, strict=True):
        first, last = (_frame(camera, moment) for moment in trial.wall_times)
        truth = [
            event._replace(frame=event.frame + turn * loop)
            for turn in range(first // loop - 1, last // loop + 2)
            for event in expected
        ]
        scores.append(score(truth, own, range(first, last - TOLERANCE_FRAMES)))
    return {
        "true": sum(each.true for each in scores),
        "found": sum(each.found for each in scores),
        "false": sum(len(each.false) for each in scores),
        "missed": [event.line for each in scores for event in each.missed],
    }


def _frame(camera: RtspCamera, wall_time: float) -> int:
    return math.floor((wall_time - camera.origin) * pets.RATE)


def _as_crossing(event: Result, frame: int) -> Crossing:
    return Crossing(frame, event["type"], event.get("direction", ""))


def new_tracks(trial: Trial) -> list[list[Result]]:
    """The second model's answers for each track that began during the trial."""
    began: dict[tuple[int, int], float] = {}
    tracks: dict[tuple[int, int], list[Result]] = {}
    for number in range(len(trial.results)):
        for result in trial.history("results", number):
            for found in result["detections"]:
                if (track := found.get("track_id")) is not None:
                    began.setdefault((number, track), time_of(result))
                    answers = tracks.setdefault((number, track), [])
                    answers += found.get("answers", {}).values()
    start, end = trial.wall_times
    return [answers for key, answers in tracks.items() if start <= began[key] <= end]


def _has_person(answer: Result) -> bool:
    """In a crop at full resolution."""
    labels = {found["label"] for found in answer.get("detections", ())}
    return "person" in labels and not answer.get("low_detail")


def _size(jpeg: bytes) -> str:
    """From the frame header of a baseline JPEG with three components."""
    header = re.search(rb"\xff\xc0\x00\x11\x08(....)", jpeg, re.DOTALL)
    return "{1}x{0}".format(*struct.unpack(">HH", header[1])) if header else "unknown"


def _with_mark(jpegs: list[bytes], ffmpeg: Path) -> int:
    """How many have the green corner of the main stream."""
    if not jpegs:
        return 0
    corner = f"crop=2:2:{MARK_SIDE // 4}:ih-{MARK_SIDE // 2},scale=1:1"
    words = f"-loglevel error -f mjpeg -i - -vf {corner} -pix_fmt rgb24 -f rawvideo -"
    pixels = subprocess.check_output([ffmpeg, *words.split()], input=b"".join(jpegs))
    return sum(g > 2 * max(r, b) for r, g, b in struct.iter_unpack("BBB", pixels))
