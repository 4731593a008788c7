"""Every frame of a 1080p file with B-frames, as fast as possible."""

import json
import subprocess
import sys
from pathlib import Path

from . import checks, clips, report, servers
from .comparison import BenchmarkPlan, Comparison, Figures, Round
from .contenders import BASELINE, CORES, DEFAULT, LIMIT, PEERS, TUNED
from .peers.job import Job
from .trial import ROOT, Trial

FAMILIES = {"file-fastestdet": "fastestdet", "file-picodet": "picodet"}
SECONDS = 2.5


def run(name: str, plan: BenchmarkPlan) -> Figures:
    clip = clips.encoded(plan.ffmpeg, plan.data / clips.SOURCE, clips.CACHE, b_frames=True)
    with servers.running() as running:
        sources = [str(clips.looped(plan.ffmpeg, clip))]
        job = plan.job(running, FAMILIES[name], sources=sources, fps=None)

        def judge(trials: dict[str, Trial]) -> Round:
            figures = checks.judged(trials, None)
            return figures | ({LIMIT: _limit(job, clip)} if LIMIT in plan.contenders else {})

        comparison = Comparison(name, plan, running, job, (DEFAULT, TUNED, BASELINE, *PEERS))
        settings = comparison.settings()
        rounds = comparison.rounds(settings, SECONDS, judge)
    return report.compared(name, rounds, "fps", settings)


def _limit(job: Job, clip: Path) -> Figures:
    """Each part is given every core, as cores slow one another down."""
    words = [job.family, job.model, str(clip), str(CORES)]
    program = [sys.executable, "-m", f"{__package__}.limit", *words]
    parts = json.loads(subprocess.check_output(program, cwd=ROOT))
    cpu = parts["decode"] + min(parts["openvino"], parts["onnxruntime"])
    return {"fps": CORES / cpu, "cpu_ms": 1000 * cpu, "parts": parts}
