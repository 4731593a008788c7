"""Whether the contenders did the same job. A speed means nothing otherwise."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import mean, median

from .clips import FRAMES, RATE
from .comparison import Figures, Round
from .peers.job import HEIGHT, WIDTH
from .trial import Result, Trial

PEOPLE_TOLERANCE = 0.15
RATE_TOLERANCE = 0.08
MIN_SEEN_SHARE = 0.05  # of a still camera's frames; somebody is in view in about 9%
MAX_AT_THE_EDGES = 2  # crops and snapshots whose track or event fell just outside the trial
MIN_CHANGED_SHARE = 0.9
MIN_IOU = 0.93
REORDERED = 16  # at either end of a trial, as several streams finish out of order

Box = list[float]


def judged(trials: dict[str, Trial], fps: int | None) -> Round:
    """The cost and the problems of each contender in a round on busy video."""
    figures = {
        who: _cost(trial) | {"people": people(trial), "problems": list(problems(trial, fps))}
        for who, trial in trials.items()
    }
    for who, problem in disagreements(trials, fps):
        figures[who]["problems"].append(problem)
    return figures


def judged_still(trial: Trial, fps: int) -> Figures:
    analysed = [result for result in _all(trial) if not result.get("gated")]
    offered = trial.camera_seconds * fps
    seen = sum(bool(_people(result)) for result in analysed) / offered
    found = list(noise(trial))
    if seen < MIN_SEEN_SHARE:
        found.append(f"the person was seen in only {seen:.1%} of the frames")
    return _cost(trial) | {
        "gated": 1 - len(analysed) / offered,
        "delay_ms": max((r["latency_ms"] for r in analysed if "latency_ms" in r), default=None),
        "problems": found,
    }


def _cost(trial: Trial) -> Figures:
    held = [
        sum(camera.get("held_bytes") or 0 for camera in stats["cameras"].values())
        for stats in trial.stats
    ]
    return {
        "fps": trial.fps,
        "cpu_ms": trial.cpu_ms,
        "camera_ms": trial.camera_ms,
        "cores": trial.cores,
        "pss_mb": trial.pss_mb,
        "held_mb": max(held, default=0) / 1e6 / len(trial.results) or None,
        "main_decoded": main_decoded(trial) if any(held) else None,
        "cores_of_servers": trial.cores_of_servers,
        "cores_of_others": trial.cores_of_others,
    }


def main_decoded(trial: Trial) -> float | None:
    """The share of the main streams' frames that falconet decoded for detail."""
    rate = trial.rate("cameras", "main_decoded")
    return rate / RATE / len(trial.results) if rate else rate


def event_problems(figures: Figures) -> Iterator[str]:
    if figures["missed"]:
        yield f"events were missed: {dict(Counter(figures['missed']))}"
    if figures["false"]:
        yield f"{figures['false']} events are not in the reference"


def detail_problems(figures: Figures) -> Iterator[str]:
    yield from event_problems(figures)
    tracks, snapshots = figures["tracks"], figures["snapshots"]
    if not tracks or min(figures["crops"], figures["confirmed"]) < tracks - MAX_AT_THE_EDGES:
        yield f"{tracks} new tracks had {figures['crops']} crops, {figures['confirmed']} confirmed"
    if not snapshots or abs(snapshots - figures["entries"]) > MAX_AT_THE_EDGES:
        yield f"{figures['entries']} events had {snapshots} snapshots"
    if figures["from_main"] < snapshots or figures["main_missed"]:
        yield "some detail did not come from the main stream"
    if set(figures["snapshot_sizes"]) - {f"{WIDTH}x{HEIGHT}"}:
        yield f"the snapshots' sizes are {figures['snapshot_sizes']}"


def people(trial: Trial) -> float:
    return mean(len(_people(result)) for result in _all(trial))


def delivery_problems(trial: Trial, fps: int | None) -> Iterator[str]:
    for topic, results in trial.results.items():
        if fps and abs(trial.rates[topic] / fps - 1) > RATE_TOLERANCE:
            yield f"a camera was analysed at {trial.rates[topic]:.2f} fps, not {fps}"
        frames = sorted(result["frame"] for result in results)
        steps = [later - earlier for earlier, later in pairwise(frames)]
        if 0 in steps:
            yield "a frame was reported twice"
        if not fps and any(step > 1 for step in steps[REORDERED:-REORDERED]):
            yield "frames of the file are missing"
    yield from noise(trial)


def problems(trial: Trial, fps: int | None) -> Iterator[str]:
    yield from delivery_problems(trial, fps)
    for results in trial.results.values():
        # The scene always moves, so the same detections twice mean the same picture twice.
        answers = [r["detections"] for r in results if r["detections"] and not r.get("gated")]
        if sum(a != b for a, b in pairwise(answers)) < MIN_CHANGED_SHARE * (len(answers) - 1):
            yield "detections repeat from frame to frame"
    if not people(trial):
        yield "nobody was found"


def noise(trial: Trial) -> Iterator[str]:
    if not trial.is_quiet:
        yield f"the machine was not quiet: others used {trial.cores_of_others:.2f} cores"


def disagreements(trials: dict[str, Trial], fps: int | None) -> Iterator[tuple[str, str]]:
    usual = median(map(people, trials.values()))
    for name, trial in trials.items():
        if abs(people(trial) - usual) > PEOPLE_TOLERANCE * usual:
            yield name, f"{people(trial):.2f} people a frame, where {usual:.2f} is usual"
        # Cameras are joined at any point, so only a file's frames can be paired.
        if not fps and len(trials) > 1:
            overlap = median(_overlap(trial, t) for t in trials.values() if t is not trial)
            if overlap < MIN_IOU:
                yield name, f"its boxes overlap the others' on the same frames by {overlap:.2f}"


def _all(trial: Trial) -> list[Result]:
    return [result for results in trial.results.values() for result in results]


def _people(result: Result) -> list[Box]:
    return [found["box"] for found in result["detections"] if found["label"] == "person"]


def _overlap(one: Trial, other: Trial) -> float:
    theirs = {result["frame"] % FRAMES: _people(result) for result in _all(other)}
    overlaps = [
        max(iou(box, match) for match in matches)
        for result in _all(one)
        if (matches := theirs.get(result["frame"] % FRAMES))
        for box in _people(result)
    ]
    return mean(overlaps or [0])


def iou(a: Box, b: Box) -> float:
    width = max(0, min(a[2], b[2]) - max(a[0], b[0]))
    height = max(0, min(a[3], b[3]) - max(a[1], b[1]))
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return width * height / (areas - width * height)
