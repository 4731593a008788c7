"""Cases without a peer: an overloaded device, many cameras, and what the shortcuts cost."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from . import checks, clips, report, servers
from .comparison import MODELS, BenchmarkPlan, Figures
from .contenders import TUNED, Settings, falconet
from .installs import Install
from .peers.job import Job
from .trial import Trial, run_trial
from .tuning import rotated

ONE_CORE = {"backend": "openvino", "options": {"num_of_threads": 1}}
FEW, MANY = 8, 80
_trials = count()


@dataclass(frozen=True)
class Fixture:
    install: Install
    job: Job
    """FastestDet, and the broker."""
    folder: Path
    ffmpeg: Path
    source: Path
    """The sample clip."""
    clip: Path
    """In 1080p, without B-frames."""
    picodet: Path
    publish: Callable[[Path], str]
    """Makes a camera of a clip, and gives its URL."""

    def trial(self, seconds: float, camera: Settings, once: bool = False, **job: Any) -> Trial:
        own = replace(self.job, agent=f"agent{next(_trials)}", **job)
        command = falconet(self.install, own, camera, once)
        return run_trial(command, own, seconds, self.folder / "contender.log")


def overload(fixture: Fixture) -> Figures:
    """Four small cameras offer one stream of PicoDet twice what it can take."""
    job = {"model": str(fixture.picodet), "settings": ONE_CORE}
    small = clips.small(fixture.ffmpeg, fixture.clip, "320:180", 25)
    capacity = fixture.trial(
        2, {}, True, sources=[str(clips.looped(fixture.ffmpeg, small))], **job
    ).fps
    clip = clips.small(fixture.ffmpeg, fixture.clip, "320:180", round(capacity / 2))
    trial = fixture.trial(12, {}, sources=[fixture.publish(clip) for _ in range(4)], **job)
    latencies = [result["latency_ms"] for each in trial.results.values() for result in each]
    assert trial.inference_ms
    return {
        "offered / analysed": 4 * round(capacity / 2) / trial.fps,
        "p50 latency / inference": median(latencies) / trial.inference_ms,
        "p99 latency / inference": quantiles(latencies, n=100)[-1] / trial.inference_ms,
        "least share / most": min(trial.rates.values()) / max(trial.rates.values()),
        "growth in memory, MB": trial.pss_mb - trial.pss_mb_at_first,
        "problems": list(checks.noise(trial)),
    }


def many_cameras(fixture: Fixture) -> Figures:
    """Small cameras of 10 frames a second, and 1080p ones, each analysed once a second."""
    url = fixture.publish(clips.small(fixture.ffmpeg, fixture.clip, "320:180", 10))
    few, many = (fixture.trial(5, {"fps": 1}, sources=[url] * n, fps=1) for n in (FEW, MANY))
    url = fixture.publish(fixture.clip)
    one, five = (fixture.trial(2, {"fps": 5}, sources=[url] * n, fps=5) for n in (1, 5))
    return {
        f"{FEW} cameras, cores": few.cores_used,
        f"{MANY} cameras, cores": many.cores_used,
        f"CPU for a frame, {MANY} / {FEW}": many.cpu_ms / few.cpu_ms,
        f"{FEW} cameras, MB": few.pss_mb,
        f"{MANY} cameras, MB": many.pss_mb,
        f"frames a second of {MANY}": many.fps,
        "a further 1080p camera with its decoder, MB": (five.pss_mb - one.pss_mb) / 4,
    }


def skipping(fixture: Fixture) -> Figures:
    figures = {}
    for name, b_frames, fps in ("B, all", True, None), ("B, 5 fps", True, 5), ("5 fps", False, 5):
        clip = clips.encoded(fixture.ffmpeg, fixture.source, fixture.clip.parent, b_frames)
        # shortcuts.py calls the decoder's internals, so each version runs its own copy of it.
        code = (
            "import json, pathlib, sys; from benchmarks.versus.shortcuts import measure; "
            f"print(json.dumps(measure(pathlib.Path(sys.argv[1]), {fps})))"
        )
        command = [fixture.install.python, "-c", code, clips.looped(fixture.ffmpeg, clip, 3)]
        found = json.loads(subprocess.check_output(command, cwd=fixture.install.source))
        figures |= {f"{name}: {key}": value for key, value in found.items()}
    return figures


EXACT = {"shortcuts": skipping}
"""One round of these is enough."""
CASES = {"overload": overload, "cameras": many_cameras, **EXACT}


def run(name: str, plan: BenchmarkPlan) -> Figures:
    source, picodet, rounds = plan.data / clips.SOURCE, plan.data / MODELS["picodet"], []
    clip = clips.encoded(plan.ffmpeg, source, clips.CACHE, b_frames=False)
    versions = [who for who in plan.installs if who != TUNED]
    for round_number in range(min(plan.rounds, 1) if name in EXACT else plan.rounds):
        figures = {}
        for who in rotated(versions, round_number):
            with servers.running() as running:
                job = plan.job(running, sources=[], fps=None)
                files = running.folder, plan.ffmpeg, source, clip, picodet
                figures[who] = CASES[name](
                    Fixture(plan.installs[who], job, *files, running.publish)
                )
        rounds.append({who: figures[who] for who in versions})
    return report.listed(name, rounds)
