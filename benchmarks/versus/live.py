"""1080p RTSP cameras with 640x360 substreams, of which 5 of 25 frames a second are analysed.

A section's cameras show the same footage, each from another point. So a short trial covers all of
the footage, and every contender gets the same work.
"""

from itertools import product
from typing import Any

from . import answers, checks, clips, report, servers
from .comparison import MODELS, BenchmarkPlan, Comparison, Figures, Round
from .contenders import BASELINE, DEFAULT, FRIGATE, NO_SUBSTREAM, PEERS, Settings
from .peers.job import HEIGHT, TABLE, WIDTH, Job
from .servers import RtspCamera, Servers
from .trial import Trial
from .tuning import rotated

FPS = 5
BUSY_CAMERAS, STILL_CAMERAS = 4, 12
MANY_CAMERAS, MANY_SOURCES = 64, 16  # the RTSP server gives each source to four cameras
DETAIL_SECONDS, RATE_SECONDS, MANY_SECONDS = 10, 5, 30
ARRIVAL_FRAMES = (119, 59, 29)  # between new tracks; each then starts elsewhere in the GOP
LONG_GOP_SECONDS = 4
EVERYONE = (DEFAULT, NO_SUBSTREAM, BASELINE, *PEERS)

_LEFT, _TOP, _RIGHT, _BOTTOM = TABLE
_ZONE = {"points": [[_LEFT, _TOP], [_RIGHT, _TOP], [_RIGHT, _BOTTOM], [_LEFT, _BOTTOM]]}
VISITS: Settings = {"zones": {"table": _ZONE}, "filters": {"labels": ["person"]}}
SNAPSHOTS: Settings = {"snapshots": {"events": ["entered"], "size": f"{WIDTH}x{HEIGHT}"}}
SHORT_TRACKS: Settings = {
    "filters": VISITS["filters"],
    "track": {"lost_after": 0.1, "still_lost_after": 0},
}
# With these, falconet tracks and makes events on the still cameras. Its peer does not.
STILL_SCENE: Settings = VISITS | {"zones": {"table": _ZONE | {"dwell_after": 3}}}


def busy(name: str, plan: BenchmarkPlan) -> Figures:
    """Detection only. The peers read nothing but the substreams."""
    footage = clips.crowd(plan.ffmpeg, plan.data)
    with servers.running() as running:
        comparison, cameras = _on_crowd(plan, running, EVERYONE)

        def judge(trials: dict[str, Trial]) -> Round:
            figures = checks.judged(trials, FPS)
            for who, trial in trials.items():
                figures[who] |= answers.crossings(trial, cameras, plan.data)
            return figures

        settings = comparison.settings()
        rounds = comparison.rounds(settings, footage.seconds / BUSY_CAMERAS, judge)
    return report.compared(name, rounds, "camera_ms", settings, footage.bit_rates())


def detail(name: str, plan: BenchmarkPlan) -> Figures:
    """A second model on a full-resolution crop of each new track, and a snapshot of each visit."""
    footage = clips.visits(plan.ffmpeg, plan.data)
    with servers.running() as running:
        reference = answers.reference(plan, running, footage, VISITS, FPS)
        entries = [event for event in reference if event.line == "entered"]
        cameras = running.cameras(footage, BUSY_CAMERAS)

        def judge(trials: dict[str, Trial]) -> Round:
            figures = checks.judged(trials, FPS)
            for who, trial in trials.items():
                figures[who] |= answers.events(trial, cameras, entries, footage.seconds)
                figures[who] |= answers.details(trial, plan.ffmpeg)
                figures[who]["problems"] += checks.detail_problems(figures[who])
            return figures

        comparison = _with_second_model(name, plan, running, cameras, VISITS | SNAPSHOTS)
        settings = comparison.settings()
        rounds = comparison.rounds(settings, DETAIL_SECONDS, judge)
    return report.compared(name, rounds, "camera_ms", settings, footage.bit_rates())


def detail_rates(name: str, plan: BenchmarkPlan) -> Figures:
    """Where the gain ends: crops of more and more new tracks, with a short and a long GOP."""
    cases = {
        DEFAULT: (DEFAULT, 1),
        f"{DEFAULT}, GOP of {LONG_GOP_SECONDS} s": (DEFAULT, LONG_GOP_SECONDS),
        NO_SUBSTREAM: (NO_SUBSTREAM, 1),
    }
    footages = {
        (frames, gop): clips.arrivals(plan.ffmpeg, plan.data, frames, gop)
        for frames in ARRIVAL_FRAMES
        for gop in (1, LONG_GOP_SECONDS)
    }
    rounds: list[Round] = [{case: {"problems": []} for case in cases} for _ in range(plan.rounds)]
    for (number, figures), frames in product(enumerate(rounds), ARRIVAL_FRAMES):
        for case in rotated(cases, number):
            who, gop = cases[case]
            with servers.running() as running:
                cameras = running.cameras(footages[frames, gop], BUSY_CAMERAS)
                comparison = _with_second_model(name, plan, running, cameras, SHORT_TRACKS)
                trial = comparison.trial(who, {}, RATE_SECONDS)
            figures[case]["problems"] += checks.noise(trial)
            if trial.rate("cameras", "main_missed"):
                figures[case]["problems"].append("some detail did not come from the main stream")
            title = f"a track in {frames / clips.RATE:.1f} s"
            figures[case] |= {f"{title}: {key}": value for key, value in _demand(trial).items()}
    return report.listed(name, rounds)


def still(name: str, plan: BenchmarkPlan) -> Figures:
    """Beside the one peer that has a motion gate. It reads only the substreams."""
    able = (DEFAULT, NO_SUBSTREAM, BASELINE, FRIGATE)
    return _mostly_still(name, plan, able, STILL_CAMERAS, 1)


def many_still(name: str, plan: BenchmarkPlan) -> Figures:
    copies = MANY_CAMERAS // MANY_SOURCES
    return _mostly_still(name, plan, (DEFAULT,), MANY_SOURCES, copies, MANY_SECONDS)


def _mostly_still(
    name: str,
    plan: BenchmarkPlan,
    able: tuple[str, ...],
    sources: int,
    copies: int,
    seconds: float | None = None,
) -> Figures:
    footage = clips.mostly_still(plan.ffmpeg, plan.data)
    with servers.running() as running:
        # A peer's settings matter only while it infers, so they are those for busy cameras.
        settings = _on_crowd(plan, running, able)[0].settings()
    with servers.running() as running:
        reference = answers.reference(plan, running, footage, STILL_SCENE, FPS)
        cameras = running.cameras(footage, sources) * copies

        def judge(trials: dict[str, Trial]) -> Round:
            figures = {who: checks.judged_still(trial, FPS) for who, trial in trials.items()}
            for who in trials.keys() - PEERS.keys():
                figures[who] |= answers.events(trials[who], cameras, reference, footage.seconds)
                figures[who]["problems"] += checks.event_problems(figures[who])
            return figures

        job, gated = _job(plan, running, cameras, still=True), STILL_SCENE | {"motion": True}
        comparison = Comparison(name, plan, running, job, able, gated)
        rounds = comparison.rounds(settings, seconds or footage.seconds / sources, judge)
    return report.compared(name, rounds, "camera_ms", settings, footage.bit_rates())


def _job(plan: BenchmarkPlan, running: Servers, cameras: list[RtspCamera], **more: Any) -> Job:
    sources, substreams = [c.url for c in cameras], [c.substream for c in cameras]
    return plan.job(running, sources=sources, substreams=substreams, fps=FPS, **more)


def _on_crowd(
    plan: BenchmarkPlan, running: Servers, able: tuple[str, ...]
) -> tuple[Comparison, list[RtspCamera]]:
    cameras = running.cameras(clips.crowd(plan.ffmpeg, plan.data), BUSY_CAMERAS)
    return Comparison("busy", plan, running, _job(plan, running, cameras), able), cameras


def _with_second_model(
    name: str, plan: BenchmarkPlan, running: Servers, cameras: list[RtspCamera], keys: Settings
) -> Comparison:
    job = _job(plan, running, cameras, second_model=str(plan.data / MODELS["picodet"]))
    return Comparison(name, plan, running, job, EVERYONE, keys)


def _demand(trial: Trial) -> Figures:
    figures = {
        "CPU ms a camera-second": trial.camera_ms,
        "results a camera-second": trial.fps / len(trial.results),
        "new tracks": len(answers.new_tracks(trial)),
        "crops": round(answers.crops(trial)),
    }
    if (share := checks.main_decoded(trial)) is not None:
        figures["main stream decoded, %"] = 100 * share
    return figures


CASES = {
    "busy": busy,
    "detail": detail,
    "detail-rates": detail_rates,
    "still": still,
    f"still-{MANY_CAMERAS}": many_still,
}
